"""Covering the subsets of a least-squares problem without its states: by one table, or by the compiled kernel."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.protocol import LeastSquares
from pareback.engine.budget import Stop
from pareback.engine.run import Run
from pareback.numerics.best_subsets.table import every_subset
from pareback.numerics.best_subsets.tree import FIXED, FREE, OUT, Factored, Leaders, Stack, Statuses, key_above, plant
from pareback.results.result import StopReason
from pareback.searches.exhaustive.best_by_size import Arrays, Bookmark
from pareback.searches.exhaustive.collector import Collector, Shortlist

#: The most numbers in the table of every subset, and in one thread's stack.
_TABLE_CELLS, _STACK_CELLS = 1 << 18, 1 << 26
#: A round's subtrees are split into this many parts, or *hands*, so that the number of threads changes no result.
_HANDS = 8
#: A hand prices few subsets at first, so that leaders are shared often, and at most hundredths of a second's worth.
_FIRST_QUOTA, _MOST_WORK = 6_000, 3e8


def cover_least_squares(run: Run, collector: Collector, problem: LeastSquares) -> bool:
    """Cover the subsets and return True, or do nothing and return False if the kernel would take too much memory."""
    space = run.space
    widths = [len(columns) for columns, free in zip(problem.columns, space.free, strict=True) if free]
    units, width = len(widths), sum(widths)
    if 2**units * (width + 1) <= _TABLE_CELLS and 2**units - 1 <= run.budget.left:
        run.budget.spend(2**units - 1)
        collector.offer_every(*every_subset(problem, space.kept))
        return True
    if 2 * units * width**2 > _STACK_CELLS:
        return False
    subtrees = [np.where(space.kept, FIXED, FREE).astype(np.int8)]
    while subtrees:
        run.budget.tick()
        status = subtrees.pop()
        factored = Factored.of(problem, status) if FREE in status else None
        if factored and (unit := factored.troublemaker()) is not None:
            subtrees += _split(run, collector, status, unit)
        elif factored:
            search = _KernelListing if isinstance(collector, Shortlist) else _KernelSearch
            search(run, collector, problem, factored).cover()
    return True


def _split(run: Run, collector: Collector, status: Statuses, unit: int) -> list[Statuses]:
    """The subtrees with a unit and without it. The largest subset of the second is new, so it is offered."""
    space, alone = run.space, np.arange(len(status)) == unit
    with_it, without = np.where(space.closure(alone), FIXED, status), np.where(space.dependents(alone), OUT, status)
    run.budget.spend(1)
    collector.offer(run.evaluator.start(without != OUT), without != OUT)
    return [each.astype(np.int8) for each in (without, with_it)]


class _Standing(NamedTuple):
    """How the search, or one hand of it, stands. It is replaced whole, so Ctrl-C cannot catch it half made."""

    leaders: Leaders
    #: The subtrees that are left, the next one last.
    waiting: Statuses
    spent: int = 0


class _KernelSearch:
    """The kernel runs for a quota of subsets at a time. Between rounds, budgets and Ctrl-C are heard."""

    lists = False

    def __init__(self, run: Run, collector: Collector, problem: LeastSquares, factored: Factored) -> None:
        self._run, self._collector, self._problem, self._factored = run, collector, problem, factored
        sizes = collector.low, collector.high
        self._tree = plant(problem, factored, run.space, *sizes, collector.answer_only, self.lists)
        self._units = len(self._tree.shrink)
        self._standing = _Standing(Leaders.empty(self._units), np.full((1, self._units), FREE, dtype=np.int8))
        self._thread = threading.local()

    def cover(self) -> None:
        budget, bookmark = self._run.budget, Bookmark(self._run, self._collector, "kernel", self._factored.status)
        if (saved := bookmark.resume()) is not None:
            self._standing = _Standing(Leaders(*saved[1:]), saved[0])
        else:
            seed = self._play(self._standing.waiting, int(min(budget.left, self._units**2)), greedy=True)
            self._take([seed._replace(waiting=self._standing.waiting)])
        threads = _threads(self._run.options.n_jobs)
        try:
            with ThreadPoolExecutor(threads, "pareback exhaustive") as pool:
                while len(self._standing.waiting):
                    budget.tick()
                    self._round(pool if threads > 1 else None)
                    self._run.standing = self._run.standing or partial(self._reading, self._standing.waiting)
                    bookmark.save(self._progress)
                    if self._run.options.callback is not None:
                        self._show()
        finally:
            self._run.standing = None
            bookmark.save(self._progress, now=True)
            self._show(quietly=True)

    def _round(self, pool: ThreadPoolExecutor | None) -> None:
        budget, waiting = self._run.budget, self._standing.waiting
        most = int(_MOST_WORK * self._units / len(self._tree.rows) ** 3)
        quota = max(min(_FIRST_QUOTA + budget.spent // _HANDS, most), self._units)
        count = int(max(min(_HANDS, len(waiting), budget.left / quota), 1))
        play = partial(self._play, quota=int(min(quota, budget.left)))
        deals = [waiting[first::count] for first in range(count)]
        hands = list(pool.map(play, deals) if pool and count > 1 else map(play, deals))
        if not any(hand.spent for hand in hands):
            raise Stop(StopReason.MAX_EVALUATIONS)
        self._take(hands)

    def _play(self, subtrees: Statuses, quota: int, greedy: bool = False) -> _Standing:
        from pareback.numerics.best_subsets.kernel import explore

        if not hasattr(self._thread, "stack"):
            self._thread.stack = Stack.for_tree(self._tree)
        leaders, room = self._leaders_for(quota), np.empty((len(subtrees) + self._units**2, self._units), np.int8)
        room[: len(subtrees)] = subtrees
        unbegun, left, spent = explore(self._tree, self._thread.stack, leaders, room, len(subtrees), quota, greedy)
        return _Standing(leaders, np.concatenate((room[:unbegun], room[unbegun : unbegun + left][::-1])), spent)

    def _leaders_for(self, quota: int) -> Leaders:
        """What a hand starts from, and writes to."""
        return self._standing.leaders.copy()

    def _take(self, hands: list[_Standing]) -> None:
        for hand in hands[1:]:
            hands[0].leaders.merge(hand.leaders)
        self._standing = _Standing(hands[0].leaders, np.concatenate([hand.waiting for hand in hands]))
        self._run.budget.spent += sum(hand.spent for hand in hands)

    def _reading(self, hard: Statuses) -> tuple[float, float]:
        """For `Run.standing`, on the progress bar's thread.

        Clear signals rule out nearly all the subsets at once. So progress is a share of those in the `hard` subtrees,
        which outlasted the first round, and then it rises about evenly with the time.
        """
        leaders, waiting, _ = self._standing
        left, total = (self._subsets[(each == FREE).sum(1), (each == FIXED).sum(1)].sum() for each in (waiting, hard))
        losses = self._losses(leaders, (leaders.key < np.inf).nonzero()[0])
        return float(losses.min(initial=np.inf)), float(1 - left / max(total, 1))

    @cached_property
    def _subsets(self) -> FloatArray:
        """How many subsets of the sizes wanted a subtree holds, by its numbers of free and of fixed units."""
        counts = np.arange(self._units + 1)
        ways, sizes = [[math.comb(free, joining) for joining in counts] for free in counts], counts + counts[:, None]
        return np.asarray(np.array(ways, dtype=float) @ ((self._tree.low <= sizes) & (sizes <= self._tree.high)))

    def _losses(self, leaders: Leaders, found: IntArray) -> FloatArray:
        ranks = (leaders.rank[found] + self._factored.kept_rank).astype(np.float64)
        return self._problem.loss(self._factored.total * leaders.rss[found], ranks)

    def _show(self, quietly: bool = False) -> None:
        self._offer(self._standing.leaders, quietly)

    def _offer(self, leaders: Leaders, quietly: bool) -> None:
        factored, found = self._factored, (leaders.key < np.inf).nonzero()[0][::-1]
        masks = np.tile(factored.status == FIXED, (len(found), 1))
        masks[:, factored.status == FREE] = leaders.members[found]
        self._collector.offer_scored(masks, self._losses(leaders, found), quietly)

    def _progress(self) -> Arrays:
        return [self._standing.waiting, *self._standing.leaders]


class _KernelListing(_KernelSearch):
    """The leader of every size is a fixed ceiling, and the kernel lists whatever beats it."""

    lists = True
    _collector: Shortlist
    #: The collector's ceiling when it was last read, and its key.
    _ceiling = math.nan, math.nan

    def _leaders_for(self, quota: int) -> Leaders:
        if (ceiling := self._collector.ceiling) != self._ceiling[0]:
            self._ceiling = ceiling, key_above(self._problem, self._factored, ceiling)
        leaders = Leaders.empty(self._units, spare=quota)
        leaders.key[: self._units + 1] = self._ceiling[1]
        return leaders

    def _take(self, hands: list[_Standing]) -> None:
        for hand in hands:
            hand.leaders.key[: self._units + 1] = np.inf  # These are no subsets.
            self._offer(hand.leaders, quietly=True)
        super()._take([hand._replace(leaders=Leaders.empty(self._units)) for hand in hands])


def _threads(n_jobs: int | None) -> int:
    """The number of threads. `n_jobs` counts as in joblib, but the default is all cores, as threads start at once."""
    wanted = n_jobs if n_jobs is not None and n_jobs > 0 else (os.cpu_count() or 1) + 1 + (n_jobs or -1)
    return min(max(wanted, 1), _HANDS)
