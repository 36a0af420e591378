"""The stored figures are R's: rms::val.prob, ks.test, glm and survival::concordance(reverse = TRUE)."""

import math

import numpy as np
import pytest

from pareback.numerics.metrics.validation import BINARY, NUMERIC, binary_scores, concordance, numeric_scores

ROW = np.arange(120)
X = (ROW * 37 % 23) / 5 - 2
Y = ((ROW * 53 % 17) / 4 - 2.5 + X > 0) * 1.0
WEIGHTS = 1.0 + ROW % 3
TIME = 1 + np.round(ROW * 29 % 13 - X + 3)
STRATA, ENTRY = (ROW % 5 < 2) * 7, TIME - 1 - ROW * 7 % 6


def test_binary_measures_are_those_of_val_prob():
    found = binary_scores(BINARY, X, Y, None)
    assert found.pop("log_loss") == pytest.approx(np.log1p(np.exp(np.where(Y, -X, X))).mean())
    assert np.mean(1 / (1 + np.exp(-X - found.pop("calibration_in_the_large")))) == pytest.approx(Y.mean())
    assert list(found.values()) == pytest.approx(
        [0.871980676329, 0.743961352657, 0.580562659847, 0.160575472881, -0.787587592406, 1.396261678623]
    )


@pytest.mark.parametrize("scale", [1e-3, 1, -1, 500])
def test_calibration_is_found_however_poor(scale):
    found = binary_scores(["calibration_intercept", "calibration_slope"], scale * X, Y, WEIGHTS)
    assert list(found.values()) == pytest.approx([-0.683079459431, 1.241748807698 / scale])


def test_grouped_trials_score_as_their_rows_do():
    levels, level = np.unique(X, return_inverse=True)
    trials = np.bincount(level).astype(float)
    grouped = binary_scores(BINARY, levels, np.bincount(level, Y) / trials, trials)
    assert grouped == pytest.approx(binary_scores(BINARY, X, Y, None))


def test_what_is_undefined_is_nan():
    assert math.isnan(binary_scores(["auc"], X, np.ones(120), None)["auc"])
    for logit in (np.zeros(120), Y + X / 100):
        assert math.isnan(binary_scores(BINARY, logit, Y, None)["calibration_slope"])
    assert math.isnan(concordance(TIME, np.zeros(120), X))


def test_numeric_measures_count_weights_as_repeated_rows():
    x, y = (np.repeat(each, WEIGHTS.astype(int)) for each in (X, TIME))
    error = np.mean((y - x) ** 2)
    expected = [1 - error / y.var(), error**0.5, np.mean(y - x), *np.polyfit(x, y, 1)[::-1]]
    assert list(numeric_scores(NUMERIC, X, TIME, WEIGHTS).values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("strata", "entry", "expected"),
    [
        (None, None, [0.626848691695, 0.613396924829]),
        (STRATA, None, [0.621986851717, 0.605718758633]),
        (None, ENTRY, [0.547252747253, 0.540708287696]),
        (STRATA, ENTRY, [0.531914893617, 0.522483690587]),
    ],
)
def test_concordance_is_that_of_the_survival_package(strata, entry, expected):
    found = [concordance(TIME, ROW % 4 > 0, X, weights, strata, entry) for weights in (None, WEIGHTS)]
    assert found == pytest.approx(expected)
