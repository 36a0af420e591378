"""What a model's table needs from the rows: counts and events, each term's effect alone, and the curves of splines."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, cast

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.core.units import Units
from pareback.data.column import DAYS, Kind, label_of
from pareback.objectives.regression.arrays import columns_of
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.final_model import final_model
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.formula.bases import quantiles
from pareback.objectives.regression.formula.transforms import Inputs
from pareback.objectives.regression.problem import RegressionProblem
from pareback.objectives.regression.term_rows import term_of
from pareback.results.description import Curve, Description, Entry, Estimate, TermRows
from pareback.results.result import Result
from pareback.selection import inputs_of

#: A curve has so many points, between these quantiles of its column. Beyond them the band would swamp it.
_POINTS, _ENDS = 60, (0.01, 0.99)


def describe(result: Result) -> Description | None:
    """For a regression's result that still has its search. It is None if the rows have changed since."""
    problem = cast(RegressionBase, inputs_of(result).problem)
    try:
        if problem.rows():
            problem.reopened()
    except InputError:
        return None
    return _Describer(problem, result).description()


class _RowCounts:
    """Counts of observations and their events, as one array. Sampling weights do not count."""

    def __init__(self, design: Design, columns: IntArray) -> None:
        self._design, self._columns, self.notes = design, columns, []
        self._of_ones = cache(self._count_ones)
        # Where the target is a class, a whole weight says how many observations have it.
        are_cases = design.n_classes and design.weights is not None and not (design.weights % 1).any()
        weights = replace(design, sampling=None, weights=design.weights if are_cases else None).every_weight
        self._tallies = np.array([np.ones(len(design.y)), *_events(design)]) * weights / design.imputations
        self.total = self._tallies.sum(axis=1)
        if design.sampling is not None or (design.weights is not None and not are_cases):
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


class _MomentCounts:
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


class _Describer:
    def __init__(self, problem: RegressionBase, result: Result) -> None:
        self._problem = problem
        self._outline: Description = result.model._term_rows()
        self._positions = Units(result.features).mask(result.selected, "selected").nonzero()[0]
        self._columns = columns_of(problem.recipe.coding.owner, self._positions)
        #: The model's slopes, for one equation after another.
        self._slopes = [row for row in result.model.table if row.feature is not None]
        rows = problem.rows()
        self._counts = _RowCounts(rows, self._columns) if rows else _MomentCounts(problem, self._columns)

    def description(self) -> Description:
        terms = [self._counted(self._with_effects_alone(term)) for term in self._outline.terms]
        terms = [term._replace(curves=tuple(self._curves(term))) for term in terms]
        totals = tuple(self._counts.total.tolist())
        return self._outline._replace(terms=tuple(terms), totals=totals, notes=tuple(self._counts.notes))

    def _with_effects_alone(self, term: TermRows) -> TermRows:
        """An interaction is fitted with the selected terms that it contains, or it would mean something else."""
        problem, coding, terms = self._problem, self._problem.recipe.coding, self._outline.terms
        inside = [each is term or set(each.variables) < set(term.variables) for each in terms]
        columns = columns_of(coding.owner, positions := self._positions[inside])
        with suppress(InputError, np.linalg.LinAlgError):  # It then has no figures alone.
            final = problem._final_fit(problem.backend.fit(columns), positions, columns)
            model = final_model(final, problem.counts()[1])
            own = [row for row in model.table if row.feature == term.feature]
            places = [at for entry in term.entries for at in entry.columns]
            first, width = min(places), len(places)

            def alone(entry: Entry) -> tuple[Estimate, ...]:
                rows = own[entry.columns[0] - first :: width] if len(entry.columns) == 1 else []
                return tuple(Estimate(row.estimate, row.low, row.high, row.pvalue) for row in rows)

            tests = {test.term: test.pvalue for test in model.term_tests} if len(own) > 1 else {}
            entries = tuple(entry._replace(alone=alone(entry)) for entry in term.entries)
            return term._replace(entries=entries, pvalue_alone=tests.get(term.feature, math.nan))
        return term

    def _counted(self, term: TermRows) -> TermRows:
        """A number that takes two values becomes two levels. Rows that lack a value count in no level."""
        counts, entries = self._counts, list(term.entries)
        found: dict[int, FloatArray] = {}
        if len(term.variables) > 1:
            for at, (kind, _, columns, *_) in enumerate(entries):
                if kind != "curve" and (kind != "number" or counts.two_values(columns[0]) == (0, 1)):
                    found[at] = counts.of(columns[0])
        else:
            first, value = entries[0], 1.0
            if first.kind == "number" and term.unit != DAYS and (values := counts.two_values(first.columns[0])):
                low, high = map(label_of, values)
                value = values[1]
                entries[:1] = (
                    Entry("reference", low, ()),
                    first._replace(kind="level", label=high, step=value - values[0]),
                )
            gaps = [entry.columns[0] for entry in entries if entry.kind == "missing"]
            for at, (kind, _, columns, *_) in enumerate(entries):
                if kind in ("level", "missing"):
                    found[at] = counts.of(columns[0], value, gaps) if kind == "level" else counts.of(columns[0])
            # The rest of the rows belong to the first entry: a number, a curve, or the reference level.
            if gaps and entries[0].kind != "level":
                found[0] = counts.of(gaps[0], 0.0, gaps) - sum(found[at] for at in found if entries[at].kind == "level")
            found.setdefault(0, counts.total - sum(found.values()))
        for at, tally in found.items():
            entries[at] = entries[at]._replace(counts=tuple(tally.tolist()))
        return term._replace(entries=tuple(entries))

    def _curves(self, term: TermRows) -> Iterator[Curve]:
        """One for each equation, and for each level that the spline interacts with. It is 0 at the median."""
        if not any(entry.kind == "curve" for entry in term.entries):
            return
        problem = cast(RegressionProblem, self._problem)
        variable, *others = (each for each in term_of(problem.recipe.coding, term.feature).variables if each.width > 1)
        if others or len(variable.sources) > 1 or variable.transform is None or problem.table is None:
            return  # It has no one axis.
        column = problem.table.column(name := variable.sources[0])
        weights = np.ones(len(column.values)) if problem.design.counts is None else problem.design.counts
        middle, *ends = quantiles(column.values[~column.missing], weights[~column.missing], [0.5, *_ENDS])
        grid = np.append(middle, np.linspace(ends[0], ends[1], _POINTS))
        basis = variable.transform(Inputs({name: replace(column, values=grid)}, {name: np.ones(len(grid))}))
        for equation, outcome in enumerate(self._outline.outcomes or [""]):
            for entry in (each for each in term.entries if each.kind == "curve"):
                if band := self._band(basis[1:] - basis[0], equation, entry.columns):
                    x, values, low, high = (tuple(each.tolist()) for each in (grid[1:], *band))
                    label = ", ".join(filter(None, (outcome, entry.label)))
                    yield Curve(name, label, float(middle), x, values, low, high, column.kind is Kind.DATE)

    def _band(self, basis: FloatArray, equation: int, columns: Sequence[int]) -> tuple[FloatArray, ...]:
        """The curve B b and its ends, or nothing if the slopes b diverge. B is the `basis`, (points, columns).

        With C the slopes' correlations and M the margins of their 95% intervals, the curve's are √diag(B M C M Bᵀ).
        """
        rows = [self._slopes[equation * len(self._columns) + at] for at in columns]
        estimates, margins = np.array([(row.estimate, row.high - row.estimate) for row in rows]).T
        if not (known := ~np.isnan(estimates)).any() or not np.isfinite(margins[known]).all():
            return ()
        own = self._fit.slope_entries(self._problem.recipe.family.has_intercept)[equation, list(columns)][known]
        covariance = self._fit.covariance[np.ix_(own, own)]
        scaled = basis[:, known] * margins[known] / np.sqrt(covariance.diagonal())
        values, widths = (
            basis[:, known] @ estimates[known],
            (scaled @ covariance * scaled).sum(axis=1).clip(min=0) ** 0.5,
        )
        return values, values - widths, values + widths

    @cached_property
    def _fit(self) -> Fit:
        return self._problem.backend.fit(self._columns)
