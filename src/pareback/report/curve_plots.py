"""The plots of a check's `Curves`. Each draws on the `Axes` given, or on a new one, and returns it."""

import numpy as np
from matplotlib.axes import Axes

from pareback.core.errors import InputError
from pareback.report.axes import BLUE, GREY, axes_for, picture, titled
from pareback.results.checks import Assessment, Validation


def plot_calibration(check: Assessment | Validation, ax: Axes | None = None) -> Axes:
    predicted, observed, _ = np.transpose(_points(check.curves.calibration, "calibration"))
    ax = axes_for(ax)
    ends = [min(*predicted, *observed), max(*predicted, *observed)]
    ax.plot(ends, ends, color=GREY, lw=1, label="perfect")
    ax.plot(predicted, observed, "o-", color=BLUE, markersize=4.5, label=f"{len(predicted)} groups of like predictions")
    what = "relative hazard" if check.metric == "concordance" else "mean"
    ax.set(xlabel=f"predicted {what}", ylabel=f"observed {what}")
    ax.legend(frameon=False, fontsize=9)
    return titled(ax, f"Calibration, {_rows(check)}")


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


#: By the `kind` of `Result.plot`.
CURVE_PLOTS = {"calibration": plot_calibration, "roc": plot_roc}


def curve_pictures(check: Assessment | Validation) -> list[tuple[str, str]]:
    drawn = {plot_calibration: check.curves.calibration, plot_roc: check.curves.roc}
    return [picture(draw, check) for draw, points in drawn.items() if points]
