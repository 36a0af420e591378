"""A least-squares problem in the form that the best-subsets kernel searches. This module does not load Numba.

Each design column has a row [w | v | b]. The products of the w are the inverse of the cross-product matrix, v is the
column's part in the null space of the design, and b is its coefficient. Dropping a column with no part in the null
space raises the RSS by b² / |w|²; dropping any other costs nothing and keeps the rank. Either way, its row is then
projected out of the others. Working on square roots loses digits with the condition number, not with its square.

A subtree is bounded from both sides. From above, dropping several units costs at least the sum of their b², times
`Tree.shrink`: one over the largest eigenvalue of the scaled inverse, which drops can only reduce. From below, the
subsets with at most two units beside the fixed ones are tried outright on `Tree.gram`. That is quick but less
accurate, so it only ever rules a subtree out, and with a margin.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.protocol import RELATIVE_TOLERANCE, LeastSquares
from pareback.core.space import FeatureSpace
from pareback.numerics.least_squares.system import LEAST_RESIDUAL
from pareback.numerics.linalg.dense import pivoted_qr, triangle

#: Where a unit stands in a subtree: absent from all its subsets, in some, or in all.
OUT, FREE, FIXED = 0, 1, 2
Statuses: TypeAlias = NDArray[np.int8]

#: A smaller squared part in the null space is rounding.
NULL_LENGTH = 1e-16
#: A smaller pivot in the cross-products is rounding too.
NULL_PIVOT = 1e-13
#: Between these singular values, the rank of a subset depends on the order in which its columns are tested.
_DEPENDENT, _INDEPENDENT = 1e-12, 5e-7
#: Rounding moves a residual by about 1e-16 over the least singular value. That must be under 1e-8 of its length,
#: unless no refit would do much better.
_LEAST_PRODUCT, _ALWAYS_SOUND = 2e-8, 2e-3
#: A key this many times the lowest is surely no tie: the tie rule is on losses, which may be a thousand times n.
BEYOND_A_TIE = 1 + 1e-6
#: Rows are padded to a multiple of this, so that loops over them need no scalar tail.
_LANES = 4


class Tree(NamedTuple):
    """All that the kernel reads. Its units and sizes are those of the free units; the fixed ones are projected out."""

    #: Unit u has the rows from `starts[u]` to `starts[u + 1]`. The first `rank` entries of a row are its w.
    rows: FloatArray
    starts: IntArray
    #: What each unit's b² is multiplied by in the bound. It is 0 for a unit that has a part in the null space.
    shrink: FloatArray
    #: The cross-products of the target and the columns, and the most that rounding in them can change an RSS.
    gram: FloatArray
    margin: float
    #: The RSS and rank with every unit. An RSS is a share of the total, and a rank leaves out the fixed units.
    rss: float
    rank: int
    #: Subsets are compared by a key, slope[rank] * rss + offset[rank], which rises with the loss.
    slope: FloatArray
    offset: FloatArray
    #: The least slope at each rank or any higher, for bounds: the penalty of EBIC can fall.
    least_slope: FloatArray
    #: A smaller RSS counts as this one.
    perfect: float
    low: int
    high: int
    #: Whether only the best subset over all sizes is wanted, and not that of each size.
    answer_only: bool
    #: Whether every subset that beats the leader of its size is listed, and the leaders stay as they are.
    lists: bool
    requires: IntArray
    #: The units' costs, and the units from the cheapest up. Both are empty if there is no `max_cost`.
    costs: FloatArray
    by_cost: IntArray
    cost_limit: float


class Leaders(NamedTuple):
    """The best subset so far of each size, and then any spare rows to list subsets in. `members` is (rows, units)."""

    key: FloatArray
    rss: FloatArray
    rank: IntArray
    members: BoolArray

    @classmethod
    def empty(cls, units: int, spare: int = 0) -> Leaders:
        key, rss = np.full((2, rows := units + 1 + spare), np.inf)
        return cls(key, rss, np.zeros(rows, np.intp), np.zeros((rows, units), dtype=bool))

    def copy(self) -> Leaders:
        return Leaders(self.key.copy(), self.rss.copy(), self.rank.copy(), self.members.copy())

    def merge(self, rivals: Leaders) -> None:
        """Take the rivals that win. Of tied subsets, the best has the first unit in which they differ."""
        differing = rivals.members != self.members
        earlier = (rivals.members & differing)[np.arange(len(self.key)), differing.argmax(axis=1)]
        wins = rivals.key < self.key * np.where(earlier, 1 + RELATIVE_TOLERANCE, 1 - RELATIVE_TOLERANCE)
        for ours, theirs in zip(self, rivals, strict=True):
            np.copyto(np.transpose(ours), np.transpose(theirs), where=wins)


class Stack(NamedTuple):
    """The kernel's working memory. Level d of the descent holds a model that lacks d units."""

    #: The levels' rows, one after the other.
    rows: FloatArray
    #: Entry r has the cross-products, given the fixed units, of the target and a level's last r free units.
    grams: FloatArray
    #: By level: the model's RSS and rank, its number of free units, the place of the child being searched, and
    #: whether `grams` is made.
    own_rss: FloatArray
    own_rank: IntArray
    n_free: IntArray
    child: IntArray
    ready: IntArray
    #: By level and place: the free units, the dearest to drop first.
    order: IntArray
    #: By level and unit: its first column in the cross-products that the level inherits, the RSS and rank without it,
    #: and the least that it adds to the cost of a larger drop.
    columns: IntArray
    rss: FloatArray
    rank: IntArray
    least: FloatArray
    #: By level, ascending, for the units after the child: `least`, and minus the number of columns.
    passed_least: FloatArray
    passed_widths: FloatArray
    #: By unit: where it stands in the present subtree, and the value that `order` is sorted by.
    status: Statuses
    priority: FloatArray
    #: By column of a level's cross-products: its place in those of the level above.
    picks: IntArray
    #: This holds one number. No subset with a higher key is wanted.
    cutoff: FloatArray
    #: So does this: how many rows of the leaders are in use.
    filled: IntArray

    @classmethod
    def for_tree(cls, tree: Tree) -> Stack:
        units, (width, length) = len(tree.shrink), tree.rows.shape
        rows, grams = np.empty(((units + 1) * width, length)), np.empty((units + 2, width + 1, width + 1))
        own_rss, (own_rank, n_free, child, ready) = np.empty(units + 1), np.empty((4, units + 1), np.intp)
        order, columns, rank = np.empty((3, units + 1, units), np.intp)
        rss, least, passed_least, passed_widths = np.empty((4, units + 1, units))
        rows[:width], grams[-1], columns[0] = tree.rows, tree.gram, tree.starts[:-1] + 1
        own_rss[0], own_rank[0], n_free[0] = tree.rss, tree.rank, units
        return cls(
            rows, grams, own_rss, own_rank, n_free, child, ready, order, columns, rss, rank, least, passed_least,
            passed_widths, np.empty(units, np.int8), np.empty(units), np.empty(width + 1, np.intp), np.empty(1),
            np.empty(1, np.intp),
        )  # fmt: skip


class Factored(NamedTuple):
    """The free units' columns of a subtree, given its fixed ones, by their singular values."""

    status: Statuses
    #: The target, with length 1 before the fixed units were projected out, and then the columns.
    columns: FloatArray
    starts: IntArray
    total: float
    kept_rank: int
    singular: FloatArray
    right: FloatArray
    #: The target in the basis of the left singular vectors.
    rotated: FloatArray
    rank: int

    @classmethod
    def of(cls, problem: LeastSquares, status: Statuses) -> Factored:
        total = float(np.square(problem.factor[:, -1]).sum())
        # A unit with no columns gets one of zeros.
        padded = np.column_stack((problem.factor, np.zeros(len(problem.factor))))
        free = [problem.columns[unit] if len(problem.columns[unit]) else [-1] for unit in (status == FREE).nonzero()[0]]
        columns, kept_rank = padded[:, np.concatenate([[-2], *free])], 0
        columns[:, 0] /= np.sqrt(total) or 1.0
        if (fixed := (status == FIXED).nonzero()[0]).size:
            kept = padded[:, np.concatenate([[-1], *(problem.columns[unit] for unit in fixed)])]
            basis, upper, _ = pivoted_qr(kept, mode="full")
            kept_rank = int(np.count_nonzero(upper.diagonal() ** 2 > LEAST_RESIDUAL))
            columns = basis[:, kept_rank:].T @ columns
        left, singular, right = np.linalg.svd(columns[:, 1:])
        starts, rank = np.cumsum([0, *map(len, free)]), int(np.count_nonzero(singular > _DEPENDENT))
        return cls(status, columns, starts, total, kept_rank, singular, right, left.T @ columns[:, 0], rank)

    @property
    def rss(self) -> float:
        return float(np.square(self.rotated[self.rank :]).sum())

    def troublemaker(self) -> int | None:
        """A unit to settle first, if some columns are so nearly dependent that the kernel cannot vouch for a subset."""
        weakest = self.singular[: self.rank].min(initial=1.0)
        if weakest >= _ALWAYS_SOUND or (weakest >= _INDEPENDENT and weakest * np.sqrt(self.rss) >= _LEAST_PRODUCT):
            return None
        place = self.starts.searchsorted(np.abs(self.right[self.rank - 1]).argmax(), "right") - 1
        return int((self.status == FREE).nonzero()[0][place])


def plant(
    problem: LeastSquares, factored: Factored, space: FeatureSpace, low: int, high: int, answer_only: bool, lists: bool
) -> Tree:
    """The tree of a subtree's free units. Its fixed and absent units must be closed under the hierarchy."""
    status, columns, starts, total, kept_rank, singular, right, rotated, rank = factored
    free, kept, width = (status == FREE).nonzero()[0], status == FIXED, len(right)
    rows = np.zeros((width, width + _LANES - width % _LANES))
    rows[:, :width] = right.T
    rows[:, :rank] /= singular[:rank]
    rows[:, -1] = rows[:, :rank] @ rotated[:rank]
    parts = np.square(rows[:, rank:width]).sum(axis=1)
    # Dropping a column with a small part in the null space leaves the others nearly dependent.
    weakest = singular[:rank].min(initial=1.0) ** 2 * parts[parts >= NULL_LENGTH].min(initial=1.0)
    rows[parts < NULL_LENGTH, rank:width] = 0.0
    ranks, perfect = kept_rank + np.arange(rank + 1.0), max(problem.perfect / (total or 1.0), 2.0**-66)
    rank_varies = answer_only or lists or rank < width or width > len(free)
    slope, offset = _keys(problem, total, ranks, max(factored.rss, perfect)) if rank_varies else (ranks**0, ranks * 0)
    costs = np.empty(0) if space.costs is None else space.costs[free]
    return Tree(
        rows=rows,
        starts=starts,
        shrink=_whiten(rows, starts, rank, parts >= NULL_LENGTH),
        gram=columns.T @ columns,
        margin=float(8 * width * np.finfo(float).eps / weakest),
        rss=factored.rss,
        rank=rank,
        slope=slope,
        offset=offset,
        least_slope=np.minimum.accumulate(slope[::-1])[::-1].copy(),
        perfect=perfect,
        low=low - int(kept.sum()),
        high=high - int(kept.sum()),
        answer_only=answer_only,
        lists=lists,
        requires=free.searchsorted(space.requires[(status[space.requires] == FREE).all(axis=1)]),
        costs=costs,
        by_cost=costs.argsort(),
        cost_limit=float(space.cost_limit - space.cost(kept)),
    )


def key_above(problem: LeastSquares, factored: Factored, loss: float) -> float:
    """A key that is clearly above that of any subset with this loss, in a tree that `lists`."""
    share = _share_with(problem, factored.total, factored.kept_rank, np.array([loss]), np.ones(1))
    return float(share[0]) * BEYOND_A_TIE


def _whiten(rows: FloatArray, starts: IntArray, rank: int, aliased: BoolArray) -> FloatArray:
    """Make the w of each unit orthonormal, which is a change of basis within the unit. Returns `Tree.shrink`."""
    widths = np.diff(starts)
    estimable = ~np.logical_or.reduceat(aliased, starts[:-1])
    plain = np.repeat(estimable, widths)
    rows[plain] /= np.linalg.norm(rows[plain, :rank], axis=1)[:, None]
    for unit in (estimable & (widths > 1)).nonzero()[0]:
        block = rows[starts[unit] : starts[unit + 1]]
        block[:] = np.linalg.solve(triangle(block[:, :rank].T).T, block)
    roots = rows[plain, :rank]
    return np.asarray(estimable / np.linalg.eigvalsh(roots @ roots.T).max(initial=1.0))


def _keys(problem: LeastSquares, total: float, ranks: FloatArray, least: float) -> tuple[FloatArray, FloatArray]:
    """The slopes and offsets that turn an RSS at each rank into the RSS with the same loss at the first rank.

    Every criterion multiplies the RSS by a penalty or adds one, so a few points settle each line.
    The offset matters most beside the `least` RSS, so it is measured there.
    """
    ranks, points = np.broadcast_arrays(ranks, np.array([[2 * least], [0.5], [1.0]]))
    low, half, whole = _share_with(problem, total, ranks[0, 0], problem.loss(total * points, ranks), points)
    slope = 2 * (whole - half)
    return slope, np.maximum(low - slope * 2 * least, 0.0)


def _share_with(problem: LeastSquares, total: float, rank: float, losses: FloatArray, near: FloatArray) -> FloatArray:
    """The RSS, as a share of `total`, that has each of these losses at this rank. It bisects log(RSS / `near`)."""
    ranks, logs, step = np.full(losses.shape, rank, dtype=float), np.full(losses.shape, -1.0), 256.0
    while (step := step / 2) > 1e-16:
        logs += step * (problem.loss(total * near * np.exp(logs + step), ranks) <= losses)
    return np.asarray(near * np.exp(logs))
