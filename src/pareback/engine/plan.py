"""A search's options, and their plan for one problem: its sizes, its start and the rule that chooses its answer.

Contradictions are refused here, before any work.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray
from pareback.core.errors import InputError, counted, listing, real_number, unknown, whole_number
from pareback.core.files import PathLike
from pareback.core.protocol import ADD, DROP, Direction, slack
from pareback.core.space import FeatureSpace
from pareback.core.trace import Node
from pareback.core.units import Groups, Names, Units
from pareback.engine.problem import Criterion, Problem
from pareback.results.steps import Step

Size = int | float | tuple[int | float, int | float] | range
Costs = Mapping[Feature, float] | Sequence[float]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of a search, as the user gave them. See `pareback.select`."""

    size: Size | None = None
    choose: str | None = None
    patience: int | None = None
    tol: float | None = None
    keep: Names | None = None
    start: Names | None = None
    feature_groups: Groups | None = None
    costs: Costs | None = None
    max_cost: float | None = None
    lazy: bool = False
    max_evaluations: int | None = None
    max_seconds: float | None = None
    n_jobs: int | None = None
    checkpoint: PathLike | None = None
    progress: bool | None = None
    callback: Callable[[Step], object] | None = None
    #: scikit-learn's reading of `tol`: a move is measured against the last score, not the best.
    tol_from_last: bool = False

    def __post_init__(self) -> None:
        for name, least in (("patience", 0), ("max_evaluations", 1)):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)
        for name, lowest in (("tol", float("-inf")), ("max_cost", 0.0), ("max_seconds", 0.0)):
            if getattr(self, name) is not None:
                real_number(name, getattr(self, name), lowest)
        if self.n_jobs is not None and (
            isinstance(self.n_jobs, bool) or not isinstance(self.n_jobs, Integral) or not self.n_jobs
        ):
            raise InputError(f"`n_jobs` must be a number of workers, or -1 for one on each core, not {self.n_jobs!r}.")
        if self.checkpoint is not None and not isinstance(self.checkpoint, str | os.PathLike):
            raise InputError(f"`checkpoint` must be a file's path, such as 'run.db', not {self.checkpoint!r}.")
        for name in ("lazy", "progress"):
            if getattr(self, name) not in (None, True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.callback is not None and not callable(self.callback):
            raise InputError("callback must be a function that takes a step.")


class Choice(NamedTuple):
    """The `choose` option, read: which rule picks the answer, and by which criterion."""

    rule: Literal["best", "last", "1se"]
    criterion: Criterion
    #: How much worse than the best a smaller subset may be.
    within: float = 0.0

    def pick(self, nodes: list[Node]) -> Node:
        """The answer among `nodes`, which are all allowed and in the order seen."""
        if self.rule == "last":
            return nodes[-1]
        best = self._smallest_within(nodes, min(map(_loss, nodes)))
        allowance = best.standard_error if self.rule == "1se" else self.within
        return self._smallest_within(nodes, _loss(best) + allowance) if allowance > 0 else best

    def _smallest_within(self, nodes: list[Node], limit: float) -> Node:
        """Of the nodes with a loss up to `limit`: the smallest, then the best, then the first seen."""
        scale = self.criterion.scale
        limit += slack(limit, scale)
        close = [node for node in nodes if _loss(node) <= limit]
        size = min(node.size for node in close)
        lowest = min(_loss(node) for node in close if node.size == size)
        return next(node for node in close if node.size == size and _loss(node) <= lowest + slack(lowest, scale))


def _loss(node: Node) -> float:
    return math.inf if math.isnan(node.choice_loss) else node.choice_loss


def _read_choice(choose: str | None, problem: Problem) -> Choice:
    """Raises `InputError` for a rule that is unknown, or that this problem cannot follow."""
    criterion = problem.criterion
    others = {other.name: other for other in problem.other_criteria}
    if choose is None:
        return Choice("last" if criterion.alpha else "best", criterion)
    choose = str(choose).lower()
    if choose == "last":
        return Choice("last", criterion)
    if criterion.alpha and "aic" not in others:  # as with imputations
        raise InputError(f"No score compares these models, so choose={choose!r} has nothing to go by. Leave it out.")
    if choose in ("best", criterion.name.lower()):
        return Choice("best", criterion)
    if choose in others:
        return Choice("best", others[choose])
    if choose == "1se":
        if not criterion.has_folds:
            raise InputError("choose='1se' needs a score over two or more folds. Try choose='within:DISTANCE'.")
        return Choice("1se", criterion)
    if choose.startswith("within:"):
        return Choice("best", criterion, _distance(choose))
    raise unknown("choose rule", choose, ["best", "last", "1se", "within:0.01", *others])


def _distance(choose: str) -> float:
    with suppress(ValueError):
        if 0 <= (distance := float(choose.partition(":")[2])) < math.inf:
            return distance
    raise InputError(f"choose={choose!r} needs a distance of 0 or more, as in 'within:0.01'.")


@dataclass(frozen=True)
class Plan:
    """Where a search may go, where it begins, and how its answer is chosen."""

    space: FeatureSpace
    #: The sizes that the answer may have.
    low: int
    high: int
    #: Whether the user gave a `size`.
    sized: bool
    #: The user's `start`, with the kept units.
    start: BoolArray | None
    choice: Choice
    #: What it was made from.
    options: Options

    def eligible(self, node: Node) -> bool:
        """Whether a subset could be the answer."""
        return node.admissible and self.low <= node.size <= self.high and not math.isnan(node.loss)

    def origin(self, direction: Direction) -> BoolArray:
        """Where a search in this direction begins."""
        if self.start is not None:
            return self.start
        return np.ones(len(self.space), dtype=bool) if direction is DROP else self.space.kept

    def room(self, size: int, direction: Direction) -> int:
        """How many moves in this direction lead from `size` to the far end of the sizes wanted."""
        return size - self.low if direction is DROP else self.high - size

    def check_start(self, direction: Direction) -> None:
        """Refuse a `start` from which moves in this direction lead to no answer."""
        if self.start is None:
            return
        space, size = self.space, int(self.start.sum())
        way, other = ("Dropping", "forward") if direction is DROP else ("Adding", "backward")
        if self.room(size, direction) < 0:
            wanted = f"at least {self.low}" if direction is DROP else f"at most {self.high}"
            raise InputError(
                f"`start` has {counted(size, 'feature')} and `size` asks for {wanted}. "
                f"{way} features cannot get there: change one of them, or search {other}."
            )
        fixed, optional = (self.start, ~self.start) if direction is ADD else (space.kept, self.start & space.free)
        if space.most_affordable(fixed, optional) < max(self.low - int(fixed.sum()), 0):
            raise InputError(
                f"{way} features from `start` cannot meet max_cost={space.max_cost:g} at the size asked for. "
                f"Change `start`, raise `max_cost`, or search {other}."
            )


def make_plan(problem: Problem, options: Options) -> Plan:
    if not problem.features:
        raise InputError("There are no features to select from.")
    space = _space(problem, options)
    low, high = _sizes(options.size, space)
    space.least_size = low
    start = None if options.start is None else space.units.mask(options.start, "start") | space.kept
    if start is not None and (missing := space.closure(start) & ~start).any():
        raise InputError(f"`start`: an interaction needs its parts. Add {listing(space.units.features_in(missing))}.")
    if problem.criterion.alpha and options.tol is not None:
        raise InputError("`tol` does not apply to p-values. Set `alpha` instead.")
    return Plan(space, low, high, options.size is not None, start, _read_choice(options.choose, problem), options)


def _space(problem: Problem, options: Options) -> FeatureSpace:
    units = Units(problem.features, options.feature_groups)
    kept = units.mask(() if options.keep is None else options.keep, "keep")
    kept[units.of_feature[list(problem.kept)]] = True
    requires = units.of_feature[np.array(problem.hierarchy, dtype=np.intp).reshape(-1, 2)]
    space = FeatureSpace(units, kept, requires[requires[:, 0] != requires[:, 1]])
    space.kept = space.closure(kept)
    if (options.costs is None) != (options.max_cost is None):
        raise InputError("`costs` and `max_cost` go together: give both or neither.")
    if options.costs is not None and options.max_cost is not None:
        space.costs, space.max_cost = _costs(options.costs, units), float(options.max_cost)
        if not space.affordable(space.kept):
            raise InputError(f"The kept features cost {space.cost(space.kept):g}, over max_cost={space.max_cost:g}.")
    return space


def _costs(costs: Costs, units: Units) -> FloatArray:
    """The cost of each unit: the sum of what was given for its features, or for its group."""
    if not hasattr(costs, "items"):
        if isinstance(costs, str) or not hasattr(costs, "__len__"):
            raise InputError(f"`costs` must give a cost for each feature, by name or in order, not {costs!r}.")
        if len(costs) != len(units.features):
            raise InputError(
                f"`costs` has {counted(len(costs), 'value')} for {counted(len(units.features), 'feature')}."
            )
        costs = dict(zip(units.features, costs, strict=True))
    by_name: Mapping[str | int, float] = dict(costs.items())
    totals, priced = np.zeros(len(units)), np.zeros(len(units), dtype=bool)
    for name, cost in by_name.items():
        unit = units.find(name, "costs")
        totals[unit] += real_number(f"The cost of {name!r}", cost, 0.0)
        priced[unit] = True
    if not priced.all():
        raise InputError(f"`costs` lacks {listing(units.features_in(~priced))}. Give a free feature the cost 0.")
    if not np.isfinite(totals).all():
        raise InputError("`costs` must be finite. Leave out a feature that cannot be had.")
    return totals


def _sizes(size: Size | None, space: FeatureSpace) -> tuple[int, int]:
    """The least and the most units that the answer may have."""
    total, kept = len(space), int(space.kept.sum())
    if size is None:
        return kept, total
    if isinstance(size, range):
        if not size or size.step != 1:
            raise InputError(f"size={size!r} must hold one or more sizes, going up by 1.")
        size = (size[0], size[-1])
    ends = size if isinstance(size, tuple | list) else (size, size)
    if len(ends) != 2:
        raise InputError(f"`size` must be a count, a fraction or a range with two ends, not {size!r}.")
    low, high = (_count(end, total) for end in ends)
    if low > high:
        raise InputError(f"size={size!r} runs downwards. Give the lower end first.")
    if low > total:
        raise InputError(f"size={size!r} is more than the {counted(total, 'feature')} to select from.")
    if high < kept:
        raise InputError(f"size={size!r} is below the {counted(kept, 'kept feature')}, which count towards it.")
    if space.costs is not None:
        least = space.cost(space.kept) + space.cheapest(space.free)[max(low - kept, 0)]
        if least > space.cost_limit:
            raise InputError(
                f"Any {counted(low, 'feature')} cost at least {least:g}. Raise `max_cost` or lower `size`."
            )
    return max(low, kept), min(high, total)


def _count(size: float, total: int) -> int:
    if isinstance(size, Integral):
        return whole_number("size", size)
    if not 0 < real_number("size", size) <= 1:
        raise InputError(f"`size` must be a whole count, or a fraction above 0 and at most 1, not {size!r}.")
    return math.floor(size * total + 1e-9)  # 0.29 * 100 falls just short of 29
