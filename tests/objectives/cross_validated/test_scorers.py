"""`make_scorer` objects on the fast evaluators, against refitting."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import average_precision_score, make_scorer
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from walking import assert_walks_like, evaluator_of

import pareback as pb
from pareback.core.protocol import DROP, EVERY
from pareback.objectives.cross_validated.refitting import quick_score

pytestmark = pytest.mark.filterwarnings("ignore")

LOGISTIC = LogisticRegression(solver="newton-cholesky", tol=1e-13)
CLASSIFIERS = [LOGISTIC, LinearDiscriminantAnalysis(), GaussianNB(), KNeighborsClassifier(), RidgeClassifier()]


def table(classes=0, rows=90):
    """Rows repeat in every subset of few columns, so that predictions tie."""
    rng = np.random.default_rng(0)
    X = rng.choice(2 * rng.standard_normal(6), (rows, 3))
    y = X[:, 0] - X[:, 1] + 2 * rng.standard_normal(rows)
    return X, np.array(list("abc"))[(rankdata(y) * classes / (rows + 1)).astype(int)] if classes else y


def profit(y, labels, amount, sample_weight=None):
    return np.average(amount * (np.asarray(y) == labels), weights=sample_weight)


def sums_and_ranks(y, values, decimals=None):
    """Sees every value, its place, and each tie."""
    places = np.sin(np.arange(values.size)).reshape(values.shape)
    return np.mean(places * (values + rankdata(values.round(decimals) if decimals else values, axis=0)))


def check(model, X, y, cv=2, **options):
    fast, units = evaluator_of(pb.CrossValidated(model, X, y, cv=cv, **options))
    slow, _ = evaluator_of(pb.CrossValidated(model, X, y, cv=cv, fast=False, **options))
    assert "refitting" not in fast.name

    def refit(positions):
        return slow.start(np.isin(np.arange(X.shape[1]), positions)).loss

    assert_walks_like(fast, units, refit, seed=1, moves=0, start=[1, 1, 0], rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_each_response_of_each_classifier(model, classes):
    X, y = table(classes)
    check(model, X, pd.Series(y), scoring=make_scorer(profit), score_params={"amount": np.arange(len(y))})
    for method in ("predict_proba", "decision_function"):
        if hasattr(model, method):
            check(model, X, y, scoring=make_scorer(sums_and_ranks, response_method=method, greater_is_better=False))


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), KNeighborsRegressor()], ids=repr)
def test_each_regressor(model):
    X, y = table()
    # scikit-learn sums the same neighbours in different orders, so its own ties are off by rounding.
    scorer = make_scorer(sums_and_ranks, decimals=9 if isinstance(model, KNeighborsRegressor) else None)
    check(model, X, y, scoring=scorer)
    check(model, X, np.column_stack([y, y**2]), scoring=scorer)
    check(model, X, y, scoring="neg_median_absolute_error")
    check(model, X[:12], y[:12], cv=LeaveOneOut(), scoring=make_scorer(sums_and_ranks))


def test_the_positive_class_and_the_weights_reach_the_metric():
    X, y = table(2)
    weights = np.arange(len(y)) % 3 + 0.5
    for method in ("predict_proba", "decision_function"):
        scorer = make_scorer(average_precision_score, response_method=method, pos_label="a")
        check(LOGISTIC, X, y, scoring=scorer, sample_weight=weights)
    check(LOGISTIC, X, y, scoring=make_scorer(profit, amount=2), sample_weight=weights)


@pytest.mark.parametrize("scorer", [make_scorer(profit, amount=1), make_scorer(partial(profit, amount=1))])
def test_a_scorer_is_shown_by_its_metric(scorer):
    assert pb.select(pb.CrossValidated(GaussianNB(), *table(2), scoring=scorer)).criterion == "profit"


def test_a_broken_metric_raises_its_own_error():
    with pytest.raises(TypeError, match="amount"):
        pb.select(pb.CrossValidated(Ridge(), *table(), scoring=make_scorer(profit)))


def test_a_function_of_the_estimator_is_refitted():
    objective = pb.CrossValidated(Ridge(), *table(), scoring=lambda model, X, y: model.coef_.sum())
    assert "refitting, because the scorer needs" in evaluator_of(objective)[0].name


def test_the_empty_set_is_barred_if_the_scorer_cannot_take_it():
    scorer = make_scorer(sums_and_ranks, response_method="decision_function")
    fast, slow = (
        pb.select(pb.CrossValidated(LOGISTIC, *table(2), cv=2, scoring=scorer, fast=fast)) for fast in (True, False)
    )
    assert (fast.selected, fast.stop_reason, fast.notices) == (slow.selected, slow.stop_reason, slow.notices)


def forms_seen(model, X, y, method, fast):
    """The shapes and types of what a metric is given in a search that never meets the empty set."""
    seen = set()

    def note(truth, response):
        seen.add((response.shape, response.dtype.kind))
        return -np.unique(response).size

    scorer = make_scorer(note, response_method=method)
    evaluator, _ = evaluator_of(pb.CrossValidated(model, X, y, cv=KFold(2), scoring=scorer, fast=fast))
    assert ("refitting" not in evaluator.name) == fast
    seen.clear()
    evaluator.start(np.array([True, True, False])).scan(DROP, np.array([0, 1]), EVERY)
    return seen


@pytest.mark.parametrize("form", [np.ravel, pd.Series, np.vstack, pd.DataFrame, lambda y: pd.DataFrame({0: y, 1: -y})])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), KNeighborsRegressor(20)], ids=repr)
def test_a_metric_gets_the_shape_that_a_regressor_predicts(model, form):
    X, y = table()
    own = clone(model).fit(X, form(y)).predict(X[:45])
    assert forms_seen(model, X, form(y), "predict", fast=True) == {(own.shape, "f")}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_a_metric_gets_the_form_of_a_classifiers_own_answers(model, classes):
    X, y = table(classes)
    codes = pd.Series(np.unique(y, return_inverse=True)[1])
    cases = [(each, "predict") for each in (pd.DataFrame(y), codes.astype("Int64"), codes.astype("int8"), codes > 0)]
    for target, method in [*cases, (y, "predict_proba"), (y, "decision_function")]:
        if hasattr(model, method):
            assert forms_seen(model, X, target, method, True) == forms_seen(model, X, target, method, False)


@pytest.mark.parametrize("cv", [KFold(3), LeaveOneOut()], ids=repr)
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), KNeighborsRegressor()], ids=repr)
def test_a_metric_that_would_broadcast_scores_as_in_scikit_learn(model, cv):
    X, y = np.hsplit(np.random.default_rng(0).standard_normal((24, 4)), [3])
    scorer = make_scorer(lambda truth, guess: -np.abs(np.ravel(truth) - guess).mean())
    result = pb.select(pb.CrossValidated(model, X, pd.DataFrame(y), cv=cv, scoring=scorer), size=2)
    assert result.score == pytest.approx(cross_val_score(model, X[:, result.selected], y, cv=cv, scoring=scorer).mean())


def test_a_deviance_of_counts_with_zeros_needs_no_refitting():
    X, y = table()
    check(KNeighborsRegressor(30), X, np.maximum(y, 0).round(), scoring="neg_mean_poisson_deviance")


def test_the_quick_score_heeds_the_scorers_parameters():
    X, y = np.arange(20.0)[:, None], np.arange(20) // 10
    problem = pb.CrossValidated(GaussianNB(), X, y, scoring="accuracy", score_params={"normalize": False}).prepare()
    assert quick_score(problem.learner, GaussianNB().fit(X, y), X, np.arange(20)) == 20
