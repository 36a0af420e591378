"""Branch and bound over the subsets of a least-squares problem, compiled. `tree` gives the algebra.

The tree is that of Furnival and Wilson (1974), with the reordering of Hofmann, Gatu and Kontoghiorghes (2007).
A node is a model, with each unit `OUT`, `FREE` or `FIXED`. Each child drops one free unit and fixes those that cost
more to drop, so the largest subtrees lack the most important units. Small subtrees are searched first.
"""

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.protocol import RELATIVE_TOLERANCE
from pareback.numerics.best_subsets.tree import (
    BEYOND_A_TIE,
    FIXED,
    FREE,
    NULL_LENGTH,
    NULL_PIVOT,
    OUT,
    Leaders,
    Stack,
    Statuses,
    Tree,
)
from pareback.numerics.compiled import compiled


@compiled()
def explore(
    tree: Tree, stack: Stack, leaders: Leaders, subtrees: Statuses, waiting: int, quota: int, greedy: bool
) -> tuple[int, int, int]:
    """Search the first `waiting` of `subtrees`, the last one first, until `quota` subsets have been priced.

    Returns how many were not begun, how many follow them with what is left of the last one begun, and how many subsets
    were priced. A `greedy` search follows backward selection alone. If the tree `lists`, `leaders` needs `quota`
    spare rows.
    """
    status, count, spent, left = stack.status, stack.n_free, 0, 0
    stack.cutoff[0], stack.filled[0] = np.inf, len(status) + 1
    for key in leaders.key[: len(status) + 1]:
        _cut(tree, stack, key)
    while waiting > 0 and not left:
        fixed, top = _line_up(stack.order, status, subtrees[waiting - 1])
        if spent + len(status) - fixed - top > quota:
            break
        stack.ready[0] = 0
        for level in range(top):
            _descend(tree.starts, tree.rank, stack, level, 0 if level else fixed)
        waiting, level, entering = waiting - 1, top, True
        while level >= top:
            if entering:
                spent += count[level]
                _expand(tree, stack, leaders, level, greedy)
            at = _next_child(tree, stack, leaders, level, greedy)
            entering = at >= 0 and not left and spent + count[level] - 1 - at <= quota
            if entering:
                _descend(tree.starts, tree.rank, stack, level, at)
                level += 1
            elif at < 0:
                level -= 1
            else:
                for unit in range(len(status)):
                    subtrees[waiting + left, unit] = status[unit]
                left += 1
    return waiting, left, spent


@compiled(helper=True)
def _cut(tree: Tree, stack: Stack, key: float) -> None:
    if tree.answer_only:
        stack.cutoff[0] = min(stack.cutoff[0], key * BEYOND_A_TIE)


@compiled(helper=True)
def _line_up(order: IntArray, status: Statuses, subtree: Statuses) -> tuple[int, int]:
    """Order the top level so that one child after another leads to a subtree's root. Counts the fixed and the out."""
    fixed = dropped = 0
    for unit in range(len(subtree)):
        status[unit] = subtree[unit]
        fixed, dropped = fixed + (subtree[unit] == FIXED), dropped + (subtree[unit] == OUT)
    place = 0
    for wanted in (FIXED, OUT, FREE):
        for unit in range(len(subtree)):
            if subtree[unit] == wanted:
                order[0, place] = unit
                place += 1
    return fixed, dropped


@compiled(helper=True)
def _expand(tree: Tree, stack: Stack, leaders: Leaders, level: int, greedy: bool) -> None:
    """Price the drop of each free unit, offer those subsets, and put the units in order."""
    rows, order, status, starts, priority = stack.rows, stack.order, stack.status, tree.starts, stack.priority
    count, size, base = stack.n_free[level], len(status) - level - 1, level * starts[-1]
    for at in range(count):
        status[order[level, at]] = FIXED
    for at in range(count):
        unit = order[level, at]
        row = base + starts[unit]
        if starts[unit + 1] - starts[unit] == 1 and tree.shrink[unit] > 0:
            squares = rows[row, -1] * rows[row, -1]
            cost, lost = squares / _dot(rows, row, row, 0, tree.rank), 1
        else:
            squares, (cost, lost) = 0.0, _drop(rows, starts, tree.rank, level, order, at, at + 1)
            for each in range(row, base + starts[unit + 1]):
                squares += rows[each, -1] * rows[each, -1]
        rss, rank = max(stack.own_rss[level] + cost, tree.perfect), stack.own_rank[level] - lost
        # A redundant unit looks free to drop, which weakens every bound, so it is settled first.
        stack.rss[level, unit], priority[unit] = rss, (rss if lost or greedy else 2.0)
        stack.rank[level, unit], stack.least[level, unit] = rank, squares * tree.shrink[unit]
        key, status[unit] = tree.slope[rank] * rss + tree.offset[rank], OUT
        if tree.low <= size <= tree.high and _leads(leaders, status, size, key) and _room(tree, status) >= 0:
            slot = stack.filled[0] if tree.lists else size
            stack.filled[0] += tree.lists
            leaders.key[slot], leaders.rss[slot], leaders.rank[slot] = key, stack.own_rss[level] + cost, rank
            _cut(tree, stack, key)
            for each in range(len(status)):
                leaders.members[slot, each] = status[each] != OUT
        status[unit] = FIXED
    _sort(order[level, :count], priority, status, tree.requires, greedy)
    stack.child[level], stack.ready[level] = count, 0


@compiled(helper=True)
def _sort(order: IntArray, priority: FloatArray, status: Statuses, requires: IntArray, greedy: bool) -> None:
    """Sort the units by falling priority, then by number. Insertion is quick, as the parent's order is close."""
    for pair in range(len(requires)):
        above, below = requires[pair, 0], requires[pair, 1]
        if greedy and status[above] != OUT:
            priority[below] = np.inf
        elif status[below] == OUT:  # It has to go, so its subtree is the only one.
            priority[above] = np.inf
    for at in range(1, len(order)):
        unit, place = order[at], at
        while place > 0 and priority[order[place - 1]] <= priority[unit]:
            if priority[order[place - 1]] == priority[unit] and order[place - 1] < unit:
                break
            order[place] = order[place - 1]
            place -= 1
        order[place] = unit
    if greedy:
        order[0], order[-1] = order[-1], order[0]


@compiled(helper=True)
def _next_child(tree: Tree, stack: Stack, leaders: Leaders, level: int, greedy: bool) -> int:
    """Move on to the next child whose subtree could hold a leader, and return its place; -1 if there is none."""
    order, status, count = stack.order, stack.status, stack.n_free[level]
    constrained = len(tree.requires) + len(tree.costs) > 0
    for at in range(stack.child[level] - 1, -1, -1):
        unit, free = order[level, at], count - 1 - at
        status[unit], fixed = OUT, len(status) - level - 1 - free
        if free == 0:
            continue
        passed = order[level, at + 1]
        status[passed] = FREE
        _insert(stack.passed_least, level, free - 1, stack.least[level, passed])
        _insert(stack.passed_widths, level, free - 1, float(tree.starts[passed] - tree.starts[passed + 1]))
        if greedy and at > 0:
            continue
        most = min(tree.high - fixed, _room(tree, status) if constrained else free)
        summed, rank = stack.own_rss[level] + stack.least[level, unit], stack.rank[level, unit]
        # For each number of free units that stay, the others cost at least the sum of the smallest `least` values.
        for joining in range(free - 1, max(tree.low - fixed, 0) - 1, -1):
            summed += stack.passed_least[level, free - 1 - joining]
            rank = max(rank + int(stack.passed_widths[level, free - 1 - joining]), 0)
            slope, offset, size = tree.least_slope[rank], tree.offset[rank], fixed + joining
            floor = slope * max(summed, stack.rss[level, unit]) + offset
            if joining > most or floor > stack.cutoff[0] or not _leads(leaders, status, size, floor):
                continue
            _prepare(tree.starts, stack, level, at)
            width = stack.columns[level + 1, unit]
            if joining <= (2 if width == free + 1 else 0):
                floor = slope * (_least_rss(stack.grams[free + 1], width, joining) - tree.margin) + offset
                if floor > stack.cutoff[0] or not _leads(leaders, status, size, floor):
                    continue
            stack.child[level] = at
            return at
    status[order[level, 0]] = FREE
    return -1


@compiled(helper=True)
def _descend(starts: IntArray, real: int, stack: Stack, level: int, at: int) -> None:
    count = stack.n_free[level]
    _prepare(starts, stack, level, at)
    cost, lost = _drop(stack.rows, starts, real, level, stack.order, at, count)
    stack.own_rss[level + 1], stack.own_rank[level + 1] = stack.own_rss[level] + cost, stack.own_rank[level] - lost
    stack.n_free[level + 1], stack.ready[level + 1] = count - 1 - at, 0
    for place in range(count - 1 - at):
        stack.order[level + 1, place] = stack.order[level, at + 1 + place]


@compiled(helper=True)
def _leads(leaders: Leaders, status: Statuses, size: int, key: float) -> bool:
    """Whether a subtree could hold the best subset of this size, given a floor on its keys.

    Of tied subsets, the best is the one that has the first unit in which they differ.
    """
    rival = leaders.key[size]
    if key > rival * (1 + RELATIVE_TOLERANCE):
        return False
    return key < rival * (1 - RELATIVE_TOLERANCE) or _earlier(status, size, leaders.members[size])


@compiled(helper=True)
def _earlier(status: Statuses, size: int, rival: BoolArray) -> bool:
    """Whether the earliest subset of this size in a subtree comes before `rival`, by the rule for ties."""
    wanted = size
    for unit in range(len(status)):
        wanted -= status[unit] == FIXED
    for unit in range(len(status)):
        taken = status[unit] == FIXED or (status[unit] == FREE and wanted > 0)
        wanted -= status[unit] == FREE
        if taken != rival[unit]:
            return bool(taken)
    return False


@compiled(helper=True)
def _room(tree: Tree, status: Statuses) -> int:
    """How many free units can join the fixed ones; -1 if these alone break a constraint."""
    for pair in range(len(tree.requires)):
        if status[tree.requires[pair, 0]] == FIXED and status[tree.requires[pair, 1]] == OUT:
            return -1
    left, room = tree.cost_limit, len(status)
    for unit in range(len(tree.costs)):
        left -= tree.costs[unit] * (status[unit] == FIXED)
    if len(tree.costs):
        room = 0 if left >= 0 else -1
    for place in range(len(tree.by_cost)):
        if status[tree.by_cost[place]] == FREE:
            left -= tree.costs[tree.by_cost[place]]
            room += left >= 0
    return room


@compiled(helper=True)
def _insert(values: FloatArray, level: int, count: int, value: float) -> None:
    while count > 0 and values[level, count - 1] > value:
        values[level, count] = values[level, count - 1]
        count -= 1
    values[level, count] = value


@compiled(helper=True, reorder=True)
def _drop(
    rows: FloatArray, starts: IntArray, real: int, level: int, order: IntArray, at: int, end: int
) -> tuple[float, int]:
    """Drop the unit at a place, and write the rows of those after it, up to `end`, to the next level.

    Returns the rise in RSS and the fall in rank.
    """
    unit, width = order[level, at], starts[-1]
    source, below = level * width, (level + 1) * width
    cost, lost = 0.0, 0
    for column in range(starts[unit], starts[unit + 1]):
        pivot, first, stop = source + column, real, width
        length = _dot(rows, pivot, pivot, first, stop)
        if length < NULL_LENGTH:
            first, stop = 0, real
            length = _dot(rows, pivot, pivot, first, stop)
            cost, lost = cost + rows[pivot, -1] * rows[pivot, -1] / length, lost + 1
        for place in range(at, end):
            other = order[level, place]
            for row in range(column + 1 if place == at else starts[other], starts[other + 1]):
                factor = _dot(rows, pivot, source + row, first, stop) / length
                for k in range(rows.shape[1]):
                    rows[below + row, k] = rows[source + row, k] - factor * rows[pivot, k]
        source = below
    return cost, lost


@compiled(helper=True, reorder=True)
def _dot(rows: FloatArray, first: int, second: int, begin: int, end: int) -> float:
    total = 0.0
    for k in range(np.uint64(begin), np.uint64(end)):  # unsigned, or the loop would not vectorise
        total += rows[first, k] * rows[second, k]
    return total


@compiled(helper=True, reorder=True)
def _prepare(starts: IntArray, stack: Stack, level: int, at: int) -> None:
    """Make a level's cross-products for its children up to the one at this place, unless that is done.

    They are lower triangles with the target first and the units in reverse, so fixing a unit takes its columns off
    the end.
    """
    if stack.ready[level]:
        return
    grams, picks, count, width = stack.grams, stack.picks, stack.n_free[level], 1
    stack.ready[level], picks[0] = 1, 0
    for place in range(count - 1, -1, -1):
        unit = stack.order[level, place]
        stack.columns[level + 1, unit] = width
        for column in range(starts[unit + 1] - starts[unit]):
            picks[width], width = stack.columns[level, unit] + column, width + 1
    for row in range(width):
        for k in range(row + 1):
            one, other = np.uint64(picks[row]), np.uint64(picks[k])
            grams[count, row, k] = grams[count + 1, max(one, other), min(one, other)]
    for place in range(at):
        source, entry = count - place, count - place - 1
        while width > stack.columns[level + 1, stack.order[level, place]]:
            width -= 1
            pivot = grams[source, width]
            scale = 1 / pivot[width] if pivot[width] > NULL_PIVOT else 0.0
            for row in range(width):
                factor = pivot[row] * scale
                for k in range(row + 1):
                    grams[entry, row, k] = grams[source, row, k] - factor * pivot[k]
            source = entry


@compiled(helper=True, reorder=True)
def _least_rss(gram: FloatArray, width: int, count: int) -> float:
    """The lowest RSS from adding any `count` columns, at most two. `gram` is a lower triangle with the target first."""
    best = 0.0
    for row in range(1, width if count else 0):
        scale = 1 / max(gram[row, row], NULL_PIVOT)
        slope = gram[row, 0] * scale
        gain = slope * gram[row, 0]
        best = max(best, gain)
        for k in range(1, row if count == 2 else 0):
            product, left = gram[k, 0] - slope * gram[row, k], gram[k, k] - scale * gram[row, k] * gram[row, k]
            if product * product > (best - gain) * left:
                best = max(best, gain + product * product / max(left, NULL_PIVOT))
    return float(gram[0, 0] - best)
