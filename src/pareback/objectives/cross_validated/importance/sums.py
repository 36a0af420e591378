"""The responses of a sum of trees, kernels or linear terms with each unit permuted, in a few predictions' time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm

from pareback.core.arrays import FloatArray, IntArray
from pareback.objectives.cross_validated.estimators import Unsupported, steps_of
from pareback.objectives.cross_validated.importance.permutation import in_batches
from pareback.objectives.cross_validated.offsets import BoosterLink
from pareback.objectives.cross_validated.pipelines.encoding import check_columnwise, owners_after

TREES = "the trees"
_TREE_PACKAGES = ("lightgbm", "xgboost", "sklearn.ensemble", "sklearn.tree")
#: Kernel entries that are worked on at once, so that they stay in the cache.
_CELLS = 2**15


def kind_of_terms(model: Any) -> str:
    """What the model may be a sum of, in words for `Result.evaluator`."""
    final = steps_of(model)[-1]
    if isinstance(final, svm.SVC | svm.SVR | svm.NuSVC | svm.NuSVR) and final.kernel == "rbf":
        return "the support vectors"
    if any(base.__module__.startswith(_TREE_PACKAGES) for base in type(final).__mro__):
        return TREES
    if hasattr(final, "coef_"):
        return "the coefficients"
    raise Unsupported("it is no sum of trees, kernels or linear terms")


def permuted_responses(
    model: Any, X: Any, owners: IntArray, response: FloatArray, offset: FloatArray | None = None
) -> Iterator[tuple[IntArray, FloatArray]]:
    """Batches of units, and the model's responses with each permuted, as (units, outputs, rows).

    A unit that is not yielded changes nothing. It raises unless the terms, as read here, give back `response`.

    Args:
        model: A fitted estimator or pipeline.
        X: The test rows, then as many donors.
        owners: The unit of each column of `X`.
        response: The model's own response to the test rows, as (outputs, rows).
        offset: What a boosted model adds to its sums for those rows, as (rows,) or (rows, outputs).
    """
    read = _read_radial_kernel if (kind := kind_of_terms(model)) == "the support vectors" else _read_coefficients
    if kind == TREES:
        from pareback.objectives.cross_validated.importance.trees import read_trees as read  # It loads Numba.
    *steps, final = steps_of(model)
    for step in steps:
        check_columnwise(step)
        X, owners = step.transform(X), owners_after(step, owners)
    terms, values, sources = read(final, X)
    if not len(sources):
        raise Unsupported("its trees make no splits")
    owners, (own, donors) = owners[sources], np.split(values, 2)
    for units in in_batches(np.unique(owners), response.size):
        slots = np.where(np.isin(owners, units), units.searchsorted(owners), -1)
        # A forest keeps both of two classes, and a response only the second.
        sums, changes = (each[..., -len(response) :, :].mT for each in terms.permuted(own, donors, slots, len(units)))
        link, sums = _calibrated(sums if offset is None else sums + offset.reshape(sums.shape), response.T)
        # As a difference, so that a row whose leaves stay the same keeps its response to the last digit.
        yield units, response + (link.mean(sums + changes) - link.mean(sums)).mT


def _calibrated(sums: FloatArray, response: FloatArray) -> tuple[BoosterLink, FloatArray]:
    """The link that turns `sums` into `response`, and the sums with the model's intercepts. All are (rows, outputs)."""
    tolerance = 1e-5 * np.abs(response).max()  # XGBoost sums in single precision
    # Responses that hardly vary, as those of one row, would agree with any link and any reading.
    if sums.shape == response.shape and np.ptp(response, axis=0).max() > 100 * tolerance:
        for link in map(BoosterLink, ("identity", "logit", "softmax", "log")):
            with np.errstate(all="ignore"):
                gaps = link.raw(response) - sums
                gaps -= gaps[:, :1] if link.kind == "softmax" else 0  # the softmax ignores what all classes share
                shifted = sums + np.median(gaps, axis=0)
                if (np.abs(link.mean(shifted) - response) <= tolerance).all():
                    return link, shifted
    raise Unsupported("its predictions are no plain sum of its terms")


class _KernelSum(NamedTuple):
    """f(x) = Σᵢ weightsᵢ exp(−gamma ‖x − centresᵢ‖²), where `centres` is (support vectors, columns).

    Taking one column from a donor d changes each squared distance by (d − c)² − (x − c)² = (d − x)(d + x) − 2 (d − x)
    c. So the new exponents are the old ones plus one small matrix product.
    """

    centres: FloatArray
    weights: FloatArray
    gamma: float

    def permuted(
        self, X: FloatArray, donors: FloatArray, slots: IntArray, n_slots: int
    ) -> tuple[FloatArray, FloatArray]:
        """The sums and their changes, with the arguments and shapes of `Forest.permuted`."""
        sums, others = np.empty((1, len(X))), np.empty((n_slots, 1, len(X)))
        # Centring keeps those two products from cancelling.
        middle = self.centres.mean(axis=0)
        X, donors, centres = X - middle, donors - middle, self.centres - middle
        slopes = 2 * self.gamma * (donors - X)
        levels, count = slopes * (donors + X) / 2, max(1, _CELLS // len(centres))
        for rows in (slice(start, start + count) for start in range(0, len(X), count)):
            exponents = -self.gamma * cdist(X[rows], centres, "sqeuclidean")
            sums[0, rows] = np.exp(exponents) @ self.weights
            for slot in range(n_slots):
                columns = slots == slot
                left = np.column_stack([slopes[rows, columns], -levels[rows, columns].sum(axis=1)])
                moved = left @ np.vstack([centres[:, columns].T, np.ones(len(centres))])
                moved += exponents
                others[slot, 0, rows] = np.exp(moved, out=moved) @ self.weights
        return sums, others - sums


def _read_radial_kernel(model: Any, X: Any) -> tuple[Any, FloatArray, IntArray]:
    """As `read_trees`, for a support vector machine of one output."""
    (weights,) = np.asarray(model.dual_coef_)
    return _KernelSum(model.support_vectors_, weights, model._gamma), np.asarray(X, float), np.arange(X.shape[1])


class _LinearSum(NamedTuple):
    """f(x) = weights · x, where `weights` is (outputs, columns)."""

    weights: FloatArray

    def permuted(
        self, X: FloatArray, donors: FloatArray, slots: IntArray, n_slots: int
    ) -> tuple[FloatArray, FloatArray]:
        """The sums and their changes, with the arguments and shapes of `Forest.permuted`."""
        columns = np.flatnonzero(slots >= 0)
        steps = (donors[:, columns] - X[:, columns]).T
        by_slot = (sparse.csr_array((row[columns], (slots[columns], np.arange(len(columns))))) for row in self.weights)
        return self.weights @ X.T, np.stack([each @ steps for each in by_slot], axis=1)


def _read_coefficients(model: Any, X: Any) -> tuple[Any, FloatArray, IntArray]:
    """As `read_trees`, for a linear model."""
    if sparse.issparse(X):
        raise Unsupported("predicting the rows that change is quicker")
    return _LinearSum(np.atleast_2d(model.coef_)), np.asarray(X, float), np.arange(X.shape[1])
