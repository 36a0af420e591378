"""Fit many neighbours together, by BFGS from the parent's Hessian (Nocedal and Wright, "Numerical Optimization", 6.1).

By position that Hessian is the identity, and it is nearly right for a neighbour, so a few iterations are enough and
none needs a Hessian of its own. `Descent` makes the iterations, and its caller says when a neighbour is done.
`settle_values` stops once the values are known, and `settle_predictions` once the predictions for other rows are.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.numerics.glm.neighbourhood import Adds, Neighbourhood, TrialPoints, dual_bound, predict
from pareback.numerics.glm.newton import Model

_MOST_ITERATIONS = 80
#: Further from the parent's predictor than this, its Hessian can no longer vouch for a value.
_MOST_DRIFT = 25.0
#: Predictions have converged when the next step can move none of them further than this.
_SETTLED = 1e-8

#: Takes some neighbours and a lower bound of each one's value, and says which of them are of no further interest.
Hopeless = Callable[[IntArray, FloatArray], BoolArray]
#: Hears of neighbours as they are solved: their values, the last trial, and their rows in it.
Solved = Callable[[IntArray, FloatArray, TrialPoints, IntArray], None]


class Descent:
    """Iterating over it moves every neighbour one step, and gives the trial that was made.

    Each array has a row for each neighbour in `at`, which are those still going. `position` is the best so far, with
    its `value`, `gradient` and `drift`, and `step` is the one to try next. Set `done` for those that need no more.
    """

    def __init__(self, near: Neighbourhood, at: IntArray) -> None:
        self._near, self.at, self.step = near, at, near.first[at]
        self.tolerance = near.parent.model.likelihood.tolerance(near.parent.point.value)
        self.position = self.gradient = np.zeros_like(self.step)
        self.value = self.drift = np.full(len(at), np.inf)
        self.done = np.zeros(len(at), dtype=bool)
        #: Each inverse Hessian is the identity plus `_left.T @ _right`, which gain two rows at each iteration.
        self._left = self._right = np.empty((len(at), 0, self.step.shape[1]))

    def __iter__(self) -> Iterator[TrialPoints]:
        for iteration in range(_MOST_ITERATIONS):
            trial = self._near.evaluate(self.position + self.step, self.at)
            self._advance(trial, is_first=not iteration)
            yield trial
            going = (~self.done & (self.value < np.inf)).nonzero()[0]
            if not going.size:
                return
            if len(going) < len(self.at):
                for name in ("at", "step", "position", "gradient", "value", "drift", "_left", "_right"):
                    setattr(self, name, getattr(self, name)[going])

    def _advance(self, trial: TrialPoints, is_first: bool) -> None:
        """Move to the trial, and choose the next steps. Where it was worse, stay, and try a quarter of the step."""
        (position, _, value, _, gradient, drift), step = trial, self.step
        worse = ~(value <= self.value + self.tolerance)
        if failed := np.count_nonzero(worse):
            position[worse], gradient[worse] = self.position[worse], self.gradient[worse]
            value[worse], drift[worse] = self.value[worse], self.drift[worse]
        if not is_first:
            self._update(step, gradient - self.gradient)
        self.step = -self._solve(gradient)
        if failed:
            self.step[worse] = step[worse] / 4
        self.position, self.value, self.gradient, self.drift = position, value, gradient, drift

    def _update(self, step: FloatArray, rise: FloatArray) -> None:
        """The BFGS update of each inverse Hessian, from a step and the rise of the gradient along it."""
        bend = np.vecdot(step, rise)[:, None]
        weight = np.where(bend > 0, 1 / bend, 0.0)
        solved = self._solve(rise)
        partner = weight * ((1 + weight * np.vecdot(rise, solved)[:, None]) / 2 * step - solved)
        self._left = np.concatenate([self._left, step[:, None], partner[:, None]], axis=1)
        self._right = np.concatenate([self._right, partner[:, None], step[:, None]], axis=1)

    def _solve(self, vectors: FloatArray) -> FloatArray:
        """Multiply each vector by its neighbour's inverse Hessian."""
        return vectors + (vectors[:, None] @ self._right.mT @ self._left)[:, 0] if self._left.size else vectors


@np.errstate(all="ignore")
def settle_values(
    near: Neighbourhood,
    at: IntArray,
    report: Solved,
    hopeless: Hopeless | None = None,
    tighten: float = 1.0,
    close: float = np.inf,
) -> tuple[IntArray, FloatArray]:
    """Fit the neighbours `at`, and report each as its value settles. `tighten` is as for `newton`.

    Returns those that it did not solve, with a proven lower bound for each that it gave up as hopeless. The others
    have NaN: they lie too far from the parent, and need `newton`. None is given up with over `close` left to gain.
    """
    likelihood, walk = near.parent.model.likelihood, Descent(near, at)
    unsolved, bounds = np.ones(len(near.first), dtype=bool), np.full(len(near.first), np.nan)
    for trial in walk:
        # The curvature here is at least the parent's over `growth`, so the gain that is left is about `gap` at most.
        growth, gain = np.exp(walk.drift + near.parent.drift), np.vecdot(walk.gradient, walk.gradient) / 2
        gap = growth * gain
        if not likelihood.bounded:  # Nothing vouches for that, so the curvature met on the way must agree.
            gap = np.maximum(gap, np.abs(np.vecdot(walk.gradient, walk.step)))
        over = gap <= tighten * walk.tolerance / 2
        if (solved := over.nonzero()[0]).size:
            unsolved[walk.at[solved]] = False
            report(walk.at[solved], (walk.value + np.vecdot(walk.gradient, walk.step) / 2)[solved], trial, solved)
            if len(solved) == len(over):
                break
        may_stop = ~over & (gap <= close)
        if hopeless is not None and (doubted := (hopeless(walk.at, walk.value - gap) & may_stop).nonzero()[0]).size:
            spread = likelihood.spread(near.change(walk.gradient[doubted], some := walk.at[doubted]))
            least = dual_bound(walk.value[doubted], gain[doubted], spread, growth[doubted])
            over[doubted] = proven = hopeless(some, least)
            bounds[some[proven]] = least[proven]
        walk.done = over | ~(walk.drift < _MOST_DRIFT)
    left = at[unsolved[at]]
    return left, bounds[left]


@np.errstate(all="ignore")
def settle_predictions(
    near: Neighbourhood, test: Model, added: FloatArray | None, leverage: float, labels_only: bool
) -> tuple[FloatArray, FloatArray]:
    """Each neighbour's predictor on the rows of `test`, and its drift from the parent. Both are NaN if it is unsolved.

    `added` holds the test rows of the columns that `near` adds. A step of length 1 by position changes no predictor,
    of a training or a test row, by a spread of more than `leverage`, if the step is among the parent's coefficients.

    With `labels_only`, a neighbour is done as soon as its predicted classes are proven. Along any line, a predictor
    that has moved by s keeps exp(-s) of the curvature (Bach 2010). So the value's slope has turned upwards by the
    time that 1 - exp(-s) reaches the gradient's length times the leverage times exp(drift), and no predictor can move
    further than that s on the way to the optimum. A row whose class leads the next by more than s keeps that class.
    """
    at, leverages = np.arange(len(near.first)), np.full(len(near.first), leverage)
    if isinstance(near, Adds) and added is not None:
        largest = np.maximum(*(np.square(each).max(axis=2).sum(axis=1) for each in (near.added(at), added)))
        own = np.sqrt(largest * min(test.likelihood.equations, 2)) + _lengths(near.overlap) * leverage
        at, leverages = at[near.independent], np.hypot(leverage, _lengths(near.own_root) * own)
    predictors = np.full((len(near.first), test.likelihood.equations, test.columns.shape[1]), np.nan)
    drifts, walk = np.full(len(near.first), np.nan), Descent(near, at)
    for _ in walk if at.size else ():
        reach, length = leverages[walk.at], np.sqrt(np.vecdot(walk.gradient, walk.gradient))
        walk.done = done = reach * np.maximum(length, np.sqrt(np.vecdot(walk.step, walk.step))) < _SETTLED
        shifts = -np.log1p(-reach * length * np.exp(walk.drift))
        if (tried := (done | (shifts < 0.1) if labels_only else done).nonzero()[0]).size:
            some, positions = walk.at[tried], walk.position[tried] + walk.step[tried] * done[tried, None]
            eta = predict(test, near.coefficients(near.steps(positions, some)), None if added is None else added[some])
            if labels_only:
                done[tried] |= _least_leads(eta) > shifts[tried] + _SETTLED
            sure = done[tried]
            predictors[some[sure]], drifts[some[sure]] = eta[sure], walk.drift[tried[sure]]
    return predictors, drifts


def _lengths(matrices: FloatArray) -> FloatArray:
    """The Frobenius norm of each matrix, which bounds how far it can stretch a vector."""
    return np.asarray(np.sqrt(np.einsum("cij,cij->c", matrices, matrices)))


def _least_leads(eta: FloatArray) -> FloatArray:
    """For each model, the least lead that any row's likeliest class has over the next. The reference class is at 0."""
    if eta.shape[1] == 1:
        return np.asarray(np.abs(eta[:, 0]).min(axis=1))
    top, second = np.zeros_like(eta[:, 0]), np.full_like(eta[:, 0], -np.inf)
    for each in eta.swapaxes(0, 1):
        top, second = np.maximum(top, each), np.maximum(second, np.minimum(top, each))
    return np.asarray((top - second).min(axis=1))
