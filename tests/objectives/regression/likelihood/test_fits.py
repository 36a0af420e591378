"""Single fits and tests, against statsmodels and against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from likelihood_cases import FAMILIES, evaluator_for, ordinary, statsmodels_fit, with_blocks
from numpy.testing import assert_allclose
from scipy import stats

from pareback.core.protocol import ADD, DROP, EVERY
from pareback.numerics.glm.cox import Cox
from pareback.numerics.glm.newton import fit_line
from pareback.numerics.glm.risk_sets import risk_order
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.families.cox import partial_likelihood


def full_fit(design):
    return LikelihoodBackend(design).fit(np.arange(design.X.shape[1]))


def log_likelihood(design, peer):
    if design.family.name != "gamma":
        return peer.llf
    weights = np.ones(design.n) if design.weights is None else design.weights
    shape = weights.sum() / peer.deviance
    return weights @ stats.gamma.logpdf(design.y, shape, scale=peer.mu / shape)


def assert_same_fit(fit, other):
    assert (fit.rank, fit.residual_df) == (other.rank, other.residual_df)
    assert_allclose([fit.deviance, fit.minus_2_log_l], [other.deviance, other.minus_2_log_l], rtol=1e-11)
    assert_allclose(fit.coefficients, other.coefficients, rtol=1e-8)
    assert_allclose(fit.covariance, other.covariance, rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "weighted"), [*((family, False) for family in FAMILIES), ("binomial", True), ("gamma", True)]
)
def test_fit_is_that_of_statsmodels(family, weighted):
    design = ordinary(family)
    if weighted:
        design = replace(design, weights=np.random.default_rng(1).integers(1, 4, design.n) * 1.0)
    columns = np.array([0, 1, 2, 4, 6, 7, 8])
    fit, peer = LikelihoodBackend(design).fit(columns), statsmodels_fit(design, columns)
    assert fit.converged
    assert not fit.separated
    assert_allclose(fit.coefficients, np.atleast_2d(peer.params.T), rtol=1e-6)
    assert_allclose(fit.covariance, peer.cov_params(), rtol=1e-6, atol=1e-9)
    if family in ("binomial", "poisson", "gamma"):
        assert_allclose([fit.deviance, fit.dispersion], [peer.deviance, peer.scale], rtol=1e-7)
    if not (weighted and family == "binomial"):
        assert_allclose(fit.minus_2_log_l, -2 * log_likelihood(design, peer), rtol=1e-10)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("most", [4, 200])
def test_frequency_weights_equal_repeated_rows(family, most):
    rng = np.random.default_rng(2)
    design = replace(ordinary(family, n=120), weights=rng.uniform(0.5, 2, 120))
    counts = rng.integers(1, most, design.n)
    repeated = design.take(np.repeat(np.arange(design.n), counts))
    assert_same_fit(full_fit(replace(design, counts=counts * 1.0)), full_fit(repeated))


def efron(time, event, strata, weights, eta):
    """Minus the log partial likelihood, term by term, with the case weights of R's coxph."""
    total = -(weights * event) @ eta
    for stratum, moment in set(zip(strata[event > 0], time[event > 0], strict=True)):
        at_risk = (strata == stratum) & (time >= moment)
        tied = (at_risk & (time == moment) & (event > 0))[at_risk]
        top, shares = eta[at_risk].max(), np.arange(1, tied.sum() + 1) / tied.sum()
        risks = weights[at_risk] * np.exp(eta[at_risk] - top)
        total += weights[at_risk][tied].mean() * (top + np.log(risks[~tied].sum() + shares * risks[tied].sum())).sum()
    return total


@pytest.mark.parametrize("n_strata", [1, 3, 40])
@pytest.mark.parametrize("n_times", [3, 60, 10**9])
@pytest.mark.parametrize("trend", [0, 2000])
@pytest.mark.parametrize("n", [100, 600])
def test_cox_value_and_derivatives(n_strata, n_times, trend, n):
    rng = np.random.default_rng(3)
    time, event, strata = rng.integers(n_times, size=n) / n_times, rng.random(n) < 0.8, rng.integers(n_strata, size=n)
    weights, eta = rng.uniform(0.2, 3, n), rng.standard_normal(n) - trend * time + 50 * (strata % 2)
    rows, starts = risk_order(time, event * 1.0, strata)
    cox = Cox(time[rows], event[rows] * 1.0, starts, weights[rows])
    way = rng.standard_normal((1, len(rows)))
    values, slopes = cox.evaluate(eta[rows] + np.array([0, 1e-4, -1e-4])[:, None, None] * way)
    assert_allclose(values[0] + cox.saturated, efron(time, event, strata, weights, eta), rtol=1e-11)
    assert_allclose(slopes[0] @ way[0], (values[1] - values[2]) / 2e-4, rtol=1e-5, atol=1e-8)
    curvature, bend = cox.curvature(eta[None, rows]), (slopes[1] - slopes[2]) @ way.T / 2e-4
    assert_allclose(curvature.gram(way, way), bend, rtol=1e-5, atol=1e-8)
    assert_allclose(curvature.gram(way, way.copy()), bend, rtol=1e-5, atol=1e-8)


def peer_log_p(design, test, smaller, larger):
    small, large = statsmodels_fit(design, smaller), statsmodels_fit(design, larger)
    extra = np.tile(np.append([False] * design.has_intercept, ~np.isin(larger, smaller)).astype(bool), design.equations)
    df = extra.sum()
    if test == "f":
        return stats.f.logsf(
            (small.deviance - large.deviance) / df / (large.deviance / large.df_resid), df, large.df_resid
        )
    if test == "lr":
        return stats.chi2.logsf(2 * (log_likelihood(design, large) - log_likelihood(design, small)), df)
    if test == "wald":
        estimate = large.params.T.ravel()[extra]
        return stats.chi2.logsf(estimate @ np.linalg.solve(large.cov_params()[extra][:, extra], estimate), df)
    null = np.zeros(len(extra))
    null[~extra] = small.params.T.ravel()
    options = {} if design.family.name in ("cox", "multinomial") else {"scale": small.scale}
    score = large.model.score(null, **options)
    hessian = large.model.hessian(null, **options, **({"observed": False} if options else {}))
    return stats.chi2.logsf(-score @ np.linalg.solve(hessian, score), df)


@pytest.mark.parametrize(
    ("family", "tests"),
    [
        *((family, tests) for family in FAMILIES for tests in (("lr", "lr"), ("score", "wald"), ("wald", "score"))),
        ("poisson", ("f", "f")),
        ("gamma", ("f", "f")),
    ],
)
def test_p_values_are_those_of_statsmodels(family, tests):
    design, mask = ordinary(family, n=100), np.array([True, True, False, False, False, False])
    state = evaluator_for(design, "pvalue", tests)[0].start(mask)
    for direction, units, test in ((ADD, np.array([3, 5]), tests[0]), (DROP, np.array([0, 1]), tests[1])):
        others = [design.columns_of(np.flatnonzero(mask ^ (np.arange(6) == unit))) for unit in units]
        expected = [peer_log_p(design, test, *sorted([np.arange(3), other], key=len)) for other in others]
        assert_allclose(state.scan(direction, units, EVERY).log_p, expected, rtol=2e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_units_and_origins_change_nothing(family):
    design = ordinary(family)
    design = replace(design, X=np.round(design.X * 1024))
    scales, origins = 10.0 ** np.linspace(-8, 8, 9), np.zeros(9)
    scales[3], origins[3] = 1, 1.7e12  # milliseconds since 1970, within a few seconds
    fit, plain = full_fit(replace(design, X=design.X * scales + origins)), full_fit(design)
    assert_allclose(fit.minus_2_log_l, plain.minus_2_log_l, rtol=1e-12)
    assert_allclose(fit.coefficients[:, -9:] * scales, plain.coefficients[:, -9:], rtol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_later_dependent_columns_are_aliased(family):
    design = ordinary(family)
    X = design.X
    extra = [X[:, 0] * 1e6, 1 - X[:, 1] - X[:, 2], np.where(X[:, 1], 0.1 + 0.2, 0.3), np.zeros(design.n)]
    if family == "cox":
        extra.append(design.strata / 3)
    fit, plain = full_fit(with_blocks(design, *extra)), full_fit(design)
    assert np.isnan(fit.coefficients[:, -len(extra) :]).all()
    known = ~np.isnan(fit.coefficients.ravel())
    assert np.isnan(fit.covariance[~known]).all()
    coefficients, covariance = fit.coefficients[:, : -len(extra)], fit.covariance[known][:, known]
    assert_same_fit(replace(fit, coefficients=coefficients, covariance=covariance), plain)


@pytest.mark.parametrize("family", FAMILIES)
def test_nearly_dependent_columns_lose_no_accuracy(family):
    design, noise = ordinary(family), np.random.default_rng(4).standard_normal(160)
    close, apart = full_fit(with_blocks(design, design.X[:, 0] + 1e-6 * noise)), full_fit(with_blocks(design, noise))
    assert not close.separated
    assert_allclose(close.minus_2_log_l, apart.minus_2_log_l, rtol=1e-10)
    assert_allclose(close.coefficients[:, -1] * 1e-6, apart.coefficients[:, -1], rtol=1e-6)
    assert_allclose(close.covariance[-1, -1] * 1e-12, apart.covariance[-1, -1], rtol=1e-6)


@pytest.mark.parametrize("times", [4, 1000])
def test_a_large_cox_hessian_is_the_same_by_blocks_and_by_whole_ties(times):
    rng, n = np.random.default_rng(0), 2500
    time, event = rng.integers(times, size=n) * 1.0, (rng.random(n) < 0.8) * 1.0
    rows, starts = risk_order(time, event, rng.integers(3, size=n))
    cox = Cox(time[rows], event[rows], starts, rng.uniform(0.5, 2, len(rows)))
    columns = rng.standard_normal((40, len(rows)))
    for eta in (columns[:1], columns[:1] - 400.0 * (np.arange(len(rows)) >= starts[1])):
        curvature = cox.curvature(eta)
        assert_allclose(curvature.gram(columns, columns), curvature.gram(columns, columns.copy()), atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_null_deviance_is_that_of_no_columns(family):
    for design in (ordinary(family), replace(ordinary(family), offset=None)):
        backend = LikelihoodBackend(design)
        assert backend.null_deviance() == pytest.approx(backend.fit(np.arange(0)).deviance, rel=1e-11)


def test_the_slope_of_one_cox_column_is_its_coefficient():
    design = ordinary("cox")
    likelihood, rows, _ = partial_likelihood(design)
    expected = statsmodels_fit(design, [0]).params[0]
    for scale in (1, -1e4):
        assert_allclose(fit_line(likelihood, scale * design.X[rows, 0] + 7) * scale, expected, rtol=1e-7)
    for no_slope in (np.ones(design.n), 1.0 * design.strata, design.event):
        assert np.isnan(fit_line(likelihood, no_slope[rows])).all()
