"""A design with random effects, and its model on any subset of the columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.data.limits import check_matrix, check_memory
from pareback.numerics.glm.span import Span
from pareback.numerics.mixed.gaussian import GaussianDeviance, GroupSums
from pareback.numerics.mixed.laplace import LaplaceDeviance, RestrictedLaplace
from pareback.numerics.mixed.minimise import Deviance, Minimum, lowest_minimum, settled_parameters
from pareback.numerics.mixed.satterthwaite import Satterthwaite
from pareback.numerics.mixed.structure import Structure
from pareback.objectives.regression.arrays import RandomEffects
from pareback.objectives.regression.backends.likelihood.submodel import LikelihoodData
from pareback.objectives.regression.backends.wald import WaldTests, wald_tests
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit, Freedom

#: Standardised coefficients with more variance than this are not held in place.
_UNDETERMINED = 1e5
#: How many copies of the dense blocks a search may hold at once.
_COPIES = 24

#: A model's fits, by whether each is REML's.
Fits = dict[bool, Minimum[Any]]


@dataclass(frozen=True, kw_only=True)
class MixedFit(Fit):
    """`minus_2_log_l` is by maximum likelihood, even if the estimates are REML's. A failed fit holds only NaN.

    The `deviance` of a gaussian model is its generalised residual sum of squares, and that of any other is -2 log L.
    """

    #: The covariance of one level's effects, over all the random columns.
    effect_covariance: FloatArray
    #: The terms whose part of that is singular.
    singular: tuple[int, ...] = ()
    #: For each random column: the predicted effect of each level that occurs, in the order of their codes.
    effects: tuple[FloatArray, ...] = ()


class _Freedom(Satterthwaite, Freedom):
    def of(self, contrasts: FloatArray, every_equation: bool) -> tuple[FloatArray, FloatArray]:
        return self.denominators(contrasts), np.ones(len(contrasts))


class MixedData(LikelihoodData):
    """What all the models of one design share."""

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        likelihood, random = self.likelihood, cast(RandomEffects, design.random)
        self.restricted = random.restricted
        self.is_gaussian = design.family.least_squares
        origin = np.full((1, len(design.y)), likelihood.intercepts()[0])
        typical = likelihood.curvature(origin).by_row()
        self.structure = Structure(random.levels, random.columns, random.grouping, random.term, typical)
        check_memory(
            8 * _COPIES * self.structure.n_cells,
            f"Crossing {max((each.size for each in self.structure.blocks), default=0):,} random effects with the rest",
            "Merge the rare levels of the second largest grouping, or leave it out.",
        )

    @cached_property
    def sums(self) -> GroupSums:
        """For a gaussian model. Its columns are the intercept, those that vary, and the target."""
        design, varying = self.design, self.columns.varies.nonzero()[0]
        check_matrix(len(design.y), len(varying), copies=4)
        y = design.y if design.offset is None else design.y - design.offset
        A = np.column_stack([self.columns[np.append(-1, varying)].T, y])
        return GroupSums(self.structure, A, design.every_weight, design.n)

    def minus_2_log_l_of(self, value: float) -> float:
        """From a `Deviance`'s value. A gaussian one lacks the -2 log L of a residual sum of squares of 1."""
        return float(value + self.minus_2_log_l(np.array(0.5 * self.is_gaussian)))


class MixedSubmodel:
    """The model on some varying `columns`, ascending. Each of its fits is made when it is first needed.

    `near` holds a neighbour's fits, to start from. Fits that are `precise` settle the estimates, not just the value.
    """

    def __init__(self, data: MixedData, columns: IntArray, near: Fits, precise: bool = True) -> None:
        self._data, self.columns, self._precise = data, columns, precise
        self.span = Span(data.columns, columns)
        self.rank = 1 + len(self.span.kept)
        #: By whether it is REML's: this model's fit, or until that is made, the one to start from.
        self._fits: Fits = dict(near)
        self._made: dict[bool, tuple[Any, Minimum[Any] | None]] = {}

    def deviance(self, restricted: bool) -> Deviance[Any]:
        data, span = self._data, self.span
        if data.is_gaussian:
            places = np.append(0, data.columns.varies.cumsum()[span.kept])
            return GaussianDeviance(data.sums, places, span.to_standard, restricted)
        if restricted and (plain := self.minimum(False)):
            return RestrictedLaplace(data.structure, data.likelihood, span.basis(), plain.point.weights)
        return LaplaceDeviance(data.structure, data.likelihood, span.basis())

    def minimum(self, restricted: bool) -> Minimum[Any] | None:
        """The fit by REML or by maximum likelihood. None if it does not converge."""
        if restricted not in self._made:
            deviance, near = self.deviance(restricted), self._fits.pop(restricted, None)
            found = lowest_minimum(deviance, near or self._fits.get(not restricted), self._precise)
            self._made[restricted] = deviance, found
            self._fits |= {restricted: found} if found else {}
        return self._made[restricted][1]

    @property
    def starts(self) -> Fits:
        """What its neighbours may start from. Coefficients that have run off are of no use for that."""
        return {} if self.separated else self._fits

    @property
    def minus_2_log_l(self) -> float:
        return self._data.minus_2_log_l_of(found.value) if (found := self.minimum(False)) else math.nan

    @cached_property
    def separated(self) -> bool:
        """Whether a coefficient grows without end. The deviance then has no curvature left in some direction."""
        found = None if self._data.is_gaussian else self.minimum(False)
        return bool(found and np.linalg.eigvalsh(found.hessian[-self.rank :, -self.rank :])[0] < 1 / _UNDETERMINED)

    @property
    def is_exact(self) -> bool:
        """Whether the fixed terms leave a gaussian target no residuals."""
        return bool(self._data.is_gaussian and self.minimum(False) and self._made[False][0].is_exact)

    def coefficients(self) -> FloatArray:
        """The intercept, and a slope for each column of the design: NaN if it is out or aliased."""
        estimates = np.full(1 + len(self._data.design.owner), np.nan)
        if found := self.minimum(self._data.restricted):
            estimates[np.append(0, 1 + self.span.kept)] = self.span.to_original() @ found.point.coefficients
        return estimates

    def wald(self, terms: Sequence[IntArray]) -> WaldTests:
        """The test of dropping each of some sets of columns. The fit must have converged."""
        return wald_tests(self._data.design, self.fit(self.columns), self.columns, dict(enumerate(terms)))

    def fit(self, columns: IntArray) -> MixedFit:
        """`columns` are this model's, and any constant ones."""
        data, restricted, size, d = self._data, self._data.restricted, 1 + len(columns), self._data.structure.d
        found = self.minimum(restricted)
        fit = MixedFit(
            coefficients=self.coefficients()[None, np.append(0, 1 + columns)],
            covariance=np.full((size, size), np.nan),
            deviance=self.minus_2_log_l,
            minus_2_log_l=self.minus_2_log_l,
            rank=self.rank,
            dispersion=1.0 if found else math.nan,
            residual_df=data.design.n - self.rank,
            converged=found is not None,
            separated=self.separated,
            effect_covariance=np.full((d, d), np.nan),
        )
        if not found:
            return fit
        entries, mapping = np.append(0, 1 + columns.searchsorted(self.span.kept)), np.zeros((size, self.rank))
        mapping[entries], deviance, point = self.span.to_original(), self._made[restricted][0], found.point
        half = mapping[entries] @ (point.root if data.is_gaussian else deviance.covariance_root(point)).T
        fit.covariance[entries[:, None], entries] = half @ half.T
        if data.is_gaussian:
            fit = replace(fit, dispersion=point.dispersion, deviance=point.dispersion * deviance.residual_df)
        freedom = _Freedom(deviance, point, mapping) if data.is_gaussian or restricted else None
        return self._with_random_part(replace(fit, freedom=freedom), point)

    def _with_random_part(self, fit: MixedFit, point: Any) -> MixedFit:
        structure = self._data.structure
        parameters, eigenvalues = settled_parameters(structure, point)
        half = structure.to_original @ structure.root(parameters)[0]
        effects = structure.times(structure.to_original, point.effects[:, None])[:, 0]
        effects[np.isin(structure.column, np.flatnonzero(~half.any(axis=1)))] = 0.0
        return replace(
            fit,
            effect_covariance=fit.dispersion * half @ half.T,
            singular=tuple(np.unique(structure.term[eigenvalues == 0]).tolist()),
            effects=tuple(effects[each] for each in structure.effects),
        )
