"""The limits on one search: how many subsets it may consider, how long it may take, and how far it goes for no gain."""

import math
import time

from pareback.core.protocol import DROP, beats, slack
from pareback.core.trace import Move, Node
from pareback.engine.parallel.workers import Overdue, overdue_at
from pareback.engine.plan import Options, Plan
from pareback.engine.problem import Criterion
from pareback.results.result import StopReason


class Stop(BaseException):
    """Unwinds a search. It is no `Exception`, so that it is never taken for a candidate's failure."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Budget:
    """Enforces `max_evaluations` and `max_seconds`. Its clock starts when it is made."""

    def __init__(self, options: Options) -> None:
        #: How many subsets have been considered.
        self.spent = 0
        self._most = math.inf if options.max_evaluations is None else options.max_evaluations
        self._deadline = time.monotonic() + (math.inf if options.max_seconds is None else options.max_seconds)
        self._overdue_at = overdue_at.get()

    @property
    def left(self) -> float:
        return self._most - self.spent

    def spend(self, count: int) -> None:
        """Count candidates that are about to be considered, or stop if the budget does not cover them all."""
        if count > self.left:
            raise Stop(StopReason.MAX_EVALUATIONS)
        self.tick()
        self.spent += count

    def tick(self) -> None:
        """Call between the pieces of any long work. Stops the search when its time is up, once it has a score."""
        if (now := time.monotonic()) > self._deadline and self.spent:
            raise Stop(StopReason.MAX_SECONDS)
        if now > self._overdue_at:
            raise Overdue

    def stop_clock(self) -> None:
        """Call when the search has ended, since its result may score more subsets at any later time."""
        self._deadline = self._overdue_at = math.inf


class StoppingRule:
    """Says when one walk should end. It judges moves by p-value where the criterion is a test, and else by loss."""

    def __init__(self, plan: Plan, criterion: Criterion, nodes: list[Node], plain: bool) -> None:
        self._criterion, self._plan, options = criterion, plan, plan.options
        self._nodes, self._read = nodes, len(nodes)
        # Where a test picks the answer, it does so within a range of sizes too.
        by_test = criterion.alpha is not None and plan.choice.rule == "last"
        stops_at_once = plain and criterion.stops_at_once and (by_test or not plan.sized)
        self._tol = options.tol or 0.0
        default = 0 if stops_at_once or options.tol is not None else math.inf
        self._patience = default if options.patience is None else options.patience
        #: The loss that a move must beat, and how many moves in a row have not.
        self._reference, self._idle = math.nan, 0

    def helps(self, move: Move) -> bool:
        """Whether the move passes its test, or beats the best loss so far by `tol`."""
        dropping = move.scan_record.direction is DROP
        if self._criterion.alpha is not None and (log_p := move.log_p) is not None:
            enter, leave = self._criterion.alpha
            return log_p > math.log(leave) if dropping else log_p < math.log(enter)
        if math.isnan(self._reference):
            return True
        gain = 0.0 if move.loss == self._reference else self._reference - move.loss
        rounding = slack(self._reference, self._criterion.scale)
        # A tied drop helps and a tied add does not.
        return gain >= self._tol - rounding and (dropping or self._tol < 0 or gain > rounding)

    def permits(self, node: Node, move: Move) -> bool:
        """Whether to make `move` from `node`. Each call counts towards `patience`.

        A search is never stopped on a subset that cannot be the answer.
        """
        if self._patience == math.inf or not self._plan.eligible(node):
            return True
        self._catch_up()
        if self._plan.options.tol_from_last:
            self._reference = node.loss
        self._idle = 0 if self.helps(move) else self._idle + 1
        return self._idle <= self._patience

    def _catch_up(self) -> None:
        """Take in the subsets met since the last verdict. A step back that helped renews the patience."""
        by_loss, scale = self._criterion.alpha is None, self._criterion.scale
        for node in filter(self._plan.eligible, self._nodes[self._read :]):
            if self._idle and by_loss and beats(node.loss + max(self._tol, 0.0), self._reference, scale):
                self._idle = 0
            if not node.loss >= self._reference:
                self._reference = node.loss
        self._read = len(self._nodes)
