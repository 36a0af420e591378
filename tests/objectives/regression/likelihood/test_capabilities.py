"""Likelihoods without bounds, ancillary parameters, and each row's influence."""

from dataclasses import replace

import numpy as np
import pytest
from likelihood_cases import FAMILIES, cold_aic, evaluator_for, ordinary, statsmodels_fit, with_blocks
from numpy.testing import assert_allclose
from walking import assert_walks_like

from pareback.core.protocol import ADD, DROP
from pareback.numerics.glm.curvature import Bordered
from pareback.numerics.glm.likelihoods import Likelihood
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.family import Fitting


class Normal(Likelihood):
    """Of log y, with the log of the deviation as an ancillary parameter. Its value is not convex."""

    ancillary = 1

    def evaluate(self, eta):
        slopes = (eta[..., :-1] - np.log(self.y)) * np.exp(-2 * eta[..., -1:])
        squares = np.vecdot(slopes, eta[..., :-1] - np.log(self.y))[..., None]
        value = squares / 2 + self.size * (eta[..., -1:] + 5)
        return value.ravel(), np.concatenate([slopes, self.size - squares], axis=2)

    def curvature(self, eta):
        errors, precision = eta[:, :-1] - np.log(self.y), np.exp(-2 * eta[0, -1])
        return Bordered(precision * self.weights, -2 * precision * errors, 2 * precision * errors @ errors.T)

    def ancillary_scores(self, eta):
        return 1 - np.square(eta[:, :-1] - np.log(self.y)) * np.exp(-2 * eta[0, -1])


class AtLeastUnit(Normal):
    """The variance is 1 + exp(-a), so `a` grows without end where the residuals are small."""

    def evaluate(self, eta):
        values, slopes = super().evaluate(self._as_normal(eta))
        slopes[..., -1] *= -0.5 / (1 + np.exp(eta[..., -1]))
        return values, slopes

    def curvature(self, eta):
        share, inner = 1 / (1 + np.exp(eta[0, -1])), self._as_normal(eta)
        errors, precision = inner[:, :-1] - np.log(self.y), 1 - share
        squares = precision * errors @ errors.T
        corner = share**2 * squares / 2 + (self.size - squares) * share * precision / 2
        return Bordered(precision * self.weights, share * precision * errors, corner)

    @staticmethod
    def _as_normal(eta):
        return np.concatenate([eta[..., :-1], np.logaddexp(0, -eta[..., -1:]) / 2], axis=-1)


def influences_of(design, columns):
    backend = LikelihoodBackend(design)
    backend.refit(columns[1:])
    effects, scores, rows, _ = backend.refit(columns)[1]()
    influences = np.zeros((design.n, len(effects)))
    influences[rows] = (effects @ scores).T
    return influences


@pytest.fixture
def normal(monkeypatch):
    design = replace(ordinary("gamma"), offset=None)
    monkeypatch.setattr(type(design.family), "fitting", lambda _, each: Fitting(Normal(each.y), lambda half: 2 * half))
    return with_blocks(design, 3 * design.X[:, 0] + 1)


def test_an_ancillary_parameter_is_estimated_with_the_slopes(normal):
    import statsmodels.api as sm

    backend, peer = LikelihoodBackend(normal), sm.OLS(np.log(normal.y), sm.add_constant(normal.X[:, :9])).fit()
    fit, influences = backend.fit(np.arange(10)), influences_of(normal, np.arange(10))
    assert fit.rank == 11
    assert_allclose(fit.coefficients[0], [*peer.params, np.nan], rtol=1e-8)
    assert_allclose(fit.ancillary, np.log(peer.ssr / normal.n) / 2, rtol=1e-8)
    assert_allclose(fit.covariance.diagonal(), [*peer.bse**2 * peer.df_resid / normal.n, np.nan, 0.5 / normal.n])
    assert_allclose(np.linalg.norm(influences[:, :11], axis=0), [*peer.HC0_se, np.nan])
    assert_allclose(influences[:, 11], (peer.resid**2 / peer.ssr - 1 / normal.n) / 2, atol=1e-10)


def test_without_bounds_every_candidate_is_fitted(normal):
    evaluator, units = evaluator_for(normal)
    assert_walks_like(evaluator, units, cold_aic(normal), 0, moves=6, rtol=1e-10)
    for direction in (ADD, DROP):
        assert evaluator.start(np.full(7, direction is DROP)).scan(direction, np.arange(7)).status is None


def test_an_ancillary_parameter_at_its_limit_is_no_separation_and_traps_no_neighbour(monkeypatch, normal):
    logs = 0.9 * normal.X[:, 3] + 0.6 * np.random.default_rng(0).standard_normal(normal.n)
    design = replace(normal, y=np.exp(logs))
    monkeypatch.setattr(type(design.family), "fitting", lambda _, each: Fitting(AtLeastUnit(each.y), lambda x: 2 * x))
    full, empty = (LikelihoodBackend(design).fit(np.arange(size)) for size in (9, 0))
    assert full.ancillary > 15
    assert not full.separated
    assert_allclose(1 + np.exp(-empty.ancillary), logs.var())
    evaluator, units = evaluator_for(design)
    for start in (True, False):
        assert_walks_like(evaluator, units, cold_aic(design), 0, moves=4, start=[start] * 7, rtol=1e-10)
    assert not evaluator.context.notices


@pytest.mark.parametrize("family", FAMILIES)
def test_influences_are_the_derivatives_by_the_weights(family):
    design, columns = ordinary(family), np.arange(5)
    if family == "cox":  # with ties, Efron's mean weight moves too
        design = replace(design, y=design.y + np.arange(design.n) * 1e-6)
    influences = influences_of(design, columns)
    if family == "gamma":  # by the expected information, as R's sandwich has it
        peer = statsmodels_fit(design, columns)
        assert_allclose(influences, peer.model.score_obs(peer.params, scale=1) @ peer.normalized_cov_params, atol=1e-8)
        return
    for row in (0, 7):
        nudged = (replace(design, weights=1 + step * (np.arange(design.n) == row)) for step in (1e-4, -1e-4))
        more, less = (LikelihoodBackend(each).fit(columns).coefficients.ravel() for each in nudged)
        assert_allclose(influences[row], (more - less) / 2e-4, atol=1e-7)
