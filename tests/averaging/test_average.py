"""`average` beside brute force, and as users meet it."""

import json
import pickle
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import pareback as pb
from benchmarks.harness import frame_of
from benchmarks.workloads import classification, counts, regression, survival
from pareback.averaging import average as averaging
from pareback.cli.main import main
from pareback.engine.plan import Options, make_plan
from pareback.objectives.regression.arrays import columns_of
from pareback.searches.exhaustive import batches, least_squares, search

#: What to switch off for each way to cover the subsets of least squares.
WAYS = {
    "table": [],
    "kernel": ["_TABLE_CELLS"],
    "kernel in short rounds": ["_TABLE_CELLS", "_MOST_WORK"],
    "states": ["_TABLE_CELLS", "_STACK_CELLS"],
}


def table_of(family, columns, seed=0, rows=90):
    """A table whose last candidate is a factor, and the options of its regression."""
    if family == "cox":
        X, y, event = survival(rows, columns, seed)
        frame, options = frame_of(X, y=y, event=event), {"event": "event"}
    else:
        maker = {"binomial": classification, "poisson": counts, "negative-binomial": counts}.get(family, regression)
        X, y = maker(rows, columns, seed)
        y = np.digitize(y, [-0.6, 0.6]) if family in ("ordinal", "multinomial") else y
        frame, options = frame_of(X, y=y), {"family": family}
    frame[f"x{columns - 1}"] = np.array(list("abc"))[np.digitize(X[:, -1], [-0.4, 0.4])]
    return frame, options


def brute_force(objective, within, admits=lambda features, fit: True, **options):
    """The score of each allowed model within the distance, from a fit of every subset."""
    problem = objective.prepare()
    plan, scores = make_plan(problem, Options(**options)), {}
    space = plan.space
    for size in range(plan.low, plan.high + 1):
        for chosen in combinations(range(len(space)), size):
            mask = np.isin(np.arange(len(space)), chosen)
            if mask[space.kept].all() and space.allows(mask):
                fit = problem.backend.fit(columns_of(problem.recipe.coding.owner, space.units.positions(mask)))
                if admits(features := space.units.features_in(mask), fit):
                    scores[features] = fit.criterion(problem.criterion.name, problem.counts()[1])
    return {features: score for features, score in scores.items() if score <= min(scores.values()) + within}


def assert_lists(average, expected):
    assert {model.features: model.score for model in average.models} == pytest.approx(expected, rel=1e-8)
    assert [model.score for model in average.models] == sorted(model.score for model in average.models)
    weights = np.exp(-(np.array(list(expected.values())) - min(expected.values())) / 2)
    summed = {name: weights @ [name in each for each in expected] / weights.sum() for name in average.importance}
    assert average.importance == pytest.approx(summed, rel=1e-6)


def constraints_of(seed, names):
    rng = np.random.default_rng(seed)
    choices = {
        "keep": {"keep": [names[rng.integers(len(names))]]},
        "groups": {"feature_groups": {"pair": list(names[1:3])}},
        "costs": {"costs": rng.integers(1, 5, len(names)).tolist(), "max_cost": 15},
        "size": {"size": (2, 5)},
    }
    return {name: value for each in choices.values() if rng.random() < 0.4 for name, value in each.items()}


@pytest.mark.parametrize("seed", range(12))
def test_every_way_to_cover_least_squares_equals_brute_force(seed, monkeypatch):
    frame, _ = table_of("gaussian", 7, seed, rows=40)
    formula = "y ~ x0 + x1 + x2 + x3 + x4 + x5 + x6 + x3:x4" + " + x0:x6" * (seed % 2)
    objective = pb.Regression(frame, formula=formula, criterion=("aic", "aicc", "bic", "ebic")[seed % 4])
    options, within = constraints_of(seed, objective.prepare().features), (0, 3, 9)[seed % 3]
    result, expected = pb.select(objective, **options), brute_force(objective, within, **options)
    for switched_off in WAYS.values():
        with monkeypatch.context() as patch:
            for name in switched_off:
                patch.setattr(least_squares, name, 0)
            assert_lists(pb.average(result, within), expected)


def test_the_kernel_lists_what_the_table_does_on_any_number_of_threads(monkeypatch):
    result = pb.select(pb.Regression(frame_of(*(data := regression(120, 17))[:1], y=data[1]), "y"))
    by_kernel = [pb.average(result, 3, n_jobs=threads).models for threads in (1, 3)]
    monkeypatch.setattr(least_squares, "_TABLE_CELLS", 1 << 22)
    assert by_kernel[0] == by_kernel[1] == pb.average(result, 3).models
    assert len(by_kernel[0]) > 30


FAMILIES = ["binomial", "poisson", "cox", "ordinal", "multinomial", "negative-binomial"]


@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES)))
def test_likelihoods_equal_brute_force_and_predict_as_their_models_do(seed, family, tmp_path):
    frame, options = table_of(family, 6, seed)
    objective = pb.Regression(frame, "y", criterion=("aic", "aicc", "bic")[seed % 3], **options)
    constraints = constraints_of(seed, objective.prepare().features)
    result = pb.select(objective, **constraints)
    result.average = average = pb.average(result, 5)
    assert_lists(average, brute_force(objective, 5, **constraints))
    models = [pb.select(objective, keep=each.features, size=len(each.features)).model for each in average.models]
    result.save(tmp_path / "saved.json")
    for how in [{}, {"linear": True}, *[{"times": [0.2, 1.0]}] * (family == "cox")]:
        mean = sum(
            each.weight * model.predict(frame, **how) for each, model in zip(average.models, models, strict=True)
        )
        for copy in (average, pb.load(tmp_path / "saved.json").average, pickle.loads(pickle.dumps(result)).average):
            assert_allclose(copy.predict(frame, **how), mean, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_batches_equal_brute_force_under_every_constraint(seed, monkeypatch):
    monkeypatch.setattr(batches, "MOST_UNITS", (5, 24)[seed % 2])
    monkeypatch.setattr(batches, "_SUBTREES", 4)
    frame, _ = table_of("binomial", 6, seed, rows=150)
    formula, signs = "y ~ x0 + x1 + x2 + x3 + x4 + x5 + x3:x4 + x0:x5", {"x1": "+"} if seed > 3 else None
    objective = pb.Regression(frame, formula=formula, criterion=("aic", "aicc", "bic")[seed % 3], signs=signs)
    options = constraints_of(seed + 20, objective.prepare().features)

    def admits(features, fit):
        return not signs or "x1" not in features or fit.coefficients[0, 1 + features.index("x1")] >= 0

    assert_lists(pb.average(pb.select(objective, **options), 7), brute_force(objective, 7, admits, **options))


def test_mixed_models_equal_brute_force_by_maximum_likelihood():
    frame, _ = table_of("gaussian", 5)
    frame["id"] = np.arange(90) // 6
    frame["y"] += np.random.default_rng(0).standard_normal(15)[frame["id"]]
    expected = brute_force(by_aic := pb.Regression(frame, "y", random="id"), 4)
    assert_lists(average := pb.average(pb.select(by_aic)), expected)
    by_reml = pb.average(pb.select(pb.Regression(frame, "y", random="id", criterion="pvalue", test="f")))
    assert by_reml.coefficients == pytest.approx(average.coefficients, rel=1e-5)


def test_survival_past_the_knots_is_close_to_the_mean_of_the_models():
    frame, options = table_of("cox", 5, rows=900)
    objective, times = pb.Regression(frame, "y", **options), np.quantile(frame["y"], [0.01, 0.3, 0.6, 0.95])
    average = pb.average(pb.select(objective), 6)
    models = [pb.select(objective, keep=each.features, size=len(each.features)).model for each in average.models]
    means = [
        each.weight * model.predict(frame, times=times) for each, model in zip(average.models, models, strict=True)
    ]
    assert len(models) > 2
    assert_allclose(average.predict(frame, times=times), sum(means), atol=1e-4)


def test_rules_leave_out_the_models_that_break_them():
    frame = frame_of(*(data := regression(60, 7, correlation=0.8))[:1], y=data[1])

    def admits(features, fit):
        inflation = np.linalg.inv(np.atleast_2d(frame[list(features)].corr())).diagonal().max() if features else 1
        return inflation <= 3 and dict(zip(features, fit.coefficients[0, 1:], strict=True)).get("x2", 0) >= 0

    objective = pb.Regression(frame, "y", max_vif=3, signs={"x2": "+"})
    expected = brute_force(objective, 8, admits)
    assert expected.keys() != brute_force(objective, 8).keys()
    assert_lists(pb.average(pb.select(objective), 8), expected)


def test_a_wide_table_needs_a_size():
    X, y = regression(25, 30)
    objective = pb.Regression(frame_of(X, y=y), "y", criterion="bic")
    assert_lists(average := pb.average(pb.select(objective, size=(0, 2)), 9), brute_force(objective, 9, size=(0, 2)))
    assert "size 0 to 2" in average.notices[0].text
    with pytest.raises(pb.InputError, match=r"1,073,741,824 subsets.*narrower `size`"):
        pb.average(pb.select(pb.Regression(frame_of(X, y=y), "y")))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_copy_of_a_column_changes_no_prediction(family):
    frame, _ = table_of(family, 5)
    copied = frame.assign(twin0=2 * frame["x0"] + 1, twin1=-frame["x1"])
    formula = "y ~ x0 + x1 + x2 + x3 + x4"
    plain = pb.average(pb.select(pb.Regression(frame, formula=formula)), 6)
    average = pb.average(result := pb.select(pb.Regression(copied, formula=f"{formula} + twin0 + twin1")), 6)
    assert [model.weight for model in average.models] == pytest.approx([model.weight for model in plain.models])
    assert_allclose(average.predict(copied), plain.predict(frame), rtol=1e-7)
    assert result.selected in [model.features for model in average.models]
    assert "repeating another" in average.notices[0].text


def test_different_models_that_tie_both_count():
    a, b, c = np.array([[-1, 1] * 8, [-1, -1, 1, 1] * 4, ([-1] * 4 + [1] * 4) * 2], dtype=float)
    frame = pd.DataFrame({"a": a, "b": b, "both": a + b, "y": 0.3 * (a + b) + c})
    average = pb.average(pb.select(pb.Regression(frame, formula="y ~ a + b + both")), 20)
    assert sorted(len(model.features) for model in average.models) == [0, 1, 1, 1, 2]


@pytest.fixture(scope="module")
def frame():
    return table_of("binomial", 6, rows=150)[0]


@pytest.fixture
def result(frame):
    return pb.select(pb.Regression(frame, "y"))


@pytest.mark.parametrize(
    ("searched", "choose", "asked", "used"),
    [
        ("bic", None, None, "bic"),
        ("pvalue", None, None, "aic"),
        ("cp", None, None, "aic"),
        ("rss", "bic", None, "bic"),
        ("press", None, "AICc", "aicc"),
    ],
)
def test_the_criterion_follows_the_result(searched, choose, asked, used):
    frame, _ = table_of("gaussian", 5)
    average = pb.average(pb.select(pb.Regression(frame, "y", criterion=searched), choose=choose), criterion=asked)
    assert average.criterion == used
    assert_lists(average, brute_force(pb.Regression(frame, "y", criterion=used), 4))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_too_many_models_are_refused_with_a_distance_that_does(family, monkeypatch):
    result = pb.select(pb.Regression(table_of(family, 16 if family == "gaussian" else 9)[0], "y"))
    monkeypatch.setattr(averaging, "MOST_MODELS", 60)
    monkeypatch.setattr(averaging, "_FEW", 30)
    with pytest.raises(pb.InputError, match="Over 60 models lie within 30 of the best AIC") as refusal:
        pb.average(result, 30)
    distance, count = str(refusal.value).removesuffix(".").partition("within=")[2].split(" gives ")
    assert 15 < len(pb.average(result, float(distance)).models) == int(count)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_wide_table_is_refused_before_its_best_model_is_proven(family, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((300, 70)), rng.integers(0, 2, 300)
    result = pb.select(pb.Regression(X, y, family=family))
    monkeypatch.setattr(averaging, "MOST_MODELS", 2000)
    monkeypatch.setattr(search._Coverage, "cover", lambda *_, **__: pytest.fail("it began a proof"))
    with pytest.raises(pb.InputError, match=r"Over 2,000 models lie within 4 of the best AIC found so far.*within=\d"):
        pb.average(result)


def test_fewer_mixed_models_are_listed_unless_time_is_given(monkeypatch):
    result = pb.select(pb.Regression(table_of("gaussian", 4)[0].assign(id=np.arange(90) // 6), "y", random="id"))
    monkeypatch.setattr(averaging, "MOST_MODELS", 100)
    monkeypatch.setattr(averaging, "_FEW", 50)
    with pytest.raises(pb.InputError, match=r"Over 10 models .* without `max_seconds`.* gives \d\."):
        pb.average(result, 1e4)
    assert len(pb.average(result, 1e4, max_seconds=1e6).models) == 2 ** len(result.features)


@pytest.mark.parametrize("seed", range(4))
def test_a_look_around_counts_only_allowed_models(seed, monkeypatch):
    frame, _ = table_of("binomial", 6, seed)
    objective = pb.Regression(frame, formula="y ~ x0 + x1 + x2 + x3 + x4 + x5 + x3:x4")
    options = constraints_of(seed, objective.prepare().features)
    result, expected = pb.select(objective, **options), brute_force(objective, 7, **options)
    monkeypatch.setattr(search, "_FEW_TO_PROVE", 0)
    monkeypatch.setattr(averaging, "MOST_MODELS", len(expected))
    assert_lists(pb.average(result, 7), expected)
    monkeypatch.setattr(averaging, "MOST_MODELS", len(expected) // 3)
    with pytest.raises(pb.InputError, match="found so far"):
        pb.average(result, 7)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES)))
def test_models_fitted_together_equal_those_fitted_alone(seed, family):
    frame, options = table_of(family, 5, seed)
    backend = pb.Regression(frame, "y", **options).prepare().backend
    subsets = [np.array(each, dtype=int) for size in (0, 1, 4, 6) for each in combinations(range(6), size)]
    for columns, fit in zip(subsets, backend.fits(subsets), strict=True):
        alone = backend.fit(columns)
        assert fit.minus_2_log_l == pytest.approx(alone.minus_2_log_l, rel=1e-10)
        assert_allclose(fit.coefficients, alone.coefficients, atol=1e-8)
        assert_allclose(fit.covariance, alone.covariance, rtol=1e-6, atol=1e-9)


def test_what_has_no_likelihood_is_refused(frame):
    extra = frame.assign(id=np.arange(150) // 5, w=np.linspace(1, 2, 150))
    for objective, cause in [
        (pb.Regression(extra.drop(columns="w"), "y", groups="id"), "`random`"),
        (pb.Regression(extra.drop(columns="w"), "y"), "groups=False"),
        (pb.Regression(extra.drop(columns="id"), "y", sampling_weights="w"), "survey"),
        (pb.Regression([frame, frame.assign(x0=frame["x0"] + 0.1 * frame["x1"])], "y"), "imputation"),
        (pb.Regression(frame, "y", exposure="x0", change_in_estimate=0.1), "rule about drops"),
        (pb.Regression(frame, "y", criterion="pvalue", test="f"), "overdispersion"),
        ("x1 + x2", "Only a Regression"),
    ]:
        with pytest.raises(pb.InputError, match=cause):
            pb.average(pb.select(objective))
    by_likelihood = pb.average(pb.select(pb.Regression(extra.drop(columns="w"), "y", criterion="aic")))
    assert_lists(by_likelihood, brute_force(pb.Regression(frame, "y"), 4))
    assert "errors are robust" in by_likelihood.notices[0].text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": -1}, "`within` must be a number of at least 0"),
        ({"within": float("nan")}, "`within` must be"),
        ({"criterion": "cp"}, "no criterion to average by 'cp'"),
        ({"keep": "x0"}, "no option 'keep'"),
        ({"max_seconds": 0}, "`max_seconds` ran out"),
    ],
)
def test_bad_options_are_refused(result, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.average(result, **options)


def test_it_needs_the_rows_as_they_were(result):
    with pytest.raises(pb.InputError, match="holds no rows"):
        pb.average(pickle.loads(pickle.dumps(result)))
    X, y = regression(50, 4)
    changed = pb.select(pb.Regression(X, y))
    X[0, 0] += 1
    with pytest.raises(pb.InputError, match="data has changed"):
        pb.average(changed)


def test_streamed_rows_give_the_same_average(tmp_path):
    (frame := table_of("gaussian", 6)[0]).to_csv(tmp_path / "rows.csv", index=False)
    result = pb.select(pb.Regression(tmp_path / "rows.csv", "y", stream=True))
    result.average = pb.average(result, criterion="aicc")
    assert_allclose(
        result.average.summary(), pb.average(pb.select(pb.Regression(frame, "y")), criterion="aicc").summary()
    )


def test_separation_is_said_and_gives_no_error(frame):
    rare = frame.assign(rare=(frame["y"] * (np.arange(150) < 20)).astype(float))
    with pytest.warns(pb.SelectionWarning):
        result = pb.select(pb.Regression(rare, "y"))
    with pytest.warns(pb.SelectionWarning, match="no finite estimate for rare"):
        average = pb.average(result)
    assert average.summary()["standard_error"].isna().tolist() == [name == "rare" for name in average.coefficients]
    assert "no finite estimate" in str(average)


def test_rows_predict_alone_and_gaps_give_nan(result, frame):
    average, rows = pb.average(result, 6), frame[:6].copy()
    whole = average.predict(rows)
    assert average.predict(rows[3:4]) == whole[3]
    rows.loc[2, min(set(average.importance) - {"x5"}, key=average.importance.get)] = np.nan
    assert np.isnan(average.predict(rows)).tolist() == [at == 2 for at in range(6)]
    with pytest.raises(pb.InputError, match="takes no `shrink`"):
        average.predict(rows, shrink=0.9)


def test_only_its_own_result_takes_it(result, frame):
    with pytest.raises(pb.InputError, match="other data"):
        result.average = pb.average(pb.select(pb.Regression(frame[:100], "y")))
    with pytest.raises(pb.InputError, match="takes what average returns"):
        result.average = 4
    assert result.average is None


def test_it_is_saved_whole_with_one_recipe(result, tmp_path):
    result.average = average = pb.average(result, float("inf"))
    result.save(path := tmp_path / "saved.json")
    loaded = pb.load(path).average
    assert len(average.models) == 64
    assert (loaded.models, loaded.importance, str(loaded)) == (average.models, average.importance, str(average))
    pd.testing.assert_frame_equal(loaded.summary(), average.summary())
    document = json.loads(path.read_text())
    assert json.dumps(document["average"]).count('"recipe"') == 1
    document["average"]["model"]["centre"] = 1.0
    path.write_text(json.dumps(document))
    with pytest.raises(pb.InputError, match="changed after it was saved"):
        pb.load(path)


def test_views_show_it_and_keep_names_as_text(frame, tmp_path):
    result = pb.select(pb.Regression(frame.rename(columns={"x0": "<b>$x$[red]"}), "y"))
    with pytest.raises(pb.InputError, match="no average yet"):
        result.plot("average")
    result.average = average = pb.average(result)
    result.report(tmp_path / "page.html")
    for text in (str(average), str(result), average._repr_html_(), (tmp_path / "page.html").read_text()):
        assert f"{len(average.models)} models lie within 4 of the best AIC" in text
        assert "no test of significance" in text
        assert ("<b>$x$[red]" in text) == ("<table" not in text)
    # The filled part of each row of the plot is that feature's summed weight.
    image = np.asarray(result.plot("average").images[0].get_array())
    plt.close("all")
    filled = (np.ptp(image, axis=2) > 0.25).mean(axis=1)
    assert filled == pytest.approx(sorted(average.importance.values(), reverse=True), abs=0.02)


def test_the_command_line_averages_and_predicts(result, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("rows.csv", index=False)

    def run(line):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)

    expected = pb.average(result, 3)
    done = run("select rows.csv --target y --average --within 3 --save all.json")
    assert f"{len(expected.models)} models lie within 3" in done.stdout
    assert run("predict all.json rows.csv --average --output new.csv").exit_code == 0
    assert_allclose(pd.read_csv("new.csv")["prediction"], expected.predict(frame))
    monkeypatch.setattr(averaging, "MOST_MODELS", 5)
    monkeypatch.setattr(averaging, "_FEW", 3)
    refused = run("select rows.csv --target y --average --save one.json")
    assert (refused.exit_code, "--within" in refused.stderr, "Selected" in refused.stdout) == (2, True, True)
    for line, message in {
        "predict one.json rows.csv --average": "holds no average",
        "select rows.csv --target y --within 2": "--within goes with --average",
        "select rows.csv --target y --average --model lda": "is for a regression",
        "select rows.csv --target y --average --exposure x0 --change-in-estimate 0.1": "--change-in-estimate is a rule",
    }.items():
        refused = run(line)
        assert (refused.exit_code, message in refused.stderr, refused.stdout) == (2, True, "")
