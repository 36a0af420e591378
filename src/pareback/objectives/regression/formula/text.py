"""The selected model as a formula that statsmodels runs, on a pandas frame and with NumPy imported as `np`.

It spans the same columns as the model, so it gives the same fit. A column's name appears only as a plain
identifier or inside a string, so it is never run as code.
"""

import ast
import keyword
import re
from collections.abc import Iterable
from functools import partial

from pareback.core.arrays import Feature
from pareback.data.column import Kind
from pareback.objectives.regression.formula.terms import Coding, Variable
from pareback.objectives.regression.formula.transforms import ELEMENTWISE, Transform
from pareback.objectives.regression.response import Response

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_PLAINER = (
    (r"""\bQ\(\s*(["'])(.*?)\1\s*\)""", r"\2"),
    (r"`([^`]*)`", r"\1"),
    (r"\b(?:np|numpy)\.(?=\w+\()", ""),
    (r"\bC\(", "factor("),
    (r"\bTreatment\((?:reference\s*=\s*)?([^()]*)\)", r"reference \1"),
    (r"\s*\*\*\s*", "^"),
)


def formula_text(
    response: Response, target: Variable | None, coding: Coding, has_c: bool, trials: Variable | None = None
) -> str:
    """The whole formula. `has_c` says that a column is called C, which hides the function of that name."""
    factor = partial(_factor, has_c=has_c)
    terms = [
        ":".join(map(factor, coding.terms[name].variables)) if name in coding.terms else _quoted(name)
        for name in coding.features
    ]
    left = _left(response, target)
    if trials:  # statsmodels takes two columns for successes and failures
        left = f"I({left}) + I({_values(trials)} - ({left}))"
    return f"{left} ~ {' + '.join(terms) or 1}"


def readable_formula(target: str, coding: Coding, others: Iterable[str] = (), weights: object = None) -> str:
    """The model for a reader: each term as it was written, or as its column is called, and then any `others`."""
    terms = [name if isinstance(name, str) else _quoted(name) for name in coding.features] or ["1"]
    text = f"{target} ~ {' + '.join([*terms, *others])}"
    for machine, plain in _PLAINER:
        text = re.sub(machine, plain, text)
    return text if weights is None else f"{text}, weighted by {weights}"


def _quoted(name: Feature) -> str:
    """An array's columns are called x0, x1, …"""
    if not isinstance(name, str):
        return f"x{name}"
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


def _left(response: Response, target: Variable | None) -> str:
    """The target, with any classes as 0, 1, … statsmodels would take truth values for a category, and model False."""
    y, classes = _quoted(response.name) if target is None else _values(target), response.classes
    if classes == tuple(map(str, range(len(classes)))):
        return y if response.numeric else f"{y}.astype('float')"
    codes = {label: code for code, label in enumerate(classes)}
    if [label.lower() for label in classes] == ["false", "true"]:
        return f"{y}.astype('str').str.lower().map({{'false': 0, 'true': 1}})"
    if all(map(_NUMBER.fullmatch, classes)):
        return f"{y}.astype('float').map({{{', '.join(f'{float(label)!r}: {code}' for label, code in codes.items())}}})"
    return f"{y}.astype('str').map({codes!r})"


def _factor(variable: Variable, has_c: bool) -> str:
    """One variable of a term, marked if it is a category, and followed by the indicators of its gaps."""
    text = _values(variable)
    is_marked = variable.levels and (variable.as_category or _NUMBER.match(variable.levels[0]))
    is_text = variable.transform is None and variable.schemas[variable.sources[0]].kind is not Kind.NUMBER
    if is_text and (variable.fills or variable.reference is not None) and _are_distinct_numbers(variable.levels):
        # A frame may hold these codes as numbers or as text, and a level is named below or in `text`.
        text, is_text = f"{text}.astype('float')", False
    if has_c and is_marked:
        text += ".astype('category')"
    elif variable.reference is not None:
        first = variable.levels[0]
        text = f"C({text}, Treatment({repr(first) if is_text else first}))"
    elif is_marked:
        text = f"C({text})"
    elif variable.transform is None and variable.schemas[variable.sources[0]].boolean:
        text += ".astype('float')"
    indicators = [f"{_quoted(name)}.isna().astype('float')" for name in variable.fills]
    return f"({' + '.join([text, *indicators])})" if indicators else text


def _are_distinct_numbers(levels: tuple[str, ...]) -> bool:
    plain = all(_NUMBER.fullmatch(level) and not re.match(r"-?0\d", level) for level in levels)
    return plain and 0 < len(levels) == len(set(map(float, levels)))


def _values(variable: Variable) -> str:
    sources = {name: _source(variable, name) for name in variable.sources}
    if variable.transform is None:
        return sources[variable.sources[0]]
    return ast.unparse(_Respelling(variable.transform, sources).visit(variable.transform.tree()))


def _source(variable: Variable, name: Feature) -> str:
    """A column as the model reads it: a date as days, and with its gaps filled."""
    text, fill, schema = _quoted(name), variable.fills.get(name), variable.schemas[name]
    if schema.kind is Kind.DATE:
        text = f"{text}.astype('datetime64[ns]').sub(np.datetime64('1970')).div(np.timedelta64(1, 'D'))"
    if fill is not None and schema.boolean:
        text += ".astype('float')"
    if isinstance(fill, str):
        # The label may stand for a number or a truth value.
        return f"{text}.astype('string').fillna({fill!r}).astype('object')"
    return text if fill is None else f"{text}.fillna({fill!r})"


class _Respelling(ast.NodeTransformer):
    """Puts the columns back into a syntax tree, and each call into the words that statsmodels knows."""

    def __init__(self, transform: Transform, sources: dict[Feature, str]) -> None:
        self._transform, self._sources = transform, sources

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self._sources[self._transform.columns[node.id]]) if node.id in self._transform.columns else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        assert isinstance(node.func, ast.Name)
        name, learned = node.func.id, self._transform.learned.get(ast.unparse(node))
        self.generic_visit(node)
        if name == "c":
            return ast.List(node.args)
        if learned is None:
            node.func.id = f"np.{ELEMENTWISE[name]}" if name in ELEMENTWISE else name
            return node
        x = ast.unparse(node.args[0] if node.args else next(each.value for each in node.keywords if each.arg == "x"))
        weighted = self._transform.weighted
        if name == "poly":
            return ast.Name(_polynomial(x, learned["degree"], "means" not in learned))
        if name == "ns" and "knots" in learned:
            return ast.Name(f"cr({x}, knots={learned['knots']}, constraints='center')")
        if name == "ns" and not weighted:
            return ast.Name(f"center({x})")
        if name == "scale" or ("centre" in learned and weighted):
            is_usual = len(node.args) + len(node.keywords) == 1 and not weighted
            scaled = f"I((({x}) - {learned['centre']!r}) / {learned['scale']!r})"
            return ast.Name(f"standardize({x}, ddof=1)" if is_usual else scaled)
        if weighted:  # statsmodels would place other knots
            settings = learned | ({"constraints": "center"} if learned.get("constraints") else {})
            given = (f"{option}={value!r}" for option, value in settings.items() if option != "extrapolation")
            return ast.Name(f"{name}({x}, {', '.join(given)})")
        node.keywords = [each for each in node.keywords if each.arg != "extrapolation"]
        return node


def _polynomial(x: str, degree: int, raw: bool) -> str:
    """The span of `poly`, which statsmodels lacks."""
    power = "I(({x}) ** {k})" if raw else "center(standardize({x}) ** {k})"
    return f"({' + '.join(power.format(x=x, k=k) for k in range(1, degree + 1))})"
