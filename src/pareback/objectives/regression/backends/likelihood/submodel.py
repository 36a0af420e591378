"""A design as a likelihood with standardised columns, and its model on any subset of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.units import UnitColumns
from pareback.numerics.glm.absorbed import Absorbed, Levels
from pareback.numerics.glm.columns import StandardColumns
from pareback.numerics.glm.neighbourhood import Adds, Drops
from pareback.numerics.glm.newton import Model, Solution, inverse_root
from pareback.numerics.glm.pruning import CandidateBatch, batch_size
from pareback.numerics.glm.restandardise import restandardised_newton
from pareback.numerics.glm.span import Span
from pareback.numerics.linalg.threads import threads_for
from pareback.objectives.regression.design import Design

#: Tightens a fit whose Hessian is reported or tested.
PRECISE = 1e-8
#: Standardised coefficients with more variance than this are not held in place.
_UNDETERMINED = 1e5
#: A basis is carried over while this share of it is in use.
_LEAST_USED = 0.75


class LikelihoodData:
    """What all the models of one design share. The functions of a value are those of `Fitting`.

    With `levels`, by which the rows are sorted, every model also has an effect for each.
    """

    def __init__(self, design: Design, levels: Levels | None = None) -> None:
        self.design = design
        #: How many coefficients every model has besides those of its basis.
        self.absorbed = len(levels.sizes) - 1 if levels else 0
        with self.threads(1):
            fitting = design.family.fitting(design)
            fitting = fitting._replace(likelihood=Absorbed(fitting.likelihood, levels)) if levels else fitting
            self.columns = StandardColumns(design.X, fitting.likelihood, *fitting.order)
        self.likelihood, self.minus_2_log_l, self.deviance = fitting.likelihood, fitting.minus_2_log_l, fitting.deviance
        self.highest_maximum = fitting.highest_maximum
        #: The design's row for each row of the likelihood.
        self.rows = fitting.order[0] if fitting.order else np.arange(len(design.y))

    def threads(self, n_columns: int) -> AbstractContextManager[None]:
        """Limit the BLAS threads to what suits a model of about this many columns."""
        return threads_for(len(self.design.y) * (n_columns * self.design.equations) ** 2)

    @cached_property
    @np.errstate(all="ignore")
    def cold_value(self) -> float:
        """The value at a cold start. A warm start is of use only below it."""
        empty = Model(self.likelihood, self.columns[np.arange(-self.columns.lead, 0)])
        return float(self.likelihood.evaluate(empty.predict(empty.origin()[None]))[0][0])


class Submodel:
    """The fit on some varying `columns`, ascending. `near` is a predictor to start from.

    `rival` is that of a model on a superset of the columns, if one is known.
    """

    def __init__(
        self,
        data: LikelihoodData,
        columns: IntArray,
        near: FloatArray | None = None,
        tighten: float = 1.0,
        rival: float = -math.inf,
    ) -> None:
        self._data, self.columns = data, columns
        #: The basis of the coefficients. It is that of a larger model, if the solution was `carried` from one.
        self.span = Span(data.columns, columns)
        basis = self.span.basis()
        start = None if near is None else self.span.coordinates(basis, near).ravel()
        cold_value = math.inf if near is None else data.cold_value
        self.solution, backward = restandardised_newton(Model(data.likelihood, basis), start, tighten, cold_value)
        if start is not None and self.solution.separated and not data.likelihood.bounded:
            # Without convexity, a start far out can pass for a limit.
            self.solution, backward = restandardised_newton(Model(data.likelihood, basis), None, tighten, math.inf)
        #: No other maximum of the likelihood has a value below this, on these columns or on any part of them.
        self.rival = rival if data.highest_maximum else math.inf
        if data.highest_maximum and not (self.solution.converged and self.solution.value < rival):
            self.solution, self.rival = data.highest_maximum(self.solution, tighten)
        if backward is not None:
            self.span.rebase(backward)
        self.rank = len(basis) * data.likelihood.equations + data.absorbed
        #: Half the deviance, or NaN if the fit did not converge.
        self.value = self.solution.value if self.solution.converged else math.nan

    def carried(self, solution: Solution, columns: IntArray) -> Submodel | None:
        """The model on fewer columns, from a drop's solution in this model's basis. None if it needs its own."""
        span = self.span
        if span.rebased or len(span.kept) < len(span.columns) or len(columns) < _LEAST_USED * len(span.columns):
            return None
        spread, model = float(np.abs(solution.gradient @ solution.root) @ self.reach), copy(self)
        model.columns, lost = columns, len(self.columns) - len(columns)
        model.rank = self.rank - lost * self._data.likelihood.equations
        model.solution, model.value = replace(solution, spread=spread), solution.value
        return model

    @property
    def separated(self) -> bool:
        """Whether a coefficient grows without end, and not just an ancillary parameter."""
        likelihood = self._data.likelihood
        if not (self.solution.separated and likelihood.ancillary):
            return self.solution.separated
        slopes = np.delete(self.solution.root, np.arange(likelihood.has_intercept, self.span.lead), axis=1)
        return bool(np.square(slopes).sum() > _UNDETERMINED)

    @property
    def predictor(self) -> FloatArray:
        return np.asarray(self.solution.point.eta[0])

    @cached_property
    def dispersion(self) -> float:
        return self._data.likelihood.dispersion(self.predictor, self._data.design.n - self.rank)

    @cached_property
    def for_tests(self) -> Solution:
        """The solution with the expected information in place of the Hessian, as R's tests and errors have it."""
        solution, likelihood, basis = self.solution, self._data.likelihood, self.solution.model.columns
        if (curvature := likelihood.information(self.predictor)) is None:
            return solution
        root = inverse_root(curvature.gram(basis, basis), likelihood.size)[0]
        gradient = root @ solution.model.pull_back(solution.point.slopes)[0]
        return replace(solution, curvature=curvature, root=root, gradient=gradient)

    @property
    def _own_span(self) -> Span:
        return self.span if self.solution.anchor is None else Span(self._data.columns, self.columns)

    @cached_property
    def reach(self) -> FloatArray:
        """A bound on the spread of a unit step in each coefficient."""
        return self.span.reach(self.solution.model.columns).repeat(self._data.likelihood.equations)

    def coefficients(self) -> FloatArray:
        """The coefficients on the columns' own scale: a row for each equation, with the intercept first."""
        return (self.span.to_original() @ self.solution.coefficients.reshape(-1, self._data.likelihood.equations)).T

    def diverging(self) -> IntArray:
        """Under separation, the columns whose coefficients the data do not hold in place."""
        span, likelihood = self.span, self._data.likelihood
        if self.solution.perfect:  # none is held, so name those that do the work
            by_column = span.to_standard @ self.solution.coefficients.reshape(-1, likelihood.equations)
            sizes = np.abs(by_column[span.lead :]).max(axis=1)
            return span.kept.compress(sizes >= 0.2 * sizes.max(initial=0.0))
        root = span.to_standard @ self.solution.root.reshape(len(self.solution.root), -1, likelihood.equations).T
        variances = np.square(root).sum(axis=(0, 2))[span.lead :]
        return span.kept.compress(variances >= 1e-4 * variances.max(initial=0.0))

    def drops(self, members: UnitColumns, solution: Solution, df: IntArray) -> Iterator[list[CandidateBatch]]:
        """The neighbours without each of `members`, but for those that lose no rank. Fills in `df` as it goes."""
        span, widths = self.span, members.widths
        rows = None
        if len(span.kept) < len(span.columns):
            rows = [span.constraints(members[unit]) for unit in range(len(widths))]
            widths = np.array([len(some) for some in rows])
        df[:] = widths * self._data.likelihood.equations
        groups = []
        for units in _groups(_WIDTH_CLASSES.searchsorted(widths)):
            width = int(widths[units].max())
            if rows is None:
                constraints = span.to_standard[span.lead + span.kept.searchsorted(members.table(units, width))]
                constraints[np.arange(width) >= widths[units, None]] = 0.0
            else:
                constraints = np.array([np.pad(rows[unit], ((0, width - widths[unit]), (0, 0))) for unit in units])
            groups.append(CandidateBatch(Drops(solution, constraints), np.arange(len(units)), units))
        yield groups

    def adds(
        self, members: UnitColumns, solution: Solution, df: IntArray, some: IntArray
    ) -> Iterator[list[CandidateBatch]]:
        """The neighbours with each of `some` members added, a few batches at a time. Fills in `df` as it goes.

        A neighbour whose rows have no curvature left is in no batch's `at`, and needs a fit of its own.
        """
        source, equations = self._data.columns, self._data.likelihood.equations
        df[some] = members.widths[some] * equations
        chunks = (np.cumsum(members.widths[some]) - 1) // (4 * batch_size(len(source.shares)))
        for chunk in np.split(some, np.flatnonzero(np.diff(chunks)) + 1):
            groups, doubtful = [], []
            for group in _groups(members.widths[chunk]):
                units = chunk[group]
                table = members.table(units, int(members.widths[units[0]]))
                near = Adds(solution, source[table], source.reach[table])
                # Restandardised columns are too uneven for the Hessian to tell rank.
                sure = near.independent & (not self.span.rebased)
                if table.shape[1] == 1 and not sure.all():
                    sure[~sure] = self._own_span.far_from(table[~sure, 0])
                doubtful += units[~sure].tolist()
                groups.append(CandidateBatch(near, (sure & near.independent).nonzero()[0], units))
            for unit in doubtful:
                novelty = self._own_span.novelty(members[unit])
                df[unit] = len(novelty) * equations
                if len(novelty):
                    near = Adds(solution, novelty[None], source.reach_of(novelty)[None])
                    groups.append(CandidateBatch(near, near.independent.nonzero()[0], np.array([unit])))
            yield [group for group in groups if group.at.size]


#: Drops of about the same width are padded to one shape.
_WIDTH_CLASSES = np.array([0, 1, 8, 32, 128])


def _groups(labels: IntArray) -> list[IntArray]:
    """The places of each label but 0."""
    return [(labels == label).nonzero()[0] for label in np.bincount(labels).nonzero()[0] if label]
