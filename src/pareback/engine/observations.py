"""The one rule for which rows stay together, whenever rows are drawn, split or held out.

A *group* is a set of rows with one label: given by the user, or a ranker's query, or a repeating ID. A *block* is a set
of rows that the user's own folds never part, and any group lies within one. A *cluster* is what moves as a whole: a
block if there are blocks, or else a group, or else one observation. Rows in time order are drawn in runs, and held out
from the end.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, IntArray
from pareback.core.errors import InputError
from pareback.engine.problem import RowLayout

#: Training rows and test rows.
Split = tuple[IntArray, IntArray]


def parts_a_group(groups: Any, train: IntArray | BoolArray, test: IntArray | BoolArray) -> bool:
    return bool(np.isin(groups[test], groups[train]).any())


def run_length(count: int) -> int:
    """How many neighbours in time are drawn together, out of `count`."""
    return round(math.cbrt(count))


@dataclass
class Observations:
    """The rows as they are drawn and split. A row that stands for several observations is there several times."""

    layout: RowLayout
    n_rows: int

    @cached_property
    def rows(self) -> IntArray:
        return np.repeat(np.arange(self.n_rows), 1 if self.layout.counts is None else self.layout.counts)

    @cached_property
    def unparted(self) -> IntArray:
        """Each row's block. Rows share one if they are on the same side in every one of the user's own folds."""
        codes = np.zeros(self.n_rows, np.intp)
        for train, test in self.layout.folds or ():
            codes *= 4
            codes[train] += 1
            codes[test] += 2
            codes = np.unique(codes, return_inverse=True)[1]
        return codes

    @cached_property
    def has_blocks(self) -> bool:
        """Whether there are enough blocks to draw from. With one validation set there are not."""
        return bool(self.unparted.max() > 1)

    @cached_property
    def clusters(self) -> IntArray:
        """For each observation, the code of what is drawn whole: its block, its group, or itself."""
        if self.has_blocks:
            return self.unparted[self.rows]
        if self.layout.groups is None:
            return np.arange(len(self.rows))
        return np.unique(self.layout.groups[self.rows], return_inverse=True)[1]

    @cached_property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    @property
    def noun(self) -> str:
        if self.has_blocks:
            return "block"
        return "row" if self.layout.groups is None else "group"

    @property
    def source(self) -> str:
        """Where the clusters come from, in words, if the user did not name them."""
        if self.layout.folds is not None:
            return " that cv keeps whole" if self.has_blocks else ", within the folds of cv"
        return "" if self.layout.inferred_id is None else f" by {self.layout.inferred_id}"

    def draw(self, rng: np.random.Generator, subsample: float | None) -> IntArray:
        """The rows, ascending, of a bootstrap sample, or of a share of the clusters drawn without replacement."""
        count = self.n_clusters
        if (strata := self.layout.drawn_within) is not None:
            drawn = _within_strata(rng, _greatest(strata[self.rows], self.clusters), subsample)
        elif subsample is not None:
            least = 2 if self.has_blocks else 1
            drawn = rng.choice(count, max(round(subsample * count), least), replace=False)
        elif self.has_blocks:
            drawn = rng.integers(count, size=count)
            while not np.ptp(drawn):  # One block alone holds no fold.
                drawn = rng.integers(count, size=count)
        elif self.layout.ordered:
            # Neighbours in time are alike, so they are drawn in runs.
            length = run_length(count)
            starts = rng.integers(count, size=-(-count // length))
            drawn = (starts[:, None] + np.arange(length)).ravel()[:count] % count
        else:
            drawn = rng.integers(count, size=count)
        return np.repeat(self.rows, np.bincount(drawn, minlength=count)[self.clusters])

    def dealt(self, rng: np.random.Generator, n_folds: int) -> IntArray:
        """For a survey, each observation's fold. Clusters are dealt out class by class, and stratum by stratum."""
        labels = (each for each in (self.layout.drawn_within, self.layout.strata) if each is not None)
        keys = rng.random(self.n_clusters), *(_greatest(each[self.rows], self.clusters) for each in labels)
        return np.asarray(np.lexsort(keys).argsort()[self.clusters] % n_folds)

    def describe_draw(self, subsample: float | None) -> str:
        drawn = f"the {self.noun}s{self.source}{' within strata' * (self.layout.drawn_within is not None)}"
        if subsample is not None:
            return f"subsamples of {subsample:.0%} of {drawn}"
        in_runs = self.layout.ordered and not self.has_blocks
        return f"{'block ' * in_runs}bootstrap of {drawn}"

    def holdout(self, share: float, originals: IntArray) -> Holdout:
        """The order in which rows are held out of a fit, to stop it early. `originals` is equal for copies of a row.

        A share is small, so groups are taken before blocks here, where there are both.
        """
        layout, folds = self.layout, self.layout.folds or ()
        whole = originals if layout.groups is None else layout.groups
        if layout.ordered:
            return Holdout(share, _greatest(np.arange(self.n_rows), whole)[whole], layout.strata)
        if folds and layout.groups is None:
            whole = self.unparted
        elif folds and all(whole[train].max() < whole[test].min() for train, test in folds):
            return Holdout(share, whole, layout.strata)  # The groups are times.
        # If the user's folds go by time, the latest rows are trained on least often. Chance orders the rest.
        trained = [np.bincount(train, minlength=self.n_rows) > 0 for train, _ in folds]
        uses = _greatest(np.sum(trained, axis=0), whole)
        ranks = np.lexsort((np.random.default_rng(0).random(len(uses)), -uses)).argsort()
        return Holdout(share, ranks[whole], layout.strata, stratified=layout.groups is None and not folds)


def _within_strata(rng: np.random.Generator, strata: IntArray, subsample: float | None) -> IntArray:
    """Some clusters, from the stratum of each. Every stratum gives its own number of them, or its share."""
    order, sizes = np.lexsort((rng.random(len(strata)), strata)), np.bincount(strata)
    starts, sizes = (each[strata[order]] for each in (sizes.cumsum() - sizes, sizes))
    if subsample is None:
        return np.asarray(order[starts + rng.integers(sizes)])
    return np.asarray(order[np.arange(len(order)) - starts < np.maximum(np.round(subsample * sizes), 1)])


def _greatest(values: Any, codes: IntArray) -> IntArray:
    """For each code, the greatest of the values that have it."""
    greatest = np.zeros(codes.max() + 1, dtype=np.intp)
    np.maximum.at(greatest, codes, values)
    return greatest


class Holdout(NamedTuple):
    share: float
    #: A rank for each row. The highest are held out, and rows of equal rank stay together.
    ranks: IntArray
    classes: IntArray | None
    #: Whether each class gives its own share.
    stratified: bool = False

    def held(self, train: IntArray) -> BoolArray:
        """Which of a fit's rows, `train`, are held out to stop it."""
        ranks, stratified = self.ranks[train], self.stratified
        if ranks.min() == ranks.max():  # Nothing tells these rows apart, so take the last.
            ranks, stratified = train, True
        classes = np.zeros_like(train) if self.classes is None else self.classes[train]
        held = np.zeros(len(train), dtype=bool)
        for members in (classes == each for each in np.unique(classes)) if stratified else [~held]:
            ordered = np.sort(ranks[members])
            held |= members & (ranks >= max(ordered[-max(round(self.share * len(ordered)), 1)], ordered[0] + 1))
        for missing in np.setdiff1d(classes, classes[~held]):
            held &= ranks != ranks[classes == missing].min()  # The fit must see every class.
        if not held.any():
            raise InputError("A fold has too few rows or groups to hold some out. Leave out `early_stopping`.")
        return held
