"""The proven best subset, and that of each size."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray, flipped
from pareback.core.errors import InputError
from pareback.core.protocol import ADD, DROP, EVERY, Direction, State, first_lowest, slack
from pareback.core.trace import Node
from pareback.engine.budget import Stop
from pareback.engine.plan import Choice, make_plan
from pareback.engine.resources import Resources
from pareback.engine.run import Cursor, Run, Search
from pareback.results.result import StopReason
from pareback.searches.exhaustive.best_by_size import Arrays, BestBySize, Bookmark
from pareback.searches.exhaustive.least_squares import cover_least_squares

#: Without a budget, the most subsets to take on: when each has to be scored, when bounds can skip them, and when
#: least squares has one answer to prove by BIC. The lighter penalty of AIC cuts too little to reach as far.
MOST_SCORED, MOST_BOUNDED, MOST_BY_BIC = 2_000_000, 10**25, 10**40
#: Up to so many free units, proving every size is cheap: for least squares, and for other bounds.
FEW_FOR_LEAST_SQUARES, FEW_FOR_BOUNDS = 40, 20


@dataclass
class Exhaustive(Search):
    """Branch and bound where the objective gives a valid bound, and plain enumeration otherwise."""

    name = "exhaustive"

    def resolve(self, run: Run) -> Search:
        self.refuse(run, ("start", "patience", "tol", "lazy"), "covers every subset")
        self.refuse_last(run)
        return self

    def walk(self, run: Run) -> StopReason:
        if run.rules and run.rules.guards_drops:
            raise run.rules.refusal_to_add()
        space, run.proven = run.space, False
        kept = int(space.kept.sum())
        squares = run.evaluator.least_squares() if run.problem.fits_all and not run.rules else None
        least_df = cache(lambda: run.evaluator.least_df() if run.problem.fits_all else None)
        bounded = squares is not None or least_df() is not None
        many = len(space) - kept > (FEW_FOR_LEAST_SQUARES if squares else FEW_FOR_BOUNDS)
        answer_only = bounded and many and _wants_only_the_answer(run)
        high = min(run.plan.high, kept + space.most_affordable(space.kept, space.free))
        best_by_size = BestBySize(run, run.plan.low, high, answer_only)
        count = _count(len(space) - kept, best_by_size.low - kept, best_by_size.high - kept)
        if not (squares and answer_only and run.criterion.name in ("bic", "ebic") and count <= MOST_BY_BIC):
            _refuse_if_hopeless(run, count, bounded)
        run.sweep = best_by_size.nodes, count
        # Bounds come from larger subsets. Without them, adding meets no subset that breaks the hierarchy.
        upward = (
            best_by_size.high - kept < len(space) - best_by_size.low
            or not run.problem.fits_all
            or space.requires.size > 0
        )
        direction, last = (ADD, best_by_size.high) if upward and not bounded else (DROP, best_by_size.low)
        root = run.begin(run.plan.origin(direction))
        try:
            best_by_size.offer(root.state, root.node.mask)
            if root.node.size != last and not (squares and cover_least_squares(run, best_by_size, squares)):
                TreeSearch(run, best_by_size, direction, least_df()).cover(root)
            run.proven = not (run.failures and best_by_size.nodes.keys() <= {root.node.size} and count > 2)
        finally:
            best_by_size.publish()
        if answer_only and run.proven:
            run.prove = partial(_best_of_size, run)
        return StopReason.COMPLETED if run.proven else StopReason.FAILED


def _wants_only_the_answer(run: Run) -> bool:
    """Whether the criterion itself picks the size, so that no other size's best subset bears on the answer."""
    by_itself = run.plan.choice == Choice("best", run.criterion)
    return by_itself and run.criterion.stops_at_once and not run.plan.sized


def _best_of_size(first: Run, size: int) -> Node:
    """Search again for one size, with the same constraints and budgets."""
    options = replace(first.options, size=size, checkpoint=None, callback=None, progress=False)
    with Resources(options) as resources:
        run = Run(first.problem, make_plan(first.problem, options), resources)
        try:
            Exhaustive().walk(run)
        except Stop as stop:
            raise InputError(f"`{stop.reason}` ran out before the best subset of size {size} was proven.") from None
    if abs(run.trace.nodes[0].loss - first.trace.nodes[0].loss) > slack(run.trace.nodes[0].loss, run.criterion.scale):
        raise InputError(f"The data have changed since the search. Search again with size={size}.")
    if not (run.proven and size in run.trace.best and run.trace.best[size].admissible):
        raise InputError(f"No subset of size {size} is allowed and has a score.")
    return run.trace.best[size]


def _count(units: int, low: int, high: int) -> int:
    """Count the subsets with these sizes. The count stops once it is far beyond any search."""
    count = 0
    for size in range(low, high + 1):
        if (count := count + math.comb(units, size)) > 10**300:
            break
    return count


def _refuse_if_hopeless(run: Run, count: int, bounded: bool) -> None:
    options = run.options
    if options.max_evaluations is not None or options.max_seconds is not None:
        return
    if count <= (MOST_BOUNDED if bounded and not run.rules else MOST_SCORED):
        return
    if run.rules:
        because = "and `max_vif` or `signs` can leave the bounds nothing to beat"
    elif not run.problem.fits_all:
        because = "with no bound to skip any, since the model with every feature cannot be fitted"
    else:
        because = "too many even with bounds to skip most" if bounded else "and this objective has no bound to skip any"
    amount = f"{count:,}" if count < 10**15 else f"over 10^{int(math.log10(count))}"
    raise InputError(
        f"The exhaustive search would have to cover {amount} subsets, {because}. "
        "Narrow `size`, use method='swap', or give `max_seconds` or `max_evaluations` for an answer without proof."
    )


class Subtree(NamedTuple):
    """The subsets that differ from `mask` in one or more of the `movable` units."""

    mask: BoolArray
    movable: BoolArray
    #: The state one move before `mask`, and the unit to move. Without them, the state is made afresh.
    parent: State | None = None
    unit: int = -1


class TreeSearch:
    """Covers the subsets through any evaluator's states: by branch and bound where they give floors.

    Each child moves one unit and pins those before it, so every subset is met once, in a scan of its parent.
    """

    def __init__(self, run: Run, best_by_size: BestBySize, direction: Direction, least_df: FloatArray | None) -> None:
        self._run, self._best_by_size, self._direction, self._least_df = run, best_by_size, direction, least_df
        self._space = run.space

    def cover(self, root: Cursor) -> None:
        run, bookmark = self._run, Bookmark(self._run, self._best_by_size, f"tree by {self._direction}")
        if (saved := bookmark.resume()) is not None:
            for mask in saved[0]:
                self._best_by_size.offer(run.evaluator.start(mask), mask, quietly=True)
            waiting = [Subtree(*pair) for pair in zip(saved[1], saved[2], strict=True)]
        else:
            options = run.options
            if self._least_df is not None or options.max_evaluations is not None or options.max_seconds is not None:
                self._seed(root)
            waiting = [Subtree(root.node.mask, self._space.free)]

        def progress() -> Arrays:
            leaders = [node.mask for node in self._best_by_size.nodes.values()]
            lists = leaders, [each.mask for each in waiting], [each.movable for each in waiting]
            return [np.array(masks, dtype=bool) for masks in lists]

        try:
            while waiting:
                bookmark.save(progress)
                waiting[-1:] = self._branch(waiting[-1])
        finally:
            bookmark.save(progress, now=True)

    def _seed(self, root: Cursor) -> None:
        """Plain selection gives the bounds something to beat, and a run that is cut short something to show."""
        cursor, last = root, self._best_by_size.low if self._direction is DROP else self._best_by_size.high
        while cursor.node.size != last and (move := self._run.best_move(cursor, self._direction)):
            cursor = self._run.peek(cursor, move)
            self._best_by_size.offer(cursor.state, cursor.node.mask)
        root.node.scans.clear()

    def _branch(self, subtree: Subtree) -> list[Subtree]:
        """Offer the subsets one move from a subtree's root, and return its children, the first to search last."""
        self._run.budget.tick()
        mask, movable = subtree.mask, subtree.movable
        if (state := self._state_if_promising(subtree)) is None:
            return []
        units, size = movable.nonzero()[0], int(np.count_nonzero(mask))
        # The child at each place reaches one size fewer than the one before it.
        gap = size - self._best_by_size.high if self._direction is DROP else self._best_by_size.low - size
        places = min(len(units), len(units) + 1 - gap)
        scanned = units if self._least_df is not None else self._allowed(mask, units[:places])
        if not len(scanned):
            return []
        cursor = Cursor(state, Node(mask, size, state.loss, math.nan, state.loss, True))
        scan_record = self._run.price(cursor, self._direction, scanned, EVERY)
        losses, size = scan_record.ranking(), cursor.node.size_after(self._direction)
        self._offer(cursor, scanned, np.where(losses <= self._best_by_size.losing[size], losses, math.nan))
        if size == (self._best_by_size.low if self._direction is DROP else self._best_by_size.high):
            return []
        if self._least_df is not None:
            units = units[np.argsort(-losses, kind="stable")]
        barred = set() if scan_record.scan.status is None else set(scanned[scan_record.scan.status != 0].tolist())
        children, live = [], set(scanned.tolist()) - barred
        for unit in units[: min(places, len(units) - 1)].tolist():
            movable = flipped(movable, unit)
            if unit in live:
                children.append(Subtree(flipped(mask, unit), movable, state, unit))
        return children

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
        if not self._best_by_size.low <= cursor.node.size_after(self._direction) <= self._best_by_size.high:
            return
        while (best := first_lowest(losses, self._run.criterion.scale)) is not None:
            mask = flipped(cursor.node.mask, units[best])
            if self._best_by_size.wants(mask, losses[best]):
                self._best_by_size.offer(cursor.state.after(self._direction, int(units[best])), mask)
            losses[best] = math.nan

    def _state_if_promising(self, subtree: Subtree) -> State | None:
        """The state of a subtree's root, or None if the constraints or the floors rule out all its subsets."""
        mask, optional, parent, unit = subtree
        fixed, count = mask & ~optional, int(np.count_nonzero(optional))
        least = int(np.count_nonzero(fixed))
        first = max(least, self._best_by_size.low)
        last = min(least + count - (self._direction is DROP), self._best_by_size.high)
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
        if parent is not None and not self._best_by_size.could_lead(fixed, optional, first, parent.floor(df)):
            return None
        state = self._run.evaluator.start(mask) if parent is None else parent.after(self._direction, unit)
        floors = np.nan_to_num(state.floor(df), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        return state if self._best_by_size.could_lead(fixed, optional, first, floors) else None
