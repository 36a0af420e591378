"""One column, and the schema by which it was read."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, Feature, IntArray
from pareback.core.errors import Notice, counted
from pareback.core.names import spelling_key

TRUTHS = {"false": "0", "true": "1"}
#: The unit of times and durations.
DAYS = "days"


class Kind(StrEnum):
    NUMBER = "number"
    #: Days since 1970-01-01, in UTC where there is a time zone.
    DATE = "date"
    CATEGORY = "category"


@dataclass(frozen=True)
class ColumnSchema:
    """All that was inferred about a column. By it, any later cell is read on its own, in the same way."""

    kind: Kind = Kind.NUMBER
    levels: tuple[str, ...] = ()
    #: Spellings of a missing value: for a category in place of the usual ones, and otherwise besides them.
    missing: tuple[str, ...] | None = None
    #: None where nothing settled it, as for `date_order`.
    decimal: str | None = None
    unit: str = ""
    date_order: str | None = None
    #: Whether it was stored as truth values, which are read as 0 and 1.
    boolean: bool = False
    #: Whether a category's levels stand for numbers or dates, however those are written.
    levels_of: Kind | None = None
    #: Whether its source declares the levels to be ranks.
    ordered: bool = False


@dataclass(frozen=True, eq=False)
class Column:
    """The values of one column, as they were understood."""

    name: Feature
    schema: ColumnSchema
    #: Float64 with NaN for missing; for a category, positions in `levels` with -1 for missing.
    values: NDArray[Any]
    #: Why the column is no candidate unless it is asked for.
    unfit: str | None = None
    #: What reading it took for granted.
    notices: tuple[Notice, ...] = ()
    #: Whether its source calls it categorical, as a pandas category or an R factor.
    stored_as_category: bool = False

    @property
    def kind(self) -> Kind:
        return self.schema.kind

    @property
    def levels(self) -> tuple[str, ...]:
        return self.schema.levels

    @property
    def boolean(self) -> bool:
        return self.schema.boolean

    @property
    def missing(self) -> BoolArray:
        absent: BoolArray = self.values < 0 if self.kind is Kind.CATEGORY else np.isnan(self.values)
        return absent

    @property
    def description(self) -> str:
        return f"category ({counted(len(self.levels), 'level')})" if self.kind is Kind.CATEGORY else self.kind.value

    def take(self, rows: IntArray | BoolArray) -> "Column":
        """The same schema, on other rows."""
        return replace(self, values=self.values[rows])

    def codes_in(self, levels: Sequence[str]) -> IntArray:
        """Each row's position among other `levels`: -1 if missing, -2 if not among them."""
        recoded: IntArray = level_codes(self.levels, levels, absent=-2)[self.values]
        return recoded

    def as_category(self) -> "Column":
        """The column with its distinct numbers or dates as levels, in ascending order."""
        if self.kind is Kind.CATEGORY:
            return self
        present = ~self.missing
        codes = np.full(len(present), -1, dtype=np.intp)
        distinct, codes[present] = np.unique(self.values[present], return_inverse=True)
        if self.kind is Kind.DATE:
            levels = np.datetime_as_string(np.round(distinct * 86_400_000).astype("datetime64[ms]"), "auto").tolist()
        else:
            levels = list(map(label_of, distinct.tolist()))
        schema = replace(self.schema, kind=Kind.CATEGORY, levels=tuple(levels), levels_of=self.kind, boolean=False)
        return replace(self, schema=schema, values=codes)


def category(name: Feature, codes: NDArray[Any], levels: Iterable[str], ordered: bool = False) -> Column:
    return Column(name, ColumnSchema(Kind.CATEGORY, tuple(levels), ordered=ordered), codes)


def level_codes(labels: Iterable[str | None], levels: Iterable[str], absent: int = -1) -> IntArray:
    """Each label's position among `levels`, and then -1. Indexed by codes of the labels, it keeps a missing one -1."""
    code_of: dict[str | None, int] = {level: code for code, level in enumerate(levels)}
    return np.array([*(code_of.get(label, absent) for label in labels), -1], dtype=np.intp)


def combinations(labels: list[Any]) -> IntArray:
    """A code for each row, which is equal where all of several columns of labels are."""
    first, *others = (np.unique(each, return_inverse=True)[1] for each in labels)
    for codes in others:
        first = np.unique(first * len(codes) + codes, return_inverse=True)[1]
    return first


def is_nested(inner: IntArray, outer: NDArray[Any]) -> bool:
    """Whether rows with the same code in `inner` always have the same value in `outer`."""
    around = np.empty(inner.max() + 1, dtype=outer.dtype)
    around[inner] = outer
    return bool((around[inner] == outer).all())


class Occurrences(NamedTuple):
    """For cells that stand for a longer column's distinct values: how often each occurs, and in which row first."""

    counts: IntArray
    rows: IntArray


def row_number(at: int, occurrences: Occurrences | None) -> str:
    """The words by which a message points to the cell at position `at`."""
    return f"row {(at if occurrences is None else occurrences.rows[at]) + 1:,}"


def label_of(value: object) -> str:
    """A value, spelled as a category's level would be."""
    return repr(value + 0.0).removesuffix(".0") if isinstance(value, float) else str(value)


def find_levels(levels: Sequence[str], labels: Sequence[str]) -> list[str | None]:
    """The level that each label means: itself, or else the only one that it spells in another way."""

    def key(text: str) -> str:
        text = spelling_key(text).removesuffix(".").removesuffix(".0")
        return TRUTHS.get(text) or _as_stored(text)

    exact = set(levels)
    loose: dict[str, str | None] = {}
    for level in () if exact.issuperset(labels) else levels:
        loose[key(level)] = None if key(level) in loose else level
    return [label if label in exact else loose.get(key(label)) for label in labels]


def _as_stored(text: str) -> str:
    """A fraction that was widened from single precision, as it was written: 0.10000000149011612 is 0.1."""
    with suppress(ValueError):
        if (number := float(text)) % 1 > 0 and repr(number) == text == repr(float(single := np.float32(number))):
            return str(single)
    return text
