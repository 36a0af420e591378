"""Features that predict the target perfectly. A few rows clear nearly every column, so this costs no pass."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import Notice, listing

_SCREENS = (12, 200)
#: With very few rows, some column orders them perfectly by luck. A flag needs better odds than this.
_LUCK = 0.05
_NEARLY_ONE = 0.9999


def leak_notices(
    features: Sequence[Feature],
    X: FloatArray,
    owner: IntArray,
    factors: dict[int, IntArray],
    targets: Sequence[tuple[FloatArray, bool]],
) -> list[Notice]:
    """A warning that names the features which predict a target perfectly, if any do.

    `X` is the (rows, columns) design, and `owner` the position in `features` of each column's feature. `factors` has
    the level codes of each category, by that position. Each target comes with whether it holds classes.
    """
    leaks: set[int] = set()
    for y, is_classes in targets:
        leaks.update(owner[list(_ordering_columns(X, y, is_classes))].tolist())
        leaks.update(position for position, codes in factors.items() if _determines(codes, y))
    return _notices([features[position] for position in sorted(leaks)])


def _notices(leaks: list[Feature]) -> list[Notice]:
    if not leaks:
        return []
    names = listing(leaks)
    verb, them = ("predicts", "it") if len(leaks) == 1 else ("each predict", "them")
    text = f"{names} {verb} the target perfectly, which is likely a leak. Exclude {them} unless known beforehand."
    return [Notice(text, serious=True)]


def _ordering_columns(X: FloatArray, y: FloatArray, is_classes: bool) -> Iterator[int]:
    """The columns of `X` whose values put the rows in the order of `y`, where luck would hardly do so.

    Two ever larger samples of the rows first rule out each column that both rises and falls with `y`. The chance that a
    column of noise orders n rows is k ∏ nᵢ! / n!, where nᵢ rows share the i-th value of `y`, and k is the number of
    orders that count: 2 for numbers, and c! for c classes.
    """
    columns = _well_filled(X, y) if hasattr(X, "indptr") else None
    for size in _SCREENS:
        rows = _class_sample(y, size) if is_classes else _ordered_sample(y, size)
        sample = _dense(X[rows] if columns is None else X[np.ix_(rows, columns)])
        rises = np.diff(sample, axis=0) * np.sign(np.diff(y[rows]))[:, None]
        agreeing = ((rises.min(axis=0, initial=0) < 0) != (rises.max(axis=0, initial=0) > 0)).nonzero()[0]
        columns = agreeing if columns is None else columns[agreeing]
        if not columns.size:
            return
    assert columns is not None
    order = y.argsort()
    _, starts, sizes = np.unique(y[order], return_index=True, return_counts=True)
    orderings = math.lgamma(len(sizes) + 1) if is_classes else math.log(2)
    log_luck = orderings + sum(map(math.lgamma, (sizes[sizes > 1] + 1).tolist())) - math.lgamma(len(y) + 1)
    if log_luck + math.log(X.shape[1]) < math.log(_LUCK):
        yield from (
            at for at in columns.tolist() if _separates(_dense(X[:, [at]])[order, 0], y[order], starts, is_classes)
        )


def _well_filled(X: Any, y: FloatArray) -> IntArray:
    """A sparse column's zeros must all share one value of the target, or nearly so, if it is to tell the target."""
    commonest = np.unique(y, return_counts=True)[1].max()
    return np.flatnonzero(np.diff(X.indptr) >= (len(y) - commonest) / 2)


def _dense(X: Any) -> FloatArray:
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X)


def _ordered_sample(y: FloatArray, size: int) -> IntArray:
    rows: IntArray = np.append(np.arange(0, len(y), len(y) // size + 1), [y.argmin(), y.argmax()])
    return rows[y[rows].argsort()]


def _class_sample(y: FloatArray, size: int) -> IntArray:
    """Rows of the first class and of the last, by turns."""
    first, last = (np.resize((y == end).nonzero()[0][:size], size) for end in (y.min(), y.max()))
    return np.column_stack([first, last]).ravel()


def _separates(x: FloatArray, y: FloatArray, starts: IntArray, is_classes: bool) -> bool:
    """Whether each value of the sorted target has a range of `x` to itself. Numbers must also keep their order."""
    low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    if is_classes:
        return bool((np.sort(low)[1:] > np.sort(high)[:-1]).all())
    in_order = (low[1:] > high[:-1]).all() or (high[1:] < low[:-1]).all()
    return bool(in_order or np.corrcoef(x, y)[0, 1] ** 2 > _NEARLY_ONE)  # a rounded copy has ties


def _determines(codes: IntArray, y: FloatArray) -> bool:
    """Whether the target is the same throughout each level, in more rows than luck would explain."""
    of_level = np.zeros(codes.max() + 1)
    of_level[codes] = y
    if (of_level[codes] != y).any():
        return False
    commonest = np.unique(y, return_counts=True)[1].max() / len(y)
    return bool(commonest ** (len(y) - len(of_level)) < _LUCK)
