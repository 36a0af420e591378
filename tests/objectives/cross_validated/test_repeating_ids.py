import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pareback as pb
from pareback.data.loading import load_table
from pareback.objectives.cross_validated.presets import from_table

rng = np.random.default_rng(0)
PATIENT = rng.permutation(np.repeat(np.arange(60), 5))
VISITS = pd.DataFrame({"x": rng.normal(size=300), "patient_id": PATIENT})
OUTCOME = rng.normal(size=60)[PATIENT] + rng.normal(scale=0.05, size=300)
TREE, BOOSTER = DecisionTreeRegressor(), HistGradientBoostingRegressor()


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("model", "y", "chance"), [(DecisionTreeRegressor(), OUTCOME, 0.1), (DecisionTreeClassifier(), OUTCOME > 0, 0.7)]
)
def test_a_patient_is_not_recognised_across_folds(container, model, y, chance):
    result = pb.select(pb.CrossValidated(model, container(VISITS), y), size=1)
    assert "'patient_id' stay together" in result.notices[0].text
    assert max(result.score, pb.assess(result, repeats=1).score) < chance


def test_a_splitter_that_was_given_is_followed():
    assert pb.select(pb.CrossValidated(DecisionTreeRegressor(), VISITS, OUTCOME, cv=KFold(5))).score > 0.9


def encoded(columns):
    return make_pipeline(make_column_transformer((OrdinalEncoder(), columns), remainder="passthrough"), TREE)


@pytest.mark.parametrize(
    ("model", "X", "options"),
    [
        (TREE, VISITS.astype({"patient_id": "category"}), {}),
        (BOOSTER, pl.DataFrame(VISITS).cast({"patient_id": pl.String}).cast({"patient_id": pl.Categorical}), {}),
        (clone(BOOSTER).set_params(categorical_features=["patient_id"]), VISITS, {}),
        (clone(BOOSTER).set_params(categorical_features=[False, True]), VISITS, {}),
        (LGBMRegressor(verbose=-1), VISITS, {"fit_params": {"categorical_feature": [1]}}),
        (encoded(["patient_id"]), VISITS, {}),
    ],
)
def test_a_declared_category_is_split_with_a_warning(model, X, options):
    problem = pb.CrossValidated(model, X, OUTCOME, **options).prepare()
    (notice,) = problem.notices
    assert notice.serious
    assert "'patient_id' looks like an ID, and rows with the same one are on both sides" in notice.text
    assert not problem.settings["groups"]


def test_a_declared_category_scores_alike_under_any_name():
    X = VISITS.astype({"patient_id": "category"})
    with pytest.warns(pb.SelectionWarning, match="both sides"):
        named = pb.select(pb.CrossValidated(TREE, X, OUTCOME))
    assert named.score == pb.select(pb.CrossValidated(TREE, X.set_axis(["x", "ward"], axis=1), OUTCOME)).score > 0.9


def test_another_id_still_gives_the_groups():
    X = VISITS.assign(ward_id=pd.Categorical(np.arange(300) % 12))
    first, second = pb.CrossValidated(encoded(["ward_id"]), X, OUTCOME).prepare().notices
    assert "'patient_id' stay together" in first.text
    assert "'ward_id' looks like an ID" in second.text


def test_the_selector_splits_an_id_and_warns():
    with pytest.warns(pb.SelectionWarning, match="'patient_id' looks like an ID"):
        assert pb.SequentialFeatureSelector(TREE).fit(VISITS, OUTCOME).result_.score > 0.9


@pytest.mark.parametrize(("dtype", "reading"), [("category", {}), (int, {"categorical": "patient_id"})])
def test_a_declared_category_is_a_feature_of_a_preset(dtype, reading):
    table = load_table(VISITS.astype({"patient_id": dtype}).assign(y=OUTCOME), **reading)
    with pytest.warns(pb.SelectionWarning, match="both sides of the folds"):
        assert "patient_id" in pb.select(from_table(table, "y", "ridge")).selected
