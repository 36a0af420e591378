"""Random terms, such as (1 + t | id): how their columns and groups come from a table, fitted or new."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, listing
from pareback.data.column import Column, ColumnSchema, Kind, combinations, label_of
from pareback.data.table import Table
from pareback.objectives.regression.formula.terms import Coding, Term, Variable
from pareback.objectives.regression.response import INTERCEPT


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """An intercept, slopes or both, which vary together from group to group."""

    #: The variables whose combinations are the groups. One that was given as an array has no sources.
    variables: tuple[Variable, ...]
    intercept: bool = True
    slopes: Coding = field(default_factory=lambda: Coding((), {}))
    #: For each variable, the label of each group that was fitted.
    labels: tuple[tuple[str, ...], ...] = ()
    #: In a final model: for each column, the predicted effect of each of those groups.
    effects: tuple[tuple[float, ...], ...] = ()

    @property
    def grouping(self) -> str:
        """An array's columns are called x0, x1, …"""
        return ":".join(each.label if isinstance(each.label, str) else f"x{each.label}" for each in self.variables)

    @property
    def notation(self) -> str:
        return f"({' + '.join([str(int(self.intercept)), *map(str, self.slopes.features)])} | {self.grouping})"

    @property
    def schemas(self) -> dict[Feature, ColumnSchema]:
        """How to read the columns that it is made of."""
        return {name: schema for each in self.variables for name, schema in each.schemas.items()} | self.slopes.schemas

    def names(self) -> list[str]:
        return [INTERCEPT] * self.intercept + list(map(str, self.slopes.names()))

    def columns(self, table: Table) -> FloatArray:
        """What its effects multiply: (rows, columns)."""
        ones = np.ones((table.n_rows, int(self.intercept)))
        if not self.slopes.features:
            return ones
        numbers = table.matrix(plain := [table.find(name) for name in self.slopes.plain])
        table.incomplete(numbers, plain)  # rejects infinite values
        return np.hstack([ones, self.slopes.matrix(table, numbers)])

    def learned(self, table: Table, groups: list[Column], counts: FloatArray | None) -> tuple[RandomTerm, IntArray]:
        """The term as the rows to be fitted define it, and each row's group. `groups` holds its variables there."""
        slopes, groups = self.slopes.learned(table, counts), [each.as_category() for each in groups]
        factors = (name for name, term in slopes.terms.items() if len(term.variables) == 1 and term.variables[0].levels)
        if not self.intercept and (first := next(factors, None)) is not None:
            # As in R, the first category takes the place of the intercept, with all its levels.
            slopes = replace(slopes, terms=slopes.terms | {first: Term(slopes.terms[first].variables, (True,))})
        variables = tuple(
            replace(each, schemas={each.sources[0]: _as_labels(column.schema)})
            if each.sources and not each.transform
            else each
            for each, column in zip(self.variables, groups, strict=True)
        )
        labels, codes = _distinct(groups)
        return RandomTerm(variables, self.intercept, slopes, labels), codes

    def predict(self, table: Table) -> FloatArray:
        """Each row's sum of effects. It is 0 if the row's group is new or missing, or if the table names no groups."""
        if not self.effects or not all(each.is_in(table) for each in self.variables):
            return np.zeros(table.n_rows)
        if absent := [name for name in self.slopes.schemas if not table.has(name)]:
            raise InputError(
                f"The rows lack {listing(absent)}, which {self.notation} needs. Give that too, or leave out "
                f"{self.grouping} to predict for an average group."
            )
        labels, codes = _distinct([each.column(table).as_category() for each in self.variables])
        labels = tuple(map(_spelled_as, self.labels, labels))
        place_of = {group: at for at, group in enumerate(zip(*self.labels, strict=True))}
        places = np.array([place_of.get(group, -1) for group in zip(*labels, strict=True)])[codes]
        return np.where(places < 0, 0.0, np.vecdot(self.columns(table), np.transpose(self.effects)[places]))


def _as_labels(schema: ColumnSchema) -> ColumnSchema:
    """How to read a grouping in new rows. Text among numbers is no error there, but a new group."""
    return replace(schema, levels_of=None) if schema.levels_of is Kind.NUMBER else schema


def _spelled_as(known: tuple[str, ...], labels: tuple[str, ...]) -> tuple[str, ...]:
    """If the known labels are all plain numbers, 7.0 is the group 7."""

    def plain(label: str) -> str | None:
        with suppress(ValueError):
            return label_of(float(label))
        return None

    return tuple(plain(each) or each for each in labels) if all(plain(each) == each for each in known) else labels


def _distinct(columns: list[Column]) -> tuple[tuple[tuple[str, ...], ...], IntArray]:
    """For each of some categories, its label in each combination that occurs; and each row's combination."""
    codes = combinations([each.values for each in columns])
    firsts = np.unique(codes, return_index=True)[1]
    return tuple(tuple(map((*each.levels, "").__getitem__, each.values[firsts].tolist())) for each in columns), codes
