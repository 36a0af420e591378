"""The curves of a check: calibration, ROC, net benefit, and a Cox model's calibration at a time."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.engine.problem import FollowUp, Sample
from pareback.numerics.metrics.validation import kaplan_meier, net_benefit, roc_curve
from pareback.results.checks import CalibrationBin, Curves, NetBenefit

_MOST_BINS, _ROC_STEPS = 10, 50
#: No bin may be so small as to give a row away. A Kaplan-Meier estimate needs more rows, since some are censored.
_LEAST_IN_BIN, _LEAST_FOLLOWED = 10, 30
_THRESHOLDS = np.arange(1, 100) / 100


def curves(
    sample: Sample, predicted: FloatArray | None, n_rows: int, horizon: float | None, risks: FloatArray | None
) -> Curves:
    """`n_rows` counts the distinct rows, and `risks` are the predicted ones of an event by the `horizon`."""
    if predicted is None or n_rows < _LEAST_IN_BIN:
        return Curves()
    observed, weights = sample.outcomes(predicted)
    if observed is None:
        return Curves()
    weights, copies = np.ones(len(predicted)) if weights is None else weights, len(predicted) / n_rows
    bins = _bins(predicted, _LEAST_IN_BIN * copies)
    totals = [np.bincount(bins, weights * each).tolist() for each in (predicted, observed, 1)]
    whole = sum(totals[2])
    found = Curves(tuple(CalibrationBin(p / w, o / w, w / whole) for p, o, w in zip(*totals, strict=True) if w))
    if risks is not None and horizon is not None:
        return found._replace(risk_calibration=_risk_calibration(sample, risks, horizon, copies), horizon=horizon)
    if not sample.binary or np.isnan((rates := roc_curve(predicted, observed, weights))[0][-1]):
        return found
    steps = np.linspace(0, 1, _ROC_STEPS + 1)
    benefits = (each.tolist() for each in net_benefit(predicted, observed, weights, _THRESHOLDS))
    return found._replace(
        roc=((0.0, 0.0), *zip(steps.tolist(), np.interp(steps, *rates).tolist(), strict=True)),
        net_benefit=tuple(map(NetBenefit, _THRESHOLDS.tolist(), *benefits)),
    )


def _bins(predicted: FloatArray, least: float) -> IntArray:
    """Each row's decile. Equal predictions share a bin, so an edge counts only if it leaves `least` rows each side."""
    ascending, edges, below = np.sort(predicted), [], 0
    for edge in ascending[np.arange(1, _MOST_BINS) * len(predicted) // _MOST_BINS]:
        if below + least <= (count := int(ascending.searchsorted(edge, "right"))) <= len(predicted) - least:
            edges.append(edge)
            below = count
    return np.searchsorted(edges, predicted)


def _risk_calibration(sample: Sample, risks: FloatArray, horizon: float, copies: float) -> tuple[CalibrationBin, ...]:
    """The mean predicted risk of each group of like risk, and one less its Kaplan-Meier curve at the horizon."""
    assert sample.follow_up is not None
    time, event, entry = sample.follow_up
    # A row that enters later says nothing of the time before the horizon.
    rows = np.flatnonzero(~np.isnan(risks) & (entry < horizon))
    if len(rows) < _LEAST_IN_BIN * copies:
        return ()
    weights = np.ones(len(risks)) if sample.weights is None else sample.weights
    bins, found = _bins(risks[rows], _LEAST_FOLLOWED * copies), []
    for group in (rows[bins == each] for each in range(bins.max() + 1)):
        surviving = kaplan_meier(time[group], event[group], entry[group], weights[group], horizon)
        if not math.isnan(surviving):
            predicted, share = (
                np.average(risks[group], weights=weights[group]),
                weights[group].sum() / weights[rows].sum(),
            )
            found.append(CalibrationBin(float(predicted), 1 - surviving, float(share)))
    return tuple(found)


def read_horizon(given: object, samples: Sequence[Sample]) -> float | None:
    """The option `horizon`, for the fitted rows and any test rows. It is None unless the outcome is a time."""
    followed = [sample.follow_up for sample in samples if sample.follow_up is not None]
    if given is None:
        return min((_usual_horizon(each) for each in followed if each.event.any()), default=None)
    if not followed:
        raise InputError("`horizon` is the time at which to check a Cox model's risks. Leave it out.")
    first, last = followed[0].time[followed[0].event > 0].min(), min(each.time.max() for each in followed)
    if isinstance(given, bool) or not (isinstance(given, Real) and first <= float(given) <= last):
        raise InputError(
            f"`horizon` must be one time between the first event, at {first:g}, and the end of follow-up, at {last:g}; "
            f"not {given!r}."
        )
    return float(given)


def _usual_horizon(follow_up: FollowUp) -> float:
    """The median time of the events, rounded down to the leading digit of its distance from the first."""
    times = follow_up.time[follow_up.event > 0]
    median = float(np.median(times))
    if median == times.min():
        return median
    digits = -math.floor(math.log10(median - times.min()))
    return round(math.floor(round(median * 10.0**digits, 9)) / 10.0**digits, digits)
