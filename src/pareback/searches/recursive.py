"""Backward elimination in rounds, which refits few subsets and estimates the rest.

The evaluator tells which features are noise or near-copies. `_drop_needless` removes them, and checks by refitting that
little was lost. What is left is the default answer. Where fewer are wanted, the walk goes on by the estimates of what
each drop would cost: `_drop_many` removes the tail of that ranking, and `_drop_one` refits a short list.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Protocol, cast, runtime_checkable

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import InputError, real_number, whole_number
from pareback.core.protocol import (
    DROP,
    EVERY,
    DropEstimates,
    EstimatingEvaluator,
    Needless,
    Scan,
    Status,
    first_lowest,
    slack,
)
from pareback.core.trace import Move, Node, ScanRecord
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.engine.refit.evaluator import RefitEvaluator
from pareback.engine.run import Cursor, Run, Search
from pareback.results.result import StopReason
from pareback.searches.greedy import arrival

#: Past the default answer, a round drops the features that together hold this share of the estimated loss, and
#: at least this share of them.
_NEGLIGIBLE, _LEAST_STEP = 0.03, 1 / 8
#: From this size down to a `size` that was asked for, any feature that matters leaves alone.
_NEAR_THE_END = 20
#: A loss of more than this many paired standard errors is no chance.
_CLEAR = 2.0
#: Why the units of each mask of `Needless` leave.
_REASONS = "no better than noise", "a near-copy stays"
_ONLY_NOISE = "No feature{} does better than noise: shuffled copies of the columns matter as much to the model."


@runtime_checkable
class _Estimable(Protocol):
    def estimating_evaluator(self, units: Units, context: Context) -> EstimatingEvaluator: ...


@dataclass
class Recursive(Search):
    """Backward elimination in rounds, for a `CrossValidated` model that is slow to fit. Approximate.

    It drops the features that matter no more to the model than shuffled copies of the columns do, and all but one of
    any near-copies. By default the answer is what is left, which may be nothing. Every score on the path is real.

    Args:
        step: The largest share of the features that one round may drop. By default, noise leaves all at once and
            other features by half at most.
        shortlist: How many of the most promising drops are refitted when one feature is to go.
    """

    step: float | None = None
    shortlist: int = 3

    name = "recursive"
    approximate = True

    def resolve(self, run: Run) -> Search:
        if self.step is not None and not 0 < real_number("step", self.step) <= 1:
            raise InputError(f"`step` must be a share of the features, above 0 and at most 1, not {self.step!r}.")
        whole_number("shortlist", self.shortlist, 1)
        if not isinstance(run.problem, _Estimable):
            raise InputError(
                "The recursive search estimates drops on the test rows of folds, so it needs a CrossValidated "
                "objective (on the command line, --model). For this one, use method='backward'."
            )
        self.refuse(run, ("lazy",), "makes its own estimates")
        run.plan.check_start(DROP)
        return self

    def walk(self, run: Run) -> StopReason:
        return _Elimination(self, run).walk()


def advice_for(run: Run, search: Search) -> str | None:
    """What to tell someone whose exact search proves slow, if the recursive one could take its place."""
    exact = not (search.approximate or run.options.lazy)
    if not (exact and isinstance(run.problem, _Estimable) and isinstance(run.evaluator, RefitEvaluator)):
        return None
    return f"The method {Recursive.name!r} estimates most moves in place of refitting them, and is far quicker."


class _Elimination:
    """One walk of the recursive search. It gives the run its own evaluator, and its own default for `choose`."""

    def __init__(self, settings: Recursive, run: Run) -> None:
        self._settings, self._run, problem = settings, run, cast(_Estimable, run.problem)
        run.evaluator = self._evaluator = problem.estimating_evaluator(run.space.units, run.context)
        self._stops_itself = run.options.patience is None and run.options.tol is None
        #: The latest verdict, which holds until all its units have left. It stays None if noise cannot be told.
        self._verdict: Needless | None = None
        #: The units that a refit has shown to be needed, whatever the verdict.
        self._needed = np.zeros(len(run.space), dtype=bool)
        self._choose("last")

    def walk(self) -> StopReason:
        run, stopping_rule = self._run, self._run.stopping_rule()
        cursor = run.begin(run.plan.origin(DROP))
        is_judging = True
        while math.isfinite(cursor.node.loss):
            node, legal = cursor.node, run.space.legal(cursor.node.mask, DROP)
            if not len(legal):
                return arrival(run.plan) if node.size <= run.plan.low else StopReason.NO_MOVES
            estimates = self._evaluator.estimates(node.mask)
            guesses = Scan(node.loss + estimates.rises[legal], np.full(len(legal), Status.ESTIMATE, np.int8), errors={})
            node.scans.append(record := ScanRecord(DROP, legal, guesses))
            if node.size <= run.plan.low:
                return arrival(run.plan)
            onward = self._drop_needless(node, record) if is_judging else None
            if onward is None:
                is_judging = False
                if self._stops_itself and self._is_far_enough(node):
                    return StopReason.NO_IMPROVEMENT
                shares = _shares(estimates)
                order = self._in_order(node, legal, shares)
                onward = self._drop_many(node, record, order, shares) or self._drop_one(cursor, record, order)
            if onward is None:
                return run.dead_end(cursor, DROP)
            assert onward.node.move is not None
            if not stopping_rule.permits(node, onward.node.move):
                return StopReason.NO_IMPROVEMENT
            run.record((cursor := onward).node)
        return StopReason.FAILED

    def _choose(self, rule: Literal["best", "last"]) -> None:
        """Set the rule for the answer, unless the user's options do."""
        if self._stops_itself and (run := self._run).options.choose is None:
            run.plan = replace(run.plan, choice=run.plan.choice._replace(rule=rule))

    def _drop_needless(self, node: Node, record: ScanRecord) -> Cursor | None:
        """Drop noise and near-copies. Returns None if there are none to drop.

        Many weak features may together matter, though none beats noise. So if the score falls below that of the start,
        which no luck went into choosing, twice as many stay, and so on until it is as good.
        """
        run, start, free = self._run, self._run.trace.nodes[0], node.mask & self._run.space.free
        if not self._verdict or not (free & ~self._needed & (self._verdict.noise | self._verdict.copies)).any():
            run.budget.spend(int(node is start))  # for the shadows
            self._verdict = self._evaluator.needless(node.mask, free, run.space.costs)
            if self._verdict is None:
                self._choose("best")
                return None
        noise, copies = self._verdict.noise & ~self._needed, self._verdict.copies & ~self._needed
        order = record.units[(noise | copies)[record.units]]
        order = order[np.lexsort((self._verdict.worth[order], copies[order]))]
        most = math.ceil((self._settings.step or 1) * len(record.units))
        units = self._allowed(node, order[: min(most, node.size - (not self._evaluator.scores_empty))])
        # It takes a clear loss to overturn a verdict that all is noise, or to bring back what the model never used.
        errors, used = _CLEAR if noise[free].all() else _CLEAR / 2, self._verdict.worth > 0
        while units:
            reasons = (text for text, mask in zip(_REASONS, (noise, copies), strict=True) if mask[units].any())
            onward = self._without(node, record, units, ", or ".join(reasons))
            n_strongest = onward.node.size + int(copies[units].sum()) if (noise & used)[units].any() else None
            if not self._loses(onward.node, errors if used[units].any() else _CLEAR, n_strongest):
                break
            # Near-copies come back first, and bring no noise with them. What the model never used comes back last.
            next_kind = int(copies[units].sum() or used[units].sum()) or len(units)
            units, errors = units[: -min(max(int(free.sum()) - len(units), 1), next_kind)], 0
            self._needed[order[len(units) :]] = True
        if most >= len(order) and (noise & ~self._needed)[free].all():
            run.context.notify(_ONLY_NOISE.format(" beyond those kept" if run.space.kept.any() else ""))
        return onward if units else None

    def _loses(self, node: Node, errors: float, n_strongest: int | None) -> bool:
        """Whether `node` gives up some of what the start knows, by over that many standard errors.

        If its units were picked for being the `n_strongest`, their score flatters them. That is a rough figure, and
        what comes back brings noise with it, so only a clear loss counts with it. But where the test rows show that the
        rest matter, it is for the strongest to prove that they do better alone. That is asked just once, before any
        have come back: each further doubling would be mostly noise.
        """
        evaluator, start = self._evaluator, self._run.trace.nodes[0]
        excess = self._excess(node, start, errors)
        if n_strongest is not None:
            must_prove = not self._needed.any() and evaluator.rest_matters(start.mask, n_strongest)
            errors = -_CLEAR / 2 if must_prove else _CLEAR
            excess = max(excess, self._excess(node, start, errors) + evaluator.flattery(start.mask, n_strongest))
        # A start that knows nothing was lucky, and to match its luck could take every column.
        return excess == math.inf or (excess > 0 and evaluator.may_have_signal(start.mask))

    def _in_order(self, node: Node, legal: IntArray, shares: FloatArray) -> IntArray:
        """The legal drops, least important first. Over `max_cost` that is for the money, led by the unaffordable."""
        space, worth = self._run.space, shares
        if space.costs is not None and not node.admissible:
            worth = np.divide(shares, space.costs, out=np.full(len(shares), np.inf), where=space.costs > 0)
            worth[space.cost(space.kept) + space.costs > space.cost_limit] = -1
        return legal[worth[legal].argsort(kind="stable")]

    def _drop_many(self, node: Node, record: ScanRecord, order: IntArray, shares: FloatArray) -> Cursor | None:
        """Make a round of two or more drops from the front of `order`. Returns None if only one feature should go."""
        plan = self._run.plan
        must_go_on = not plan.eligible(node)
        least = 1 if must_go_on and node.size <= _NEAR_THE_END else math.ceil(_LEAST_STEP * len(order))
        # Rounds shrink on the way to a `size`, since the last few drops decide the answer.
        most = int((self._settings.step or 0.5) * (node.size - plan.high if node.size > plan.high else len(order)))
        count = min(max(int(shares[order].cumsum().searchsorted(_NEGLIGIBLE, "right")), least), most)
        while len(units := self._allowed(node, order[:count])) > 1:
            onward = self._without(node, record, units)
            # A loss beyond the sum of the estimates means that features which hid each other left together.
            rises = record.scan.loss[record.units.searchsorted(units)] - node.loss
            if self._excess(onward.node, node) <= np.nansum(rises.clip(0)):
                return onward
            count = len(units) // 2
        return None

    def _without(self, node: Node, record: ScanRecord, units: list[int], reason: str | None = None) -> Cursor:
        """Refit without `units`. The trace does not know of it yet."""
        self._run.budget.spend(1)
        place = int(record.units.searchsorted(units[0]))
        return self._run.jump(node, Move(record, place, units[0], math.nan, reason, others=tuple(units[1:])))

    def _drop_one(self, cursor: Cursor, record: ScanRecord, order: IntArray) -> Cursor | None:
        """Drop the best of a short list, found by refitting. If all of that list fail, try the next."""
        run, scan = self._run, record.scan
        assert scan.status is not None
        assert scan.errors is not None
        # Scores alone would always spare the dear feature that has to go.
        length = self._settings.shortlist if cursor.node.admissible else 1
        for start in range(0, len(order), length):
            units = np.sort(order[start : start + length])
            scored, places = run.price(cursor, DROP, units, EVERY).scan, record.units.searchsorted(units)
            scan.loss[places] = scored.loss
            scan.status[places] = Status.EXACT if scored.status is None else scored.status
            scan.errors.update({int(places[at]): error for at, error in (scored.errors or {}).items()})
            if (best := first_lowest(record.ranking(), run.criterion.scale)) is not None and scan.loss[best] < math.inf:
                return run.jump(cursor.node, Move(record, best, int(record.units[best]), math.nan))
        return None

    def _allowed(self, node: Node, wanted: IntArray) -> list[int]:
        """As many of `wanted` as may leave together. A round ends as soon as it meets `max_cost`."""
        space, plan = self._run.space, self._run.plan
        mask, units = node.mask.copy(), []
        for unit in wanted[: node.size - plan.low].tolist():
            if space.constrained and unit not in space.legal(mask, DROP):
                continue
            mask[unit] = False
            units.append(unit)
            if not node.admissible and space.affordable(mask):
                break
        return units

    def _excess(self, node: Node, rival: Node, errors: float = _CLEAR) -> float:
        """How much more `node` loses than `rival`, beyond that many standard errors."""
        if not math.isfinite(node.loss):
            return math.inf
        chance = errors * self._evaluator.paired_error(node.mask, rival.mask)
        return node.loss - rival.loss - chance - slack(rival.loss, self._run.criterion.scale)

    def _is_far_enough(self, node: Node) -> bool:
        """Whether `node` is the default answer, or else is clearly worse than the best and would not be chosen."""
        plan = self._run.plan
        if plan.options.choose is None and self._verdict is not None:
            return plan.eligible(node)
        eligible = [each for each in self._run.trace.nodes if plan.eligible(each)]
        if not eligible or plan.choice.pick(eligible) is node:
            return False
        return self._excess(node, min(eligible, key=lambda each: each.loss)) > 0


def _shares(estimates: DropEstimates) -> FloatArray:
    """Each unit's importance: the mean of its share of all the rises in loss, and its share of all the shifts.

    A unit with no estimate gets 1, the most possible, so that it leaves last.
    """
    opinions = np.stack(estimates).clip(0)
    known = np.isfinite(opinions).all(axis=0)
    totals = opinions[:, known].sum(axis=1, keepdims=True)
    return np.where(known, (opinions / np.where(totals > 0, totals, 1)).mean(axis=0), 1.0)
