"""The generic evaluator: it scores any subset from scratch. It is also the oracle that fast ones are held to."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from heapq import heappop, heappush

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray, flipped
from pareback.core.errors import InputError
from pareback.core.protocol import (
    BEST,
    DROP,
    EVERY,
    Cutoff,
    Direction,
    Evaluator,
    Need,
    Scan,
    State,
    Status,
    slack,
    standard_error,
)
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.engine.parallel.work_queue import WorkQueue
from pareback.engine.refit.fits import FitRequest, FitStore
from pareback.engine.refit.fits import SubsetScorer as SubsetScorer


class NotAScore(InputError):
    """A scorer returned something that is no number."""


class RefitEvaluator(Evaluator):
    """Turns a `SubsetScorer` into states. They share one `FitStore`, so no subset is fitted twice."""

    def __init__(self, scorer: SubsetScorer, units: Units, context: Context, name: str) -> None:
        lazy = context.refitting.lazy
        self.name = f"{name}; lazy, so approximate" if lazy else name
        self._state = LazyState if lazy else RefitState
        self.scorer, self.scores_empty = scorer, scorer.scores_empty
        self._fits = FitStore(scorer, units, context)

    def start(self, mask: BoolArray) -> RefitState:
        first = not self._fits.losses
        state = self._state(self._fits, mask.copy())
        # With work to lose, it counts as that candidate's failure instead.
        if first and isinstance(state.failure, NotAScore):
            raise state.failure
        return state

    def least_df(self) -> FloatArray | None:
        return np.zeros(len(self._fits.units)) if self.scorer.monotone else None


class RefitState(State):
    """A subset whose neighbours are each scored from scratch. All that it knows is in the shared `FitStore`."""

    def __init__(self, fits: FitStore, mask: BoolArray) -> None:
        self._fits = fits
        self._stand_on(mask, fits.key_of(mask))

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        fits, moved = self._fits, units.tolist()
        keys = [self._key ^ fits.unit_keys[unit] for unit in moved]

        def request(candidate: int, part: int = 0) -> FitRequest:
            return keys[candidate] + part, fits.units.positions(flipped(self._mask, moved[candidate])), part, candidate

        if fits.scorer.n_parts > 1:
            fits.make(pruner := FoldPruner(fits, keys, request, self._hardest_first(), need))
            return pruner.scan()
        fits.make(WorkQueue([at for at, key in enumerate(keys) if key not in fits.losses], request, fits.record))
        errors = {at: fits.errors[key] for at, key in enumerate(keys) if key in fits.errors} if fits.errors else None
        return Scan(np.array([fits.losses[key] for key in keys]), errors=errors)

    def apply(self, direction: Direction, unit: int) -> None:
        self._stand_on(flipped(self._mask, unit), self._key ^ self._fits.unit_keys[unit])

    def standard_error(self) -> float:
        return standard_error(np.array(self._parts)) if len(self._parts) > 1 else math.nan

    def floor(self, df: FloatArray) -> FloatArray:
        bounds = self._fits.scorer.monotone and not math.isnan(self.loss)
        return np.full(len(df), self.loss if bounds else -np.inf)

    def _hardest_first(self) -> list[int]:
        """The parts where this subset does worst. Its neighbours will too, so those raise their bounds the most."""
        parts = list(range(len(self._parts)))
        return parts if math.isnan(self.loss) else sorted(parts, key=lambda part: -self._parts[part])

    def _stand_on(self, mask: BoolArray, key: int) -> None:
        fits, parts = self._fits, range(self._fits.scorer.n_parts)
        if missing := [part for part in parts if key + part not in fits.losses]:
            positions = fits.units.positions(mask)
            # Time may not run out here: the search would be left with no subset to stand on.
            fits.make(WorkQueue(missing, lambda part: (key + part, positions, part, 0), fits.record), stoppable=False)
        self._mask, self._key = mask, key
        self._parts = [fits.losses[key + part] for part in parts]
        self.loss = sum(self._parts) / len(parts)
        if math.isnan(self.loss) or self.failure is not None:
            self.failure = next((fits.errors[key + part] for part in parts if key + part in fits.errors), None)


class FoldPruner(WorkQueue):
    """Hands out the fits of one scan, as `make(candidate, part)`, and no more than it takes to prove the losers.

    A candidate's *bound* is its loss if every part that remains were perfect. The one with the lowest bound always goes
    next, so the likely winner finishes first, and a single worker makes no fit that a proof could do without.
    Every candidate's parts are scored in the same `order`.
    """

    def __init__(
        self, fits: FitStore, keys: list[int], make: Callable[[int, int], FitRequest], order: list[int], need: Need
    ) -> None:
        self._fits, self._keys, self._make, self._order = fits, keys, make, order
        least, count = fits.scorer.least_loss, len(keys)
        #: Each candidate's bound before any part and after each one. After the last part, that is its loss.
        self._bounds = [[least] for _ in range(count)]
        self._cutoff = Cutoff(need, self._fits.context.scale)
        #: The candidates that wait for a fit, as a heap by bound; those with a fit under way; and those fits' keys.
        self._waiting: list[tuple[float, int]] = []
        self._running: set[int] = set()
        self._taken: set[int] = set()
        self.total = self.left = sum(key + part not in self._fits.losses for key in keys for part in order)
        for candidate in range(count):
            self._advance(candidate)

    def take(self) -> FitRequest | None:
        if not self._waiting or self._waiting[0][0] > self._cutoff.limit:
            return None
        _, candidate = heappop(self._waiting)
        return self._start(candidate, self._next_part(candidate))

    def guess(self) -> FitRequest | None:
        for bound, candidate in sorted((self._bounds[each][-1], each) for each in self._running):
            key = self._keys[candidate]
            for part in self._order if bound <= self._cutoff.limit else ():
                if key + part not in self._taken and key + part not in self._fits.losses:
                    return self._start(candidate, part)
        return None

    def record(self, item: FitRequest, value: float | Exception) -> None:
        self._fits.record(item, value)
        _, _, part, candidate = item
        if candidate in self._running and part == self._next_part(candidate):
            self._running.remove(candidate)
            self._advance(candidate)

    def scan(self) -> Scan:
        """The outcome. It ignores any fit beyond the proof, so it is the same whatever was cached or ran at once."""
        count, n_parts = len(self._bounds), len(self._order)
        losses, status, errors = np.empty(count), np.zeros(count, np.int8), {}
        for candidate, bounds in enumerate(self._bounds):
            proof = next((bound for bound in bounds[:n_parts] if bound > self._cutoff.limit), None)
            if proof is not None:
                losses[candidate], status[candidate] = proof, Status.BOUND
                continue
            losses[candidate] = bounds[-1]
            last = self._keys[candidate] + self._order[len(bounds) - 2]
            if last in self._fits.errors:
                errors[candidate] = self._fits.errors[last]
        return Scan(losses, status if status.any() else None, errors=errors)

    def _next_part(self, candidate: int) -> int:
        return self._order[len(self._bounds[candidate]) - 1]

    def _start(self, candidate: int, part: int) -> FitRequest:
        fit: FitRequest = self._make(candidate, part)
        self._running.add(candidate)
        self._taken.add(fit[0])
        self.left -= 1
        return fit

    def _advance(self, candidate: int) -> None:
        """Take in the candidate's parts that are known, in order, and queue it for the first that is not."""
        bounds, key, known = self._bounds[candidate], self._keys[candidate], self._fits.losses
        n_parts = len(self._order)
        # Summed in the parts' own order, so that a subset has one loss however it is reached.
        parts = [bounds[0]] * n_parts
        for depth, part in enumerate(self._order, start=1):
            if key + part not in known:
                if key + part in self._taken:
                    self._running.add(candidate)
                else:
                    heappush(self._waiting, (bounds[-1], candidate))
                return
            parts[part] = known[key + part]
            if depth == len(bounds):
                bounds.append(sum(parts) / n_parts if depth == n_parts or bounds[0] > -math.inf else bounds[0])
            if math.isnan(parts[part]):
                bounds[-1] = math.nan
            if math.isnan(bounds[-1]):
                return
        self._cutoff.record(bounds[-1:])


class LazyState(RefitState):
    """`lazy=True`: trusts what a move was worth when it was last scored, and scores again only those that might win.

    The answer is exact if no move ever becomes more attractive as the search goes on, and approximate otherwise.
    """

    def __init__(self, fits: FitStore, mask: BoolArray) -> None:
        super().__init__(fits, mask)
        #: How much moving each unit changed the loss when that was last scored, or NaN. Forks share it: never mutate.
        self._changes = np.full(len(mask), math.nan)
        #: By how much each move that scored better than its guess did so.
        self._surprises: tuple[float, ...] = ()

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        guesses = self.loss + self._changes[units]
        losses, status, errors = guesses.copy(), np.full(len(units), Status.STALE, np.int8), {}
        cutoff = Cutoff(need, self._fits.context.scale)
        noises: list[float] = []

        def score(positions: IntArray) -> None:
            fresh = RefitState.scan(self, direction, units[positions], EVERY)
            losses[positions], status[positions] = fresh.loss, 0 if fresh.status is None else fresh.status
            errors.update({int(positions[at]): error for at, error in (fresh.errors or {}).items()})
            finite = np.isfinite(fresh.loss)
            cutoff.record(fresh.loss[finite].tolist())
            noises.extend(map(self._noise, units[positions[finite]].tolist()))
            with np.errstate(invalid="ignore"):
                ahead = np.nan_to_num(guesses[positions] - fresh.loss, posinf=0.0)
            self._surprises += tuple(ahead[ahead > slack(self.loss, self._fits.context.scale)].tolist())

        unknown = ~np.isfinite(guesses) | (need.top >= len(units))
        if unknown.any():
            score(unknown.nonzero()[0])
        queue = self._by_promise(units, (~unknown).nonzero()[0])
        for place, position in enumerate(queue.tolist()):
            if not self._might_win(guesses[position], cutoff.last, noises):
                break
            self._score_ahead(direction, units[queue[place:]])
            score(queue[place : place + 1])
        exact = status == Status.EXACT
        self._remember(direction, units[exact], losses[exact])
        return Scan(losses, status, errors=errors)

    def apply(self, direction: Direction, unit: int) -> None:
        super().apply(direction, unit)
        self._changes = self._changes.copy()
        self._changes[unit] = math.nan

    def _by_promise(self, units: IntArray, positions: IntArray) -> IntArray:
        """`positions`, the most promising first. Guesses that are equal up to rounding stay in input order."""
        changes, rounding = self._changes[units[positions]], slack(self.loss, self._fits.context.scale)
        return positions[np.argsort(np.round(changes / rounding) if rounding else changes, kind="stable")]

    def _remember(self, direction: Direction, units: IntArray, losses: FloatArray) -> None:
        with np.errstate(invalid="ignore"):
            earlier, changes = self._changes[units], losses - self.loss
            # Over folds, a drop's cost varies mostly by chance, so an average guesses better. An add's gain decays.
            if direction is DROP and len(self._parts) > 1:
                changes = np.where(np.isfinite(earlier), (earlier + changes) / 2, changes)
        self._changes = self._changes.copy()
        self._changes[units] = changes

    def _might_win(self, guess: float, leader: float, noises: list[float]) -> bool:
        """Over folds, a lead within one standard error is luck, and chasing it finds no better features.

        A single score has no standard error. If it is noisy, moves beat their guesses, and others may by twice as much.
        """
        margin = -_root_mean_square(noises) if len(self._parts) > 1 else 2 * _root_mean_square(self._surprises)
        return guess < leader + margin - slack(leader, self._fits.context.scale)

    def _noise(self, unit: int) -> float:
        """The standard error of the change that a move makes, over the folds. It is 0 where there are none."""
        if len(self._parts) == 1 or not math.isfinite(self.loss):
            return 0.0
        key, losses = self._key ^ self._fits.unit_keys[unit], self._fits.losses
        return standard_error(np.array([losses[key + part] - loss for part, loss in enumerate(self._parts)]))

    def _score_ahead(self, direction: Direction, queue: IntArray) -> None:
        """Give spare workers the candidates that are next in line. Their scores wait in the cache until asked for."""
        count = self._fits.workers.width // len(self._parts)
        if count > 1 and self._key ^ self._fits.unit_keys[queue[0]] not in self._fits.losses:
            RefitState.scan(self, direction, queue[:count], EVERY)


def _root_mean_square(values: Sequence[float]) -> float:
    return math.hypot(*values) / math.sqrt(max(len(values), 1))
