import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from released.calls import Shrunk
from scipy.stats import chi2
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

import pareback as pb

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 7)), columns=list("abcdefg"))
Y = X.a + 3 * X.b + 2 * X.c + rng.normal(size=200)
DATA = X.assign(y=Y)


def moved(result, feature):
    return [name for name in result.features if (name in result.selected) != (name == feature)]


def true_changes(result, model):
    scores = {name: cross_val_score(model, X[moved(result, name)], Y, cv=3).mean() for name in result.features}
    return pd.Series(scores) - result.score


@pytest.mark.parametrize("method", ["backward", "forward", "stepwise", "exhaustive", "beam"])
def test_a_regression_has_each_move_and_its_test(method):
    result = pb.select(pb.Regression(DATA, "y", criterion="bic"), method, keep=["g"])
    ranking = result.ranking()
    answer = sm.OLS(Y, sm.add_constant(X[list(result.selected)])).fit()
    assert list(ranking.index[:4]) == ["b", "c", "a", "g"]
    assert list(ranking["rank"]) == list(range(1, 8))
    assert list(ranking.selected) == [True] * 4 + [False] * 3
    for name, row in ranking.iterrows():
        other = sm.OLS(Y, sm.add_constant(X[moved(result, name)])).fit()
        assert (row.change, row.basis) == (pytest.approx(other.bic - answer.bic), "exact")
        assert row.pvalue == pytest.approx((answer if row.selected else other).pvalues[name], rel=1e-6, abs=0)


def test_pruned_moves_of_a_likelihood_are_scored_and_tested():
    event = (Y + 4 * rng.normal(size=200) > 0) * 1
    result = pb.select(pb.Regression(X.assign(y=event), "y"), "forward")
    answer = sm.Logit(event, sm.add_constant(X[list(result.selected)])).fit(disp=0)
    for name, row in result.ranking().iterrows():
        other = sm.Logit(event, sm.add_constant(X[moved(result, name)])).fit(disp=0)
        assert row.change == pytest.approx(other.aic - answer.aic, abs=1e-6)
        assert row.pvalue == pytest.approx(chi2.sf(2 * abs(other.llf - answer.llf), 1), rel=1e-5)


@pytest.mark.parametrize("options", [{"criterion": "pvalue"}, {"groups": np.arange(200) // 4}])
def test_a_search_by_tests_is_ranked_by_them(options):
    ranking = pb.select(pb.Regression(DATA, "y", **options)).ranking()
    assert list(ranking.index[:3]) == ["b", "c", "a"]
    assert list(ranking.pvalue < 0.05) == list(ranking.selected)
    assert ranking.pvalue.notna().all()


def test_groups_share_a_row_and_an_interaction_holds_its_parts():
    data = DATA.assign(y=Y + 2 * X.a * X.b)
    objective = pb.Regression(data, formula="y ~ a * b + c + d * e + f", criterion="bic")
    ranking = pb.select(objective, feature_groups={"pair": ["c", "f"]}).ranking()
    assert ranking.loc["c"].equals(ranking.loc["f"])
    assert ranking.pvalue["c"] < 1e-10
    assert list(ranking.index[ranking.basis != "exact"].sort_values()) == ["a", "b", "d:e"]


@pytest.mark.parametrize("model", [Ridge(), Shrunk()])
def test_those_that_left_last_rank_first(model):
    result = pb.select(pb.CrossValidated(model, X, Y, cv=3), size=2)
    ranking = result.ranking()
    assert list(ranking.index[2:]) == [step.feature for step in result.steps[::-1]]
    assert ranking.step.tolist() == [pd.NA, pd.NA, 5, 4, 3, 2, 1]
    assert ranking.change.to_dict() == pytest.approx(true_changes(result, model).to_dict())
    assert "pvalue" not in ranking


@pytest.mark.parametrize("options", [{"method": "recursive"}, {"lazy": True}])
def test_costly_refits_are_made_only_on_request_and_told_from_guesses(options, capsys, tmp_path):
    result = pb.select(pb.CrossValidated(Shrunk(), X, Y, cv=3), size=3, **options)
    truth, _ = true_changes(result, Shrunk()), result.drops
    capsys.readouterr()
    ranking = result.ranking()
    result.save(tmp_path / "result.json")
    assert not capsys.readouterr().out
    exact, bound = ranking.change[ranking.basis == "exact"], ranking.change[ranking.basis == "bound"]
    assert exact.to_dict() == pytest.approx(truth[exact.index].to_dict())
    assert (bound >= truth[bound.index]).all()
    assert set(ranking.basis) - {"exact"}
    assert ranking.change.isna().equals(ranking.basis == "unknown")
    assert pb.load(tmp_path / "result.json").ranking().equals(ranking)
    refitted = result.ranking(refit=True)
    assert set(refitted.basis) == {"exact"}
    assert refitted.change.to_dict() == pytest.approx(truth.to_dict())
    assert pickle.loads(pickle.dumps(result)).ranking().equals(refitted)


def test_saving_makes_no_fits_that_would_rival_the_search(capsys, tmp_path):
    result = pb.select(
        pb.CrossValidated(Shrunk(), np.column_stack([X, rng.normal(size=(200, 20))]), Y, cv=2), "forward", size=1
    )
    capsys.readouterr()
    result.save(tmp_path / "result.json")
    assert not capsys.readouterr().out
    others = result.ranking()[1:]
    assert (set(others["rank"][others.basis == "unknown"]), "exact" in set(others.basis)) == (
        {others["rank"].max()},
        False,
    )


def test_a_function_is_never_called_again():
    calls, worth = [], {"a": 3, "b": -1, "c": 2, "d": -2}
    result = pb.select(pb.Function(lambda subset: calls.append(subset) or sum(map(worth.get, subset)), list(worth)))
    calls.clear()
    ranking = pickle.loads(pickle.dumps(result)).ranking()
    assert ranking.change.to_dict() == {"a": -3, "c": -2, "b": -1, "d": -2}
    assert list(ranking.basis) == ["exact", "exact", "exact", "estimate"]
    with pytest.raises(pb.InputError, match="never called"):
        result.ranking(refit=True)
    assert not calls


def test_a_saved_regression_ranks_as_it_did(tmp_path):
    result = pb.select(pb.Regression(X.to_numpy(), Y.to_numpy()))
    result.save(tmp_path / "result.json")
    loaded = pb.load(tmp_path / "result.json")
    assert loaded.ranking().equals(result.ranking())
    with pytest.raises(pb.InputError, match="no rows"):
        loaded.ranking(refit=True)


def test_results_of_earlier_releases_have_a_row_for_every_feature():
    paths = list(Path(__file__).parents[1].glob("released/*/*.json"))
    assert paths
    for result in map(pb.load, paths):
        ranking = result.ranking()
        assert set(ranking.index) == set(result.features)
        assert set(ranking.index[: len(result.selected)]) == set(result.selected)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_selector_ranks_as_rfe_does(direction):
    selector = pb.SequentialFeatureSelector(Shrunk(), n_features_to_select=2, direction=direction, cv=3)
    assert not hasattr(selector, "ranking_")
    ranking = selector.fit(X, Y).ranking_
    assert list(ranking[:3]) == [2, 1, 1]
    assert sorted(ranking[3:]) == [3, 4, 5, 6]


def test_the_selector_keeps_one_of_nothing_but_noise_and_warns():
    with pytest.warns(pb.SelectionWarning, match="must keep one"):
        selector = pb.SequentialFeatureSelector(Ridge(), method="recursive").fit(X[list("defg")], Y)
    assert selector.result_.selected == ()
    assert list(selector.get_feature_names_out()) == [selector.result_.ranking().index[0]]
    assert sorted(selector.ranking_) == [1, 2, 3, 4]


@pytest.mark.parametrize("method", ["backward", "forward"])
@pytest.mark.parametrize("test", ["wald", "score"])
def test_a_search_by_tests_has_every_change(test, method):
    result = pb.select(pb.Regression(X.assign(y=Y > 0), "y", criterion="pvalue", test=test), method)
    ranking = result.ranking()
    aic = {name: sm.Logit(Y > 0, sm.add_constant(X[moved(result, name)])).fit(disp=0).aic for name in ranking.index}
    np.testing.assert_allclose(ranking["change"], pd.Series(aic) - result.score, atol=1e-5)
    assert set(ranking["basis"]) == {"exact"}
    assert "p ignores selection" in str(ranking)


def test_a_repeating_id_leaves_no_change_unknown():
    ranking = pb.select(pb.Regression(DATA.assign(pid=np.arange(200) // 5), "y")).ranking()
    assert set(ranking["basis"]) == {"exact"}
    assert (ranking["change"][ranking["selected"]] > 0).all()
