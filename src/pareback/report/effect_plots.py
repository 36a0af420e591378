"""The plots of a regression's effects: one interval for each coefficient, and one curve for each spline."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from pareback.core.errors import InputError
from pareback.core.text import number, shortened
from pareback.report.axes import BLUE, GREY, MOST_LABELS, axes_for, name_rows, picture, titled, top_of
from pareback.report.effects import Effects, Line
from pareback.results.description import Curve, TermRows
from pareback.results.model_table import ModelSummary
from pareback.results.result import Result

#: A band may reach this far beyond its curve on the scale of a log ratio, and is then cut off.
_BAND_ROOM = 3.0


def plot_coefficients(result: Result, ax: Axes | None = None) -> Axes:
    """Effects per standard deviation: in raw units, a feature with large values would sit on the line of no effect."""
    model, effects = _model_of(result), _effects(result)
    lines = [(line, line.row) for line in effects.lines if line.row and not math.isnan(line.row.standard_error)]
    strongest = sorted(range(len(lines)), key=lambda at: -np.nan_to_num(abs(lines[at][1].statistic)))[:MOST_LABELS]
    shown, is_inferred = [lines[at] for at in sorted(strongest)], bool(effects.term_pvalues)

    def figures(line: Line) -> tuple[float, float, float]:
        value, low, high, _ = line.allowing
        return (low, value, high) if is_inferred else (math.nan, line.fitted.value, math.nan)

    values = np.reshape([figures(line) for line, _ in shown], (-1, 3)).T * [
        row.spread / line.unit for line, row in shown
    ]
    ax, places, texts = axes_for(ax, len(shown)), range(len(shown)), list(map(effects.figure, values[1].tolist()))
    if model.ratio_name:
        ax.set_xscale("log")
        _tick_ratios(ax.xaxis, float(np.ptp(np.append(np.nan_to_num(values).clip(-50, 50), 0.0))))
        values = np.exp(values.clip(-50, 50))
    ax.axvline(1 if model.ratio_name else 0, color=GREY, lw=1)
    ax.hlines(places, values[0], values[2], color=BLUE)
    ax.plot(values[1], places, "o", color=BLUE, markersize=4.5)
    units = ["" if row.spread == 1 else f" (per {number(row.spread, 2)})" for _, row in shown]
    name_rows(ax, [shortened(row.name, 24) + unit for (_, row), unit in zip(shown, units, strict=True)], width=40)
    right = ax.secondary_yaxis("right")
    right.set_yticks(places, texts, fontsize=9)
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    kind = " and 95% interval,\nallowing for the selection" if is_inferred else " as fitted,\nignoring the selection"
    ax.set_xlabel(f"{model.ratio_name or 'effect'}{kind}")
    return titled(ax, ("Effects per standard deviation" if any(units) else "Effects") + top_of(len(shown), len(lines)))


def plot_curve(result: Result, ax: Axes | None = None, term: object = None) -> Axes:
    """The curves of one term, named as in the formula or by its column. By default it is the first that has any."""
    model, curved = _model_of(result), _curved(result)
    named = [each for each in curved if term in (None, each.feature, each.curves[0].column)]
    if not named:
        others = f" Those that have one: {', '.join(str(each.feature) for each in curved)}." if curved else ""
        which = "No selected term has a curve" if term is None else f"{term!r} has no curve"
        raise InputError(f"{which}: that needs a spline or a polynomial of one column, with finite estimates.{others}")
    return _draw_curves(model, named[0], axes_for(ax))


def effect_pictures(result: Result) -> list[tuple[str, str]]:
    model = _model_of(result)
    count = sum(1 for line in _effects(result).lines if line.row and not math.isnan(line.row.standard_error))
    curves = [picture(lambda term, ax: _draw_curves(model, term, ax), term) for term in _curved(result)[:MOST_LABELS]]
    return [picture(plot_coefficients, result, count), *curves] if count else curves


def _draw_curves(model: ModelSummary, term: TermRows, ax: Axes) -> Axes:
    first, shown = term.curves[0], np.exp if model.ratio_name else np.asarray
    x = np.round(np.multiply(first.x, 86_400)).astype("datetime64[s]") if first.is_date else first.x
    for at, curve in enumerate(term.curves):
        low, values, high = (shown(np.clip(each, -50, 50) if model.ratio_name else each) for each in _band(curve))
        colour = f"C{at}" if at else BLUE
        ax.plot(x, values, color=colour)
        ax.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
    titled(ax, f"Curve of {shortened(' × '.join(term.variables), 40)}".replace("$", r"\$"))
    if first.label:
        labels = [shortened(curve.label, 48) for curve in term.curves]
        for text in ax.legend(ax.lines[-len(labels) :], labels, frameon=False, fontsize=9).get_texts():
            text.set_parse_math(False)
    ax.axhline(1 if model.ratio_name else 0, color=GREY, lw=1, zorder=0)
    if model.ratio_name:
        lows, logs, highs = np.clip(np.concatenate([_band(curve) for curve in term.curves], axis=1), -50, 50)
        ends = max(lows.min(), logs.min() - _BAND_ROOM) - 0.05, min(highs.max(), logs.max() + _BAND_ROOM) + 0.05
        ax.set_yscale("log")
        ax.set_ylim(math.exp(ends[0]), math.exp(ends[1]))
        _tick_ratios(ax.yaxis, ends[1] - ends[0])
    if first.is_date:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))  # type: ignore[no-untyped-call]
    else:
        ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    ax.margins(x=0)
    median = str(np.datetime64(round(first.reference), "D")) if first.is_date else number(first.reference, 4)
    caption = "as fitted, with a pointwise 95% band that ignores the selection"
    ax.set_xlabel(f"{shortened(first.column, 40)}\n{caption}", parse_math=False)
    effect = "change in " * (len(term.variables) > 1) + (model.ratio_name or "effect")
    ax.set_ylabel(f"{effect}\nagainst the median, {median}")
    return ax


def _band(curve: Curve) -> list[tuple[float, ...]]:
    return [curve.low, curve.values, curve.high]


def _tick_ratios(axis: Axis, span: float) -> None:
    """Round ratios along a logarithmic axis, whose ends are `span` apart in logarithms."""
    wide = LogLocator(subs=(1, 2, 5) if span < 6 else (1,), numticks=8)
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]) if span < 1.5 else wide)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def _model_of(result: Result) -> ModelSummary:
    if result.regression is None:
        raise InputError("Only a Regression has effects to plot.")
    return result.regression


def _effects(result: Result) -> Effects:
    return Effects(result.model, result.model._term_rows(), result._inferred())


def _curved(result: Result) -> list[TermRows]:
    return [term for term in result._described().terms if term.curves]
