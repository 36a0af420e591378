"""What every family must do. A new one needs only its entry in `TARGETS`."""

import itertools
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pareback as pb
from pareback.objectives.regression.families.registry import FAMILIES

FEATURES = ["a", "b", "noise", "group"]
EVERY = np.arange(len(FEATURES))
TARGETS = {
    "gaussian": {"target": "y"},
    "binomial": {"target": "ill"},
    "multinomial": {"target": "vote"},
    "ordinal": {"target": "grade"},
    "poisson": {"target": "claims"},
    "negative-binomial": {"target": "visits"},
    "gamma": {"target": "cost"},
    "cox": {"target": "time", "event": "died"},
    "conditional-logistic": {"target": "ill", "strata": "side"},
}
#: Other ways to give a family its target, and the links that are not the usual ones.
FORMS = {
    "cbind(hits, misses)": "binomial",
    "Surv(start, time, died)": "cox",
    "probit": "binomial",
    "cloglog": "binomial",
}
LINKED = {"probit": "ill", "cloglog": "cbind(hits, misses)"}
pytestmark = [
    pytest.mark.parametrize("name", [*FAMILIES, *FORMS]),
    pytest.mark.filterwarnings("ignore:The .* show overdispersion"),
]


def regression(frame, name, features=FEATURES, **options):
    if name in FORMS:
        left, options = LINKED.get(name, name), options | {"link": name if name in LINKED else None}
        return pb.Regression(frame, formula=f"{left} ~ {' + '.join(features)}", **options)
    return pb.Regression(frame, features=features, family=name, **TARGETS[name], **options)


def whole(frame, name, features=FEATURES, **options):
    return pb.select(regression(frame, name, features, **options), size=len(features))


def test_each_step_is_the_best_refit(frame, name):
    left = list(FEATURES)
    for step in pb.select(regression(frame, name), size=1).steps:
        refits = {out: whole(frame, name, [each for each in left if each != out]).score for out in left}
        assert (step.feature, step.score) == (min(refits, key=refits.get), pytest.approx(min(refits.values())))
        left.remove(step.feature)
    assert len(left) == 1


def test_the_model_is_the_one_scored(frame, name):
    result, family = pb.select(regression(frame, name)), FAMILIES[FORMS.get(name, name)]
    family = family.with_link(name if name in LINKED else None)
    model = pickle.loads(pickle.dumps(result.model))
    assert (model.family, model.ratio_name) == (family.name, family.ratio_name)
    assert model.statistics["aic"] == pytest.approx(result.score)
    assert model.statistics["bic"] == pytest.approx(whole(frame, name, result.selected, criterion="bic").score)
    assert_allclose(model.predict(frame[7:8]), model.predict(frame)[7:8])


def test_extended_bic_charges_for_the_number_of_subsets(frame, name):
    numbers = ["a", "b", "noise", "size", "copies"]
    scores = {
        subset: whole(frame, name, subset, criterion="bic").score + 2 * math.log(math.comb(5, size))
        for size in (2, 4)
        for subset in itertools.combinations(numbers, size)
    }
    for size, method in ((2, "exhaustive"), (4, "backward")):
        result = pb.select(regression(frame, name, numbers, criterion="ebic"), method, size=size)
        assert result.score == pytest.approx(min(score for subset, score in scores.items() if len(subset) == size))


def test_frequency_weights_repeat_rows(frame, name):
    counted = whole(frame, name, frequency_weights="copies").model
    repeated = whole(frame.loc[frame.index.repeat(frame["copies"])], name).model
    assert counted.statistics == pytest.approx(repeated.statistics)
    assert_allclose([row[2:] for row in counted.table], [row[2:] for row in repeated.table], rtol=1e-5)


def test_every_test_that_it_allows_finds_the_noise(frame, name):
    for test in FAMILIES[FORMS.get(name, name)].tests:
        by_test = regression(frame, name, ["a", "noise", "b"], criterion="pvalue", test=test)
        assert pb.select(by_test, size=2).selected == ("a", "b")


def test_its_metrics_on_the_fitted_rows(frame, name):
    problem, model = regression(frame, name).prepare(), whole(frame, name).model
    predictions = problem.predictor(EVERY)(problem.sample())
    scores = predictions.scores([*problem.metrics(), problem.metric().name])
    assert np.isfinite(list(scores.values())).all()
    assert_allclose(predictions.values, model.predict(frame), rtol=1e-5)
    n = problem.design.every_weight.sum()
    exact = {"calibration_slope": 1, "calibration_intercept": 0, "deviance": model.statistics["deviance"] / n}
    exact["calibration_in_the_large"] = 0
    for metric in scores.keys() & exact.keys():
        assert scores[metric] == pytest.approx(exact[metric], abs=1e-5)
    shift, parameters = np.split(problem.sample().intercepts(predictions.linear, 1.0), [1])
    assert_allclose(shift, 0, atol=1e-5)
    assert_allclose(problem.design.family.at(parameters).mean(np.c_[predictions.linear]), predictions.values, rtol=1e-5)


def test_another_table_is_read_as_the_fitted_one(frame, name):
    roles = {"target": "died"} if name in FORMS else TARGETS[name]
    problem, target = regression(frame, name).prepare(), roles.get("event", roles["target"])
    rows = np.flatnonzero(frame[target] != frame[target].min())[:60]
    other = frame.iloc[rows].copy()
    other.iloc[0, other.columns.get_loc("a")], other.iloc[1, other.columns.get_loc("group")] = np.nan, "east"
    predict, outside = problem.predictor(EVERY), problem.outside(other)
    assert outside.used.tolist() == [False, False] + [True] * 58
    expected = predict(problem.sample(rows[2:])).scores(problem.metrics())
    assert predict(outside).scores(problem.metrics()) == pytest.approx(expected, nan_ok=True)


def test_rows_with_nothing_to_explain_are_refused(frame, name):
    problem = regression(frame, name).prepare()
    design = problem.design
    flat = replace(design, y=np.ones(len(frame)), event=None if design.event is None else 0 * design.event)
    with pytest.raises(pb.InputError, match="hese rows"):
        design.family.check_resample(flat, problem.recipe.response)
