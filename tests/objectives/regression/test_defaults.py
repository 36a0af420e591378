"""What is chosen for a user who gave no option, and what is said to one who did."""

import numpy as np
import pandas as pd
import pytest

import pareback as pb
from pareback.objectives.regression.backends.likelihood.submodel import Submodel
from pareback.objectives.regression.criteria import Penalties


@pytest.fixture
def wide():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(50, 120))
    return X, 2 * X[:, 3] - 2 * X[:, 70] + rng.normal(size=50)


@pytest.fixture
def separated():
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.normal(size=(70, 45))).add_prefix("v")
    return X.assign(y=2 * X.v5 + rng.logistic(size=70) > 0)


def said(result):
    return " ".join(notice.text for notice in result.notices)


@pytest.mark.parametrize("method", [None, "forward", "stepwise"])
def test_wide_data_is_searched_by_extended_bic(wide, method):
    result = pb.select(pb.Regression(*wide), method)
    assert (result.selected, result.criterion, result.start) == ((3, 70), "ebic", ())
    assert "too many coefficients" in said(result)


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"groups": "site"}])
def test_nearly_wide_data_is_searched_as_wide_data_is(tmp_path, options):
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(120, 100))).add_prefix("v").assign(site=np.arange(120) // 2)
    table.assign(y=table["v7"] + rng.normal(size=120)).to_csv(path := tmp_path / "rows.csv", index=False)
    result = pb.select(pb.Regression(path, "y", **options))
    assert (result.selected, result.start) == (("v7",), ())
    assert "under two rows" in said(result)
    assert "under ten" not in said(result)
    assert sum(pb.stability(result, 2, subsample=0.9).inclusion.values()) < 3
    assert len(pb.select(pb.Regression(path, "y", **options), "backward").start) >= 100


def test_streamed_rows_all_count_towards_ten_for_each_coefficient(tmp_path):
    table = pd.DataFrame(np.random.default_rng(4).normal(size=(400, 20))).add_prefix("v")
    table.to_csv(tmp_path / "rows.csv", index=False)
    assert "under ten" not in said(pb.select(pb.Regression(tmp_path / "rows.csv", "v0", stream=True)))


def test_a_criterion_that_was_given_is_followed_with_a_warning(wide):
    with pytest.warns(pb.SelectionWarning) as caught:
        assert pb.select(pb.Regression(*wide, criterion="aic"), "forward").criterion == "aic"
    assert any("arbitrary. Use criterion='ebic'" in str(each.message) for each in caught)
    assert "arbitrary" not in said(pb.select(pb.Regression(*wide, criterion="aic"), "forward", size=3))


def test_the_order_of_columns_does_not_choose_under_separation(separated):
    one, other = (pb.select(pb.Regression(data, "y")) for data in (separated, separated.iloc[:, ::-1]))
    assert (one.selected, other.selected, one.criterion) == (("v5",), ("v5",), "ebic")
    assert "separates the outcomes" in said(one)


def test_a_backward_search_from_a_separated_model_is_warned_of(separated):
    with pytest.warns(pb.SelectionWarning) as caught:
        assert pb.select(pb.Regression(separated, "y"), "backward").criterion == "aic"
    assert any("arbitrary" in str(each.message) for each in caught)


def test_looking_for_separation_costs_no_fit(frame, monkeypatch):
    fits, fit = [], Submodel.__init__
    monkeypatch.setattr(Submodel, "__init__", lambda *given, **named: fits.append(1) or fit(*given, **named))
    objective = pb.Regression(frame, "ill", ["a", "b", "noise"])
    pb.select(objective, "backward")
    asked = len(fits)
    pb.select(objective)
    assert len(fits) == 2 * asked


def test_the_least_penalty_is_that_of_any_higher_rank():
    penalties, ranks = Penalties(12, 9), np.arange(1, 11)
    charged = penalties.of("ebic", ranks)
    assert charged[-1] < charged[-2]
    assert penalties.least("ebic", ranks) == pytest.approx([charged[at:].min() for at in range(10)])


def test_indicators_are_used_once_dropping_would_lose_over_half_the_rows(frame):
    def select(n_gaps, **options):
        return pb.select(pb.Regression(frame.assign(b=frame["b"][n_gaps:]), "y", ["a", "b"], **options))

    assert (select(150).n_rows, select(151).n_rows) == (150, 300)
    assert "would lose 151 of 300" in said(select(151))
    with pytest.warns(pb.SelectionWarning, match="Dropped 151"):
        assert select(151, missing="drop").n_rows == 149


def test_dropped_rows_are_named_when_they_leave_one_class(frame):
    data = frame.assign(b=frame["b"].where(frame["ill"] == "no"))
    with pytest.raises(pb.InputError, match=r"one class only.*missing values in b"):
        pb.select(pb.Regression(data, "ill", ["a", "b"], missing="drop"))


@pytest.mark.parametrize(("target", "family"), [("ill", None), ("vote", None), ("visits", "negative-binomial")])
def test_survey_weights_are_not_taken_for_counts(frame, target, family):
    with pytest.raises(pb.InputError, match="sampling_weights"):
        pb.Regression(frame, target, ["a"], family=family, weights=frame["size"] * 1000).prepare()
    for weights in (frame["size"], frame["copies"] * 1000):
        assert pb.Regression(frame, target, ["a"], family=family, weights=weights).prepare().n_rows == 300


def test_survey_weights_put_a_cox_model_on_robust_tests(study):
    given, meant = (
        pb.select(pb.Regression(study, "time", ["a", "b", "noise", "side"], event="died", **{option: "pw"}))
        for option in ("weights", "sampling_weights")
    )
    assert given.selected == meant.selected == ("a", "b")
    errors = [each.model.summary()["standard_error"].to_numpy() for each in (given, meant)]
    assert errors[0] * (300 / 299) ** 0.5 == pytest.approx(errors[1])  # A survey's have that factor.
    assert given.settings["objective"]["test"] == "wald"


@pytest.mark.parametrize(("options", "test"), [({"family": "gamma"}, "f"), ({"event": "died"}, "wald")])
def test_a_search_that_counts_survey_weights_is_warned_of(study, options, test):
    with pytest.warns(pb.SelectionWarning, match="noise would look significant"):
        pb.select(pb.Regression(study, "time", ["a"], weights="pw", criterion="aic", **options))
    assert "survey's" not in said(
        pb.select(pb.Regression(study, "time", ["a"], weights="pw", criterion="pvalue", test=test, **options))
    )


def test_a_problem_whose_array_has_changed_is_not_reopened(wide):
    problem = pb.Regression(*wide).prepare()
    assert problem.reopened() is problem
    wide[0][:] += 1
    with pytest.raises(pb.InputError, match="has changed"):
        problem.reopened()
