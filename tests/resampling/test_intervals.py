"""The intervals of the metrics on test rows. Each is set beside a standard error that has a formula."""

import numpy as np
import pandas as pd
import pytest
from cohort import EARLY, LATE, cohort
from scipy.signal import lfilter
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import pareback as pb
from pareback.resampling.intervals import intervals, stretched

#: For a number, this metric is the mean residual.
MEAN = "calibration_in_the_large"


def half_width(found, name=MEAN):
    return np.ptp(found.intervals[name]) / 2


def error(values):
    return np.std(values, ddof=1) / np.sqrt(len(values))


def near(value):
    """200 resamples leave a width uncertain by 5%."""
    return pytest.approx(value, rel=0.15)


def visits(table, copies=5):
    """Each row several times over, which tells no more than the rows did."""
    return table.loc[table.index.repeat(copies)].rename_axis("patient_id").reset_index()


def linear(table, **options):
    return pb.select(pb.Regression(table, "level", ["a", "b"], **options), size=2)


def test_the_auc_has_about_delongs_interval():
    result = pb.select(pb.Regression(EARLY, "ill", ["a", "b"]))
    found = pb.assess(result, test=LATE)
    assert found.intervals["auc"] == pytest.approx((0.654819, 0.770639), abs=0.01)  # from pROC::ci.auc
    assert list(found.intervals) == list(found.metrics)
    assert all(low < found.metrics[name] < high for name, (low, high) in found.intervals.items())
    assert "{:.3g} to {:.3g}".format(*found.intervals["auc"]) in str(found)
    same, other = (pb.assess(result, seed=seed, test=LATE, metrics="auc").intervals["auc"] for seed in (0, 1))
    assert same == found.intervals["auc"] != other
    assert pb.assess(result, repeats=1).intervals == {}


def test_they_cover_the_truth():
    result, truth = linear(EARLY), cohort(100_000, 99)
    rmse = np.sqrt(np.mean((truth.level - result.model.predict(truth)) ** 2))
    found = [pb.assess(result, test=cohort(100, seed), metrics="rmse").intervals["rmse"] for seed in range(2, 62)]
    assert sum(low < rmse < high for low, high in found) >= 53
    assert np.mean(np.ptp(found, axis=1)) == near(2 * 1.98 * rmse / np.sqrt(200))


@pytest.mark.parametrize("options", [{}, {"groups": "patient_id"}, {"random": "patient_id"}])
def test_a_regression_draws_whole_groups(options):
    fitted = visits(EARLY).assign(level=lambda rows: rows.level + np.tile([-1, 0, 0, 0, 1], 400))
    result = linear(fitted, **options)
    found = pb.assess(result, test=visits(LATE))
    assert "300 groups" in found.intervals_note
    assert half_width(found) == near(1.97 * error(LATE.level - found.predictions[::5]))
    nameless = visits(LATE).drop(columns="patient_id")
    assert "groups and those of the test rows are unknown" in pb.assess(result, test=nameless).intervals_note
    assert pb.assess(result, test=nameless, test_groups=np.arange(1500) // 5).intervals == found.intervals


def test_an_estimator_needs_the_test_rows_groups():
    early, late = visits(EARLY), visits(LATE)
    objective = pb.CrossValidated(
        LinearRegression(), early[["a"]], early.level, groups=early.patient_id, cv=GroupKFold(2)
    )
    result, test = pb.select(objective), (late[["a"]], late.level)
    assert pb.assess(result, test=test).intervals == {}
    found = pb.assess(result, test=test, test_groups=late.patient_id)
    assert half_width(found) == near(1.97 * error(LATE.level - found.predictions[::5]))
    for options, message in [({"test": test}, "each of the 1,500 test rows"), ({}, "labels the rows of `test`")]:
        with pytest.raises(pb.InputError, match=message):
            pb.assess(result, test_groups=[1, 2], **options)


def test_frequency_weights_count_as_rows():
    found = pb.assess(linear(EARLY.assign(n=2), frequency_weights="n"), test=LATE.assign(n=10**6))
    assert half_width(found) == near(1.97 * error(LATE.level - found.predictions) / 1000)


def test_a_survey_draws_units_within_strata():
    def survey(table):
        return table.assign(region=table.index // 10, unit=table.index // 5 % 2, level=table.level + table.index // 10)

    found = pb.assess(linear(survey(EARLY), sampling_strata="region", groups="unit"), test=survey(LATE))
    first, second = np.reshape(survey(LATE).level - found.predictions, (30, 2, 5)).mean(axis=2).T
    assert "60 groups within 30 strata" in found.intervals_note
    assert half_width(found) == near(2.04 * np.linalg.norm(first - second) / 60)


def test_rows_in_time_order_are_drawn_in_runs():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(4000, 1)), lfilter([1], [1, -0.5], rng.normal(size=4000))
    y = X[:, 0] + noise
    objective = pb.CrossValidated(LinearRegression(), X[:500], y[:500], cv=TimeSeriesSplit(2))
    found = pb.assess(objective, test=(X[500:], y[500:]))
    assert half_width(found) == near(1.97 / (1 - 0.5) / np.sqrt(3500))


def test_matched_sets_are_drawn_whole_and_a_copy_is_another_set():
    def pairs(table):
        case = (table.level.to_numpy().reshape(-1, 2).argsort(axis=1)).ravel()
        return table.assign(pair=table.index // 2, case=case)

    found = pb.assess(pb.Regression(pairs(EARLY), "case", ["a", "b"], strata="pair"), test=pairs(LATE), metrics=[])
    assert half_width(found, "concordance") == near(1.98 * np.sqrt(found.score * (1 - found.score) / 150))
    assert found.curves.horizon is None


def test_a_large_table_is_resampled_in_part_but_not_for_a_total():
    def total(model, X, y):
        return float(np.sum(y - model.predict(X)))

    late = cohort(20_000, 3)
    objective = pb.CrossValidated(LinearRegression(), EARLY[["a"]], EARLY.level, scoring=total, cv=2)
    found = pb.assess(objective, test=(late[["a"]], late.level), size=1, metrics=MEAN)
    expected = 1.97 * error(late.level - found.predictions)
    assert half_width(found) == near(expected)
    assert half_width(found, "total") == pytest.approx(20_000 * expected, rel=0.3)


def test_no_resample_predicts_again():
    class Counting(LogisticRegression):
        def predict(self, X):
            sizes.append(len(X))
            return super().predict(X)

    sizes = []
    result = pb.select(pb.CrossValidated(Counting(), EARLY[["a"]], EARLY.ill, cv=2, scoring="accuracy"), size=1)
    found = pb.assess(result, test=(LATE[["a"]], LATE.ill), metrics="accuracy")
    assert half_width(found, "accuracy") == near(1.97 * np.sqrt(found.score * (1 - found.score) / 300))
    assert sizes.count(300) <= 3


def test_nothing_is_claimed_from_perfect_predictions_or_a_few_groups():
    result = pb.select(pb.Regression(EARLY, "ill", ["a"]))
    parted = pd.DataFrame({"a": np.linspace(-1, 1, 20), "ill": np.arange(20) // 10})
    assert list(pb.assess(result, test=parted, metrics=["auc", "brier", "calibration_slope"]).intervals) == ["brier"]
    problem = pb.Regression(EARLY, "ill", ["a"]).prepare()
    sample = problem.outside(parted)
    assert intervals(sample, problem.predictor(np.arange(1))(sample), {"auc": 1 - 1e-15}, 0)[0] == {}
    few = pb.assess(result, test=LATE, test_groups=LATE.site)
    assert (few.intervals, "3 groups are too few" in few.intervals_note) == ({}, True)


def test_an_interval_leans_away_from_its_bounds():
    sides = np.array([-0.1, 0.1])
    assert stretched(0.95, 0.1, 0, 1) == pytest.approx(expit(logit(0.95) + sides / (0.95 * 0.05)))
    assert stretched(0.05, 0.1, 0, np.inf) == pytest.approx(0.05 * np.exp(sides / 0.05))
    assert stretched(0.95, 0.1, -np.inf, 1) == pytest.approx(1 - 0.05 * np.exp(-sides / 0.05))
    assert stretched(2, 0.1, -np.inf, np.inf) == pytest.approx(2 + sides)
