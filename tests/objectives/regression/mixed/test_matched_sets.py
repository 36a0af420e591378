"""Conditional logistic regression. Its figures are checked against R's in test_mixed_against_r.py."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from walking import assert_walks_like, evaluator_of

import pareback as pb
from pareback.numerics.glm.conditional import Conditional

FEATURES = ["a", "noise", "kind", "age"]


def test_the_likelihood_is_that_of_counting_every_choice_of_cases():
    rng = np.random.default_rng(0)
    y, columns = np.array([1.0, 0, 0, 1, 0, 1, 0]), rng.standard_normal((2, 7))
    choices = np.array([each for each in itertools.product((0, 1), repeat=7) if sum(each) == 3])
    for eta in (rng.standard_normal(7), 900 + 300 * rng.standard_normal(7)):
        chances = np.exp(choices @ eta - (total := np.logaddexp.reduce(choices @ eta)))
        value, slopes, curvature = Conditional(y, np.array([0])).expand(eta[None, None])
        assert value == pytest.approx(total - y @ eta, abs=1e-9)
        assert_allclose(slopes[0, 0], chances @ choices - y, atol=1e-9)
        assert_allclose(
            curvature().gram(columns, columns), np.cov(columns @ choices.T, aweights=chances, ddof=0), atol=1e-9
        )


@pytest.mark.parametrize("target", ["case", "cases"])
def test_every_move_is_a_refit(matched, target):
    problem = pb.Regression(matched, target, FEATURES, strata="set").prepare()

    def refit(positions):
        return problem.backend.fit(problem.design.columns_of(positions)).criterion("aic", problem.design.penalties)

    assert_walks_like(*evaluator_of(problem), refit, seed=1, moves=5)


@pytest.mark.parametrize("target", ["case", "cases"])
def test_a_matching_variable_leaves_and_checks_keep_sets_whole(matched, target):
    result = pb.select(problem := pb.Regression(matched, target, FEATURES, strata="set", family="binomial").prepare())
    assert (result.model.family, result.model.ratio_name) == ("conditional-logistic", "odds ratio")
    assert "a" in result.selected
    assert "age" not in result.selected
    assert (problem.layout().groups == matched["set"]).all()
    once, twice = (problem.on_rows(np.arange(len(matched)).repeat(times)).backend.fit(np.arange(2)) for times in (1, 2))
    assert twice.deviance == pytest.approx(2 * once.deviance)


def test_an_id_is_taken_for_groups_only_if_it_holds_whole_sets(matched):
    for ids, target, is_taken in (
        (matched["set"] // 2, "case", True),
        (matched.index % 40, "case", False),
        (matched["set"] // 2, "cases", False),
    ):
        problem = pb.Regression(matched.assign(patient_id=ids), target, ["a"], strata="set").prepare()
        assert (problem.design.groups is not None) == is_taken


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "cases ~ a + strata(set)", "weights": "dose"}, "several cases"),
        ({"formula": "cases ~ a + strata(set)", "groups": "age"}, "several cases"),
        ({"formula": "cbind(case, cases) ~ a + strata(set)"}, "two values, not cbind"),
        ({"formula": "kind ~ a + strata(set)", "family": "binomial"}, "two values, not low"),
        ({"formula": "case ~ a + strata(case)"}, "No set has both"),
        ({"formula": "case ~ a + strata(set)", "link": "probit"}, "has the logit link"),
        ({"formula": "case ~ a", "family": "conditional-logistic"}, "needs `strata`"),
        ({"formula": "dose ~ a + strata(set)"}, "random intercept"),
    ],
)
def test_what_is_not_fitted_exactly_is_refused(matched, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.Regression(matched, **options).prepare()


def test_sets_and_features_that_say_nothing_are_pointed_out(matched):
    idle = (matched.groupby("set")["cases"].nunique() == 1).sum()
    said = " ".join(each.text for each in pb.Regression(matched, "cases", FEATURES, strata="set").prepare().notices)
    assert f"add nothing to the fit: {idle} of 70." in said
    assert "has no odds ratio of its own: age." in said
    pairs = matched[matched.groupby("set")["case"].transform("size") > 1]
    assert not pb.Regression(pairs, formula="case ~ a + a:age + strata(set)").prepare().notices
