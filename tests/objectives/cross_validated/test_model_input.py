"""`Result.predict`, `predict_proba` and `transform` take the whole table, in any container."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

import pareback as pb

rng, N = np.random.default_rng(0), 120
NUMBERS = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("abcd"))
Y = NUMBERS.b + 2 * NUMBERS.d + rng.normal(size=N) / 2
TABLE = NUMBERS.assign(
    count=rng.integers(4, size=N),
    flag=rng.random(N) < 0.5,
    store=pd.Categorical(rng.choice([30, 10, 20], N), [30, 10, 20]),
    colour=pd.Categorical(rng.choice(["red", "green", "blue"], N), ["red", "green", "blue"]),
    town=pd.Series(rng.choice(["Ayr", "NA", None], N), dtype=object),
    note=[f"word{at % 7} and {at}" for at in range(N)],
    when=pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(rng.integers(10**7, size=N), "s"),
)
TARGET = Y + 3 * (TABLE.store == 10) + 2 * (TABLE.colour == "red") + TABLE.flag + TABLE["count"] % 2
CODED = TABLE[["a", "b", "count", "flag", "store", "colour"]]


def hours(X):
    return X["when"].dt.hour.to_frame()


def encoded():
    levels = (OneHotEncoder(handle_unknown="ignore"), ["count", "store", "colour", "town"])
    others = (TfidfVectorizer(), "note"), (FunctionTransformer(hours), ["when"])
    return make_pipeline(make_column_transformer(levels, *others, remainder="passthrough"), Ridge())


def all_but_a(model, X, y=TARGET, **options):
    features = list(X.columns if not isinstance(X, pa.Table) else X.column_names)[1:]
    return pb.select(pb.CrossValidated(model, X, y, cv=2, **options), keep=features, size=len(features))


CASES = {
    "pipeline": lambda: (encoded(), TABLE),
    "lightgbm": lambda: (LGBMRegressor(n_estimators=9, min_child_samples=5, min_data_per_group=5, verbose=-1), CODED),
    "xgboost": lambda: (XGBRegressor(n_estimators=5, enable_categorical=True), CODED),
    "polars": lambda: (HistGradientBoostingRegressor(max_iter=5), pl.DataFrame(CODED.astype({"store": int}))),
    "arrow": lambda: (Ridge(), pa.table(CODED.iloc[:, :4])),
}


@pytest.mark.parametrize("case", CASES)
def test_a_rows_prediction_depends_on_that_row_alone(case, tmp_path):
    model, X = CASES[case]()
    result = all_but_a(model, X)
    expected = result.model.predict(result.transform(X))
    shuffled = TABLE[TABLE.columns[::-1]].drop(columns="a").assign(extra="text")
    plain = shuffled.astype({"store": float, "colour": object, "count": float, "flag": int})
    shuffled.to_csv(tmp_path / "rows.csv", index=False)
    others = [plain, pl.DataFrame(plain), pa.table(plain), dict(plain), tmp_path / "rows.csv"]
    for table in (X, shuffled, *others):
        np.testing.assert_allclose(result.predict(table), expected, rtol=1e-12)
    for at in range(4):
        np.testing.assert_allclose(result.predict(plain[at : at + 1].to_dict("records")), expected[[at]], rtol=1e-12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).predict(plain), result.predict(plain))
    with pytest.raises(pb.InputError, match="'b'"):
        result.predict(shuffled.drop(columns="b"))


@pytest.mark.parametrize("fitted", [pd.DataFrame, np.array, sparse.csr_array, lambda X: np.array(X, dtype=object)])
def test_arrays_go_by_position(fitted):
    result = pb.select(pb.CrossValidated(Ridge(), fitted(NUMBERS), Y), size=2)
    expected = Ridge().fit(NUMBERS[["b", "d"]], Y).predict(NUMBERS[["b", "d"]])
    for rows in (NUMBERS, NUMBERS.to_numpy(), sparse.coo_array(NUMBERS), NUMBERS.to_numpy().tolist()):
        np.testing.assert_allclose(result.predict(rows), expected, atol=1e-6)
        kept = result.transform(rows)
        np.testing.assert_array_equal(kept.toarray() if sparse.issparse(kept) else kept, NUMBERS[["b", "d"]])
    for method in (result.predict, result.transform):
        with pytest.raises(pb.InputError, match="must be 4 of them, not 2"):
            method(NUMBERS.to_numpy()[:, :2])


def test_numbered_columns_go_by_their_labels():
    X = NUMBERS.set_axis([3, 0, 1, 2], axis=1)
    result = pb.select(pb.CrossValidated(Ridge(), X, Y), size=2)
    np.testing.assert_allclose(result.predict(X[[0, 1, 2, 3]]), result.model.predict(X[[0, 2]]))
    np.testing.assert_allclose(result.predict(X.to_numpy()), result.model.predict(X[[0, 2]]))
    assert result.transform(X[[2, 1, 0]]).equals(X[[0, 2]])


def test_an_unseen_level_counts_as_missing_with_a_warning():
    result = all_but_a(*CASES["lightgbm"]())
    with pytest.warns(pb.SelectionWarning, match="'colour' has levels .* 'pink'"):
        unseen = result.predict(CODED.assign(colour="pink"))
    np.testing.assert_array_equal(unseen, result.predict(CODED.assign(colour=None)))


def test_classes_and_their_probabilities():
    model = CatBoostClassifier(5, cat_features=["count", "colour"], verbose=0, allow_writing_files=False)
    result = all_but_a(model, X := TABLE[["a", "b", "count", "colour"]], np.where(TARGET > 2, "yes", "no"))
    np.testing.assert_array_equal(result.predict(pl.DataFrame(TABLE)), result.model.predict(X.iloc[:, 1:]))
    np.testing.assert_array_equal(result.predict_proba(TABLE), result.model.predict_proba(X.iloc[:, 1:]))
    with pytest.raises(pb.InputError, match="Ridge has no predict_proba"):
        pb.select(pb.CrossValidated(Ridge(), NUMBERS, Y)).predict_proba(NUMBERS)


def test_an_offset_is_needed_again():
    model, offset = LGBMRegressor(n_estimators=3, verbose=-1), NUMBERS.c.to_numpy()
    result = all_but_a(model, NUMBERS, Y, fit_params={"init_score": offset})
    np.testing.assert_allclose(
        result.predict(NUMBERS, offset=offset), result.model.predict(NUMBERS[list("bcd")]) + offset
    )
    with pytest.raises(pb.InputError, match="offset"):
        result.predict(NUMBERS)


@pytest.mark.parametrize("X", [NUMBERS, NUMBERS.to_numpy(), pl.DataFrame(NUMBERS)])
def test_the_model_of_no_features_predicts_too(X):
    event = (Y > 1).to_numpy()
    shares = np.tile([1 - event.mean(), event.mean()], (N, 1))
    for objective in (pb.CrossValidated(LogisticRegression(), X, event), pb.Regression(X, event)):
        np.testing.assert_allclose(pb.select(objective, size=0).predict_proba(X), shares)


def test_a_regression_takes_tables_and_arrays():
    result = pb.select(pb.Regression(NUMBERS.assign(y=Y), "y"), size=2)
    expected = result.model.predict(NUMBERS)
    for rows in (TABLE[TABLE.columns[::-1]], NUMBERS.to_numpy(), pl.DataFrame(NUMBERS)):
        np.testing.assert_allclose(result.predict(rows), expected)
    with pytest.raises(pb.InputError, match="no classes"):
        result.predict_proba(NUMBERS)


def test_transform_keeps_the_container_and_gives_a_formulas_columns():
    result = pb.select(pb.Regression(NUMBERS.assign(y=Y), formula="y ~ a + exp(b) + d"), size=2)
    assert result.transform(TABLE).equals(TABLE[["b", "d"]])
    assert result.transform(pl.LazyFrame(NUMBERS)).collect().equals(pl.DataFrame(NUMBERS[["b", "d"]]))
    assert list(result.transform(dict(NUMBERS))) == ["b", "d"]


def test_a_function_has_columns_but_no_model():
    result = pb.select("a - b + d")
    assert list(result.transform(TABLE)) == ["a", "d"]
    with pytest.raises(pb.InputError, match="holds no model"):
        result.predict(TABLE)


def test_intervals_are_read_as_levels_or_refused():
    table = NUMBERS.assign(d=pd.cut(NUMBERS.d, 4))
    result = pb.select(pb.CrossValidated(HistGradientBoostingRegressor(max_iter=3), table, Y, cv=2), size=4)
    plain = table.astype({"d": "interval"})
    np.testing.assert_array_equal(result.predict(plain), result.model.predict(table))
    with pytest.raises(pb.InputError, match="'d' must hold levels"):
        result.predict(pa.Table.from_pandas(plain))
