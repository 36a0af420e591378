"""A category with many levels is absorbed. The answer must be that of a column for each level."""

import numpy as np
import pandas as pd
import pytest

import pareback as pb
from pareback.inference import splitting
from pareback.objectives.regression.backends.absorbed import factor
from pareback.objectives.regression.formula import terms
from pareback.selection import prepare

FAMILIES = ["gaussian", "binomial", "poisson", "gamma", "negative-binomial", "ordinal"]
pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")


def table(family, seed=0, n=240, levels=12, effect=0.8, rare=0):
    """The last `rare` levels have one row each, so they separate wherever that can happen."""
    rng = np.random.default_rng(seed)
    codes = np.append(np.arange(n - rare) % (levels - rare), np.arange(levels - rare, levels))
    X = rng.normal(size=(n, 4)) + rng.normal(size=(levels, 4))[codes] / 2
    eta = X[:, :2] @ [0.6, -0.3] + effect * rng.normal(size=levels)[codes]
    latent = eta + rng.logistic(size=n)
    y = {
        "gaussian": latent,
        "binomial": (latent > 0) * 1,
        "poisson": rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(3, np.exp(eta)),
        "negative-binomial": rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        "ordinal": np.digitize(latent, [-1, 0, 1.5]),
    }[family]
    zone, kind = [f"z{code:04}" for code in codes], rng.choice(list("abc"), n)
    data = pd.DataFrame({"a": X[:, 0], "b": 1e3 + 50 * X[:, 1], "zone": zone, "c": X[:, 2], "d": X[:, 3], "kind": kind})
    return data.assign(y=y)


@pytest.fixture
def both(monkeypatch):
    """Selects in the ordinary way, and then with every category of over five levels absorbed and held sparse."""

    def select(data, family, target="y", method=None, search=(), then=lambda result: None, **options):
        def run():
            result = pb.select(pb.Regression(data, target, family=family, **options), method, **dict(search))
            return result, then(result)

        ordinary = run()
        with monkeypatch.context() as patch:
            for module, name in ((factor, "_LEAST_COLUMNS"), (factor, "_LEAST_FOR_SQUARES"), (terms, "_WIDE")):
                patch.setattr(module, name, 5)
            patch.setattr(terms, "_MANY_CELLS", 0)
            absorbed = run()
            assert_same(absorbed[0], ordinary[0], data)
        assert "absorbed" not in ordinary[0].evaluator
        return absorbed, ordinary

    return select


def assert_same(found, expected, data):
    assert found.selected == expected.selected
    assert [step.features for step in found.steps] == [step.features for step in expected.steps]
    scores, wanted = ([step.score for step in each.steps] for each in (found, expected))
    assert scores == pytest.approx(wanted, rel=1e-6, nan_ok=True)
    model, other = found.model, expected.model
    assert model.statistics == pytest.approx(other.statistics, rel=1e-5)
    figures, wanted = (np.array([(r.estimate, r.standard_error, r.spread) for r in m.table]) for m in (model, other))
    np.testing.assert_array_equal(np.isnan(figures), np.isnan(wanted))
    finite = ~np.isnan(wanted[:, 1])
    np.testing.assert_allclose(figures[finite], wanted[finite], rtol=1e-5, atol=1e-6)
    tests, wanted = (np.array([test[1:] for test in each.term_tests]).reshape(-1, 4) for each in (model, other))
    # Under separation, a VIF is a ratio of variances that have no limit.
    compared = slice(None) if np.isnan(figures[~finite, 0]).all() else slice(3)
    np.testing.assert_allclose(tests[:, compared], wanted[:, compared], rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(model.predict(data), other.predict(data), rtol=1e-5, atol=1e-6)
    assert {each.text[:30] for each in found.notices} == {each.text[:30] for each in expected.notices}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("method", "options", "shape"),
    [
        (None, {}, {}),
        (None, {"criterion": "bic"}, {"effect": 0.0, "seed": 1}),
        ("forward", {"criterion": "pvalue"}, {"seed": 2}),
        ("stepwise", {"criterion": "aicc"}, {"rare": 4, "seed": 3}),
        ("exhaustive", {"criterion": "ebic"}, {"rare": 2, "seed": 4, "effect": 1.2}),
    ],
)
def test_searches_agree(both, family, method, options, shape):
    (result, _), _ = both(table(family, **shape), family, method=method, **options)
    assert "zone absorbed" in result.evaluator


@pytest.mark.parametrize("family", FAMILIES)
def test_dependent_columns_are_aliased_in_order(both, family):
    data = table(family, seed=5)
    codes = data.zone.str[1:].astype(int)
    data.insert(0, "area", np.sqrt(codes) * 1e3)
    data.insert(1, "first", (codes == 3) * 1.0)
    data = data.assign(region=(codes // 4).astype(str) + "r", mix=data.a - 2 * data.c + np.cos(codes), same=0.1)
    keep = [name for name in data if name not in ("y", "d")]
    (result, _), _ = both(data, family, features=[*keep, "d"], search={"keep": keep})
    aliased = [row.name for row in result.model.table if np.isnan(row.estimate)]
    assert aliased == ["zone[z0003]", "zone[z0011]", "region[1r]", "region[2r]", "mix", "same"]
    both(data, family, features=[*keep, "d"])


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_offsets_and_gaps(both, family):
    data, rng = table(family, seed=6), np.random.default_rng(6)
    data = data.assign(w=rng.integers(1, 4, len(data)), o=rng.normal(size=len(data)) / 3)
    data.loc[::17, "zone"] = None
    for missing in ("indicator", "drop"):
        both(data, family, frequency_weights="w", offset="o", missing=missing)


def test_tables_agree(both):
    data = table("gaussian", seed=6)
    data.loc[::17, "zone"] = None
    found, expected = both(data, "gaussian", missing="indicator", then=lambda result: str(result.table()))
    assert "z0003" in found[1]
    assert found[1] == expected[1]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gaussian", {"criterion": "cp"}),
        ("gaussian", {"criterion": "adjr2"}),
        ("gaussian", {"criterion": "press"}),
        ("gaussian", {"criterion": "pvalue", "test": "lr"}),
        ("gaussian", {"signs": {"b": "+"}}),
        ("binomial", {"link": "probit"}),
        ("binomial", {"link": "cloglog"}),
        ("binomial", {"exposure": "a", "change_in_estimate": 0.02}),
        ("poisson", {"criterion": "pvalue", "test": "f"}),
        ("poisson", {"criterion": "pvalue", "test": "score"}),
        ("poisson", {"target": None, "formula": "y ~ zone + a * kind + bs(b, df=4)"}),
        ("gaussian", {"target": None, "formula": "y ~ zone * a + b"}),
        ("gaussian", {"target": None, "formula": "y ~ zone:kind + a"}),
    ],
)
def test_other_options_agree(both, family, options):
    both(table(family, seed=7, rare=2), family, **options)


def test_a_reference_level_that_separates(both):
    data = table("binomial", seed=8)
    data.loc[data.zone == "z0000", "y"] = 1
    (result, _), _ = both(data, "binomial")
    assert all(np.isnan(row.standard_error) for row in result.model.table if row.feature in (None, "zone"))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_another_column_separates_too(both, family):
    data = table(family, seed=9, rare=2)
    data["flag"] = ((data.y == 0) & (data.index % 3 == 0)) * 1.0
    (result, _), _ = both(data, family)
    assert "flag" in result.selected


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_resamples_that_lack_levels_agree(both, family):
    data = table(family, seed=10, rare=3)
    data.loc[len(data) - 1, "zone"] = "a reference"
    found, expected = both(data, family, then=lambda result: str(pb.stability(result, 6, n_jobs=1)).splitlines())
    # The estimate of a level that runs off is wherever its fit stopped.
    endless = tuple(row.name for row in expected[0].model.table if np.isnan(row.standard_error))
    lines, wanted = ([line for line in each[1] if not line.startswith(endless)] for each in (found, expected))
    assert lines == wanted


def test_inference_agrees(both):
    found, expected = both(table("gaussian"), "gaussian", then=pb.Result.inference)
    assert str(found[1]) == str(expected[1])


def test_splitting_agrees_where_levels_separate(both, monkeypatch):
    monkeypatch.setattr(splitting, "SPLITS", 3)
    data = table("binomial", seed=12, n=400, levels=8, effect=1.5)
    data.loc[data.zone == "z0003", "y"] = 1
    found, expected = both(data, "binomial", features=["a", "zone"], then=pb.Result.inference)
    assert np.isnan(found[1].estimate["zone[z0003]"])
    pd.testing.assert_frame_equal(found[1], expected[1], rtol=1e-4)


@pytest.mark.parametrize("positions", [[0, 1, 2, 5], [2], [0, 3]])
def test_the_root_has_the_cross_products_of_the_centred_columns(positions):
    data = table("poisson", n=600, levels=120, rare=3)
    data.loc[::17, "zone"] = None
    design = prepare(pb.Regression(data, "y", family="poisson", missing="indicator")).design
    X = design.dense(columns := design.columns_of(np.array(positions)))
    root = factor.centred_root(design, columns)
    assert (len(root) < 130) == (2 in positions)
    np.testing.assert_allclose(root.T @ root, np.cov(X.T) * (len(X) - 1), atol=1e-8)


def test_sparse_columns_are_the_dense_ones(monkeypatch):
    data = table("gaussian")
    formula = "y ~ a + zone * kind + zone:b"
    model = pb.select(pb.Regression(data, formula=formula), keep=["a", "zone:kind", "zone:b"]).model
    data.loc[0, "kind"] = data.loc[1, "zone"] = None
    data.loc[12, "b"] = np.nan
    expected = model.predict(data)
    monkeypatch.setattr(terms, "_WIDE", 5)
    monkeypatch.setattr(terms, "_MANY_CELLS", 0)
    np.testing.assert_allclose(model.predict(data), expected)
    assert np.flatnonzero(np.isnan(expected)).tolist() == [0, 1, 12]


def test_thousands_of_levels_are_fitted_saved_and_predicted(tmp_path):
    data = table("gaussian", n=9_000, levels=1_200, effect=2.0)
    result = pb.select(pb.Regression(data, formula="y ~ a + zone"))
    within = data[["a", "y"]] - data.groupby("zone")[["a", "y"]].transform("mean")
    assert result.model.coefficients["a"] == pytest.approx(within.a @ within.y / (within.a @ within.a))
    assert "would take some time" in " ".join(str(result).split())
    result.save(tmp_path / "result.json")
    residuals = data.y - pb.load(tmp_path / "result.json").model.predict(data)
    assert residuals.groupby(data.zone).mean().abs().max() < 1e-9


@pytest.mark.parametrize(
    "options", [{"formula": "y ~ a + zone + other"}, {"formula": "y ~ a + zone", "criterion": "press"}]
)
def test_what_cannot_be_absorbed_is_refused(options):
    data = table("gaussian", n=40_000, levels=3_000)
    data["other"] = data.zone.sample(frac=1, random_state=0).to_numpy()
    with pytest.raises(pb.InputError, match=r"needs 2,999 columns.*limit is 2,000.*`random`"):
        pb.select(pb.Regression(data, **options))


def test_averages_agree(both):
    data = table("poisson", seed=11, effect=0.15)
    found, expected = both(data, "poisson", then=lambda result: pb.average(result).predict(data))
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-6)


def test_inference_is_refused_past_the_limit():
    result = pb.select(pb.Regression(table("gaussian", n=5_000, levels=2_100), formula="y ~ a + zone"))
    with pytest.raises(pb.InputError, match=r"2,099 coefficients, and the limit is 2,000.*`random`"):
        result.inference()


def test_streaming_is_refused_past_the_limit(tmp_path):
    table("gaussian", n=5_000, levels=2_100).to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(pb.InputError, match=r"'zone' has 2,100 levels.*limit is 2,000.*leave out `stream`"):
        pb.select(pb.Regression(path, "y", features=["a", "zone"], stream=True))
