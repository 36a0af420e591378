"""What a mixed model adds to the model that is handed back: its variances, its groups' effects, and its own tests."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import Notice, listing
from pareback.numerics.mixed.minimise import Minimum
from pareback.objectives.regression import shrinkage
from pareback.objectives.regression.arrays import RandomEffects
from pareback.objectives.regression.backends.mixed.backend import MixedBackend
from pareback.objectives.regression.backends.mixed.submodel import MixedFit, MixedSubmodel
from pareback.objectives.regression.backends.wald import wald_tests
from pareback.objectives.regression.criteria import chi2_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.final_model import FinalFit
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.recipe import Recipe
from pareback.results.model_table import Variance

#: On the scale of a link, a standard deviation above this puts most groups' means near 0 or 1.
_WIDE = 5


class FinalMixedFit(FinalFit):
    fit: MixedFit
    design: Design
    backend: MixedBackend

    @property
    def test_name(self) -> str:
        if not self.design.family.dispersed:
            return super().test_name
        return f"F with Satterthwaite's degrees of freedom, by {'REML' if self.by_f else 'maximum likelihood'}"

    def final_recipe(self) -> Recipe:
        effects = [tuple(each.tolist()) for each in self.fit.effects]
        terms = (replace(term, effects=tuple(effects[own[0] : own[-1] + 1])) for term, own in self._terms())
        return replace(self.recipe, random=tuple(terms))

    def variances(self) -> tuple[Variance, ...]:
        """A term's part of the variance is its mean over the rows, so that slopes count (Johnson 2014, MEE 5)."""
        design, covariance, rows = self.design, self.fit.effect_covariance, []
        slopes, residual = self._random.columns, design.family.residual_variance(design, self.fit)
        parts = (covariance * ((slopes.T * design.every_weight) @ slopes)).sum(axis=1) / design.every_weight.sum()
        with np.errstate(invalid="ignore"):
            correlations = (covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))).clip(-1, 1)
        for term, own in self._terms():
            shares = [float(parts[own].sum() / (parts.sum() + residual)), *[math.nan] * (len(own) - 1)]
            for name, at, share in zip(term.names(), own.tolist(), shares, strict=True):
                variance, earlier = float(covariance[at, at]), tuple(correlations[at, own[0] : at].tolist())
                rows.append(Variance(term.grouping, name, len(term.labels[0]), variance, share, earlier))
        return (*rows, Variance(None, "", design.n, float(residual))) if design.family.dispersed else tuple(rows)

    def measures(self, sample_size: int) -> dict[str, float]:
        sigma = {"sigma": math.sqrt(self.fit.dispersion)} if self.design.family.dispersed else {}
        icc = np.nansum([row.icc for row in self.variances()]) if self.fit.converged else math.nan
        return sigma | {"icc": float(icc), "deviance": self.fit.minus_2_log_l}

    def notices(self) -> list[Notice]:
        terms, variances = list(self._terms()), self.fit.effect_covariance.diagonal()
        singular = [terms[at] for at in self.fit.singular]
        notices = []
        if zero := [term.notation for term, own in singular if not variances[own].any()]:
            text = f"The variance of {listing(zero)} is estimated as zero: those groups differ no more than by chance."
            notices.append(Notice(text))
        if tied := [term.notation for term, own in singular if variances[own].any()]:
            text = (
                f"The effects of {listing(tied)} are perfectly correlated, or one has no variance (a singular fit). "
                "That is the best estimate, but the rows may support only a simpler random term."
            )
            notices.append(Notice(text))
        fixed = self.recipe.coding.schemas
        if bare := [name for term, _ in terms for name in term.slopes.schemas if name not in fixed]:
            text = (
                f"The model has a random slope but no fixed term for {listing(dict.fromkeys(bare))}, so the groups' "
                "slopes are taken to average 0. To estimate that average, name it among the terms and in `keep`."
            )
            notices.append(Notice(text))
        wide = [term.notation for term, own in terms if variances[own[0]] > _WIDE**2]
        if wide and not self.design.family.dispersed:
            text = (
                f"The standard deviation of {listing(wide)} is over {_WIDE}: in most groups, the outcome never or "
                "always occurs. Laplace's approximation is poor then. Give the grouping as `groups` instead."
            )
            notices.append(Notice(text, serious=True))
        return notices

    def overdispersion(self) -> str | None:
        if not (advice := super().overdispersion()):
            return None
        # The family's own remedies, after "Use", are not open to a mixed model.
        return advice.partition(" Use ")[0] + " Number the rows in a column, and give it a random intercept too."

    def net_columns(self, information: FloatArray) -> tuple[FloatArray, FloatArray]:
        X, structure = super().net_columns(information)[0], self.backend.data.structure
        found = cast(Minimum[Any], self.backend.submodel(self.columns).minimum(self._random.restricted))
        factor = found.point.factor
        return X - structure.Z @ factor.solve(structure.Zt @ (X * information[:, None]))[1], factor.leverages()

    def shrunk(self) -> shrinkage.Series:
        return ()

    def _test(self, position: int, entries: IntArray) -> tuple[float, float, float]:
        leaving, data = self.recipe.coding.owner == position, self.backend.data
        if data.is_gaussian:
            found = wald_tests(self.design, self.fit, np.arange(len(leaving)), {position: leaving.nonzero()[0]})
            df, statistic, log_p = found.df[0], found.f[0], found.log_p[0]
        else:
            model = self.backend.submodel(self.columns)
            without = MixedSubmodel(data, np.setdiff1d(model.columns, self.columns[leaving]), model.starts, False)
            with data.threads(len(self.columns)):
                df, statistic = model.rank - without.rank, max(without.minus_2_log_l - model.minus_2_log_l, 0.0)
            log_p = chi2_log_p(statistic, df)
        return (df, statistic, float(log_p)) if df else (0, math.nan, math.nan)

    def _eta(self, with_offset: bool = True) -> FloatArray:
        """With the groups' effects."""
        random, eta = self._random, super()._eta(with_offset)
        for effects, grouping, column in zip(self.fit.effects, random.grouping, random.columns.T, strict=False):
            eta[:, 0] += column * effects[np.unique(random.levels[:, grouping], return_inverse=True)[1]]
        return eta

    def _terms(self) -> Iterator[tuple[RandomTerm, IntArray]]:
        """Each term, with the places of its random columns."""
        return ((term, np.flatnonzero(self._random.term == at)) for at, term in enumerate(self.recipe.random))

    @property
    def _random(self) -> RandomEffects:
        return cast(RandomEffects, self.design.random)
