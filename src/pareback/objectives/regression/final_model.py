"""The model that is handed back: its table, its statistics, and what its reader should be told."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import scipy

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError, Notice, listing
from pareback.core.protocol import DROP, EVERY
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.objectives.regression import shrinkage
from pareback.objectives.regression.backends.wald import diverging, wald_tests, whitening
from pareback.objectives.regression.criteria import Penalties, chi2_log_p, f_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.family import linear_predictor
from pareback.objectives.regression.fits import Backend, Baseline, Fit, PlainBackend
from pareback.objectives.regression.formula.text import formula_text
from pareback.objectives.regression.model import RegressionModel
from pareback.objectives.regression.recipe import Recipe
from pareback.objectives.regression.samples import DesignSample
from pareback.results.model_table import Coefficient, TermTest, Variance

#: Overdispersion is named when it is both this large and this unlikely by chance.
_OVERDISPERSED, _LEVEL = 1.2, 0.01


@dataclass(eq=False)
class FinalFit:
    """What more the selected model's fit can tell. Most of it takes further fits, and waits until it is asked for."""

    fit: Fit
    #: The recipe of the selected features alone.
    recipe: Recipe
    #: A copy of the selected columns, since the user may change theirs. None if the sums of squares tell all.
    design: Design | None
    #: The search's backend, and the selected columns in it.
    backend: Backend
    columns: IntArray
    #: The positions of the terms that a selected interaction contains.
    marginal: Collection[int]
    #: Whether the search went by F tests. They estimate the dispersion, so the standard errors do too.
    by_f: bool

    @property
    def test_name(self) -> str:
        if self.fit.between is not None:
            return "pooled Wald F, D1"
        if (design := self.design) and design.is_robust:
            if design.is_survey:
                return "design-based Wald F"
            return "robust Wald chi-squared" if design.groups is None else "cluster-robust Wald F, HTZ"
        return "F" if self.by_f or self.recipe.family.dispersed else "likelihood-ratio chi-squared"

    def spreads(self) -> FloatArray:
        """Each selected column's standard deviation, or 1 for an indicator. Plots show effects in those units."""
        if (design := self.design) is None:
            system = cast(Any, self.backend).system
            means, variances = system.mean[self.columns], system.squares[self.columns] / system.weight
        else:
            shares = design.every_weight / design.every_weight.sum()
            variances = shares @ np.square(centred := design.X - (means := shares @ design.X), out=centred)
        # Only two neighbouring whole numbers have this variance at this mean.
        is_indicator = np.abs(variances - means % 1 * (1 - means % 1)) <= 1e-8 * variances
        return np.where(is_indicator | (variances == 0), 1.0, np.sqrt(variances))

    def events(self) -> dict[str, float]:
        return {"events": float(self.design.class_totals[1])} if self.design and self.design.n_classes == 2 else {}

    def measures(self, sample_size: int) -> dict[str, float]:
        """The family's own statistics of the fit."""
        null_deviance = self.backend.null_deviance() if self.columns.size else self.fit.deviance
        return self.recipe.family.statistics(self.fit, sample_size, null_deviance)

    def final_recipe(self) -> Recipe:
        """With all that the model needs to predict, besides its table."""
        return self.recipe

    def variances(self) -> tuple[Variance, ...]:
        return ()

    def notices(self) -> list[Notice]:
        return []

    def centre(self) -> float:
        """What is taken off the linear predictor: for Cox its mean, and otherwise nothing."""
        return 0.0 if self.design is None or self.design.has_intercept else self.design.average(self._eta()[:, 0])

    @cached_property
    def pearson(self) -> float:
        """For counts and proportions: Pearson's chi-squared over the residual degrees of freedom."""
        if (design := self.design) is None or self.fit.residual_df <= 0:
            return math.nan
        return float(self.pearson_rows()[0].sum()) / design.imputations / self.fit.residual_df

    def pearson_rows(self) -> tuple[FloatArray, FloatArray]:
        """Each row's part of Pearson's chi-squared, and its information on its linear predictor."""
        design, eta = cast(Design, self.design), self._eta()
        family = design.family.fitted(self.fit, design)[0]
        precision = design.every_weight / family.variance(mean := family.mean(eta)).clip(1e-300)
        return precision * (design.y - mean) ** 2, precision * family.link.slope(eta[:, 0]) ** 2

    def net_columns(self, information: FloatArray) -> tuple[Any, FloatArray]:
        """The intercept and columns, less what any random effects take up; and the variance of each row's effects."""
        X, ones = cast(Design, self.design).X, np.ones((len(information), 1))
        columns = np.hstack([ones, X]) if isinstance(X, np.ndarray) else scipy.sparse.hstack([ones, X], format="csr")
        return columns, np.zeros(len(information))

    def overdispersion(self) -> str | None:
        return self.design.family.overdispersion(self.design) if self.design else None

    def term_tests(self) -> tuple[TermTest, ...]:
        """As R's `drop1`, with the VIFs of `car::vif`. A marginal term has no test: it would depend on the coding."""
        coding, fit = self.recipe.coding, self.fit
        entries = fit.slope_entries(self.recipe.family.has_intercept)
        known = ~np.isnan(fit.coefficients.ravel()[entries])
        entries, owner = entries[known], np.broadcast_to(coding.owner, known.shape)[known]
        with np.errstate(all="ignore"):
            log_vifs = self._log_inflations(entries, owner)
        tests = []
        for position, name in enumerate(coding.features):
            own = entries[owner == position]
            test: tuple[float, float, float] = len(own), math.nan, math.nan
            if position not in self.marginal and own.size:
                with suppress(InputError, np.linalg.LinAlgError), np.errstate(all="ignore"):  # it stays untested
                    test = self._test(position, own)
            with np.errstate(all="ignore"):
                vif = np.exp(log_vifs[position] / len(own)) if own.size else math.inf
            tests.append(TermTest(name, float(test[0]), float(test[1]), math.exp(test[2]), float(vif)))
        return tuple(tests)

    def diverging(self, fit: Fit) -> BoolArray:
        """Which coefficients of the separated `fit`, as its table shows it, run off to infinity."""
        return diverging(cast(Design, self.design).X, fit)

    def hazard_tests(self) -> tuple[TermTest, ...]:
        design = self.design
        return design.family.hazard_tests(design, self.fit, self.recipe.coding.features) if design else ()

    def baselines(self, factor: float = 1.0) -> tuple[Baseline, ...]:
        """For a model of survival, each stratum's baseline hazard when the slopes are multiplied by `factor`."""
        if (design := self.design) is None or self._baselines_of is None:
            return ()
        return self._baselines_of(factor * self._linear + (0.0 if design.offset is None else design.offset))

    def shrunk(self) -> shrinkage.Series:
        """The intercept, thresholds or baseline hazard, as functions of a factor on the slopes."""
        if (design := self.design) is None:
            mean = cast(Any, self.backend).system.mean[-1]
            return shrinkage.series_of(lambda factor: [(1 - factor) * mean], 1)
        if not design.family.one_equation:
            return ()
        if self._baselines_of:
            return shrinkage.series_of(lambda factor: shrinkage.log_hazards(self.baselines(factor)), 12)
        sample = DesignSample.of(design)
        degree = 1 if design.family.least_squares else 20
        return shrinkage.series_of(lambda factor: sample.intercepts(self._linear, factor), degree)

    def _log_inflations(self, entries: IntArray, owner: IntArray) -> FloatArray:
        """The log of each term's generalised VIF. `entries` are the estimated slopes, and `owner` has their terms."""
        covariance = self.fit.naive[np.ix_(entries, entries)]
        inverse = np.full_like(covariance, np.nan)
        with suppress(np.linalg.LinAlgError):
            inverse = (root := whitening(covariance)).T @ root
        blocks = (np.ix_(owner == at, owner == at) for at in range(len(self.recipe.coding.features)))
        return np.array([np.linalg.slogdet(covariance[own])[1] + np.linalg.slogdet(inverse[own])[1] for own in blocks])

    def _test(self, position: int, entries: IntArray) -> tuple[float, float, float]:
        """The degrees of freedom, statistic and log p of a term, whose estimated slopes are `entries`."""
        fit, design, leaving = self.fit, self.design, self.recipe.coding.owner == position
        if design and fit.naive_covariance is not None:
            found = wald_tests(design, fit, np.arange(len(leaving)), {position: leaving.nonzero()[0]})
            return found.df[0], found.f[0] * (1 if " F" in self.test_name else found.df[0]), found.log_p[0]
        by_f, is_regular = self.test_name == "F", not np.isnan(fit.coefficients).any()
        if is_regular and design is None:
            # In least squares, Wald's statistic is the drop's own, and needs no fit.
            root = whitening(fit.naive[np.ix_(entries, entries)])
            rise = fit.dispersion * np.square(root @ fit.coefficients.ravel()[entries]).sum()
            return self._test_of(len(entries), rise)
        if is_regular and not (by_f or fit.separated):
            return self._test_of(len(entries), self._aic_changes[position] + 2 * len(entries))
        if design:
            return self._test_against(self._refitter.refit((~leaving).nonzero()[0])[0])
        return self._test_against(self.backend.fit(self.columns[~leaving]))

    def _test_against(self, without: Fit) -> tuple[float, float, float]:
        fit, by_f = self.fit, self.test_name == "F"
        rise = without.deviance - fit.deviance if by_f else without.minus_2_log_l - fit.minus_2_log_l
        return self._test_of(fit.rank - without.rank, rise)

    def _test_of(self, df: int, rise: float) -> tuple[float, float, float]:
        """From the rise of the deviance for an F test, and otherwise from that of -2 log L."""
        fit, rise = self.fit, max(rise, 0.0)
        if not df:
            return 0, math.nan, math.nan
        if self.test_name != "F":
            return df, rise, float(chi2_log_p(rise, df))
        statistic = np.divide(rise * fit.residual_df, df * fit.deviance)
        return df, statistic, float(f_log_p(statistic, df, fit.residual_df))

    @cached_property
    def _baselines_of(self) -> Callable[[FloatArray], tuple[Baseline, ...]] | None:
        return self.design.family.baselines(self.design) if self.design else None

    @cached_property
    def _aic_changes(self) -> FloatArray:
        """The change of AIC from dropping each term. One scan prices them all, from one Hessian."""
        units, context = Units(self.recipe.coding.features), Context()
        state = self._refitter.evaluator(units, context, "aic", None).start(np.ones(len(units), dtype=bool))
        return state.scan(DROP, np.arange(len(units)), EVERY).loss - state.loss

    @cached_property
    def _refitter(self) -> PlainBackend:
        return (design := cast(Design, self.design)).family.backend(design)

    @cached_property
    def _linear(self) -> FloatArray:
        """The linear predictor as `predict` shrinks it: without the offset, and for Cox centred."""
        linear = self._eta(with_offset=False)[:, 0]
        return linear - cast(Design, self.design).centre(linear)

    def _eta(self, with_offset: bool = True) -> FloatArray:
        design = cast(Design, self.design)
        coefficients = design.family.fitted(self.fit, design)[1]
        return linear_predictor(design.X, coefficients, design.offset if with_offset else None)


def final_model(final: FinalFit, penalties: Penalties) -> RegressionModel:
    recipe, family = final.recipe, final.recipe.family
    quasi = final.by_f and not family.dispersed and final.fit.naive_covariance is None
    fit, leading = family.tabulated(final.fit, recipe.response)
    errors = np.sqrt(fit.covariance.diagonal() * (final.pearson if quasi else 1.0))
    if final.design and fit.separated:
        errors[final.diverging(fit).nonzero()] = np.nan
    df = fit.degrees_of_freedom(quasi or family.dispersed)[: fit.coefficients.size]
    columns: list[Any] = [*coefficient_labels(recipe, leading)]
    columns += _inference(fit.coefficients.ravel(), errors[: len(df)], df)
    columns.append(([1.0] * len(leading) + final.spreads().tolist()) * len(fit.coefficients))
    model = RegressionModel(
        family=family.name,
        table=tuple(map(Coefficient, *columns)),
        formula=formula_text(recipe.response, recipe.target, recipe.coding, recipe.has_c, recipe.trials),
        statistic_name="z" if np.isinf(df[~np.isnan(df)]).all() else "t",
        ratio_name=family.ratio_name,
        statistics=_statistics(final, penalties) | final.events(),
        notation=recipe.notation,
        test_name=final.test_name,
        random_variances=final.variances(),
        _recipe=final.final_recipe(),
        _centre=final.centre(),
    )
    model.defer(term_tests=final.term_tests, hazard_tests=final.hazard_tests)
    model.defer(_baselines=final.baselines, _shrunk=final.shrunk)
    return model


def fit_notices(final: FinalFit, model: RegressionModel) -> list[Notice]:
    fit, notices = final.fit, final.notices()
    if aliased := listing(row.name for row in model.table if math.isnan(row.estimate)):
        text = f"Aliased, so without a coefficient: {aliased}. Each is constant, or a combination of earlier columns."
        notices.append(Notice(text))
    if fit.separated:
        names = [row.name for row in model.table if math.isnan(row.standard_error) and not math.isnan(row.estimate)]
        text = (
            "The selected model has separation: it predicts some rows perfectly, so there is no finite estimate, "
            f"standard error or Wald test for {listing(names) or 'some terms'}. Merge rare levels, or `exclude` it."
        )
        notices.append(Notice(text, serious=True))
    elif not fit.converged:
        text = "The selected model did not converge, so its coefficients are unreliable. Look for extreme values."
        notices.append(Notice(text, serious=True))
    ratio, df = model.statistics.get("pearson_dispersion", 0.0), fit.residual_df
    advice = None if final.by_f or fit.effective_rank is not None else final.overdispersion()
    if advice and ratio > _OVERDISPERSED and chi2_log_p(ratio * df, df) < math.log(_LEVEL):
        notices.append(Notice(advice.format(ratio=ratio), serious=True))
    return notices


def coefficient_labels(recipe: Recipe, leading: list[str]) -> tuple[list[Feature], list[Feature | None]]:
    """Each coefficient's name, and its feature."""
    coding, response = recipe.coding, recipe.response
    names = list(coding.names())
    features: list[Feature | None] = [coding.features[position] for position in coding.owner.tolist()]
    names, features = [*leading, *names], [*[None] * len(leading), *features]
    if recipe.family.one_equation:
        return names, features
    return [f"{label}|{name}" for label in response.classes[1:] for name in names], features * len(response.classes[1:])


def _inference(estimates: FloatArray, errors: FloatArray, df: FloatArray) -> list[list[float]]:
    """The numeric columns of the table, by Student's t, which is the normal if `df` is infinite."""
    with np.errstate(all="ignore"):
        statistics, margins = estimates / errors, errors * scipy.special.stdtrit(df, 0.975)
        pvalues = 2 * scipy.special.stdtr(df, -np.abs(statistics))
    columns = (estimates, errors, statistics, pvalues, estimates - margins, estimates + margins)
    return [column.tolist() for column in columns]


def _statistics(final: FinalFit, penalties: Penalties) -> dict[str, float]:
    fit, found = final.fit, final.measures(penalties.n)
    if final.overdispersion():
        found["pearson_dispersion"] = final.pearson
    found |= {"deviance": found.pop("deviance", fit.deviance), "log_likelihood": -fit.minus_2_log_l / 2}
    # Under groups or sampling weights, only the design-based AIC has a meaning.
    names = ("aic", "bic") if fit.effective_rank is None else ("aic",)
    found |= {name: fit.criterion(name, penalties) for name in names}
    return {name: float(value) for name, value in found.items()}
