"""How columns correlate: with each other, with the target, and from one row to the next."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.objectives.cross_validated.rows import is_table

#: From this correlation, two columns are near-copies.
_COPY = 0.95
#: A column tells of the target if their correlation is this many standard errors from 0.
_TELLING = 2.0
#: A long table is sampled in this many runs of this many rows.
_RUNS, _RUN = 200, 10


@dataclass(frozen=True)
class Likeness:
    """The correlations of some units, each of which is one column. Other units are taken to be like none."""

    #: In the order in which they are preferred as the one of their near-copies to stay.
    units: IntArray
    #: The size of each pair's correlation, as (units, units), with 0 on the diagonal.
    correlations: FloatArray
    #: The units that change little from row to row, as within a group or over time.
    persistent: IntArray
    #: The units that by themselves correlate with the target.
    telling: IntArray
    #: How many clusters the rows come from.
    n_clusters: int

    @classmethod
    def of(cls, units: IntArray, X: Any, targets: FloatArray, n_clusters: int, by_order: bool) -> Likeness:
        """`X` has a column for each unit, on the rows of `sample`. A value stands for its rank, so text takes part.

        Trees go `by_order` alone. To other models x and x² differ, so there the values must correlate as well.
        `targets` is (outputs, rows).
        """
        ranks, values = np.zeros((2, len(units), max(X.shape[0], 1)))
        for at, column in enumerate(columns_of(X.toarray() if sparse.issparse(X) else X)):
            with suppress(TypeError):  # Values that have no order, such as lists, are like no others.
                ranks[at] = values[at] = column.factorize(sort=True)[0]
            if not by_order and column.dtype.kind in "iuf":
                numbers = column.to_numpy(float, na_value=np.nan)
                if (known := np.isfinite(numbers)).any():
                    values[at] = np.where(known, numbers, numbers[known].mean())
        ranks, values = _standardised(ranks), _standardised(values)
        persistent = units[(ranks[:, 1:] * ranks[:, :-1]).sum(axis=1) > 0.5]
        correlations = np.minimum(np.abs(ranks @ ranks.T), np.abs(values @ values.T))
        with_target = np.abs(ranks @ _standardised(rankdata(targets, axis=1)).T).max(axis=1)
        telling = units[with_target * np.sqrt(n_clusters) > _TELLING]
        return cls(units, correlations * (1 - np.eye(len(units))), persistent, telling, n_clusters)

    def closest(self, among: BoolArray) -> FloatArray:
        """Each unit's largest correlation with another in the mask `among`."""
        closest = np.zeros(len(among))
        closest[self.units] = self.correlations[:, among[self.units]].max(axis=1, initial=0)
        return closest.clip(max=1)

    def unexplained(self, among: BoolArray) -> FloatArray:
        """The share of each unit's variance that the closest of those leaves."""
        return 1 - self.closest(among) ** 2

    def testable(self, mask: BoolArray) -> FloatArray:
        """The share of each unit's rise that test rows can vouch for. They are a rough guide to a persistent one."""
        shares = self.unexplained(mask)
        shares[self.persistent] = 0
        return shares

    def uncancelled(self, mask: BoolArray) -> FloatArray:
        """The share of each unit's effect in a subset's model that cannot be there only to cancel another's."""
        shares = self.unexplained(mask).clip(1e-6)  # Even an exact copy is of some use.
        shares[self.telling] = 1
        return shares

    def leaders(self, mask: BoolArray) -> IntArray:
        """For each unit of a subset, the preferred one of which it is a near-copy, or else itself."""
        leaders, unled = np.arange(len(mask)), mask[self.units]
        for at, unit in enumerate(self.units.tolist()):
            if unled[at]:
                followers = unled & (self.correlations[at] >= _COPY)
                leaders[self.units[followers]] = unit
                unled[followers] = unled[at] = False
        return leaders


def _standardised(rows: FloatArray) -> FloatArray:
    """Each row centred and at length 1, unless it is constant."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def columns_of(X: Any) -> Iterator[pd.Series[Any]]:
    """The columns of an array, or of any library's table, one at a time."""
    if is_table(X) and not isinstance(X, pd.DataFrame):
        return (pd.Series(column.to_numpy()) for column in nw.from_native(X, eager_only=True).iter_columns())
    return (column for _, column in pd.DataFrame(X, copy=False).items())


def sample(clusters: IntArray) -> IntArray:
    """The rows on which to compare columns, in the order of their clusters."""
    starts = np.linspace(0, len(clusters), _RUNS, endpoint=False).astype(np.intp)
    places = np.unique((starts[:, None] + np.arange(_RUN)).clip(max=len(clusters) - 1))
    return np.take(clusters.argsort(kind="stable"), places)
