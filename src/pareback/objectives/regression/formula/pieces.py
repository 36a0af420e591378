"""Cutting a formula's text into names, calls, random terms and operators."""

import ast
import re
from collections.abc import Iterator

from pareback.core.errors import InputError

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
#: A function's name leaves out any R package before it, as in splines::ns.
TOKEN = re.compile(
    rf"`(?P<ticked>[^`]*)`|Q\(\s*(?P<quoted>{_STRING})\s*\)|{_STRING}|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
    r"|(?:[\w.]+::)?(?P<function>[\w.]*\w)\s*\(|[\w.]+\s*=(?!=)|(?P<name>[\w.]*\w\.*)|\S"
)


def name_of(token: re.Match[str]) -> str | None:
    """The name that a token holds, bare or quoted, if any."""
    return str(ast.literal_eval(token["quoted"])) if token["quoted"] else token["ticked"] or token["name"]


def pieces_of(text: str) -> Iterator[tuple[str, bool]]:
    """The formula's operators, and its operands (marked True): names, whole calls and whole random terms."""
    depth, start, bars = 0, 0, _bars(text)
    for token in TOKEN.finditer(text):
        if token["function"] or token[0] == "{" or (depth and token[0] == "(") or token.start() in bars:
            start, depth = start if depth else token.start(), depth + 1
        elif depth:
            depth -= token[0] in (")", "}")
            if not depth:
                yield re.sub(r"\s*\n\s*", " ", text[start : token.end()]), True
        elif token.lastgroup or re.fullmatch(r"[-+*/:^~().]|\d+", token[0]):
            yield token[0], bool(token.lastgroup)
        elif token[0] == "|":
            raise InputError("A random term has one bar, and brackets around it: 'y ~ a + (1 | id)'.")
        else:
            raise SyntaxError(f"{token[0]!r} at character {token.start() + 1} is no operator")
    if depth:
        raise SyntaxError(f"{text[start:]!r} lacks a closing bracket")


def _bars(text: str) -> dict[int, int]:
    """Where each random term's bracket opens, and where its bar is. A bar inside a call means "or"."""
    bars: dict[int, int] = {}
    opened: list[re.Match[str]] = []
    for token in TOKEN.finditer(text) if "|" in text else ():
        if token["function"] or token[0] in "({":
            opened.append(token)
        elif opened and token[0] in ")}":
            opened.pop()
        elif opened and token[0] == "|" and all(each[0] == "(" for each in opened):
            bars.setdefault(opened[-1].start(), token.start())
    return bars


def sides_of(piece: str) -> tuple[str, str, str] | None:
    """For a random term: what is before its bar, the bar, and what is after it."""
    if (at := _bars(piece).get(0)) is None:
        return None
    bar = "||" if piece.startswith("||", at) else "|"
    return piece[1:at], bar, piece[at + len(bar) : -1]
