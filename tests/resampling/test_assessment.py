import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score

import pareback as pb
from benchmarks import workloads
from pareback.engine.observations import Observations
from pareback.engine.problem import RowLayout
from pareback.resampling.outer_folds import outer_folds


def test_on_pure_noise_the_search_flatters_itself_and_assess_does_not():
    found = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((100, 200)), rng.permutation(100) % 2
        objective = pb.CrossValidated(LinearDiscriminantAnalysis(), X, y, scoring="roc_auc")
        found.append(pb.assess(objective, method="forward", size=10))
    assert min(each.search_score for each in found) > 0.7
    assert np.mean([each.score for each in found]) == pytest.approx(0.5, abs=0.1)


def test_it_equals_nested_cross_validation_by_hand():
    X, y = workloads.regression(120, 8)
    found = pb.assess(pb.Regression(X, y), outer=4, seed=7, repeats=1, size=2)
    outer, scores = KFold(4, shuffle=True, random_state=7), []
    for train, test in outer.split(X):
        chosen = list(pb.select(pb.Regression(X[train], y[train]), size=2).selected)
        scores.append(LinearRegression().fit(X[train][:, chosen], y[train]).score(X[test][:, chosen], y[test]))
    assert (found.score, found.spread) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert found.full_score == pytest.approx(cross_val_score(LinearRegression(), X, y, cv=outer).mean())
    assert found.search_score == pytest.approx(pb.select(pb.Regression(X, y), size=2).model.statistics["r2"])


def test_the_verdict_follows_the_evidence():
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((200, 100)), rng.standard_normal(200)
    assert "helped" in pb.assess(pb.Regression(X, X[:, 0] + noise), outer=10, method="forward", size=1).verdict
    assert "hurt" in pb.assess(pb.Regression(X[:, :5], X[:, :5].sum(axis=1) + noise), size=1).verdict
    assert "no clear difference" in pb.assess(pb.Regression(X[:, :3], X[:, :3].sum(axis=1) + noise)).verdict
    assert "could not be scored" in pb.assess(pb.Regression(X[:50], noise[:50]), method="forward", size=2).verdict


def test_each_family_has_its_metric():
    X, times, events = workloads.survival(200, 4)
    cox = pb.assess(pb.Regression(X, times, event=events))
    binomial = pb.assess(pb.Regression(*workloads.classification(200, 4)))
    poisson = pb.assess(pb.Regression(*workloads.counts(200, 4), family="poisson"))
    assert [(each.metric, each.maximize) for each in (cox, binomial, poisson)] == [
        ("concordance", True),
        ("auc", True),
        ("mean deviance", False),
    ]
    assert min(cox.score, binomial.score) > 0.65
    assert "stratified" in binomial.scheme


@pytest.mark.parametrize("strata", [None, np.arange(60) % 2])
def test_outer_folds_keep_groups_whole(strata):
    groups = np.arange(60) // 4
    folds = outer_folds(Observations(RowLayout(strata=strata, groups=groups), 60), 5, 0, None).splits
    assert all(not set(groups[train]) & set(groups[test]) for train, test in folds)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(60))


@pytest.mark.parametrize("size", [1, 4], ids=["rows", "groups"])
def test_outer_folds_share_out_each_stratum_of_a_survey(size):
    unit = np.random.default_rng(0).permutation(60).repeat(size)
    layout = RowLayout(groups=unit if size > 1 else None, drawn_within=unit // 5)
    folds = outer_folds(Observations(layout, len(unit)), None, 0, None)
    assert [np.bincount(unit[test] // 5).tolist() for _, test in folds.splits] == [[size] * 12] * 5
    assert all(len(set(unit[test])) == 12 and len(train) == 48 * size for train, test in folds.splits)


def test_outer_folds_of_a_survey_share_out_a_rare_class_too():
    events = (np.arange(100) % 20 == 0).astype(int)
    folds = outer_folds(Observations(RowLayout(events, drawn_within=np.arange(100) // 4), 100), None, 0, None)
    assert [events[test].sum() for _, test in folds.splits] == [1] * 5


def test_ordered_folds_learn_from_the_past_alone():
    moments = 100 - np.arange(60) // 4
    folds, scheme, _ = outer_folds(Observations(RowLayout(groups=moments, ordered=True), 60), 3, 0, None)
    assert scheme == "3 time-ordered folds"
    assert all(train.max() < test.min() and test.min() % 4 == 0 for train, test in folds)


def test_too_few_groups():
    with pytest.raises(pb.InputError, match="only 3 groups"):
        outer_folds(Observations(RowLayout(groups=np.arange(60) % 3), 60), 5, 0, None)
