"""A `Program` gives the value of an expression for many subsets at once, and `parse` makes one from text.

The text is cut into tokens, each in one spelling, and read by recursive descent.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.core.errors import InputError, unknown
from pareback.core.text import printable


class Call(NamedTuple):
    """An instruction: replace the top values of the stack by this function of them."""

    function: Callable[..., Any]
    n_arguments: int


class Indicator(NamedTuple):
    """An instruction: push the value of the variable at this position."""

    position: int


def _log(value: Any, base: Any = None) -> Any:
    return np.log(value) if base is None else np.log(value) / np.log(np.where(base > 0, base, np.nan))


# Python's own operators are quicker on single numbers, but its division and power raise.
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": np.divide,
    "^": np.power,
}
_SAME_IN_NUMPY = ["abs", "sqrt", "cbrt", "exp", "expm1", "log2", "log10", "log1p", "floor", "ceil", "round", "sign"]
_TRIGONOMETRY = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY + _TRIGONOMETRY},
    **{prefix + name: getattr(np, "arc" + name) for name in _TRIGONOMETRY for prefix in ("a", "arc")},
    "ln": np.log,
    "log": _log,
    "pow": np.power,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}
#: The least and the most arguments of the functions that do not take just one.
_ARITIES = {"log": (1, 2), "pow": (2, 2), "min": (2, math.inf), "max": (2, math.inf)}
# These take two arguments, and cannot turn an infinite or undefined argument into a finite value.
_FAITHFUL = {operator.add, operator.sub, operator.mul}


@dataclass(frozen=True)
class Program:
    """Instructions in postfix order. All arithmetic is in floats, so no power can take long."""

    variables: tuple[str, ...]
    instructions: Sequence[float | Indicator | Call]

    def evaluate(self, values: Sequence[float | FloatArray]) -> FloatArray:
        """The value, given each variable's value or values. NaN wherever any part of it is undefined or overflows."""
        stack: list[Any] = []
        defined: Any = True
        with np.errstate(all="ignore"):
            for instruction in self.instructions:
                if isinstance(instruction, float):
                    stack.append(instruction)
                elif isinstance(instruction, Indicator):
                    stack.append(values[instruction.position])
                elif instruction.function in _FAITHFUL:
                    last = stack.pop()
                    stack[-1] = instruction.function(stack[-1], last)
                else:
                    arguments = stack[-instruction.n_arguments :]
                    defined = reduce(np.logical_and, map(np.isfinite, arguments), defined)
                    stack[-instruction.n_arguments :] = [instruction.function(*arguments)]
        return np.where(defined & np.isfinite(stack[0]), stack[0], np.nan)


_TOKEN = re.compile(
    r"""
      (?P<space>\s+)
    | (?P<dots>\.\.\.|[…⋯]|\\[lc]?dots)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<raised>[⁰¹²³⁴⁵⁶⁷⁸⁹]+)
    | (?P<name>[^\W\d⁰¹²³⁴⁵⁶⁷⁸⁹](?:_\{[0-9]+\}|[^\W⁰¹²³⁴⁵⁶⁷⁸⁹])*)
    | (?P<symbol>\*\*|\\cdot|\\times|[-+*/^(),=·⋅×∗−–÷])
    """,
    re.VERBOSE,
)
_SYMBOLS = {"**": "^", "−": "-", "–": "-", "÷": "/"} | dict.fromkeys(["·", "⋅", "×", "∗", r"\cdot", r"\times"], "*")
_PLAIN_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉", "0123456789" * 2, "{}")
_SHOWN = 36


@dataclass(frozen=True)
class Token:
    #: "number", "name", "dots", "end", or the symbol itself.
    kind: str
    text: str
    start: int
    end: int


def _tokenize(text: str) -> list[Token]:
    tokens = []
    at, end = _inside_dollars(text)
    while at < end:
        match = _TOKEN.match(text, at, end)
        if match is None:
            raise _marked(text, at, at + 1, f"{text[at]!r} has no meaning in an expression.")
        kind, spelling = str(match.lastgroup), _SYMBOLS.get(match[0], match[0]).translate(_PLAIN_DIGITS)
        if kind == "raised":
            tokens += [Token("^", "^", *match.span()), Token("number", spelling, *match.span())]
        elif kind != "space":
            tokens.append(Token(spelling if kind == "symbol" else kind, spelling, *match.span()))
        at = match.end()
    return [*tokens, Token("end", "", end, end + 1)]


def _inside_dollars(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\s*(\$\$?))([^$]*)\2\s*", text)
    return match.span(3) if match else (0, len(text))


def _marked(text: str, start: int, end: int, problem: str) -> InputError:
    """An error that shows the text around a place, with the place underlined."""
    end = min(end, start + _SHOWN)
    before, place, after = (
        printable(re.sub(r"\s", " ", piece))
        for piece in (text[max(start - _SHOWN, 0) : start], text[start:end], text[end : end + _SHOWN])
    )
    underline = " " * len(before) + "^" * max(len(place), 1)
    return InputError(f"At character {start + 1}: {problem}\n  {before}{place}{after}\n  {underline}")


MAX_LENGTH = 20_000
MAX_NESTING = 100
_CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_MOST_LISTED = 5_000
#: An entry of a vector: its letter, and its index.
_ENTRY = re.compile(r"([^\W\d_])_?([0-9]{1,9})")


def parse(text: str) -> Program:
    if len(text) > MAX_LENGTH:
        raise InputError(f"The expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}. Use a Function.")
    return _Parser(text).program()


def _parts(name: str) -> list[str]:
    """The factors of a name, were it a product: each letter, with its index if it has one."""
    parts = re.findall(r"[^\W\d_](?:_?[0-9]+)?", name)
    return parts if "".join(parts) == name else [name]


class _Parser:
    """Each of `_sum`, `_product`, `_signed` and `_atom` reads one rule of this grammar, and emits it in postfix order.

    sum     = product {("+" | "-") product}
    product = signed {["*" | "/"] signed}
    signed  = ("+" | "-") signed | atom ["^" signed]
    atom    = number | name | name "(" sum {"," sum} ")" | "(" sum ")"
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _tokenize(text)
        self._at = self._depth = 0
        self._variables: dict[str, int] = {}
        self._instructions: list[float | Indicator | Call] = []
        self._declared = False

    def program(self) -> Program:
        self._header()
        self._sum()
        self._expect("end", "an operator")
        if not self._variables:
            raise InputError("The expression has no variables, so there is nothing to select.")
        if not self._declared:
            self._query_other_readings()
        return Program(tuple(self._variables), self._instructions)

    def _header(self) -> None:
        """Read `F(x1, x2) =`, `F(x1, ..., x4) =`, `J(x) =` or `F =`, if the text begins so."""
        kinds = "".join("n" if token.kind == "name" else token.kind[0].upper() for token in self._tokens)
        if (header := re.match(r"n(\(n(,n|,?D,?n)*\))?=", kinds)) is None:
            return
        self._at = header.end()
        listed = [token for token in self._tokens[2 : self._at] if token.kind in ("name", "dots")]
        for at, token in enumerate(listed):
            for name in self._between(*listed[at - 1 : at + 2]) if token.kind == "dots" else [token.text]:
                if name in self._variables:
                    raise self._refusal(token, f"{name} is listed twice.")
                self._variables[name] = len(self._variables)
        body = [token.text for token in self._tokens[self._at :] if token.kind == "name"]
        if len(listed) == 1 and listed[0].text not in body and not _ENTRY.fullmatch(listed[0].text):
            # It names the whole vector, or the subset.
            parts = {part for name in body for part in _parts(name) if name not in (*FUNCTIONS, "pi", "π")}
            entries = [_ENTRY.fullmatch(part) for part in parts]
            indexed = {each[0]: int(each[2]) for each in entries if each and each[1].lower() == listed[0].text.lower()}
            in_order = sorted(indexed, key=indexed.__getitem__) if len(indexed) == len(parts) else []
            self._variables = {name: at for at, name in enumerate(in_order)}
        self._declared = bool(self._variables)
        if self._declared:
            self._tokens[self._at :] = [part for token in self._tokens[self._at :] for part in self._split(token)]

    def _between(self, before: Token, dots: Token, after: Token) -> list[str]:
        """The names that the dots stand for in `x1, ..., x4` or `a, ..., d`."""
        first, last = _ENTRY.fullmatch(before.text), _ENTRY.fullmatch(after.text)
        if first and last and first[1] == last[1] and 0 < int(last[2]) - int(first[2]) <= _MOST_LISTED:
            stem, digits = first[0][: first.start(2)], len(first[2])
            return [f"{stem}{index:0{digits}}" for index in range(int(first[2]) + 1, int(last[2]))]
        if len(before.text) == len(after.text) == 1 and 0 < ord(after.text) - ord(before.text) < 26:
            return [chr(letter) for letter in range(ord(before.text) + 1, ord(after.text))]
        raise self._refusal(dots, f"dots run up to {_MOST_LISTED:,} names, as in x1, ..., x4 or a, ..., d.")

    def _query_other_readings(self) -> None:
        """With no header, `3ab` beside `a` and `b` may be a product, and `5e+6f` a sum. Nobody writes `1e` for `e`."""
        known = self._variables
        for token, following in pairwise(self._tokens):
            if token.kind == "name" and token.text in known and len(parts := _parts(token.text)) > 1:
                if all(part in known for part in parts) or all(map(_ENTRY.fullmatch, parts)):
                    remedy = "If it is one name, list it in a header F(…)=."
                    raise self._refusal(token, f"did you mean {'*'.join(parts)}? {remedy}")
            elif token.kind == "number" and (exponent := re.search(r"(?<!^1)([eE])([-+])", token.text)):
                e, sign = exponent.groups()
                d, f = (chr(ord(e) + step) in known for step in (-1, 1))
                if e in known or (d and (f or sign == "+")) or (f and following.text == chr(ord(e) + 1)):
                    raise self._refusal(token, f"this could be a number or a sum with {e}. Write a *, or a header.")

    def _split(self, token: Token) -> list[Token]:
        """Under a header, `x1x2` is two variables side by side."""
        if token.kind == "number" and (exponent := re.search(r"[eE][0-9]*", token.text)):
            if exponent[0] in self._variables:
                raise self._refusal(token, f"this could be a number or a product with {exponent[0]}. Write a *.")
        elif token.kind == "name" and not any(
            token.text in known for known in (self._variables, FUNCTIONS, _CONSTANTS)
        ):
            parts = re.findall(r"\D+\d+", token.text) if token.text[-1].isdigit() else list(token.text)
            if "".join(parts) == token.text and all(part in self._variables for part in parts):
                return [Token("name", part, token.start, token.end) for part in parts]
        return [token]

    def _sum(self) -> None:
        self._product()
        while self._next.kind in ("+", "-"):
            operator = self._advance().kind
            self._product()
            self._instructions.append(Call(OPERATORS[operator], 2))

    def _product(self) -> None:
        self._signed()
        operator = "*"
        while self._next.kind in ("*", "/", "name", "("):
            if self._next.kind in ("*", "/"):
                operator = self._advance().kind
            else:
                self._check_side_by_side(operator)
            self._signed()
            self._instructions.append(Call(OPERATORS[operator], 2))

    def _check_side_by_side(self, last_operator: str) -> None:
        if last_operator == "/":
            raise self._refusal(self._next, "is this above or below the division? Write brackets or a *.")
        kinds = [token.kind for token in self._tokens[self._at - 1 : self._at + 3]]
        if kinds == ["name", "(", "number", ")"]:
            raise self._refusal(self._next, "is this an index or a factor? Write x1 for an entry, or a *.")
        if kinds[0] == "name" and not self._declared:
            raise self._refusal(self._next, "an operator is missing here. Write * for a product.")

    def _signed(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING + 1:
            raise self._refusal(self._next, f"the expression is nested more than {MAX_NESTING} deep.")
        if self._next.kind in ("+", "-"):
            negative = self._advance().kind == "-"
            self._signed()
            self._instructions += [-1.0, Call(OPERATORS["*"], 2)] if negative else []
        else:
            self._atom()
            if self._accept("^"):
                self._signed()
                self._instructions.append(Call(OPERATORS["^"], 2))
        self._depth -= 1

    def _atom(self) -> None:
        if self._accept("("):
            self._sum()
            self._expect(")", "a closing bracket")
        elif self._next.kind == "number":
            self._instructions.append(float(self._advance().text))
        else:
            name = self._expect("name", "a number, a variable or a bracket")
            if self._next.kind == "(" and name.text not in self._variables and name.text not in _CONSTANTS:
                self._call(name)
            else:
                self._instructions.append(self._meaning(name))

    def _call(self, name: Token) -> None:
        if name.text not in FUNCTIONS:
            raise self._refusal(name, f"{unknown('function', name.text, FUNCTIONS)} For a product, write a *.")
        least, most = _ARITIES.get(name.text, (1, 1))
        count = 0
        while self._accept("," if count else "("):
            self._sum()
            count += 1
        self._expect(")", "a closing bracket")
        if not least <= count <= most:
            raise self._refusal(name, f"{name.text} takes {'more' if count < least else 'fewer'} arguments.")
        self._instructions.append(Call(FUNCTIONS[name.text], count))

    def _meaning(self, token: Token) -> float | Indicator:
        name = token.text
        if name in self._variables:
            return Indicator(self._variables[name])
        if name in FUNCTIONS:
            raise self._refusal(token, f"{name} is a function. Write {name}(…), or list it in a header F(…)=.")
        # In a + b + c + d + e, the last is a variable like the rest.
        if name in _CONSTANTS and (name != "e" or self._declared):
            return _CONSTANTS[name]
        if self._declared:
            raise self._refusal(token, f"{name} is not listed in the header.")
        if name == "e" and self._next.kind == "^":
            raise self._refusal(token, "is e a variable or Euler's number? Write exp(…), or a header F(…)=.")
        return Indicator(self._variables.setdefault(name, len(self._variables)))

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _advance(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, kind: str) -> bool:
        return self._next.kind == kind and bool(self._advance())

    def _expect(self, kind: str, description: str) -> Token:
        if self._next.kind != kind:
            found = "the end" if self._next.kind == "end" else repr(self._next.text)
            raise self._refusal(self._next, f"expected {description}, but found {found}.")
        return self._advance()

    def _refusal(self, token: Token, problem: str) -> InputError:
        return _marked(self._text, token.start, token.end, problem)
