"""A likelihood in which each level of a factor has an effect of its own, which is solved for and never shown.

Levels share no rows, so their block of the Hessian is diagonal, and at given slopes each effect is the root of one
equation. What is left is the profile likelihood of the slopes (Stammann, Heiss and McFadden 2016, "Estimating fixed
effects logit models with large panel data"). Its gradient is the inner likelihood's. Its Hessian is a Schur complement:
the inner one, of columns that are centred within the levels. So the usual solver fits it, in time that does not grow
with the number of levels.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.glm.curvature import Curvature
from pareback.numerics.glm.likelihoods import Likelihood

#: Under any link, a row whose predictor is this far out on the side of its outcome has no loss but for rounding.
_FAR = 45.0
#: An effect is settled when its Newton step is this short. The step is then allowed for to first order.
_SETTLED = 1e-7
#: The longest first step, and how many steps are taken before slow progress is put right.
_FIRST_STEP, _PLAIN_STEPS, _MOST_STEPS = 2.0, 3, 200
_TINY = float(np.finfo(float).tiny)


class Levels:
    """The levels of rows that are sorted by level. Arrays have the rows, or the levels, on their last axis."""

    def __init__(self, sizes: IntArray) -> None:
        self.sizes, self.starts, self.n_rows = sizes, sizes.cumsum() - sizes, int(sizes.sum())

    def sums(self, values: FloatArray) -> FloatArray:
        """Any entries after the rows, which belong to ancillary parameters, are left out."""
        return np.add.reduceat(values[..., : self.n_rows], self.starts, axis=-1)

    def means(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        rows = slice(self.n_rows)
        return np.asarray(self.sums(values[..., rows] * weights[rows]) / self.sums(weights).clip(_TINY))

    def to_rows(self, values: FloatArray) -> FloatArray:
        return values.repeat(self.sizes, axis=-1)

    def centred(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        """What is constant within the levels becomes exactly zero."""
        values = values - self.to_rows(values[..., self.starts])
        values -= self.to_rows(self.means(values, weights))
        return values


class WithinLevels(Curvature):
    """The curvature that is left once each level's effect has followed the slopes, plus that of `Absorbed`'s `pin`."""

    def __init__(self, inner: Curvature, levels: Levels, pin: FloatArray) -> None:
        self._inner, self._levels, self._pin = inner, levels, pin

    def by_row(self) -> FloatArray:
        return self._inner.by_row()

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        centred, rows = self._centred(left), slice(len(self._pin))
        pinned = (left[..., rows] @ self._pin)[..., :, None] * (right[..., rows] @ self._pin)[..., None, :]
        return np.asarray(self._inner.gram(centred, centred if left is right else self._centred(right)) + pinned)

    def _centred(self, columns: FloatArray) -> FloatArray:
        levels, centred = self._levels, columns.copy()
        centred[..., : levels.n_rows] -= levels.to_rows(levels.means(self._inner.working(columns), self.by_row()))
        return centred


class Absorbed(Likelihood):
    """The least value of `inner` over the effects of the `levels`. `inner` has one equation and an intercept.

    The effects make the intercept redundant. So that models keep their usual form, a quadratic term holds the mean of
    the predictor at zero. It vanishes at every minimum.
    """

    spreads_by_range = True

    def __init__(self, inner: Likelihood, levels: Levels) -> None:
        super().__init__(inner.y, inner.weights)
        self.inner, self.levels, self.bounded, self.ancillary = inner, levels, inner.bounded, inner.ancillary
        self.size, self.resolution = inner.size, inner.resolution
        self._pin = inner.weights * (inner.size**0.5 / inner.weights.sum())
        self._offset = np.zeros(levels.n_rows) if inner.offset is None else inner.offset
        intercept, others = np.split(inner.intercepts(), [1])
        #: For each level: 1 or -1 if its rows gain for ever as its effect rises or falls, and otherwise 0.
        self.runs_off = np.zeros(len(levels.sizes))
        with np.errstate(all="ignore"):
            for side in (-1, 1):
                slopes = inner.row_derivatives(np.append(side * _far(others) - self._offset, others))[0]
                self.runs_off[levels.sums((side * slopes > 0).astype(float)) == 0] = side
            self._start = intercept.repeat(len(levels.sizes))
            self._start = self._solve(np.append(np.zeros(levels.n_rows), others))[0]

    def around(self, inner: Likelihood) -> Absorbed:
        """With another likelihood of the same rows, under which the same levels run off."""
        other = copy(self)
        other.inner, other.bounded, other.ancillary = inner, inner.bounded, inner.ancillary
        return other

    @np.errstate(all="ignore")
    def effects(self, eta: FloatArray) -> FloatArray:
        """Each level's best effect, beside one model's predictor. One that runs off puts all its rows far out."""
        levels, sides = self.levels, self.runs_off
        along = levels.to_rows(sides) * (eta[: levels.n_rows] + self._offset)
        far = sides * (_far(eta[levels.n_rows :]) - np.minimum.reduceat(along, levels.starts))
        return np.where(sides == 0, self._solve(eta)[0], far)

    @np.errstate(all="ignore")
    def completed(self, eta: FloatArray) -> FloatArray:
        """Predictors of any leading shape, with the best effects added: those of the inner likelihood."""
        return np.array([self._solve(each)[1] for each in eta.reshape(-1, eta.shape[-1])]).reshape(eta.shape)

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        values, slopes = self.inner.evaluate(self.completed(eta))
        return values + self._add_pin(eta, slopes), slopes

    def expand(self, eta: FloatArray) -> tuple[float, FloatArray, Callable[[], Curvature]]:
        value, slopes, curvature = self.inner.expand(self.completed(eta))
        return value + self._add_pin(eta, slopes).item(), slopes, lambda: self._within(curvature())

    def curvature(self, eta: FloatArray) -> Curvature:
        return self._within(self.inner.curvature(self.completed(eta)))

    def information(self, eta: FloatArray) -> Curvature | None:
        information = self.inner.information(self.completed(eta))
        return information and self._within(information)

    def dispersion(self, eta: FloatArray, residual_df: float) -> float:
        return self.inner.dispersion(self.completed(eta), residual_df)

    def intercepts(self) -> FloatArray:
        return np.append(0.0, self.inner.intercepts()[1:])

    def spread(self, change: FloatArray) -> FloatArray:
        """An effect follows its rows, to between the least and the greatest of their changes. So it is the range."""
        rows, others = np.split(change[:, 0], [self.levels.n_rows], axis=1)
        return np.asarray(np.maximum(np.ptp(rows, axis=1), np.abs(others).max(axis=1, initial=0.0)))

    def _within(self, curvature: Curvature) -> Curvature:
        return WithinLevels(curvature, self.levels, self._pin)

    def _add_pin(self, eta: FloatArray, slopes: FloatArray) -> FloatArray:
        """Add the quadratic term's derivative to `slopes`, and give its value."""
        excess = eta[:, 0, : len(self._pin)] @ self._pin
        slopes[:, 0, : len(self._pin)] += excess[:, None] * self._pin
        return np.asarray(np.square(excess) / 2)

    def _solve(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The effects that are finite, and one model's predictor with all of them, by Newton's method in each level.

        The value is convex in an effect, so its slopes bracket the root. Where the steps fail to shrink, the bracket is
        halved, or until there is one the step is doubled (Press et al., "Numerical Recipes", 9.4).
        """
        levels, rows, free = self.levels, slice(self.levels.n_rows), self.runs_off == 0
        base, sides = eta.copy(), levels.to_rows(self.runs_off)
        np.copyto(base[rows], sides * _far(eta[levels.n_rows :]) - self._offset, where=sides != 0)
        effects, total = np.where(free, self._start, 0.0), base.copy()
        low, high, last = (np.full(len(free), each) for each in (-np.inf, np.inf, _FIRST_STEP / 2))
        for count in range(_MOST_STEPS):
            np.add(base[rows], levels.to_rows(effects), out=total[rows])
            slope, bend = map(levels.sums, self.inner.row_derivatives(total))
            step = np.where(free, -slope / bend.clip(_TINY), 0.0)
            step = np.where(np.isnan(step), -slope, step)  # Both have overflowed.
            size = np.abs(step)
            going = (size > _SETTLED) & (np.abs(slope) * size > self.resolution / 100)
            step = np.where(going | (size < _FIRST_STEP), step, 0.0)
            if not going.any():
                effects = effects + step
                break
            low, high = np.where(slope < 0, effects, low), np.where(slope > 0, effects, high)
            longest = np.maximum(2 * last, _FIRST_STEP)
            is_slow = going & (size > last / 2) & (count >= _PLAIN_STEPS)
            moved = effects + np.where(is_slow, np.copysign(2 * last, step), step.clip(-longest, longest))
            halve = going & (high - low < np.inf) & (is_slow | (moved <= low) | (moved >= high))
            moved = np.where(halve, (low + high) / 2, moved)
            effects, last = moved, np.abs(moved - effects)
        else:
            effects = effects + np.nan
        np.add(base[rows], levels.to_rows(effects), out=total[rows])
        return effects, total


def _far(ancillary: FloatArray) -> float:
    """Beyond any thresholds too."""
    return _FAR + float(np.abs(ancillary).max(initial=0.0))
