"""The algebra of mixed models, beside the same formulas on dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pareback.numerics.glm.binomial import Binomial
from pareback.numerics.glm.likelihoods import Poisson
from pareback.numerics.glm.links import CLOGLOG
from pareback.numerics.mixed.gaussian import GaussianDeviance, GroupSums
from pareback.numerics.mixed.laplace import LaplaceDeviance, RestrictedLaplace
from pareback.numerics.mixed.structure import Structure

N = 150
#: By name: each column's grouping and term. Grouping 2 holds 3, which holds 4; 0 and 1 cross all others.
LAYOUTS = {
    "one intercept": ([0], [0]),
    "three slopes": ([0, 0, 0, 0], [0, 0, 0, 1]),
    "crossed": ([0, 1], [0, 1]),
    "crossed slopes": ([1, 0, 0, 1, 1], [0, 1, 1, 2, 2]),
    "nested": ([2, 3, 4], [0, 1, 2]),
    "nested slopes": ([2, 2, 3, 4, 4], [0, 0, 1, 2, 2]),
    "crossed and nested": ([0, 2, 4], [0, 1, 2]),
}


def structure_of(name, rng):
    outer = rng.integers(7, size=N)
    middle = 4 * outer + rng.integers(1 + outer % 4)
    levels = np.c_[
        rng.integers(33, size=N), rng.integers(28, size=N), outer, middle, 5 * middle + rng.integers(5, size=N)
    ]
    used, first, grouping = np.unique(LAYOUTS[name][0], return_index=True, return_inverse=True)
    columns = rng.standard_normal((N, len(grouping))) + 2
    columns[:, first] = 1.0
    return Structure(levels[:, used], columns, grouping, np.array(LAYOUTS[name][1]), np.ones(N)), levels[:, used][
        :, grouping
    ]


def covariance_of(structure, levels, parameters):
    """ZΛΛZᵀ, from which pairs of rows share a level."""
    root, values = structure.root(parameters)[0], structure.values
    same = levels[:, None] == levels
    return np.einsum("ia,ab,jb,ija->ij", values, root @ root, values, same)


def assert_gradient_is_exact(deviance, x):
    ahead, behind = ([deviance.evaluate(x + h * step, None).value for step in np.eye(len(x))] for h in (1e-5, -1e-5))
    assert_allclose(deviance.evaluate(x, None).gradient, np.subtract(ahead, behind) / 2e-5, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_gaussian_deviance_is_that_of_the_dense_covariance(name, restricted):
    rng = np.random.default_rng(0)
    (structure, levels), weights = structure_of(name, rng), rng.uniform(0.5, 2, N)
    X, y = np.c_[np.ones(N), rng.standard_normal((N, 2))], rng.standard_normal(N) + 5
    deviance = GaussianDeviance(GroupSums(structure, np.c_[X, y], weights, N), np.arange(3), np.eye(3), restricted)
    x = rng.standard_normal(structure.n_parameters)
    for parameters in (x, x * (np.arange(len(x)) > 0), 0 * x):
        V = np.diag(1 / weights) + (random := covariance_of(structure, levels, parameters))
        inverse, df = np.linalg.inv(V), N - 3 * restricted
        coefficients = np.linalg.solve(information := X.T @ inverse @ X, X.T @ inverse @ y)
        rss = (residuals := y - X @ coefficients) @ inverse @ residuals
        logs = np.linalg.slogdet(V * weights)[1] + restricted * np.linalg.slogdet(information)[1]
        point = deviance.evaluate(parameters, None)
        assert point.value == pytest.approx(logs + df * np.log(rss), rel=1e-11)
        assert_allclose(point.coefficients, coefficients, rtol=1e-9)
        assert_allclose(point.root.T @ point.root, np.linalg.inv(information) * rss / df, rtol=1e-8)
        assert_allclose(structure.Z @ point.effects, random @ inverse @ residuals, atol=1e-10)
        assert_gradient_is_exact(deviance, parameters)


@pytest.mark.parametrize("name", ["one intercept", "crossed", "nested", "crossed and nested"])
def test_laplaces_gradient_is_exact(name):
    rng = np.random.default_rng(1)
    structure, weights, offset = structure_of(name, rng)[0], rng.uniform(0.5, 2, N), rng.random(N)
    basis, shares = np.vstack([np.ones(N), rng.standard_normal(N)]), rng.integers(4, size=N) / 3
    for likelihood in (
        Binomial(shares.round()),
        Binomial(shares, weights, None, CLOGLOG),
        Poisson(3 * shares, weights, offset),
    ):
        x = np.append(rng.standard_normal(structure.d), [0.2, -0.4])
        assert_gradient_is_exact(LaplaceDeviance(structure, likelihood, basis), x)
    assert_gradient_is_exact(RestrictedLaplace(structure, likelihood, basis, weights), x)


def test_nested_groupings_need_no_large_block():
    outer = np.arange(6000) // 6
    levels = np.c_[outer, np.arange(6000) // 3, np.arange(6000) // 3 * 2 + np.arange(6000) % 2]
    structure = Structure(levels, np.ones((6000, 3)), np.arange(3), np.arange(3), np.ones(6000))
    assert (structure.n_leading, structure.n_cells) == (4000, 1000 * 3**2)
