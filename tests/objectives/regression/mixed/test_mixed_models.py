"""How random terms are written and refused, and what the model says and predicts."""

import math
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import pareback as pb
from pareback.cli.main import main


def whole(frame, formula, **options):
    problem = pb.Regression(frame, formula=formula, **options).prepare()
    return pb.select(problem, size=len(problem.features))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("(t | site)", "(1 + t | site)"),
        ("(t || site)", "(1 | site) + (0 + t | site)"),
        ("(t - 1 | site)", "(0 + t | site)"),
        ("((1 | site / plot / flat))", "(1 | site) + (1 | site:plot) + (1 | site:plot:flat)"),
        ("(1|`site`) + (1 | site)", "(1 | site)"),
        ("(a * b | factor(rater))", "(1 + a + b + a:b | factor(rater))"),
        ("I((a > 0) | (b > 0)) + (1 | site)", "I((a > 0) | (b > 0)) + (1 | site)"),
    ],
)
def test_terms_are_read_as_in_lme4(plots, written, meant):
    assert pb.Regression(plots, formula=f"y ~ a + {written}").prepare().recipe.notation == f"y ~ a + {meant}"


def test_a_grouping_is_no_candidate_and_no_cluster(plots):
    data = plots[["y", "a", "t", "plot"]].assign(patient_id=plots["rater"])
    by_option = pb.Regression(data, "y", random=["patient_id", "plot"]).prepare()
    by_formula = pb.Regression(data, formula="y ~ . + (t | patient_id) + (1 | plot)").prepare()
    for problem in (by_option, by_formula):
        assert (problem.features, problem.design.groups, problem.criterion.name) == (("a", "t"), None, "aic")
    other = pb.Regression(data, "y", random="plot").prepare()
    assert other.design.groups is None
    assert any("also share values of patient_id" in notice.text for notice in other.notices)


def test_every_way_to_give_an_intercept_agrees(plots):
    scores = [
        pb.select(pb.Regression(plots, "y", ["a"], random=each)).score for each in ("site", plots["site"].to_numpy())
    ]
    assert scores == pytest.approx([whole(plots, "y ~ a + (1 | site)").score] * 2)


def test_frequency_weights_repeat_rows_and_gaps_drop_them(plots):
    for formula in ("y ~ a + (t | site)", "ill ~ a + (1 | site)"):
        counted = whole(plots, formula, frequency_weights="copies").model
        repeated = whole(plots.loc[plots.index.repeat(plots["copies"])], formula).model
        assert_allclose([row[2:] for row in counted.table], [row[2:] for row in repeated.table], rtol=1e-4)
    gaps = plots.assign(t=plots["t"].mask(plots.index < 5), site=plots["site"].mask(plots.index > 392))
    result = whole(gaps, "y ~ a + (t | site)", missing="indicator")
    assert (result.n_rows, result.score) == (388, pytest.approx(whole(plots[5:393], "y ~ a + (t | site)").score))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + (1 | row)", {}, "'row' has a level for each row"),
        ("ill ~ a + (1 | one)", {}, "'one' has one level"),
        ("y ~ a + (a | pair)", {}, "400 effects for 400 rows"),
        ("y ~ a + (factor(rater) | site)", {}, r"30 correlated effects.*limit is 20.*\(1 \| site:k\)"),
        ("y ~ a + (1 | interaction(site, plot))", {}, "Write a:b"),
        ("y ~ a + (one | site)", {}, "one is constant"),
        ("height ~ a + (1 | site)", {}, "constant within each level of 'site'"),
        ("ill ~ a + (a | site)", {}, r"intercepts only.*\(1 \| site\)"),
        ("count ~ a + (1 | site)", {"family": "negative-binomial"}, "negative-binomial. Give the grouping as `groups`"),
        ("kind ~ a + (1 | site)", {}, "multinomial"),
        ("Surv(size, ill) ~ a + (1 | site)", {}, "is cox"),
        ("ill ~ a + strata(plot) + (1 | site)", {}, "do not go with `strata`"),
        ("y ~ a + (1 | site)", {"groups": "rater"}, "do not go with `groups`"),
        ("y ~ a + (1 | site)", {"sampling_weights": "size"}, "do not go with `sampling_weights`"),
        ("y ~ a + (1 | site)", {"criterion": "press"}, "does not allow for random effects"),
        ("y ~ a + (1 | site)", {"criterion": "pvalue", "test": "score"}, "no Score test"),
        ("ill ~ a + (1 | site)", {"criterion": "pvalue", "test": "f"}, "no F test"),
        ("y ~ a + (y | site)", {}, "target 'y' is among the terms"),
        ("ill ~ a", {"random": "ill"}, "cannot be a grouping too"),
        ("y ~ a + (0 | site)", {}, "needs effects before the bar"),
        ("y ~ a + (1 | )", {}, "must name columns"),
        ("y ~ a + (1 | site | plot)", {}, "one bar"),
        ("y ~ a + b:(1 | site)", {}, "cannot be part of an interaction"),
        ("y ~ a - (1 | site)", {}, "cannot be subtracted"),
        ("y ~ a + (1 | sight)", {}, "sight"),
        ("y ~ (1 | site)", {}, "no terms to select from"),
    ],
)
def test_what_is_not_fitted_is_refused(plots, formula, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.Regression(plots.assign(one=1, pair=plots["row"] // 2), formula=formula, **options).prepare()


def test_imputations_are_refused(plots):
    with pytest.raises(pb.InputError, match="do not go with `imputation`"):
        pb.Regression([plots, plots], "y", ["a"], random="site").prepare()


def test_a_variance_of_zero_is_an_answer(plots):
    result = whole(plots, "y ~ a + (1 | flat)")
    plain = whole(plots, "y ~ a")
    assert (result.model.random_variances[0].variance, result.score) == (0, pytest.approx(plain.score + 2))
    assert not result.model.group_effects().to_numpy().any()
    assert [notice.serious for notice in result.notices if "(1 | flat) is estimated as zero" in notice.text] == [False]
    assert any(
        "singular fit" in each.text for each in whole(plots, "y ~ a + height + kind + soil + (noise | site)").notices
    )


def test_variances_and_intraclass_correlations(plots):
    model = whole(plots, "y ~ a + (t | site) + (1 | rater)").model
    frame = model.variances()
    assert list(frame.index) == [("site", "(Intercept)"), ("site", "t"), ("rater", "(Intercept)"), ("Residual", "")]
    first, slope, rater, residual = frame["variance"]
    covariance = frame["correlation with (Intercept)"].iloc[1] * math.sqrt(first * slope)
    site = (first + 2 * covariance * plots["t"] + slope * plots["t"] ** 2).mean()
    assert_allclose(frame["icc"].dropna(), np.array([site, rater]) / (site + rater + residual))
    assert model.statistics["icc"] == pytest.approx(frame["icc"].sum())
    (row,) = whole(plots, "ill ~ a + (1 | site)").model.random_variances
    assert row.icc == pytest.approx(row.variance / (row.variance + math.pi**2 / 3))


def test_known_groups_get_their_effects_and_others_none(plots, tmp_path):
    (result := whole(plots, "y ~ a + (b | rater) + (1 | site / plot)")).save(tmp_path / "model.json")
    model, rows = result.model, plots[-3:]
    fixed = model.coefficients["(Intercept)"] + model.coefficients["a"] * rows["a"].to_numpy()
    site = model.group_effects("site").loc[rows["site"], "(Intercept)"].to_numpy()
    rater = (model.group_effects().loc[rows["rater"].astype(str)].to_numpy() * np.c_[np.ones(3), rows["b"]]).sum(axis=1)
    for each in (model, pickle.loads(pickle.dumps(model)), pb.load(tmp_path / "model.json").model):
        assert_allclose(each.predict(rows[["a"]]), fixed)
        assert_allclose(each.predict(rows.assign(rater=["new", None, "1e9"], b=np.nan, plot=99)), fixed + site)
        assert_allclose(each.predict(rows.assign(site="elsewhere", rater=rows["rater"].astype(float))), fixed + rater)
        assert_allclose(
            each.predict(rows.assign(rater=rows["rater"].astype(float).astype(str))), model.predict(plots)[-3:]
        )
        assert each.variances().equals(model.variances())
    with pytest.raises(pb.InputError, match="cannot be shrunk"):
        model.predict(rows, shrink=0.9)


@pytest.mark.parametrize(("fitted", "new"), [("f4", "f8"), ("f8", "f4")])
def test_a_group_is_known_in_either_precision(fitted, new):
    rng, group = np.random.default_rng(0), np.arange(60) // 6
    table = {"x": rng.normal(size=60), "y": 3 * rng.normal(size=10)[group] + rng.normal(size=60)}
    first, second = (table | {"dose": ((group + 1) / 10).astype(each)} for each in (fitted, new))
    result = pb.select(pb.Regression(first, "y", random="dose"))
    assert len(set(result.predict(second).round(9))) >= 10
    assert_allclose(result.predict(second), result.predict(first))


def test_from_a_file_to_predictions(plots, tmp_path, monkeypatch):
    """Labels that would be one number stay apart."""
    monkeypatch.chdir(tmp_path)
    data = plots[["y", "a", "noise"]].assign(
        ward=np.array(["1.1", "1.10", "2", "02", "3"])[plots["site"].factorize()[0] % 5]
    )
    data.to_csv("visits.csv", index=False)
    arguments = ["select", "visits.csv", "--target", "y", "--random", "ward", "--save", "model.json"]
    assert "Random effects" in CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
    model = pb.load("model.json").model
    assert len(model.group_effects()) == 5
    lines = CliRunner().invoke(main, ["predict", "model.json", "visits.csv"]).stdout.splitlines()
    assert_allclose([float(line.rpartition(",")[2]) for line in lines[1:]], model.predict(data))
    assert not np.allclose(model.predict(data), model.predict(data.drop(columns="ward")))


def test_a_known_group_needs_its_slope(plots):
    model, rows = whole(plots, "y ~ a + (b | rater)").model, plots[:3]
    assert_allclose(model.predict(rows.rename(columns={"b": "B"})), model.predict(rows))
    with pytest.raises(pb.InputError, match=r"lack b, which \(1 \+ b \| rater\) needs.*leave out rater"):
        model.predict(rows[["a", "rater"]])
    with pytest.raises(pb.InputError, match="infinite"):
        model.predict(rows.assign(b=np.inf))


@pytest.mark.parametrize("grouping", ["factor(rater)", "floor(rater / 3)"])
def test_test_rows_are_drawn_by_a_computed_grouping(plots, grouping):
    result = whole(plots, f"y ~ a + (1 | {grouping})")
    found = pb.assess(result, test=plots, metrics=["rmse"])
    assert f"bootstrap of {len(result.model.group_effects())} groups" in found.intervals_note
    assert "14 groups" in pb.assess(result, test=plots, test_groups="site", metrics=["rmse"]).intervals_note


def test_a_function_may_name_its_r_package(plots):
    named, bare = (whole(plots, f"y ~ {package}ns(t, 3):a + (1 | site)") for package in ("splines::", ""))
    assert named.score == bare.score


@pytest.mark.parametrize("written", ["(1 | site)", "~1|site", "site/plot", "site:plot"])
def test_a_term_given_as_random_is_sent_to_the_formula(plots, written):
    with pytest.raises(pb.InputError, match="Write lme4's terms in the `formula`"):
        pb.Regression(plots, "y", ["a"], random=written).prepare()
    renamed = plots.rename(columns={"site": written})
    assert pb.Regression(renamed, "y", ["a"], random=written).prepare().recipe.random[0].grouping == written


@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
@pytest.mark.parametrize(
    ("doubtful", "sound", "words"),
    [
        ("y ~ a + (t | site)", "y ~ t + (scale(t) | site)", "random slope but no fixed term for t"),
        ("y ~ a + (t + height | site)", "y ~ a + (kind | site)", "no group has two values of height,"),
        ("y ~ a + (1 | site) + (t | site)", "y ~ a + (t || site)", "terms of site repeat an effect"),
        ("ill ~ a + (1 | row)", "cbind(hits, misses) ~ a + (1 | row)", "'row' has a level for each row"),
    ],
)
def test_a_doubtful_random_term_is_pointed_out(plots, doubtful, sound, words):
    said = [any(words in each.text for each in whole(plots, formula).notices) for formula in (doubtful, sound)]
    assert said == [True, False]
