"""Shadows are as lucky as real noise, whatever the table, so that the recursive search keeps little of it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from scipy import signal, sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, LeaveOneOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pareback as pb
from pareback.objectives.cross_validated.importance.shadows import Clusters, hidden_groups, with_shadows
from pareback.objectives.cross_validated.importance.verdict import Noise

LIGHT = {"n_estimators": 20, "learning_rate": 0.2, "num_leaves": 8, "verbose": -1, "n_jobs": 1}


def selected(model, X, y, **options):
    return set(pb.select(pb.CrossValidated(model, X, y, **options), "recursive").selected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("positions", [[1], [0, 1, 2]])
def test_a_shadow_takes_the_place_of_its_column(container, positions):
    values, donors = np.arange(12.0).reshape(4, 3), np.array([3, 2, 0, 1])
    learner = pb.CrossValidated(Ridge(), container(pd.DataFrame(values, columns=list("abc"))), donors, cv=2)
    learner = learner.prepare().learner
    X = with_shadows(learner, np.array(positions), donors).table(np.arange(3), np.arange(4))
    assert type(X) is type(learner.table(np.arange(3), np.arange(4)))
    expected = np.where(np.isin(range(3), positions), values[donors], values)
    np.testing.assert_array_equal(X.toarray() if sparse.issparse(X) else X, expected)


@pytest.mark.parametrize("count", [2, 7, 50])
def test_a_group_takes_all_its_rows_from_one_other(count):
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.arange(count).repeat(rng.integers(1, 9, count)))
    pairs = np.unique([codes, codes[Clusters(codes, ordered=False).donors(rng)]], axis=1)
    assert pairs[0].tolist() == sorted(pairs[1]) == list(range(count))
    assert (pairs[0] != pairs[1]).all()


def test_rows_in_time_order_move_in_stretches():
    donors = Clusters(np.arange(400), ordered=True).donors(np.random.default_rng(0))
    assert sorted(donors) == list(range(400))
    assert 0 < np.count_nonzero(np.diff(donors) != 1) < 8


def test_the_tail_gives_the_chance_of_a_new_shadow():
    rng = np.random.default_rng(0)
    chances = [Noise(rng.exponential(size=(2, 50))).chances(rng.exponential(size=500)) for _ in range(400)]
    assert np.mean(np.array(chances) < 0.002) == pytest.approx(0.002, rel=0.25)


def test_a_coin_flip_keeps_next_to_nothing():
    rng = np.random.default_rng(0)
    tables = ((rng.normal(size=(200, 100)), rng.integers(2, size=200)) for _ in range(10))
    assert sum(len(selected(LogisticRegression(), X, y, scoring="roc_auc")) for X, y in tables) <= 4


def test_near_copies_of_noise_do_not_vouch_for_each_other():
    for rng in map(np.random.default_rng, (0, 1, 4)):  # Their coefficients are large, and cancel.
        noise = rng.normal(size=(400, 10)).repeat(3, axis=1) + 0.1 * rng.normal(size=(400, 30))
        y = rng.normal(size=400)
        assert selected(Ridge(), noise, y) == set()
        X = rng.normal(size=(400, 2))
        assert selected(Ridge(), np.hstack([X, noise]), y + 0.5 * X.sum(axis=1)) == {0, 1}


@pytest.mark.parametrize("kind", ["groups", "time"])
def test_noise_with_few_independent_values_leaves_and_a_weaker_signal_stays(kind):
    rng, groups, extra = np.random.default_rng(0), np.arange(800) // 20, 0
    options = {"groups": groups, "cv": GroupKFold(5)} if kind == "groups" else {"cv": TimeSeriesSplit(5)}
    for _ in range(8):
        X, slow = rng.normal(size=(800, 10)), signal.lfilter([0.25], [1, -0.97], rng.normal(size=(11, 800))).T
        slow = slow[::20][rng.permutation(40)][groups] if kind == "groups" else slow
        y = X[:, 0] + 0.5 * X[:, 1] + slow[:, -1] + rng.normal(size=800)
        found = selected(Ridge(), np.hstack([X, slow[:, :-1]]), y, **options)
        assert {0, 1} <= found
        extra += len(found) - 2
    assert extra <= 5


@pytest.mark.parametrize("encoded", [False, True])
def test_a_category_of_many_levels_is_not_kept_for_its_luck(encoded):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 6)), index=[7] * 1000).add_prefix("x")
    X = X.assign(town=pd.Categorical(rng.integers(10, size=1000)), street=pd.Categorical(rng.integers(60, size=1000)))
    y = (X.x0 + 0.3 * X.x1).to_numpy() + X.town.cat.codes.to_numpy() % 2 + rng.normal(size=1000)
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((encoder, ["town", "street"]), remainder="passthrough"), Ridge()
    model = make_pipeline(*steps) if encoded else LGBMRegressor(**LIGHT)
    assert selected(model, X, y, cv=3) == {"x0", "x1", "town"}


def test_a_heavy_tail_does_not_cost_the_signals():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1500, 12))
    assert {0, 1, 2} <= selected(LGBMRegressor(**LIGHT), X, np.exp(0.6 * X[:, :3].sum(axis=1) + rng.normal(size=1500)))


@pytest.mark.parametrize("cv", [LeaveOneOut(), [(np.arange(30), np.arange(30, 40))]], ids=["many", "one"])
def test_any_number_of_folds(cv):
    X = np.random.default_rng(0).normal(size=(40, 7))
    y = X[:, 0] - X[:, 1] + 0.2 * X[:, 6]
    assert selected(Ridge(), X[:, :6], y, cv=cv, scoring="neg_mean_squared_error") == {0, 1}


def test_what_rows_of_no_weight_hold_does_not_matter():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(600, 12)), rng.random(600) > 0.2
    y = X[:, 0] + 0.4 * X[:, 1] + rng.normal(size=600)
    X[~weights, 1:8] = -999
    assert selected(Ridge(), X, y, sample_weight=weights) == {0, 1}


@pytest.mark.parametrize(("model", "count"), [(Ridge(), 3), (LGBMRegressor(**LIGHT), 2)], ids=["linear", "trees"])
def test_a_curve_of_a_column_is_its_copy_only_to_trees(model, count):
    rng = np.random.default_rng(0)
    x, other = rng.uniform(0, 3, 600), rng.normal(size=600)
    curve = np.exp(2 * x) / 100
    y = x - 0.3 * curve + 2 * other + rng.normal(size=600)
    assert len(selected(model, np.column_stack([x, curve, other, rng.normal(size=(600, 7))]), y)) == count


@pytest.mark.parametrize("container", [np.asarray, pl.DataFrame])
def test_folds_that_come_as_a_list_give_the_answer_of_their_groups(container):
    rng, groups = np.random.default_rng(0), np.arange(600) // 20
    X = np.hstack([rng.normal(size=(600, 4)), rng.normal(size=(30, 15))[groups]])
    y = X[:, 0] + X[:, 1] + rng.normal(size=30)[groups] + rng.normal(size=600)
    X, cv = container(X), GroupKFold(5)
    listed = selected(Ridge(), X, y, cv=list(cv.split(X, y, groups)))
    assert listed == selected(Ridge(), X, y, cv=cv, groups=groups)
    assert len(listed) == 2


def test_neither_a_common_value_nor_the_number_of_the_fold_shows_groups():
    rng, blocks = np.random.default_rng(0), np.arange(200) % 5
    X = np.column_stack([blocks, rng.integers(20, size=200), rng.normal(size=200), np.ones(200)])
    assert hidden_groups(X, blocks) is None
    np.testing.assert_array_equal(hidden_groups(np.c_[X, np.arange(200) % 40], blocks), np.arange(200) % 40)


def test_the_units_of_several_targets_do_not_matter():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 25))
    y = X[:, :2] + 0.5 * rng.normal(size=(500, 2))
    assert selected(Ridge(), X, y * [1000, 1]) == selected(Ridge(), X, y) == {0, 1}
