"""The calls in a formula, such as `log(x)` or `bs(age, df=4)`. They are interpreted: nothing goes to `eval`."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import Feature, FloatArray
from pareback.core.errors import InputError, listing
from pareback.data.column import Column, Kind, find_levels, label_of
from pareback.objectives.regression.formula.bases import BASES, Settings, evaluate, learn

#: NumPy's name for each function of one row at a time.
ELEMENTWISE = {
    name: name
    for name in (
        *("abs", "ceil", "clip", "cos", "exp", "expm1", "floor", "log", "log10", "log1p", "log2", "maximum"),
        *("minimum", "power", "round", "sign", "sin", "sqrt", "square", "tan", "tanh", "where", "arcsinh", "cbrt"),
    )
} | {"ifelse": "where", "pmax": "maximum", "pmin": "minimum", "ceiling": "ceil", "asinh": "arcsinh"}
GROUPS_HINT = "For rows that belong together, name their column in `groups`, or write (1 | id)."
#: What serves for functions of R's packages.
_INSTEAD = {
    "rcs": "A restricted cubic spline with k knots is ns(x, df=k-1).",
    "pol": "For a polynomial, write poly(x, 2).",
    "strat": "Write strata(x).",
    "interaction": "Write a:b.",
    **dict.fromkeys(("s", "te", "lo", "pspline", "fp"), "For a smooth curve, write ns(x, df=3)."),
    **dict.fromkeys(("cluster", "frailty", "Error"), GROUPS_HINT),
}

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_LOGIC: dict[type, Callable[..., Any]] = {ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or}
_UNARY: dict[type, Callable[..., Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: np.logical_not}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


class Inputs(NamedTuple):
    """The columns that a transform reads, on rows that lack none of their values."""

    columns: Mapping[Feature, Column]
    #: For each column, how many observations each row stands for when knots and centres are learnt: its frequency
    #: weight, or 0 where the value only fills a gap.
    counts: Mapping[Feature, FloatArray]


@dataclass(eq=False)
class Transform:
    """A call in a formula, with what it has learnt from the rows. It is saved with the model."""

    #: As the user wrote it.
    text: str
    #: In Python's syntax, with a stand-in for each column.
    expression: str
    #: The column that each stand-in stands for.
    columns: dict[str, Feature]
    #: What each call of one of the `BASES` found on the first rows that it saw, by the call's text.
    learned: dict[str, Settings] = field(default_factory=dict)
    #: Whether they counted some rows more or less than once, so that another program would learn other knots.
    weighted: bool = False

    def __call__(self, inputs: Inputs) -> Any:
        """A number, a truth value or a row of numbers for each row of `inputs`."""
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._numeric(self.tree(), inputs))
        except InputError:
            raise
        except (ValueError, TypeError, ArithmeticError, LookupError, RuntimeError, SyntaxError) as error:
            raise InputError(f"Cannot compute {self.text} in the formula: {str(error).rstrip('.')}.") from error

    def tree(self) -> ast.expr:
        try:
            return ast.parse(self.expression, mode="eval").body
        except MemoryError:  # how Python's parser says so
            raise SyntaxError("it is nested too deeply") from None

    def _numeric(self, node: ast.expr, inputs: Inputs) -> Any:
        value = self._value(node, inputs)
        if isinstance(value, Column):
            raise ValueError(f"{value.name!r} holds categories ({listing(value.levels, 3)}), not numbers")
        return value

    def _value(self, node: ast.expr, inputs: Inputs) -> Any:
        """The value of a node of the syntax tree: a constant, a list, an array of numbers, or a category's `Column`."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                column = inputs.columns[self.columns[name]]
                return column if column.kind is Kind.CATEGORY else column.values
            case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items):
                return [self._numeric(item, inputs) for item in items]
            case ast.UnaryOp(sign, operand) if type(sign) in _UNARY:
                return _UNARY[type(sign)](self._numeric(operand, inputs))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return _ARITHMETIC[type(sign)](self._numeric(left, inputs), self._numeric(right, inputs), dtype=float)
            case ast.BinOp(left, sign, right) if type(sign) in _LOGIC:
                return _LOGIC[type(sign)](self._numeric(left, inputs), self._numeric(right, inputs))
            case ast.Compare(left, [sign], [right]) if type(sign) in _COMPARISONS:
                return _compare(self._value(left, inputs), sign, self._value(right, inputs))
            case ast.Call(ast.Name(name)):
                return self._call(name, node, inputs)
        raise ValueError("use arithmetic, the documented functions, and comparisons with brackets around each")

    def _call(self, name: str, call: ast.Call, inputs: Inputs) -> Any:
        if name not in ("I", *BASES, *ELEMENTWISE):
            raise _unknown_function(name)
        arguments = [self._numeric(argument, inputs) for argument in call.args]
        options = {str(keyword.arg): self._numeric(keyword.value, inputs) for keyword in call.keywords}
        if name == "I":
            (value,) = arguments
            return value
        if name in BASES:
            x = arguments.pop(0) if arguments else options.pop("x")
            if (key := ast.unparse(call)) not in self.learned:
                used = (self.columns.get(node.id) for node in ast.walk(call) if isinstance(node, ast.Name))
                counts = np.minimum.reduce([inputs.counts[column] for column in used if column is not None])
                self.learned[key] = learn(name, x, counts, *arguments, **options)
                self.weighted |= bool((counts != 1).any())
            return evaluate(name, x, self.learned[key])
        function = getattr(np, ELEMENTWISE[name])
        # NumPy would take a further argument for a place to write to.
        if options or len(arguments) > getattr(function, "nin", 2 if name == "round" else 3):
            raise ValueError(f"{name} has too many arguments, or named ones")
        return function(*arguments)


def _unknown_function(name: str) -> InputError:
    """A near spelling is suggested only where it is a slip of the finger, not another function's name."""
    known = ["I", *BASES, *ELEMENTWISE]
    near = [f"Did you mean {each!r}?" for each in get_close_matches(name.lower(), known, n=1, cutoff=0.8)]
    other = f"Compute it as a column of the data, or choose from: {listing(known, len(known))}."
    return InputError(f"There is no function {name!r}. {_INSTEAD.get(name) or (*near, other)[0]}")


def _compare(left: Any, sign: ast.cmpop, right: Any) -> Any:
    if isinstance(right, Column):
        left, right = right, left
    if not isinstance(left, Column):
        if isinstance(left, str) or isinstance(right, str):
            raise ValueError("it compares numbers with text. Drop the quotes, or name the column in `categorical`")
        return _COMPARISONS[type(sign)](left, right)
    if not isinstance(sign, ast.Eq | ast.NotEq) or not isinstance(right, str | int | float):
        raise ValueError(f"{left.name!r} holds categories, so compare it with one level, by == or !=")
    (level,) = find_levels(left.levels, [label_of(right)])
    return (left.codes_in([] if level is None else [level]) == 0) == isinstance(sign, ast.Eq)
