"""Rows that a fitted model is scored on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.data.loading import is_list_of_tables, load_stacked
from pareback.engine.problem import Predictions, Sample
from pareback.numerics.glm.newton import fit_line
from pareback.numerics.metrics.validation import CALIBRATION
from pareback.objectives.regression.backends.adjusted import backend_of
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.family import Family, Fitting, linear_predictor
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.formula.terms import Variable
from pareback.objectives.regression.imputations import arranged
from pareback.objectives.regression.recipe import Recipe
from pareback.objectives.regression.rows import screen_rows
from pareback.objectives.regression.specification import Roles


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignSample(Sample):
    """Every imputation of a row is scored. A row's outcome and prediction are their means."""

    design: Design

    @classmethod
    def of(cls, design: Design, used: BoolArray | None = None) -> DesignSample:
        arrays = design.family.observed(design), design.row_weights
        observed, weights = (None if each is None else _by_row(design, each) for each in arrays)
        return cls(design=design, observed=observed, binary=design.n_classes == 2, weights=weights, used=used)

    def predictions(self, family: Family, columns: IntArray, coefficients: FloatArray, centre: float) -> Predictions:
        linear = linear_predictor(self.design.dense(columns), coefficients, None) - centre
        values = _by_row(self.design, family.mean(self._with_offset(linear)))
        linear = linear[:, 0] if self.design.family.one_equation else linear
        return Predictions(values, linear, partial(self._scores, family, linear))

    def outcomes(self, predicted: FloatArray) -> tuple[FloatArray | None, FloatArray | None]:
        """Where the model predicts a relative rate, the observed one is a row's events over its exposure."""
        design = self.design
        if (totals := design.family.exposure(design, predicted.repeat(design.imputations, axis=0))) is None:
            return super().outcomes(predicted)
        events, exposure = (_by_row(design, each) for each in totals)
        return events / np.where(exposure, exposure, 1), exposure

    def calibration(self, linear: FloatArray) -> dict[str, float]:
        family = self.design.family
        return self._scores(family, linear, [name for name in CALIBRATION if name in family.metrics])

    def intercepts(self, linear: FloatArray, shrinkage: float) -> tuple[float, ...]:
        """The best intercept beside the shrunk linear predictor, followed by any `Family.parameters`."""
        if not self.design.has_intercept or linear.ndim > 1:
            return ()
        design = replace(self.design, X=linear[:, None], offset=self._with_offset(shrinkage * linear)[:, 0])
        if (fit := _fit(design, 0)) is None:
            return (math.nan,)
        family, coefficients = design.family.fitted(fit, design)
        return *coefficients[0].tolist(), *family.parameters.tolist()

    @cached_property
    def _fitting(self) -> Fitting:
        """It is kept, since each resample's model is scored on the same rows."""
        return self.design.family.fitting(self.design)

    def _with_offset(self, linear: FloatArray) -> FloatArray:
        eta = linear.reshape(len(linear), -1)
        return eta if self.design.offset is None else eta + self.design.offset[:, None]

    def _scores(self, family: Family, linear: FloatArray, names: Sequence[str]) -> dict[str, float]:
        design = self.design
        # A family's own formula would scale the offset too.
        direct = [name for name in names if design.offset is None or name not in CALIBRATION]
        found = family.scores(direct, design, self._with_offset(linear))
        if not found.keys() >= set(names):
            found |= zip(CALIBRATION[not design.has_intercept :], self._calibration(linear), strict=True)
        return {name: found[name] for name in names}

    def _calibration(self, linear: FloatArray) -> list[float]:
        """Any intercept, and the slope, of the family's fit on the linear predictor. They are NaN if there is none."""
        design = self.design
        if design.sample_size and not (design.family.least_squares or design.ancillary or design.imputations > 1):
            likelihood, order = self._fitting.likelihood, self._fitting.order
            return list(fit_line(likelihood, linear[order[0]] if order else linear).tolist())
        fit = _fit(replace(design, X=linear[:, None]), 1)
        return fit.coefficients[0].tolist() if fit else [math.nan] * (1 + design.has_intercept)


def _by_row(design: Design, values: FloatArray) -> FloatArray:
    return values if design.imputations == 1 else values.reshape(-1, design.imputations, *values.shape[1:]).mean(axis=1)


def _fit(design: Design, width: int) -> Fit | None:
    """The fit on the first `width` columns of a design that has one. None unless every coefficient exists."""
    if not design.sample_size:
        return None
    # How the errors are estimated makes no difference to the coefficients, and every group counts as a new one.
    fit = backend_of(replace(design, owner=np.arange(1), groups=None, random=None)).fit(np.arange(width))
    exists = fit.converged and not fit.separated and np.isfinite(fit.coefficients).all()
    return fit if exists else None


def read_sample(data: Any, recipe: Recipe, variables: dict[str, list[Variable] | None]) -> DesignSample:
    """Another table, or `(X, y)`, read as the fitted one was. `variables` is None for a role that was an array."""
    data, target = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
    data, numbers = load_stacked(data) if is_list_of_tables(data) else (data, None)
    table, coding = recipe.read(data, [each for some in variables.values() for each in some or ()]), recipe.coding
    roles = Roles(table)
    roles.give("target", target)
    roles.give("imputation", numbers)
    for role, some in variables.items():
        # The test rows may be complete, though the fitted ones were imputed.
        if role in roles.columns or (role == "imputation" and not (some and some[0].sources[0] in table.names)):
            continue
        if some is None:
            remedy = "Give test=(X, y)." if role == "target" else "Make it a column of both tables."
            raise InputError(f"`{role}` was given as an array, so the test rows lack it. {remedy}")
        for variable in some:
            for name in variable.sources:
                table.find(name, f"column for the test rows' {role.replace('_', ' ')},")
            roles.add(role, variable)
    roles = arranged(roles)
    table, copies = roles.table, roles.imputations
    used = screen_rows(table, coding, table.matrix(coding.plain), roles, "indicator").used
    for variable in coding.variables:
        column = variable.column(table)
        known = column.codes_in(variable.levels) >= 0 if variable.levels else ~np.isnan(column.values)
        used = used & known.reshape(len(used), -1).all(axis=1)
    used = used & ~table.incomplete(table.matrix(coding.plain), coding.plain)
    used = used.reshape(-1, copies).all(axis=1).repeat(copies)
    if not used.any():
        raise InputError("Every test row lacks a value, or has a level that the model has not seen.")
    table, (columns, filled) = table.take(used), roles.complete(used)
    X, decided = coding.matrix(table, table.matrix(coding.plain)), recipe.family.encode(columns, recipe.response)
    return DesignSample.of(
        Design(recipe.family, X, coding.owner, imputations=copies, **filled | decided), used[::copies]
    )
