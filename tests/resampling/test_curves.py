"""Net benefit, and a Cox model's calibration at a time."""

import numpy as np
import pytest
from cohort import EARLY, LATE
from matplotlib.figure import Figure
from sklearn.model_selection import KFold
from sklearn.svm import LinearSVC

import pareback as pb
from pareback.numerics.metrics.validation import kaplan_meier, net_benefit

PLAIN, FULL = "Surv(stop, died) ~ a + b", "Surv(start, stop, died) ~ a + b + strata(site) + offset(exposure)"
# From R's survival: survfit of a coxph fit to EARLY for the rows of LATE, and survfit of each group, at time 100.
IN_R = {
    PLAIN: [
        (0.135717, 0.215845, 0.286027, 0.360560, 0.425743, 0.495770, 0.577694, 0.657539, 0.838637),
        (0.133333, 0.245791, 0.267008, 0.413314, 0.539583, 0.480973, 0.554506, 0.810924, 0.912332),
    ],
    FULL: [
        (0.134597, 0.285201, 0.427854, 0.551003, 0.688914, 0.873920),
        (0.195998, 0.320979, 0.517781, 0.536099, 0.633705, 0.951236),
    ],
}


def cox(formula=PLAIN, data=EARLY, **options):
    return pb.select(pb.Regression(data, formula=formula, **options), size=2)


def mean_risk(check):
    return sum(each.predicted * each.share for each in check.curves.risk_calibration)


def test_net_benefit_weighs_false_positives_by_the_odds_of_the_threshold():
    found = pb.assess(pb.Regression(EARLY, "ill", ["a", "b"], sampling_weights="w"), test=LATE, metrics="auc")
    assert [each.threshold for each in found.curves.net_benefit] == pytest.approx(np.arange(0.01, 0.995, 0.01))
    for threshold, *benefits in found.curves.net_benefit:
        worth = np.where(LATE.ill, 1, -threshold / (1 - threshold))
        expected = [np.average(worth * treated, weights=LATE.w) for treated in (found.predictions >= threshold, 1, 0)]
        assert benefits == pytest.approx(expected)


def test_a_risk_at_the_threshold_is_treated():
    assert net_benefit(np.array([0.5, 0.2]), np.array([1.0, 0.0]), None, np.array([0.2, 0.5]))[0].tolist() == [
        0.375,
        0.5,
    ]


def test_only_probabilities_of_two_classes_have_a_net_benefit():
    for objective in (
        pb.Regression(EARLY, "level", ["a"]),
        pb.CrossValidated(LinearSVC(), EARLY[["a"]], EARLY.ill, cv=2),
    ):
        result = pb.select(objective)
        result.assessment = pb.assess(result, 2, repeats=1)
        with pytest.raises(pb.InputError, match="no net benefit"):
            result.plot("net_benefit")


@pytest.mark.parametrize(("formula", "options"), [(PLAIN, {}), (FULL, {"weights": "w"})])
def test_risks_are_those_of_r(formula, options):
    curves = pb.assess(cox(formula, **options), test=LATE, horizon=100, metrics=[]).curves
    assert curves.horizon == 100
    assert np.transpose(curves.risk_calibration)[:2] == pytest.approx(np.array(IN_R[formula]), abs=1e-6)


def test_each_fold_predicts_from_its_own_baseline():
    formula, risks = f"{PLAIN} + strata(site)", []
    for train, test in KFold(3).split(EARLY):
        risks += list(1 - cox(formula, EARLY.iloc[train]).model.predict(EARLY.iloc[test], times=[150]))
    assert mean_risk(pb.assess(cox(formula), KFold(3), horizon=150)) == pytest.approx(np.mean(risks))


def test_strata_go_by_their_labels_and_a_new_one_has_no_risk():
    result, later = cox(f"{PLAIN} + strata(site)"), LATE.replace({"site": {"north": "zenith"}})
    found = pb.assess(result, test=later, horizon=100, metrics=[])
    assert found.n_test_rows == 300
    assert mean_risk(found) == pytest.approx(
        1 - result.model.predict(later.query("site != 'zenith'"), times=100).mean()
    )


@pytest.mark.parametrize(("scale", "expected"), [(1, 50), (1 / 365, 0.1)])
def test_the_usual_horizon_is_a_round_time_before_the_median_event(scale, expected):
    assert EARLY.query("died == 1").stop.median() == 58
    assert pb.validate(cox(data=EARLY.assign(stop=EARLY.stop * scale)), 2).curves.horizon == expected


@pytest.mark.parametrize("horizon", [0, 1e6, np.nan, "100", True, [100, 200]])
def test_a_horizon_outside_the_follow_up_is_refused(horizon):
    with pytest.raises(pb.InputError, match="between the first event, at 1, and the end of follow-up"):
        pb.assess(cox(), horizon=horizon)


def test_other_models_refuse_a_horizon():
    with pytest.raises(pb.InputError, match="Cox"):
        pb.validate(pb.Regression(EARLY, "ill", ["a"]), horizon=1)


def test_kaplan_meier_is_unknown_after_a_last_time_that_is_censored():
    time, entry, weights = np.array([1.0, 2.0]), np.zeros(2), np.ones(2)
    assert kaplan_meier(time, np.array([1.0, 0.0]), entry, weights, 2) == 0.5
    assert np.isnan(kaplan_meier(time, np.array([1.0, 0.0]), entry, weights, 3))
    assert kaplan_meier(time, np.ones(2), entry, weights, 3) == 0
    assert kaplan_meier(time, np.zeros(2), entry, weights, 2) == 1


@pytest.mark.parametrize(
    ("formula", "kind", "line", "words"),
    [("ill ~ a + b", "net_benefit", 0, "treat none"), (PLAIN, "risk_calibration", 1, "competing event")],
)
def test_the_curves_are_saved_plotted_and_reported(formula, kind, line, words, tmp_path):
    result = pb.select(pb.Regression(EARLY, formula=formula))
    result.assessment = pb.assess(result, test=LATE, metrics=[])
    result.save(tmp_path / "result.json")
    again = pb.load(tmp_path / "result.json")
    assert (again.assessment.curves, again.assessment.intervals) == (
        result.assessment.curves,
        result.assessment.intervals,
    )
    drawn = again.plot(kind, Figure().add_subplot()).lines[line].get_xydata().tolist()
    assert drawn == [list(each[:2]) for each in getattr(result.assessment.curves, kind)]
    again.report(tmp_path / "page.html")
    assert words in (tmp_path / "page.html").read_text(encoding="utf-8")
