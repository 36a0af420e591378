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
from pareback.numerics.glm.newton import fit_level, fit_line
from pareback.numerics.metrics.named import BEST_SCORE

#: The line of the outcome on the linear predictor; and its intercept if the slope is held at 1.
LINE, IN_THE_LARGE = ("calibration_intercept", "calibration_slope"), "calibration_in_the_large"
CALIBRATION = (IN_THE_LARGE, *LINE)
RANKING = ("auc", "gini", "ks")
BINARY = (*RANKING, "brier", "log_loss", *CALIBRATION)
NUMERIC = ("r2", "rmse", *CALIBRATION)
#: The values that each metric can take.
_RANGES = (
    {name: (0.0, 1.0) if best else (-math.inf, 0.0) for name, best in BEST_SCORE.items()}
    | dict.fromkeys(("auc", "ks", "concordance"), (0.0, 1.0))
    | dict.fromkeys(("gini", "matthews_corrcoef"), (-1.0, 1.0))
    | dict.fromkeys(("brier", "log_loss", "rmse", "deviance", "mean deviance"), (0.0, math.inf))
    | dict.fromkeys(CALIBRATION, (-math.inf, math.inf))
    | dict.fromkeys(("r2", "explained_variance"), (-math.inf, 1.0))
)


def range_of(name: str, value: float) -> tuple[float, float] | None:
    """The bounds of a metric that has this value. None for an unknown one, even if it borrows a known name."""
    bounds = (-math.inf, 0.0) if name.startswith(("neg_mean_", "neg_root_mean_", "neg_median_")) else _RANGES.get(name)
    # Rounding can take a perfect score just past its bound.
    return bounds if bounds and bounds[0] - 1e-9 <= value <= bounds[1] + 1e-9 else None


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
    if not set(names).isdisjoint(LINE):
        found |= zip(LINE, fit_line(Binomial(y, weights), logit).tolist(), strict=True)
    if IN_THE_LARGE in names:
        found[IN_THE_LARGE] = fit_level(Binomial(y, weights, logit))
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
    found = dict(zip(NUMERIC, (r2, math.sqrt(error), mean - centre, mean - slope * centre, slope), strict=True))
    return {name: found[name] for name in names if name in found}


@np.errstate(divide="ignore")
def ordered_in_the_large(probabilities: FloatArray, y: FloatArray, weights: FloatArray | None) -> float:
    """The one shift of every cumulative log odds that fits ordered classes best. `probabilities` is (rows, classes).

    A row's score for the shift is that of two binary outcomes: it reached its own class, and did not reach the next.
    """
    sides = np.arange(probabilities.shape[1]) >= np.add.outer([0, 1], y)[..., None]
    logits = np.log(np.vecdot(probabilities, sides)) - np.log(np.vecdot(probabilities, ~sides))
    # The lowest class is always reached, and there is none after the highest.
    known, outcomes = np.isfinite(logits), np.broadcast_to([[1.0], [0.0]], logits.shape)
    weights = None if weights is None else np.broadcast_to(weights, logits.shape)[known]
    return fit_level(Binomial(outcomes[known], weights, logits[known])) if known.any() else math.nan


def net_benefit(
    risk: FloatArray, y: FloatArray, weights: FloatArray | None, thresholds: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """For ascending thresholds t: the net benefit of treating the rows whose risk is t or more, and of treating all.

    It is the share of rows that are true positives, less t / (1 - t) times that of false ones (Vickers and Elkin 2006).
    """
    shares, reached = _shares(weights, len(y)), thresholds.searchsorted(risk, "right")
    true, false = (np.bincount(reached, shares * each, len(thresholds) + 1)[::-1].cumsum()[::-1] for each in (y, 1 - y))
    odds = thresholds / (1 - thresholds)
    return true[1:] - odds * false[1:], true[0] - odds * false[0]


def kaplan_meier(time: FloatArray, event: FloatArray, entry: FloatArray, weights: FloatArray, horizon: float) -> float:
    """The probability of surviving past `horizon`. It is NaN if follow-up ends sooner, with some rows still alive."""
    failed = (event > 0) & (time <= horizon)
    times, which = np.unique(time[failed], return_inverse=True)

    def from_then_on(moments: FloatArray) -> FloatArray:
        """For each time of an event, the weight of the rows whose moment is no earlier."""
        return np.bincount(times.searchsorted(moments, "right"), weights, len(times) + 1)[::-1].cumsum()[-2::-1]

    hazards = np.bincount(which, weights[failed]) / (from_then_on(time) - from_then_on(entry))
    surviving = float(np.prod(1 - hazards.clip(0, 1)))
    return surviving if time.max() >= horizon or surviving < 1e-9 else math.nan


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
