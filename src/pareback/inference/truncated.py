"""Inference for a statistic that is seen only when it falls in a known set (Lee, Sun, Sun and Taylor 2016).

Statistics are in standard errors. A set is an array of (from, to) rows, ascending, whose outer ends may be infinite.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

from pareback.core.arrays import FloatArray

EVERYWHERE = np.array([[-np.inf, np.inf]])
#: Degrees of freedom beyond this change no figure, and SciPy's F distribution needs a finite number.
MOST_DF = 1e7
#: Nearly all of a distribution lies within so many standard errors of its centre. Beyond `_FARTHEST`, nothing is tried.
_BULK, _FARTHEST = 3, 64
#: How finely an edge is found, if it is within `_NEAR` of the observed value. Further off, it matters less.
_FINEST, _NEAR = 1 / 32, 4
#: The chance that any estimate of a full model lies further from its true value than an interval may reach.
_BEYOND_REACH = 1e-6


class Figures(NamedTuple):
    estimate: float
    low: float
    high: float
    pvalue: float


def find_set(
    holds: Callable[[float], bool], observed: float, null: float = 0.0, least: float = -math.inf
) -> FloatArray:
    """The set of values from `least` up for which `holds` is true. The `observed` one is taken to be in it.

    The whole numbers are tried where a statistic is likely to fall: about `null`, and on that side of `observed`. Then
    each edge is bisected. The points do not move with the observed value, so what they miss is missed evenly.
    """
    # Far from the null, the p-value is tiny whatever the details, and every other point is enough.
    outwards, stride = 1 if observed >= null else -1, 1 if abs(observed - null) < _NEAR + 1 else 2
    points = {round(null) + step for step in range(-_BULK, _BULK + 1) if not step % stride}
    points |= {round(observed) + outwards * step for step in range(-_BULK, 2, stride)}
    known = {float(point): holds(point) for point in points if point >= least} | {observed: True}
    for side, end in ((-1, min(known)), (1, max(known))):
        step = 1
        while not known[end] and step < _FARTHEST and (end := end + side * step) >= least:
            known[end], step = holds(end), 2 * step
    edges = [least] if known[min(known)] else []
    for low, high in pairwise(sorted(known)):
        if (inside := known[low]) != known[high]:
            while high - low > _FINEST * max(min(abs(low - observed), abs(high - observed)) / _NEAR, 1) ** 3:
                low, high = (middle, high) if holds(middle := (low + high) / 2) == inside else (low, middle)
            # What is still unknown counts against a claim: it is in the set only if it is beyond the observed value.
            middle, inner, outer = (low + high) / 2, *((low, high) if inside else (high, low))
            edges.append(middle if inner == observed else outer if (middle - observed) * outwards > 0 else inner)
    return np.reshape(edges + [math.inf] * (len(edges) % 2), (-1, 2))


@np.errstate(all="ignore")
def student_figures(observed: float, df: float, within: FloatArray, rivals: int) -> Figures:
    """The median-unbiased estimate, 95% interval and p-value of μ, if `observed` - μ has Student's t before truncation.

    Each is where the chance of a value above the observed one, given the set, takes a certain size. Two limits keep
    them sensible when the observed value is at the very edge of the set, which then says almost nothing:

    - The interval holds the observed value, and the p-value counts evidence only for that value's sign.
    - The interval stays within one that holds for all the model's `rivals` coefficients at once, but for one time in a
      million, and so it is finite (as in Andrews, Kitagawa and McCloskey 2024). The p-value has the matching limit.
    """
    if observed < 0:
        estimate, low, high, pvalue = student_figures(-observed, df, -within[::-1, ::-1], rivals)
        return Figures(-estimate, -high, -low, pvalue)

    def shift(scores: FloatArray) -> FloatArray:
        """From normal scores to the same quantiles of t, through the lower tail, which keeps its digits."""
        return np.asarray(-np.sign(scores) * scipy.special.stdtrit(df, scipy.special.ndtr(-np.abs(scores))))

    def mass(pieces: FloatArray, means: FloatArray) -> FloatArray:
        low, high = pieces.T[:, :, None] - means
        low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
        return np.asarray((scipy.special.stdtr(df, high) - scipy.special.stdtr(df, low)).sum(axis=0))

    # The means are spread so that, with no truncation, the normal score of that chance is the mean's own score.
    scores = np.linspace(1, -1, 101) * scipy.special.ndtri(_BEYOND_REACH / rivals / 2)
    means = np.append(observed + shift(scores), 0.0)
    above, below = mass(within.clip(min=observed), means), mass(within.clip(max=observed), means)
    chances = scipy.special.ndtri(np.minimum(above, below) / (above + below)) * np.sign(below - above)
    rising, level = chances[:-1].clip(-40, 40), scipy.special.ndtri(0.975)
    # Heavy tails can make the chance waver, so the outermost crossings are taken.
    low, estimate = np.interp([-level, 0], np.maximum.accumulate(rising), scores)
    high = np.interp(level, np.minimum.accumulate(rising[::-1])[::-1], scores)
    estimate, low, high = (observed + shift(np.array([estimate, min(low, 0), max(high, 0)]))).tolist()
    plain = 2 * scipy.special.stdtr(df, -observed)
    return Figures(estimate, low, high, _limited(2 * above[-1] / (above[-1] + below[-1]), plain, rivals))


@np.errstate(all="ignore")
def length_pvalue(observed: float, count: int, df: float, within: FloatArray, rivals: int) -> float:
    """The p-value of a length whose square over `count` has the F distribution, before truncation.

    That is the truncated χ test of Loftus and Taylor (2015), with an estimated variance.
    """

    def mass(pieces: FloatArray) -> float:
        return float(scipy.special.fdtrc(count, min(df, MOST_DF), np.square(pieces) / count).sum(axis=0) @ [1, -1])

    plain = mass(EVERYWHERE.clip(min=observed))
    return _limited(np.divide(mass(within.clip(min=observed)), mass(within.clip(min=0))), plain, rivals)


def _limited(pvalue: float, plain: float, rivals: int) -> float:
    """It is at most 0.05 once zero is beyond an interval's reach. A NaN means that the whole set is that far out."""
    return float(np.fmin(pvalue, min(0.05 * plain * rivals / _BEYOND_REACH, 1.0)))
