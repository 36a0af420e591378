import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from walking import evaluator_of

import pareback as pb
from pareback.cli.main import main
from pareback.data.loading import load_table
from pareback.objectives.cross_validated.estimators import BOOSTERS, final_step
from pareback.objectives.cross_validated.presets import MODELS, from_table

rng = np.random.default_rng(0)
AGE, CITY = rng.standard_normal(120), rng.choice(["oslo", "lima", "pune"], 120)
SIGNAL = AGE + 2 * (CITY == "lima") + rng.standard_normal(120) / 2
FRAME = pd.DataFrame(
    {
        "age": 1e4 * AGE,
        "city": np.where(rng.random(120) < 0.05, None, CITY),
        "pay": np.where(rng.random(120) < 0.2, np.nan, rng.standard_normal(120)),
        "spend": SIGNAL,
        "buys": np.where(SIGNAL > 0.6, "yes", "no"),
        "day": rng.integers(20, size=120),
    }
)
FEATURES = ["age", "city", "pay"]


def objective(model, target, frame=FRAME, features=FEATURES, **options):
    return from_table(load_table(frame), target, model, features=features, cv=2, **options)


FAST = [("linear", "spend"), ("ridge", "spend"), ("knn", "spend")]
FAST += [(model, "buys") for model in ("ridge", "logistic", "lda", "naive-bayes", "knn")]


@pytest.mark.parametrize(("model", "target"), FAST)
def test_fast_models_stay_fast_with_categories_and_gaps(model, target):
    fast, slow = (pb.select(objective(model, target, fast=fast), size=(1, 3)) for fast in (True, False))
    assert not fast.evaluator.startswith("refitting")
    assert fast.best(2).features == ("age", "city")
    assert [step.feature for step in fast.steps] == [step.feature for step in slow.steps]
    assert [step.score for step in fast.steps] == pytest.approx([step.score for step in slow.steps])
    assert len(fast.model.predict(FRAME[list(fast.selected)])) == 120


@pytest.mark.parametrize("target", ["spend", "buys"])
@pytest.mark.parametrize("model", sorted(set(MODELS) - {model for model, _ in FAST} - set(BOOSTERS)))
def test_other_models_learn_from_categories_and_gaps(model, target):
    evaluator, _ = evaluator_of(objective(model, target))
    assert -evaluator.start(np.ones(3, dtype=bool)).loss > (0.6 if target == "buys" else 0.3)


@pytest.mark.parametrize("target", ["spend", "buys"])
@pytest.mark.parametrize("model", BOOSTERS)
def test_boosting_libraries_stop_early_on_categories_gaps_and_any_name(model, target):
    frame = FRAME.rename(columns={"age": 'age: ["years"]'})
    given = objective(model, target, frame, list(frame.columns[:3]), early_stopping=0.2)
    quick = {"lightgbm": {"n_jobs": 1, "min_child_samples": 3}, "catboost": {"depth": 2, "thread_count": 1}}
    final_step(given.estimator)[1].set_params(learning_rate=0.5, **quick.get(model, {}))
    assert given.prepare().own_score(np.arange(3)) > (0.6 if target == "buys" else 0.3)


@pytest.mark.parametrize(("model", "target"), [("logistic", "buys"), ("xgboost", "buys"), ("linear", "spend")])
def test_a_test_file_is_read_as_the_training_file_was(model, target, tmp_path):
    later = FRAME[FRAME.city != "lima"].iloc[::-1, ::-1].reset_index(drop=True)
    FRAME.to_csv(tmp_path / "now.csv", index=False)
    later.to_csv(tmp_path / "later.csv", index=False)
    flags = ["--target", target, "--model", model, "--features", "age,city", "--cv", "2", "--size", "2"]
    files = [tmp_path / "now.csv", "--test", tmp_path / "later.csv", "--save", tmp_path / "result.json"]
    assert CliRunner().invoke(main, ["select", *map(str, files), *flags], catch_exceptions=False).exit_code == 0
    given, rows = objective(model, target, features=["age", "city"]), np.flatnonzero(FRAME.city != "lima")
    expected = given.prepare().fitted(np.arange(2)).score(given.X.iloc[rows], given.y[rows])
    assert pb.load(tmp_path / "result.json").assessment.score == pytest.approx(expected)


def test_test_rows_may_have_new_levels_and_gaps_but_no_new_class():
    given, later = objective("logistic", "buys"), FRAME[:2].assign(city="rome", age=np.nan)
    (X, y, _), _ = given.test_rows(later)
    assert X.city.isna().all()
    assert X.age.tolist() == [FRAME.age.median()] * 2
    assert y.tolist() == later.buys.tolist()
    for spoilt in (later.assign(buys="maybe"), later.assign(age="old")):
        with pytest.raises(pb.InputError, match=r"has not seen|old"):
            given.test_rows(spoilt)


def test_an_absent_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(pb.InputError, match="pip install lightgbm"):
        objective("lightgbm", "spend")


def test_a_repeating_id_keeps_its_rows_together():
    patient = np.arange(120) // 3 + 1000
    problem = objective("logistic", "buys", FRAME.assign(patient_id=patient)).prepare()
    assert not any(set(patient[train]) & set(patient[test]) for train, test in problem.folds)
    assert problem.layout().inferred_id == "patient_id"
    assert any("patient_id" in notice.text for notice in problem.notices)


def test_gaps_are_filled_from_training_rows_alone():
    problem = objective("linear", "spend").prepare()
    model = problem.learner.fit(np.arange(3), np.arange(30))
    assert model[0].named_transformers_["gaps"].statistics_ == pytest.approx([FRAME.pay[:30].median()])


def test_folds_follow_the_seed():
    first, again, other = (objective("lda", "buys", seed=seed).prepare().folds.fingerprint() for seed in (0, 0, 1))
    assert first == again != other


def test_groups_stay_whole_and_time_stays_in_order():
    grouped, timed = (objective("logistic", "buys", **{option: "day"}).prepare() for option in ("groups", "time"))
    for train, test in grouped.folds:
        assert not set(FRAME.day[train]) & set(FRAME.day[test])
    for problem in (timed, timed.on_rows(np.sort(rng.integers(120, size=120)))):
        days = problem.learner.rows.groups
        assert problem.layout().ordered
        assert all(days[train].max() < days[test].min() for train, test in problem.folds)


def test_the_result_tells_what_was_read():
    frame = FRAME.assign(spend=FRAME.spend.where(FRAME.index > 1))
    result = pb.select(objective("linear", "SPEND", frame, None, exclude=["buys"], weights="day"))
    assert result.features == tuple(FEATURES)
    assert (result.n_rows, result.data.n_rows_read, result.data.target) == (118, 120, "spend")
    assert result.data.kinds == {"city": "category (3 levels)"}
    assert "Dropped 2 rows with no spend." in [notice.text for notice in result.notices]
    assert objective("linear", "spend", missing="drop").prepare().n_rows == len(FRAME.dropna())


@pytest.mark.parametrize(
    ("model", "target", "options", "message"),
    [
        ("forrest", "spend", {}, "Did you mean 'forest'"),
        ("linear", "buys", {}, "Try logistic"),
        ("logistic", "spend", {}, "needs classes"),
        ("linear", "spend", {"groups": "day", "time": "day"}, "not both"),
        ("linear", "spend", {"time": "buys"}, "must hold numbers"),
        ("linear", "spend", {"missing": "error"}, "missing in city, pay"),
    ],
)
def test_bad_requests_are_refused(model, target, options, message):
    with pytest.raises(pb.InputError, match=message):
        objective(model, target, **options)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("name", {}, "'name' is text with 120 values"),
        ("same", {}, "'same' never"),
        ("buys", {"weights": "spend"}, "'spend'"),
    ],
)
def test_a_bad_column_is_named(target, options, message):
    frame = FRAME.assign(name=[f"row {at}" for at in range(120)], same="yes")
    with pytest.raises(pb.InputError, match=message):
        objective("logistic", target, frame, **options)
