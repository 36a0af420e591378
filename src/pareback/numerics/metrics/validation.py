"""Discrimination and calibration of one model's predictions. `weights` is None if the rows weigh the same.

A binary `y` is an event's share: 0 or 1, or between for a row of grouped trials, whose number is in its weight.
A measure that is undefined on the rows, as an AUC is on one class, is NaN.
"""

import math
from collections.abc import Sequence

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.glm.binomial import Binomial
from pareback.numerics.glm.links import LOGIT
from pareback.numerics.glm.newton import fit_line

CALIBRATION = ("calibration_intercept", "calibration_slope")
RANKING = ("auc", "gini", "ks")
BINARY = (*RANKING, "brier", "log_loss", *CALIBRATION)
NUMERIC = ("r2", "rmse", *CALIBRATION)


def binary_scores(
    names: Sequence[str], logit: FloatArray, y: FloatArray, weights: FloatArray | None
) -> dict[str, float]:
    """Measure predicted log odds, by those of `names` that are in `BINARY`."""
    shares = _shares(weights, len(y))
    found: dict[str, float] = {}
    if not set(names).isdisjoint(RANKING):
        false, true = roc_curve(logit, y, shares)
        auc = float((false[1:] - false[:-1]) @ (true[1:] + true[:-1])) / 2
        found |= {"auc": auc, "gini": 2 * auc - 1, "ks": float(np.abs(true - false).max())}
    if "brier" in names or "log_loss" in names:
        surprise = LOGIT.success(logit).value
        risk = np.exp(-surprise)
        found["brier"] = float(shares @ (y * (1 - 2 * risk) + risk * risk))
        found["log_loss"] = float(shares @ (surprise + (1 - y) * logit))
    if not set(names).isdisjoint(CALIBRATION):
        found |= zip(CALIBRATION, fit_line(Binomial(y, weights), logit).tolist(), strict=True)
    return {name: found[name] for name in names if name in found}


def numeric_scores(
    names: Sequence[str], predicted: FloatArray, y: FloatArray, weights: FloatArray | None
) -> dict[str, float]:
    """Measure predicted numbers, by those of `names` that are in `NUMERIC`."""
    shares = _shares(weights, len(y))
    mean, centre, error = float(shares @ y), float(shares @ predicted), float(shares @ (y - predicted) ** 2)
    spread = shares * (predicted - centre)
    slope = float(spread @ (y - mean) / (spread @ (predicted - centre))) if np.ptp(predicted) else math.nan
    r2 = 1 - error / float(shares @ (y - mean) ** 2) if np.ptp(y) else math.nan
    found = dict(zip(NUMERIC, (r2, math.sqrt(error), mean - slope * centre, slope), strict=True))
    return {name: found[name] for name in names if name in found}


def roc_curve(risk: FloatArray, y: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """The false and the true positive rates, from 0 to 1, as the threshold falls past each distinct risk."""
    order = risk.argsort()[::-1]
    risk, y, shares = risk[order], y[order], _shares(weights, len(y))[order]
    rates = np.zeros((2, len(y) + 1))
    np.cumsum([shares * (1 - y), shares * y], axis=1, out=rates[:, 1:])
    rates = rates[:, np.concatenate([[True], risk[1:] != risk[:-1], [True]])]
    false, true = rates / (rates[:, -1:] if rates[:, -1].all() else math.nan)
    return false, true


def concordance(
    time: FloatArray,
    event: FloatArray,
    risk: FloatArray,
    weights: FloatArray | None = None,
    strata: IntArray | None = None,
    entry: FloatArray | None = None,
) -> float:
    """Harrell's C: of the pairs in a stratum whose order is known, the share where the riskier failed first.

    A row is at risk after its `entry`, which is before its time.
    For an ordinal outcome, `time` is minus its rank, and all are events.
    """
    from pareback.numerics.metrics.pairs import count_pairs

    strata = np.zeros(len(time), np.intp) if strata is None else strata.astype(np.intp)
    time, ended = np.array(time, dtype=float), np.array(event, dtype=bool)
    entry = np.full(len(time), -np.inf) if entry is None else np.array(entry, dtype=float)
    by_exit, by_entry = np.lexsort((ended, -time, strata)), np.lexsort((-entry, strata))
    rank = np.unique(risk, return_inverse=True)[1]
    agreeing, pairs = count_pairs(time, ended, entry, strata, rank, _shares(weights, len(time)), by_exit, by_entry)
    return agreeing / pairs if pairs > 0 else math.nan


def mean_where_defined(values: Sequence[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan


def _shares(weights: FloatArray | None, n_rows: int) -> FloatArray:
    return np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
