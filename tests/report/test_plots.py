import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import pareback as pb
from benchmarks import workloads

X, y = workloads.regression(100, 6)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_the_score_plot_has_a_band_and_marks_the_choice(ax):
    result = pb.select(pb.CrossValidated(LinearRegression(), X, y), choose="1se")
    assert result.plot(ax=ax) is ax
    curve, choice = ax.lines
    assert curve.get_xydata().tolist() == [[size, result.best(size).score] for size in range(7)]
    assert choice.get_xydata().tolist() == [[len(result.selected), result.score]]
    assert len(ax.collections) == 1


def test_the_map_shows_who_is_in_at_each_step(ax):
    pb.select("3*x1*x2 - x3 + 4*x4").plot("path", ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x4", "x2", "x1", "x3"]
    assert ax.images[0].get_array().tolist() == [[1, 2, 1, 1, 0], [1, 2, 1, 0, 0], [1, 2, 0, 0, 0], [1, 0, 0, 0, 0]]


def test_the_coefficient_plot_draws_the_intervals(ax):
    result = pb.select(pb.Regression(X, y))
    result.plot("coefficients", ax)
    drawn = [tuple(segment[:, 0]) for segment in ax.collections[0].get_segments()]
    found = result.inference()
    assert drawn == [
        (found.low[row.name] * row.spread, found.high[row.name] * row.spread) for row in result.model.table[1:]
    ]


def test_ratios_are_drawn_per_standard_deviation(ax):
    columns, outcome = workloads.classification(300, 3)
    one, other = (pb.select(pb.Regression(scale * columns, outcome), size=3) for scale in (1, 1000))
    ratios = other.plot("coefficients", ax).lines[1].get_xdata()
    slopes = list(one.model.coefficients.values())[1:]
    assert ratios == pytest.approx(np.exp(slopes * columns.std(axis=0)), rel=0.01)
    assert ax.get_xscale() == "log"


def test_the_score_plot_leaves_the_worst_sizes_off_its_scale(ax):
    result = pb.select("1000a + 1000b + c + d + e + f - g - h")
    low, high = result.plot(ax=ax).get_ylim()
    assert result.best(1).score < low < result.best(4).score < result.score < high
    assert "off the scale" in ax.get_xlabel()


def test_the_inclusion_plot_is_sorted():
    found = pb.stability(pb.Regression(X, y), 20)
    assert [bar.get_width() for bar in found.plot().patches] == sorted(found.inclusion.values(), reverse=True)


@pytest.mark.parametrize(
    ("kind", "message"), [("inclusion", "stability"), ("coefficients", "Regression"), ("roc", "assess"), ("x", "no")]
)
def test_a_plot_that_has_nothing_to_show_says_why(kind, message):
    with pytest.raises(pb.InputError, match=message):
        pb.select("a + b").plot(kind)
