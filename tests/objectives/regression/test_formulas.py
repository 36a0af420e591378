import itertools

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from walking import evaluator_of

import pareback as pb


def full(frame, formula, **options):
    problem = pb.Regression(frame, formula=formula, **options).prepare()
    return pb.select(problem, keep=problem.features)


@pytest.mark.parametrize(
    ("right", "features"),
    [
        ("(a + b + group)^2", ["a", "b", "group", "a:b", "a:group", "b:group"]),
        ("(a + b + group)**2 - a:b", ["a", "b", "group", "a:group", "b:group"]),
        ("b:a + a + b", ["a", "b", "b:a"]),
        ("group / a", ["group", "group:a"]),
        ("I(a^2) + I( a ** 2 ) + np.log(size)", ["I(a^2)", "np.log(size)"]),
        (". - noise + a:b", ["a", "b", "group", "size", "a:b"]),
        ("A + `b` + Q('noise')", ["a", "b", "noise"]),
    ],
)
def test_terms_are_named_and_ordered_as_in_r(frame, right, features):
    columns = frame[["y", "a", "b", "noise", "group", "size"]]
    assert list(pb.Regression(columns, formula=f"y ~ {right}").prepare().features) == features


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a * group * side", None),
        ("group:side", None),
        ("group + group:side + a:side", None),
        ("bs(a, df=5) * side + cr(b, df=3) + cc(noise, df=3, constraints='center')", None),
        ("bs(a, knots=c(-1, 1), degree=2)", "bs(a, knots=[-1, 1], degree=2)"),
        ("poly(a, 3) + poly(b, 2, raw=TRUE):side", "a + I(a**2) + I(a**3) + (b + I(b**2)):side"),
        ("log(size) + sqrt(size) + I(a + b^2) + {a * noise}", "np.log(size) + np.sqrt(size) + I(a + b**2) + a:noise"),
        ("scale(a):center(b) + pmax(noise, 0)", "center(a):center(b) + np.maximum(noise, 0)"),
        ("factor(copies) + I(a > 0):b", "C(copies) + I(a > 0):b"),
        ("I((a > 0) & (group == 'west')) + ifelse(b > 0, b, 0)", "I((a > 0) & (group == 'west')) + np.maximum(b, 0)"),
        ("C(group, Treatment('west')) + relevel(factor(copies), ref='2')", "group + C(copies)"),
        ("ns(a) + ns(died, df=2)", "a + died"),
        ("a:flag + b", "a:died + b"),
        ("ns(a, df=3)", "cr(a, df=3, constraints='center')"),
    ],
)
def test_terms_span_what_they_do_in_statsmodels_and_so_does_the_selected_formula(frame, ours, theirs):
    frame["flag"] = frame["died"] == 1
    model = full(frame, f"y ~ {ours}").model
    assert_allclose(model.predict(frame), smf.ols(f"y ~ {theirs or ours}", frame).fit().fittedvalues, atol=1e-9)
    assert_allclose(model.predict(frame), smf.ols(model.formula, frame).fit().fittedvalues, atol=1e-9)
    assert_allclose(model.predict(frame[7:8]), model.predict(frame)[7:8])


@pytest.mark.parametrize(
    "right", ["(a + group + side)^2", "group + group:side + a:group:side", "side + side:a + a:group"]
)
def test_every_allowed_subset_scores_as_its_own_formula_does(frame, right):
    problem = pb.Regression(frame, formula=f"y ~ {right}", criterion="rss").prepare()
    evaluator, _ = evaluator_of(problem)
    for mask in itertools.product([False, True], repeat=len(problem.features)):
        if all(mask[below] for above, below in problem.hierarchy if mask[above]):
            terms = " + ".join(["1", *itertools.compress(problem.features, mask)])
            assert evaluator.start(np.array(mask)).loss == pytest.approx(smf.ols(f"y ~ {terms}", frame).fit().ssr)


@pytest.mark.parametrize("method", ["backward", "forward", "stepwise"])
def test_no_main_effect_is_out_while_its_interaction_is_in(frame, method):
    frame["y"] += 3 * frame["a"] * frame["noise"]
    result = pb.select(pb.Regression(frame, formula="y ~ (a + noise + side)^3", criterion="rss"), method)
    assert "a:noise" in result.selected
    for subset in result.subsets.values():
        for term in subset.features:
            parts = term.split(":")
            margins = {":".join(part) for size in (1, 2) for part in itertools.combinations(parts, size)}
            assert margins <= set(subset.features)


def test_an_empty_cell_does_not_block_a_drop(frame):
    sparse = frame[(frame["group"] != "west") | (frame["side"] != "right")]
    result = pb.select(pb.Regression(sparse, formula="y ~ a + group * side", criterion="pvalue"))
    larger, smaller = (smf.ols(f"y ~ a + group {sign} side", sparse).fit() for sign in "*+")
    assert result.steps[0].feature == "group:side"
    assert result.steps[0].pvalue == pytest.approx(larger.compare_f_test(smaller)[1])


def test_a_reference_level_can_be_chosen(frame):
    term = "C(group, Treatment(reference='west'))"
    assert list(full(frame, f"y ~ {term}").model.coefficients)[1:] == [f"{term}[north]", f"{term}[south]"]


def test_surv_offset_and_strata_equal_their_options(frame):
    frame["shift"] = np.log(frame["size"])
    by_options = full(frame, "time ~ a + b", event="died", offset="shift", strata=["side", "copies"])
    by_formula = full(frame, "Surv(time, died == 1) ~ a + offset(log(size)) + b + strata(side, copies)")
    assert by_formula.features == ("a", "b")
    assert by_formula.model.response_columns == ("time", "died", "size", "side", "copies")
    assert by_formula.score == pytest.approx(by_options.score)


def test_the_target_can_be_computed(frame):
    logged = full(frame, "log(cost) ~ a + b").model
    assert_allclose(smf.ols(logged.formula, frame).fit().params, list(logged.coefficients.values()))
    healthy, ill = full(frame, "I(ill == 'no') ~ a").model, full(frame, "ill ~ a").model
    assert healthy.coefficients["a"] == pytest.approx(-ill.coefficients["a"])
    assert smf.logit(healthy.formula, frame).fit(disp=False).params["a"] == pytest.approx(healthy.coefficients["a"])


def test_the_dot_leaves_out_other_roles_and_identifiers(frame):
    columns = frame[["y", "a", "b", "size", "copies"]].assign(row=np.arange(len(frame)))
    problem = pb.Regression(columns, formula="y ~ . + offset(log(size))", weights="copies", exclude="b").prepare()
    assert (problem.features, problem.data.left_out) == (("a",), {"row": "row counter"})
    assert pb.Regression(columns, formula="y ~ . + row").prepare().data.left_out == {}


def test_awkward_names_work_and_are_never_run(frame, tmp_path):
    canary = tmp_path / "ran"
    names = {"y": "my y", "a": f"open({str(canary)!r}, 'w')", "b": "Solar.R", "noise": "class", "group": "a`b'\"~"}
    renamed = frame[[*names, "size"]].rename(columns=names | {"size": "log"})
    model = full(renamed, "`my y` ~ .^2 + I(Solar.R^2) + log(log) + exp(`class`)").model
    assert_allclose(model.predict(renamed), smf.ols(model.formula, renamed).fit().fittedvalues, atol=1e-9)
    assert set(model.columns) == set(renamed) - {"my y"}
    assert not canary.exists()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "one target, then ~"),
        ("a + b", "one target, then ~"),
        ("y + b ~ a", "one target, then ~"),
        ("y ~", "no terms"),
        ("y ~ 1", "no terms"),
        ("y ~ a +", "Cannot read"),
        ("y ~ a b", "Cannot read"),
        ("y ~ (a + b", "Cannot read"),
        ("y ~ log(a", "closing bracket"),
        ("y ~ a | b", "brackets around it"),
        ("y ~ a & b", "no operator"),
        ("y ~ a - 1", "has an intercept"),
        ("y ~ a + y", "is among the terms"),
        ("y ~ 2:a", r"write I\(2 \* x\)"),
        ("y ~ nois", "Did you mean 'noise'"),
        ("y ~ rcs(a, 4)", r"no function 'rcs'.*is ns\(x"),
        ("y ~ a + cluster(side)", "`groups`"),
        ("y ~ cut(a, 3)", "no function 'cut'. Compute it as a column"),
        ("y ~ lg(a)", "Did you mean 'log'"),
        ("y ~ log(a)", r"log\(a\) is infinite or undefined where a = -"),
        ("y ~ log(group)", "holds categories"),
        ("y ~ I(3)", "uses no column"),
        ("y ~ I(a * 9**9**9)", "infinite or undefined"),
        ("y ~ I(a > 0 & b > 0)", "brackets around each"),
        ("y ~ log(size, b)", "too many arguments"),
        ("y ~ bs(a, df=1000000)", "limit for df"),
        ("y ~ poly(copies, 3)", "degree must be below"),
        ("y ~ C(group, Treatment('wes'))", "Did you mean 'west'"),
        ("y ~ C(group, Sum)", "Other contrasts"),
        ("y ~ C(bs(a, df=4))", "category of several columns"),
        ("y ~ .^9", "expands to over"),
        ("Surv(a, time, died) ~ b", "must start before it stops"),
    ],
)
def test_a_bad_formula_is_explained(frame, formula, message):
    with pytest.raises(pb.InputError, match=message):
        pb.Regression(frame, formula=formula).prepare()


LEARNERS = ["ns(a, df=4)", "bs(a, df=5)", "cr(a, df=3, constraints='center')", "poly(a, 3)", "scale(a)", "center(a)"]


@pytest.mark.parametrize("term", LEARNERS)
def test_knots_and_centres_come_from_the_values_that_were_seen(frame, term):
    frame.loc[frame.index % 5 < 3, "a"] = np.nan
    filled = full(frame, f"y ~ {term}", missing="indicator").model
    seen = full(frame.dropna(), f"y ~ {term}").model
    assert {name: filled.coefficients[name] for name in seen.coefficients} == pytest.approx(seen.coefficients)
    assert_allclose(filled.predict(frame), smf.ols(filled.formula, frame).fit().fittedvalues, atol=1e-9)


@pytest.mark.parametrize("term", LEARNERS)
def test_knots_and_centres_count_rows_by_their_frequency_weights(frame, term):
    frame["n"] = np.where(frame["a"] > 0.5, 7, frame.index % 3)
    frame.loc[frame.index % 7 == 0, "a"] = np.nan
    formula = f"scale(y) ~ {term}"
    weighted = full(frame, formula, frequency_weights="n", missing="indicator").model
    repeated = full(frame.loc[frame.index.repeat(frame["n"])], formula, missing="indicator").model
    assert weighted.coefficients == pytest.approx(repeated.coefficients)


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    "right", ["C(code)", "factor(x = CODE)", "relevel(code, '250.10')", ". - code + C(code)", ". + C(code)"]
)
def test_a_category_keeps_apart_codes_that_differ_as_text(frame, tmp_path, right, in_file):
    rows = frame[["y"]].assign(code=np.resize(["250.1", "250.10", "401.9"], len(frame)))
    rows["y"] += 3 * (rows["code"] == "250.10")
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    model = full(path if in_file else rows, f"y ~ {right}").model
    for new in (rows, path):
        assert_allclose(model.predict(new), rows.groupby("code")["y"].transform("mean"))
    with pytest.raises(pb.InputError, match=r"'401\.90'"):
        model.predict({"code": ["401.90"]})


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("C(copies, Treatment(2))", {}),
        ("C(copies) + copies:a", {}),
        ("a + C(copies) + I(b - copies)", {}),
        ("C(copies)", {"weights": "copies"}),
    ],
)
def test_a_files_numbers_serve_as_a_category_and_as_numbers(frame, tmp_path, right, options):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    model = full(path, f"y ~ {right}", **options).model
    assert model.coefficients == pytest.approx(full(frame, f"y ~ {right}", **options).model.coefficients)
    again = smf.wls(model.formula, frame, weights=frame["copies"] if options else 1.0).fit()
    assert_allclose(model.predict(frame), again.fittedvalues)
