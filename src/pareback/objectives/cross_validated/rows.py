"""The user's rows, checked once and kept in the container that they came in."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, counted, listing
from pareback.core.provenance import fingerprint
from pareback.data.stores import as_array


@dataclass(frozen=True, eq=False)
class Rows:
    #: X is an array, a CSC matrix or a table.
    X: Any
    features: tuple[Feature, ...]
    #: y is an array, a pandas object, or None.
    y: Any
    weights: FloatArray | None
    groups: NDArray[Any] | None

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, rows: IntArray) -> Rows:
        parts = {name: getattr(self, name) for name in ("X", "y", "weights", "groups")}
        return replace(self, **{name: take_rows(part, rows) for name, part in parts.items()})

    def with_plain_labels(self) -> Rows:
        """These rows with y as a flat array. Splitters and classifiers refuse numbers that are held as objects."""
        classes, codes = self.labels
        return replace(self, y=np.array(classes.tolist())[codes])

    @cached_property
    def numbers(self) -> NDArray[Any] | None:
        """X as a dense array, if it holds plain numbers only."""
        return as_numbers(self.X)

    @cached_property
    def finite(self) -> bool:
        return self.numbers is not None and all_finite(self.numbers)

    @cached_property
    def labels(self) -> tuple[NDArray[Any], IntArray]:
        """The target's sorted classes, and each row's position among them."""
        return coded(self.y, "y")

    @cached_property
    def kinds(self) -> dict[Feature, str]:
        """The type of each of a table's columns that is not plain numbers."""
        if not is_table(self.X) or self.numbers is not None:
            return {}
        kinds: dict[Feature, str] = {}
        for name, column in zip(self.features, nw.from_native(self.X, eager_only=True).iter_columns(), strict=True):
            if column.dtype.is_temporal():
                kinds[name] = "date"
            elif column.dtype in (nw.Categorical, nw.Enum, nw.String):
                kinds[name] = f"category ({counted(column.drop_nulls().n_unique(), 'level')})"
        return kinds

    def fingerprint(self) -> str:
        if self.numbers is not None:
            parts = [self.numbers]
        elif sparse.issparse(self.X):
            parts = [self.X.data, self.X.indices, self.X.indptr]
        elif is_table(self.X):
            parts = [column.to_numpy() for column in nw.from_native(self.X, eager_only=True).iter_columns()]
        else:
            parts = [self.X]
        return fingerprint(*parts, None if self.y is None else np.asarray(self.y), self.weights, self.groups)


def read_rows(X: Any, y: Any, weights: Any, groups: Any) -> Rows:
    X, features = read_features(X)
    n_rows = X.shape[0]
    if n_rows < 2:
        raise InputError(f"X has {counted(n_rows, 'sample')}. Cross-validation needs at least 2 rows.")
    if y is not None:
        values = _one_for_each_row(y.toarray() if sparse.issparse(y) else y, "y", n_rows)
        y = (y if isinstance(y, pd.Series | pd.DataFrame) else values).copy()  # for a fit that is made later
    if groups is not None:
        groups = _one_for_each_row(groups, "groups", n_rows, flat=True).copy()
    return Rows(X, features, y, None if weights is None else read_weights(weights, n_rows), groups)


def is_table(X: Any) -> bool:
    return nw.dependencies.is_into_dataframe(X)


def labels_of(X: Any) -> list[Any] | None:
    """The labels of a table's columns, or None for a matrix."""
    if isinstance(X, pd.DataFrame):
        return list(X.columns.tolist())
    return nw.from_native(X, eager_only=True).columns if is_table(X) else None


def take_rows(values: Any, rows: IntArray) -> Any:
    """Some rows of an array, a sparse matrix or a table, in the same kind of container. None stays None."""
    if values is None:
        return None
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.take(rows).copy() if len(rows) == len(values) else values.take(rows)  # never a view
    if isinstance(values, np.ndarray) or sparse.issparse(values):
        return values[rows]
    return nw.from_native(values, eager_only=True)[rows].to_native() if is_table(values) else np.asarray(values)[rows]


def parameters_on(rows: IntArray, n_rows: int, parameters: dict[str, Any]) -> dict[str, Any]:
    """Any parameter that has an entry for each row is cut down to `rows`, as scikit-learn does."""

    def by_row(key: str, value: Any) -> bool:
        if re.search(r"(^|__)(eval_(X|y)|(X|y|sample_weight)_val)$", key):
            return False  # A validation set has rows of its own, however many.
        shape = (len(value),) if isinstance(value, list | tuple) else np.shape(value)
        return shape[:1] == (n_rows,)

    return {key: take_rows(value, rows) if by_row(key, value) else value for key, value in parameters.items()}


def take_columns(X: Any, positions: IntArray) -> Any:
    if isinstance(X, np.ndarray | pd.DataFrame):
        return X.take(positions, axis=1)
    if sparse.issparse(X):
        return X[:, positions].tocsr()
    return nw.from_native(X, eager_only=True)[:, positions.tolist()].to_native()


def matching_columns(X: Any, labels: list[Any] | None, n_columns: int) -> IntArray:
    """Where other rows hold the training rows' columns: by label if both have labels of a kind, or else in order."""
    theirs = labels_of(X)
    if labels and theirs and isinstance(labels[0], str) == isinstance(theirs[0], str):
        place = {label: at for at, label in enumerate(theirs)}
        if absent := [label for label in labels if label not in place]:
            raise InputError(f"It lacks {listing(absent)}. Give it every column, selected or not.")
        return np.array([place[label] for label in labels])
    if X.shape[1] != n_columns:
        raise InputError(f"It has {X.shape[1]:,} columns, not {n_columns:,}. Give it every column, selected or not.")
    return np.arange(n_columns)


def as_numbers(X: Any) -> NDArray[Any] | None:
    """An array or a table of plain numbers as an array, with NaN for what is missing. Anything else gives None."""
    if isinstance(X, np.ndarray):
        return X if X.dtype.kind in "biuf" else None
    if isinstance(X, pd.DataFrame):
        dtypes = set(X.dtypes.tolist())
        if any(dtype.kind not in "biuf" for dtype in dtypes):
            return None
        uniform = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)
        return np.asarray(X.to_numpy() if uniform else X.to_numpy(dtype=float, na_value=np.nan))
    if not is_table(X):
        return None
    table = nw.from_native(X, eager_only=True)
    dtypes = set(table.schema.dtypes())
    if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes):
        return None
    if dtypes not in ({nw.Float64()}, {nw.Float32()}):
        table = table.select(nw.all().cast(nw.Float64))
    return np.asarray(table.to_numpy())


def all_finite(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())


def coded(values: Any, name: str) -> tuple[NDArray[Any], IntArray]:
    """The sorted distinct values, and each entry's position among them. `name` is for the error."""
    try:
        return np.unique(np.asarray(values).ravel(), return_inverse=True)
    except TypeError:
        raise InputError(f"{name} mixes text with other values. Convert it to one type.") from None


def read_features(X: Any) -> tuple[Any, tuple[Feature, ...]]:
    """X as `Rows` holds it, and the features: a table's labels, or else the columns' positions."""
    if (names := labels_of(X)) is not None:
        numbered = all(isinstance(name, Integral) for name in names)
        features: tuple[Feature, ...] = tuple(map(int, names)) if numbered else tuple(map(str, names))
        if len(set(features)) < len(features):
            repeated = [name for name, count in Counter(features).items() if count > 1]
            raise InputError(f"X has more than one column named {listing(repeated)}. Rename them.")
        # A shallow copy is free, and outlives changes that the user makes in place.
        return X.copy(deep=False) if isinstance(X, pd.DataFrame) else X, features
    matrix: Any = X if sparse.issparse(X) else _as_array(X, "X")
    if matrix.ndim != 2:
        raise InputError(
            f"X must be a matrix, or a pandas, Polars or Arrow table in memory; this {type(X).__name__} has "
            f"{counted(matrix.ndim, 'dimension')}. Give it a row for each sample and a column for each feature."
        )
    return matrix.tocsc() if sparse.issparse(X) else matrix, tuple(range(matrix.shape[1]))


def _as_array(values: Any, name: str) -> NDArray[Any]:
    array = as_array(values, name)
    # NumPy turns every number in a list into text if any entry is text.
    return np.array(values, dtype=object) if array.dtype.kind == "U" and isinstance(values, list) else array


def _one_for_each_row(given: Any, name: str, n_rows: int, flat: bool = False) -> NDArray[Any]:
    """`given` as an array with an entry for each row and none missing. With `flat`, it must be a vector."""
    values = _as_array(given, name)
    if values.shape[:1] != (n_rows,) or (flat and values.size != n_rows):
        found = f"shape {values.shape}" if values.ndim else f"the single value {given!r}"
        raise InputError(f"{name} must have one entry for each of the {n_rows:,} rows of X, but it has {found}.")
    missing = ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
    if missing.any():
        where = missing.reshape(n_rows, -1).any(axis=1).nonzero()[0]
        raise InputError(
            f"Input {name} contains NaN, infinity or a missing value in {counted(len(where), 'row')} "
            f"(at position {listing(where, 3)}). Drop those rows."
        )
    return values.ravel() if flat else values


def read_weights(given: Any, n_rows: int, name: str = "sample_weight") -> FloatArray:
    values = _one_for_each_row(given, name, n_rows, flat=True)
    try:
        weights = values.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers.") from None
    if weights.min() < 0 or not weights.any():
        raise InputError(f"{name} must not be negative, and at least one weight must be above zero.")
    return weights


def read_classes(rows: Rows, kind: str | None) -> NDArray[Any] | None:
    """The classes of a classifier's only target. Refuses a target that does not suit the estimator."""
    if kind not in ("classifier", "regressor"):
        return None
    if rows.y is None:
        raise InputError(f"A {kind} requires y to be passed, but the target y is None.")
    y = np.asarray(rows.y)
    if kind == "regressor":
        if y.dtype.kind in "OUS" and not converts_to_numbers(y):
            raise InputError("y holds text, but the estimator is a regressor. Use a classifier, or convert y.")
        return None
    if y.size != len(y):
        return None
    classes = rows.labels[0]
    if classes.dtype.kind == "f" and (classes != np.round(classes)).any():
        raise InputError("y is continuous (Unknown label type), but the estimator is a classifier. Use a regressor.")
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}. A classifier needs two or more.")
    return classes


def converts_to_numbers(values: NDArray[Any]) -> bool:
    try:
        values.astype(float)
    except (TypeError, ValueError):
        return False
    return values.dtype.kind not in "mM"
