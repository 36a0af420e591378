"""Rows that a fitted model is scored on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.data.column import combinations, is_nested
from pareback.engine.problem import FollowUp, Predictions, Sample
from pareback.numerics.glm.newton import fit_level, fit_line
from pareback.numerics.metrics.validation import CALIBRATION, IN_THE_LARGE, LINE, ordered_in_the_large
from pareback.objectives.regression.backends.adjusted import backend_of
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.family import Family, Fitting, linear_predictor
from pareback.objectives.regression.fits import Baseline, Fit, survival

#: Gives the baseline hazard of each stratum that a model was fitted to, by its code.
Baselines = Callable[[], dict[int, Baseline]]


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignSample(Sample):
    """Every imputation of a row is scored. A row's outcome and prediction are their means."""

    design: Design
    #: For a model of survival: the code of each row's stratum in the fitted design, or a negative one if it is new.
    fitted_strata: IntArray | None = None
    #: Whether a fit may stop at the nearest maximum of a likelihood that can have several. That is much quicker.
    is_resample: bool = False

    @classmethod
    def of(cls, design: Design, used: BoolArray | None = None) -> DesignSample:
        arrays = design.family.observed(design), design.row_weights
        observed, weights = (None if each is None else _by_row(design, each) for each in arrays)
        sample = cls(design=design, observed=observed, binary=design.n_classes == 2, weights=weights, used=used)
        if not design.family.predicts_survival or design.event is None:
            return sample
        entry = np.full(len(design.y), -np.inf) if design.entry is None else design.entry
        follow_up = FollowUp(*(each[:: design.imputations] for each in (design.y, design.event, entry)))
        strata = np.zeros(len(design.y), np.intp) if design.strata is None else design.strata
        return replace(sample, follow_up=follow_up, fitted_strata=strata)

    def predictions(
        self, family: Family, columns: IntArray, coefficients: FloatArray, centre: float, baselines: Baselines
    ) -> Predictions:
        linear = linear_predictor(self.design.X[:, columns], coefficients, None) - centre
        values = _by_row(self.design, family.mean(self._with_offset(linear)))
        linear = linear[:, 0] if self.design.family.one_equation else linear
        scores, resampled = (partial(each, family, linear, values) for each in (self._scores, self._resampled))
        risks = None if self.follow_up is None else partial(self._risks, baselines, linear)
        return Predictions(values, linear, scores, resampled, risks)

    def outcomes(self, predicted: FloatArray) -> tuple[FloatArray | None, FloatArray | None]:
        """Where the model predicts a relative rate, the observed one is a row's events over its exposure."""
        design = self.design
        if (totals := design.family.exposure(design, predicted.repeat(design.imputations, axis=0))) is None:
            return super().outcomes(predicted)
        events, exposure = (_by_row(design, each) for each in totals)
        return events / np.where(exposure, exposure, 1), exposure

    def calibration(self, linear: FloatArray, values: FloatArray) -> dict[str, float]:
        family = self.design.family
        return self._scores(family, linear, values, [name for name in CALIBRATION if name in family.metrics])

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

    def _risks(self, baselines: Baselines, linear: FloatArray, horizon: float) -> FloatArray:
        by_code, strata = baselines(), np.asarray(self.fitted_strata)
        places = np.where(np.isin(strata, list(by_code)), np.searchsorted(list(by_code), strata), -1)
        eta, times = self._with_offset(linear)[:, 0], np.array([horizon])
        return _by_row(self.design, 1 - survival(list(by_code.values()), places, eta, times)[:, 0])

    @cached_property
    def _outcomes(self) -> Design:
        """The design with only what a metric reads, so that rows are cheap to take."""
        return replace(self.design, X=np.empty((len(self.design.y), 0)), groups=None, random=None)

    @cached_property
    def _draws_whole_strata(self) -> bool:
        strata, groups = self.design.strata, self.layout.groups if self.layout else None
        return strata is not None and groups is not None and is_nested(strata[:: self.design.imputations], groups)

    def _resampled(
        self,
        family: Family,
        linear: FloatArray,
        values: FloatArray,
        rows: IntArray,
        counts: FloatArray | None,
        names: Sequence[str],
    ) -> dict[str, float]:
        design = self._outcomes.take(rows)
        if counts is not None:
            design = replace(design, counts=counts.repeat(design.imputations))
        if self._draws_whole_strata:  # A stratum that was drawn twice is two strata.
            draws = (np.arange(len(rows)) - rows.searchsorted(rows)).repeat(design.imputations)
            design = replace(design, strata=combinations([draws, design.strata]))
        return DesignSample(design=design, is_resample=True)._scores(
            family, linear[design.copies_of(rows)], values[rows], names
        )

    def _scores(self, family: Family, linear: FloatArray, values: FloatArray, names: Sequence[str]) -> dict[str, float]:
        design = self.design
        # A family's own formula for the line would scale the offset too.
        direct = [name for name in names if design.offset is None or name not in LINE]
        found = family.scores(direct, design, self._with_offset(linear))
        if IN_THE_LARGE in names and IN_THE_LARGE not in found:
            found[IN_THE_LARGE] = self._in_the_large(linear, values)
        if not found.keys() >= set(names):
            found |= zip(LINE[not design.has_intercept :], self._line(linear), strict=True)
        return {name: found[name] for name in names}

    @property
    def _has_plain_likelihood(self) -> bool:
        """Whether the likelihood alone settles a fit, which spares making a backend."""
        design = self.design
        return design.sample_size > 0 and design.imputations == 1 and not design.family.least_squares

    def _line(self, linear: FloatArray) -> list[float]:
        """Any intercept, and the slope, of the family's fit on the linear predictor. They are NaN if there is none."""
        design = self.design
        if self._has_plain_likelihood and (self.is_resample or not self._fitting.highest_maximum):
            likelihood, order = self._fitting.likelihood, self._fitting.order
            return list(fit_line(likelihood, linear[order[0]] if order else linear).tolist())
        fit = _fit(replace(design, X=linear[:, None]), 1)
        return fit.coefficients[0].tolist() if fit else [math.nan] * (1 + design.has_intercept)

    def _in_the_large(self, linear: FloatArray, values: FloatArray) -> float:
        """The intercept of the family's fit with the linear predictor as an offset."""
        design = self.design
        if design.n_classes > 2:  # The thresholds are in `values` alone.
            return ordered_in_the_large(values.repeat(design.imputations, axis=0), design.y, design.row_weights)
        if self._has_plain_likelihood:
            return fit_level(design.family.fitting(replace(design, offset=self._with_offset(linear)[:, 0])).likelihood)
        return self.intercepts(linear, 1.0)[0]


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
