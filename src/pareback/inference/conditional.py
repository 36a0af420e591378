"""Inference for each term, given that the search selected it (Liu, Markovic and Tibshirani 2018).

Let b ~ N(β, V) be the full model's slopes, and aᵀb an estimate. Moving b along V a changes that estimate, and nothing
that is independent of it. Replaying the search along that line shows where the term is selected. Given that it was, the
estimate is truncated to that set. For a term of several slopes, their estimates are also scaled together along a ray.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import listing
from pareback.inference.rare_levels import FEW_UNITS
from pareback.inference.replay import Replay
from pareback.inference.slopes import Slopes, containing, stand_ins
from pareback.inference.truncated import EVERYWHERE, Figures, find_set, length_pvalue, student_figures
from pareback.objectives.regression.base import RegressionBase

#: A column takes no part in a dependence in which it has less than this share.
_UNRELATED = 1e-5
#: A smaller share than this may be rounding.
_ROUNDING = 1e-8
#: Among so many slopes of one term, one needs no replays if it could not put the term out with a t so much larger.
_MANY_SLOPES, _ROOM = 50, 3.0


class TermFigures(NamedTuple):
    #: Those of each of its slopes that the selected model estimates, in order.
    slopes: list[Figures]
    pvalue: float
    #: The positions of the features that can stand in for it, if it is in doubt.
    stand_ins: list[int]
    notes: tuple[str, ...] = ()


class Conditional:
    """`full` is the model with every feature, `final` the selected one, and `selected` a mask of its features.

    The errors of the terms that could have left are multiplied by `widening`.
    """

    def __init__(
        self, problem: RegressionBase, replay: Replay, full: Slopes, final: Slopes, selected: BoolArray, widening: float
    ) -> None:
        self._widening = widening
        self._problem, self._replay, self._full, self._final, self._selected = problem, replay, full, final, selected
        self._space, self._unit_of = replay.plan.space, replay.plan.space.units.of_feature
        self._answer = np.isin(np.arange(len(self._space)), self._unit_of[selected])
        #: Each slope in the selected model, or NaN. One that is aliased there has no part in any term's model.
        self._slopes = np.full(len(replay.owner), np.nan)
        self._slopes[final.numbers] = final.values
        self._usable = ~(selected[replay.owner] & np.isnan(self._slopes))
        self._inverse, self._model = cache(self._invert), cache(self._fit)

    def of(self, term: int) -> TermFigures:
        """The figures of the selected feature at this position."""
        unit, numbers = self._unit_of[term], self._final.numbers[self._final.owner == term]
        defining = containing(self._problem, term, range(len(self._selected)))
        offered = self._selected | ~defining
        allowed = self._identifying(offered, numbers)
        model, twins = self._model(allowed.tobytes()), np.flatnonzero(offered & ~allowed).tolist()
        own = model.numbers.searchsorted(numbers)
        # A row for each of the term's slopes in its own model, as a blend of the full model's slopes.
        contrasts = self._inverse(allowed.tobytes())[numbers] @ self._full.root
        # What the term means depends on which features were left out, so a replay must agree about those too.
        watched = np.isin(np.arange(len(self._space)), self._unit_of[defining | ~allowed])

        def where_selected(at: IntArray, origin: float, step: FloatArray, **ends: float) -> FloatArray:
            """The estimates `at` change by `step` for each unit that a statistic moves from its observed `origin`."""
            if self._space.kept[unit]:
                return EVERYWHERE
            covariances = self._full.covariance @ contrasts[at].T
            errors = model.errors[own[at]]
            correlations = contrasts[at] @ covariances / errors / errors[:, None]
            direction = covariances @ (np.linalg.lstsq(correlations, step / errors)[0] / errors)
            return find_set(self._agrees_along(direction, origin, watched), origin, **ends)

        name, notes = self._problem.features[term], []
        slopes, rivals, widening = [], len(self._full.values), 1.0
        if not self._space.kept[unit]:
            widening = self._widening * (ratio := model.variance_ratio(own)) ** 0.5
            notes += ["They allow for unequal variances."] * (ratio > 1)
        is_idle = np.zeros(len(own), dtype=bool)
        if len(own) > 1:
            statistic, count, df = model.valid_test(own)
            if length := (statistic * count) ** 0.5 / widening:
                step = model.values[own] / length
                within = where_selected(np.arange(len(own)), length, step, null=count**0.5, least=0.0)
                pvalue = length_pvalue(length, count, df, within, rivals)
                # The ray says nothing of how near another watched term is to its own edge.
                if len(own) >= _MANY_SLOPES and watched.sum() == 1 and within[-1, 1] == np.inf:
                    # In any model, a slope's line takes at most its t² there from the term's squared length.
                    is_idle = np.square(model.greatest_t(own) + _ROOM) < length**2 - within[-1, 0] ** 2
            else:
                pvalue = 1.0
                notes += [f"There are too few groups to test {name} as a whole."] if model.is_adjusted else []
        ordinary = model.values, model.errors * widening, model.df
        for at, (value, error, df) in enumerate(np.transpose(ordinary)[own].tolist()):
            within = EVERYWHERE if is_idle[at] else where_selected(np.array([at]), value / error, np.array([error]))
            estimate, low, high, own_pvalue = student_figures(value / error, df, within, rivals)
            slopes.append(Figures(estimate * error, low * error, high * error, own_pvalue))
        pvalue = pvalue if len(own) > 1 else own_pvalue
        if term in model.rare:
            notes.append(f"A level of {name} occurs in under {FEW_UNITS} units, so its errors are at least CR2's.")
        if twins:
            names = listing(self._problem.features[twin] for twin in twins)
            notes.append(f"The rows cannot tell {name} from {names}, so its effect includes theirs.")
        others = np.flatnonzero(allowed & ~self._selected).tolist()
        in_doubt = pvalue >= 0.05 and not self._space.kept[unit]
        doubts = stand_ins(self._replay.R, self._replay.owner, self._slopes, term, others) if in_doubt else []
        return TermFigures(slopes, pvalue, doubts, tuple(notes))

    def _agrees_along(self, direction: FloatArray, origin: float, watched: BoolArray) -> Callable[[float], bool]:
        def agrees(value: float) -> bool:
            answer = self._replay.select(direction * (value - origin))
            return answer is not None and bool((answer == self._answer)[watched].all())

        return agrees

    def _identifying(self, allowed: BoolArray, numbers: IntArray) -> BoolArray:
        """The `allowed` features, less the unselected ones that the slopes `numbers` cannot be told from."""
        R, owner = self._replay.R, self._replay.owner
        lengths = np.linalg.norm(R, axis=0)
        # A slope that the selected model can barely estimate is lost to a column with a much smaller share.
        inflation = np.linalg.norm(self._inverse(self._selected.tobytes())[numbers], axis=1) * lengths[numbers]
        least = (_UNRELATED / inflation).clip(min=_ROUNDING)[:, None] * lengths
        while True:
            # Where a slope can be estimated, its row of this projection is 0 for every other column.
            shares = np.abs(self._inverse(allowed.tobytes())[numbers] @ R) * lengths[numbers, None]
            tangled = (shares > least).any(axis=0) & allowed[owner] & ~self._selected[owner]
            if not tangled.any():
                return allowed
            allowed = allowed & ~np.isin(np.arange(len(allowed)), owner[tangled])

    def _invert(self, allowed: bytes) -> FloatArray:
        """The pseudo-inverse of R on some features. Its rows turn u into the slopes of their model."""
        R = self._replay.R * (np.frombuffer(allowed, dtype=bool)[self._replay.owner] & self._usable)
        lengths = np.linalg.norm(R, axis=0).clip(min=1e-300)
        return np.asarray(np.linalg.pinv(R / lengths, rtol=1e-11) / lengths[:, None])

    def _fit(self, allowed: bytes) -> Slopes:
        mask = np.frombuffer(allowed, dtype=bool)
        return self._full if mask.all() else Slopes(self._problem, mask.nonzero()[0])
