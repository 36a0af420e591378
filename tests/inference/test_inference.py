import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse, stats

import pareback as pb
from pareback.cli.main import main
from pareback.core.text import even_pvalue
from pareback.inference import conditional, method, splitting
from pareback.resampling.repeat import Selection
from pareback.searches.greedy import Backward

pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")


def table(seed=0, n=200, slopes=(0.6, 0.2, 0, 0, 0)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, len(slopes)))
    return pd.DataFrame(X).add_prefix("x").assign(y=X @ slopes + rng.normal(size=n))


def select(frame, target="y", method=None, keep=None, **options):
    return pb.select(pb.Regression(frame, None if "formula" in options else target, **options), method, keep=keep)


def full_model(frame, **options):
    return select(frame, keep=select(frame, **options).features, **options).model


def test_orthogonal_columns_give_the_tail_over_the_chance_of_selection():
    rng = np.random.default_rng(3)
    X = np.linalg.qr(np.column_stack([np.ones(2000), rng.normal(size=(2000, 4))]))[0][:, 1:]
    frame = pd.DataFrame(X).add_prefix("x").assign(y=X @ [3.5, -2.5, 2.5, 3] + rng.normal(size=2000))
    found, plain = select(frame).inference(), full_model(frame).summary().pvalue
    assert list(found.columns) == ["term", "estimate", "low", "high", "pvalue", "term_pvalue"]
    near = found.index[plain[found.index] > 1e-5]
    assert len(near) >= 2
    assert found.pvalue[near].to_numpy() == pytest.approx(plain[near] / (2 * stats.norm.sf(2**0.5)), rel=0.05)
    assert (found.pvalue == found.term_pvalue).all()


def test_selected_noise_is_seldom_significant_and_intervals_cover():
    found, plain = [], []
    for seed in range(60):
        result = select(table(seed, 80, (0,) * 6))
        found.append(result.inference())
        plain += list(result.model.summary().pvalue[1:])
    found = pd.concat(found)
    assert np.mean(np.less(plain, 0.05)) > 0.2 > 0.1 > (found.pvalue < 0.05).mean()
    assert ((found.pvalue < 0.05) == (found.low * found.high > 0)).all()


@pytest.mark.parametrize("given", [{"keep": ["x2", "g"]}, {"exposure": ["x2", "g"]}])
def test_a_kept_term_gets_the_full_models_ordinary_inference(given):
    frame = table().assign(g=np.resize(list("abc"), 200))
    found, full = select(frame, **given).inference(), full_model(frame)
    names, columns = ["x2", "g[b]", "g[c]"], ["estimate", "low", "high", "pvalue"]
    assert found.loc[names, columns].to_numpy() == pytest.approx(full.summary().loc[names, columns].to_numpy())
    assert found.term_pvalue["g[b]"] == pytest.approx(full.tests().pvalue["g"])


def test_a_likelihoods_errors_are_widened_for_the_share_of_rows_that_its_slopes_use():
    frame = table(11, 1000, (2,) + (0,) * 19).assign(y=lambda each: (each.y > 0) * 1)
    found, plain = select(frame, criterion="bic").inference().loc["x0"], full_model(frame).summary().loc["x0"]
    assert found.high - found.low == pytest.approx((plain.high - plain.low) * (1000 / 980) ** 0.5, rel=1e-4)


def test_a_factor_is_tested_as_a_whole():
    frame = table(1, 2000, (0,))[["y"]].assign(g=np.resize(list("abcd"), 2000))
    frame["y"] += frame.g.map({"a": 0, "b": 0.1, "c": 0.25, "d": 0.1})
    found, plain = select(frame).inference(), full_model(frame).tests().pvalue["g"]
    assert found.term_pvalue["g[b]"] == pytest.approx(plain / stats.chi2(3).sf(6), rel=0.05)


def test_a_slope_is_not_taken_at_zero_of_a_square_that_was_not_selected():
    frame = table(2).assign(x0=lambda each: each.x0 + 5)
    result = select(frame, formula="y ~ x0 + I(x0^2)", keep=["x0"], criterion="bic")
    assert result.selected == ("x0",)
    assert result.inference().low["x0"] == pytest.approx(result.model.summary().low["x0"])


def test_a_main_effect_is_not_taken_at_zero_of_an_interaction_that_was_not_selected():
    frame = table(2).assign(x1=lambda each: each.x1 + 1000)
    result = select(frame, formula="y ~ x0 * x1", criterion="bic")
    assert "x0:x1" not in result.selected
    expected = full_model(frame, formula="y ~ x0 + x1").summary().loc["x0", ["estimate", "low", "high"]]
    assert result.inference().loc["x0", expected.index].tolist() == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize("method", ["backward", "forward"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "streamed"])
def test_a_duplicate_column_changes_nothing_and_is_named(method, family, tmp_path):
    frame, found = table(4, 400), []
    frame = frame.assign(y=(frame.y > 0) * 1) if family == "binomial" else frame
    for each in (frame, frame.assign(copy=frame.x1, constant=1.0)):
        each.to_csv(tmp_path / "rows.csv", index=False)
        found.append(select(tmp_path / "rows.csv", method=method, stream=family == "streamed").inference())
    figures = [each.rename({"copy": "x1"}).sort_index().drop(columns="term").to_numpy() for each in found]
    assert figures[1] == pytest.approx(figures[0], rel=1e-6)
    assert "cannot tell" in found[1].attrs["explanation"]


def test_a_factor_is_not_adjusted_for_a_finer_one_that_was_not_selected():
    frame = table(5).assign(town=np.resize(list("abcdef"), 200), region=np.resize(list("NS"), 200))
    frame["y"] += (frame.region == "S") * 2
    found = select(frame, criterion="bic").inference()
    expected = full_model(frame.drop(columns="town")).summary().estimate["region[S]"]
    assert found.estimate["region[S]"] == pytest.approx(expected, abs=1e-3)


def test_a_near_copy_is_named_as_what_puts_a_term_in_doubt():
    frame = table(6)
    result = select(frame.assign(near=frame.x0 + 0.03 * np.random.default_rng(0).normal(size=200)), criterion="bic")
    ((term, (other,)),) = result.inference().attrs["stand_ins"].items()
    assert {term, other} == {"x0", "near"}
    assert f"{other} can stand in" in " ".join(str(result).split())


def counts(seed, n, variance):
    """With a slope of 0.7, and the true error of its Poisson estimate. `variance` is a function of the mean."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=n)])
    mean = np.exp(X @ [1.5, 0.7])
    scale, effects = variance(mean) / mean - 1, X @ np.linalg.inv(X.T * mean @ X)[1]
    frame = pd.DataFrame({"x": X[:, 1], "y": rng.poisson(rng.gamma(mean / scale, scale))})
    return frame, np.sqrt(effects**2 @ variance(mean))


def error_of(frame, **options):
    found = select(frame, keep=["x"], **options).inference()
    assert "overdispersion" in found.attrs["explanation"]
    return (found.high["x"] - found.low["x"]) / 2 / 1.96


@pytest.mark.parametrize("variance", [lambda mean: 4 * mean, lambda mean: mean + mean**2 / 2], ids=["linear", "square"])
@pytest.mark.parametrize("options", [{}, {"criterion": "pvalue", "test": "f"}])
def test_overdispersed_counts_get_their_true_errors(variance, options):
    frame, expected = counts(0, 20_000, variance)
    assert error_of(frame, family="poisson", **options) == pytest.approx(expected, rel=0.03)


def test_overdispersion_is_allowed_for_under_any_role():
    frame, _ = counts(1, 600, lambda mean: mean + mean**2 / 2)
    expected = error_of(frame, family="poisson")
    assert error_of([frame] * 3, family="poisson") == pytest.approx(expected, rel=1e-3)
    assert error_of(frame.assign(n=10**6 - frame.y), formula="cbind(y, n) ~ x") == pytest.approx(expected, rel=1e-3)
    twice = error_of(pd.concat([frame] * 2), family="poisson")
    assert error_of(frame, family="poisson", frequency_weights=np.full(600, 2)) == pytest.approx(twice)
    halves = pd.concat([frame.assign(g=at) for at in range(2)])
    assert error_of(halves, family="poisson", random="g") == pytest.approx(twice, rel=0.01)


def test_overdispersion_within_groups_is_that_of_a_model_with_their_effects():
    frame, _ = counts(2, 2000, lambda mean: mean + mean**2 / 2)
    frame = frame.assign(g=np.arange(2000) // 100, y=frame.y * (1 + np.arange(2000) // 100 % 3))
    frame["x"] += frame.g
    fixed = error_of(frame, family="poisson", categorical="g")
    assert error_of(frame, family="poisson", random="g") == pytest.approx(fixed, rel=0.01)


def test_a_longer_tail_than_the_negative_binomial_has_gets_its_true_error():
    rng = np.random.default_rng(0)
    x, tail = rng.normal(size=20_000), rng.choice([1.0, 12.0], 20_000, p=[0.95, 0.05])
    frame = pd.DataFrame({"x": x, "y": rng.poisson(5 * tail)})
    expected = frame.y.std() / frame.y.mean() / np.sqrt(20_000)
    assert error_of(frame, family="negative-binomial") == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("rare", ["a", "z"], ids=["reference", "other"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_survey_level_of_few_rows_has_the_noise_of_those_rows(rare, count):
    frame = table(n=2000).assign(g=np.where(np.arange(2000) < count, rare, "m"), w=50.0)
    result = select(frame, keep=["g", "x0"], features=["g", "x0"], sampling_weights="w")
    found, plain = result.inference(), result.model.summary()
    residuals = frame.y - result.predict(frame)
    # One row has the others' noise, and several have their own t interval.
    margin = 1.96 * residuals.std() if count == 1 else stats.t(count - 1).isf(0.025) * stats.sem(residuals[:count])
    assert (found.high - found.estimate)[found.term == "g"].item() == pytest.approx(margin, rel=0.03)
    assert found.high["x0"] == pytest.approx(plain.high["x0"])
    assert "A level of g occurs in under 20 units" in found.attrs["explanation"]


def test_a_survey_factor_with_a_rare_level_is_tested_as_under_groups():
    frame = table().assign(g=np.where(np.arange(200) < 3, "z", np.resize(["u", "v"], 200)), unit=np.arange(200), w=50.0)
    found = select(frame, keep=["g"], features=["g"], sampling_weights="w").inference()
    expected = select(frame, keep=["g"], features=["g"], groups="unit").model.tests()
    assert found.term_pvalue["g[z]"] == pytest.approx(expected.pvalue["g"])


def test_a_factor_that_every_unit_of_a_small_survey_has_keeps_the_surveys_errors():
    frame = table().assign(g=np.resize(["u", "v"], 200), unit=np.arange(200) // 14, w=50.0)
    result = select(frame, keep=["g"], features=["g"], sampling_weights="w", groups="unit")
    columns = ["low", "high", "pvalue"]
    assert result.inference().loc["g[v]", columns].tolist() == pytest.approx(
        result.model.summary().loc["g[v]", columns].tolist()
    )


def spreading(n=3000):
    """Both columns have an effect, and the noise grows with the size of x."""
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, n))
    return pd.DataFrame({"x": x, "z": z, "y": np.exp(3 + 0.1 * x + 0.1 * z + 0.05 * np.abs(x) * noise)})


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("role", [None, "weights", "frequency_weights"])
def test_a_term_that_rests_on_noisy_rows_has_the_error_of_a_sandwich(family, role):
    frame = spreading().assign(w=np.resize([1, 2, 3], 3000))
    options = {"family": family, "features": ["x", "z"]}
    result = select(frame, **options, **({role: "w"} if role else {}))
    found, plain = result.inference(), result.model.summary()
    rows = frame.loc[frame.index.repeat(frame.w)] if role == "frequency_weights" else frame
    options |= {"groups": "row"} | ({"weights": "w"} if role == "weights" else {})
    robust = select(rows.assign(row=np.arange(len(rows))), keep=["x", "z"], **options).model.summary()
    assert (found.high - found.low)["x"] == pytest.approx((robust.high - robust.low)["x"], rel=0.01)
    assert (robust.high - robust.low)["x"] > 1.5 * (plain.high - plain.low)["x"]
    assert "unequal variances" in found.attrs["explanation"]


def test_unequal_variances_leave_a_kept_term_and_an_untouched_one_their_ordinary_errors():
    result = select(spreading().assign(y=lambda frame: np.log(frame.y)), keep=["x"])
    assert result.inference().high.tolist() == pytest.approx(result.model.summary().high[["x", "z"]].tolist())


@pytest.mark.parametrize("flag", [(0.0, 1.0), ("no", "yes")], ids=["number", "factor"])
def test_a_rare_flag_that_holds_an_outlier_is_no_finding(flag):
    frame = table()[["x0", "y"]].assign(flag=np.take(flag, np.arange(200) < 6))
    frame.loc[0, "y"] += 15
    result = select(frame)
    assert result.model.summary().pvalue.iloc[-1] < 0.001
    assert result.inference().query("term == 'flag'").pvalue.item() > 0.2


def test_a_half_allows_for_unequal_variances():
    frame = spreading(600).assign(y=lambda frame: np.log(frame.y))
    errors = np.median([[half["slopes"][key][1] for key in "01"] for half in halves_of(select(frame))], axis=0)
    assert errors[0] / errors[1] == pytest.approx(np.sqrt(3), rel=0.2)  # E x⁴ = 3


def test_a_sandwich_is_not_scaled_for_overdispersion_again():
    frame = counts(0, 400, lambda mean: 4 * mean)[0].assign(pid=np.arange(400) // 4)
    result = select(frame, keep=["x"], family="poisson", criterion="pvalue", test="f")
    assert result.inference().high["x"] == pytest.approx(result.model.summary().high["x"])


def test_wide_data_is_split():
    result = select(table(8, 100, (1.5, -1.5) + (0,) * 150))
    found = result.inference()
    assert found.attrs["method"] == "splitting"
    assert list(found.index[found.pvalue < 0.05]) == ["x0", "x1"]
    assert 0 < found.low["x0"] < 1.5 < found.high["x0"]
    assert found.low["x1"] < -1.5 < found.high["x1"] < 0
    assert "chance of any false claim" in " ".join(str(result).split())


def test_few_rows_are_split_unless_their_counts_are_large():
    frame, rng = table(10, 36), np.random.default_rng(0)
    counts = select(frame.assign(y=rng.poisson(100 * np.exp(0.2 * frame.x0))), family="poisson")
    assert counts.inference().attrs["method"] == "replay"
    frame["y"] = (2 * frame.x0 + rng.logistic(size=36) > 0) * 1
    found = select(frame, exposure="x4").inference()
    assert found.attrs["method"] == "splitting"
    assert found.pvalue["x4"] == pytest.approx(full_model(frame).summary().pvalue["x4"])


def test_a_term_that_separates_is_tested_and_has_no_estimate():
    frame = table(9, 200, (1, 0)).assign(y=lambda each: (each.y > 0) * 1)
    result = select(frame.assign(marker=frame.y * (np.arange(200) < 90)))
    found = result.inference()
    assert found.attrs["method"] == "splitting"
    assert np.isnan(found.estimate["marker"])
    assert found.term_pvalue["marker"] < 0.001
    assert "no finite estimate" in str(result)
    assert "e+" not in str(result)


@pytest.mark.parametrize("rare", ["a", "z"], ids=["reference", "other"])
@pytest.mark.parametrize(("count", "method"), [(1, "replay"), (40, "splitting")])
def test_a_level_without_events_leaves_the_other_terms_the_figures_of_the_other_rows(rare, count, method):
    frame = table(9, 400, (1, 0.25, 0)).assign(y=lambda each: (each.y > 0) * 1)
    frame["g"] = np.where((frame.y == 0) & ((frame.y == 0).cumsum() <= count), rare, "m")
    found, expected = select(frame).inference(), select(frame[frame.g == "m"].drop(columns="g")).inference()
    assert found.attrs["method"] == method
    assert ("holds only for g" in found.attrs["explanation"]) == (method == "splitting")
    columns = ["estimate", "low", "high"]
    assert found.loc[["x0", "x1"], columns].to_numpy() == pytest.approx(expected.loc[["x0", "x1"], columns], abs=0.02)


def test_complete_separation_is_named_as_the_reason_for_splitting():
    found = select(table(9, 80, (1, 0)).assign(y=lambda each: (each.x0 > 0) * 1)).inference()
    assert "separates" in found.attrs["explanation"]
    assert found.pvalue["x0"] == found.term_pvalue["x0"] < 0.001


def halves_of(result):
    selection = Selection.of(result, 0, {})
    return [splitting._split(selection, index, selection.positions(result)) for index in range(10)]


def test_a_half_shares_a_terms_level_among_its_slopes():
    result = select(table(slopes=(1,)).assign(g=np.resize(list("abcd"), 200)), keep=["x0", "g"])
    assert [figures[-1] for figures in halves_of(result)[0]["slopes"].values()] == [2, 6, 6, 6]


def test_a_half_allows_for_overdispersion_in_the_test_of_a_factor():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.resize(list("abcdef"), 200), "y": rng.poisson(100 * rng.gamma(2, size=200))})
    assert np.median([half["terms"]["0"] for half in halves_of(select(frame, family="poisson", keep=["g"]))]) > 0.05


def test_a_half_tests_a_term_as_the_answer_means_it():
    frame = table(slopes=(0, 0)).assign(x1=np.arange(200) % 2)
    result = select(frame.assign(y=frame.y + 3 * frame.x0 * frame.x1), formula="y ~ x0 * x1")
    selection, alone = Selection.of(result, 0, {}), np.array([0])
    # Without the interaction, x0 has its average slope of 1.5. Beside it, it has the slope of 0 where x1 is 0.
    assert splitting._split(selection, 0, np.arange(3))["slopes"]["0"][0] == pytest.approx(0, abs=0.4)
    assert splitting._split(selection, 0, alone)["slopes"]["0"][0] == pytest.approx(1.5, abs=0.4)
    without = Selection.of(select(frame.assign(y=frame.y + frame.x0), formula="y ~ x0 * x1", criterion="bic"), 0, {})
    assert list(splitting._split(without, 0, alone)["slopes"]) == ["0"]
    half = splitting._split(without, 0, np.arange(3))
    assert (half["selected"], half["slopes"], half["terms"]) == ([0], {}, {})


def test_the_halves_do_not_call_the_callback():
    seen = []
    result = pb.select(pb.Regression(table(8, 40, (2,) + (0,) * 50), "y"), callback=seen.append)
    assert result.inference().attrs["method"] == "splitting"
    assert len(seen) == len(result.steps)


def test_a_streamed_file_is_split_only_as_it_was(tmp_path):
    frame = table(8, 40, (2,) + (0,) * 50)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    first, second = (select(tmp_path / "rows.csv", stream=True) for _ in range(2))
    pd.testing.assert_frame_equal(first.inference(), select(frame).inference())
    frame.assign(y=-frame.y).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(pb.InputError, match="has changed"):
        second.inference()


@pytest.mark.parametrize("options", [{}, {"family": "gamma", "link": "log"}])
def test_an_exact_fit_is_refused(options):
    frame = table().assign(y=lambda each: each.x0 + each.x1 / 3)
    frame["y"] = np.exp(frame.y) if options else frame.y + 1e6
    with pytest.raises(pb.InputError, match="exactly"):
        select(frame, **options).inference()


@pytest.mark.parametrize("share", [1e-3, 1e-5, 1e-6])
def test_a_small_share_of_an_unselected_column_still_makes_a_dependence(share):
    frame = table().assign(near=lambda each: each.x0 + share * each.x1)[["x0", "x1", "near", "x2", "y"]]
    found = select(frame, keep=["x0", "near"]).inference()
    expected = full_model(frame.drop(columns="x1")).summary().estimate[["x0", "near"]]
    assert found.estimate[["x0", "near"]].tolist() == pytest.approx(expected.tolist(), rel=1e-3)


def test_a_factor_with_more_levels_than_there_are_groups_costs_no_other_term_its_figures():
    frame = table().assign(patient_id=np.arange(200) // 10, g=np.resize(list("abcdefghijklmnopqrstuvw"), 200))
    found = select(frame, criterion="bic", keep=["g"]).inference()
    assert found.pvalue["x0"] < 0.001
    assert found.term_pvalue["g[b]"] == 1
    assert "too few groups to test g" in found.attrs["explanation"]


def test_a_mixed_model_has_the_errors_of_reml_though_its_search_has_not():
    rng, school = np.random.default_rng(0), np.arange(120) // 10
    frame = pd.DataFrame(rng.normal(size=(12, 5))[school]).add_prefix("x").assign(school=school)
    frame["y"] = rng.normal(size=12)[school] + rng.normal(size=120)
    # In a balanced design, that is the regression of the schools' means.
    columns, means = ["estimate", "low", "high", "pvalue"], frame.groupby("school").mean().reset_index(drop=True)
    found = select(frame, random="school", keep=["x0"]).inference().loc["x0", columns]
    assert found.tolist() == pytest.approx(full_model(means).summary().loc["x0", columns].tolist(), rel=1e-3)


def test_a_slope_between_few_groups_of_counts_rests_on_those_groups():
    rng, school = np.random.default_rng(0), np.arange(120) // 10
    frame = pd.DataFrame(rng.normal(size=(12, 5))[school]).add_prefix("x").assign(school=school)
    frame["y"] = rng.poisson(5000 * np.exp(rng.normal(size=12)[school] / 2))
    # With such large counts, each school's rate is as good as known.
    means = frame.groupby("school").mean().reset_index(drop=True)
    columns, expected = ["low", "high", "pvalue"], full_model(means.assign(y=np.log(means.y))).summary()
    found = select(frame, family="poisson", random="school", keep=["x0"]).inference().loc["x0", columns]
    assert found.tolist() == pytest.approx(expected.loc["x0", columns].tolist(), rel=0.01)


def test_an_empty_selection_has_an_empty_inference():
    assert pb.select(pb.Regression(table(), "y"), size=0).inference().empty


def test_refusals_give_their_reason():
    cut_short = pb.select(pb.Regression(table(), "y"), max_evaluations=7)
    with pytest.raises(pb.InputError, match="cut short"):
        cut_short.inference()
    assert "ignoring the selection" not in str(cut_short)
    with pytest.raises(pb.InputError, match="Only a Regression"):
        pb.select("x1 + x2").inference()
    X = np.asfortranarray(table().to_numpy())
    result = pb.select(pb.Regression(X[:, :-1], X[:, -1]))
    X[0, 0] += 1
    with pytest.raises(pb.InputError, match="has changed"):
        result.inference()


def test_a_budget_or_a_callback_that_stopped_nothing_changes_nothing():
    seen, objective = [], pb.Regression(table(), "y")
    result = pb.select(objective, max_evaluations=pb.select(objective).n_evaluations, callback=seen.append)
    pd.testing.assert_frame_equal(result.inference(), pb.select(objective).inference())
    assert len(seen) == len(result.steps)


def test_it_is_saved_and_pickled_with_the_result(tmp_path):
    select(table()).save(tmp_path / "result.json")
    expected = select(table()).inference()
    for stored in (pb.load(tmp_path / "result.json"), pickle.loads(pickle.dumps(select(table())))):
        pd.testing.assert_frame_equal(stored.inference(), expected)


def test_every_view_leads_with_it(tmp_path):
    result = select(table())
    found, plain = result.inference().loc["x1"], result.model.summary().pvalue["x1"]
    result.report(tmp_path / "report.html")
    for view in (str(result), result._repr_html_(), (tmp_path / "report.html").read_text()):
        view = view[view.index("95% interval") :]
        assert view.index(even_pvalue(found.pvalue)) < view.index(even_pvalue(plain))
        assert "ignoring the selection" in view
    lines = result.plot("coefficients").collections[0].get_segments()
    assert lines[1][:, 0] == pytest.approx(np.array([found.low, found.high]) * result.model.table[2].spread)


def test_a_search_that_cannot_be_replayed_costs_no_view_or_file(tmp_path):
    class NeedsRows(Backward):
        def walk(self, run):
            assert run.problem.design
            return super().walk(run)

    result = select(table(), method=NeedsRows())
    assert "AttributeError" in str(result)
    result.save(tmp_path / "result.json")
    assert pb.load(tmp_path / "result.json").selected == pickle.loads(pickle.dumps(result)).selected == result.selected
    with pytest.raises(AttributeError):
        result.inference()


@pytest.mark.parametrize("count", [5, 50])
def test_work_that_proves_slow_is_given_up_unless_it_was_asked_for(count, monkeypatch):
    monkeypatch.setattr(method, "MOST_SECONDS", 0.0)
    result = pb.select(pb.Regression(table(8, 40, (2,) + (0,) * count), "y"), n_jobs=2)
    assert result._inferred().postponed
    assert result.inference().pvalue["x0"] < 0.001


@pytest.mark.parametrize("has_factor", [False, True])
def test_many_columns_are_not_begun_on_unasked(has_factor, monkeypatch):
    rng = np.random.default_rng(0)
    if has_factor:
        result = select(table(n=1200).assign(g=rng.integers(300, size=1200)), categorical="g", keep=["g"], groups=False)
    else:
        X = sparse.random_array((5000, 2000), density=0.005, rng=rng, format="csc")
        result = pb.select(pb.Regression(X, rng.normal(size=5000)), "forward", size=1)
    monkeypatch.setattr(method, "Slopes", lambda *_: pytest.fail("A model was fitted."))
    assert result._inferred().postponed


def test_ctrl_c_during_it_costs_no_file(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("pareback.inference.replay._State.scan", interrupt)
    table().to_csv(rows := tmp_path / "rows.csv", index=False)
    files = ["--save", str(tmp_path / "result.json"), "--report", str(tmp_path / "report.html")]
    assert CliRunner().invoke(main, ["select", str(rows), "--target", "y", *files]).exit_code == 130
    assert pb.load(tmp_path / "result.json").selected == select(table()).selected
    assert "Final model" in (tmp_path / "report.html").read_text()


def test_long_work_waits_until_it_is_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr(method, "MOST_REPLAYED", 10)
    result = select(table())
    assert "95% interval" not in str(result)
    assert "result.inference()" in str(result)
    result.save(tmp_path / "result.json")
    with pytest.raises(pb.InputError, match="before saving"):
        pb.load(tmp_path / "result.json").inference()
    assert len(result.inference()) == len(result.selected)
    assert "95% interval" in str(result)
    table().to_csv(tmp_path / "rows.csv", index=False)
    words = ["select", str(tmp_path / "rows.csv"), "--target", "y"]
    assert "--inference" in CliRunner().invoke(main, words).stdout
    printed = CliRunner().invoke(main, [*words, "--inference", "--json"]).stdout
    assert json.loads(printed)["inference"]["method"] == "replay"


@pytest.mark.parametrize(
    ("effect", "formula", "spared"), [(2, "x0 + zone", 5), (0.3, "x0 + zone", 2), (2, "x0 * zone", 0)]
)
def test_slopes_that_cannot_put_their_term_out_need_no_replays(monkeypatch, effect, formula, spared):
    frame, codes = table(4, slopes=(0.6,)), np.arange(200) % 6
    frame = frame.assign(zone=np.array(list("abcdef"))[codes], y=frame.y + effect * np.cos(2 * codes))
    searched, find_set = [], conditional.find_set
    monkeypatch.setattr(conditional, "find_set", lambda *a, **k: searched.append(a) or find_set(*a, **k))
    expected, count = select(frame, formula=f"y ~ {formula}").inference(), len(searched)
    monkeypatch.setattr(conditional, "_MANY_SLOPES", 5)
    searched.clear()
    pd.testing.assert_frame_equal(select(frame, formula=f"y ~ {formula}").inference(), expected)
    assert "zone" in set(expected.term)
    assert len(searched) == count - spared


def test_a_slope_is_replayed_if_a_strong_rival_was_left_out(monkeypatch):
    rng, codes = np.random.default_rng(4), np.arange(200) % 6
    x = rng.normal(size=200) + 3 * (codes == 2)
    y = 3 * x + rng.normal(size=200) + 4.8 * np.array([0, 0, 0, 1, -1, 1])[codes]
    objective = pb.Regression(pd.DataFrame({"x": x, "zone": np.array(list("abcdef"))[codes], "y": y}), "y")
    expected = pb.select(objective, "forward", size=1).inference()
    monkeypatch.setattr(conditional, "_MANY_SLOPES", 5)
    pd.testing.assert_frame_equal(pb.select(objective, "forward", size=1).inference(), expected)
    assert set(expected.term) == {"zone"}
