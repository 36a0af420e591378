import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from lightgbm import LGBMRegressor
from released.calls import Shrunk
from scipy import sparse, stats
from sklearn import calibration, ensemble, linear_model, model_selection, neighbors, neural_network, svm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from xgboost import XGBRFRegressor

import pareback as pb
from pareback.cli.main import main
from pareback.data.loading import load_table
from pareback.objectives.cross_validated import presets
from pareback.results import model_file

rng, N = np.random.default_rng(0), 90
DATA = pd.DataFrame(
    {
        "noise": rng.normal(size=N),
        "dose": rng.normal(size=N),
        "weight": np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N)),
        "site: name": rng.choice(["north", "south", "west", None], N),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=N), "D"),
    }
)
DATA["y"] = DATA.dose + (DATA["site: name"] == "west") + rng.normal(size=N) / 2
DATA["grade"] = pd.qcut(DATA.y, 3, labels=["low", "mid", "top"])
FEATURES, NUMBERS = list(DATA.columns[:5]), DATA[["noise", "dose"]]
TARGETS = [
    (name, target)
    for name, pair in presets._ESTIMATORS.items()
    for target, it in zip(("y", "grade"), pair, strict=True)
    if it
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)


def run(*words):
    return CliRunner().invoke(main, words)


def predicted(*words):
    outcome = run("predict", "model.skops", *words)
    assert outcome.exit_code == 0, outcome.stderr
    return pd.read_csv(io.StringIO(outcome.stdout), sep=None, engine="python"), outcome.stderr


def saved(model, *flags):
    kept = "--features", "dose,site: name,day", "--size", "3"
    outcome = run("select", "data.csv", "--target", "y", "--model", model, *kept, "--save", "model.skops", *flags)
    assert outcome.exit_code == 0, outcome.stderr


@pytest.mark.parametrize(("model", "target"), TARGETS)
def test_every_preset_predicts_a_file_as_its_model_does(model, target):
    objective = presets.from_table(load_table("data.csv"), target, model, features=FEATURES, cv=2)
    if model in presets._TREES:
        final = objective.estimator[-1] if hasattr(objective.estimator, "steps") else objective.estimator
        final.set_params(**{"max_iter" if model == "boosting" else "n_estimators": 4})
    result = pb.select(objective, keep=FEATURES[1:], size=4)
    result.save("model.skops")
    DATA[DATA.columns[:0:-1]][::-1].to_csv("new.csv", index=False)
    rows, X = predicted("new.csv")[0][::-1], objective.X[FEATURES[1:]]
    expected = np.ravel(result.model.predict(X))
    if target == "y":
        np.testing.assert_allclose(rows.prediction, expected, rtol=1e-6)
    else:
        assert list(rows.prediction) == list(DATA.grade.cat.categories[expected] if model == "xgboost" else expected)
    if hasattr(result.model, "predict_proba"):
        shares = rows[["prediction_low", "prediction_mid", "prediction_top"]]
        np.testing.assert_allclose(shares, result.model.predict_proba(X), rtol=1e-6)


@pytest.mark.parametrize("names", [("a b", "a_b"), ("two\nlines", "b")])
def test_lightgbm_takes_names_that_it_would_confuse(names):
    NUMBERS.set_axis(names, axis=1).assign(y=DATA.y).to_parquet("odd.parquet")
    outcome = run(
        "select", "odd.parquet", "--target", "y", "--model", "lightgbm", "--size", "2", "--save", "model.skops"
    )
    assert outcome.exit_code == 0, outcome.stderr
    expected = LGBMRegressor(verbose=-1, n_jobs=1).fit(NUMBERS, DATA.y).predict(NUMBERS)
    np.testing.assert_allclose(pb.load("model.skops").predict("odd.parquet"), expected)


def test_the_file_holds_the_whole_result():
    saved("ridge", "--report", "first.html")
    assert run("report", "model.skops", "second.html").exit_code == 0
    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()
    pb.load("model.skops").save("again.skops")
    np.testing.assert_array_equal(pb.load("again.skops").predict(DATA), pb.load("model.skops").predict("data.csv"))


def test_new_rows_are_read_as_the_fitted_ones_were():
    DATA.to_csv("data.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    saved("linear")
    Path("new.csv").write_text("day;dose;site: name\n01/02/2021;1,500;WEST \n01/02/2021;lots;west\n01/02/2021;;east\n")
    rows, said = predicted("new.csv")
    meant = {"day": [pd.Timestamp("2021-02-01")] * 2, "dose": [1.5, DATA.dose.median()], "site: name": ["west", None]}
    first, last = pb.load("model.skops").predict(pd.DataFrame(meant))
    np.testing.assert_allclose(rows.prediction.str.replace(",", ".").astype(float), [first, np.nan, last])
    for words in ("No prediction for 1 of 3 rows", "'lots'", "such as 'east'", "Its median stands in"):
        assert words in said


def test_json_and_the_flags_of_a_regression_are_refused_with_the_remedy():
    saved("ridge")
    pb.load("model.skops").save("result.json")
    assert "--save model.skops" in run("predict", "result.json", "data.csv").stderr
    assert "are for a regression" in run("predict", "model.skops", "data.csv", "--linear").stderr


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(n_estimators=3),
        neighbors.KNeighborsClassifier(algorithm="ball_tree", p=1),
        neural_network.MLPClassifier(3, max_iter=3),
        neural_network.MLPClassifier(3, solver="sgd", max_iter=3),
        calibration.CalibratedClassifierCV(linear_model.RidgeClassifier(), cv=model_selection.StratifiedKFold(2)),
        make_pipeline(SplineTransformer(), linear_model.LogisticRegression()),
        model_selection.GridSearchCV(linear_model.LogisticRegression(), {"C": [0.01, 1]}, cv=2),
        make_pipeline(
            make_column_transformer(
                (StandardScaler(), make_column_selector(dtype_include="number")),
                (OneHotEncoder(), make_column_selector(dtype_exclude="number")),
            ),
            linear_model.LogisticRegression(),
        ),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("size", [0, 2])
def test_an_estimator_of_the_users_is_saved(model, size):
    result = pb.select(pb.CrossValidated(model, NUMBERS, DATA.grade, cv=2), size=size)
    result.save("model.skops")
    np.testing.assert_array_equal(pb.load("model.skops").predict_proba("data.csv"), result.predict_proba(DATA))
    assert list(predicted("data.csv")[0].prediction) == list(result.predict(DATA))


def test_a_search_is_saved_as_the_estimator_that_it_found():
    search = model_selection.RandomizedSearchCV(linear_model.Ridge(), {"alpha": stats.loguniform(1, 9)}, n_iter=2, cv=2)
    result = pb.select(pb.CrossValidated(make_pipeline(StandardScaler(), search), NUMBERS, DATA.y, cv=2), size=2)
    result.save("model.skops")
    assert pb.load("model.skops").model[-1].alpha == result.model[-1].best_params_["alpha"]
    np.testing.assert_array_equal(pb.load("model.skops").predict(DATA), result.predict(DATA))


@pytest.mark.parametrize(
    "model",
    [
        svm.SVR(),
        neighbors.KNeighborsRegressor(),
        XGBRFRegressor(n_estimators=2, n_jobs=1),
        linear_model.LassoCV(alphas=[0.1], cv=model_selection.KFold(2)),
        linear_model.LassoCV(alphas=[0.1], cv=model_selection.TimeSeriesSplit(2)),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array])
def test_a_model_of_sparse_rows_is_saved(model, container):
    X = container(NUMBERS.to_numpy())
    (result := pb.select(pb.CrossValidated(model, X, DATA.y, cv=2), size=2)).save("model.skops")
    np.testing.assert_array_equal(pb.load("model.skops").predict(X), result.predict(X))


def test_a_regression_is_saved_too():
    (result := pb.select(pb.Regression(DATA, "y", ["noise", "dose"]))).save("model.skops")
    np.testing.assert_allclose(predicted("data.csv")[0].prediction, result.predict(DATA))


def test_a_model_that_could_not_be_opened_is_not_written(tmp_path):
    (tmp_path / "model.skops").write_text("earlier")
    with pytest.raises(pb.InputError, match=r"not trusted: .*Shrunk"):
        pb.select(pb.CrossValidated(Shrunk(), NUMBERS, DATA.y)).save("model.skops")
    assert (tmp_path / "model.skops").read_text() == "earlier"


def test_the_command_keeps_the_result_of_such_a_model(monkeypatch):
    monkeypatch.setitem(presets._ESTIMATORS, "ridge", (Shrunk, None))
    outcome = run(
        "select", "data.csv", "--target", "y", "--features", "noise,dose", "--model", "ridge", "--save", "model.skops"
    )
    assert (outcome.exit_code, "without its model" in outcome.stderr) == (2, True)
    assert "dose" in pb.load("model.skops").selected


class Marker:
    def __setstate__(self, state):
        pytest.fail("the file's code ran")


def edited(edit):
    """Write a saved model again, with a change to the part of its schema that describes the estimator."""
    saved("ridge")
    with zipfile.ZipFile("model.skops") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edit(schema := json.loads(members["schema.json"]))
    with zipfile.ZipFile("model.skops", "w") as archive:
        for name, data in (members | {"schema.json": json.dumps(schema)}).items():
            archive.writestr(name, data)


def test_another_type_is_refused_by_name():
    marker = Marker()
    marker.state = 1
    skops.io.dump({"result": "", "input": "null", "estimator": make_pipeline(StandardScaler(), marker)}, "model.skops")
    outcome = run("predict", "model.skops", "data.csv")
    assert (outcome.exit_code, "not trusted" in outcome.stderr, "Marker" in outcome.stderr) == (2, True, True)


@pytest.mark.parametrize("loader", ["ConstructorFromReduceNode", "TypeNode", "FunctionNode", "DictNode"])
def test_a_trusted_class_is_never_called(loader):
    nothing = {"__class__": "tuple", "__module__": "builtins", "__loader__": "TupleNode", "content": []}
    node = {"__class__": "Booster", "__module__": "lightgbm.basic", "__loader__": loader, "key_types": nothing}
    edited(
        lambda schema: schema["content"].update(estimator=node | {"content": {} if loader == "DictNode" else nothing})
    )
    with pytest.raises(pb.InputError, match=r"not trusted: lightgbm\.basic\.Booster"):
        pb.load("model.skops")


def test_an_older_protocol_is_refused():
    edited(lambda schema: schema.update(protocol=0))
    with pytest.raises(pb.InputError, match="protocol 0"):
        pb.load("model.skops")


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    whole = model_file.pack({"estimator": StandardScaler()})
    for data in (whole, whole[:50], skops.io.dumps(StandardScaler())):
        (tmp_path / "model.skops").write_bytes(data)
        with pytest.raises(pb.InputError, match="not a saved result, or is damaged"):
            pb.load("model.skops")
