"""CR2 and its degrees of freedom, against their definitions on matrices of rows by rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from pareback.numerics import clusters
from pareback.numerics.clusters import Leverages, stacks_of

LAYOUTS = {
    "few and uneven": [1, 2, 3, 5, 8, 13, 40, 41, 150],
    "many and tiny": [1, 2, 3] * 120,
    "many and middling": [6, 7, 9] * 45,
    "one holds most": [300] + [2] * 20,
}


def drawn(sizes, varying, width=4, equations=1):
    """The rows' clusters, in no order and with gaps in their codes; columns, residuals and variances."""
    rng = np.random.default_rng(len(sizes))
    codes = 2 * rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    variances = np.exp(rng.normal(size=len(codes))) if varying else None
    X = np.c_[np.ones(len(codes)), rng.normal(size=codes.max() + 1)[codes], rng.normal(size=(len(codes), width - 2))]
    return codes, X, rng.normal(size=(len(codes), equations)), variances


def by_definition(codes, X, noise, variances, contrasts, whole):
    """The residuals, the adjusted products of each cluster, and the degrees of freedom of `contrasts`.

    If `whole`, the covariance has the mean of the true one, though the sandwich has less.
    """
    Q, root = np.linalg.qr(X)
    theta, rest = np.ones(len(X)) if variances is None else variances, np.eye(len(X)) - Q @ Q.T
    residuals, products, loads = rest @ noise, {}, []
    for code in np.unique(codes):
        at = codes == code
        values, axes = np.linalg.eigh(theta[at, None] * rest[np.ix_(at, at)] * theta[at])
        A = axes * np.where(values > 1e-12, values, np.inf) ** -0.5 @ axes.T * theta[at]
        products[code] = X[at].T @ A @ residuals[at]
        loads.append(contrasts @ np.linalg.solve(root, Q[at].T) @ A @ rest[at])
    loads = np.array([block_diag(*[each] * noise.shape[1]) for each in loads])
    mean = contrasts @ np.linalg.inv(X.T @ X) @ contrasts.T if whole else (loads @ loads.mT).sum(axis=0)
    loads = np.linalg.solve(np.linalg.cholesky(mean), loads)
    count, size = loads.shape[:2]
    P = (loads.reshape(count * size, -1) @ loads.reshape(count * size, -1).T).reshape(count, size, count, size)
    total = np.einsum("isjt,itjs->", P, P) + np.square(np.einsum("isjs->ij", P)).sum()
    return residuals, products, size * (size + 1) / total


def assert_as_defined(codes, X, noise, variances, contrasts, df_tolerance=1e-8, tolerance=1e-7, whole=False):
    residuals, products, df = by_definition(codes, X, noise, variances, contrasts, whole)
    found = Leverages(X.T, residuals, variances, stacks_of(codes))
    assert sorted(codes[found.members]) == list(products)
    plain = np.array([X[codes == code].T @ residuals[codes == code] for code in codes[found.members]])
    expected = np.array([products[code] for code in codes[found.members]])
    assert_allclose(plain + found.changes, expected, rtol=tolerance, atol=tolerance)
    in_basis = contrasts @ np.linalg.pinv(found.root)
    assert found.degrees_of_freedom(in_basis[None], noise.shape[1])[0] == pytest.approx(df, rel=df_tolerance)


@pytest.mark.parametrize("tested", [[1], [2], [1, 2, 3]])
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_shape_of_cluster_is_adjusted_as_defined(layout, varying, tested):
    assert_as_defined(*drawn(LAYOUTS[layout], varying), np.eye(4)[tested], df_tolerance=2e-5)


def test_pairs_of_slight_clusters_hardly_change_the_degrees_of_freedom():
    codes, X, noise, _ = drawn([1, 2] * 500, False)
    assert_as_defined(codes, np.sign(X), noise, None, np.eye(4)[[1]], df_tolerance=0.005)


def test_equations_share_the_adjustment():
    assert_as_defined(*drawn(LAYOUTS["few and uneven"], False, equations=3), np.eye(4)[1:3], 2e-5)


def test_a_direction_that_is_fitted_exactly_is_left_out():
    codes, X, noise, _ = drawn([4, 6, 9, 20, 30, 30], False)
    assert_as_defined(codes, np.c_[X, codes == 6, codes == 0], noise, None, np.eye(6)[[1, 4]], whole=True)
    assert_as_defined(codes, np.c_[X[:, 2:], codes[:, None] == np.unique(codes)], noise, None, np.eye(8)[[1, 4]], 2e-5)


@pytest.mark.parametrize("equations", [1, 2])
def test_the_noise_that_no_residual_shows_is_that_of_equally_correlated_errors(equations):
    codes, X, noise, _ = drawn([4, 6, 9, 20] * 5, False, equations=equations)
    X = np.c_[X, codes == 6, np.arange(len(X)) == np.argmax(codes == 2)]
    noise += np.random.default_rng(0).normal(size=(40, equations))[codes]
    residuals, together = noise - X @ np.linalg.lstsq(X, noise)[0], codes == codes[:, None]
    np.fill_diagonal(together, False)
    found = Leverages(X.T, residuals, None, stacks_of(codes)).unseen
    unseen = X[:, 4:] @ np.linalg.pinv(X[:, 4:]) @ X
    for at, e in enumerate(residuals.T):
        errors = np.eye(len(X)) * (e @ e) / (len(X) - 6) + together * np.outer(e, e)[together].mean()
        assert_allclose(found[..., at].T @ found[..., at], unseen.T @ errors @ unseen, atol=1e-9)


def test_an_outlier_leaves_one_degree_of_freedom():
    codes, X, noise, _ = drawn([10] * 8, False)
    X[0, 2] = 1e5
    assert_as_defined(codes, X, noise, None, np.eye(4)[[2]], 1e-4, 1e-4)


def test_columns_may_depend_on_each_other_or_be_zero():
    codes, X, noise, variances = drawn(LAYOUTS["few and uneven"], True)
    residuals, wide = noise - X @ np.linalg.lstsq(X, noise)[0], np.c_[X, 1e6 * X[:, 1], np.zeros(len(X))]
    plain, found = (Leverages(each.T, residuals, variances, stacks_of(codes)) for each in (X, wide))
    assert_allclose(found.changes[:, :4], plain.changes, atol=1e-10)


def test_many_tests_are_taken_a_few_at_a_time(monkeypatch):
    codes, X, noise, _ = drawn(LAYOUTS["few and uneven"], False)
    found = Leverages(X.T, noise, None, stacks_of(codes))
    together = found.degrees_of_freedom(np.eye(4)[:, None])
    monkeypatch.setattr(clusters, "_MOST_EXACT", 5)
    assert_allclose(found.degrees_of_freedom(np.eye(4)[:, None]), together)


def test_the_degrees_of_freedom_of_a_huge_term_are_close(monkeypatch):
    monkeypatch.setattr(clusters, "_MOST_EXACT", 10)
    assert_as_defined(*drawn([3, 8, 20] * 10, False, width=14), np.eye(14)[1:], df_tolerance=0.05)
