"""From a table's columns to a design matrix, on the rows that were fitted or on new ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, counted, listing, unknown
from pareback.data.column import Column, ColumnSchema, Kind, category, find_levels
from pareback.data.limits import check_levels, check_matrix
from pareback.data.table import Table
from pareback.objectives.regression.formula.transforms import Inputs, Transform

#: Terms of so many columns are held sparse, if they are most of a design that has so many cells.
_WIDE, _MANY_CELLS = 100, 1 << 23


@dataclass(eq=False)
class Variable:
    """A column, or something computed from columns, with what was learned about it. It holds no rows."""

    #: What terms and coefficients call it.
    label: Feature
    #: The table's columns that it is made of.
    sources: tuple[Feature, ...]
    transform: Transform | None = None
    #: Whether numbers are taken as categories.
    as_category: bool = False
    #: The level that the others are measured against, if a formula gave one.
    reference: str | None = None
    #: What stands in for each source's missing values. An indicator column then marks them.
    fills: dict[Feature, float | str] = field(default_factory=dict)
    #: How each source was read.
    schemas: dict[Feature, ColumnSchema] = field(default_factory=dict)
    #: For a category, the levels that occur, with the reference first.
    levels: tuple[str, ...] = ()
    #: For numbers, how many columns they fill.
    width: int = 1

    @classmethod
    def of(cls, name: Feature) -> Variable:
        return cls(name, (name,))

    def is_in(self, table: Table) -> bool:
        """Whether it can be computed from a table. One that was given as an array never can."""
        return bool(self.sources) and all(map(table.has, self.sources))

    def column(self, table: Table, counts: FloatArray | None = None) -> Column:
        """Its values, which are missing wherever a source is. A spline or polynomial has several to a row.

        The first call learns any knots and centres, and counts each row by its frequency weight in `counts`.
        """
        inputs = {name: self._source(table, name) for name in self.sources}
        column = inputs[self.sources[0]] if self.transform is None else self._computed(table, inputs, counts)
        if self.as_category and column.values.ndim > 1:
            raise InputError(f"{self.label} makes a category of several columns. Give it one.")
        return column.as_category() if self.as_category else column

    def learn(self, table: Table, counts: FloatArray | None = None) -> None:
        """Fix its levels, knots and width from the rows to be fitted."""
        column = self.column(table, counts)
        if column.kind is not Kind.CATEGORY:
            self.width = column.values.size // len(column.values)
            return
        check_levels(column)
        levels = [column.levels[code] for code in np.bincount(column.values).nonzero()[0].tolist()]
        if self.reference is not None:
            if (reference := find_levels(levels, [self.reference])[0]) is None:
                raise unknown(f"level of {self.label} called", self.reference, levels)
            levels.sort(key=lambda level: level != reference)
        self.levels = tuple(levels)

    def relearned(self, table: Table) -> Variable:
        """With the knots and centres of other rows, unless those have too few values to give the same columns."""
        if self.transform is not None and self.transform.learned:
            fresh = replace(self, transform=replace(self.transform, learned={}))
            with suppress(InputError):
                fresh.learn(table)
                if (fresh.width, fresh.levels) == (self.width, self.levels):
                    return fresh
        return self

    def names(self, every_level: bool) -> list[Feature]:
        """The names of the columns of `block`."""
        parts = self.levels[self._first_level(every_level) :] or range(1, self.width + 1)
        names = [f"{self.label}[{part}]" for part in parts] if self.levels or self.width > 1 else [self.label]
        whose = {name: "" if len(self.sources) == 1 else f"{name} " for name in self.fills}
        return [*names, *(f"{self.label}[{prefix}missing]" for prefix in whose.values())]

    def block(self, table: Table, every_level: bool) -> FloatArray:
        """Its part of a design, as (rows, columns): a category's indicators, or its numbers; then any for gaps.

        A category leaves out its reference level unless `every_level` is needed.
        """
        column = self.column(table)
        if self.levels:
            codes = self.codes(column, table)
            block = np.equal.outer(np.arange(self._first_level(every_level), len(self.levels)), codes).T.astype(float)
            block[codes < 0] = np.nan
        else:
            block = column.values.reshape(table.n_rows, -1)
        return np.column_stack([block, *(table.column(name).missing for name in self.fills)]) if self.fills else block

    def sparse_block(self, table: Table, every_level: bool) -> Any:
        """`block` as a CSR array. A row that lacks a level has NaN in its first column alone."""
        if not self.levels:
            return scipy.sparse.csr_array(self.block(table, every_level))
        codes, first = self.codes(self.column(table), table), self._first_level(every_level)
        rows = np.flatnonzero((codes >= first) | (codes < 0))
        entries = np.where(codes[rows] < 0, np.nan, 1.0), (rows, np.maximum(codes[rows] - first, 0))
        block = scipy.sparse.coo_array(entries, shape=(table.n_rows, len(self.levels) - first))
        gaps = (scipy.sparse.coo_array(table.column(name).missing[:, None] * 1.0) for name in self.fills)
        return scipy.sparse.hstack([block, *gaps], format="csr")

    def _first_level(self, every_level: bool) -> int:
        # A lone level keeps its constant column, so that every feature has one.
        return int(not every_level and len(self.levels) > 1)

    def codes(self, column: Column, table: Table | None = None) -> IntArray:
        """Each row's position in `levels`. `table` is told of the rows that have another level."""
        codes = column.values if column.levels == self.levels else column.codes_in(self.levels)
        if table is not None and (unseen := codes == -2).any():
            reason = (
                f"{self.label!r} has the level {column.levels[column.values[unseen.argmax()]]!r}, which the model has "
                f"not seen. Its levels are: {listing(self.levels, 12)}. Recode or leave out those rows."
            )
            table.reject(self.label, unseen, reason)
        return codes

    def _source(self, table: Table, name: Feature) -> Column:
        """One of the table's columns that it is made of, with any gaps filled."""
        column = table.column(name)
        self.schemas.setdefault(name, column.schema)
        if (fill := self.fills.get(name)) is None:
            return column
        if isinstance(fill, str):
            levels = column.levels if fill in column.levels else (*column.levels, fill)
            return category(name, np.where(column.missing, levels.index(fill), column.values), levels)
        return replace(column, values=np.where(column.missing, fill, column.values))

    def _computed(self, table: Table, inputs: dict[Feature, Column], counts: FloatArray | None) -> Column:
        """The transform's values, which are missing where an input is. The table is told where they are undefined."""
        assert self.transform is not None
        present = ~np.logical_or.reduce([column.missing for column in inputs.values()])
        if not present.any():
            shape = (len(present), self.width) if self.width > 1 else len(present)
            return Column(self.label, ColumnSchema(), np.full(shape, np.nan))
        inputs = {name: column.take(present) for name, column in inputs.items()}
        counts = np.ones(len(present)) if counts is None else counts
        seen = {name: np.where(table.column(name).missing, 0, counts)[present] for name in inputs}
        values = self.transform(Inputs(inputs, seen))
        if values.dtype.kind not in "biuf" or values.shape[:1] != (present.sum(),):
            raise InputError(f"{self.label} must give a number for each row. Compute it as a column of the data.")
        if values.dtype == bool:
            codes = np.full(len(present), -1)
            codes[present] = values
            return category(self.label, codes, ("False", "True"))
        whole = np.full((len(present), *values.shape[1:]), np.nan)
        whole[present] = values
        if (undefined := present & ~np.isfinite(whole.reshape(len(whole), -1)).all(axis=1)).any():
            numbers = [each for each in inputs.values() if each.kind is not Kind.CATEGORY]
            where = listing(f"{each.name} = {each.values[undefined[present].argmax()]:g}" for each in numbers)
            reason = f"{self.label} is infinite or undefined where {where}. Shift it, or leave out those rows."
            table.reject(self.label, undefined, reason)
            whole[undefined] = np.nan
        return Column(self.label, ColumnSchema(), whole)


class Term(NamedTuple):
    """A product of variables. Its columns do not depend on which other terms are selected."""

    variables: tuple[Variable, ...]
    #: For each variable, whether the formula lacks the term without it, which would supply its reference level.
    every_level: tuple[bool, ...]

    @classmethod
    def of(cls, name: Feature) -> Term:
        return cls((Variable.of(name),), (False,))

    def width(self) -> int:
        return math.prod(len(names) for names in map(Variable.names, *self))

    def names(self) -> list[Feature]:
        parts = list(map(Variable.names, *self))
        return parts[0] if len(parts) == 1 else [":".join(map(str, names)) for names in product(*parts)]

    def description(self) -> str:
        first, *others = self.variables
        if others:
            kind = f"interaction ({counted(self.width(), 'column')})"
        elif first.levels:
            kind = f"category ({counted(len(first.levels), 'level')})"
        elif first.transform is None:
            kind = first.schemas[first.sources[0]].kind.value
        else:
            kind = f"transform ({counted(first.width, 'column')})"
        return kind + (" with a missing indicator" if first.fills and not others else "")

    def block(self, table: Table) -> FloatArray:
        return reduce(_products, (variable.block(table, every) for variable, every in zip(*self, strict=True)))

    def sparse_block(self, table: Table) -> Any:
        blocks = (variable.sparse_block(table, every) for variable, every in zip(*self, strict=True))
        return reduce(_sparse_products, blocks)


@dataclass(frozen=True, eq=False)
class Coding:
    """How features become columns. A feature that is not in `terms` is a column of numbers, taken as it is."""

    features: tuple[Feature, ...]
    terms: dict[Feature, Term]
    #: How each of the `plain` features was read, once it is `learned`.
    plain_schemas: dict[Feature, ColumnSchema] = field(default_factory=dict)

    def learned(self, table: Table, counts: FloatArray | None = None) -> Coding:
        """Fix the schemas, levels and knots from the rows to be fitted."""
        for variable in self.variables:
            variable.learn(table, counts)
        return replace(self, plain_schemas=table.schemas(self.plain))

    def relearned(self, table: Table) -> Coding:
        """The same columns, with the knots and centres of other rows."""
        fresh = {variable: variable.relearned(table) for variable in self.variables}
        terms = {name: Term(tuple(fresh[each] for each in old), every) for name, (old, every) in self.terms.items()}
        return replace(self, terms=terms)

    @property
    def learns(self) -> bool:
        """Whether any column depends on which rows were fitted."""
        return any(variable.transform and variable.transform.learned for variable in self.variables)

    @property
    def schemas(self) -> dict[Feature, ColumnSchema]:
        """How to read the columns that the features are made of."""
        return self.plain_schemas | {name: schema for each in self.variables for name, schema in each.schemas.items()}

    @cached_property
    def plain(self) -> Sequence[Feature]:
        return [name for name in self.features if name not in self.terms] if self.terms else self.features

    @cached_property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for term in self.terms.values() for variable in term.variables))

    @cached_property
    def owner(self) -> IntArray:
        """The position of each column's feature."""
        positions = np.arange(len(self.features))
        return positions.repeat(self._widths) if self.terms else positions

    def names(self) -> Sequence[Feature]:
        """The name of each column."""
        if not self.terms:
            return self.features
        return [name for each in self.features for name in (self.terms[each].names() if each in self.terms else [each])]

    def effect_columns(self, positions: Sequence[int]) -> IntArray:
        """The columns of some features, without the indicators of their missing values."""
        columns = []
        for position in positions:
            own = (self.owner == position).nonzero()[0].tolist()
            variables = self.terms[name].variables if (name := self.features[position]) in self.terms else ()
            columns += own[: len(own) - (len(variables[0].fills) if len(variables) == 1 else 0)]
        return np.array(columns, dtype=np.intp)

    def part(self, positions: IntArray) -> Coding:
        """The coding of the features at some positions."""
        features = tuple(map(self.features.__getitem__, positions.tolist()))
        schemas = {name: self.plain_schemas[name] for name in features if name in self.plain_schemas}
        return Coding(features, {name: self.terms[name] for name in features if name in self.terms}, schemas)

    def matrix(self, table: Table, numbers: FloatArray) -> FloatArray:
        """The (rows, columns) design. `numbers` holds the `plain` features, and is returned if there are no others."""
        if not self.terms:
            return numbers
        check_matrix(table.n_rows, sum(self._widths))
        numbers = numbers.toarray() if hasattr(numbers, "toarray") else numbers
        matrix = np.empty((table.n_rows, len(self.owner)), order="F")
        matrix[:, np.array([name not in self.terms for name in self.features])[self.owner]] = numbers
        for name, end, width in zip(self.features, np.cumsum(self._widths).tolist(), self._widths, strict=True):
            if name in self.terms:
                matrix[:, end - width : end] = self.terms[name].block(table)
        return matrix

    def compact(self, table: Table, numbers: FloatArray) -> Any:
        """`matrix`, but as a CSC array if it is large, and most of it belongs to categories with many levels."""
        count = len(self.owner)
        is_large = self.terms and table.n_rows * count > _MANY_CELLS
        if not (is_large and sum(width for width in self._widths if width >= _WIDE) > count / 2):
            return self.matrix(table, numbers)
        blocks = [scipy.sparse.csc_array(numbers), *(self.terms[name].sparse_block(table) for name in self._special)]
        is_special = np.array([name in self.terms for name in self.features])[self.owner]
        places = is_special.argsort(kind="stable").argsort()
        return scipy.sparse.csc_array(scipy.sparse.hstack([each.tocsc() for each in blocks], format="csc"))[:, places]

    @property
    def _special(self) -> list[Feature]:
        return [name for name in self.features if name in self.terms]

    @cached_property
    def _widths(self) -> list[int]:
        return [self.terms[name].width() if name in self.terms else 1 for name in self.features]


@dataclass
class Specification:
    """The candidates of a regression, as a formula or the options give them."""

    coding: Coding
    #: The columns that were not made candidates, with the reason.
    left_out: dict[Feature, str]
    #: Pairs of positions: the first feature may be in only while the second is.
    hierarchy: list[tuple[int, int]] = field(default_factory=list)


def _products(left: FloatArray, right: FloatArray) -> FloatArray:
    """Each column of `left` times each of `right`: (n, a) and (n, b) give (n, a·b), with `right` varying fastest."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _sparse_products(left: Any, right: Any) -> Any:
    """The same for CSR arrays. A row that has NaN in either gets it in its first column, though the other be zero."""
    left, shape = left.tocoo(), (left.shape[0], left.shape[1] * right.shape[1])
    pairs = right[left.row].tocoo()
    places = left.row[pairs.row], left.col[pairs.row].astype(np.intp) * right.shape[1] + pairs.col
    gaps = np.flatnonzero(np.isnan(left.sum(axis=1) + right.sum(axis=1)))
    marks = scipy.sparse.csr_array((np.full(len(gaps), np.nan), (gaps, 0 * gaps)), shape=shape)
    return scipy.sparse.csr_array((left.data[pairs.row] * pairs.data, places), shape=shape) + marks
