"""Newton's method with step halving, for any `Likelihood`, with or without a ridge penalty.

With the gradient g and the Hessian H, a step is -H⁻¹g. It is expected to gain half the *decrement*, gᵀH⁻¹g (Boyd and
Vandenberghe, "Convex Optimization", 9.5). Under separation the decrement falls to nothing while the steps stay long.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.numerics.glm.curvature import Curvature
from pareback.numerics.glm.likelihoods import Likelihood
from pareback.numerics.linalg.dense import inverse_cholesky

MOST_ITERATIONS = 100
_LARGEST = float(np.finfo(float).max)
#: Added to the Hessian's diagonal, as a share of the size of its entries: just above its rounding.
_DAMPING = 1e-14
#: If the likelihood is `bounded`, a Newton step whose spread is under 1 descends, and proves that the minimum is
#: attained. This leaves a margin.
_SHORT_STEP, _NO_STEP = 0.1, 1e-10
#: The data are called separated after so many steps in a row that gain nothing, though their spread is over this.
_IDLE_STEPS, _LONG_STEP = 3, 0.01
#: Where curvature is lost in rounding, a fit may stop with this many times the tolerance left to gain.
_CRAWL = 100


@dataclass(frozen=True, eq=False)
class Model:
    """Minimise the likelihood's value plus half the sum of `ridge` times the squared coefficients."""

    likelihood: Likelihood
    #: (columns, rows), in C order: ones first if the likelihood has an intercept, then a unit vector for each ancillary
    #: parameter, then standardised columns that are far from dependent.
    columns: FloatArray
    #: One entry for each column.
    ridge: FloatArray | None = None

    def predict(self, coefficients: FloatArray) -> FloatArray:
        """The linear predictors, (models, equations, rows), of some coefficients, (models, coefficients)."""
        count, equations = len(coefficients), self.likelihood.equations
        if equations > 1:
            coefficients = coefficients.reshape(count, -1, equations).mT.reshape(count * equations, -1)
        return _product(coefficients, self.columns).reshape(count, equations, -1)

    def pull_back(self, slopes: FloatArray) -> FloatArray:
        """Gradients by the coefficients, from derivatives by the predictors. It is the transpose of `predict`."""
        count, equations, rows = slopes.shape
        gradient = _product(slopes.reshape(-1, rows), self.columns.T)
        return gradient if equations == 1 else gradient.reshape(count, equations, -1).mT.reshape(count, -1)

    def penalty_gradient(self, coefficients: FloatArray, ridge: FloatArray) -> FloatArray:
        """The gradient of the penalty for each model. Its product with the coefficients is twice the penalty."""
        if self.likelihood.equations == 1:
            return coefficients * ridge
        by_column = coefficients.reshape(len(coefficients), -1, self.likelihood.equations)
        return (by_column @ self.likelihood.coupling() * ridge[..., None]).reshape(coefficients.shape)

    def origin(self) -> FloatArray:
        """The coefficients of a cold start."""
        coefficients, first = np.zeros(len(self.columns) * self.likelihood.equations), self.likelihood.intercepts()
        coefficients[: len(first)] = first
        return coefficients


@dataclass(frozen=True, eq=False)
class Solution:
    """The last point at which the Hessian was taken, and the step that remains from there."""

    model: Model
    point: Point
    curvature: Curvature
    #: `root.T @ root` is the inverse of the Hessian.
    root: FloatArray
    #: The gradient where the Hessian is the identity: `root @ gradient`.
    gradient: FloatArray
    #: The spread of the step that remains.
    spread: float
    converged: bool
    #: Whether the value only approaches its limit, as coefficients grow without end. `value` is then that limit.
    separated: bool
    #: If `curvature` and `root` were carried over from a larger model: the predictor at which they were taken, and the
    #: spread of the change since. `root` then has no extent in the coefficients that were dropped, which stay at zero.
    anchor: FloatArray | None = None
    drift: float = 0.0

    @property
    def growth(self) -> float:
        """The factor by which `curvature` may differ from that at `point`."""
        return math.exp(self.drift)

    @property
    def coefficients(self) -> FloatArray:
        return self.point.coefficients - self.gradient @ self.root if self.converged else self.point.coefficients

    @property
    def perfect(self) -> bool:
        """Whether the separation is complete."""
        return self.separated and self.value <= self.model.likelihood.resolution

    @property
    def value(self) -> float:
        left = float(self.gradient @ self.gradient) / 2 if self.converged else 0.0
        return max(self.point.value - left, 0.0)


class Point(NamedTuple):
    """One model at some coefficients. `value` includes any penalty."""

    coefficients: FloatArray
    #: (1, equations, rows), as is `slopes`, the derivative of the likelihood's value by it.
    eta: FloatArray
    value: float
    slopes: FloatArray
    curvature: Callable[[], Curvature]


@np.errstate(all="ignore")
def newton(
    model: Model,
    start: FloatArray | None = None,
    tighten: float = 1.0,
    cold_value: float = math.inf,
    interrupt: Callable[[Solution], object] | None = None,
) -> Solution:
    """Fit a model from `start`, or cold if there is none or its value is above `cold_value`.

    It stops once twice the gain that is left is under `tighten` times the likelihood's tolerance. The default settles
    the value and the coefficients. 1e-8 settles the Hessian too. Wherever some curvature is lost in rounding,
    `interrupt` is asked whether to give up.
    """
    likelihood = model.likelihood
    point = None if start is None else _point(model, start)
    if point is not None and point.value > cold_value:
        point = _rescale(model, point, 0.25)
    if point is None or not point.value <= min(cold_value, _LARGEST):
        start, point = None, _point(model, model.origin())
    idle = polished = 0
    for iteration in range(MOST_ITERATIONS + 1):
        curvature = point.curvature()
        root, flat = inverse_root(_hessian(model, curvature), likelihood.size)
        gradient = root @ _gradient(model, point)
        step = -gradient @ root
        change = model.predict(step[None])
        spread, decrement = float(likelihood.spread(change)[0]), float(gradient @ gradient)
        if flat and interrupt:
            unfinished = Solution(model, point, curvature, root, gradient, spread, converged=False, separated=False)
            if interrupt(unfinished):
                return unfinished
        tolerance = likelihood.tolerance(point.value)
        # Curvature that is lost in rounding slows the last steps to a crawl, well inside what counts as a tie.
        converged = decrement <= tolerance * (_CRAWL if flat and iteration > MOST_ITERATIONS / 2 else 1)
        idle = idle + 1 if converged and spread > _LONG_STEP else 0
        polished += converged and not idle
        separated = converged and (flat or idle >= _IDLE_STEPS)
        settled = converged and not idle and (decrement <= tighten * tolerance or polished > 2)
        if separated or settled or iteration == MOST_ITERATIONS:
            break
        if (moved := _search(model, point, step, change, spread, decrement)) is None:
            converged = decrement <= tolerance * (_CRAWL if flat else 1)
            separated = converged and (flat or idle > 0)
            break
        point = moved
    if start is not None and not converged:
        return newton(model, None, tighten, interrupt=interrupt)
    return Solution(model, point, curvature, root, gradient, spread, converged, separated)


@np.errstate(all="ignore")
def fit_line(likelihood: Likelihood, values: FloatArray) -> FloatArray:
    """Any intercept, and the slope, of a fit on one column. The slope is sought from 1, as suits a calibration.

    They are NaN if there is no such fit. The likelihood has one equation, and any ancillary parameter is fitted too.
    """
    lead, centre, scale = int(likelihood.has_intercept), values.mean(), float(np.ptp(values))
    if not 0 < scale < math.inf:
        return np.full(1 + lead, np.nan)
    model = _with_lead(likelihood, ((values - centre) / scale)[None])
    start = model.origin()
    cold_value = _point(model, start).value
    start[:lead], start[-1] = centre, scale
    fit = newton(model, start, cold_value=cold_value)
    slope = fit.coefficients[-1] / scale if fit.converged and not fit.separated else math.nan
    return np.array([fit.coefficients[0] - slope * centre, slope])[1 - lead :]


def fit_level(likelihood: Likelihood) -> float:
    """The intercept that fits best beside the likelihood's offset, or NaN. It is sought from 0."""
    model = _with_lead(likelihood, np.empty((0, len(likelihood.y))))
    fit = newton(model, np.append(0.0, model.origin()[1:]))
    return float(fit.coefficients[0]) if fit.converged and not fit.separated else math.nan


def _with_lead(likelihood: Likelihood, columns: FloatArray) -> Model:
    """The model of any intercept, any ancillary parameters, and `columns`, which are (columns, rows)."""
    lead, extra, n_rows = int(likelihood.has_intercept), likelihood.ancillary, columns.shape[1]
    whole = np.zeros((lead + extra + len(columns), n_rows + extra))
    whole[:lead, :n_rows], whole[lead + extra :, :n_rows] = 1.0, columns
    whole[lead : lead + extra, n_rows:] = np.eye(extra)
    return Model(likelihood, whole)


def inverse_root(hessian: FloatArray, size: float) -> tuple[FloatArray, bool]:
    """The inverse of the Cholesky factor, and whether the curvature in some direction is lost in rounding."""
    if not hessian.size:
        return hessian, False
    diagonal, damped, damping = hessian.diagonal(), hessian.copy(), _DAMPING
    sizes = np.maximum(diagonal, min(max(diagonal[diagonal.argmax()], 1e-4 * size), size))
    while damping < math.inf:
        damped.reshape(-1)[:: len(damped) + 1] = diagonal + damping * sizes
        if (root := inverse_cholesky(damped)) is not None:
            return root, bool(np.vecdot(root.T, root.T) @ np.maximum(diagonal, size) * damping > 0.1)
        damping *= 10
    return np.full_like(hessian, np.nan), True


def _search(
    model: Model, point: Point, step: FloatArray, change: FloatArray, spread: float, decrement: float
) -> Point | None:
    """Halve a step until it descends, or double it while the value falls like an exponential's."""

    def at(length: float) -> Point:
        return _point(model, point.coefficients + length * step, point.eta + length * change)

    length, tolerance = 1.0, model.likelihood.tolerance(point.value)
    trial, shortest = at(length), _SHORT_STEP if model.likelihood.bounded else _NO_STEP
    if spread <= shortest:
        return trial
    while not trial.value <= point.value - 0.1 * length * decrement + tolerance:
        if not shortest < length * spread < math.inf:
            return None
        length *= min(0.5, (16 / (length * spread)) ** 0.25)  # an enormous step needs more than halving
        trial = at(length)
    if point.value - trial.value > 0.6 * length * decrement:  # a parabola gains 0.5 of it, and an exponential 0.63
        while (further := at(length := 2 * length)).value < trial.value - tolerance / 100:
            trial = further
        if trial.value < point.value / 2:
            return _rescale(model, trial, 2.0)
    return trial


def _rescale(model: Model, point: Point, factor: float) -> Point:
    """Multiply the coefficients by `factor` while that helps. Near separation, their direction settles first."""
    least_gain = model.likelihood.tolerance(point.value) / 100
    while (other := _point(model, factor * point.coefficients, factor * point.eta)).value < point.value - least_gain:
        point = other
    return point


def _point(model: Model, coefficients: FloatArray, eta: FloatArray | None = None) -> Point:
    eta = model.predict(coefficients[None]) if eta is None else eta
    value, slopes, curvature = model.likelihood.expand(eta)
    if model.ridge is not None:
        value += float(model.penalty_gradient(coefficients[None], model.ridge)[0] @ coefficients) / 2
    return Point(coefficients, eta, value, slopes, curvature)


def _gradient(model: Model, point: Point) -> FloatArray:
    gradient = model.pull_back(point.slopes)
    if model.ridge is not None:
        gradient += model.penalty_gradient(point.coefficients[None], model.ridge)
    return np.asarray(gradient[0])


def _product(vectors: FloatArray, matrix: FloatArray) -> FloatArray:
    """BLAS repacks a matrix for several vectors, which takes longer than reading it two or three times."""
    return (vectors[:, None] @ matrix)[:, 0] if 1 < len(vectors) <= 3 else vectors @ matrix


def _hessian(model: Model, curvature: Curvature) -> FloatArray:
    hessian = curvature.gram(model.columns, model.columns)
    if model.ridge is not None:
        each, equations = np.arange(len(model.ridge)), model.likelihood.equations
        blocks = hessian.reshape(len(each), equations, len(each), equations)
        blocks[each, :, each] += model.ridge[:, None, None] * model.likelihood.coupling()
    return hessian
