"""The table that every source of data becomes."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError, listing
from pareback.core.names import Names
from pareback.data.column import Column, ColumnSchema, Kind
from pareback.data.eligibility import UNNAMED, check_column, suspects
from pareback.data.identifiers import group_codes, has_long_numbers, id_names, precedence
from pareback.data.limits import check_columns, check_levels, check_matrix
from pareback.data.options import Reading, as_tuple, numbers_among
from pareback.data.parsing.kinds import shared_gaps
from pareback.data.stores import SparseStore, Store

__all__ = ["Column", "Kind", "Table"]


class RowGroups(NamedTuple):
    """Rows that belong together, and the column that says so."""

    name: Feature
    codes: IntArray


class Rejection(NamedTuple):
    """The rows that one column or term could not use."""

    rows: BoolArray
    #: What is wrong with the first of them.
    reason: str


class Table:
    """Named columns, each read and given its kind only when it is first used. Make one with `load_table`.

    Attributes:
        names: The columns' names, or their positions for an array. Each is the name of one column only.
        source: The file or folder that the rows came from.
        notices: What reading took for granted. It grows as columns are read, so look at it last.
        set_aside: The columns that are no candidates unless they are asked for, whatever they hold, each with why.
        rejected: If reading is lenient, the rows that each column or term could not use. It grows likewise.
    """

    def __init__(self, store: Store, reading: Reading, source: Path | None = None) -> None:
        check_columns(width := len(store.plain))
        self.names, self._copies = (tuple(range(width)), {}) if store.names is None else _distinct_names(store.names)
        self._position_of: Any = range(width) if store.names is None else {n: at for at, n in enumerate(self.names)}
        self._known = Names([*self.names, *self._copies] if self._copies else self._position_of)
        self.store = store
        self.n_rows = store.n_rows
        self.source = source
        #: For messages about a batch: how many rows came before it.
        self.first_row = 0
        self.notices = list(store.notices)
        self.set_aside = store.set_aside
        self.rejected: dict[Feature, Rejection] = {}
        self.reading = reading
        self._rows: IntArray | None = None
        self._columns: dict[Feature, Column] = {}
        self._categorical = set(self.find_all(reading.categorical, "categorical column"))
        self._schemas: dict[Feature, ColumnSchema] = {}
        for name, schema in reading.schemas.items():
            with suppress(InputError):  # a column is missed only once it is used
                self._schemas[self.find(name)] = schema
        known = [
            name
            for name, schema in self._schemas.items()
            if reading.lenient or schema.kind is not Kind.NUMBER or numbers_among(schema.missing)
        ]
        # The columns whose stored numbers can be taken as they are, with no reading.
        self._plain = store.plain & (not numbers_among(reading.na_values))
        self._plain[self.positions((*self._categorical, *known))] = False

    def find(self, name: object, role: str = "column") -> Feature:
        """The one column that `name` means, by the rule of `core.names`. An error calls it by its `role`."""
        first, *others = self.find_all([name], role)
        if others:
            self._refuse_repeated([first])
        return first

    def has(self, name: object) -> bool:
        return bool(self._known.matches(name))

    def find_all(self, names: Iterable[object], role: str) -> list[Feature]:
        """The columns that some names mean. A name that the source repeats means all of its columns."""
        found = []
        for name in (int(each) if isinstance(each, np.integer) else each for each in names):
            if not self._known.matches(name) and (sheet := self.store.sheet_with(name)):
                raise InputError(f"The {role} {name!r} is on another sheet. Give sheet={sheet!r}.")
            match = self._known.find(name, role)
            found += self._copies.get(match) or [self.names[int(self._position_of[match])]]
        return found

    def positions(self, names: Sequence[Feature]) -> IntArray:
        """Where some columns are. Their names must be spelled exactly."""
        if names is self.names:
            return np.arange(len(names))
        return np.fromiter(map(self._position_of.__getitem__, names), np.intp, len(names))

    def read_by(self, reading: Reading) -> Table:
        """The same cells and rows, read afresh under other options."""
        table = Table(self.store, reading, self.source)
        return table if self._rows is None else table.take(self._rows)

    def with_labels(self, names: Iterable[object], also_numbers: Iterable[object]) -> Table:
        """The same cells, with those of `names` that are stored as text read as categories: 250.1 is not 250.10.

        One that is needed as numbers too stays so, unless that would merge two of its texts. Names of no column are
        passed over.
        """

        def reading_as_categories(names: Iterable[Feature]) -> Table:
            return self.read_by(replace(self.reading, categorical=(*self.reading.categorical, *names)))

        def can_stay_numbers(name: Feature) -> bool:
            with suppress(InputError):
                as_text = reading_as_categories([name]).column(name)
                return len(self.column(name).as_category().levels) == len(as_text.levels)
            return False

        found = (match for name in names for match in self._known.matches(name) if match not in self._copies)
        texts = [name for name in found if not self.store.plain[self._position_of[name]]]
        needed = {match for name in also_numbers for match in self._known.matches(name)}
        labels = [name for name in texts if not (name in needed and can_stay_numbers(name))]
        return reading_as_categories(labels) if labels else self

    def reject(self, name: Feature, rows: BoolArray, reason: str) -> None:
        """Raise `InputError` for rows that a column or term cannot use, or note them if reading is lenient."""
        if not self.reading.lenient:
            raise InputError(reason)
        earlier = self.rejected.get(name, Rejection(rows, reason))
        self.rejected[name] = Rejection(earlier.rows | rows, earlier.reason)

    def schemas(self, names: Sequence[Feature]) -> dict[Feature, ColumnSchema]:
        """How these columns are read. It does no work for a column that is stored as numbers."""
        return dict.fromkeys(names, self._plain_schema) | {each.name: each.schema for each in self._parsed(names)}

    def repeating_id(self, used: Iterable[Feature] = ()) -> RowGroups | None:
        """The ID that several rows share, such as a patient's, unless it is among `used`. See `precedence`."""
        found, names = [], [] if self.store.names is None else id_names(self.names)
        taken = set(used) if names else ()
        for name in (each for each in names if each not in taken):
            with suppress(InputError):  # A column that is not used never causes an error.
                if has_long_numbers(column := self.column(name)):
                    column = self.read_by(replace(self.reading, categorical=(name,))).column(name)
                if (codes := group_codes(column)) is not None:
                    found.append(RowGroups(name, codes))
        return max(found, key=lambda groups: precedence(*groups), default=None)

    def column(self, name: Feature) -> Column:
        """A column with its kind. Raises `InputError` if it cannot be read, or holds an infinite value."""
        name = self.find(name)
        if name not in self._columns:
            self._columns[name] = self._read(name)
            self.notices += self._columns[name].notices
        return self._columns[name] if self._rows is None else self._columns[name].take(self._rows)

    def special(self, names: Sequence[Feature]) -> dict[Feature, Column]:
        """The dates and categories among `names`. It does no work for a column that is stored as numbers."""
        return {column.name: column for column in self._parsed(names) if column.kind is not Kind.NUMBER}

    def matrix(self, names: Sequence[Feature], keep_sparse: bool = False) -> FloatArray:
        """Numbers and dates side by side, in any memory order. It may be the caller's own array: never modify it.

        Its values are not looked at: see `incomplete`. With `keep_sparse`, a sparse table gives a `csc_array`.
        """
        positions = self.positions(names)
        plain = self._plain[positions]
        if keep_sparse and isinstance(self.store, SparseStore) and plain.size and plain.all():
            sparse: FloatArray = self.store.columns(positions)
            return sparse if self._rows is None else sparse[self._rows]
        check_matrix(self.store.n_rows, len(names))
        if plain.all():
            return self._numbers(positions)
        matrix = np.empty((self.n_rows, len(names)), order="F")
        matrix[:, plain] = self._numbers(positions[plain])
        for at in _where(~plain):
            column = self.column(names[at])
            if column.kind is Kind.CATEGORY:
                raise InputError(f"Column {column.name!r} must hold numbers, but it holds {listing(column.levels, 3)}.")
            matrix[:, at] = column.values
        return matrix

    def incomplete(self, matrix: FloatArray, names: Sequence[Feature]) -> BoolArray:
        """The rows of `matrix(names)` that lack a value, in one pass. Raises `InputError` at an infinite value."""
        ones = np.ones(len(names))
        with np.errstate(all="ignore"):
            doubtful: BoolArray = ~np.isfinite(matrix @ ones)
        if doubtful.any():
            sizes = abs(matrix[doubtful])
            for at in _where((sizes == np.inf).sum(axis=0)):
                self.column(names[at])
            with np.errstate(all="ignore"):
                doubtful[doubtful] = np.isnan(sizes @ ones)
        return doubtful

    def candidates(
        self,
        features: Feature | Iterable[Feature] | None = None,
        exclude: Feature | Iterable[Feature] | None = (),
        used: Iterable[Feature] = (),
    ) -> tuple[tuple[Feature, ...], dict[Feature, str]]:
        """The candidates in input order, and the columns left out unasked, each with the reason.

        Args:
            features: The only columns to consider. These are never left out.
            exclude: Columns that are no candidates.
            used: Columns with another role, such as the target.
        """
        taken = [self.find(name) for name in used]
        chosen = np.full(len(self.names), features is None)
        if features is not None:
            asked = [self.find(name, "feature") for name in as_tuple(features)]
            if clash := set(taken).intersection(asked):
                raise InputError(
                    f"{listing(sorted(map(repr, clash)))} cannot be a feature and also have another role, "
                    "such as the target or the weights. Take it out of `features`."
                )
            chosen[self.positions(asked)] = True
        chosen[self.positions(taken + self.find_all(as_tuple(exclude), "column to exclude"))] = False
        left_out = self._unfit(chosen) if features is None else {}
        chosen[self.positions(tuple(left_out))] = False
        if not chosen.any():
            reasons = listing(f"{name!r} ({reason})" for name, reason in left_out.items())
            hint = f"Left out: {reasons}. Name a column in `features` to use it." if left_out else "Give more columns."
            raise InputError(f"There are no features to choose from. {hint}")
        for position in _where(chosen & ~self._plain):
            check_levels(self.column(self.names[position]))
        names = self.names if chosen.all() else tuple(compress(self.names, chosen.tolist()))
        if features is None:
            self._refuse_repeated(names)
        return names, left_out

    def take(self, rows: IntArray | BoolArray) -> Table:
        """Some of the rows. Kinds and levels stay those of the whole table."""
        part = copy.copy(self)
        part._rows = (np.arange(self.n_rows) if self._rows is None else self._rows)[rows]
        part.n_rows = len(part._rows)
        return part

    def to_arrow(self) -> Any:
        """Every column as it is stored, unread."""
        import pyarrow as pa

        written = {copy: name for name, copies in self._copies.items() for copy in copies}
        names = [str(written.get(name, name)) for name in self.names]
        cells = pa.Table.from_arrays(list(map(self.store.cells, range(len(names)))), names)
        return cells if self._rows is None else cells.take(self._rows)

    def to_pandas(self, names: Sequence[Feature]) -> Any:
        """A data frame of floats (dates too) and categoricals."""
        import pandas as pd

        categories = {name: column for name, column in self.special(names).items() if column.kind is Kind.CATEGORY}
        numeric = [name for name in names if name not in categories]
        frame = pd.DataFrame(self.matrix(numeric), columns=numeric)
        coded = {name: pd.Categorical.from_codes(column.values, column.levels) for name, column in categories.items()}
        return pd.concat([frame, pd.DataFrame(coded)], axis=1)[list(names)] if coded else frame

    def _refuse_repeated(self, used: Sequence[Feature]) -> None:
        if repeated := [repr(name) for name, copies in self._copies.items() if not set(copies).isdisjoint(used)]:
            raise InputError(
                f"There are duplicate column names: {listing(repeated)}. Give each column its own name, or `exclude` "
                "those that are not needed."
            )

    def _parsed(self, names: Sequence[Feature]) -> list[Column]:
        return [self.column(names[at]) for at in _where(~self._plain[self.positions(names)])]

    def _numbers(self, positions: IntArray) -> FloatArray:
        numbers = self.store.numbers(positions) if positions.size else np.empty((self.store.n_rows, 0))
        return numbers if self._rows is None else numbers[self._rows]

    @cached_property
    def _plain_schema(self) -> ColumnSchema:
        return ColumnSchema(missing=self.reading.na_values, decimal=self.reading.decimal or self.store.decimal)

    def _read(self, name: Feature) -> Column:
        """Read a whole column: by its schema if one was given, and otherwise by inferring one."""
        position, as_category = self._position_of[name], name in self._categorical
        if name in self._schemas:
            from pareback.data.arrow import conform

            return conform(self.store, position, name, self._schemas[name], self.reading, self.first_row, self.reject)
        dtype = self.store.dtype(position)
        if self.store.plain[position] and not as_category:
            schema = replace(self._plain_schema, boolean=getattr(dtype, "kind", "") == "b")
            column = Column(name, schema, self.store.numbers(np.array([position]))[:, 0])
        else:
            column = self._inferred(position, self.reading)
            if gaps := shared_gaps(column, self.reading, lambda: self._gap_spellings):
                column = self._inferred(position, gaps)
            if column.schema.ordered and not getattr(dtype, "ordered", True):
                column = replace(column, schema=replace(column.schema, ordered=False))
        if markers := numbers_among(self.reading.na_values):
            from pareback.data.arrow import missing_numbers

            markers = missing_numbers(self.reading.na_values, self.store.cells(position).type)
        return check_column(column, as_category, markers, self.store.occurrences.get(position))

    def _inferred(self, position: int, reading: Reading) -> Column:
        from pareback.data.arrow import read_cells

        store, name = self.store, self.names[position]
        occurrences = store.occurrences.get(position)
        return read_cells(store.cells(position), name, reading, name in self._categorical, store.decimal, occurrences)

    @cached_property
    def _gap_spellings(self) -> set[str]:
        """The unusual ways in which the numbers and dates of this table spell a missing value."""
        spellings: set[str] = set()
        for position in _where(~self.store.plain):
            with suppress(InputError):
                if (column := self._inferred(position, self.reading)).kind is not Kind.CATEGORY:
                    spellings.update(column.schema.missing or ())
        return spellings

    def _unfit(self, chosen: BoolArray) -> dict[Feature, str]:
        """The `chosen` columns that are no candidates unless they are asked for, each with the reason."""
        doubtful = chosen & ~self._plain
        if (plain := (chosen & self._plain).nonzero()[0]).size:
            names = None if self.store.names is None else self.names
            doubtful[plain] = suspects(self.store.numbers(plain, stop=3), names, plain)
        columns = (self.column(self.names[position]) for position in _where(doubtful))
        marked = {name: why for name, why in self.set_aside.items() if name in self.names}
        unfit = marked | {column.name: column.unfit for column in columns if column.unfit and column.name not in marked}
        return {name: why for name, why in unfit.items() if chosen[self._position_of[name]]}


def _distinct_names(given: Sequence[Feature]) -> tuple[tuple[Feature, ...], dict[Feature, list[Feature]]]:
    """A name of its own for each column; and for each repeated name, the names that its columns got.

    A blank name is filled in as pandas does it. Columns that share a name get their numbers after it.
    """
    copies: dict[Feature, list[Feature]] = {}
    names = [f"{UNNAMED}{at}" if name == "" else name for at, name in enumerate(given)] if "" in given else list(given)
    counts = Counter(names)
    for at, name in enumerate(names) if len(counts) < len(names) else ():
        if counts[name] > 1:
            names[at] = f"{name} (column {at + 1})"
            copies.setdefault(name, []).append(names[at])
    return tuple(names), copies


def _where(mask: Any) -> list[int]:
    return list(map(int, mask.nonzero()[0]))
