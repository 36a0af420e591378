"""The ordinary figures of a model on some of the features, and which other features could take a term's place."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.inference.overdispersion import extra_covariance
from pareback.inference.rare_levels import as_clustered, at_least, rare_factors
from pareback.inference.unequal_variance import UnequalVariance
from pareback.objectives.regression.arrays import columns_of
from pareback.objectives.regression.backends.adjusted import backend_of
from pareback.objectives.regression.backends.gaussian import GaussianBackend
from pareback.objectives.regression.backends.wald import wald_tests, whitening
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.criteria import chi2_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.formula.terms import Term
from pareback.objectives.regression.problem import RegressionProblem

#: A candidate can stand in for a term if it would reproduce this share of what the term adds to the model.
_STANDS_IN, _MOST_NAMED = 0.5, 3
#: If an estimate is so many times its error, the residuals are only rounding.
_EXACT = 1e11


class JointTest(NamedTuple):
    """`statistic` has the F distribution on `size` and `df` degrees of freedom."""

    statistic: float
    size: int
    df: float


class Slopes:
    """The fit on the features at `positions`. Arrays have an entry for each slope that it estimates.

    Slopes are numbered as in the model with every feature: equation times the number of columns, plus column.
    """

    def __init__(self, problem: RegressionBase, positions: IntArray) -> None:
        self._problem = problem = _by_reml(problem)
        self.positions, owner, family = positions, problem.recipe.coding.owner, problem.recipe.family
        self._columns = columns = columns_of(owner, positions)
        self.fit = fit = problem.backend.fit(columns)
        self.final = problem._final_fit(fit, positions, columns)
        entries = fit.slope_entries(family.has_intercept)
        known = ~np.isnan(fit.coefficients.ravel()[entries])
        self.numbers = (np.arange(len(entries))[:, None] * len(owner) + columns)[known]
        #: The position of each slope's feature.
        self.owner, entries = owner[self.numbers % len(owner)], entries[known]
        #: Whether each slope runs off to infinity.
        self.diverges = self.final.diverging(fit)[entries] if fit.separated else np.zeros(len(entries), dtype=bool)
        self.values, self.naive = fit.coefficients.ravel()[entries], fit.naive[block := np.ix_(entries, entries)]
        #: Whether its tests are robust or pooled, or have degrees of freedom of their own.
        self.is_adjusted = fit.naive_covariance is not None or fit.freedom is not None
        self.covariance = self._fitted = fit.covariance[block] if self.is_adjusted else self.naive
        #: Whether the errors follow the residuals' size, though the family takes the dispersion to be 1.
        self.is_quasi = False
        if not (family.dispersed or cast(Design, problem.rows()).is_robust):  # A sandwich follows it already.
            if self._is_overdispersed():
                self.is_quasi, self.covariance = True, self._fitted + extra_covariance(self.final)[block]
            elif self.final.by_f:
                self.is_quasi, self.covariance = True, self._fitted * self.final.pearson
        self.df = fit.degrees_of_freedom(family.dispersed or self.is_quasi)[entries]
        #: The positions of the factors whose errors are raised for a rare level.
        self.rare = rare_factors(problem, np.unique(self.owner)) if fit.converged and not fit.separated else []
        if self.rare:
            self._allow_for_rare_levels(entries)
        self.errors = np.sqrt(self.covariance.diagonal())

    @property
    def is_exact(self) -> bool:
        """Whether the model leaves no noise."""
        if isinstance(backend := self._problem.backend, GaussianBackend):
            return self.fit.deviance <= backend.perfect
        return bool((np.abs(self.values) > _EXACT * np.sqrt(self.naive.diagonal())).any())

    @cached_property
    def root(self) -> FloatArray:
        """To second order, a change d of the slopes raises the deviance by |root @ d|²."""
        return whitening(self.naive) * math.sqrt(self.fit.dispersion)

    def is_fit_of(self, problem: RegressionBase) -> bool:
        """Whether another reading of the data gives these estimates too. A streamed file may have been rewritten."""
        if self._problem.rows():
            return True
        if problem.features != self._problem.features:
            return False
        again = Slopes(problem, self.positions).values
        tolerance = 1e-3 * np.nan_to_num(self.errors)
        return len(again) == len(self.values) and bool(np.allclose(again, self.values, atol=tolerance))

    def wald(self, own: IntArray, covariance: FloatArray) -> float:
        """The squared length of the slopes `own`, in units of their part of `covariance`."""
        return float(np.square(whitening(covariance[np.ix_(own, own)]) @ self.values[own]).sum())

    @np.errstate(all="ignore")
    def greatest_t(self, own: IntArray) -> FloatArray:
        """A bound on the size of each t of the slopes `own`, whichever of the other slopes are dropped.

        If the others have the length L, and a multiple correlation r with a slope, it is (|t| + r L) / √(1 - r²).
        """
        others = np.setdiff1d(np.arange(len(self.values)), own)
        root = whitening(self.covariance[np.ix_(others, others)])
        r = np.linalg.norm(root @ self.covariance[np.ix_(others, own)], axis=0) / self.errors[own]
        t = np.abs(self.values[own]) / self.errors[own]
        return np.asarray((t + r * np.linalg.norm(root @ self.values[others])) / np.sqrt(1 - r**2))

    def discount(self, own: IntArray) -> float:
        """What the dispersion multiplies a test statistic of the slopes `own` by."""
        return self.wald(own, self.covariance) / (self.wald(own, self._fitted) or 1.0) if self.is_quasi else 1.0

    def test(self, own: IntArray) -> JointTest:
        """The search's own Wald test of the slopes `own`, which are all those of some columns."""
        design = self._problem.rows()
        if design is None or not self.is_adjusted:
            return JointTest(self.wald(own, self._fitted) / len(own), len(own), float(self.df[own].min()))
        return self._adjusted_test(design, self.fit, own)

    def valid_test(self, own: IntArray) -> JointTest:
        """That of one term's slopes, with overdispersion and rare levels allowed for."""
        if self.owner[own[0]] in self.rare:
            return self._adjusted_test(*self._clustered, own)
        return (test := self.test(own))._replace(statistic=test.statistic * self.discount(own))

    def variance_ratio(self, own: IntArray) -> float:
        """What unequal variances multiply those of the slopes `own` by, if the errors rest on one dispersion."""
        return self._unequal.ratio(self.naive[:, own] / self.fit.dispersion, own) if self._unequal else 1.0

    @cached_property
    def _unequal(self) -> UnequalVariance | None:
        design = self._problem.rows()
        if design is None or self.is_adjusted or design.random or not design.family.dispersed:
            return None
        return UnequalVariance(design, self.numbers, np.append(self.fit.coefficients[0, 0], self.values))

    def _adjusted_test(self, design: Design, fit: Fit, own: IntArray) -> JointTest:
        """An untestable term gets 0."""
        with suppress(InputError):  # There may be fewer groups than slopes.
            found = wald_tests(design, fit, self._columns, self._term(own))
            return JointTest(float(found.f[0]), max(int(found.df[0]), 1), float(found.denominator_df[0]) or 1.0)
        return JointTest(0.0, len(own), 1.0)

    @cached_property
    def _clustered(self) -> tuple[Design, Fit]:
        design = as_clustered(cast(Design, self._problem.rows()))
        return design, backend_of(design).fit(self._columns)

    def _allow_for_rare_levels(self, entries: IntArray) -> None:
        clustered = self._clustered[1]
        self.covariance, df = self._fitted.copy(), clustered.degrees_of_freedom(True)[entries]
        for own in (self.owner == position for position in self.rare):
            least = clustered.covariance[np.ix_(entries[own], entries[own])]
            self.covariance[np.ix_(own, own)] = at_least(self._fitted[np.ix_(own, own)], least)
            self.df[own] = np.fmin(self.df, df)[own]

    def _is_overdispersed(self) -> bool:
        """Whether Pearson's dispersion should be 1, and is clearly more."""
        if not (design := self.final.design) or not design.family.may_be_overdispersed(design):
            return False
        return bool(chi2_log_p(self.final.pearson * self.fit.residual_df, self.fit.residual_df) < math.log(0.01))

    def _term(self, own: IntArray) -> dict[str | int, IntArray]:
        columns = np.unique(self.numbers[own] % len(self._problem.recipe.coding.owner))
        return {self._problem.features[self.owner[own[0]]]: columns}


def _by_reml(problem: RegressionBase) -> RegressionBase:
    """Maximum likelihood understates a mixed model's variances, and the more so for each candidate that it holds."""
    if not isinstance(problem, RegressionProblem):
        return problem
    if (random := problem.design.random) is None or random.restricted:
        return problem
    return replace(problem, design=replace(problem.design, random=replace(random, restricted=True)))


def containing(problem: RegressionBase, term: int, positions: Iterable[int]) -> BoolArray:
    """Which of some features are made of all a term's columns, as it is itself.

    Beside its own interaction or square, a slope is the slope at zero. So those features decide what the term means.
    """

    def sources(position: int) -> set[Feature]:
        found = problem.recipe.coding.terms.get(name := problem.features[position], Term.of(name))
        return {name for variable in found.variables for name in variable.sources}

    own = sources(term)
    return np.array([own <= sources(position) for position in positions], dtype=bool)


def stand_ins(X: FloatArray, owner: IntArray, slopes: FloatArray, term: int, candidates: Iterable[int]) -> list[int]:
    """Those of the `candidates` that could do a term's work in the selected model, the best first.

    `X` is any matrix with the cross-products of the centred columns. `slopes` are the model's, and NaN outside it. What
    the term adds to the predictor, beyond the model's other columns, is regressed on what each candidate could add.
    """
    inside = ~np.isnan(slopes)
    own, basis = inside & (owner == term), np.linalg.qr(X[:, inside & (owner != term)])[0]
    lengths, X = np.linalg.norm(X, axis=0), X - basis @ (basis.T @ X)
    added, is_new = X[:, own] @ slopes[own], np.linalg.norm(X, axis=0) > 1e-7 * lengths
    shares = {}
    for candidate in candidates:
        part = X[:, its := is_new & (owner == candidate)] / lengths[its]
        shares[candidate] = float(added @ part @ np.linalg.lstsq(part, added)[0]) / (float(added @ added) or 1.0)
    return [each for each in sorted(shares, key=lambda each: -shares[each]) if shares[each] >= _STANDS_IN][:_MOST_NAMED]
