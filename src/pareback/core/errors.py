"""What pareback raises and warns, and the checks that many options share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import NamedTuple


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause and the remedy."""


class UnsavableModel(InputError):
    """A fitted estimator holds something that a skops file cannot give back."""


class SelectionWarning(UserWarning):
    """The search ran, but something about its answer needs a look."""


class Notice(NamedTuple):
    """Something that a reader of the result should know. A serious one is also a `SelectionWarning`."""

    text: str
    serious: bool = False


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names joined by commas, cut short when there are many."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    by_spelling = {str(option).casefold(): option for option in known}
    nearest = get_close_matches(str(name).casefold(), by_spelling, n=1)
    hint = (
        f"Did you mean {by_spelling[nearest[0]]!r}?"
        if nearest
        else f"Choose from: {listing(by_spelling.values(), 12)}."
    )
    return InputError(f"There is no {what} {name!r}. {hint}")


def one_of(what: str, name: object, known: Collection[str]) -> str:
    if not isinstance(name, str) or name not in known:
        raise unknown(what, name, known)
    return name


def _mention(option: str) -> str:
    """An option's name as messages write it, so that the command line can tell it from a word."""
    return f"`{option}`" if option.isidentifier() else option


def whole_number(option: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{_mention(option)} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def real_number(option: str, value: object, least: float = float("-inf")) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= least:
        limit = f" of at least {least:g}" if least > float("-inf") else ""
        raise InputError(f"{_mention(option)} must be a number{limit}, not {value!r}.")
    return float(value)
