"""A weighted average of regressions on one design: its coefficients, and predictions that need only one recipe."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from pareback.core.arrays import FloatArray, IntArray, pack, unpack
from pareback.core.errors import InputError
from pareback.data.table import Table
from pareback.objectives.regression import shrinkage
from pareback.objectives.regression.arrays import columns_of
from pareback.objectives.regression.family import linear_predictor
from pareback.objectives.regression.final_model import FinalFit, coefficient_labels
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.model import RegressionModel
from pareback.objectives.regression.recipe import Recipe
from pareback.results.model_table import Coefficient


class Member(NamedTuple):
    """What the average needs of one model."""

    #: The design's columns that it holds.
    columns: IntArray
    #: Its estimates, their standard errors and their degrees of freedom: (3, equations, leading rows + columns).
    figures: FloatArray
    #: What else it predicts from: its centre, then any log baseline hazards at their knots, or any groups' effects.
    others: FloatArray

    @classmethod
    def of(cls, final: FinalFit) -> "Member":
        family = final.recipe.family
        fit = family.tabulated(final.fit, final.recipe.response)[0]
        errors, size = np.sqrt(fit.covariance.diagonal()), fit.coefficients.size
        if final.design and fit.separated:
            errors[final.diverging(fit).nonzero()] = np.nan
        figures = np.array([fit.coefficients.ravel(), errors[:size], fit.degrees_of_freedom(family.dispersed)[:size]])
        hazards = shrinkage.log_hazards(baselines) if (baselines := final.baselines()) else ()
        effects = (np.ravel(term.effects) for term in final.final_recipe().random)
        others = np.concatenate([[final.centre()], hazards, *effects])
        return cls(final.columns, figures.reshape(3, *fit.coefficients.shape), others)


@dataclass(kw_only=True)
class AveragedModel(RegressionModel):
    """Its table, centre and groups' effects are the members' means, so its linear predictor is their mean too."""

    #: A packed matrix with a row for each member: its weight, its estimates in the table's order, and its `others`.
    #: It is empty where a prediction is the linear predictor.
    _members: str = field(default="", repr=False, compare=False)
    _n_members: int = field(default=0, repr=False, compare=False)

    def _predict(self, table: Table, offset: Any, linear: bool, times: FloatArray | None, factor: float) -> FloatArray:
        mean = super()._predict(table, offset, True, None, 1.0)
        if linear or not self._members:
            return mean
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(sum(self._weighted_predictions(table, mean.reshape(table.n_rows, -1), times)))

    def _weighted_predictions(self, table: Table, mean: FloatArray, times: FloatArray | None) -> Iterator[FloatArray]:
        """Each member's linear predictor is the `mean` one, plus that of its own departures from the means."""
        recipe, rows = self._recipe, unpack(self._members, "<f8").reshape(self._n_members, -1)
        weights, estimates, others = np.split(rows, [1, 1 + len(self.table)], axis=1)
        X = recipe.coding.compact(table, table.matrix([table.find(name) for name in recipe.coding.plain]))
        means = recipe.family.from_table(weights[:, 0] @ estimates, recipe.response)[1]
        departures, member = others - weights[:, 0] @ others, copy(self)
        for weight, own, rest, departure in zip(weights[:, 0], estimates, others, departures, strict=True):
            family, coefficients = recipe.family.from_table(own, recipe.response)
            eta = mean + linear_predictor(X, coefficients - means, None) - departure[0]
            for term in _with_effects(recipe.random, departure[1:]):
                eta += term.predict(table)[:, None]
            if times is None:
                yield weight * family.mean(eta)
            else:
                member._baselines = shrinkage.baselines_at(self._baselines, (rest[1:],), 1.0)
                yield weight * member._survival(table, eta[:, 0], times, 1.0)

    def _factor(self, shrink: Any) -> float:
        if shrink is not False and shrink is not None:
            raise InputError("An average takes no `shrink`: that factor is for the selected model's slopes.")
        return 1.0


def averaged_model(recipe: Recipe, best: FinalFit, members: Sequence[Member], weights: FloatArray) -> AveragedModel:
    """The average of `members`, whose features are among those of `recipe`. `best` is the fit of the first."""
    family, owner = recipe.family, recipe.coding.owner
    positions = np.unique(owner[np.concatenate([member.columns for member in members])])
    columns, recipe = columns_of(owner, positions), recipe.part(positions)
    leading = family.tabulated(best.fit, recipe.response)[1]
    figures = np.full((3, len(members), members[0].figures.shape[1], len(leading) + len(columns)), np.nan)
    for at, member in enumerate(members):
        places = np.append(np.arange(len(leading)), len(leading) + columns.searchsorted(member.columns))
        figures[:, at][..., places] = member.figures
    estimates, errors, df = figures.reshape(3, len(members), -1)
    # A coefficient that a model lacks, or that is aliased there, is known to be 0.
    absent = np.isnan(estimates)
    estimates[absent], errors[absent], df[absent] = 0.0, 0.0, np.inf
    rows = np.where(absent.all(axis=0), np.nan, _full_average(estimates, errors, df, weights)).T.tolist()
    others = np.array([member.others for member in members])
    centre, *effects = (weights @ others).tolist()
    return AveragedModel(
        family=family.name,
        table=tuple(
            Coefficient(name, feature, estimate, error, np.nan, np.nan, low, high)
            for name, feature, (estimate, error, low, high) in zip(
                *coefficient_labels(recipe, leading), rows, strict=True
            )
        ),
        formula="",
        statistic_name="",
        ratio_name=family.ratio_name,
        _recipe=replace(recipe, random=tuple(_with_effects(best.final_recipe().random, np.array(effects)))),
        _centre=centre,
        _baselines=best.baselines(),
        _members="" if family.least_squares else pack(np.column_stack([weights, estimates, others]).ravel(), "<f8"),
        _n_members=len(members),
    )


def _full_average(estimates: FloatArray, errors: FloatArray, df: FloatArray, weights: FloatArray) -> FloatArray:
    """Each coefficient's estimate, standard error, and the ends of its 95% interval, from (models, coefficients).

    With weights w, the estimate is b = Σ w bᵢ, and its variance Σ w (seᵢ² + (bᵢ - b)²) (Burnham and Anderson 2004).
    For the interval, each seᵢ is first multiplied by the ratio of its own t quantile to the normal one.
    """
    mean = weights @ estimates
    between = weights @ np.square(estimates - mean)
    distinct, which = np.unique(df, return_inverse=True)
    quantiles = scipy.special.stdtrit(distinct, 0.975)[which].reshape(df.shape)
    margin = np.sqrt(weights @ np.square(quantiles * errors) + scipy.special.ndtri(0.975) ** 2 * between)
    return np.array([mean, np.sqrt(weights @ np.square(errors) + between), mean - margin, mean + margin])


def _with_effects(terms: Sequence[RandomTerm], effects: FloatArray) -> Iterator[RandomTerm]:
    """The random terms with other effects, which are given end to end."""
    for term in terms:
        own, effects = np.split(effects, [len(term.effects) * len(term.effects[0])])
        yield replace(term, effects=tuple(map(tuple, own.reshape(len(term.effects), -1).tolist())))
