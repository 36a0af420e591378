import time

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR

import pareback as pb
from pareback.core.units import Units
from pareback.engine import progress as display
from pareback.engine import resuming
from pareback.engine.context import Context
from pareback.engine.parallel import workers

LIGHT = {"n_estimators": 15, "learning_rate": 0.3, "num_leaves": 8, "verbose": -1, "n_jobs": 1}
SIGNALS = (0, 1, 2)


def data(n=300, p=24, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, 3 * X[:, 0] + 2 * X[:, 1] - 2 * X[:, 2] + rng.normal(size=n)


def linear(model=None, **options):
    return pb.CrossValidated(model or LinearRegression(), *data(), **{"cv": 3} | options)


def select(objective, **options):
    return pb.select(objective, "recursive", **options)


class Counted(RegressorMixin, BaseEstimator):
    """Least squares that counts its fits, and fails at some widths."""

    fits = 0

    def __init__(self, fails_at=(), seconds=0.0):
        self.fails_at, self.seconds = fails_at, seconds

    def fit(self, X, y):
        Counted.fits += 1
        time.sleep(self.seconds)
        if X.shape[1] in self.fails_at:
            raise ArithmeticError("no such model")
        self.coef_ = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        return X @ self.coef_


def test_every_score_on_the_path_is_real_and_the_rest_are_marked_as_estimates(tmp_path):
    (X, y), model = data(seed=1), LGBMRegressor(**LIGHT)
    result = select(pb.CrossValidated(model, X, y, cv=3), size=2)
    assert len(result.steps[-1].features) == 1
    assert "from the trees" in result.evaluator
    left = set(range(24))
    for step in result.steps:
        assert step.candidates.keys() | step.estimates.keys() == left
        assert not step.candidates.keys() & step.estimates.keys()
        assert len(step.candidates) == (3 if len(step.features) == 1 else 0)
        left -= set(step.features)
        assert step.size == len(left)
        assert step.score == pytest.approx(cross_val_score(model, X[:, sorted(left)], y, cv=3).mean(), rel=1e-12)
    assert (len(result.steps[0].features), result.steps[0].reason) == (21, "no better than noise")
    result.save(tmp_path / "result.json")
    assert pb.load(tmp_path / "result.json").steps == result.steps


def test_a_pair_that_helps_only_together_survives():
    X, _ = data(900, 12)
    model = LGBMClassifier(**LIGHT | {"n_estimators": 40, "num_leaves": 15})
    assert select(pb.CrossValidated(model, X, (X[:, 4] > 0) ^ (X[:, 9] > 0), cv=2)).selected == (4, 9)


@pytest.mark.parametrize(
    "model",
    [LGBMRegressor(**LIGHT, colsample_bytree=0.5), RandomForestRegressor(8, max_features=0.5, random_state=0), Ridge()],
    ids=["boosting", "forest", "ridge"],
)
def test_one_of_two_copies_survives(model):
    X, y = data(400, 12)
    X[:, 7] = X[:, 2] + 1e-3 * X[:, 7]
    assert select(pb.CrossValidated(model, X, y, cv=2), size=3).selected in (SIGNALS, (0, 1, 7))


def test_a_weak_feature_survives_being_shared_among_many_copies():
    X, y = data(2000, 16)
    X[:, 8:] = X[:, [8]]
    y = y + 2 * X[:, 3:8].sum(axis=1) + 0.2 * X[:, 8]
    result = select(pb.CrossValidated(Ridge(), X, y, cv=3))
    assert (len(result.selected), result.selected[:8]) == (9, tuple(range(8)))
    assert result.steps[0].reason == "a near-copy stays"


def test_of_near_copies_the_kept_or_the_cheap_one_stays():
    X, y = data(p=6)
    X[:, 3:5] = X[:, [2]] + 0.01 * X[:, 3:5]
    objective = pb.CrossValidated(Ridge(), X, y, cv=3)
    assert select(objective, keep=[4]).selected == (0, 1, 4)
    assert select(objective, costs=[1, 1, 3, 2, 3, 1], max_cost=20).selected == (0, 1, 3)


def test_near_copies_whose_difference_matters_both_stay():
    X, y = data(p=8)
    X[:, 4] = X[:, 3] + 0.1 * X[:, 4]
    assert select(pb.CrossValidated(LinearRegression(), X, y + 5 * (X[:, 4] - X[:, 3]))).selected == (0, 1, 2, 3, 4)


def test_features_too_weak_to_beat_noise_alone_stay_together():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=500)
    X, y = signal[:, None] + 1.5 * rng.normal(size=(500, 40)), signal + 0.5 * rng.normal(size=500)
    result = select(pb.CrossValidated(Ridge(), X, y))
    assert result.score >= result.start_score
    assert len(result.selected) > 10
    assert not result.notices


def test_the_luck_of_a_few_weak_features_does_not_pass_for_the_worth_of_all():
    ratios = []
    for rng in map(np.random.default_rng, range(4)):  # On three of these, a lucky few score as well as all.
        X = rng.normal(size=(2800, 100))
        y = 0.12 * X[:, :40].sum(axis=1) + rng.normal(size=2800)
        models = select(pb.CrossValidated(Ridge(), X[:800], y[:800])), Ridge().fit(X[:800], y[:800])
        pruned, whole = (np.square(each.predict(X[800:]) - y[800:]).mean() for each in models)
        ratios.append(pruned / whole)
    assert np.mean(ratios) < 1.05


def test_weak_features_that_the_test_rows_vouch_for_together_stay():
    ratios = []
    for rng in map(np.random.default_rng, range(3)):  # Accuracy is too coarse to show what a few of them lose.
        factors = rng.normal(size=(2500, 2))
        X = factors.repeat(15, axis=1) + 1.5 * rng.normal(size=(2500, 30))
        X, y = np.hstack([X, rng.normal(size=(2500, 15))]), 2 * factors.sum(axis=1) + rng.logistic(size=2500) > 0
        models = select(pb.CrossValidated(SVC(), X[:500], y[:500])), SVC().fit(X[:500], y[:500])
        pruned, whole = (np.mean(each.predict(X[500:]) != y[500:]) for each in models)
        ratios.append(pruned / whole)
    assert np.mean(ratios) < 1.05


def test_a_model_that_ranks_the_rows_well_is_not_called_noise():
    rng = np.random.default_rng(12)
    X = rng.normal(size=(300, 40))
    y = 0.4 * X[:, :25].sum(axis=1) + rng.logistic(size=300) > 0
    result = select(pb.CrossValidated(LGBMClassifier(**LIGHT), X, y))
    assert result.selected
    assert not result.notices


def test_a_short_time_series_keeps_its_weak_signals():
    for rng in map(np.random.default_rng, (5, 8)):  # Its score is too rough to show that the start knows anything.
        X = rng.normal(size=(80, 22))
        y = X[:, :6].sum(axis=1) + rng.logistic(size=80) > 0
        assert set(select(pb.CrossValidated(LogisticRegression(), X, y, cv=TimeSeriesSplit(3))).selected) & set(
            range(6)
        )


def test_noise_does_not_come_back_to_match_a_start_that_knows_nothing():
    rng = np.random.default_rng(108)  # One column passes by luck, and a few score worse than all.
    X, y = np.exp(1.5 * rng.normal(size=(400, 30))), np.exp(rng.normal(size=400))
    assert len(select(pb.CrossValidated(make_pipeline(StandardScaler(), SVR()), X, y)).selected) == 1


def test_weak_features_that_seem_to_help_together_come_back_only_once():
    rng = np.random.default_rng(25)  # A coin flip, on which all the columns have a lucky AUC of 0.61.
    X, y = rng.standard_normal((300, 50)), rng.integers(2, size=300)
    assert len(select(pb.CrossValidated(LogisticRegression(), X, y, scoring="roc_auc")).selected) <= 2


def test_constant_columns_leave_though_all_the_weak_features_stay():
    rng = np.random.default_rng(3)
    signal = rng.normal(size=200)
    X, y = signal[:, None] + 3 * rng.normal(size=(200, 12)), signal + 0.1 * rng.normal(size=200)
    assert select(pb.CrossValidated(Ridge(), np.c_[X, np.ones((200, 2))], y)).selected == tuple(range(12))


def test_where_nothing_beats_noise_the_answer_is_nothing_and_says_so():
    objective = pb.CrossValidated(Ridge(), data()[0], data(seed=2)[1])
    for options, size, text in (
        ({}, 0, "No feature does"),
        ({"keep": [3]}, 1, "beyond those kept"),
        ({"size": 2}, 2, "No"),
    ):
        result = select(objective, **options)
        assert len(result.selected) == size
        (notice,) = result.notices
        assert text in notice.text
        assert "better than noise" in notice.text


@pytest.mark.parametrize(("scoring", "name"), [(None, "r2"), ("neg_max_error", "neg_max_error")])
def test_a_grid_search_of_noise_leaves_nothing_too(scoring, name):
    search, X, y = GridSearchCV(Ridge(), {"alpha": [1, 9]}, scoring=scoring, cv=2), data(p=5)[0], data(seed=2)[1]
    result = select(pb.CrossValidated(search, X, y, cv=3))
    assert (result.selected, result.criterion) == ((), name)
    assert result.start_score == pytest.approx(cross_val_score(search, X, y, cv=3).mean())


def test_step_limits_the_rounds_and_leaves_the_answer():
    result = select(linear()), pb.select(linear(), pb.Recursive(step=0.25))
    assert [len(each.steps[0].features) for each in result] == [21, 6]
    assert result[0].selected == result[1].selected == SIGNALS


def test_a_model_that_refuses_shuffled_columns_is_pruned_by_its_scores():
    X, y = data(p=8)

    class Strict(Ridge):
        def fit(self, rows, y):
            if not all(np.isin(X, row).sum(axis=1).max() == len(row) for row in rows[:3]):
                raise ValueError("an unknown row")
            return super().fit(rows, y)

    result = select(pb.CrossValidated(Strict(), X, y, cv=2))
    assert set(SIGNALS) <= set(result.selected)
    assert result.score == max(subset.score for subset in result.subsets.values())
    assert any("shuffled columns (ValueError: an unknown row)" in notice.text for notice in result.notices)


def test_the_paired_error_is_that_of_the_rows_differences():
    (X, y), folds = data(1000, 4), KFold(5)
    problem = pb.CrossValidated(Ridge(), X, y, cv=folds, scoring="neg_mean_squared_error").prepare()
    evaluator = problem.estimating_evaluator(Units(problem.features), Context())
    masks = np.array([[1, 1, 1, 1], [1, 1, 0, 1]], dtype=bool)
    errors = [np.square(y - cross_val_predict(Ridge(), X[:, mask], y, cv=folds)) for mask in masks]
    for mask in masks:
        evaluator.start(mask)
    blocks = (errors[0] - errors[1]).reshape(5, 20, 10).mean(axis=1)
    assert evaluator.paired_error(*masks) == pytest.approx(blocks.std(ddof=1) / np.sqrt(50))


def test_choose_overrides_the_default_and_the_search_goes_as_far_as_it_needs():
    default, best = select(linear()), select(linear(), choose="best")
    assert default.stop_reason == "no_improvement"
    assert best.score == max(subset.score for subset in best.subsets.values())
    assert select(linear(), choose="within:0.6").selected == (0,)
    assert select(linear(), choose="last").selected == ()
    assert select(linear(), patience=0).steps[-1].size >= 3


@pytest.mark.parametrize("size", [1, 3, 17, 23, 24, (5, 9)])
def test_size_is_met(size):
    selected = select(linear(), size=size).selected
    assert len(selected) in (range(5, 10) if size == (5, 9) else [size])
    assert set(SIGNALS[: len(selected)]) <= set(selected)


def test_keep_groups_and_start():
    result = select(linear(), size=4, keep=[5], feature_groups={"pair": [2, 8]}, start=range(20))
    assert result.selected == (0, 1, 2, 5, 8)
    assert "pair" in result.steps[0].estimates
    assert 5 not in result.steps[0].estimates


@pytest.mark.parametrize("size", [None, 4])
def test_costs(size):
    costs = [5, 5, 5, *[1] * 21]
    selected = select(linear(), costs=costs, max_cost=12, size=size).selected
    assert sum(costs[at] for at in selected) <= 12
    assert len(selected) == (size or 2)
    assert 0 in selected


def test_a_dear_feature_does_not_take_the_cheap_ones_with_it():
    assert select(linear(), costs=[50, *[1] * 23], max_cost=10).selected[:2] == (1, 2)
    assert select(linear(), costs=[10, *[1] * 23], max_cost=10).selected[:2] == (1, 2)


def test_budgets_and_the_callback_end_it():
    Counted.fits = 0
    result = select(linear(Counted()), max_evaluations=2)
    # The three folds of the start, and four tables with shadows.
    assert (result.stop_reason, result.n_evaluations, Counted.fits) == ("max_evaluations", 2, 7)
    assert select(linear(), max_seconds=0).stop_reason == "max_seconds"
    assert len(select(linear(), callback=lambda step: len(step.features) > 1).steps) == 1


def test_workers_change_nothing(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_A_POOL", 0.0)
    objective = linear(LGBMRegressor(**LIGHT, colsample_bytree=0.5))
    with joblib.parallel_config(backend="threading"):
        assert select(objective, size=4, n_jobs=3).steps == select(objective, size=4, n_jobs=1).steps


@pytest.mark.filterwarnings("ignore:No subset met so far")
def test_a_resumed_run_repeats_no_fit_and_gives_the_fresh_answer(tmp_path):
    def counting(**options):
        Counted.fits = 0
        return select(linear(Counted()), size=2, **options), Counted.fits

    fresh, all_fits = counting()
    _, early = counting(checkpoint=tmp_path / "run.db", max_evaluations=3)
    resumed, late = counting(checkpoint=tmp_path / "run.db")
    assert resumed.steps == fresh.steps
    assert 0 < early == all_fits - late + resuming._FEW  # It scores that many again, to check the journal.
    # Other groups have other estimates, though their subsets' losses are in the journal.
    groups = {"feature_groups": [[0, 9]]}
    assert counting(checkpoint=tmp_path / "run.db", **groups)[0].steps == counting(**groups)[0].steps


def test_failures():
    assert select(linear(Counted(fails_at=[3]))).selected[:3] == SIGNALS
    with pytest.raises(ArithmeticError, match="no such model"):
        select(linear(Counted(fails_at=[24])))
    with pytest.warns(pb.SelectionWarning):
        assert select(linear(Counted(fails_at=[2])), choose="1se").stop_reason == "failed"


def test_a_feature_that_cannot_be_permuted_goes_last():
    X, y = data(p=6)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(f=lambda frame: frame.a - 0.5)

    def check(table):
        assert not {"a", "f"} <= set(table) or (table.a > table.f).all()
        return table

    result = select(pb.CrossValidated(make_pipeline(FunctionTransformer(check), Ridge()), frame, y, cv=2), size=4)
    assert result.selected == ("a", "b", "c", "f")
    assert result.steps[0].estimates.keys() <= set("bcde")
    assert any("permuted (AssertionError" in notice.text for notice in result.notices)


def test_where_no_feature_can_be_permuted_refits_rank_them():
    X, y = data(p=12)

    def known_rows_only(model, rows, y):
        assert all(np.isin(X, row).sum(axis=1).max() == len(row) for row in rows[:3])
        return model.score(rows, y)

    assert select(pb.CrossValidated(Ridge(), X, y, cv=2, scoring=known_rows_only), size=3).selected == SIGNALS


def test_predictions_of_another_shape_than_the_target_are_left_to_the_scorer():
    class WithSpread(Ridge):
        def predict(self, X):
            return np.column_stack([super().predict(X), np.ones(len(X))])

    def estimates(model):
        scoring = make_scorer(lambda y, guess: -np.mean((y - guess.reshape(len(y), -1)[:, 0]) ** 2))
        return select(linear(model, scoring=scoring), size=24).declined[0].estimates

    assert estimates(WithSpread()) == pytest.approx(estimates(Ridge()))


def worst_error(y, predictions):
    return np.abs(y - predictions).max()


@pytest.mark.parametrize(
    ("scoring", "source"),
    [
        (make_scorer(worst_error, greater_is_better=False), "the trees"),
        (lambda model, X, y: -worst_error(y, model.predict(X)), "the trees"),
        (lambda model, X, y: -worst_error(y, model.predict(X[::-1])[::-1]), "a prediction for each"),
        (lambda model, X, y: -worst_error(y, model.booster_.predict(X)), "a prediction for each"),
    ],
)
def test_any_scorer_gives_the_same_estimates(scoring, source):
    def first_round(scoring):
        return select(linear(LGBMRegressor(**LIGHT), scoring=scoring, cv=2), start=range(5), size=5)

    result = first_round(scoring)
    assert source in result.evaluator
    assert result.declined[0].estimates == pytest.approx(first_round("neg_max_error").declined[0].estimates)


def test_other_kinds_of_model_and_fold():
    (X, y), sites = data(p=8), np.arange(300) // 10
    ranker = pb.CrossValidated(LGBMRanker(**LIGHT), X, np.digitize(y, [0, 3]), groups=sites, cv=GroupKFold(2))
    assert (result := select(ranker, size=3)).selected == SIGNALS
    assert "from the trees" in result.evaluator
    in_place = make_pipeline(StandardScaler(copy=False), Ridge())
    by_row = pb.CrossValidated(in_place, 9 * X[:20] + 50, y[:20], cv=LeaveOneOut(), scoring="neg_mean_squared_error")
    assert select(by_row, size=3, start=range(4)).selected == SIGNALS
    assert len(select(pb.CrossValidated(KMeans(2, n_init=1), X[:, :4], cv=2), size=3).selected) == 3


def test_the_selector_and_the_checks_take_it():
    X, y = data(p=10)
    model = LGBMRegressor(**LIGHT)
    selector = pb.SequentialFeatureSelector(model, method="recursive", cv=2, early_stopping=0.2).fit(X, y)
    assert tuple(selector.get_support(indices=True)) == SIGNALS
    assert selector.result_.settings["objective"]["early_stopping"] == 0.2
    objective = pb.CrossValidated(Counted(), X, y, cv=2)
    inclusion = pb.stability(objective, resamples=3, method="recursive").inclusion
    assert [inclusion[feature] for feature in SIGNALS] == [1, 1, 1]
    assert pb.assess(objective, outer=2, method="recursive").score > 0.9


@pytest.mark.parametrize(
    ("objective", "search", "options", "message"),
    [
        ("x1 + x2", pb.Recursive(), {}, "needs a CrossValidated"),
        (linear(), pb.Recursive(), {"lazy": True}, "lazy"),
        (linear(), pb.Recursive(step=5), {}, "share of the features"),
        (linear(), pb.Recursive(shortlist=0), {}, "shortlist"),
    ],
)
def test_refusals(objective, search, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.select(objective, search, **options)


@pytest.mark.parametrize(("options", "told"), [({}, True), ({"progress": False}, False), ({"lazy": True}, False)])
def test_a_long_exact_search_names_it_early(options, told, monkeypatch, capsys):
    monkeypatch.setattr(display, "STRETCH", 0.01)
    monkeypatch.setattr(display, "LONG", 0.5)
    pb.select(linear(Counted(seconds=0.003), cv=2), "backward", callback=lambda step: True, **options)
    assert capsys.readouterr().err.count("minutes. The method 'recursive'") == told


def test_a_much_smaller_subset_that_is_as_good_is_pointed_out():
    best, smaller = pb.select(linear()), pb.select(linear(), choose="1se")
    (notice,) = best.notices
    assert f"of {len(smaller.selected)} features" in notice.text
    assert "choose='1se'" in notice.text
    assert not smaller.notices
