import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import pareback as pb

pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
RELEASED = Path(__file__).parents[2] / "released"
FIGURES = ["odds ratio", "95% interval", "p"]


def rows(n=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": rng.normal(3000, 900, n),
            "age": rng.uniform(20, 80, n),
            "region": rng.choice(["east", "north", "west"], n),
            "smoker": rng.integers(0, 2, n),
            "noise": rng.normal(size=n),
            "w": rng.integers(1, 4, n),
            "clinic": rng.integers(0, 30, n),
        }
    )
    eta = 0.0006 * (frame.income - 3000) + ((frame.age - 50) / 20) ** 2 + (frame.region == "west") + frame.smoker - 1.5
    return frame.assign(
        y=(eta + rng.logistic(size=n) > 0) * 1,
        amount=eta + rng.normal(size=n),
        count=rng.poisson(np.exp(eta / 2)),
        time=rng.exponential(np.exp(-eta / 2)),
        grade=pd.cut(eta + rng.logistic(size=n), [-np.inf, 0, 1.5, np.inf], labels=["1 low", "2 mid", "3 top"]).astype(
            str
        ),
    )


ROWS = rows()


def whole(formula, data=ROWS, **options):
    """A result in which every term was kept."""
    objective = pb.Regression(data, formula=formula, **options)
    return pb.select(objective, keep=pb.select(objective, max_evaluations=1).features)


def indexed(result):
    return result.table().set_index(["term", "level"])


def as_ratios(fit, name, unit=1):
    low, high = np.exp(unit * fit.conf_int().loc[name])
    p = "<0.001" if fit.pvalues[name] < 0.001 else f"{fit.pvalues[name]:.3f}"
    return [f"{np.exp(unit * fit.params[name]):.2f}", f"({low:.2f} to {high:.2f})", p]


@pytest.fixture(scope="module")
def logistic():
    return pb.select(pb.Regression(ROWS, formula="y ~ income + ns(age, df=3) + region + smoker + noise"), size=4)


def test_each_level_has_a_row_with_its_counts_and_events(logistic):
    table = indexed(logistic)
    assert list(table.index) == [
        ("income", "per 1,000"),
        ("ns(age, df=3)", "curve"),
        *(("region", level) for level in ("", "east", "north", "west")),
        *(("smoker", level) for level in ("", "0", "1")),
    ]
    for name in ("region", "smoker"):
        for level, y in ROWS.groupby(name).y:
            assert table.loc[(name, str(level)), ["n", "events"]].tolist() == [str(len(y)), str(y.sum())]
    assert table.loc[("region", "east"), FIGURES].tolist() == ["1.00", "(reference)", ""]


def test_the_figures_that_allow_for_the_selection_lead(logistic):
    table, found = indexed(logistic), logistic.inference()
    assert list(table.columns[:5]) == ["n", "events", *FIGURES]
    ratio, low, high = np.exp(1000 * found.loc["income", ["estimate", "low", "high"]].astype(float))
    assert table.loc[("income", "per 1,000"), FIGURES[:2]].tolist() == [f"{ratio:.2f}", f"({low:.2f} to {high:.2f})"]
    assert table.loc[("region", ""), "p"] == f"{found.term_pvalue['region[west]']:.3f}"
    assert re.search("allow for the selection.*Both ignore the selection", " ".join(table.attrs["notes"]))


def test_the_plain_figures_are_those_of_statsmodels(logistic):
    table = indexed(logistic)
    together = smf.logit("y ~ income + region + smoker + s1 + s2 + s3", spline_rows()).fit(disp=0)
    for place, term, name, unit in [
        (("income", "per 1,000"), "income", "income", 1000),
        (("region", "west"), "region", "region[T.west]", 1),
        (("smoker", "1"), "smoker", "smoker", 1),
    ]:
        alone = smf.logit(f"y ~ {term}", ROWS).fit(disp=0)
        assert table.loc[place, [f"{each} alone" for each in FIGURES]].tolist() == as_ratios(alone, name, unit)
        assert table.loc[place, [f"{each} as fitted" for each in FIGURES]].tolist() == as_ratios(together, name, unit)
    assert table.loc[("region", ""), "p alone"] == f"{smf.logit('y ~ region', ROWS).fit(disp=0).llr_pvalue:.3f}"


def natural_basis(x):
    """Truncated powers, which span the natural cubic splines with knots at the ends and tertiles of the ages."""
    knots = np.quantile(ROWS.age, np.linspace(0, 1, 4))
    cubes = np.maximum(np.subtract.outer(np.asarray(x), knots), 0) ** 3
    ratios = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([x, (ratios[:, :-1] - ratios[:, -1:]) / 100])


def spline_rows():
    return ROWS.assign(**dict(zip(("s1", "s2", "s3"), natural_basis(ROWS.age).T, strict=True)))


def test_a_spline_has_a_curve_with_its_band_and_no_ratio(logistic, tmp_path):
    fit = smf.logit("y ~ income + region + smoker + s1 + s2 + s3", spline_rows()).fit(disp=0)
    ax = logistic.plot("curve", Figure().add_subplot(), term="age")
    x, ratios = ax.lines[0].get_data()
    change, own = natural_basis(x) - natural_basis([ROWS.age.median()]), ["s1", "s2", "s3"]
    assert np.log(ratios) == pytest.approx(change @ fit.params[own], abs=1e-5)
    errors = np.sqrt(np.diag(change @ fit.cov_params().loc[own, own].to_numpy() @ change.T))
    band = ax.collections[0].get_paths()[0].vertices
    assert [band[band[:, 0] == each, 1].max() for each in x] == pytest.approx(
        ratios * np.exp(1.959964 * errors), rel=1e-4
    )
    assert "df=3)[" not in str(logistic)
    assert len(logistic.plot("coefficients", Figure().add_subplot()).lines[1].get_xdata()) == 4
    logistic.report(tmp_path / "page.html")
    assert 'alt="Curve of ns(age, df=3)"' in (tmp_path / "page.html").read_text(encoding="utf-8")
    with pytest.raises(pb.InputError, match="'income' has no curve"):
        logistic.plot("curve", term="income")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ {}", {"groups": "clinic"}),
        ("y ~ {}", {"sampling_weights": "w"}),
        ("amount ~ {}", {"weights": "w"}),
        ("amount ~ {} + (1 | clinic)", {}),
        ("count ~ {} + offset(log(w))", {"family": "poisson"}),
        ("Surv(time, y) ~ {} + strata(w)", {}),
        ("grade ~ {}", {"family": "ordinal"}),
        ("grade ~ {}", {}),
    ],
)
def test_an_effect_alone_has_the_same_rows_family_weights_and_errors(formula, options):
    gappy = ROWS.assign(noise=ROWS.noise.mask(ROWS.index < 40))
    table = whole(formula.format("noise + region"), gappy, **options).table().query("term == 'region'")
    single = whole(formula.format("region"), ROWS[40:], **options).table()
    alone, fitted = table.filter(like="alone").to_numpy(), single.filter(like="as fitted").to_numpy()
    assert alone.size >= 12
    assert alone.tolist() == fitted.tolist()


def test_counts_follow_frequency_weights_and_trials_but_not_sampling_weights():
    def counts(formula, **options):
        return indexed(whole(formula, **options)).loc[("region", "west"), ["n", "events"]].tolist()

    west = ROWS[ROWS.region == "west"]
    repeated = [str(west.w.sum()), str(west.w @ west.y)]
    assert counts("y ~ region", frequency_weights="w") == counts("cbind(w * y, w - w * y) ~ region") == repeated
    assert (
        counts("y ~ region", sampling_weights="w")
        == counts("Surv(time, y) ~ region")
        == [str(len(west)), str(west.y.sum())]
    )
    assert counts("count ~ region", family="poisson") == [str(len(west)), str(west["count"].sum())]


@pytest.mark.parametrize(("scale", "unit"), [(1, "per 100"), (0.01, ""), (1e4, "per 1,000,000"), (1e-7, "per 0.0001")])
def test_a_ratio_is_for_a_unit_that_shows(scale, unit):
    result = whole("y ~ income", ROWS.assign(income=ROWS.income * scale))
    (row,) = result.table().to_dict("records")
    size = float(unit.removeprefix("per ").replace(",", "") or 1)
    assert (row["level"], row["odds ratio"]) == (unit, f"{np.exp(size * result.model.coefficients['income']):.2f}")
    assert re.search(rf"income +{unit} +{row['odds ratio']} ", str(result))


@pytest.mark.parametrize("formula", ["y ~ {}", "amount ~ {}", "I(amount * 1e5) ~ {}", "I(amount / 1e3) ~ {}"])
def test_digits_are_even(formula):
    table = whole(formula.format("income + age + region + noise")).table()
    effects = " ".join(table.filter(regex="ratio|coefficient|interval").to_numpy().ravel())
    assert len({len(each.partition(".")[2]) for each in re.findall(r"\d[\d.]*", effects)}) == 1
    assert all(len(set(each.strip("()").split(" to "))) == 2 for each in table["95% interval"] if " to " in each)
    assert all(re.fullmatch(r"|[<>]?0\.\d{3}", each) for each in table.filter(regex="^p").to_numpy().ravel())


def test_a_date_names_its_unit_even_if_that_is_one_day():
    days = (ROWS.age // 10).astype(int)
    table = whole("time ~ visit", ROWS.assign(visit=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"))).table()
    slope = np.polyfit(days, ROWS.time, 1)[0]
    assert table[["level", "coefficient as fitted"]].to_numpy().tolist() == [["per day", f"{slope:.3f}"]]


def test_two_values_are_two_levels_however_far_apart():
    plain, *others = (
        whole("y ~ smoker", ROWS.assign(smoker=each)).table()
        for each in (ROWS.smoker, ROWS.smoker * 50 + 10, ROWS.smoker > 0)
    )
    assert [list(each.level) for each in others] == [["", "10", "60"], ["", "0", "1"]]
    assert all(each.drop(columns="level").equals(plain.drop(columns="level")) for each in others)


def test_two_values_that_would_make_no_names_stay_a_number():
    table = whole("y ~ scale(smoker)").table()
    fit = smf.logit("y ~ z", ROWS.assign(z=(ROWS.smoker - ROWS.smoker.mean()) / ROWS.smoker.std())).fit(disp=0)
    assert table[["level", "n", "odds ratio as fitted"]].to_numpy().tolist() == [["", "300", as_ratios(fit, "z")[0]]]


def test_a_level_with_no_estimate_has_no_pvalue_to_pass_for_its_terms():
    rare = ROWS.index[ROWS.y == 0][:3]
    table = indexed(whole("y ~ region + smoker", ROWS.assign(region=ROWS.region.mask(ROWS.index.isin(rare), "south"))))
    assert table.loc[("region", "south"), ["n", "events", *FIGURES]].tolist() == ["3", "0", "", "", ""]
    assert table.loc[("region", ""), "p"] != ""


def test_fractional_weights_make_no_events_in_any_view():
    result = whole("y ~ region", ROWS.assign(w=ROWS.w * 0.013), weights="w")
    assert result.model.statistics["events"] == ROWS.y.sum()
    assert f"300 used, with {ROWS.y.sum()} events" in str(result)
    assert f"300 observations, with {ROWS.y.sum()} events" in result.table().attrs["notes"][0]


def test_the_footnote_gives_a_surveys_whole_design():
    result = whole("y ~ age", sampling_weights="w", sampling_strata="region", groups="clinic")
    assert "y ~ age, weighted by w, stratified by region, clustered by clinic;" in result.table().attrs["notes"][0]


def test_the_footnote_counts_the_rows_that_were_left_out():
    result = pb.select(pb.Regression(ROWS.assign(income=ROWS.income.mask(ROWS.index < 7)), formula="amount ~ income"))
    assert result.table().attrs["notes"][0] == (
        "Model: gaussian; amount ~ income; 293 observations; 7 rows left out. "
        "The backward search by AIC selected 1 of 1 term."
    )


def test_every_view_says_how_to_get_pvalues_that_were_put_off(tmp_path, monkeypatch):
    monkeypatch.setattr("pareback.inference.method.MOST_REPLAYED", 1)
    result = pb.select(pb.Regression(ROWS, formula="y ~ income + noise"))
    result.report(tmp_path / "report.html")
    assert "Ask for them with result.inference()." in (tmp_path / "report.html").read_text(encoding="utf-8")
    result.save(tmp_path / "result.json")
    stored = pb.load(tmp_path / "result.json")
    for view in (" ".join(str(stored).split()), stored.table().attrs["notes"][1]):
        assert "Select again, and ask for them with result.inference()." in view


def test_a_number_in_an_interaction_has_a_reference_level_only_at_zero():
    coded = indexed(whole("y ~ region * smoker", ROWS.assign(smoker=ROWS.smoker + 1)))
    assert coded.loc["smoker"].index.tolist() == [""]
    fit = smf.logit("y ~ region", ROWS[ROWS.smoker == 0]).fit(disp=0)
    table = indexed(whole("y ~ region * smoker"))
    assert table.loc[("smoker", "0"), "95% interval"] == "(reference)"
    assert table.loc[("region", "west"), [f"{each} as fitted" for each in FIGURES]].tolist() == as_ratios(
        fit, "region[T.west]"
    )


def test_an_interaction_says_whose_value_is_missing_and_counts_no_filled_row():
    gappy = ROWS.assign(smoker=ROWS.smoker.clip(lower=(ROWS.index % 2)).mask(ROWS.index < 40))
    rows = indexed(whole("amount ~ region * smoker", gappy, missing="indicator")).loc["region × smoker"]
    assert "west × smoker missing, against 1" in rows.index
    assert set(rows.n) == {""}


def test_missing_values_count_in_no_level():
    gappy = ROWS.assign(region=ROWS.region.mask(ROWS.index < 30), age=ROWS.age.round().mask(ROWS.index >= 280))
    table = indexed(whole("y ~ C(region, Treatment('west')) + age", gappy, missing="indicator"))
    expected = gappy.region.fillna("missing, against east").value_counts()
    assert table.n["region"][1:].to_dict() == expected.astype(str).to_dict()
    assert table.n["age"].tolist() == ["", "280", "20"]


def test_an_interaction_alone_keeps_its_parts():
    table = indexed(whole("y ~ region * income + smoker"))
    fit = smf.logit("y ~ region * income", ROWS).fit(disp=0)
    shown = table.loc[("region × income", "west, per 100"), [f"{each} alone" for each in FIGURES]]
    assert shown.tolist() == as_ratios(fit, "region[T.west]:income", 100)
    assert "effects of region, income hold where" in table.attrs["notes"][-1]


def test_a_multinomial_model_has_a_block_for_each_outcome():
    table = whole("grade ~ smoker").table().set_index(["outcome", "level"])
    fit = sm.MNLogit(ROWS.grade, sm.add_constant(ROWS.smoker)).fit(disp=0)
    row = table.loc[("3 top against 1 low", "1")]
    assert row.events == str(((ROWS.grade == "3 top") & (ROWS.smoker == 1)).sum())
    assert row["odds ratio"] == f"{np.exp(fit.params.loc['smoker', 1]):.2f}"
    assert table.loc[("All outcomes", ""), "p alone"] == (
        "<0.001" if fit.llr_pvalue < 0.001 else f"{fit.llr_pvalue:.3f}"
    )


def test_a_coefficient_that_diverges_or_is_aliased_has_no_ratio():
    frame = ROWS.assign(marker=ROWS.y * (ROWS.index < 60), twice=2 * ROWS.age)
    table = indexed(whole("y ~ marker + age + twice", frame))
    for place, cause in [(("marker", "1"), "no finite estimate"), (table.index[-1], "not estimable")]:
        assert table.loc[place, [f"{each} as fitted" for each in FIGURES]].tolist() == ["", cause, ""]


def test_streamed_saved_and_pickled_results_have_the_same_table(logistic, tmp_path):
    ROWS.to_csv(path := tmp_path / "rows.csv", index=False)
    options = {"target": "amount", "features": ["income", "region", "smoker"]}
    streamed, in_memory = (pb.select(pb.Regression(path, stream=each, **options)).table() for each in (True, False))
    pd.testing.assert_frame_equal(streamed, in_memory)
    logistic.save(tmp_path / "result.json")
    for stored in (pb.load(tmp_path / "result.json"), pickle.loads(pickle.dumps(logistic))):
        pd.testing.assert_frame_equal(stored.table(), logistic.table())
        assert stored._described().terms[1].curves == logistic._described().terms[1].curves
    assert len(json.loads((tmp_path / "result.json").read_text())["description"]["terms"]) == 4


def test_selecting_and_printing_fit_no_term_alone(monkeypatch):
    monkeypatch.setattr("pareback.report.journal.describing.describe", lambda result: pytest.fail("it was described"))
    assert "income" in str(whole("y ~ income + region"))


def test_rows_that_have_changed_are_not_counted():
    X = np.asfortranarray(ROWS[["smoker", "age"]], dtype=float)
    result = pb.select(pb.Regression(X, ROWS.amount.to_numpy()))
    X[:, 0] = 1
    assert list(result.table().columns) == ["term", "level", "coefficient as fitted"]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_result_gives_its_estimates_and_no_p_values(release):
    result = pb.load(RELEASED / release / "formula.json")
    table = indexed(result)
    assert list(table.columns) == ["coefficient as fitted"]
    assert table.index[0] == ("bs(bmi, df=4)", "curve")
    assert float(table.loc[("age", "")].item()) == pytest.approx(result.model.coefficients["age"], abs=0.05)


def test_an_interaction_has_a_curve_for_each_level():
    result = whole("amount ~ poly(age, 2) * region")
    fit = smf.ols("amount ~ (age + I(age ** 2)) * region", ROWS).fit()
    ax = result.plot("curve", Figure().add_subplot(), term="poly(age, 2):region")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["north", "west"]
    (x, change), middle = ax.lines[1].get_data(), ROWS.age.median()
    slopes = fit.params[["age:region[T.west]", "I(age ** 2):region[T.west]"]]
    assert change == pytest.approx(np.column_stack([np.subtract(x, middle), np.square(x) - middle**2]) @ slopes)


def test_only_a_regression_has_a_table():
    with pytest.raises(pb.InputError, match="Only a Regression"):
        pb.select("a + b").table()
