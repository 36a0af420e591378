"""A quick look around a good subset, which can show that a shortlist is too long before anything is proven."""

import heapq
import math

import numpy as np

from pareback.core.arrays import BoolArray, flipped
from pareback.core.protocol import ADD, DROP, EVERY
from pareback.core.trace import Node
from pareback.engine.run import Cursor, Run

#: After its first visits, the look goes on while they have found so many subsets each. Where a list is far too long,
#: they find about twenty. The yield falls with time, so a look that drops below this is not worth finishing.
_FIRST_VISITS, _LEAST_YIELD = 50, 8


def crowd_near(run: Run, start: BoolArray, within: float, most: int) -> list[float]:
    """The losses of over `most` allowed subsets that lie `within` the best of them, or none if it finds no such crowd.

    From `start`, it scores the neighbours of the best subset not yet visited, so it begins as a stepwise search does.
    """
    least = run.evaluator.start(start).loss
    waiting, losses = [(least, start.tobytes())], {start.tobytes(): least}
    seen, visits = set(losses), 0
    while waiting and waiting[0][0] <= least + within and visits < _FIRST_VISITS + len(losses) / _LEAST_YIELD:
        run.budget.tick()
        mask, visits = np.frombuffer(heapq.heappop(waiting)[1], dtype=bool), visits + 1
        for loss, key in _neighbours(run, mask, least + within, seen):
            losses[key] = loss
            heapq.heappush(waiting, (loss, key))
        if waiting and waiting[0][0] < least:
            least = waiting[0][0]
            losses = {key: loss for key, loss in losses.items() if loss <= least + within}
        elif len(losses) > most:
            return list(losses.values())
    return []


def _neighbours(run: Run, mask: BoolArray, ceiling: float, seen: set[bytes]) -> list[tuple[float, bytes]]:
    """The loss and the mask of each allowed subset that is one move away, and no worse than the ceiling.

    Those already `seen` are skipped, since the ceiling never rises. The rest are added to it.
    """
    state, found = run.evaluator.start(mask), []
    cursor = Cursor(state, Node(mask, int(mask.sum()), state.loss, math.nan, state.loss, True))
    for direction in (ADD, DROP):
        keys = {unit: flipped(mask, unit).tobytes() for unit in run.space.legal(mask, direction).tolist()}
        keys = {unit: key for unit, key in keys.items() if key not in seen}
        if keys and run.plan.low <= cursor.node.size_after(direction) <= run.plan.high:
            seen.update(keys.values())
            losses = run.price(cursor, direction, np.array(list(keys)), EVERY._replace(ceiling=ceiling)).ranking()
            found += [(loss, key) for loss, key in zip(losses.tolist(), keys.values(), strict=True) if loss <= ceiling]
    return found
