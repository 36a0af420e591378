"""A search among mixed models gives the path of cold refits, and so do its checks."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from walking import assert_walks_like, evaluator_of

import pareback as pb
from pareback.core.protocol import ADD, DROP
from pareback.objectives.regression.backends.adjusted import backend_of
from pareback.objectives.regression.backends.mixed import submodel

pytestmark = pytest.mark.filterwarnings("ignore:The .* show overdispersion")

TERMS = ["a", "height", "noise", "kind"]
NESTED = f"y ~ {' + '.join(TERMS)} + (1 | site / plot)"


def cold_fit(problem, positions):
    return problem.on_rows(np.arange(problem.n_rows)).backend.fit(problem.design.columns_of(np.array(positions, int)))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ a + I(2 * a) + I(0 * a) + soil + height + (1 | site) + (1 | flat)", None),
        ("y ~ I(1e8 * a) + year + kind + (1 + noise | site)", None),
        ("y ~ b + t + height + (t || site) + (1 | rater)", None),
        ("ill ~ a + I(a + noise) + noise + soil + (1 | site)", None),
        ("count ~ a + height + b + offset(log(size)) + (1 | site / plot)", "poisson"),
    ],
)
def test_every_move_is_a_cold_refit(plots, formula, family):
    problem = pb.Regression(plots[::2], formula=formula, family=family).prepare()

    def refit(positions):
        return cold_fit(problem, positions).criterion("aic", problem.design.penalties)

    assert_walks_like(*evaluator_of(problem), refit, seed=0, moves=3, rtol=1e-10)


@pytest.mark.parametrize(("target", "criterion"), [("y", "aicc"), ("y", "ebic"), ("ill", "bic")])
def test_drops_that_earlier_fits_prune_leave_the_path_of_refitting(plots, target, criterion):
    problem = pb.Regression(plots[::2], target, TERMS, random="site", criterion=criterion).prepare()
    result, left = pb.select(problem, "backward", size=1), list(range(4))
    for step in result.steps:
        fits = {problem.features[at]: cold_fit(problem, [each for each in left if each != at]) for at in left}
        scores = {name: fit.criterion(criterion, problem.design.penalties) for name, fit in fits.items()}
        assert (step.feature, step.score) == (min(scores, key=scores.get), pytest.approx(min(scores.values())))
        assert all(step.score < bound <= scores[name] for name, bound in step.bounds.items())
        left.remove(problem.features.index(step.feature))
    assert any(step.bounds for step in result.steps)
    assert set(pb.select(problem, "backward").ranking()["basis"]) == {"exact"}


def test_an_add_ends_the_bounds_on_drops():
    """`a` matters until its twin comes in."""
    rng = np.random.default_rng(0)
    a, other, noise = rng.standard_normal((3, 60))
    data = {"y": 3 * a + noise, "a": a, "other": other, "twin": a + 0.1 * noise, "g": np.arange(60) % 6}
    state = evaluator_of(pb.Regression(data, "y", random="g"))[0].start(np.array([True, True, False]))
    state.scan(DROP, np.arange(2))
    assert state.scan(DROP, np.arange(2)).status[0]
    assert state.after(ADD, 2).scan(DROP, np.arange(3)).status is None


def test_a_warm_fit_finds_the_lower_of_two_minima():
    """Two large groups that agree make zero a minimum, and the small ones that differ make another."""
    rng, group = np.random.default_rng(0), np.arange(8).repeat([60, 60, 1, 1, 1, 1, 1, 1])
    noise = rng.standard_normal(len(group))
    noise -= (np.bincount(group, noise) / np.bincount(group))[group]
    shift, other = np.array([0, 0, 1, -1, 1, -1, 1, -1])[group], np.array([1, -1, 0, 0, 0, 0, 0, 0])[group]
    for size, is_zero in ((1.9, True), (2.3, False)):
        data = {"y": noise + size * shift, "shift": shift, "other": other + 0.01 * noise[::-1], "group": group}
        problem = pb.Regression(data, "y", random="group").prepare()
        model, columns = problem.backend.submodel(np.array([1])), np.array([1])
        deviance = model.deviance(False)
        values = np.array([deviance.evaluate(np.array([x]), None).value for x in np.linspace(0, 4, 81)])
        assert values[0] < values[1]
        assert (np.diff(values) < 0).any()
        assert (values.argmin() == 0) == is_zero
        (parent := problem.backend.submodel(np.arange(2))).minimum(False)
        for near in ({}, parent.starts):
            assert (
                submodel.MixedSubmodel(problem.backend.data, columns, near).minimum(False).value <= values.min() + 1e-9
            )


@pytest.mark.parametrize(("target", "test"), [("y", "f"), ("y", "lr"), ("y", "wald"), ("ill", "lr"), ("ill", "wald")])
def test_a_term_has_one_p_value_to_enter_and_to_leave(plots, target, test):
    problem = pb.Regression(plots, target, TERMS, random="site", criterion="pvalue", test=test).prepare()
    evaluator, everyone = evaluator_of(problem)[0], np.arange(4)
    leaving = evaluator.start(np.ones(4, bool)).scan(DROP, everyone).log_p
    entering = [evaluator.start(everyone != unit).scan(ADD, everyone[[unit]]).log_p[0] for unit in everyone]
    assert_allclose(entering, leaving, rtol=1e-5)
    assert leaving[0] < math.log(0.01) < leaving[1]


def test_every_search_scores_its_answer_as_a_refit(plots):
    problem = pb.Regression(plots, formula=NESTED, criterion="bic").prepare()
    subsets = [subset for size in range(5) for subset in itertools.combinations(range(4), size)]
    scores = {
        tuple(TERMS[at] for at in subset): cold_fit(problem, subset).criterion("bic", problem.design.penalties)
        for subset in subsets
    }
    for method in ("backward", "forward", "stepwise", "sffs", "bidirectional", "beam", "swap", "exhaustive"):
        result = pb.select(problem, method)
        assert (result.selected, result.score) == (min(scores, key=scores.get), pytest.approx(min(scores.values())))
        assert result.model.statistics["bic"] == pytest.approx(result.score)


def test_constraints_and_rules_hold(plots):
    assert "noise" in pb.select(pb.Regression(plots, formula=NESTED), keep=["noise"]).selected
    assert "a" not in pb.select(pb.Regression(plots, formula=NESTED, signs={"a": "-"}, max_vif=5)).selected
    guarded = pb.Regression(plots, formula=NESTED, exposure="height", change_in_estimate=1e-6)
    assert pb.select(guarded).selected == tuple(TERMS)


def test_f_is_the_default_test_and_its_scores_are_by_maximum_likelihood(plots):
    by_f, by_aic = (
        pb.select(pb.Regression(plots, formula=NESTED, criterion=name), size=4) for name in ("pvalue", "aic")
    )
    assert by_f.settings["objective"]["test"] == "f"
    assert by_f.score == pytest.approx(by_aic.score, rel=1e-11)
    assert by_f.model.random_variances[0].variance > 1.05 * by_aic.model.random_variances[0].variance


def test_a_fit_that_does_not_converge_cannot_win(plots):
    """With `key`, the groups explain all that is left, so the likelihood has no maximum."""
    data = plots.assign(key=plots["y"] - plots["rater"] % 7)
    with pytest.warns(pb.SelectionWarning, match="could not win|every remaining candidate failed"):
        result = pb.select(pb.Regression(data, "y", ["a", "key"], random="rater"), "forward")
    assert result.selected == ("a",)


def test_exact_fits_tie(plots):
    with pytest.warns(pb.SelectionWarning, match="exactly|leak"):
        result = pb.select(pb.Regression(plots.assign(y=plots["a"] - plots["noise"]), "y", TERMS, random="site"))
    assert result.selected == ("a", "noise")


@pytest.mark.parametrize("other", [0, 1])
def test_separation_is_scored_at_its_limit(plots, other):
    data = plots.assign(ill=(plots["a"] > 1) | (other * plots["ill"] > 0), high=plots["a"] > 1)
    with pytest.warns(pb.SelectionWarning) as caught:
        result = pb.select(pb.Regression(data, "ill", ["high", "noise"], random="site"), "backward", size=1)
    assert result.selected == ("high",)
    assert any("Separation" in str(each.message) for each in caught)
    assert math.isnan(result.model.table[1].standard_error)


def test_checks_keep_the_outermost_groups_whole(plots):
    problem = pb.Regression(plots, formula=f"{NESTED} + (1 | rater)").prepare()
    assert (problem.layout().inferred_id, len(set(problem.layout().groups))) == ("site", plots["site"].nunique())
    rows = np.arange(len(plots)).repeat(1 + (twice := plots["site"] == "s13"))
    counts = [len(set(each)) for each in problem.on_rows(rows).design.random.levels.T]
    pairs = plots.groupby(["site", "plot"]).ngroups
    assert counts == [plots["site"].nunique() + 1, pairs + plots.loc[twice, "plot"].nunique(), 30]


def test_checks_score_every_group_as_new(plots):
    result = pb.select(pb.Regression(plots, "y", ["a", "noise"], random="site"))
    errors = plots["y"] - result.model.predict(plots.drop(columns="site"))
    assert pb.assess(result, test=plots).score == pytest.approx(1 - (errors**2).mean() / plots["y"].var(ddof=0))
    assert pb.stability(result, resamples=4).inclusion["a"] == 1
    assert pb.validate(result, resamples=4).apparent["rmse"] == pytest.approx((errors**2).mean() ** 0.5)


@pytest.mark.parametrize("criterion", ["aic", "pvalue"])
def test_inference_on_a_kept_term_is_that_of_the_full_model_by_reml(plots, criterion):
    objective = partial(pb.Regression, plots, "y", ["height", "a", "noise"], random="site")
    found = pb.select(objective(criterion=criterion), keep=["height"]).inference()
    plain = pb.select(objective(criterion="pvalue"), size=3).model.summary()
    assert_allclose(found.loc["height", ["low", "high"]].astype(float), plain.loc["height", ["low", "high"]], rtol=1e-3)


def test_inference_on_a_logistic_term_allows_for_few_groups(plots):
    result = pb.select(pb.Regression(plots, "ill", ["height", "a"], random="site"), keep=["height", "a"])
    found, plain = (each["high"] - each["low"] for each in (result.inference(), result.model.summary()))
    assert 1.15 < found["height"] / plain["height"] < 1.5
    assert found["a"] == pytest.approx(plain["a"], rel=0.03)


def test_the_restricted_fit_of_counts_is_reml_where_they_are_nearly_normal():
    """Large counts give each group's log mean almost exactly, so a term of the groups has an ordinary t test."""
    rng, group = np.random.default_rng(3), np.arange(36) % 9
    x, logs = rng.standard_normal(9), 12 + 0.5 * rng.standard_normal(9)
    data = {"y": rng.poisson(np.exp(logs))[group], "x": x[group], "group": group}
    problem = pb.Regression(data, "y", random="group", family="poisson").prepare()
    fit = backend_of(replace(problem.design, random=replace(problem.design.random, restricted=True))).fit(np.arange(1))
    means = pb.Regression({"y": np.log(data["y"][:9]), "x": x}, "y").prepare().backend.fit(np.arange(1))
    assert_allclose(fit.covariance, means.covariance, rtol=1e-3)
    assert_allclose(fit.degrees_of_freedom(False), 7, rtol=1e-3)
