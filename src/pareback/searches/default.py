"""The search for an estimator when the user names none."""

from dataclasses import dataclass
from typing import Protocol, cast, runtime_checkable

from pareback.engine.run import Run, Search
from pareback.searches.greedy import Backward
from pareback.searches.recursive import Recursive

#: Backward selection from p features refits about p² / 2 subsets. Up to this many, that is bearable.
_FEW_FEATURES = 20


@runtime_checkable
class MayRefit(Protocol):
    def has_fast_evaluator(self) -> bool: ...


@dataclass
class BackwardOrRecursive(Backward):
    """Backward selection, or the recursive search if many features would have to be refitted one by one.

    The choice waits for the run, since only making an evaluator tells whether a fast one applies, and that is costly.
    """

    def resolve(self, run: Run) -> Search:
        options = run.options
        is_about_single_moves = options.lazy or options.patience is not None or options.tol is not None
        is_quick = len(run.space) <= _FEW_FEATURES or not run.is_generic
        # `fast=False` changes how a subset is scored, and must not change the search.
        if is_about_single_moves or is_quick or cast(MayRefit, run.problem).has_fast_evaluator():
            return Backward().resolve(run)
        run.context.notify(
            f"Refitting every drop from {len(run.space):,} features would be slow, so the search is recursive, which "
            "is approximate. For the exact search, give method='backward'."
        )
        return Recursive().resolve(run)
