"""Two uses of one branch and bound: the proven best subset of each size, and every subset that is near the best."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pareback.core.arrays import BoolArray, FloatArray
from pareback.core.errors import InputError
from pareback.core.protocol import ADD, DROP, slack
from pareback.core.trace import Node
from pareback.engine.budget import Stop
from pareback.engine.plan import Choice, make_plan
from pareback.engine.resources import Resources
from pareback.engine.run import Run, Search
from pareback.results.result import StopReason
from pareback.searches.exhaustive.best_by_size import BestBySize
from pareback.searches.exhaustive.collector import Collector, Shortlist
from pareback.searches.exhaustive.least_squares import cover_least_squares
from pareback.searches.exhaustive.nearby import crowd_near
from pareback.searches.exhaustive.states import TreeSearch

#: Without a budget, the most subsets to take on: when each has to be scored, when bounds can skip them, and when
#: least squares has one answer to prove by BIC. The lighter penalty of AIC cuts too little to reach as far.
MOST_SCORED, MOST_BOUNDED, MOST_BY_BIC = 2_000_000, 10**25, 10**40
#: Up to so many free units, proving every size is cheap: for least squares, and for other bounds.
FEW_FOR_LEAST_SQUARES, FEW_FOR_BOUNDS = 40, 20
#: Up to so many, other bounds prove one best subset in seconds.
_FEW_TO_PROVE = 30
#: The advice for a proof that turns out to be long.
WITHOUT_PROOF = "Ctrl-C or `max_seconds` gives the best subset so far, without proof; method='swap' is nearly as good."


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
        coverage, run.proven = _Coverage(run), False
        many = run.space.free.sum() > (FEW_FOR_LEAST_SQUARES if coverage.squares else FEW_FOR_BOUNDS)
        answer_only = bool(coverage.is_bounded and many and _wants_only_the_answer(run))
        best_by_size = BestBySize(run, answer_only)
        if obstacle := coverage.obstacle(best_by_size):
            raise InputError(
                f"The exhaustive search would have to cover {obstacle}. Narrow `size`, use method='swap', or give "
                "`max_seconds` or `max_evaluations` for an answer without proof."
            )
        run.sweep = best_by_size.nodes, (count := coverage.count(best_by_size))
        try:
            coverage.cover(best_by_size)
            run.proven = not (run.failures and best_by_size.nodes.keys() <= {run.trace.nodes[0].size} and count > 2)
        finally:
            best_by_size.publish()
        if answer_only and run.proven:
            run.prove = partial(_best_of_size, run)
        return StopReason.COMPLETED if run.proven else StopReason.FAILED


class TooMany(Exception):
    """A shortlist would be too long. `losses` are those of some of its best subsets."""

    def __init__(self, losses: Iterable[float], is_proven: bool) -> None:
        #: If `is_proven`, no other subset is as good as any of these.
        self.losses, self.is_proven = sorted(losses), is_proven


def near_the_best(run: Run, good: BoolArray, within: float, most: int, few: int) -> list[BoolArray]:
    """Every allowed subset whose loss is at most `within` above the least. Over `most` are `TooMany`.

    It proves the least loss first, so that it never lists a subset in vain. Where that proof may be long, it begins
    with a look around the `good` subset, which may show that there are too many.
    """
    coverage, best = _Coverage(run), BestBySize(run, answer_only=True)
    if obstacle := coverage.obstacle(best):
        raise InputError(
            f"To find the best models, the search would have to cover {obstacle}. Select again with fewer candidates "
            "or a narrower `size`, or give `max_seconds` to try it for so long."
        )
    is_wide = run.space.free.sum() > (FEW_FOR_LEAST_SQUARES if coverage.squares else _FEW_TO_PROVE)
    if is_wide and not run.rules and (crowd := crowd_near(run, good, within, most)):
        raise TooMany(sorted(crowd)[:few], is_proven=False)
    coverage.cover(best, in_batches=True)
    least = min((node.loss for node in best.nodes.values()), default=math.inf)
    if not math.isfinite(least):
        raise InputError("No model is allowed and has a score.")
    coverage.cover(shortlist := Shortlist(run, least + within, most, few), in_batches=True)
    if shortlist.overfull:
        raise TooMany(shortlist.losses.values(), is_proven=True)
    return shortlist.masks()


class _Coverage:
    """The quickest way to show a collector every subset of one run that it could want."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.squares = run.evaluator.least_squares() if run.problem.fits_all and not run.rules else None
        self.is_bounded = self.squares is not None or self._least_df is not None

    def count(self, collector: Collector) -> int:
        """Count the subsets of the sizes wanted. The count stops once it is far beyond any search."""
        count, kept = 0, int(self._run.space.kept.sum())
        for size in range(collector.low, collector.high + 1):
            if (count := count + math.comb(len(self._run.space) - kept, size - kept)) > 10**300:
                break
        return count

    def obstacle(self, collector: Collector) -> str | None:
        """If there is no budget and no hope of an end: how many subsets there are, and why that is too many."""
        run, count = self._run, self.count(collector)
        most = MOST_BOUNDED if self.is_bounded and not run.rules else MOST_SCORED
        if self.squares and collector.answer_only and run.criterion.name in ("bic", "ebic"):
            most = MOST_BY_BIC
        if count <= most or run.options.max_evaluations is not None or run.options.max_seconds is not None:
            return None
        if run.rules:
            because = "and `max_vif` or `signs` can leave the bounds nothing to beat"
        elif not run.problem.fits_all:
            because = "with no bound to skip any, since the model with every feature cannot be fitted"
        elif self.is_bounded:
            because = "too many even with bounds to skip most"
        else:
            because = "and this objective has no bound to skip any"
        amount = f"{count:,}" if count < 10**15 else f"over 10^{int(math.log10(count))}"
        return f"{amount} subsets, {because}"

    def cover(self, collector: Collector, in_batches: bool = False) -> None:
        run, space = self._run, self._run.space
        # Bounds come from larger subsets. Without them, adding meets no subset that breaks the hierarchy.
        upward = (
            collector.high - int(space.kept.sum()) < len(space) - collector.low
            or not run.problem.fits_all
            or space.requires.size > 0
        )
        direction, last = (ADD, collector.high) if upward and not self.is_bounded else (DROP, collector.low)
        root = run.begin(run.plan.origin(direction))
        collector.offer(root.state, root.node.mask)
        if root.node.size != last and not (self.squares and cover_least_squares(run, collector, self.squares)):
            TreeSearch(run, collector, direction, self._least_df, in_batches).cover(root)

    @cached_property
    def _least_df(self) -> FloatArray | None:
        return self._run.evaluator.least_df() if self._run.problem.fits_all else None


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
