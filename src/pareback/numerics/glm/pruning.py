"""Find the leading candidates among neighbours, fitting only those that no bound rules out: all, without bounds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.protocol import Cutoff, Need, first_lowest
from pareback.numerics.glm.descent import Hopeless, settle_values
from pareback.numerics.glm.neighbourhood import Fitted, Neighbourhood, TrialPoints

#: Gives the fit of one of some candidates, by its place among them. Only the fits that are asked for are made.
FitOf = Callable[[int], Fitted]


class CandidateBatch(NamedTuple):
    """The neighbours `at`, and the candidate that each neighbour stands for."""

    near: Neighbourhood
    at: IntArray
    candidates: IntArray


class Candidates(Protocol):
    """The candidates, as the pruner sees them."""

    def keys(self, candidates: IntArray, values: FloatArray) -> FloatArray:
        """What they are ranked by, lowest first. It rises with the value."""

    def solved(self, candidates: IntArray, fits: FitOf) -> None:
        """Hear of fits that the pruner made itself."""

    def refit(self, candidate: int) -> tuple[float, FloatArray]:
        """The value, or NaN, and the predictor of a candidate that needs a fit of its own."""

    def tick(self) -> None:
        """Raise if the search's time is up."""


class BoundPruner:
    """Gives each of `count` candidates its value, or a bound that `need` rules out. `tighten` is as for `newton`.

    A value that `settle_values` finds outside the `trusted` range may not be the candidate's least, so it is refitted.
    """

    def __init__(
        self, field: Candidates, count: int, need: Need, scale: float, tighten: float, trusted: tuple[float, float]
    ) -> None:
        self._field, self._tighten, self._trusted = field, tighten, trusted
        self.top, self._scale, self._cutoff = need.top, scale, Cutoff(need, scale)
        #: A lower bound where `pruned`.
        self.values = np.full(count, np.nan)
        self.pruned, self.pending = np.zeros(count, dtype=bool), np.ones(count, dtype=bool)
        #: The best candidate so far, by the tie rule, and its fit.
        self.leader: tuple[int, Fitted] | None = None
        self._keys = np.full(count, np.inf)
        self._above_trusted: list[int] = []

    def run(self, groups: Sequence[CandidateBatch], reach: FloatArray) -> None:
        """Settle some batches. The likeliest leaders are solved first, so that the rest meet a hard cutoff.

        Those are tried by the rough bound, for which `reach` is needed, and then by the close one.
        """
        hopes = [
            (self._field.keys(group.candidates[group.at], group.near.estimate[group.at]), group) for group in groups
        ]
        for keys, group in sorted(hopes, key=lambda pair: float(pair[0].min())):
            ranked, bounded = group.at[keys.argsort()], group.near.parent.model.likelihood.bounded
            leaders = min(self.top, int(np.count_nonzero(keys <= self._cutoff.limit))) if bounded else len(keys)
            for batch in _batches(group, ranked[:leaders]):
                self._solve(group, batch)
            rest = ranked[leaders:]
            if rest.size:
                rest = self._survivors(group, rest, group.near.rough_lower_bounds(reach)[rest])
            for batch in _batches(group, rest):
                if (left := self._survivors(group, batch, group.near.lower_bounds(batch))).size:
                    self._solve(group, left)

    def finish(self) -> None:
        """Fit each candidate that is still pending on its own."""
        if self._above_trusted:
            self.prune(np.array(self._above_trusted), np.full(len(self._above_trusted), self._trusted[1]))
        self.refit(self.pending.nonzero()[0])

    def prune(self, candidates: IntArray, bounds: FloatArray) -> BoolArray:
        """Give up those that their bounds rule out, and say which are left."""
        hopeless: BoolArray = self._hopeless(candidates, bounds) & self.pending[candidates]
        self.give_up(candidates[hopeless], bounds[hopeless])
        return ~hopeless

    def rule_out(self, group: CandidateBatch) -> None:
        """Prune by neighbours whose values are only lower bounds of their candidates'."""

        def prune(at: IntArray, bounds: FloatArray, *_: object) -> None:
            self.prune(group.candidates[at], bounds)

        if group.at.size and (left := self._survivors(group, group.at, group.near.lower_bounds(group.at))).size:
            prune(*settle_values(group.near, left, prune, self._hopeless_in(group)))

    def refit(self, candidates: IntArray) -> None:
        """Give each of these a fit of its own."""
        for place, candidate in enumerate(candidates.tolist()):
            value, predictor = self._field.refit(candidate)
            self.record(candidates[place : place + 1], np.array([value]), [predictor].__getitem__)

    def record(self, candidates: IntArray, values: FloatArray, fits: FitOf) -> None:
        """Take in exact values."""
        self.values[candidates], self.pending[candidates] = values, False
        self._keys[candidates] = keys = self._field.keys(candidates, values)
        self._cutoff.record(keys.tolist())
        first, listed = first_lowest(self._keys, self._scale), candidates.tolist()
        if first is not None and first in listed and self._keys[first] < math.inf:
            self.leader = first, fits(listed.index(first))

    def _hopeless(self, candidates: IntArray, bounds: FloatArray) -> BoolArray:
        return self._field.keys(candidates, bounds) > self._cutoff.limit

    def _hopeless_in(self, group: CandidateBatch) -> Hopeless:
        return lambda at, bounds: self._hopeless(group.candidates[at], bounds)

    def _survivors(self, group: CandidateBatch, at: IntArray, bounds: FloatArray) -> IntArray:
        return at[self.prune(group.candidates[at], bounds)]

    def give_up(self, candidates: IntArray, bounds: FloatArray | float) -> None:
        """Leave these candidates with their bounds."""
        self.values[candidates], self.pruned[candidates], self.pending[candidates] = bounds, True, False

    def _solve(self, group: CandidateBatch, at: IntArray) -> None:
        self._field.tick()
        if group.near.parent.perfect and not (at := self._imperfect(group, at)).size:
            return
        near, likelihood = group.near, group.near.parent.model.likelihood

        def report(some: IntArray, values: FloatArray, trial: TrialPoints, rows: IntArray) -> None:
            if not likelihood.bounded:
                self._above_trusted += group.candidates[some[values >= self._trusted[1]]].tolist()
                sure = (self._trusted[0] < values) & (values < self._trusted[1])
                some, values, rows = some[sure], values[sure], rows[sure]
            self._accept(group.candidates[some], values, lambda place: near.fitted(trial, rows[place], some[place]))

        prunes = likelihood.bounded and self._cutoff.limit < math.inf
        unsolved, bounds = settle_values(near, at, report, self._hopeless_in(group) if prunes else None, self._tighten)
        if unsolved.size:
            candidates, far = group.candidates[unsolved], np.isnan(bounds)
            self.give_up(candidates[~far], bounds[~far])
            self.refit(candidates[far])

    @np.errstate(all="ignore")
    def _imperfect(self, group: CandidateBatch, at: IntArray) -> IntArray:
        """A predictor that gets every row right needs no iterations: scaled up, it takes the value to 0."""
        likelihood, eta = group.near.parent.model.likelihood, group.near.change(group.near.first[at], at)
        eta += group.near.parent.point.eta
        perfect = likelihood.evaluate(1e3 * eta)[0] <= likelihood.resolution
        self._accept(group.candidates[at[perfect]], np.zeros(perfect.sum()), eta[perfect].__getitem__)
        return at[~perfect]

    def _accept(self, candidates: IntArray, values: FloatArray, fits: FitOf) -> None:
        if candidates.size:
            self._field.solved(candidates, fits)
            self.record(candidates, values, fits)


def batch_size(cells: int) -> int:
    """How many vectors of this size to work on together: enough for BLAS, within the cache if that allows."""
    return max((1 << 16) // cells, min(32, (1 << 22) // cells), 1)


def _batches(group: CandidateBatch, at: IntArray) -> list[IntArray]:
    size = batch_size(group.near.parent.point.eta.size)
    return [np.sort(at[start : start + size]) for start in range(0, len(at), size)]
