"""What the branch and bound collects. The collector says which subsets still matter, and the search skips the rest."""

import math
from abc import ABC, abstractmethod

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray
from pareback.core.protocol import State, slack
from pareback.engine.run import Run

#: So many times the slack of a tie is more than any bound allows for rounding.
_CLEARLY = 10


class Collector(ABC):
    """Takes the subsets that a search meets. The same one may be offered twice."""

    #: Whether a subtree matters only if it could hold the best subset over all sizes.
    answer_only = False

    def __init__(self, run: Run) -> None:
        self._run, space = run, run.space
        most = int(space.kept.sum()) + space.most_affordable(space.kept, space.free)
        #: The sizes that are wanted and can be afforded.
        self.low, self.high = run.plan.low, min(run.plan.high, most)
        #: By size: a subset with a higher loss is not wanted. It never rises.
        self.losing = np.full(len(space) + 1, math.inf)

    @property
    def ceiling(self) -> float:
        """No subset of any size is wanted if its loss is higher. It never rises."""
        return float(self.losing[self.low : self.high + 1].max())

    @property
    def needs_states(self) -> bool:
        """Whether a subset's loss is too little to go by, so that it must be offered with its state."""
        return bool(self._run.rules)

    @abstractmethod
    def could_want(self, fixed: BoolArray, optional: BoolArray, first: int, floors: FloatArray) -> bool:
        """Whether a subtree could hold a wanted subset, given floors on its losses at the sizes from `first` on."""

    def wants(self, mask: BoolArray, loss: float) -> bool:
        """Whether a subset would be kept, if the rules admit it."""
        size, space = int(np.count_nonzero(mask)), self._run.space
        if not (self.low <= size <= self.high and loss <= self.losing[size]):
            return False
        return not space.constrained or bool(space.allows(mask))

    @abstractmethod
    def offer(self, state: State, mask: BoolArray, quietly: bool = False) -> None:
        """Offer the subset that `state` stands on. The callback hears nothing of one that is offered `quietly`."""

    @abstractmethod
    def offer_scored(self, masks: BoolArray, losses: FloatArray, quietly: bool = False) -> None:
        """Offer subsets that have no states, where no rules apply."""

    def offer_every(self, masks: BoolArray, losses: FloatArray) -> None:
        """`offer_scored`, of all the subsets that there are."""
        self.offer_scored(masks, losses)

    @abstractmethod
    def masks(self) -> list[BoolArray]:
        """The subsets that it holds."""


class Shortlist(Collector):
    """Every subset with a loss up to a ceiling.

    Once over `most` are found it is `overfull`, and lowers its ceiling from then on to keep only the best `few`.
    """

    def __init__(self, run: Run, ceiling: float, most: int, few: int) -> None:
        super().__init__(run)
        self.losing[:] = ceiling + slack(ceiling, run.criterion.scale)
        self._room, self._few, self.overfull = most, few, False
        #: The loss of each subset, by the bytes of its mask.
        self.losses: dict[bytes, float] = {}

    def could_want(self, fixed: BoolArray, optional: BoolArray, first: int, floors: FloatArray) -> bool:
        return bool(floors.min() <= self.ceiling + slack(self.ceiling, self._run.criterion.scale))

    def offer(self, state: State, mask: BoolArray, quietly: bool = False) -> None:
        if self.wants(mask, state.loss) and self._run.node_for(state, mask, int(np.count_nonzero(mask))).admissible:
            self._enter(mask, state.loss)

    def offer_scored(self, masks: BoolArray, losses: FloatArray, quietly: bool = False) -> None:
        below = losses <= self.ceiling
        for mask, loss in zip(masks[below], losses[below].tolist(), strict=True):
            if self.wants(mask, loss):
                self._enter(mask, loss)

    def masks(self) -> list[BoolArray]:
        return [np.frombuffer(key, dtype=bool) for key in self.losses]

    def _enter(self, mask: BoolArray, loss: float) -> None:
        self.losses[mask.tobytes()] = loss
        if len(self.losses) > self._room:
            # The ceiling goes clearly below the first loss that is too many, so that no tie with it is searched for.
            excess = sorted(self.losses.values())[self._few]
            self.losing[:] = ceiling = excess - _CLEARLY * slack(excess, self._run.criterion.scale)
            self.losses = {key: each for key, each in self.losses.items() if each <= ceiling}
            self._room, self.overfull = self._few + self._few // 10, True
