"""What an estimator is fitted to in each fold: the rows, their scaling and weights, and the moments of each class."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

from pareback.core.arrays import FloatArray, IntArray
from pareback.objectives.cross_validated.estimators import Unsupported
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.pipelines.encoding import fold_scaling
from pareback.objectives.cross_validated.rows import take_rows

#: How many numbers may be kept for the length of a search, however small the data.
KEPT_CELLS = 2**23
#: The fourth power of any smaller number is finite, as shrunk discriminant analysis needs.
_LARGEST = 1e70


@dataclass(eq=False)
class Training:
    """An estimator, and what it is fitted to in each fold."""

    #: The estimator, or the last step of its pipeline. It is unfitted, and must not be changed.
    estimator: Any
    #: Finite numbers, (rows, columns), not to be changed. For a module that `TAKES_SPARSE`, it may be a `csc_array`.
    X: FloatArray
    #: For a regressor, floats of shape (rows,) or (rows, targets). For a classifier, positions in `classes`.
    y: NDArray[Any]
    #: The sorted labels; None for a regressor. Every fold trains on all of them.
    classes: NDArray[Any] | None
    folds: Folds
    #: The rows' weights in the estimator's fit and in the score, but not in the scaler. None is negative.
    sample_weight: FloatArray | None
    #: The per-column scaler before the estimator, if there is one. See `scaling`.
    scaler: Any = None

    @property
    def n_classes(self) -> int:
        assert self.classes is not None
        return len(self.classes)

    def scaling(self, fold: int) -> tuple[FloatArray, FloatArray]:
        """Each column's centre and positive scale: in this fold, the estimator sees `(X - centre) / scale`."""
        if self.scaler is None:
            return np.zeros(self.X.shape[1]), np.ones(self.X.shape[1])
        return self._scalings[0][fold], self._scalings[1][fold]

    @cached_property
    def _scalings(self) -> tuple[FloatArray, FloatArray]:
        return fold_scaling(self.scaler, self.X, self.folds)

    def weights(self, train: IntArray, balances_weight: bool = False) -> FloatArray | None:
        """The weight that each row of the data has in a fit to the rows `train`: its own, times that of its class.

        The class weight "balanced" evens out the classes' numbers of rows, or with `balances_weight` their weights.
        """
        if not (class_weight := getattr(self.estimator, "class_weight", None)):
            return self.sample_weight
        weights = np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight
        if class_weight == "balanced":
            totals = np.bincount(self.y[train], weights[train] if balances_weight else None)
            by_class = np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        else:
            by_class = compute_class_weight(class_weight, classes=self.classes, y=self.classes)
        if by_class.min() < 0:
            raise Unsupported("a class has a negative weight")
        return np.asarray(weights * by_class[self.y])

    def parameters(self, known: Collection[str]) -> dict[str, Any]:
        """The estimator's parameters. One that is not `known` is from a later scikit-learn, and may matter."""
        parameters: dict[str, Any] = self.estimator.get_params(deep=False)
        if new := sorted(parameters.keys() - set(known)):
            raise Unsupported(f"the fast evaluator does not know the parameter {new[0]}")
        return parameters


class FoldRows:
    """A fold's training or test rows as `(X - centre) * factor`, a column to a row.

    They are copied once if those of all the folds fit in memory, and gathered on each use otherwise.
    """

    def __init__(
        self, task: Training, fold: int, centre: FloatArray, factor: FloatArray, *, train: bool = False
    ) -> None:
        self._task, self._fold, self._train = task, fold, train
        self._centre, self._factor = centre, factor
        self.count = len(self.positions)
        fits = self.count * task.X.shape[1] * len(task.folds) <= max(KEPT_CELLS, 1.5 * task.X.size)
        fits &= not sparse.issparse(task.X)
        self._kept = self._standardised(task.X[self.positions].T, slice(None)) if fits else None

    @property
    def positions(self) -> IntArray:
        return self._task.folds.train(self._fold) if self._train else self._task.folds.tests[self._fold]

    @cached_property
    def entries(self) -> Any:
        """These rows of a sparse `X`, not standardised, as a CSR array with a row for each column."""
        return sparse.csr_array(self._task.X[self.positions].T)

    def __getitem__(self, columns: IntArray) -> FloatArray:
        """A copy of these columns, of shape (*columns.shape, rows)."""
        if self._kept is not None:
            return self._kept.take(columns, axis=0)
        flat, X = columns.ravel(), self._task.X
        block = self.entries[flat].toarray() if sparse.issparse(X) else X[np.ix_(self.positions, flat)].T
        return self._standardised(block, flat).reshape(*columns.shape, self.count)

    def design(self, constant: float, columns: IntArray) -> FloatArray:
        """These columns, after a first one that holds `constant`, as (1 + columns, rows)."""
        design = self[np.concatenate([[0], columns])]
        design[0] = constant
        return design

    def decisions(self, coefficients: FloatArray, columns: IntArray, added: IntArray | None = None) -> FloatArray:
        """Each candidate's linear functions of these rows, (candidates, functions, rows).

        The last axis of `coefficients` holds those of `columns`, and then those of the candidate's own `added`.
        """
        candidates, functions, _ = coefficients.shape
        shared = coefficients[..., : len(columns)].reshape(candidates * functions, len(columns))
        values = (shared @ self[columns]).reshape(candidates, functions, self.count)
        if added is not None:
            values += np.einsum("cfw,cwr->cfr", coefficients[..., len(columns) :], self[added])
        return values

    def _standardised(self, block: FloatArray, columns: IntArray | slice) -> FloatArray:
        block -= self._centre[columns, None]
        block *= self._factor[columns, None]
        return np.ascontiguousarray(block)


class ClassMoments(NamedTuple):
    """A fold's training rows by class. A column that is constant in a class has a variance of exactly 0 there."""

    #: The weight of each class.
    totals: FloatArray
    #: Means and variances are (classes, columns). Means are measured from `origin`, so a large offset costs no digits.
    means: FloatArray
    variances: FloatArray
    origin: FloatArray
    #: The cross-products about the class means, summed over the classes, if they were asked for.
    scatter: FloatArray | None

    def overall(self) -> tuple[FloatArray, FloatArray]:
        """The means, from `origin`, and the variances of all the classes together."""
        shares = self.totals / self.totals.sum()
        mean = shares @ self.means
        return mean, shares @ (self.variances + np.square(self.means - mean))


@np.errstate(over="ignore", invalid="ignore")
def class_moments(task: Training, fold: int, weights: FloatArray | None = None, scatter: bool = False) -> ClassMoments:
    """The moments of a fold's training rows. `weights` has an entry for each row of the data."""
    train, n_columns = task.folds.train(fold), task.X.shape[1]
    train = train if weights is None else train[weights[train] > 0]
    y = task.y[train]
    members = [train[y == k] for k in range(task.n_classes)]
    if not all(map(len, members)):
        raise Unsupported("a class has no weight in a training fold")
    is_sparse = sparse.issparse(task.X)
    origin = cast(Any, task.X)[train[:1]].toarray()[0] if is_sparse else task.X[train[0]]
    totals, means, variances = np.zeros(len(members)), *np.zeros((2, len(members), n_columns))
    products = np.zeros((n_columns, n_columns)) if scatter else None
    for k, rows in enumerate(members):
        if is_sparse:
            totals[k], means[k], variances[k] = _sparse_moments(task.X[rows], take_rows(weights, rows), origin)
            continue
        # Measured from the class's own first row, a column that is constant in it is exactly 0.
        block, masses = task.X[rows], np.ones(len(rows)) if weights is None else weights[rows]
        block -= task.X[rows[0]]
        totals[k] = masses.sum()
        block -= (shift := masses @ block / totals[k])
        if weights is not None:
            block *= np.sqrt(masses)[:, None]
        means[k], variances[k] = task.X[rows[0]] - origin + shift, np.einsum("ij,ij->j", block, block) / totals[k]
        if products is not None:
            products += block.T @ block
    if not (np.abs(means).max() < _LARGEST and variances.max() < _LARGEST**2):
        raise Unsupported(f"a column spreads over more than {_LARGEST:g}")
    return ClassMoments(totals, means, variances, origin, products)


def _sparse_moments(X: Any, weights: FloatArray | None, origin: FloatArray) -> tuple[float, FloatArray, FloatArray]:
    (low, high), (mean, variance) = min_max_axis(X, axis=0), mean_variance_axis(X, axis=0, weights=weights)
    return X.shape[0] if weights is None else weights.sum(), mean.clip(low, high) - origin, variance * (low < high)
