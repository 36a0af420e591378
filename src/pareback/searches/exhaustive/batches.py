"""The lower levels of the tree, for a state that can price many of its parts at once.

Making a state and scanning it costs as much as pricing some fifty subsets together. So below a state with few movable
units, those keep the order that it gave them, and the children of many subtrees are priced in one call.
"""

from collections.abc import Callable

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.protocol import DROP, Scan
from pareback.core.trace import ScanRecord
from pareback.engine.run import Cursor, Run
from pareback.searches.exhaustive.collector import Collector

#: With more movable units than this, putting them in order again saves more than it costs.
MOST_UNITS = 24
#: The most subtrees that branch together.
_SUBTREES = 1024


def cover_in_batches(
    run: Run,
    collector: Collector,
    root: Cursor,
    price: Callable[[BoolArray, float], FloatArray],
    least_df: FloatArray,
    rises: dict[int, float],
) -> None:
    """Cover the subsets that lack two or more of the root's movable units.

    Args:
        price: The root's `State.parts`.
        rises: For each movable unit, in the order of the tree, what its drop adds to the root's floors at least.
    """
    units, singles, space = np.array(list(rises)), np.array(list(rises.values())), run.space
    floors = root.state.floor(np.arange(float(least_df @ root.node.mask) + 1))
    # Each has a row for each place in the order: a mask of the unit there, and one of the units after it.
    own = units[:, None] == np.arange(len(space))
    later = own[::-1].cumsum(axis=0)[::-1] > own

    def floor_at(df: FloatArray) -> FloatArray:
        return floors.take(df.astype(np.intp), mode="clip")

    def promising(masks: BoolArray, last: IntArray, rise: FloatArray) -> BoolArray:
        """Whether each subset, or one without some of the units after the `last` to leave, could be wanted."""
        fixed, (above, below) = masks & ~later[last], space.requires.T
        sizes = fixed.sum(axis=1)
        floor = floor_at(fixed @ least_df + np.maximum(collector.low - sizes, 0) * least_df[units].min()) + rise
        allowed = (sizes <= collector.high) & (masks.sum(axis=1) >= collector.low)
        allowed &= (fixed[:, above] <= masks[:, below]).all(axis=1)
        if space.costs is not None:
            allowed &= fixed @ space.costs <= space.cost_limit
        return np.asarray(allowed & (floor <= collector.ceiling))

    waiting = [(root.node.mask ^ own, np.arange(len(units)), singles)]
    while waiting:
        masks, last, rise = waiting.pop()
        if len(masks) > _SUBTREES:
            waiting.append((masks[_SUBTREES:], last[_SUBTREES:], rise[_SUBTREES:]))
        parents, last = (last[:_SUBTREES, None] < np.arange(len(units))).nonzero()
        masks, rise = masks[parents] ^ own[last], np.maximum(rise[parents], singles[last])
        if not (live := promising(masks, last, rise)).any():
            continue
        masks, last, rise = masks[live], last[live], rise[live]
        run.budget.spend(len(masks))
        losses = price(masks, collector.ceiling)
        if np.isnan(losses).any():
            run.failures.append(ScanRecord(DROP, units[last], Scan(losses)))
        _offer(run, collector, masks, losses)
        # As for a single drop, the rise is the change of loss plus the penalty that is saved.
        waiting.append((masks, last, np.fmax(rise, losses - root.state.loss + floors[-1] - floor_at(masks @ least_df))))


def _offer(run: Run, collector: Collector, masks: BoolArray, losses: FloatArray) -> None:
    masks, losses = masks[below := losses <= collector.ceiling], losses[below]
    if not run.rules:
        collector.offer_scored(masks, losses)
        return
    for mask, loss in zip(masks, losses.tolist(), strict=True):
        if collector.wants(mask, loss):
            collector.offer(run.evaluator.start(mask), mask)
