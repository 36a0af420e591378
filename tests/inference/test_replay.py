"""A replay must select what the real search would, on rows whose full model has the replayed estimates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pareback as pb
from pareback.inference.replay import Replay
from pareback.inference.slopes import Slopes
from pareback.selection import inputs_of

pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")


def table(seed, n=60):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6)) + 0.8 * rng.normal(size=(n, 1))
    frame = pd.DataFrame(X * [1, 100, 0.01, 1, 1, 1] + 5, columns=list("abcdef"))
    return frame.assign(g=rng.choice(list("uvw"), n), y=0.4 * X[:, :3].sum(axis=1) + rng.normal(size=n))


def replay_of(result):
    problem, search, options = inputs_of(result)
    selected = np.flatnonzero([name in result.selected for name in result.features])
    full = Slopes(problem, np.arange(len(result.features)))
    return Replay(problem, search, options, full, Slopes(problem, selected)), full, problem


def chosen(replay, change):
    return replay.plan.space.units.features_in(replay.select(change))


@pytest.mark.parametrize(
    ("objective", "search"),
    [
        ({}, {}),
        ({"criterion": "bic"}, {"method": "forward"}),
        ({"criterion": "aicc"}, {"method": "exhaustive"}),
        ({"criterion": "ebic"}, {"method": "floating-forward"}),
        ({"criterion": "cp"}, {"method": "swap"}),
        ({"criterion": "adjr2"}, {"method": "beam"}),
        ({"criterion": "rss"}, {"size": 3, "choose": "within:2"}),
        ({"criterion": "pvalue", "alpha": (0.1, 0.2)}, {"method": "stepwise", "start": []}),
        ({"criterion": "pvalue", "test": "score"}, {"feature_groups": [["a", "f"]], "keep": ["e"]}),
        ({"signs": "+", "max_vif": 1.5}, {}),
        ({"exposure": "a", "change_in_estimate": 0.1}, {}),
        ({"formula": "y ~ (a + b + g)^2 + I(2 * a) + I(a + b)"}, {}),
        ({}, {"costs": range(1, 8), "max_cost": 7, "tol": 1.0}),
    ],
)
def test_a_gaussian_replay_is_the_search_on_other_rows(objective, search):
    def select(frame):
        return pb.select(
            pb.Regression(frame, **({"target": "y"} if "formula" not in objective else {}), **objective), **search
        )

    frame, answers = table(1), set()
    replay, full, problem = replay_of(select(frame))
    for seed in range(8):
        change = full.errors * np.random.default_rng(seed).normal(size=len(full.errors))
        moved = frame.assign(y=frame.y + problem.design.X[:, full.numbers] @ change)
        answers.add(answer := select(moved).selected)
        assert chosen(replay, change) == answer
    assert len(answers) > 1


@pytest.mark.parametrize(
    "options",
    [
        {"target": "event", "family": "binomial"},
        {"target": "event", "family": "binomial", "link": "probit", "criterion": "pvalue"},
        {"target": "count", "family": "poisson", "criterion": "bic"},
        {"target": "count", "family": "poisson", "criterion": "pvalue", "test": "f"},
        {"target": "count", "family": "negative-binomial"},
        {"target": "time", "family": "gamma"},
        {"target": "time", "family": "gamma", "weights": "weight"},
        {"target": "time", "family": "gamma", "weights": "weight", "criterion": "pvalue", "test": "lr"},
        {"target": "time", "event": "seen"},
        {"target": "level", "family": "ordinal"},
        {"target": "level", "family": "multinomial", "criterion": "ebic"},
        {"target": "y", "criterion": "press"},
        {"target": "y", "groups": "cluster"},
        {"target": "event", "groups": "cluster", "criterion": "aic"},
        {"target": "y", "sampling_weights": "weight"},
        {"target": "y", "random": "cluster"},
        {"target": "event", "strata": "cluster"},
    ],
    ids=lambda options: "-".join(options.values()),
)
def test_at_the_observed_estimates_a_replay_nearly_always_agrees(options):
    agreements = []
    for seed in range(5):
        frame, rng = table(seed, 400), np.random.default_rng(seed + 100)
        eta = (frame.a - 5) * 0.35 + (frame.d - 5) * 0.12 + rng.normal(size=50)[(cluster := np.arange(400) // 8)] / 3
        frame = frame.assign(
            y=eta + rng.normal(size=400),
            event=(eta + rng.logistic(size=400) > 0) * 1,
            count=rng.poisson(np.exp(eta)),
            time=rng.exponential(np.exp(eta)),
            seen=rng.random(400) < 0.8,
            level=np.digitize(eta + rng.logistic(size=400), [-0.7, 0.7]),
            cluster=cluster,
            weight=rng.uniform(1, 9, 400),
        )
        result = pb.select(pb.Regression(frame, features=list("abcdefg"), **options))
        replay, full, _ = replay_of(result)
        answer = chosen(replay, np.zeros(len(full.values)))
        agreements += [(name in answer) == (name in result.selected) for name in result.features]
        if not seed:
            found = result.inference()
            assert set(found.term) == set(result.selected)
            assert np.isfinite(found.drop(columns="term")).all(axis=None)
    assert np.mean(agreements) > 0.9


@pytest.mark.parametrize(("test", "critical"), [("f", stats.t(6).isf(0.025)), ("wald", stats.norm.isf(0.025))])
def test_a_mixed_model_is_replayed_on_the_degrees_of_freedom_of_its_test(test, critical):
    rng, school = np.random.default_rng(0), np.arange(80) // 10
    x = rng.normal(size=8)[school]
    frame = pd.DataFrame({"x": x, "school": school, "y": 3 * x + rng.normal(size=8)[school] + rng.normal(size=80)})
    replay, full, _ = replay_of(pb.select(pb.Regression(frame, "y", random="school", criterion="pvalue", test=test)))
    assert [chosen(replay, share * critical * full.errors - full.values) for share in (0.98, 1.02)] == [(), ("x",)]
