"""What a model's table needs from the rows: counts and events, each term's effect alone, and the curves of splines."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.core.errors import InputError
from pareback.core.units import Units
from pareback.data.column import Kind
from pareback.objectives.regression.arrays import columns_of
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.final_model import final_model
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.formula.bases import quantiles
from pareback.objectives.regression.formula.transforms import Inputs
from pareback.objectives.regression.problem import RegressionProblem
from pareback.objectives.regression.term_rows import term_of
from pareback.report.journal.counts import MomentCounts, RowCounts, with_counts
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


class _Describer:
    def __init__(self, problem: RegressionBase, result: Result) -> None:
        self._problem = problem
        self._outline: Description = result.model._term_rows()
        self._positions = Units(result.features).mask(result.selected, "selected").nonzero()[0]
        self._columns = columns_of(problem.recipe.coding.owner, self._positions)
        #: The model's slopes, for one equation after another.
        self._slopes = [row for row in result.model.table if row.feature is not None]
        rows = problem.rows()
        self._counts = RowCounts(rows, self._columns) if rows else MomentCounts(problem, self._columns)

    def description(self) -> Description:
        terms = with_counts([self._with_effects_alone(term) for term in self._outline.terms], self._counts)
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
