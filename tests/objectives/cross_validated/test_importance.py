"""Estimates from a model's own terms equal those of permuting each column and predicting."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import ensemble, linear_model
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import pareback as pb
from pareback.objectives.cross_validated.estimators import Unsupported
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.importance import fold, permutation
from pareback.objectives.cross_validated.importance.permutation import permuted
from pareback.objectives.cross_validated.importance.sums import permuted_responses

TRAIN, TEST = 400, 60
#: The last two columns move together.
OWNERS = np.array([0, 1, 2, 3, 4, 5, 5])
LIGHT = {
    "n_estimators": 8,
    "num_leaves": 10,
    "min_child_samples": 5,
    "min_data_per_group": 5,
    "verbose": -1,
    "n_jobs": 1,
}
XG = {"n_estimators": 6, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
CAT = {"iterations": 10, "depth": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def table(kind, target):
    rng = np.random.default_rng(0)
    n = TRAIN + 2 * TEST
    X = pd.DataFrame(rng.normal(size=(n, 7)).round(1), columns=list("abcdefg"))
    X["b"], X["d"] = rng.integers(40, size=n), rng.integers(2, size=n)
    signal = X.a * X.c + np.sin(X.b) + X.d + X.e + X.f - X.g
    y = {"two": signal > 0.5, "three": np.digitize(signal, [-0.5, 1.5]), "count": np.exp(signal / 3), "value": signal}
    if kind == "counts":
        return sparse.csr_matrix(X.clip(0, 3).round().to_numpy()), np.asarray(y[target])
    if kind == "sparse":
        return sparse.csr_matrix(X.where(rng.random(X.shape) < 0.6, 0).to_numpy()), np.asarray(y[target])
    if kind != "complete":
        X.loc[rng.random(n) < 0.15, "a"] = np.nan
        X.loc[TRAIN::4, "e"] = np.nan  # in no training row
    if kind in ("categories", "text"):
        X.loc[TRAIN::7, "b"] = 77  # likewise
        X[["b", "d"]] = X[["b", "d"]].astype(str).astype("category")
    if kind == "categories":
        X.loc[::9, "b"] = np.nan
    return X, np.asarray(y[target])


def respond(model, X):
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name))
    values = np.asarray(getattr(model, method)(X), float).reshape(TEST, -1).T
    return values[1:] if len(values) == 2 else values


def read(model, X):
    return list(permuted_responses(model, X[TRAIN:], OWNERS, respond(model, X[TRAIN : TRAIN + TEST])))


def assert_like_permutation(model, X):
    sums, own, donors = read(model, X), X[TRAIN : TRAIN + TEST], X[TRAIN + TEST :]
    found = {unit: each for units, responses in sums for unit, each in zip(units, responses, strict=True)}
    base, moved = respond(model, own), 0
    for unit in sorted(set(OWNERS)):
        if sparse.issparse(X):
            mixed = sparse.csr_matrix(np.where(unit == OWNERS, donors.toarray(), own.toarray()))
        else:
            mixed = own.assign(**{name: donors[name].array for name in X.columns[unit == OWNERS]})
        np.testing.assert_allclose(found.get(unit, base), expected := respond(model, mixed), atol=1e-5)
        moved += np.abs(expected - base).max() > 1e-3
    assert moved


ONE_HOT = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["b", "d"]), remainder="passthrough")
CASES = [
    (LGBMClassifier(**LIGHT), "categories", "two"),
    (LGBMClassifier(**LIGHT), "missing", "three"),
    (LGBMRegressor(**LIGHT, objective="poisson"), "sparse", "count"),
    (LGBMRegressor(**LIGHT, zero_as_missing=True), "missing", "value"),
    (LGBMRegressor(**LIGHT, boosting_type="rf", subsample=0.6, subsample_freq=1), "categories", "value"),
    (make_pipeline(ONE_HOT, LGBMRegressor(**LIGHT)), "text", "value"),
    (XGBClassifier(**XG), "missing", "two"),
    (XGBClassifier(**XG), "categories", "three"),
    (XGBRegressor(**XG), "sparse", "value"),
    (XGBRegressor(**XG, missing=0.0, objective="reg:gamma"), "complete", "count"),
    (ensemble.RandomForestClassifier(5, random_state=0), "missing", "two"),
    (ensemble.ExtraTreesClassifier(5, random_state=0), "sparse", "three"),
    (ensemble.RandomForestRegressor(5, random_state=0), "missing", "value"),
    (ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0), "complete", "three"),
    (ensemble.HistGradientBoostingClassifier(max_iter=5), "categories", "three"),
    (ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"), "missing", "count"),
    (DecisionTreeRegressor(random_state=0), "missing", "value"),
    (make_pipeline(StandardScaler(), SVC()), "complete", "two"),
    (SVR(), "complete", "value"),
    (make_pipeline(StandardScaler(), linear_model.LogisticRegression()), "complete", "three"),
    (linear_model.RidgeClassifier(), "complete", "two"),
    (linear_model.Lasso(0.1), "complete", "value"),
]


@pytest.mark.parametrize(("model", "kind", "target"), CASES, ids=lambda each: str(each).partition("(")[0][:30])
def test_one_pass_gives_what_permuting_each_column_does(model, kind, target):
    X, y = table(kind, target)
    assert_like_permutation(model.fit(X[:TRAIN], y[:TRAIN]), X)


def test_units_may_come_in_several_batches(monkeypatch):
    monkeypatch.setattr(permutation, "_MOST_CELLS", 2 * TEST)
    X, y = table("missing", "value")
    model = LGBMRegressor(**LIGHT).fit(X[:TRAIN], y[:TRAIN])
    assert len(list(read(model, X))) == 3
    assert_like_permutation(model, X)


def test_trees_after_the_best_iteration_do_not_count():
    X, y = table("missing", "value")
    model = XGBRegressor(n_estimators=50, learning_rate=0.9, early_stopping_rounds=3, n_jobs=1)
    model.fit(X[:300], y[:300], eval_set=[(X[300:TRAIN], y[300:TRAIN])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_like_permutation(model, X)


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(**LIGHT, linear_tree=True),
        XGBRegressor(**XG, booster="dart", rate_drop=0.5),
        CatBoostRegressor(**CAT, grow_policy="Lossguide"),
        ensemble.AdaBoostRegressor(n_estimators=3),
        make_pipeline(PCA(), DecisionTreeRegressor()),
        BernoulliNB(),
    ],
    ids=["linear leaves", "dart", "asymmetric", "median", "mixed columns", "thresholded"],
)
def test_a_model_that_is_no_plain_sum_is_not_taken_for_one(model):
    X, y = table("complete", "two" if is_classifier(model) else "value")
    with pytest.raises(Unsupported):
        read(model.fit(X[:TRAIN], y[:TRAIN]), X)


def test_one_row_is_too_few_to_check_a_reading_on():
    X, y = table("complete", "two")
    model = LGBMClassifier(**LIGHT).fit(X, y)
    with pytest.raises(Unsupported):
        list(permuted_responses(model, X[:2], OWNERS, model.predict_proba(X[:1]).T[1:]))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame, pl.from_pandas, pa.table])
def test_permuting_keeps_the_kind_of_table(container):
    X = container(pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [5.0, 6, 7, 8]}))
    mixed = permuted(X, np.eye(2, dtype=bool))
    assert type(mixed) is type(X)
    assert np.asarray(mixed.toarray() if sparse.issparse(X) else mixed).tolist() == [[3, 5], [4, 6], [1, 7], [2, 8]]


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("dtype", [float, np.uint8, bool])
def test_the_changed_rows_are_all_that_permuting_changes(container, dtype):
    X, units = container(table("counts", "two")[0][: 2 * TEST].astype(dtype)), np.arange(1, 6)
    found = np.tile(X[:TEST].toarray(), (len(units), 1, 1))
    for places, rows, mixed in permutation.changed_rows(X, OWNERS, units):
        assert (mixed.dtype, mixed.indices.dtype) == (X.dtype, X.indices.dtype)
        found[places, rows] = mixed.toarray()
    np.testing.assert_array_equal(found.reshape(-1, 7), permuted(X, units[:, None] == OWNERS).toarray())


@pytest.mark.parametrize("target", ["two", "three"])
def test_a_sparse_table_gets_the_estimates_of_a_dense_one_from_its_changed_rows(monkeypatch, target):
    X, y = table("counts", target)

    def path(X):
        result = pb.select(pb.CrossValidated(BernoulliNB(), X, y, scoring="neg_log_loss"), "recursive", size=2)
        return [score for step in result.steps for score in step.candidates.values()]

    expected = path(X.toarray())
    monkeypatch.delattr(fold, "permuted")
    np.testing.assert_allclose(path(X), expected)


@pytest.mark.parametrize(
    ("model", "kind", "target"),
    [
        (CatBoostClassifier(**CAT, cat_features=["b", "d"]), "text", "two"),
        (CatBoostClassifier(**CAT), "missing", "three"),
        (CatBoostRegressor(**CAT), "sparse", "value"),
        (linear_model.LogisticRegression(max_iter=1000), "sparse", "two"),
        (linear_model.RidgeClassifier(), "sparse", "three"),
        (SVC(kernel="linear", C=0.01), "sparse", "two"),
        (MultinomialNB(), "counts", "two"),
        (MultinomialNB(), "counts", "three"),
    ],
)
def test_other_models_are_predicted_in_batches_as_the_scorer_would_one_by_one(model, kind, target):
    X, y = table(kind, target)
    learner = pb.CrossValidated(model, X, y).prepare().learner
    folds = Folds(len(y), [np.arange(TRAIN, len(y))])
    fit = fold._FoldFit(learner, folds, fold.FoldRequest(np.arange(7), OWNERS, 0, thorough=True))
    batched, single = (np.array(each.findings().effects)[:, 0] for each in (fold._Responses(fit), fit))
    assert single.any()
    np.testing.assert_allclose(batched, single, atol=1e-9)
