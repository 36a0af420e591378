"""The plots of a check's `Curves`. Each draws on the `Axes` given, or on a new one, and returns it."""

import numpy as np
from matplotlib.axes import Axes

from pareback.core.errors import InputError, counted
from pareback.core.text import number
from pareback.report.axes import BLUE, GREY, ORANGE, axes_for, picture, titled
from pareback.results.checks import Assessment, Validation


def plot_calibration(check: Assessment | Validation, ax: Axes | None = None) -> Axes:
    what = "relative hazard" if check.metric == "concordance" else "mean"
    ax = _against_perfect(_points(check.curves.calibration, "calibration"), ax)
    ax.set(xlabel=f"predicted {what}", ylabel=f"observed {what}")
    return titled(ax, f"Calibration, {_rows(check)}")


def plot_risk_calibration(check: Assessment | Validation, ax: Axes | None = None) -> Axes:
    ax = _against_perfect(_points(check.curves.risk_calibration, "risk calibration"), ax)
    ax.set(xlabel=f"predicted risk by time {number(check.curves.horizon)}", ylabel="observed risk (Kaplan-Meier)")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(_percent)
    return titled(ax, f"Risk calibration, {_rows(check)}")


def _against_perfect(bins: tuple[tuple[float, ...], ...], ax: Axes | None) -> Axes:
    predicted, observed, _ = np.transpose(bins)
    ax = axes_for(ax)
    ends = [min(*predicted, *observed), max(*predicted, *observed)]
    ax.plot(ends, ends, color=GREY, lw=1, label="perfect")
    ax.plot(
        predicted,
        observed,
        "o-",
        color=BLUE,
        markersize=4.5,
        label=f"{counted(len(bins), 'group')} of like predictions",
    )
    ax.legend(frameon=False, fontsize=9)
    return ax


def plot_net_benefit(check: Assessment | Validation, ax: Axes | None = None) -> Axes:
    """The decision curve, up to a little past the last threshold with a benefit that shows."""
    thresholds, model, everyone, no_one = np.transpose(_points(check.curves.net_benefit, "net benefit"))
    ax, best = axes_for(ax), np.maximum(model, everyone)
    ax.plot(thresholds, model, color=BLUE, label="selected model", zorder=3)
    ax.plot(thresholds, everyone, color=ORANGE, lw=1, label="treat all")
    ax.plot(thresholds, no_one, color=GREY, lw=1, label="treat none")
    # Treating all falls without end, so the gains set the scale.
    top = best.max() if best.max() > 0 else 0.01
    last = thresholds[best > top / 50].max(initial=0)
    ax.set(xlim=(0, min(1.2 * last + 0.05, 1)), ylim=(-0.2 * top, 1.1 * top))
    ax.set(xlabel="risk at which one would treat", ylabel="net benefit (true positives a row)")
    ax.xaxis.set_major_formatter(_percent)
    ax.legend(frameon=False, fontsize=9)
    return titled(ax, f"Net benefit, {_rows(check)}")


def _percent(share: float, _: object) -> str:
    return f"{100 * share:.4g}%"


def plot_roc(check: Assessment | Validation, ax: Axes | None = None) -> Axes:
    false_alarms, hits = np.transpose([(0.0, 0.0), *_points(check.curves.roc, "ROC")])
    auc = (check.metrics if isinstance(check, Assessment) else check.apparent).get("auc")
    ax = axes_for(ax)
    ax.plot([0, 1], [0, 1], color=GREY, lw=1, label="chance")
    ax.plot(false_alarms, hits, color=BLUE, label="selected model" + ("" if auc is None else f": AUC {auc:.3f}"))
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(frameon=False, fontsize=9, loc="lower right")
    return titled(ax, f"ROC curve, {_rows(check)}")


def _points(curve: tuple[tuple[float, ...], ...], name: str) -> tuple[tuple[float, ...], ...]:
    if not curve:
        raise InputError(f"This model's predictions have no {name} curve.")
    return curve


def _rows(check: Assessment | Validation) -> str:
    return "on held-out rows" if isinstance(check, Assessment) else "on the rows fitted (apparent)"


#: By the `kind` of `Result.plot`, which is also the field of `Curves`.
CURVE_PLOTS = {
    "calibration": plot_calibration,
    "risk_calibration": plot_risk_calibration,
    "roc": plot_roc,
    "net_benefit": plot_net_benefit,
}


def curve_pictures(check: Assessment | Validation) -> list[tuple[str, str]]:
    return [picture(draw, check) for kind, draw in CURVE_PLOTS.items() if getattr(check.curves, kind)]
