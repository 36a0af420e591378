"""Which units are needless: those that do no better than shadows, and near-copies of others.

Units are compared with shadows by their shifts. A unit's rise in the loss is a noisier measure, and in the user's
score it may not move at all. Noise that is lucky in this table is lucky in every fold, so a shift cannot be judged by
how it varies between them. The idea is Boruta's (Kursa and Rudnicki 2010), with a model of the shadows' tail in place
of many repeats.

Masks and other arrays have an entry for each unit, unless they say otherwise.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.protocol import Needless
from pareback.objectives.cross_validated.importance.likeness import Likeness

#: How many units of pure noise may be expected to pass, and how many where nothing else does. A unit's shift is a mean
#: over folds, and varies less than a shadow's in one fit, so about half as many do.
_LUCKY, _LUCKY_ALONE = 0.7, 0.2
#: The largest share of the shadows that may do as well as a unit that passes: in general, for a unit that is related
#: to a useful one, and for one that has passed before.
_MOST_CHANCE, _MOST_IF_RELATED, _MOST_AGAIN = 0.02, 0.03, 0.1
#: The tail is fitted to this many of the best shadows.
_TAIL = 15
#: The chance that the test rows take any unit of noise for a clear gain.
_FALSE_CLEAR = 0.05
#: Columns are related if their correlation is this many standard errors from 0.
_RELATED = 4.5
#: If the verdict must give way, a related unit stays before another with up to this many times its shift.
_RELATED_WORTH = 10
#: Of the units that pass for being related to others, this share may be expected to be noise.
_FALSE_SHARE = 0.3
#: What a near-copy adds to its leader is too little to keep if it is under this share of all the shifts.
_LITTLE = 0.001


class Importance(NamedTuple):
    """What permuting each unit did to the models of one subset."""

    #: NaN where the model could not be asked.
    shifts: FloatArray
    #: The t statistic of the rise in the test rows' error.
    t: FloatArray
    #: The t above which a rise is clear, allowing for the number of units.
    bar: float

    @classmethod
    def of(cls, shifts: FloatArray, sums: FloatArray, squares: FloatArray, n_blocks: float, n_units: int) -> Importance:
        """`sums` and `squares` add up the rises in `n_blocks` blocks of test rows, and their squares."""
        with np.errstate(all="ignore"):
            t = sums / np.sqrt((squares - sums**2 / n_blocks) * n_blocks / (n_blocks - 1))
        is_rounding = shifts < 1e-20 * np.nansum(shifts)
        bar = float(stdtrit(n_blocks - 1, 1 - _FALSE_CLEAR / n_units))
        return cls(np.where(is_rounding, 0, shifts), np.where(is_rounding | ~np.isfinite(t), 0, t), bar)

    def clear(self, shares: FloatArray) -> BoolArray:
        """The units that the test rows vouch for, if only these shares of their effects count.

        Permuting one of two correlated columns overstates its t by up to 1 / √(1 − r²), since their errors cancel.
        """
        return self.t * np.sqrt(shares) > self.bar

    def doubtful(self, likeness: Likeness, mask: BoolArray, free: BoolArray) -> BoolArray:
        """The units that need shadows: those that may leave, unless they or their near-copies clearly matter."""
        leaders = likeness.leaders(mask)
        return ~np.isin(leaders, leaders[~free | self.clear(likeness.uncancelled(mask)) | np.isnan(self.shifts)])


@dataclass(frozen=True)
class Noise:
    """The shifts of the shadows, as (tables, units), with NaN where a unit was not shuffled or has a leader."""

    shifts: FloatArray

    def chances(self, shifts: FloatArray) -> FloatArray:
        """For each of these shifts, the chance that a shadow has as much.

        The best m of n shadows exceed the next, u, by about exponential amounts, whose sum is s. A new shadow then
        exceeds u + x with the chance (m / n) (1 + x / s)⁻ᵐ, which allows for the error in s.
        """
        seen = np.sort(self.shifts[~np.isnan(self.shifts)])
        if not (m := min(_TAIL, len(seen) // 2, int(np.count_nonzero(seen)))):
            return np.where(shifts > 0, 0.0, 1.0)
        base = seen[-m - 1]
        tail = m * (1 + (shifts - base).clip(0) / ((seen[-m:] - base).sum() or base)) ** -m
        return np.where(shifts > base, tail, len(seen) - seen.searchsorted(shifts)) / len(seen)

    @property
    def n_units(self) -> int:
        """How many units had a chance to be lucky, and at least one."""
        return max(int(np.count_nonzero(~np.isnan(self.shifts).all(axis=0))), 1)

    def own(self) -> FloatArray:
        """The mean shift of each unit's own shadows, or 0 if it has none."""
        return np.asarray(np.nansum(self.shifts, axis=0) / (~np.isnan(self.shifts)).sum(axis=0).clip(1))


def pooled(shifts: FloatArray, leaders: IntArray) -> FloatArray:
    """For each unit, the shift of all its near-copies together. A model shares one effect out among them."""
    return np.square(np.bincount(leaders, np.sqrt(shifts), len(shifts)))[leaders]


def judge(
    importance: Importance, noise: Noise, likeness: Likeness, mask: BoolArray, free: BoolArray, again: bool
) -> Needless:
    """The verdict on those units of a subset that are `free` to leave, which may `again` be the survivors of one.

    A second look matters where a noise column's coefficient was large only to cancel that of another, which has left.
    """
    leaders, unknown = likeness.leaders(mask), np.isnan(importance.shifts)
    shifts, is_leader = np.nan_to_num(importance.shifts), leaders == np.arange(len(mask))
    together = pooled(shifts, leaders)
    # A column with many levels is luckier than most, and the tail would not show it. Its own shadows do.
    chances = np.where(together > 2 * noise.own()[leaders], noise.chances(together), 1)
    # A shadow of a lucky kind may outdo a weak feature of another kind, which the test rows can still vouch for.
    clear = importance.clear(likeness.testable(mask))
    # Shadows and test rows are both rough guides to a column with few independent values, so both must speak for it.
    chances[likeness.persistent[importance.t[likeness.persistent] < 1]] = 1

    useful, limit = ~free | clear | unknown, min(_LUCKY / noise.n_units, _MOST_CHANCE)
    best = chances[free].min()
    if (free & useful).any():
        useful |= chances <= (_MOST_AGAIN if again else limit)
    elif best <= _LUCKY_ALONE / noise.n_units:
        useful |= chances <= max(best, _MOST_AGAIN if again else limit)
    is_related = likeness.closest(mask & useful) * np.sqrt(likeness.n_clusters) > _RELATED
    useful |= _beyond_chance(is_related & ~useful, chances)
    # Only the part of a column that its leader does not explain can be lost with it.
    left = shifts * likeness.unexplained(mask & is_leader)
    is_spare = (left <= _LITTLE * shifts.sum()) | (noise.chances(left) > limit)
    copies = free & useful & useful[leaders] & ~is_leader & is_spare & ~unknown
    return Needless(~useful, copies, shifts * np.where(is_related, _RELATED_WORTH, likeness.uncancelled(mask)))


def _beyond_chance(related: BoolArray, chances: FloatArray) -> BoolArray:
    """The units that pass a lower bar, since their columns correlate with useful ones that take much of their credit.

    They pass only if more of them do well than noise would, by the rule of Benjamini and Hochberg (1995).
    """
    ordered = np.sort(chances[related])
    passing = ordered[ordered * len(ordered) <= _FALSE_SHARE * np.arange(1, len(ordered) + 1)]
    return related & (chances <= min(passing.max(initial=-1), _MOST_IF_RELATED))
