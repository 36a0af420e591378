"""Calibration in the large: the intercept when the slope is held at 1."""

import numpy as np
import pytest
from cohort import EARLY, LATE
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold

import pareback as pb

NAME = "calibration_in_the_large"


# From R's glm(y ~ 1, offset = lp) and MASS::glm.nb on LATE, with the lp of a fit to EARLY.
@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("ill ~ a + b", {}, 0.680172887),
        ("ill ~ a + b", {"sampling_weights": "w"}, 0.721453766),
        ("ill ~ a + b", {"link": "probit"}, 0.396831281),
        ("ill ~ a + b", {"link": "cloglog"}, 0.494877188),
        ("level ~ a + b + offset(exposure)", {"weights": "w"}, 0.363538488),
        ("visits ~ a + b + offset(exposure)", {"family": "poisson"}, 0.284661592),
        ("visits ~ a + b + offset(exposure)", {"family": "negative-binomial"}, 0.247556878),
        ("cost ~ a + b + offset(exposure)", {"family": "gamma"}, 0.194688877),
    ],
)
@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
def test_it_is_the_intercept_that_r_fits(formula, options, expected):
    problem = pb.Regression(EARLY, formula=formula, **options).prepare()
    found = problem.predictor(np.arange(2))(problem.outside(LATE)).scores([NAME])
    assert found[NAME] == pytest.approx(expected, abs=1e-6)


def test_estimators_have_it_too():
    def on_later_rows(estimator, target):
        objective = pb.CrossValidated(estimator, EARLY[["a", "b"]], EARLY[target])
        return pb.assess(objective, test=(LATE[["a", "b"]], LATE[target]), size=2, metrics=NAME).metrics[NAME]

    assert on_later_rows(LogisticRegression(C=1e9), "ill") == pytest.approx(0.680172887, abs=1e-4)
    predicted = LinearRegression().fit(EARLY[["a", "b"]], EARLY.level).predict(LATE[["a", "b"]])
    assert on_later_rows(LinearRegression(), "level") == pytest.approx((LATE.level - predicted).mean())


@pytest.mark.parametrize("rows", [{"test": LATE}, {"outer": KFold(3)}])
def test_ordered_classes_shift_all_their_thresholds_alike(rows):
    found = pb.assess(pb.Regression(EARLY, "grade", ["a", "b"], family="ordinal"), metrics=NAME, **rows)
    grades, cuts = rows.get("test", EARLY).grade, logit(found.predictions.cumsum(axis=1)[:, :-1])

    def loss(shift):
        chances = np.diff(expit(cuts - shift), prepend=0, append=1)
        return -np.log(chances[np.arange(len(grades)), grades]).sum()

    assert found.metrics[NAME] == pytest.approx(minimize_scalar(loss, (-1, 1)).x, abs=1e-6)


def test_a_model_of_no_features_has_it_but_no_slope():
    found = pb.assess(pb.Regression(EARLY, "level", ["a", "b"]), test=LATE, size=0).metrics
    assert found[NAME] == pytest.approx(LATE.level.mean() - EARLY.level.mean())
    assert np.isnan(found["calibration_slope"])


def test_validate_takes_the_mean_over_the_resamples_models():
    found, misses = pb.validate(pb.Regression(EARLY, "level", ["a", "b"]), 4, seed=2, size=2), []
    for index in range(4):
        drawn = EARLY.iloc[np.random.default_rng([2, index]).integers(400, size=400)]
        misses.append(EARLY.level - LinearRegression().fit(drawn[["a", "b"]], drawn.level).predict(EARLY[["a", "b"]]))
    assert (found.apparent[NAME], found.corrected[NAME]) == pytest.approx((0, np.mean(misses)), abs=1e-9)


def test_log_loss_is_shown_in_place_of_mean_deviance():
    result = pb.select(pb.Regression(EARLY, "ill", ["a", "b"]))
    for check in (held_out := pb.assess(result, repeats=1), pb.validate(result, 3)):
        assert "log loss" in str(check)
        assert "calibration in the large" in str(check)
        assert "deviance" not in str(check)
    assert held_out.metrics["deviance"] == pytest.approx(2 * held_out.metrics["log_loss"])
    assert "mean deviance" in str(pb.assess(result, repeats=1, metrics="deviance"))
