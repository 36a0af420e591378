"""Shadows: columns whose rows are shuffled, so that all they can add to a model is luck.

A shadow takes the place of its own column. The table then keeps its names, types and width, so any estimator or
pipeline takes it, and treats it as it does the real one.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.objectives.cross_validated.importance.likeness import columns_of
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.rows import take_columns, take_rows

#: Up to this many doubtful units are all shuffled in every table, and there are then `MOST_TABLES`.
_FEW, MOST_TABLES = 12, 5
#: Clusters trade rows in rings of about this many, and a time series is cut into this many stretches.
_RING = 8


class Clusters(NamedTuple):
    """What a shuffle must keep together.

    A column that is constant within groups, or that drifts with time, has few independent values. It is luckier than
    its shuffled rows would be, so its shadow must be of the same kind.
    """

    #: Each row's cluster, numbered from 0: its group, or else the row that it is a copy of.
    codes: IntArray
    #: Whether those numbers are in time order.
    ordered: bool

    def donors(self, rng: np.random.Generator) -> IntArray:
        """For each row, the row that gives it its shadows' values. A cluster takes all its rows from one other."""
        sizes = np.bincount(self.codes)
        source = _stretches(len(sizes), rng) if self.ordered else _rings(sizes, rng)
        rows, starts = self.codes.argsort(kind="stable"), sizes.cumsum() - sizes
        own, donors = self.codes[rows], np.empty_like(rows)
        # A random first row, or a column such as the number of a visit would be its own shadow.
        places = np.arange(len(rows)) + rng.integers(len(rows), size=len(sizes))[own]
        donors[rows] = rows[starts[source[own]] + places % sizes[source[own]]]
        return donors


def hidden_groups(X: Any, blocks: IntArray) -> IntArray | None:
    """The groups behind folds that came as a list, with no `groups`, if a column shows them.

    The rows of a block are together in every fold. A column that is constant within groups has values that repeat, yet
    never in two blocks. Of such columns, that with the fewest values is taken. A handful may only number the folds.
    """
    groups, fewest = None, len(blocks) / 2
    for column in () if sparse.issparse(X) else columns_of(X):
        with suppress(TypeError):  # Lists, for one, cannot be coded.
            codes, values = column.factorize(use_na_sentinel=False)
            block_of = np.empty(len(values), blocks.dtype)
            block_of[codes] = blocks
            if _RING <= len(values) <= fewest and (block_of[codes] == blocks).all():
                groups, fewest = codes, len(values)
    return groups


def _rings(sizes: IntArray, rng: np.random.Generator) -> IntArray:
    """For each cluster another of about its size, so that few rows are repeated or left out."""
    count = len(sizes)
    by_size = np.lexsort((rng.random(count), sizes))
    ring = np.arange(count) * max(count // _RING, 1) // count
    members = by_size[np.lexsort((rng.random(count), ring))]
    following = np.where(np.diff(ring, append=-1) == 0, np.arange(count) + 1, ring.searchsorted(ring))
    return members[following][members.argsort()]


def _stretches(count: int, rng: np.random.Generator) -> IntArray:
    """The times in shuffled stretches. The cuts are random, so a weekly pattern falls out of step."""
    cuts = ((np.arange(1, _RING) + rng.uniform(-0.5, 0.5, _RING - 1)) * count / _RING).astype(np.intp)
    stretches = np.split(np.arange(count), cuts)
    return np.concatenate([stretches[at] for at in rng.permutation(_RING)])


def draws(doubtful: BoolArray, leaders: IntArray, shifts: FloatArray) -> list[BoolArray]:
    """The units to shuffle in each table. Near-copies, which share a leader, are shuffled together.

    Of many, a table has every other one, by rank. With all of them gone the model would have little but noise to fit,
    and would make more of it than the real one does. Of a few, it has all, so that there are enough shadows.
    """
    families = np.unique(leaders[doubtful])
    if len(families) <= _FEW:
        return [doubtful] * MOST_TABLES if len(families) else []
    ranked = families[shifts[families].argsort(kind="stable")]
    return [doubtful & np.isin(leaders, half) for half in (ranked[::2], ranked[1::2])] * 2


def with_shadows(learner: Learner, positions: IntArray, donors: IntArray) -> Learner:
    """The same learner, on a table in which the features at `positions` have the values of the rows `donors`."""
    X = learner.rows.X
    others = np.setdiff1d(np.arange(X.shape[1]), positions)
    shadows = take_rows(take_columns(X, positions), donors)
    if len(others):
        shadows = take_columns(_beside(take_columns(X, others), shadows), np.append(others, positions).argsort())
    if isinstance(X, pd.DataFrame):
        shadows = shadows.set_axis(X.index)
    return replace(learner, rows=replace(learner.rows, X=shadows))


def _beside(left: Any, right: Any) -> Any:
    if isinstance(left, np.ndarray):
        return np.hstack([left, right])
    if sparse.issparse(left):
        return sparse.hstack([left, right], format="csr")
    if isinstance(left, pd.DataFrame):
        return pd.concat([left, right.set_axis(left.index)], axis=1)
    return nw.concat([nw.from_native(each, eager_only=True) for each in (left, right)], how="horizontal").to_native()
