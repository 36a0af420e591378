"""Minimise a deviance by BFGS from a measured Hessian (Nocedal and Wright, "Numerical Optimization", 6.1).

Gradients are exact, and the Hessian comes from their differences. It is measured again wherever the updates go astray.
`glm.newton` cannot serve here: it needs a likelihood of one linear predictor, whose curvature is known row by row.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.numerics.mixed.structure import Structure

_MOST_ITERATIONS = 200
#: The Hessian is measured again after this many updates, and one more for each parameter of the variances.
_UPDATES = 6
#: No parameter of the variances moves further in one step. A standard deviation then changes about fourfold.
_LONGEST_STEP = 1.5
#: Beyond this parameter, the residual variance is under 1e-15 of a group's, and has no digits left.
_LARGEST = 20.0
#: A fit that rounding has stalled counts as converged if it has no more than this left to gain.
_STALLED = 1e-5
_LEAST_CURVATURE = 1e-7
#: The step of a difference of gradients.
DIFFERENCE = 1e-4
#: A direction whose eigenvalue of Φ is below the first has no variance. Below the second it is at the boundary.
_ZERO, _BOUNDARY = 1e-4, 0.1
#: The boundary is tried if, by the Hessian, the deviance there is at most this much higher.
_WITHIN_REACH = 100.0
#: From the boundary, a fit is tried again with this relative standard deviation for every effect.
_WIDE = 3.0


@dataclass(frozen=True, eq=False)
class Point:
    """A deviance at `x`, which holds the parameters of the variances, and then any that are not profiled out."""

    x: FloatArray
    value: float
    gradient: FloatArray


P = TypeVar("P", bound=Point)


class Deviance(ABC, Generic[P]):
    """-2 log L of the model on one basis, but for a constant."""

    structure: Structure
    #: A gain smaller than this is not worth another step.
    tolerance: float

    @abstractmethod
    def evaluate(self, x: FloatArray, near: P | None) -> P:
        """`near` is a point of this model or of another, which may spare work. It may raise `LinAlgError`."""

    @abstractmethod
    def start(self, parameters: FloatArray, near: P | None) -> FloatArray:
        """The `x` to start from, given the parameters of the variances."""

    @abstractmethod
    def hessian(self, point: P, known: FloatArray | None = None) -> FloatArray:
        """Close enough to steer by. `known` is a neighbouring model's, and spares the differences."""

    @np.errstate(all="ignore")
    def at(self, x: FloatArray, near: P | None) -> P | None:
        """The point, unless it has no finite value."""
        try:
            point = self.evaluate(x, near)
        except np.linalg.LinAlgError:
            return None
        return point if math.isfinite(point.value + point.gradient.sum()) else None

    def around(self, point: P, count: int, sign: int = 1) -> Iterator[P]:
        """The points a `DIFFERENCE` away, along each of the first `count` entries of `x`."""
        return (self.evaluate(point.x + sign * DIFFERENCE * step, point) for step in np.eye(count, len(point.x)))

    def differences(self, point: P) -> FloatArray:
        """The Hessian's rows for the parameters of the variances."""
        gradients = np.array([each.gradient for each in self.around(point, self.structure.n_parameters)])
        return np.asarray((gradients - point.gradient) / DIFFERENCE)


class Minimum(NamedTuple, Generic[P]):
    point: P
    #: The Hessian that steered the last step. It is positive definite.
    hessian: FloatArray
    #: With the gain that was left taken off.
    value: float


def lowest_minimum(deviance: Deviance[P], near: Minimum[P] | None, precise: bool) -> Minimum[P] | None:
    """Fit a model from the fit of a neighbour, or cold. None if it does not converge. `precise` settles `x` too.

    With few groups, the deviance can have one minimum where a variance is zero and another where it is not. So a fit
    that ends at the boundary, or near it, is tried again from the other side.
    """
    structure, count = deviance.structure, deviance.structure.n_parameters

    def descend(parameters: FloatArray, origin: Minimum[P] | None, ceiling: float = math.inf) -> Minimum[P] | None:
        point = origin.point if origin else None
        start = deviance.at(deviance.start(parameters, point), point)
        if start is None or start.value > ceiling:
            return None
        known = origin.hessian if origin and np.array_equal(parameters, origin.point.x[:count]) else None
        return _descend(deviance, start, known, precise)

    if (best := (near and descend(near.point.x[:count], near)) or descend(structure.cold(), None)) is None:
        return None
    found = [best]
    if np.abs(structure.axes(best.point.x[:count])[0]).min() < _BOUNDARY:
        found.append(descend(structure.cold(_WIDE), best) or best)
    best = _first_lowest(found, deviance.tolerance)
    # Each direction that has a variance is tried without it, unless the deviance is plainly higher there.
    values, axes = structure.axes(best.point.x[:count])
    for at in np.flatnonzero(np.abs(values) >= _BOUNDARY):
        parameters = structure.from_axes(np.where(np.arange(len(values)) == at, _BOUNDARY / 10, values), axes)
        move = parameters - best.point.x[:count]
        if move @ best.hessian[:count, :count] @ move / 2 < _WITHIN_REACH:
            found.append(descend(parameters, best, best.value + 1) or best)
    return _first_lowest(found, deviance.tolerance)


def settled_parameters(structure: Structure, point: Point) -> tuple[FloatArray, FloatArray]:
    """The parameters of the variances, with any that only rounding keeps from zero at zero; and Φ's eigenvalues."""
    values, axes = structure.axes(point.x[: structure.n_parameters])
    values[np.abs(values) < _ZERO] = 0.0
    return structure.from_axes(values, axes), values


def _first_lowest(found: list[Minimum[P]], tolerance: float) -> Minimum[P]:
    lowest = min(each.value for each in found)
    return next(each for each in found if each.value <= lowest + 10 * tolerance)


@np.errstate(all="ignore")
def _descend(deviance: Deviance[P], point: P, known: FloatArray | None, precise: bool) -> Minimum[P] | None:
    """Go down to the nearest minimum. A `known` Hessian counts as updated, so a failed step measures it afresh."""
    count, tolerance = deviance.structure.n_parameters, deviance.tolerance
    hessian, updates, polished = _positive(deviance, point, known), int(known is not None), 0
    for _ in range(_MOST_ITERATIONS):
        if hessian is None or np.abs(point.x[:count]).max() > _LARGEST:
            return None
        step = -np.linalg.solve(hessian, point.gradient)
        gain = float(-point.gradient @ step) / 2
        polished += gain <= tolerance
        if 0 <= gain <= tolerance and (not precise or gain <= 1e-6 * tolerance or polished > 3):
            return Minimum(point, hessian, point.value - gain)
        moved = _search(deviance, point, step / max(np.abs(step[:count]).max() / _LONGEST_STEP, 1.0))
        if moved is None and not updates:
            return Minimum(point, hessian, point.value) if gain <= _STALLED else None
        step, rise = (moved or point).x - point.x, (moved or point).gradient - point.gradient
        point, expected = moved or point, hessian @ step
        # The BFGS update is trusted only if the step met a fair part of the curvature that was expected.
        if step @ rise > 0.05 * (step @ expected) > 0 and updates < _UPDATES + count:
            hessian = hessian + np.outer(rise, rise / (step @ rise)) - np.outer(expected, expected / (step @ expected))
            updates += 1
        else:
            hessian, updates = _positive(deviance, point, None), 0
    return None


def _positive(deviance: Deviance[P], point: P, known: FloatArray | None) -> FloatArray | None:
    """The Hessian with its eigenvalues made positive, so that a step leads away from a saddle."""
    try:
        hessian = deviance.hessian(point, known)
        values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    except np.linalg.LinAlgError:
        return None
    values = np.abs(values)
    return (axes * values.clip(max(_LEAST_CURVATURE, 1e-14 * values.max()))) @ axes.T if values.max() < np.inf else None


def _search(deviance: Deviance[P], point: P, step: FloatArray) -> P | None:
    """Shorten a step until it descends. One that is too short for the value to tell need only not rise."""
    slope, length = float(point.gradient @ step), 1.0
    while slope < 0 and (length == 1 or (-slope * length > deviance.tolerance and length > 1e-12)):
        trial = deviance.at(point.x + length * step, point)
        if trial and trial.value <= point.value + 1e-4 * length * slope + deviance.tolerance * (length == 1):
            return trial
        length /= 3
    return None
