"""Covering the subsets through the states of any evaluator."""

import math
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray, flipped
from pareback.core.protocol import DROP, EVERY, Direction, State, first_lowest
from pareback.core.trace import Node
from pareback.engine.run import Cursor, Run
from pareback.searches.exhaustive import batches
from pareback.searches.exhaustive.best_by_size import Arrays, Bookmark
from pareback.searches.exhaustive.collector import Collector

#: The criteria that add to -2 log L a penalty which is convex in the degrees of freedom.
_CONVEX_PENALTIES = ("aic", "aicc", "bic")


class Subtree(NamedTuple):
    """The subsets that differ from `mask` in one or more of the `movable` units."""

    mask: BoolArray
    movable: BoolArray
    #: The state one move before `mask`, and the unit to move. Without them, the state is made afresh.
    parent: State | None = None
    unit: int = -1
    #: The least by which that move raises the parent's floors.
    rise: float = 0.0


class TreeSearch:
    """Covers the subsets through any evaluator's states: by branch and bound where they give floors.

    Each child moves one unit and pins those before it, so every subset is met once, in a scan of its parent.
    Working `in_batches` is quicker, but goes by the collector's one ceiling, and leaves nothing to bookmark.
    """

    def __init__(
        self, run: Run, collector: Collector, direction: Direction, least_df: FloatArray | None, in_batches: bool
    ) -> None:
        self._run, self._collector, self._direction, self._least_df = run, collector, direction, least_df
        self._space, self._in_batches = run.space, in_batches

    def cover(self, root: Cursor) -> None:
        run, bookmark = self._run, Bookmark(self._run, self._collector, f"tree by {self._direction}")
        if (saved := bookmark.resume()) is not None:
            for mask in saved[0]:
                self._collector.offer(run.evaluator.start(mask), mask, quietly=True)
            waiting = [Subtree(*pair) for pair in zip(saved[1], saved[2], strict=True)]
        else:
            options = run.options
            if self._least_df is not None or options.max_evaluations is not None or options.max_seconds is not None:
                self._seed(root)
            waiting = [Subtree(root.node.mask, self._space.free)]

        def progress() -> Arrays:
            lists = self._collector.masks(), [each.mask for each in waiting], [each.movable for each in waiting]
            return [np.array(masks, dtype=bool) for masks in lists]

        try:
            while waiting:
                bookmark.save(progress)
                waiting[-1:] = self._branch(waiting[-1])
        finally:
            bookmark.save(progress, now=True)

    def _seed(self, root: Cursor) -> None:
        """Plain selection gives the bounds something to beat, and a run that is cut short something to show."""
        cursor, last = root, self._collector.low if self._direction is DROP else self._collector.high
        while cursor.node.size != last and (move := self._run.best_move(cursor, self._direction)):
            cursor = self._run.peek(cursor, move)
            self._collector.offer(cursor.state, cursor.node.mask)
        root.node.scans.clear()

    def _branch(self, subtree: Subtree) -> list[Subtree]:
        """Offer the subsets one move from a subtree's root, and return its children, the first to search last."""
        self._run.budget.tick()
        mask, movable = subtree.mask, subtree.movable
        if (state := self._state_if_promising(subtree)) is None:
            return []
        units, size = movable.nonzero()[0], int(np.count_nonzero(mask))
        # The child at each place reaches one size fewer than the one before it.
        gap = size - self._collector.high if self._direction is DROP else self._collector.low - size
        places = min(len(units), len(units) + 1 - gap)
        scanned = units if self._least_df is not None else self._allowed(mask, units[:places])
        if not len(scanned):
            return []
        cursor = Cursor(state, Node(mask, size, state.loss, math.nan, state.loss, True))
        scan_record = self._run.price(cursor, self._direction, scanned, EVERY)
        losses, size = scan_record.ranking(), cursor.node.size_after(self._direction)
        self._offer(cursor, scanned, np.where(losses <= self._collector.losing[size], losses, math.nan))
        if size == (self._collector.low if self._direction is DROP else self._collector.high):
            return []
        rises = self._rises(cursor, scanned, losses)
        if self._least_df is not None:
            # The floors are lowest where a unit that explains much may still leave, so those are settled first. By its
            # loss, a useless category of many levels would come last, and weaken every floor.
            units = units[np.argsort(-(np.array(list(rises.values())) if rises else losses), kind="stable")]
            if self._in_batches and rises and len(units) <= batches.MOST_UNITS and (parts := state.parts()):
                ordered = {unit: rises[unit] for unit in units.tolist()}
                batches.cover_in_batches(self._run, self._collector, cursor, parts, self._least_df, ordered)
                return []
        barred = set() if scan_record.scan.status is None else set(scanned[scan_record.scan.status != 0].tolist())
        children, live = [], set(scanned.tolist()) - barred
        for unit in units[: min(places, len(units) - 1)].tolist():
            movable = flipped(movable, unit)
            if unit in live:
                children.append(Subtree(flipped(mask, unit), movable, state, unit, rises.get(unit, 0.0)))
        return children

    def _rises(self, cursor: Cursor, units: IntArray, losses: FloatArray) -> dict[int, float]:
        """The least that each drop adds to -2 log L, which can rule out its subtree before its model is fitted.

        That is its change of loss, plus the penalty that it saves. The model has no fewer degrees of freedom than
        `least_df` counts, and the drop takes no fewer, so a convex penalty falls by at least what the floors do.
        """
        if self._least_df is None or self._run.criterion.name not in _CONVEX_PENALTIES:
            return {}
        floors = cursor.state.floor(self._least_df @ cursor.node.mask - np.append(0.0, self._least_df[units]))
        with np.errstate(invalid="ignore"):
            rises = losses - cursor.state.loss + floors[0] - floors[1:]
        return dict(zip(units.tolist(), np.where(np.isfinite(rises), rises.clip(min=0), 0).tolist(), strict=True))

    def _allowed(self, mask: BoolArray, units: IntArray) -> IntArray:
        """Those of the first movable units whose move leads to any allowed subset."""
        if not self._space.constrained or self._direction is DROP:
            return units
        space, settled = self._space, np.zeros(len(mask), dtype=bool)
        above, below = space.requires.T
        # A unit that is passed over stays out, so whatever requires it does too.
        settled[above[~mask[below] & (below < above)]] = True
        return units[~settled[units] & space.within_means(mask)[units]]

    def _offer(self, cursor: Cursor, units: IntArray, losses: FloatArray) -> None:
        if not self._collector.low <= cursor.node.size_after(self._direction) <= self._collector.high:
            return
        if not self._collector.needs_states:
            scored = (losses == losses).nonzero()[0]
            masks = cursor.node.mask ^ (units[scored, None] == np.arange(len(self._space)))
            self._collector.offer_scored(masks, losses[scored])
            return
        while (best := first_lowest(losses, self._run.criterion.scale)) is not None:
            mask = flipped(cursor.node.mask, units[best])
            if self._collector.wants(mask, losses[best]):
                self._collector.offer(cursor.state.after(self._direction, int(units[best])), mask)
            losses[best] = math.nan

    def _state_if_promising(self, subtree: Subtree) -> State | None:
        """The state of a subtree's root, or None if the constraints or the floors rule out all its subsets."""
        mask, optional, parent, unit, rise = subtree
        fixed, count = mask & ~optional, int(np.count_nonzero(optional))
        least = int(np.count_nonzero(fixed))
        first = max(least, self._collector.low)
        last = min(least + count - (self._direction is DROP), self._collector.high)
        if self._space.constrained:
            last = min(last, least + self._space.most_affordable(fixed, optional))
            if (self._space.closure(fixed) & ~mask & ~optional).any():
                return None
        if first > last:
            return None
        if self._least_df is None:
            return self._run.evaluator.start(mask) if parent is None else parent.after(self._direction, unit)
        added = np.concatenate(([0.0], np.sort(self._least_df[optional]).cumsum()))
        df = self._least_df @ fixed + added[first - least : last - least + 1]
        if parent is not None and not self._collector.could_want(fixed, optional, first, parent.floor(df) + rise):
            return None
        state = self._run.evaluator.start(mask) if parent is None else parent.after(self._direction, unit)
        floors = np.nan_to_num(state.floor(df), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        return state if self._collector.could_want(fixed, optional, first, floors) else None
