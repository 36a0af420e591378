"""The plots of a search, its model and its checks. Each draws on the `Axes` given, or on a new one, and returns it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from pareback.core.arrays import BoolArray, Feature
from pareback.core.errors import InputError, one_of
from pareback.core.text import label
from pareback.report.average_plot import plot_average
from pareback.report.axes import BLUE, GREY, MOST_LABELS, ORANGE, PALE, axes_for, key, name_rows, titled, top_of
from pareback.report.blocks import better
from pareback.report.curve_plots import CURVE_PLOTS
from pareback.report.effect_plots import plot_coefficients, plot_curve
from pareback.report.selection_view import score_text
from pareback.results.checks import Stability
from pareback.results.result import Result


def plot_score(result: Result, ax: Axes | None = None) -> Axes:
    """The best score of each size, with the answer ringed."""
    ax = axes_for(ax)
    sizes, subsets = list(result.subsets), result.subsets.values()
    scores = np.array([subset.score for subset in subsets])
    errors = np.array([subset.standard_error for subset in subsets], dtype=float)
    ax.plot(sizes, scores, color=BLUE, marker="o" if len(sizes) <= 60 else "", markersize=3.5, label="best seen")
    if np.isfinite(errors).any():
        ax.fill_between(sizes, scores - errors, scores + errors, color=BLUE, alpha=0.15, lw=0, label="± standard error")
    size = len(result.as_moved(result.selected))
    chosen = f"chosen: {size:,}, at {score_text(result, result.score)}"
    ax.plot([size], [result.score], "o", color=ORANGE, markersize=9, markerfacecolor="none", mew=2, label=chosen)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set_xlabel("number of features" + _zoom(ax, result, size))
    ax.set_ylabel(f"{label(result.criterion)} ({better(result.maximize)})", parse_math=False)
    ax.grid(axis="y", color=PALE)
    ax.legend(frameon=False)
    return titled(ax, "The search's own score (optimistic)")


def _zoom(ax: Axes, result: Result, chosen: int) -> str:
    """Scale to the sizes near the answer and above it. The smallest models are so bad that they would flatten those."""
    if max(result.subsets, default=0) > 40 + 3 * chosen:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:,.0f}")
    smaller = [size for size in result.subsets if size < chosen]
    shown = [each for size, each in result.subsets.items() if size >= chosen or size in smaller[1:][-2:]]
    ends = np.array([each.score + side * (each.standard_error or 0) for each in shown for side in (-1, 1)])
    ends = ends[np.isfinite(ends)]
    if len(shown) < 3 or not ends.size or not (margin := 0.08 * np.ptp(ends)):
        return ""
    ax.set_ylim(low := ends.min() - margin, high := ends.max() + margin)
    all_shown = all(low <= each.score <= high for each in result.subsets.values())
    return "" if all_shown else " (the smallest are off the scale)"


def plot_path(result: Result, ax: Axes | None = None) -> Axes:
    """A map of which features are in at each step. Those that stay longest come first."""
    units = result.as_moved(result.features)
    member, positions, chosen = _membership(result, units)
    order = np.argsort(-member.sum(axis=1), kind="stable")
    ax = axes_for(ax, len(units) if len(units) <= MOST_LABELS else 0)
    extent = (positions[0] - 0.5, positions[-1] + 0.5, len(units) - 0.5, -0.5)
    shades = member[order] * np.where(np.array(positions) == chosen, 2, 1)
    colours = ListedColormap([PALE, BLUE, ORANGE])
    ax.imshow(shades, cmap=colours, vmin=0, vmax=2, aspect="auto", interpolation="nearest", extent=extent)
    if len(positions) > 60:
        ax.axvline(chosen, color=ORANGE)
    if len(units) <= MOST_LABELS:
        name_rows(ax, [units[unit] for unit in order])
        ax.hlines(np.arange(len(units) - 1) + 0.5, *extent[:2], color="white", lw=1.5)
    else:
        ax.set_ylabel(f"{len(units):,} features, by time in the model")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("step" if result.steps else "number of features")
    key(ax, {"in": BLUE, "chosen": ORANGE})
    return titled(ax, "Features at each step" if result.steps else "Best subsets")


def _membership(result: Result, units: Sequence[Feature]) -> tuple[BoolArray, range, int]:
    """Which units are in at each step (or size, if there are no steps), those steps, and the chosen one."""
    row_of = {unit: row for row, unit in enumerate(units)}
    if result.steps:
        member = np.zeros((len(units), len(result.steps) + 1), dtype=bool)
        member[[row_of[unit] for unit in result.as_moved(result.start)]] = True
        for index, step in enumerate(result.steps, 1):
            member[[row_of[unit] for unit in step.features], index:] = step.action == "add"
        return member, range(member.shape[1]), result.chosen_step
    chosen = len(result.as_moved(result.selected))
    subsets = {size: subset.features for size, subset in result.subsets.items()} | {chosen: result.selected}
    sizes = range(min(subsets), max(subsets) + 1)
    member = np.zeros((len(units), len(sizes)), dtype=bool)
    for size, subset in subsets.items():
        member[[row_of[unit] for unit in result.as_moved(subset)], size - sizes.start] = True
    return member, sizes, chosen


def plot_inclusion(stability: Stability, ax: Axes | None = None) -> Axes:
    shares, chosen = stability.inclusion, set(stability.selected)
    shown = sorted(shares, key=lambda name: -shares[name])[:MOST_LABELS]
    ax = axes_for(ax, len(shown))
    colours = [ORANGE if name in chosen else GREY for name in shown]
    ax.barh(range(len(shown)), [shares[name] for name in shown], color=colours)
    name_rows(ax, shown)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"share of {stability.resamples - stability.n_failed:,} resamples")
    key(ax, {"in the answer": ORANGE, "not in it": GREY})
    return titled(ax, "How often each is chosen" + top_of(len(shown), len(shares)))


def plot(result: Result, kind: str, ax: Axes | None = None, term: Feature | None = None) -> Axes:
    """`Result.plot`."""
    of_result: dict[str, Callable[..., Axes]] = {
        "score": plot_score,
        "path": plot_path,
        "coefficients": plot_coefficients,
    }
    of_result["curve"] = partial(plot_curve, term=term)
    if one_of("plot", kind, [*of_result, "inclusion", "average", *CURVE_PLOTS]) in of_result:
        return of_result[kind](result, ax)
    if kind == "average":
        if result.average is None:
            raise InputError("There is no average yet. Set result.average = pareback.average(result).")
        return plot_average(result.average, ax)
    if kind == "inclusion":
        if result.stability is None:
            raise InputError("There are no inclusion shares yet. Set result.stability = pareback.stability(result).")
        return plot_inclusion(result.stability, ax)
    if (check := result.assessment or result.validation) is None:
        raise InputError("There are no predictions to plot yet. Set result.assessment = pareback.assess(result).")
    return CURVE_PLOTS[kind](check, ax)
