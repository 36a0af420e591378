import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, LeaveOneOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pareback as pb

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 8))
RISK = 0.7 * X[:, :3].sum(axis=1) + rng.logistic(size=3000)
RARE = np.quantile(RISK, 0.97) < RISK
THREE = np.where(RARE, "rare", np.where(X[:, 3] > 0, "high", "low"))


def every(count, n_rows=200):
    return np.arange(n_rows) % (n_rows // count) == 0


def test_a_rare_class_keeps_its_signals():
    result = pb.select(pb.CrossValidated(LogisticRegression(), X, RARE))
    assert {0, 1, 2} <= set(result.selected)
    assert result.criterion == "roc_auc"
    assert "True has 3% of the rows" in result.notices[0].text
    assert pb.assess(result, repeats=1).score > 0.7


@pytest.mark.parametrize(
    ("model", "y", "options", "expected"),
    [
        (RidgeClassifier(), RARE, {}, "roc_auc"),
        (GridSearchCV(LogisticRegression(), {"C": [1]}), RARE, {}, "roc_auc"),
        (LogisticRegression(), THREE, {}, "roc_auc_ovr"),
        (RidgeClassifier(), THREE, {}, "balanced_accuracy"),
        (LogisticRegression(), every(8), {}, "neg_brier_score"),
        (LogisticRegression(), every(20), {"cv": LeaveOneOut()}, "neg_brier_score"),
        (LogisticRegression(), every(20) & (np.arange(200) > 60), {"cv": TimeSeriesSplit()}, "balanced_accuracy"),
        (LogisticRegression(), RARE, {"scoring": "accuracy"}, "accuracy"),
        (LogisticRegression(), RARE, {"sample_weight": np.where(RARE, 30, 1)}, "accuracy"),
        (LogisticRegression(), np.quantile(RISK, 0.75) < RISK, {}, "accuracy"),
        (LogisticRegression(), np.arange(3000) % 30, {}, "accuracy"),
        (GridSearchCV(LogisticRegression(), {"C": [1]}, scoring="f1"), RARE, {}, "f1"),
    ],
)
def test_the_default_score_suits_the_model_and_the_folds(model, y, options, expected):
    assert pb.CrossValidated(model, X[: len(y)], y, **options).prepare().criterion.name == expected


def test_a_model_without_probabilities_sees_even_a_few_rows_of_a_class():
    y = np.quantile(X[:200, 0] + X[:200, 7] / 2, 0.95) < X[:200, 0] + X[:200, 7] / 2
    result = pb.select(pb.CrossValidated(RidgeClassifier(), X[:200, :4], y))
    assert (result.criterion, 0 in result.selected) == ("roc_auc", True)
    assert pb.assess(result, repeats=1).score > 0.7


def test_where_no_score_can_see_the_class_it_is_a_warning():
    problem = pb.CrossValidated(RidgeClassifier(), X[:200], every(20), cv=LeaveOneOut()).prepare()
    assert [notice.serious for notice in problem.notices if "accuracy can hardly see" in notice.text] == [True]


def test_the_selector_keeps_accuracy_and_warns():
    with pytest.warns(pb.SelectionWarning, match="accuracy can hardly see it.*scoring='roc_auc'"):
        selector = pb.SequentialFeatureSelector(RidgeClassifier()).fit(X, RARE)
    assert selector.result_.criterion == "accuracy"


EVEN = (RISK[:300] > 0) * 1
TABLE = pd.DataFrame(X[:300, :2], columns=["a", "b"])
GAPS = np.where(np.arange(300) % 7, EVEN, np.nan)
TREE, ENCODED = DecisionTreeClassifier(), make_pipeline(OneHotEncoder(), DecisionTreeClassifier())


@pytest.mark.parametrize(
    ("model", "table", "y", "leak"),
    [
        (TREE, TABLE.assign(closed=EVEN), EVEN, "closed"),
        (TREE, TABLE.assign(closed=GAPS), EVEN, "closed"),
        (TREE, np.column_stack([EVEN, TABLE > 0]).astype(bool), EVEN, "0"),
        (TREE, sparse.csr_array(np.column_stack([TABLE, EVEN])), EVEN, "2"),
        (ENCODED, TABLE.assign(closed=np.where(EVEN, "yes", None)), EVEN, "closed"),
        (ENCODED, pl.DataFrame(TABLE).with_columns(closed=pl.Series(np.where(EVEN, "y", "n"))), EVEN, "closed"),
        (ENCODED, TABLE.assign(closed=np.where(EVEN, "y", "n")).to_numpy(), EVEN, "2"),
        (Ridge(), TABLE.assign(log=RISK[:300]), np.exp(RISK[:300]), "log"),
        (DecisionTreeRegressor(), TABLE.assign(copy=RISK[:300]), np.column_stack([X[:300, 5], RISK[:300]]), "copy"),
        (TREE, TABLE, EVEN, None),
        (ENCODED, TABLE.assign(name=np.arange(300).astype(str)), EVEN, None),
    ],
)
def test_a_feature_that_gives_away_the_target_is_named(model, table, y, leak):
    warnings = [each.text for each in pb.CrossValidated(model, table, y).prepare().notices if each.serious]
    assert [text.partition(" predicts the target")[0] for text in warnings] == ([leak] if leak else [])
