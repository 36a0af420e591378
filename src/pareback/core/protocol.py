"""The contract between searches and evaluators: a state prices all its neighbours in one call.

A *unit* is an integer that stands for one or more features. A subset is a Boolean mask over the units.
A *loss* is a score that is always minimised.

The tie rule: losses that are equal up to rounding are tied, and the earliest moves.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError

RELATIVE_TOLERANCE = 1e-10


def slack(loss: float, scale: float = 0.0) -> float:
    """How far another loss may lie from `loss` and be tied with it.

    `scale` is the size of the terms that the loss is made of: rounding does not shrink when they cancel.
    """
    return RELATIVE_TOLERANCE * max(abs(loss), scale) if math.isfinite(loss) else 0.0


def beats(loss: float, rival: float, scale: float = 0.0) -> bool:
    """Whether `loss` is lower by more than rounding. NaN beats nothing, and loses to everything else."""
    return loss < rival - slack(rival, scale) or (math.isnan(rival) and not math.isnan(loss))


def first_lowest(losses: FloatArray, scale: float = 0.0) -> int | None:
    """The position of the earliest loss that is tied with the lowest, or None if all are NaN."""
    lowest = float(losses[losses.argmin()])
    if math.isnan(lowest):
        scored = losses[losses == losses]
        if not scored.size:
            return None
        lowest = float(scored.min())
    return int((losses <= lowest + slack(lowest, scale)).argmax())


class Direction(StrEnum):
    DROP = "drop"
    ADD = "add"

    @property
    def opposite(self) -> Direction:
        return ADD if self is DROP else DROP


DROP, ADD = Direction.DROP, Direction.ADD


class Status(IntEnum):
    """What a candidate's entry in a `Scan` means. Only an exact one can be moved to."""

    EXACT = 0
    #: Pruned: the entry is a proven lower bound on the loss.
    BOUND = 1
    #: Skipped by `lazy`: the entry is a guess.
    STALE = 2
    #: No such model exists, as when it would leave no residual degrees of freedom. This is not a failure.
    BARRED = 3
    #: Not refitted: the entry is the loss of the present model with the unit permuted.
    ESTIMATE = 4


class Need(NamedTuple):
    """What a search needs from a scan.

    A state may prune a candidate that is proven worse, by more than a tie, than `top` others or than `ceiling`.
    It may also prune one that at best ties with `top` earlier ones.
    """

    top: int = 1
    ceiling: float = math.inf


BEST = Need()
EVERY = Need(top=2**31)


class Cutoff:
    """What a `Need` rules out, given the exact losses that one scan has found so far.

    A candidate may be pruned if a proven lower bound on its loss is above `limit`. `scale` is as for `slack`.
    """

    __slots__ = ("_leaders", "_scale", "_top", "last", "limit")

    def __init__(self, need: Need, scale: float) -> None:
        self._top, self._scale = need.top, scale
        #: The lowest `top` losses so far, in order.
        self._leaders: list[float] = []
        #: The loss in the last place that is needed. It is infinite until that many losses are known.
        self.last = math.inf
        #: The lower of `last` and the ceiling, with room for ties. It never rises.
        self.limit = self._beyond(need.ceiling)

    def record(self, losses: Iterable[float]) -> None:
        """Take in exact losses, once for each candidate. A NaN is a failure, and takes no place."""
        for loss in losses:
            if loss < self.last:
                insort(self._leaders, loss)
                if len(self._leaders) >= self._top:
                    del self._leaders[self._top :]
                    self.last = self._leaders[-1]
                    self.limit = min(self.limit, self._beyond(self.last))

    def _beyond(self, loss: float) -> float:
        """One slack keeps the candidates that tie with `loss`, and a second allows for the rounding of a bound."""
        return loss + 2 * slack(loss, self._scale)


@dataclass(slots=True)
class Scan:
    """One entry for each unit that was asked about. The state never changes these arrays afterwards."""

    #: The loss after the move. NaN marks a failure, except beside a `log_p` that needed no refit.
    loss: FloatArray
    #: A `Status` for each entry, or None when all are exact.
    status: NDArray[np.int8] | None = None
    #: The log p-value of each move, when the criterion is a test.
    log_p: FloatArray | None = None
    #: Why candidates failed, by position in this scan.
    errors: dict[int, Exception] | None = None


class State(ABC):
    """A model on one subset."""

    #: NaN if the model failed.
    loss: float
    #: What made `loss` NaN, if that is known.
    failure: Exception | None = None

    @abstractmethod
    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        """Price the move of each of `units` (ascending, at least one). The subset does not change."""

    @abstractmethod
    def apply(self, direction: Direction, unit: int) -> None:
        """Make a move, whether or not it was scanned."""

    def fork(self) -> Self:
        """A copy that moves independently. It is shallow, so a state whose moves write to its arrays must copy them."""
        return copy(self)

    def after(self, direction: Direction, unit: int) -> Self:
        """The state one move on. This one stays as it is."""
        fork = self.fork()
        fork.apply(direction, unit)
        return fork

    def standard_error(self) -> float:
        """The folds' sample standard deviation over the root of their number; NaN where there are no folds."""
        return math.nan

    def loss_by(self, criterion: str) -> float:
        """This subset's loss under one of the problem's `other_criteria`."""
        raise KeyError(criterion)

    def floor(self, df: FloatArray) -> FloatArray:
        """For each of `df`, a loss that no part of this subset can beat if it has that many degrees of freedom or more.

        Degrees of freedom are counted as in `Evaluator.least_df`.
        """
        return np.full(len(df), -np.inf)

    def parts(self) -> Callable[[BoolArray, float], FloatArray] | None:
        """What prices many smaller subsets at once, if that is much quicker than making their states.

        Given their masks and a ceiling, it gives each one's loss, or a close lower bound if that is above the ceiling.
        """
        return None


class LeastSquares(NamedTuple):
    """A least-squares problem, in the form from which the exhaustive search prices subsets without making states."""

    #: Any matrix with the cross-products of the weighted, centred design, the target being its last column.
    #: Each design column has length 1, or 0 if it is constant.
    factor: FloatArray
    #: The factor's columns for each unit.
    columns: Sequence[IntArray]
    #: The loss from the residual sum of squares of the factor's last column, with which it rises, and the rank.
    loss: Callable[[FloatArray, FloatArray], FloatArray]
    #: A smaller residual sum of squares counts as this one, so that all exact fits tie.
    perfect: float


class Evaluator(ABC):
    """Makes the states of one search."""

    #: This is read when the search has ended, and shown as `Result.evaluator`. If it refits, the name says why.
    name: str
    #: Whether a score is so cheap that a search may look at what it does not need, such as where a tie would have led.
    instant: bool = False
    #: False if the empty set has no score, so that the drop of the last unit is barred.
    scores_empty: bool = True

    @abstractmethod
    def start(self, mask: BoolArray) -> State:
        """The state of any subset. Raises `InputError` if no such model can exist."""

    def least_df(self) -> FloatArray | None:
        """Where `State.floor` is informative: the degrees of freedom that each unit adds to any subset, at least."""
        return None

    def least_squares(self) -> LeastSquares | None:
        """The problem as least squares, if a loss depends on the residual sum of squares and the rank alone."""
        return None


class DropEstimates(NamedTuple):
    """What permuting each unit does to the models of one subset. It is 0 outside the subset, and NaN if they fail."""

    #: How much the loss rises.
    rises: FloatArray
    #: How far the predictions move, on any scale. It ignores the target, so the luck of the test rows cannot sway it.
    shifts: FloatArray


class Needless(NamedTuple):
    """The units that a subset can do without. Each array has an entry for each unit."""

    #: Whether it does no better than shuffled columns.
    noise: BoolArray
    #: Whether a near-copy of it stays.
    copies: BoolArray
    #: Its claim to stay all the same, on any scale. It is 0 if the model makes no use of it.
    worth: FloatArray


class EstimatingEvaluator(Evaluator):
    """An evaluator that can also judge the subsets that it has scored, without refitting their neighbours."""

    @abstractmethod
    def estimates(self, mask: BoolArray) -> DropEstimates: ...

    @abstractmethod
    def needless(self, mask: BoolArray, free: BoolArray, costs: FloatArray | None) -> Needless | None:
        """The verdict on those units of a subset that are `free` to leave, or None if noise cannot be told.

        The first call measures the noise, with a few fits, and later ones must be for parts of that subset. Of a set
        of near-copies, the one that `costs` least stays.
        """

    @abstractmethod
    def flattery(self, mask: BoolArray, count: int) -> float:
        """How far the loss of a subset's `count` strongest units is too low, for their being picked on these rows."""

    @abstractmethod
    def rest_matters(self, mask: BoolArray, count: int) -> bool:
        """Whether a subset's units beyond the `count` strongest, taken together, clearly help on the test rows."""

    @abstractmethod
    def may_have_signal(self, mask: BoolArray) -> bool:
        """False if the test rows show no sign that a subset's model knows more than the constant model does."""

    @abstractmethod
    def paired_error(self, first: BoolArray, second: BoolArray) -> float:
        """The standard error of the difference between two subsets' losses, which share their test rows."""


class Rules(ABC):
    """Conditions on the fitted model that come before the criterion."""

    #: The options that set the rules, for messages.
    options: Sequence[str] = ()
    #: The option, if any, that forbids some drops. It means nothing to a search that never holds the feature.
    guards_drops: str | None = None

    @abstractmethod
    def violations(self, state: State, mask: BoolArray) -> list[tuple[int, str]]:
        """The units that should leave this subset, the most urgent first, each with the reason."""

    @abstractmethod
    def veto(self, state: State, mask: BoolArray, direction: Direction, unit: int) -> str | None:
        """Why this move may not be made, if it may not."""

    def refusal_to_add(self) -> InputError:
        """The error to raise if `guards_drops` is set, and the search does not get to its answer by drops."""
        return InputError(
            f"`{self.guards_drops}` is a rule about drops, so the search must get to its answer by dropping features. "
            "Use a method that does, such as the default."
        )


def standard_error(fold_losses: FloatArray) -> float:
    """The standard error of a subset's loss, as `State.standard_error` defines it, from its loss on each fold."""
    count = len(fold_losses)
    mean = float(fold_losses.sum()) / count
    if count < 2 or not math.isfinite(mean):
        return math.nan
    deviations = fold_losses - mean
    return math.sqrt(float(deviations @ deviations) / (count - 1) / count)
