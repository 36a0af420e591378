"""How many observations and events each row of the table covers."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.data.column import DAYS, label_of
from pareback.objectives.regression.design import Design
from pareback.results.description import Entry, TermRows


class RowCounts:
    """Counts of observations and their events, as one array. Sampling weights do not count."""

    def __init__(self, design: Design, columns: IntArray) -> None:
        self._design, self._columns, self.notes = design, columns, []
        self._of_ones = cache(self._count_ones)
        self._tallies = np.array([np.ones(len(design.y)), *_events(design)]) * design.observations()
        self.total = self._tallies.sum(axis=1)
        if design.sampling is not None or (design.weights is not None and not design.weights_are_cases):
            self.notes.append("Counts are not weighted.")
        if design.imputations > 1:
            self.notes.append("Counts are means over the imputations.")
        if design.entry is not None:
            self.notes.append("Counts are of rows, and a subject may have several.")

    def two_values(self, column: int) -> tuple[float, float] | None:
        values = self._design.dense(self._columns[[column]])[:, 0]
        low, high = float(values.min()), float(values.max())
        return (low, high) if low < high and ((values == low) | (values == high)).all() else None

    def of(self, column: int, value: float = 1.0, gaps: Sequence[int] = ()) -> FloatArray:
        """Of the rows where a column has a value, and none of the indicators `gaps` is set."""
        if value == 1:
            return self._of_ones(tuple(gaps))[:, column]
        return np.asarray(self._outside(gaps) @ (self._design.dense(self._columns[[column]])[:, 0] == value))

    def _count_ones(self, gaps: tuple[int, ...]) -> FloatArray:
        """For every column at once, as there may be thousands of levels."""
        return np.asarray(self._outside(gaps) @ (self._design.X[:, self._columns] == 1))

    def _outside(self, gaps: Sequence[int]) -> FloatArray:
        return np.asarray(self._tallies * ~self._design.dense(self._columns[list(gaps)]).any(axis=1))


class MomentCounts:
    """The same for rows that were streamed. An indicator's mean gives its count, unless precision weights are in it."""

    def __init__(self, problem: Any, columns: IntArray) -> None:
        system, self.total = problem.backend.system, np.array([float(problem.counts()[0])])
        self._means, self._variances = system.mean[columns], system.squares[columns] / system.weight
        self._is_weighted = problem.given.weights is not None
        self.notes = ["Weighted rows were streamed, so levels have no counts."] if self._is_weighted else []

    def two_values(self, column: int) -> tuple[float, float] | None:
        low, share = divmod(float(self._means[column]), 1)
        return (low, low + 1) if share and math.isclose(self._variances[column], share * (1 - share)) else None

    def of(self, column: int, value: float = 1.0, gaps: Sequence[int] = ()) -> FloatArray:
        share = math.nan if self._is_weighted else 1 - value + self._means[column]
        return np.asarray(self.total * share)


def _events(design: Design) -> list[Any]:
    """Each row's events, for each equation. There are none where the target is an amount or a rank."""
    if design.event is not None:
        return [design.event]
    if not design.family.one_equation:
        return [design.y == code for code in range(1, design.n_classes)]
    return [design.y] if design.n_classes == 2 or design.family.ratio_name == "rate ratio" else []


def with_counts(terms: Sequence[TermRows], counts: RowCounts | MomentCounts) -> list[TermRows]:
    """The terms with their entries' counts. Rows that lack a value count in no level."""
    crossed = {name for term in terms if len(term.variables) > 1 for name in term.variables}
    return [
        _interaction(term, counts) if len(term.variables) > 1 else _single(term, counts, term.variables[0] in crossed)
        for term in terms
    ]


def _single(term: TermRows, counts: RowCounts | MomentCounts, is_crossed: bool) -> TermRows:
    """A number with two values becomes two levels.

    They must be short, unlike those of `scale(x)`, to serve as names. In an interaction they must be 0 and 1, or the
    other variable's effect would not be that at the reference level.
    """
    entries, first, value = list(term.entries), term.entries[0], 1.0
    values = counts.two_values(first.columns[0]) if first.kind == "number" and term.unit != DAYS else None
    if values and (values == (0, 1) if is_crossed else all(round(each, 6) == each for each in values)):
        low, value = values
        level = first._replace(kind="level", label=label_of(value), step=value - low)
        entries[:1] = Entry("reference", label_of(low), ()), level
    gaps = {at: entry.columns[0] for at, entry in enumerate(entries) if entry.kind == "missing"}
    indicators = list(gaps.values())
    levels = {
        at: counts.of(each.columns[0], value, indicators) for at, each in enumerate(entries) if each.kind == "level"
    }
    # The complete rows that are in no level belong to the first entry: a number, a curve, or the reference level.
    rest = (counts.of(indicators[0], 0.0, indicators) if gaps else counts.total) - sum(levels.values())
    return _counted(term, entries, {0: rest} | levels | {at: counts.of(column) for at, column in gaps.items()})


def _interaction(term: TermRows, counts: RowCounts | MomentCounts) -> TermRows:
    """Only a product of indicators has a count. None has where gaps were filled, since their rows would be in it."""
    if term.has_gaps:
        return term
    found = {
        at: counts.of(columns[0])
        for at, (kind, _, columns, *_) in enumerate(term.entries)
        if kind != "curve" and (kind != "number" or counts.two_values(columns[0]) == (0, 1))
    }
    return _counted(term, term.entries, found)


def _counted(term: TermRows, entries: Sequence[Entry], found: dict[int, FloatArray]) -> TermRows:
    own = (each._replace(counts=tuple(found[at].tolist())) if at in found else each for at, each in enumerate(entries))
    return term._replace(entries=tuple(own))
