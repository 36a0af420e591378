"""A problem posed again on other rows, as resampling does."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import pareback as pb

FEATURES = ["a", "b", "noise", "group"]
CASES = {
    "y": {"weights": "size"},
    "ill": {},
    "vote": {},
    "claims": {"family": "poisson", "offset": "small"},
    "cost": {"family": "gamma"},
    "time": {"event": "died"},
}


def held_out(problem, positions, train, test):
    name, problem = problem.metric().name, problem.learnt_from(train)
    return problem.on_rows(train).predictor(positions)(problem.sample(test)).scores([name])[name]


def prepare(frame, target, **options):
    return pb.Regression(frame.assign(small=frame["size"] / 9), target, FEATURES, **CASES[target], **options).prepare()


def pairwise_concordance(time, event, risk, weights, strata):
    agreeing = pairs = 0.0
    for i, j in itertools.permutations(range(len(time)), 2):
        if event[i] and strata[i] == strata[j] and (time[j] > time[i] or (time[j] == time[i] and not event[j])):
            pairs += weights[i] * weights[j]
            agreeing += weights[i] * weights[j] * (1 + np.sign(risk[i] - risk[j])) / 2
    return agreeing / pairs


@pytest.mark.filterwarnings("ignore:The counts show overdispersion")
@pytest.mark.parametrize("target", CASES)
def test_a_resample_is_the_selection_on_those_rows(frame, target):
    rows = np.sort(np.random.default_rng(0).integers(300, size=300))
    problem = prepare(frame, target, frequency_weights="copies")
    pb.select(problem)
    resampled = pb.select(pickle.loads(pickle.dumps(problem)).on_rows(rows))
    afresh = pb.select(prepare(frame.iloc[rows], target))
    assert (resampled.selected, resampled.score) == (afresh.selected, pytest.approx(afresh.score))
    assert resampled.model.coefficients == pytest.approx(afresh.model.coefficients)
    assert_allclose(problem.layout().counts, frame["copies"])


@pytest.mark.parametrize("target", ["y", "ill", "time"])
@pytest.mark.parametrize("level", ["north", "west"])
def test_a_resample_may_lack_a_level(frame, target, level):
    rows = np.flatnonzero(frame["group"] != level)
    problem = prepare(frame, target).on_rows(rows)
    result = pb.select(problem, keep="group")
    assert problem.lacks_level
    assert not prepare(frame, target).on_rows(np.arange(100)).lacks_level
    assert result.score == pytest.approx(pb.select(prepare(frame.iloc[rows], target), keep="group").score)
    assert sum(np.isnan(row.estimate) for row in result.model.table) == 1


def test_a_resample_without_anything_to_explain_is_refused(frame):
    with pytest.raises(pb.InputError, match="lack the class vote = green"):
        prepare(frame, "vote").on_rows(np.flatnonzero(frame["vote"] != "green"))
    with pytest.raises(pb.InputError, match="no event"):
        prepare(frame, "time").on_rows(np.flatnonzero(frame["died"] == 0))
    with pytest.raises(pb.InputError, match="constant"):
        prepare(frame, "claims").on_rows(np.flatnonzero(frame["claims"] == 0))


@pytest.mark.filterwarnings("ignore:The counts show overdispersion")
@pytest.mark.parametrize("target", CASES)
def test_held_out_scores_equal_those_of_scikit_learn(frame, target):
    def score(model, rows):
        y, predicted, ones = rows[target], model.predict(rows.assign(small=rows["size"] / 9)), np.ones(len(rows))
        return {
            "y": lambda: metrics.r2_score(y, predicted, sample_weight=rows["size"]),
            "ill": lambda: metrics.roc_auc_score(y, predicted),
            "vote": lambda: 2 * metrics.log_loss(y, predicted),
            "claims": lambda: metrics.mean_poisson_deviance(y, predicted),
            "cost": lambda: metrics.mean_gamma_deviance(y, predicted),
            "time": lambda: pairwise_concordance(y.to_numpy(), rows["died"].to_numpy(), predicted, ones, ones),
        }[target]()

    train, test, positions = np.arange(120), np.arange(200, 300), np.array([0, 3])
    model = pb.select(prepare(frame[:120], target), size=2, keep=["a", "group"]).model
    problem = prepare(frame, target)
    assert held_out(problem, positions, train, test) == pytest.approx(score(model, frame[200:]))
    assert problem.on_rows(train).own_score(positions) == pytest.approx(score(model, frame[:120]))


def test_press_leaves_a_row_out_with_its_copies(frame):
    problem = pb.Regression(frame[:30], "y", FEATURES, criterion="press").prepare()
    thrice = problem.on_rows(np.arange(30).repeat(3))
    assert pb.select(thrice).start_score == pytest.approx(3 * pb.select(problem).start_score)


def test_knots_and_centres_come_from_the_training_rows_alone(frame):
    formula, train, test = "y ~ ns(a, df=4) + I(center(b)^2) + group", np.arange(80), np.arange(80, 300)
    model = pb.select(pb.Regression(frame[:80], formula=formula), size=3).model
    problem = pickle.loads(pickle.dumps(pb.Regression(frame, formula=formula).prepare()))
    expected = metrics.r2_score(frame["y"][80:], model.predict(frame[80:]))
    assert held_out(problem, np.arange(3), train, test) == pytest.approx(expected)


@pytest.mark.parametrize("features", [None, ["a", "b"]])
def test_a_repeating_id_groups_the_rows_that_are_used(frame, features):
    data = frame[["a", "b", "y"]].assign(patient_id=np.arange(300) // 5 + 100, a=frame["a"][5:])
    problem = pb.Regression(data, "y", features).prepare()
    layout = problem.layout()
    assert (problem.features, layout.inferred_id) == (("a", "b"), "patient_id")
    assert metrics.rand_score(layout.groups, data["patient_id"][5:]) == 1


def test_calibration_leaves_an_offset_as_it_is(frame):
    problem = pb.Regression(frame, "ill", ["a", "b"], offset="size").prepare()
    values, linear = problem.predictor(np.arange(2))(problem.sample())[:2]
    expected = {"calibration_intercept": 0, "calibration_slope": 0.5}
    found = problem.sample().calibration(2 * linear, values)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert problem.sample().calibration(linear + 0.3, values)["calibration_in_the_large"] == pytest.approx(
        -0.3, abs=1e-5
    )


def test_a_sparse_table_stays_sparse_and_is_hashed_by_its_values():
    from scipy import sparse

    X, y = sparse.random_array((60, 8), density=0.3, rng=0, format="csc"), np.arange(60.0)
    X.data[0] = np.nan
    problem = pb.Regression(X, y).prepare()
    assert sparse.issparse(problem.on_rows(np.arange(40)).design.X)
    assert_allclose(problem.design.dense(np.arange(8)), pb.Regression(X.toarray(), y).prepare().design.X)
    assert problem.data.hash != pb.Regression(2 * X, y).prepare().data.hash
