"""Logistic regression, discriminant analysis and naive Bayes against refitting."""

import numpy as np
import pandas as pd
import pytest
from classifier_cases import check, logistic, table, unpenalised
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler
from walking import evaluator_of

import pareback as pb
from pareback.core.protocol import ADD, DROP
from pareback.objectives.cross_validated.evaluators import discriminant, fold_data, folded
from pareback.objectives.cross_validated.evaluators import logistic as logistic_evaluator

pytestmark = pytest.mark.filterwarnings("ignore")


MODELS = {"logistic": logistic(), "lda": LinearDiscriminantAnalysis(), "bayes": GaussianNB()}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@each_model
@pytest.mark.parametrize("kind", ["plain", "unscaled", "collinear", "one-hot", "separable", "wide"])
@pytest.mark.parametrize("classes", [2, 3])
def test_log_loss_on_awkward_columns(model, kind, classes):
    X, y, groups = table(kind, classes)
    start = np.arange(X.shape[1] - 3 * bool(groups)) % (5 if classes == 2 else 3) != 1
    check(model, X, y, groups, seed=classes, start=start, moves=1 if kind == "wide" else 3, scoring="neg_log_loss")


@each_model
@pytest.mark.parametrize(
    ("scoring", "classes"),
    [
        (None, 2),
        ("roc_auc", 2),
        ("average_precision", 2),
        ("f1_macro", 3),
        ("roc_auc_ovr", 3),
        ("average_precision", 3),
    ],
)
def test_rows_that_tie_in_refitting_stay_tied(model, scoring, classes):
    X, y, _ = table("discrete", classes, rows=160)
    check(model, X[:, :4], y, start=[1, 0, 0, 1], scoring=scoring)


@each_model
@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), RobustScaler()])
def test_after_a_scaler(model, scaler):
    X, y, _ = table("unscaled", seed=1)
    check(make_pipeline(scaler, model), X[:, :4], y, moves=2, scoring="neg_brier_score")


@each_model
@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(2),
        ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0),
        [(np.arange(90) // 2, [7, 80, 80, 99])],
    ],
    ids=["ordered", "partial", "repeated"],
)
def test_any_folds(model, cv):
    X, y, _ = table("plain")
    check(model, X[:, :4], y, moves=2, cv=cv, scoring="balanced_accuracy")


@each_model
@pytest.mark.parametrize("scoring", ["accuracy", "neg_brier_score"])
def test_leave_one_out(model, scoring):
    X, y, _ = table("plain", rows=15)
    check(model, X[:, :3], y, moves=1, cv=LeaveOneOut(), scoring=scoring)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("labels", [[0, 1], [1, 2], [1, 0], [-1, 1], ["a", "b"]])
def test_briers_score_on_folds_of_one_class_does_not_depend_on_the_labels(labels, fast):
    X, y, _ = table("plain", rows=15)
    chances = cross_val_predict(GaussianNB(), X[:, :2], y, cv=LeaveOneOut(), method="predict_proba")[:, 1]
    objective = pb.CrossValidated(GaussianNB(), X[:, :2], np.array(labels)[y], cv=LeaveOneOut(), fast=fast)
    result = pb.select(objective, size=2)
    assert result.criterion == "neg_brier_score"
    assert result.score == pytest.approx(-np.mean((chances - y) ** 2))


@each_model
@pytest.mark.parametrize("kind", ["one-hot", "wide"])
def test_with_nothing_kept_in_memory(model, kind, monkeypatch):
    for module in (fold_data, discriminant, logistic_evaluator):
        monkeypatch.setattr(module, "KEPT_CELLS", 0)
    monkeypatch.setattr(folded, "BATCH_CELLS", 0)
    X, y, groups = table(kind, 3, rows=400)
    start = np.arange(X.shape[1] - 3 * bool(groups)) % 4 != 0
    cv = ShuffleSplit(2, test_size=0.5, random_state=4)
    check(model, X, y, groups, moves=1, start=start, cv=cv if groups else 2, scoring="neg_log_loss")


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (logistic(C=0.03, class_weight="balanced"), 2),
        (logistic(C=50, class_weight="balanced"), 3),
        (logistic(class_weight={"b": 3, "a": 0.5}), 3),
        (logistic(fit_intercept=False), 2),
        (make_pipeline(MinMaxScaler(), logistic(fit_intercept=False)), 3),
        (logistic(solver="liblinear", intercept_scaling=0.3, class_weight="balanced"), 2),
        (unpenalised(), 3),
        (GaussianNB(var_smoothing=0.1), 3),
        (make_pipeline(StandardScaler(), GaussianNB(priors=[0.9, 0.1], var_smoothing=0.1)), 2),
    ],
)
def test_parameters_with_sample_weights(model, classes):
    X, y, _ = table("plain", classes, rows=200)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 4], len(y))
    labels = np.array(["a", "b", "c"])[y]
    X = X[:, :4] * [1, 3, 0.5, 2] + 1
    check(model, X, labels, start=[0, 0, 0, 0], sample_weight=weights, scoring="neg_log_loss", rtol=1e-7)


@pytest.mark.parametrize("parameters", [{"priors": [0.7, 0.2, 0.1]}, {"tol": 0.09}], ids=str)
def test_discriminant_parameters(parameters):
    X, y, _ = table("plain", 3)
    X[:, 0] += 8 * y  # So that a large tol cuts the second direction between the classes.
    X[:, 5] = X[:, 4] + 0.01 * X[:, 5]
    check(LinearDiscriminantAnalysis(**parameters), X, y, start=[1, 1, 0, 0, 1, 0], scoring="neg_log_loss", moves=4)


@pytest.mark.parametrize(
    ("parameters", "kind", "classes"),
    [
        ({"solver": "lsqr", "priors": [0.7, 0.2, 0.1]}, "plain", 3),
        ({"solver": "eigen", "shrinkage": 0.2}, "unscaled", 2),
        ({"solver": "lsqr", "shrinkage": "auto"}, "one-hot", 3),
        ({"solver": "eigen", "shrinkage": "auto", "priors": [0.3, 0.7]}, "unscaled", 2),
        ({"solver": "lsqr"}, "collinear", 2),
    ],
    ids=str,
)
def test_discriminant_solvers_that_shrink(parameters, kind, classes):
    X, y, groups = table(kind, classes)
    model = make_pipeline(RobustScaler() if groups else None, LinearDiscriminantAnalysis(**parameters))
    start = [0, 1, 0, 1, 0, 1][: 6 - bool(groups)]
    check(model, X, y, groups, start=start, moves=2, scoring="neg_log_loss", refits=kind == "collinear")


@pytest.mark.parametrize("noise", [1e-3, 1e-5, 1e-7])
def test_discriminant_cuts_nearly_dependent_columns_as_refitting_does(noise):
    X, y, _ = table("plain")
    X[:, 5] = X[:, 0] + X[:, 1] + noise * X[:, 5]
    check(LinearDiscriminantAnalysis(), X, y, start=[1, 1, 0, 1, 1, 1], scoring="neg_log_loss", rtol=1e-7)


@pytest.mark.parametrize("kind", ["collinear", "one-hot"])
@pytest.mark.parametrize("classes", [2, 3])
def test_unpenalised_dependent_columns_stay_fast(kind, classes):
    X, y, groups = table(kind, classes, rows=300)
    check(unpenalised(), X, y, groups, start=[1, 0, 1, 1, 1, 1][: 6 - bool(groups)], scoring="neg_log_loss", rtol=1e-7)


@pytest.mark.parametrize("flaw", ["separated", "partly separated", "undetermined"])
def test_unpenalised_fits_with_no_single_answer_are_refitted(flaw):
    X, y, _ = table("plain")
    if flaw == "undetermined":
        X[:, 3] = X[:, 0] + (np.arange(len(y)) < 5)
    else:
        X[:, 3] = y + 0.01 * X[:, 3] if flaw == "separated" else y * (X[:, 3] > 1)
    check(unpenalised(), X[:, :4], y, start=[1, 0, 1, 0], scoring="neg_log_loss", refits=True, rtol=1e-7)


@pytest.mark.parametrize("direction", [DROP, ADD])
def test_slow_candidates_are_not_settled_early(direction):
    """A weak penalty on separable classes takes candidates far from the Hessian that they start with."""
    X, y = load_wine(return_X_y=True)
    objective = pb.CrossValidated(make_pipeline(StandardScaler(), LogisticRegression(C=1e4)), X, y, cv=3)
    evaluator, _ = evaluator_of(objective)
    for mask in np.random.default_rng(0).random((4, 13)) < 0.45:
        units = np.flatnonzero(mask == (direction is DROP))
        alone = [evaluator.start(mask ^ (np.arange(13) == unit)).loss for unit in units]
        np.testing.assert_allclose(evaluator.start(mask).scan(direction, units).loss, alone)


@pytest.mark.parametrize("name", ["lda", "bayes"])
def test_a_subset_with_no_variance_is_refitted(name):
    X, y, _ = table("collinear")
    check(MODELS[name], X[:, 3:], y, start=[0, 0, 0], moves=1, refits=True)
    check(MODELS[name], X[:, 3:], y, start=[0, 1, 1], moves=1, refits=True)


def test_naive_bayes_loses_no_digits_to_a_column_that_leaves():
    X, y, _ = table("plain")
    X[:, 0] = np.where(y == 0, 0, X[:, 0] > 0)
    X[0, 0], X[:, 5] = 1e4, X[:, 5] * 1e4
    check(GaussianNB(), X, y, start=[1] * 6, scoring="roc_auc")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (LogisticRegression(solver="saga", l1_ratio=0.5, penalty="elasticnet"), "elastic-net"),
        (LinearDiscriminantAnalysis(tol=1e-9), "tol"),
    ],
)
def test_other_models_say_why_they_are_refitted(model, reason):
    X, y, _ = table("collinear")
    assert reason in evaluator_of(pb.CrossValidated(model, X, y))[0].name


@each_model
def test_values_whose_squares_overflow_are_left_to_the_estimator(model):
    X, y, _ = table("plain")
    assert "spreads over" in evaluator_of(pb.CrossValidated(model, X * 1e200, y))[0].name


@each_model
def test_a_table_with_categories_and_gaps(model):
    X, y, _ = table("plain")
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 3] > 1.5, np.nan, X[:, 1]), "unused": X[:, 4]})
    frame["kind"] = np.where(np.arange(len(y)) == 0, "rare", np.array(["x", "y", "z"])[np.digitize(X[:, 2], [-1, 0])])
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((SimpleImputer(), ["a", "b"]), (encoder, ["kind"]))
    check(make_pipeline(steps, model), frame, y, start=[1, 0, 1, 1], moves=2, scoring="neg_log_loss")


@each_model
def test_breast_cancer_takes_the_path_of_refitting(model):
    X, y = load_breast_cancer(return_X_y=True)
    fast, slow = (pb.select(pb.CrossValidated(model, X[:, :8], y, cv=2, fast=fast)) for fast in (True, False))
    assert [step.feature for step in fast.steps] == [step.feature for step in slow.steps]
    assert fast.score == pytest.approx(slow.score)
    assert "refit" not in fast.evaluator


@each_model
def test_digits_stay_fast(model):
    X, y = load_digits(return_X_y=True)
    X, y = X[y < 4][:200], y[y < 4][:200]
    fast, slow = (evaluator_of(pb.CrossValidated(model, X, y, cv=2, fast=fast))[0] for fast in (True, False))
    everything, some = np.ones(64, dtype=bool), np.array([0, 8, 21, 56])
    expected = [slow.start(everything.copy()).scan(DROP, some[[place]]).loss[0] for place in range(len(some))]
    np.testing.assert_allclose(fast.start(everything).scan(DROP, np.arange(64)).loss[some], expected)
    assert "refit" not in fast.name
