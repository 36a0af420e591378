"""Bounds for adding any one of many columns, from one quick pass over them all.

They are those of `neighbourhood`, with each step's spread bounded by Cauchy and Schwarz, and with room for the worst
rounding of the products. Only the columns that they cannot rule out need to be looked at again.

Here `whitened` is the parent's columns by position, (coefficients, rows). The length of a row in it is the most that
the row's predictor can move in a step of length 1.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.units import UnitColumns
from pareback.numerics.glm.columns import StandardColumns
from pareback.numerics.glm.curvature import Coupled, Diagonal
from pareback.numerics.glm.neighbourhood import LEAST_PIVOT, Adds, dual_bound
from pareback.numerics.glm.newton import Model, Solution, newton
from pareback.numerics.glm.pruning import BoundPruner, CandidateBatch, batch_size

_BLOCK_CELLS = 1 << 16
#: Adds are screened when they are `_MANY` times as many as the likeliest, which get a close look at once.
_LIKELIEST, _MANY = 3, 64
#: Under separation, a row is taken to be fitted perfectly if its slope and its curvature are both within so many times
#: the tolerance of the fit.
_PERFECT = 1e3
#: `relax` leaves out rows whose residuals add up to this much, if no more than `_FEW` of all then remain.
_SETTLED_ROWS, _FEW = 0.25, 0.7


def shortlist(
    parent: Solution, source: StandardColumns, members: UnitColumns, pruner: BoundPruner, df: IntArray
) -> Iterator[IntArray]:
    """Yield the adds that need a close look, likeliest first, for the caller to run through `pruner`.

    The others are pruned here, and their degrees of freedom are written to `df`.
    """
    everyone, size = np.arange(len(df)), pruner.top + _LIKELIEST
    if len(df) <= max(_MANY * size, len(source.varies) / 8) or (screened := screen(parent, source)) is None:
        yield everyone
        return
    columns, df[:] = members.table(everyone, 1), members.widths * parent.model.likelihood.equations
    estimates, bounds = (each[columns[:, 0]] for each in screened)
    yield (likeliest := estimates.argpartition(size)[:size])
    single = (members.widths == 1) & ~np.isnan(bounds)
    pruner.prune(everyone[single], bounds[single])
    left = ~pruner.pruned
    left[likeliest] = False
    rest = left.nonzero()[0][estimates[left].argsort()]
    relaxed, size = (relax(parent), size) if len(rest) > _MANY * size else (None, len(rest))
    while rest.size:
        # Nothing beats a perfect fit of as many columns, and of tied moves the earliest is made.
        perfect = single & ~pruner.pruned & (pruner.values <= parent.model.likelihood.resolution)
        if len(earliest := perfect.nonzero()[0]) >= pruner.top:
            later = single[rest] & (rest > earliest[pruner.top - 1])
            pruner.give_up(rest[later], 0.0)
            rest = np.sort(rest[~later])
        some, rest, size = rest[:size], rest[size:], min(4 * size, 8 * batch_size(len(source.shares)))
        if relaxed and (plain := some[single[some]]).size:
            near = Adds(relaxed[1], source[columns[plain]].take(relaxed[0], axis=2))
            pruner.rule_out(CandidateBatch(near, near.independent.nonzero()[0], plain))
        if (some := some[~pruner.pruned[some]]).size:
            yield some


@np.errstate(all="ignore")
def screen(parent: Solution, source: StandardColumns) -> tuple[FloatArray, FloatArray] | None:
    """For each column: an estimate of the value with it, and a lower bound. None for a model that has no screen.

    A column gains about score² / (2 pivot), where the score is its product with the slopes, and the pivot is the
    curvature that it keeps beside the parent's columns. The bound is NaN if it may depend on those.
    """
    likelihood, point = parent.model.likelihood, parent.point
    if isinstance(parent.curvature, Coupled) and source.sparse is not None:
        return _screen_classes(parent, parent.curvature, source.scaled[0])
    if not (likelihood.bounded and isinstance(parent.curvature, Diagonal)):
        return None
    # In units of the likelihood's size, which single precision can hold.
    unit = likelihood.size
    weights, slopes = parent.curvature.weights / unit, point.slopes[0, 0] / unit
    whitened = parent.root @ parent.model.columns * np.sqrt(unit)
    if parent.separated:
        # Such rows can be left out, since a loss is never negative. A badly fitted row may have no curvature either,
        # but it still pulls on the coefficients, so it stays.
        whitened *= unit * np.maximum(weights, np.abs(slopes)) > _PERFECT * likelihood.tolerance(point.value)
    longest = np.sqrt(np.einsum("kn,kn->n", whitened, whitened).max())
    sides = np.vstack([slopes, whitened * weights]).T
    products, own, reach, rounding = (_dense if source.sparse is None else _sparse)(source, sides, weights)
    error = rounding * np.sqrt(own * len(whitened))
    overlap = np.sqrt(np.einsum("jk,jk->j", products[:, 1:], products[:, 1:])) + error
    pivot, left = own * (1 - rounding) - np.square(overlap), float(np.linalg.norm(parent.gradient)) / np.sqrt(unit)
    score = np.abs(products[:, 0]) + rounding * reach * np.abs(slopes).sum() + overlap * left
    gain = unit * (np.square(score) / pivot + left**2) / 2
    bounds = dual_bound(point.value, gain, score / pivot * (reach + overlap * longest) + left * longest, parent.growth)
    if source.sparse is not None:
        # At best, a column fits its non-zero rows perfectly, and the parent's columns need fit only the others.
        entries = source.scaled[0]
        pull, kept = _sparse_pulls(entries, -slopes[entries.indices], whitened, weights, left)
        rest = point.value - _with_values(entries, 1.0) @ likelihood.losses(point.eta[0])
        bounds = np.maximum(bounds, dual_bound(rest, unit * pull**2 / kept / 2, pull / kept * longest, parent.growth))
    independent = pivot > LEAST_PIVOT * np.maximum(own, 0.01)
    estimates = np.where(independent, np.fmax(point.value - gain, bounds), point.value)
    return estimates, np.where(independent, bounds, np.nan)


def _screen_classes(parent: Solution, curvature: Coupled, entries: Any) -> tuple[FloatArray, FloatArray]:
    """`screen` for a multinomial model and sparse columns, which are the rows of `entries`.

    At best, a column fits its non-zero rows perfectly, and the parent's columns need fit only the others.
    """
    likelihood, point, pattern = parent.model.likelihood, parent.point, _with_values(entries, 1.0)
    shares, slopes = curvature.every_share(), point.slopes[0]
    # How a step moves each equation's predictor, (equations, coefficients, rows); and how far it can move each class's
    # from the row's mean one, squared, (classes, rows).
    whitened = parent.root.reshape(len(parent.root), -1, len(slopes)).transpose(2, 0, 1) @ parent.model.columns
    mean = np.einsum("ekn,en->kn", whitened, shares[1:])
    squares = np.array([np.square(each - mean).sum(axis=0) for each in (0.0, *whitened)])
    expected = likelihood.weights * shares
    kept = np.maximum(1 - pattern @ (expected * squares).sum(axis=0), 0.0)
    if parent.separated:  # A class that has no chance in a row can be left out of it, which only lowers the loss.
        observed = likelihood.y == np.arange(len(shares))[:, None]
        squares *= observed | (expected > _PERFECT * likelihood.tolerance(point.value))
    longest = np.sqrt(np.sort(squares, axis=0)[-2:]).sum(axis=0).max()
    pull = np.linalg.norm(pattern @ np.einsum("ekn,en->nk", whitened, slopes), axis=1) + np.linalg.norm(parent.gradient)
    rest = point.value - pattern @ likelihood.losses(point.eta[0])
    bounds = dual_bound(rest, pull**2 / kept / 2, pull / kept * longest, parent.growth)
    # The estimate is half of Pearson's statistic for the classes of a column's own rows.
    scores, squared = entries @ np.vstack([-slopes.sum(axis=0), slopes]).T, entries.power(2)
    gain = (np.square(scores) / (squared @ expected.T)).sum(axis=1) / 2
    # If the parent spanned a column, its rows would hold all the curvature in its direction, unless there were none.
    independent = (kept > 1e-3) & (squared @ curvature.by_row() > 1e-3 * likelihood.size)
    return np.fmax(point.value - gain, bounds), np.where(independent, bounds, np.nan)


@np.errstate(all="ignore")
def sparse_distances(parent: Solution, entries: Any, ridge: FloatArray) -> FloatArray:
    """How far, by position, the coefficients of a penalised logistic fit can move if a sparse column is added.

    `entries` is a CSR array with a row for each column, whose penalties are `ridge`. With the added coefficient at its
    best, a column's own rows are one convex term in the parent's coefficients, and only its gradient is needed. The
    distance then follows as in `descent.settle_predictions`. It is infinite where nothing can be proven.
    """
    part, x = parent.model.likelihood.part(rows := entries.indices), entries.data
    assert part is not None
    sizes, eta = np.diff(entries.indptr), parent.point.eta[..., rows]
    owner, largest = np.arange(len(sizes)).repeat(sizes), abs(entries).max(axis=1).toarray().ravel()
    slopes = before = parent.point.slopes[0, 0, rows]
    bends, coefficients = parent.curvature.by_row()[rows], np.zeros(len(sizes))
    gradient = np.bincount(owner, slopes * x, len(sizes)).astype(float)
    for _ in range(3):  # Newton's method for every added coefficient at once. No predictor moves by more than 2.
        bend = np.bincount(owner, bends * x * x, len(sizes)) + ridge
        coefficients -= gradient / np.maximum(bend, np.abs(gradient) * largest / 2)
        _, moved_slopes, curvature = part.expand(eta + coefficients[owner] * x)
        slopes, bends = moved_slopes[0, 0], curvature().by_row()
        gradient = np.bincount(owner, slopes * x, len(sizes)) + ridge * coefficients
    whitened = parent.root @ parent.model.columns
    lengths = np.linalg.norm(whitened, axis=0)
    # The penalty alone proves how far a coefficient is from its best, and a slope changes at most a quarter as fast.
    error = np.abs(gradient) / ridge * (abs(entries) @ (lengths * parent.model.likelihood.weights)) / 4
    left, longest = error + np.linalg.norm(parent.gradient), max(lengths.max(), 1e-300)
    pull, kept = _sparse_pulls(entries, slopes - before, whitened, parent.curvature.by_row(), left)
    return np.where(longest * pull < kept, -np.log1p(-longest * pull / kept) / longest, np.inf)


def relax(parent: Solution) -> tuple[IntArray, Solution] | None:
    """The rows that the parent does not all but settle, if they are few, and its fit to them alone.

    No model does worse on fewer rows, so their bounds hold for all. The settled rows lie far out, where the least
    change of the coefficients has a great spread, so without them the bounds are also far sharper.
    """
    likelihood, sizes = parent.model.likelihood, np.abs(parent.point.slopes[0, 0])
    order = sizes.argsort()
    unsettled = int(np.count_nonzero(sizes[order].cumsum() > _SETTLED_ROWS * likelihood.weights.mean()))
    rows = np.sort(order[-max(unsettled, 2 * len(parent.root)) :])  # Fewer would be easy to separate.
    if parent.separated or len(rows) > _FEW * len(sizes) or (part := likelihood.part(rows)) is None:
        return None
    fit = newton(Model(part, parent.model.columns.take(rows, axis=1)), parent.coefficients)
    return (rows, fit) if fit.converged and not fit.separated else None


def _sparse_pulls(
    entries: Any, changes: FloatArray, whitened: FloatArray, weights: FloatArray, left: FloatArray | float
) -> tuple[FloatArray, FloatArray]:
    """What each sparse column does to the parent's fit, if it changes the slope of each of its rows by `changes`.

    Returns the length of the parent's gradient then, with `left` added for what it was, and the least share of the
    parent's Hessian that the other rows hold. A column with m entries costs m times the number of coefficients.
    """
    pulls = _with_values(entries, changes) @ whitened.T
    held = _with_values(entries, 1.0) @ (weights * np.einsum("kn,kn->n", whitened, whitened))
    return np.sqrt(np.einsum("jk,jk->j", pulls, pulls)) + left, np.maximum(1 - held, 0.0)


def _with_values(entries: Any, values: FloatArray | float) -> Any:
    """A sparse array with the same pattern."""
    return type(entries)((np.full(entries.nnz, values), entries.indices, entries.indptr), entries.shape)


def _dense(source: StandardColumns, sides: FloatArray, weights: FloatArray) -> tuple[Any, Any, FloatArray, float]:
    """Each column's products with `sides`, its weighted square and its reach; and the rounding of the first two."""
    values, sides, weights = source.single, sides.astype(np.float32, order="C"), weights.astype(np.float32)
    products, own = np.empty((len(values), sides.shape[1]), np.float32), np.empty(len(values))
    step = max(_BLOCK_CELLS // len(weights), 16)
    for block in (slice(start, start + step) for start in range(0, len(values), step)):
        own[block], products[block] = np.square(values[block]) @ weights, values[block] @ sides
    return products, own, source.reach[: len(values)], (sum(sides.shape) + 4) * float(np.finfo(np.float32).eps)


def _sparse(source: StandardColumns, sides: FloatArray, weights: FloatArray) -> tuple[Any, Any, FloatArray, float]:
    """As `_dense`. The columns are not centred, which the intercept makes up for."""
    values, reach = source.scaled
    return values @ sides, values.power(2) @ weights, reach, (len(weights) + 4) * float(np.finfo(float).eps)
