"""What every plot shares: its colours, its frame and labels, and its image for a page."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pareback.core.arrays import Feature
from pareback.core.text import shortened

BLUE, ORANGE, GREY, PALE = "#2166ac", "#d95f02", "#a9b4c0", "#f3f5f7"
#: The most features that a plot names.
MOST_LABELS = 30


def figure_size(rows: int = 0) -> tuple[float, float]:
    """Inches for a plot with this many named rows."""
    return 5.2, max(3.4, 1.3 + 0.19 * min(rows, MOST_LABELS))


def axes_for(ax: Axes | None, rows: int = 0) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(figsize=figure_size(rows), layout="constrained").add_subplot()


def name_rows(ax: Axes, features: Sequence[Feature], width: int = 24) -> None:
    labels = [shortened(feature, width) for feature in features]
    ax.set_yticks(range(len(labels)), labels, parse_math=False, usetex=False, fontsize=9)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def key(ax: Axes, colours: dict[str, str]) -> None:
    patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
    ax.legend(handles=patches, ncols=2, frameon=False, fontsize=9, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0)


def top_of(shown: int, total: int) -> str:
    return f" (top {shown} of {total:,})" if shown < total else ""


def titled(ax: Axes, title: str) -> Axes:
    key_above = ax.get_legend() is not None and not ax.get_legend_handles_labels()[0]
    ax.set_title(title, loc="left", fontsize=10.5, fontweight="bold", pad=22 if key_above else 8)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def picture(draw: Callable[[Any, Any], Any], subject: object, rows: int = 0) -> tuple[str, str]:
    """Draw a plot with room for `rows` names, and give its title and an SVG image that can stand inside a page."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pareback"}), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=figure_size(rows), layout="constrained")
        ax = draw(subject, figure.add_subplot())
        figure.savefig(buffer, format="svg", dpi=200, metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"]))
    return (ax.get_title("left"), f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}")
