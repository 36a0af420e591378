"""Groups, sampling weights and imputations: what must stay the same, what is refused, and the checks."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import pareback as pb
from pareback.objectives.regression.backends.wald import wald_tests

TERMS = ["a", "b", "noise", "group", "side"]
TARGETS = [("y", {}), ("ill", {}), ("vote", {}), ("claims", {"family": "poisson"}), ("time", {"event": "died"})]
TARGETS += [("grade", {"family": "ordinal"}), ("visits", {"family": "negative-binomial"})]
KINDS = [{"groups": "clinic"}, {"sampling_weights": "pw"}, {"imputation": "imp"}]


def regression(table, target="y", **options):
    return pb.Regression(table, target, TERMS, **options)


def assert_same(one, other):
    assert [step.feature for step in one.steps] == [step.feature for step in other.steps]
    assert_allclose([step.pvalue or 0 for step in one.steps], [step.pvalue or 0 for step in other.steps], rtol=1e-6)
    assert one.score == pytest.approx(other.score)
    assert_allclose(one.model.summary(), other.model.summary(), rtol=1e-6)


def says(result, words):
    return any(words in notice.text for notice in result.notices)


@pytest.mark.parametrize(("target", "options"), TARGETS)
class TestEveryFamily:
    @pytest.mark.parametrize("criterion", [None, "aic"])
    def test_the_scale_of_sampling_weights_changes_nothing(self, study, target, options, criterion):
        options = options | {"sampling_weights": "pw", "criterion": criterion}
        scaled = study.assign(pw=study["pw"] * 1e-7)
        assert_same(*(pb.select(regression(table, target, **options)) for table in (study, scaled)))

    @pytest.mark.parametrize("kind", KINDS[:2])
    def test_frequency_weights_repeat_rows(self, study, target, options, kind):
        repeated = study.loc[study.index.repeat(study["copies"])]
        counted = pb.select(regression(study, target, frequency_weights="copies", **options, **kind))
        assert_same(counted, pb.select(regression(repeated, target, **options, **kind)))

    def test_equal_imputations_give_the_errors_of_one(self, study, target, options):
        pooled = pb.select(regression([study] * 3, target, **options), "stepwise", start=[])
        plain = regression(study, target, criterion="pvalue", test="wald", **options)
        alone = pb.select(plain, "stepwise", start=[])
        assert [step.feature for step in pooled.steps] == [step.feature for step in alone.steps]
        summary, df = pooled.model.summary(), study["died"].sum() if "event" in options else 300
        df -= len(summary) + ("theta" in pooled.model.statistics)
        assert_allclose(summary["pvalue"], 2 * stats.t.sf(abs(summary["statistic"]), df * (df + 1) / (df + 3)))
        assert_allclose(pooled.model.summary()["standard_error"], alone.model.summary()["standard_error"], rtol=1e-6)

    def test_aliased_columns_take_over_from_those_that_leave(self, study, target, options):
        table = study.assign(twin=3 * study["a"] - study["b"], west=study["group"] == "west", flat=2.0)

        def tests(features, leaving):
            problem = pb.Regression(table, target, features, groups="clinic", **options).prepare()
            columns = np.arange(len(problem.design.owner))
            terms = {name: problem.design.columns_of([problem.features.index(name)]) for name in leaving}
            return wald_tests(problem.design, problem.backend.fit(columns), columns, terms)

        table = table.assign(south=table["group"] == "south")
        found = tests([*TERMS, "twin", "west", "flat"], ["a", "twin", "flat", "group", "noise"])
        assert (found.df[:3] == 0).all()
        assert_allclose(found.log_p[3:], tests(["a", "b", "noise", "side", "west", "south"], ["south", "noise"]).log_p)


def test_multinomial_errors_are_those_of_statsmodels(study):
    objective = pb.Regression(study, "vote", ["a", "b"], groups="clinic", sampling_weights=np.ones(300))
    ours = pb.select(objective, size=2).model.summary()
    peer = sm.MNLogit(study["vote"], sm.add_constant(study[["a", "b"]])).fit(disp=0, tol=1e-12)
    totals = pd.DataFrame(peer.model.score_obs(peer.params.to_numpy())).groupby(study["clinic"]).sum().to_numpy()
    influences = totals @ peer.normalized_cov_params
    assert_allclose(ours["standard_error"], np.linalg.norm(influences, axis=0) * (60 / 59) ** 0.5, rtol=1e-6)


def test_noise_that_varies_by_group_is_not_selected():
    rng, groups = np.random.default_rng(0), np.arange(4000) // 40
    X, y = rng.normal(size=(100, 8))[groups], rng.normal(size=100)[groups] + rng.normal(size=4000)
    assert len(pb.select(pb.Regression(X, y)).selected) >= 5
    assert len(pb.select(pb.Regression(X, y, groups=groups)).selected) <= 1


@pytest.mark.parametrize("method", ["backward", "forward", "stepwise", "sffs", "beam", "swap", "exhaustive"])
def test_the_design_based_aic_serves_every_search(study, method):
    objective = regression(study, "ill", groups="clinic", criterion="aic")
    result = pb.select(objective, method, size=3)
    problem = objective.prepare()
    fits = {some: problem.backend.fit(problem.design.columns_of(list(some))) for some in combinations(range(5), 3)}
    score, best = min((fit.minus_2_log_l + 2 * fit.effective_rank, some) for some, fit in fits.items())
    assert (result.score, result.selected) == (pytest.approx(score), tuple(TERMS[at] for at in best))


@pytest.mark.parametrize("kind", KINDS)
def test_rules_come_first(imputed, study, kind):
    table = (imputed if "imputation" in kind else study).assign(near=lambda rows: rows["a"] + rows["size"] / 10)
    result = pb.select(pb.Regression(table, "y", [*TERMS, "near"], max_vif=5, signs={"b": "+"}, **kind))
    assert [step.reason[:8] for step in result.steps[:2]] == ["the VIF ", "the sign"]
    guarded = pb.select(regression(table, exposure="noise", change_in_estimate=1e-9, **kind))
    assert guarded.selected == tuple(TERMS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("target", "options"), [TARGETS[1], TARGETS[4], TARGETS[5]])
def test_checks_saving_and_predicting(imputed, study, tmp_path, kind, target, options):
    result = pb.select(regression(imputed if "imputation" in kind else study, target, **options, **kind))
    steady, checked = pb.stability(result, 4), pb.validate(result, 4)
    assert (steady.inclusion["a"], steady.failures, checked.failures) == (1, {}, {})
    assert ("groups" in steady.scheme) == ("groups" in kind)
    held_out = pb.assess(result, outer=3, repeats=1)
    assert len(held_out.predictions) == result.n_rows == 300
    assert 0.6 < held_out.score < 0.85
    assert 0.5 < held_out.metrics["calibration_slope"] < 1.3
    assert 0.6 < pb.assess(result, test=study.drop(columns="clinic")).score < 0.85
    result.save(tmp_path / "result.json")
    assert_allclose(pb.load(tmp_path / "result.json").model.summary(), result.model.summary())
    assert np.isfinite(pickle.loads(pickle.dumps(result.model)).predict(study[TERMS])).all()


@pytest.mark.parametrize("counts", [None, "copies"])
def test_a_group_that_is_drawn_twice_is_two_groups(study, counts):
    problem = regression(study, groups="clinic", frequency_weights=counts).prepare()
    layout = problem.layout()
    draws = np.array([0, 1, 3] * 20)[layout.groups] * (1 if counts is None else layout.counts)
    assert problem.on_rows(np.arange(300).repeat(draws)).design.n_groups == 80


def test_wide_data_is_searched_at_bonferronis_level():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(80, 100))
    objective = pb.Regression(X, 2 * X[:, 3] - 2 * X[:, 70] + rng.normal(size=80), groups=np.arange(80) // 2)
    result = pb.select(objective)
    assert (result.selected, result.settings["objective"]["alpha"]) == ((3, 70), 0.0005)


class TestImputations:
    def test_every_layout_gives_one_answer(self, imputed, study, tmp_path):
        expected = pb.select(regression(imputed, imputation="imp"))
        parts = [part.drop(columns="imp") for _, part in imputed.groupby("imp")]
        original = study.assign(imp=0, b=np.nan, _mi_miss=1)
        long = pd.concat([original, imputed]).assign(_mi_id=np.tile(np.arange(300), 5), row=lambda t: t["_mi_id"] + 1)
        long[[*TERMS, "y", "imp", "_mi_id", "_mi_miss", "row"]].to_csv(tmp_path / "long.csv", index=False)
        shuffled = long.sample(frac=1, random_state=0)
        for objective in (
            regression(parts),
            pb.Regression([part[TERMS] for part in parts], study["y"].to_numpy()),
            pb.Regression([part[[*TERMS, "y"]] for part in parts], study["y"]),
            pb.Regression(tmp_path / "long.csv", "y", imputation="imp"),
            pb.Regression(tmp_path / "long.csv", formula="y ~ .", imputation="imp"),
            pb.Regression(long, formula=f"y ~ {'+'.join(TERMS)}", imputation="imp"),
            regression(shuffled, imputation=shuffled["imp"].to_numpy()),
        ):
            assert_same(result := pb.select(objective), expected)
            assert (result.features, result.n_rows, result.data.n_rows_read) == (tuple(TERMS), 300, 300)

    def test_a_resample_takes_the_same_rows_from_each(self, imputed):
        shuffled = imputed.assign(id=np.tile(np.arange(300), 4)).sample(frac=1, random_state=0)
        first, *others = regression(shuffled, imputation="imp").prepare().on_rows(np.arange(100) // 2).design.parts()
        assert len(first.y) == 100
        assert all((first.y == other.y).all() and (first.X != other.X).any() for other in others)
        with pytest.raises(pb.InputError, match="rows do not match"):
            pb.stability(regression(shuffled.drop(columns="id"), imputation="imp"), 2)

    def test_test_rows_may_be_imputed_too(self, imputed, study):
        result = pb.select(regression(imputed, imputation="imp"))
        parts = [part.drop(columns="imp") for _, part in imputed.groupby("imp")]
        for test in (pd.concat([study.assign(imp=0), imputed]), parts):
            scored = pb.assess(result, test=test)
            assert scored.score == pytest.approx(np.mean([pb.assess(result, test=part).score for part in parts]))
            assert_allclose(scored.predictions, np.mean([result.model.predict(part) for part in parts], axis=0))

    def test_a_row_that_one_lacks_is_dropped_from_all(self, imputed):
        imputed.loc[305, "a"] = np.nan
        result = pb.select(regression(imputed, imputation="imp"))
        assert says(result, "Dropped 1 of 300 rows")
        assert_same(result, pb.select(regression(imputed[imputed.index % 300 != 5], imputation="imp")))

    @pytest.mark.parametrize("choose", ["best", "within:2", "aic"])
    def test_no_score_chooses_among_their_models(self, imputed, choose):
        with pytest.raises(pb.InputError, match="No score compares"):
            pb.select(regression(imputed, imputation="imp"), choose=choose)

    def test_a_stack_that_is_not_declared_is_warned_of(self, imputed):
        table = imputed.rename(columns={"imp": "_Imputation_"})
        with pytest.warns(pb.SelectionWarning, match="imputation='_Imputation_'"):
            pb.select(regression(table))
        for objective in (regression(table[:300]), regression(table, imputation="_Imputation_")):
            assert not says(objective.prepare(), "stacked")

    def test_bad_ones_are_refused(self, imputed, study):
        for table, match in (
            (imputed[1:], "number 1 has 299 rows, and number 2 has 300"),
            (imputed.assign(imp=imputed["imp"] // 3), "two or more imputations"),
            (imputed.assign(imp=imputed["imp"].mask(imputed.index == 7)), "missing in row 8"),
            (imputed.assign(side=imputed["side"].mask(imputed.index == 7, "top")), "in some imputations only"),
        ):
            with pytest.raises(pb.InputError, match=match):
                pb.select(regression(table, imputation="imp"))
        with pytest.raises(pb.InputError, match="unequal length"):
            regression([study, study[1:]]).prepare()


@pytest.mark.parametrize(
    ("options", "search", "match"),
    [
        ({"groups": "clinic", "criterion": "bic"}, {}, "independent draws"),
        ({"sampling_weights": "pw", "criterion": "press"}, {}, "independent draws"),
        ({"sampling_weights": "pw", "test": ("lr", "wald")}, {}, "test='lr' does not hold"),
        ({"groups": "clinic"}, {"choose": "bic"}, "no choose rule 'bic'"),
        ({"groups": "clinic"}, {"method": "exhaustive"}, "p-values cannot"),
        ({"imputation": "copies", "criterion": "aic"}, {}, "no rule pools"),
        ({"groups": 2**60 + np.arange(300) % 50 * 100}, {}, "too many digits"),
        ({"strata": "side", "stream": True}, {}, "`strata` need each row"),
        ({"groups": np.ones(300)}, {}, "too few groups: all rows are in one"),
        ({"groups": "died", "sampling_weights": "pw"}, {"method": "backward"}, "survey's 1 degree of freedom"),
        ({"groups": True}, {}, "must name the column"),
        ({"groups": "copies", "criterion": "aic"}, {}, "too few groups for the design-based AIC"),
        ({"groups": np.arange(300) % 5}, {"choose": "best"}, "No score compares"),
        ({"sampling_weights": -np.ones(300)}, {}, "cannot be negative"),
        ({"groups": "clinic", "stream": True}, {}, "cannot be streamed, as `groups`"),
    ],
)
def test_what_has_no_sound_meaning_is_refused(study, options, search, match):
    with pytest.raises(pb.InputError, match=match):
        pb.select(regression(study, **options), **search)


def test_separation_is_refused_in_the_model_and_fails_a_candidate(study):
    study.loc[study["group"] == "west", "ill"] = "no"
    with pytest.raises(pb.InputError, match="perfectly by group"):
        pb.select(regression(study, "ill", groups="clinic"))
    with pytest.warns(pb.SelectionWarning, match="failed and could not win"):
        assert pb.select(regression(study, "ill", groups="clinic"), "forward").selected == ("a", "b")


def test_errors_that_are_too_small_are_named(study):
    with pytest.warns(pb.SelectionWarning, match="only 5 groups"):
        pb.select(pb.Regression(study, "y", ["a", "b"], groups=np.arange(300) % 5))
    with pytest.warns(pb.SelectionWarning, match="only 12 groups"):
        pb.select(regression(study, groups=np.arange(300) % 12, sampling_weights="pw"))
    with pytest.warns(pb.SelectionWarning, match="level of side occurs in under 2 groups"):
        pb.select(regression(study.assign(side=study["side"].mask(study["clinic"] == "c1", "top")), groups="clinic"))


def test_a_term_that_the_groups_cannot_test_is_named(study):
    table = study.assign(kind=np.arange(300) % 7 * 100)
    with pytest.raises(pb.InputError, match="too few groups to test 'kind'"):
        pb.select(pb.Regression(table, "y", ["a", "kind"], groups=np.arange(300) % 4, categorical="kind"))
    with pytest.warns(pb.SelectionWarning) as caught:
        result = pb.select(regression(study, groups="died"))
    assert any("too few groups for the coefficients of group" in str(each.message) for each in caught)
    assert result.steps[0].feature == "group"


def test_fractional_cox_weights_change_the_errors_but_not_the_criterion(study):
    result = pb.select(regression(study, "time", event="died", weights="size"))
    assert says(result, "errors are robust")
    assert result.score == pytest.approx(result.model.statistics["deviance"] + 2 * len(result.model.table))
    assert not says(regression(study, "time", event="died", weights="copies").prepare(), "robust")


def test_a_checkpoint_of_plain_wald_tests_is_not_taken_for_one_of_robust_tests(study):
    problem = regression(study, "time", event="died", weights="size", criterion="pvalue", test="wald").prepare()
    assert problem.identity()["settings"] != problem.settings


def test_test_rows_that_lack_the_weights_are_told_so(study):
    with pytest.raises(pb.InputError, match="test rows' sampling weights, 'pw'"):
        pb.assess(regression(study, sampling_weights="pw"), test=study.drop(columns="pw"))


def test_one_sign_serves_every_term_that_has_one(study):
    result = pb.select(regression(study, "ill", signs="-"))
    assert_same(result, pb.select(regression(study, "ill", signs=dict.fromkeys(["a", "b", "noise", "side"], "-"))))
    assert result.selected == ("b", "group")
    assert says(result, "several coefficients: group")


@pytest.mark.parametrize(
    ("rows", "target", "options", "words"),
    [
        (59, "y", {}, "With 59 rows for 6 candidate coefficients, there are under ten rows for each"),
        (60, "y", {}, None),
        (100, "ill", {}, "under ten non-events"),
        (100, "ill", {"frequency_weights": "copies"}, None),
        (150, "vote", {}, "12 candidate coefficients"),
        (70, "time", {"event": "died"}, "under ten events"),
    ],
)
def test_too_few_events_are_named(study, rows, target, options, words):
    assert says(pb.select(regression(study[:rows], target, **options)), words or "under ten") == bool(words)
