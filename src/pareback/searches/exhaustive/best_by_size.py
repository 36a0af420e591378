"""The best subset so far of each size, under a tie rule that does not depend on the order of the search."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, FloatArray, IntArray, pack, unpack
from pareback.core.protocol import BEST, Cutoff, State, slack
from pareback.core.provenance import fingerprint
from pareback.core.trace import Node
from pareback.engine.run import Run
from pareback.results.steps import CandidateScores, Step
from pareback.searches.exhaustive.collector import Collector

#: The most subsets that are listed as tied with a leader.
MOST_TIES = 20
#: Seconds between a bookmark's entries.
INTERVAL = 5.0

Arrays = list[NDArray[Any]]


class BestBySize(Collector):
    """Of tied subsets, the best is the one that has the first unit in which they differ."""

    def __init__(self, run: Run, answer_only: bool) -> None:
        super().__init__(run)
        self.answer_only, self._cutoff = answer_only, Cutoff(BEST, run.criterion.scale)
        self.nodes: dict[int, Node] = {}
        #: By size: a lower loss leads, whatever the tie rule says.
        self._winning = self.losing.copy()

    @property
    def ceiling(self) -> float:
        return min(super().ceiling, self._cutoff.limit)

    @property
    def needs_states(self) -> bool:
        return True

    def could_want(self, fixed: BoolArray, optional: BoolArray, first: int, floors: FloatArray) -> bool:
        ceilings = np.minimum(self.losing[first : first + len(floors)], self._cutoff.limit)
        for size in (first + (floors <= ceilings).nonzero()[0]).tolist():
            if floors[size - first] < self._winning[size] or size not in self.nodes:
                return True
            earliest = fixed | (optional & (optional.cumsum() <= size - np.count_nonzero(fixed)))
            if earliest.tobytes() > self.nodes[size].mask.tobytes():
                return True
        return False

    def wants(self, mask: BoolArray, loss: float) -> bool:
        """Whether a subset would lead, or be listed as a tie, if the rules admit it."""
        size = int(np.count_nonzero(mask))
        if not super().wants(mask, loss):
            return False
        if loss < self._winning[size] or (leader := self.nodes.get(size)) is None:
            return True
        if mask.tobytes() >= leader.mask.tobytes():
            return mask.tobytes() > leader.mask.tobytes()
        return len(leader.ties) < MOST_TIES or mask.tobytes() > leader.ties[-1].tobytes()

    def offer(self, state: State, mask: BoolArray, quietly: bool = False) -> None:
        if self.wants(mask, state.loss):
            node = self._run.node_for(state, mask, int(np.count_nonzero(mask)))
            if node.admissible:
                self._seat(node, quietly)

    def offer_scored(self, masks: BoolArray, losses: FloatArray, quietly: bool = False) -> None:
        run = self._run
        for mask, size, loss in zip(masks, masks.sum(axis=1).tolist(), losses.tolist(), strict=True):
            if not self.wants(mask, loss):
                continue
            if run.plan.choice.criterion is run.criterion:
                self._seat(Node(mask, size, loss, math.nan, loss, admissible=True), quietly)
            else:
                self._seat(run.node_for(run.evaluator.start(mask), mask, size), quietly)

    def offer_every(self, masks: BoolArray, losses: FloatArray) -> None:
        sizes = np.where(self._run.space.allows(masks), masks.sum(axis=1), -1)
        rivals = [(sizes == size).nonzero()[0] for size in range(self.high, self.low - 1, -1)]
        best = np.concatenate([each[_tied_lowest(losses[each], self._run.criterion.scale)] for each in rivals])
        self.offer_scored(masks[best], losses[best])

    def masks(self) -> list[BoolArray]:
        return [node.mask for node in self.nodes.values()]

    def publish(self) -> None:
        """Enter the leaders in the trace, where a tie can no longer displace one. A proof covers all that it enters."""
        trace = self._run.trace
        for size, node in sorted(self.nodes.items()):
            if size != trace.nodes[0].size and not (self._run.proven and node.loss > self._cutoff.limit):
                trace.record(node)

    def _seat(self, node: Node, quietly: bool) -> None:
        former = self.nodes.get(node.size, self._run.trace.nodes[0])
        if node.size in self.nodes and node.loss >= self._winning[node.size]:
            tied = {mask.tobytes(): mask for mask in (node.mask, former.mask, *former.ties)}
            first, *ties = (tied[key] for key in sorted(tied, reverse=True)[: MOST_TIES + 1])
            node.ties = former.ties = ties
            if first is former.mask:
                return
        rounding = slack(node.loss, self._run.criterion.scale)
        self.nodes[node.size] = node
        self._winning[node.size], self.losing[node.size] = node.loss - rounding, node.loss + rounding
        if self.answer_only:
            self._cutoff.record([node.loss])
        if not quietly and self._run.options.callback is not None and (node.mask != former.mask).any():
            self._announce(node, former)

    def _announce(self, node: Node, former: Node) -> None:
        """The search makes no steps, so the callback sees each new leader as a step from the one before."""
        gone, names = former.mask & ~node.mask, self._run.space.units.names
        survey = CandidateScores("drop" if gone.any() else "add")
        feature = names[int(gone.argmax() if gone.any() else (node.mask & ~former.mask).argmax())]
        reason = "the best subset of its size so far"
        self._run.announce(Step(survey.action, feature, self._run.score(node), node.size, None, reason, survey))


def _tied_lowest(losses: FloatArray, scale: float) -> IntArray:
    lowest = float(losses.min(initial=np.inf))
    return (losses <= lowest + slack(lowest, scale)).nonzero()[0][: MOST_TIES + 1]


class Bookmark:
    """Journals how far the search has come: its leaders, and the subtrees that are left."""

    def __init__(self, run: Run, collector: Collector, *strategy: object) -> None:
        plan, space, self._budget = run.plan, run.space, run.budget
        # Where every fit is journaled no bookmark is needed, and replaying the fits also brings back failures.
        self._journal = None if run.is_generic else run.journal
        self._due = time.monotonic() + INTERVAL
        if self._journal is not None:
            # What was skipped for the answer alone may hold the best subset of another size.
            strategy += ("answer only",) * collector.answer_only
            self._key = fingerprint(
                *strategy, space.units.of_feature, space.kept, space.costs, space.max_cost, plan.low, plan.high
            )

    def resume(self) -> Arrays | None:
        """What was last saved, if the budget covers the work that it stands for."""
        if self._journal is None or not (entry := self._journal.read("subtrees", self._key)):
            return None
        if entry["evaluations"] - self._budget.spent > self._budget.left:
            self._journal = None  # so that this shorter run does not replace it
            return None
        self._budget.spent = entry["evaluations"]
        return [unpack(text, dtype).reshape(shape) for text, dtype, shape in entry["arrays"]]

    def save(self, arrays: Callable[[], Arrays], now: bool = False) -> None:
        """Journal the arrays, if an entry is due or is wanted `now`. Call it only between whole pieces of work."""
        if self._journal is None or not (now or time.monotonic() > self._due):
            return
        packed = [(pack(array.ravel(), array.dtype), array.dtype.str, array.shape) for array in arrays()]
        self._journal.write("subtrees", self._key, {"evaluations": self._budget.spent, "arrays": packed})
        self._due = time.monotonic() + INTERVAL
