"""A quick look around a good subset, which can show that a shortlist is too long before anything is proven."""

import heapq
import math

import numpy as np

from pareback.core.arrays import BoolArray, flipped
from pareback.core.protocol import ADD, DROP, EVERY
from pareback.core.trace import Node
from pareback.engine.run import Cursor, Run

#: The most subsets whose neighbours are scored. Where a list is far too long, about a thousand show it.
_MOST_VISITS = 2_500


def crowd_near(run: Run, start: BoolArray, within: float, most: int) -> list[float]:
    """The losses of over `most` allowed subsets that lie `within` the best of them, or none if it finds no such crowd.

    From `start`, it scores the neighbours of the best subset not yet visited, so it begins as a stepwise search does.
    """
    least = run.evaluator.start(start).loss
    waiting, losses = [(least, start.tobytes())], {start.tobytes(): least}
    for _ in range(_MOST_VISITS):
        if not waiting or not waiting[0][0] <= least + within:
            break
        run.budget.tick()
        for loss, key in _neighbours(run, np.frombuffer(heapq.heappop(waiting)[1], dtype=bool), least + within):
            if key not in losses:
                losses[key] = loss
                heapq.heappush(waiting, (loss, key))
        if waiting and waiting[0][0] < least:
            least = waiting[0][0]
            losses = {key: loss for key, loss in losses.items() if loss <= least + within}
        elif len(losses) > most:
            return list(losses.values())
    return []


def _neighbours(run: Run, mask: BoolArray, ceiling: float) -> list[tuple[float, bytes]]:
    """The loss and the mask of each allowed subset that is one move away, and no worse than the ceiling."""
    state, found = run.evaluator.start(mask), []
    cursor = Cursor(state, Node(mask, int(mask.sum()), state.loss, math.nan, state.loss, True))
    for direction in (ADD, DROP):
        units = run.space.legal(mask, direction)
        if units.size and run.plan.low <= cursor.node.size_after(direction) <= run.plan.high:
            losses = run.price(cursor, direction, units, EVERY).ranking()
            pairs = zip(losses.tolist(), units.tolist(), strict=True)
            found += [(loss, flipped(mask, unit).tobytes()) for loss, unit in pairs if loss <= ceiling]
    return found
