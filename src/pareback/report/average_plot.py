"""The plot of an average: which features each model holds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import PercentFormatter

from pareback.core.errors import counted
from pareback.core.text import label, number
from pareback.report.axes import BLUE, MOST_LABELS, ORANGE, PALE, axes_for, key, name_rows, titled, top_of
from pareback.results.average import Average

#: The image has so many columns, however many models there are.
_COLUMNS = 800
#: A line parts a model from the next if it has this much weight.
_WIDE = 0.008


def plot_average(average: Average, ax: Axes | None = None) -> Axes:
    """A column for each model, as wide as its weight. The filled part of a feature's row is its summed weight."""
    models, importance = average.models, average.importance
    shown = sorted(importance, key=lambda name: -importance[name])[:MOST_LABELS]
    held = [set(model.features) for model in models]
    member = np.array([[name in each for each in held] for name in shown])
    is_selected = np.array([model.features == average.origin.selected for model in models])
    colours = np.array([to_rgb(each) for each in (PALE, BLUE, ORANGE)])[member * (1 + is_selected)]
    # A column of the image takes the mean colour of the models in it, by their weights.
    weights = np.array([model.weight for model in models])
    ends, edges = np.append(0.0, weights.cumsum()), np.linspace(0, 1, _COLUMNS + 1)
    totals = np.pad((colours * weights[:, None]).cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    image = np.diff(np.apply_along_axis(lambda total: np.interp(edges, ends, total), 1, totals), axis=1) * _COLUMNS
    ax, bottom = axes_for(ax, len(shown)), len(shown) - 0.5
    ax.imshow(image.clip(0, 1), aspect="auto", interpolation="nearest", extent=(0, 1, bottom, -0.5))
    ax.vlines(ends[1:-1][weights[:-1] >= _WIDE], -0.5, bottom, color="white", lw=0.6)
    ax.hlines(np.arange(len(shown) - 1) + 0.5, 0, 1, color="white", lw=1.5)
    name_rows(ax, shown)
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(len(shown)), [f"{importance[name]:.2f}" for name in shown], fontsize=9)
    right.set_ylabel("summed weight")
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    distance = f"within {number(average.within)} of the best {label(average.criterion)}"
    ax.set_xlabel(f"weight of the {counted(len(models), 'model')} {distance}")
    key(ax, {"in": BLUE} | ({"selected model": ORANGE} if is_selected.any() else {}))
    return titled(ax, "Features of each model" + top_of(len(shown), len(importance)))
