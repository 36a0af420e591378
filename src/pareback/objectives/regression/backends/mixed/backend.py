"""The backend of a mixed model: its fits, and the states of a search.

A candidate is fitted, variances included, from the present model's fit. No part of a model has a higher likelihood than
the whole, so a drop's fit also bounds the same drop from any smaller model, and that prunes most of them.
Like the exhaustive search's floors, that takes each fit for the highest maximum. Criteria never use a fit by REML.
"""

from __future__ import annotations

import math
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError, counted
from pareback.core.protocol import ADD, BEST, DROP, Cutoff, Direction, Evaluator, Need, Scan, State, Status
from pareback.core.units import UnitColumns, Units
from pareback.engine.context import Context
from pareback.objectives.regression.backends.gaussian import LEAK, PERFECT_FIT
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.backends.likelihood.scan import NotConverged
from pareback.objectives.regression.backends.mixed.submodel import Fits, MixedData, MixedFit, MixedSubmodel
from pareback.objectives.regression.criteria import chi2_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Test

_NOT_CONVERGED = (
    "The variances did not converge. Check that the terms and the groups do not explain the target exactly, and look "
    "for extreme values."
)
#: A backend keeps the fits of the last few subsets that a search stood on, since one of them is usually its answer.
_REMEMBERED = 3
#: A fit that has converged lies far less than this above its least -2 log L.
_UNSETTLED = 1e-3


class MixedBackend:
    """A `Backend`."""

    def __init__(self, design: Design) -> None:
        self.data = MixedData(design)
        self._recent: dict[bytes, MixedSubmodel] = {}

    def evaluator(self, units: Units, context: Context, criterion: str, test: Test) -> MixedEvaluator:
        return MixedEvaluator(self, units, context, criterion, (test, test) if isinstance(test, str) else test)

    def submodel(self, columns: IntArray, near: Fits | None = None) -> MixedSubmodel:
        """The model on some columns, from a neighbour's fits or cold."""
        varying = columns[self.data.columns.varies[columns]]
        model = self._recent.pop(key := varying.tobytes(), None) or MixedSubmodel(self.data, varying, near or {})
        self._recent = dict([*self._recent.items(), (key, model)][-_REMEMBERED:])
        return model

    def fit(self, columns: IntArray) -> MixedFit:
        with self.data.threads(len(columns)):
            return self.submodel(columns).fit(columns)

    def coefficients(self, columns: IntArray, state: State | None) -> FloatArray:
        with self.data.threads(len(columns)):
            model = state.model if isinstance(state, MixedState) else self.submodel(columns)
            return model.coefficients()[None, np.append(0, 1 + columns)]

    def separates(self) -> bool:
        """Random effects are held in place by their variance, so only the fixed terms can separate."""
        return LikelihoodBackend(self.data.design).separates()

    def null_deviance(self) -> float:
        with self.data.threads(1):
            return self.submodel(self.data.design.owner[:0]).minus_2_log_l


class MixedEvaluator(Evaluator):
    """`tests` are those to enter and to leave."""

    name = "warm fits of the variances"

    def __init__(
        self, backend: MixedBackend, units: Units, context: Context, criterion: str, tests: tuple[str, str] | None
    ) -> None:
        self.backend, self.data, self.context = backend, backend.data, context
        self.criterion, self.tests, design = criterion, tests, backend.data.design
        self.members = UnitColumns(units.of_feature[design.owner], len(units), self.data.columns.varies)
        #: The highest rank at which a model has a score.
        self.most_rank = design.n - 1 if design.family.dispersed else math.inf
        if criterion == "aicc":
            self.most_rank = design.penalties.most_rank_for_aicc

    def columns_of(self, mask: BoolArray) -> IntArray:
        return self.members.inside(mask).nonzero()[0]

    def start(self, mask: BoolArray) -> MixedState:
        if (model := self.backend.submodel(self.columns_of(mask))).rank > self.most_rank:
            raise InputError(
                f"A model with {counted(model.rank, 'coefficient')} leaves no residual degrees of freedom for "
                f"{self.criterion} in {counted(self.data.design.n, 'row')}. "
                "Search forward, or begin with fewer features."
            )
        return MixedState(self, mask.copy(), model)

    def loss(self, model: MixedSubmodel, criterion: str) -> float:
        return model.minus_2_log_l + self.data.design.penalties.of(criterion, model.rank).item()

    def wald_log_p(self, test: str, model: MixedSubmodel, units: list[int]) -> FloatArray:
        """The F or Wald test of dropping each of some units from a model."""
        if model.separated:
            separation = self.data.design.family.separation.format(by="")
            raise InputError(f"{separation} Wald tests mean nothing then. Use test='lr'.")
        if not model.minimum(self.data.restricted):
            return np.full(len(units), np.nan)
        tests = model.wald([self.members[unit] for unit in units])
        return tests.log_p if test == "f" else chi2_log_p(tests.f * tests.df, tests.df)

    def least_df(self) -> FloatArray | None:
        return None if self.tests else self._rank_lost

    @cached_property
    def _rank_lost(self) -> FloatArray:
        """What each unit adds to the rank of the model with all the others. It adds no less to a smaller model."""
        units = range(len(self.members.widths))
        if len(columns := self.data.columns.varies.nonzero()[0]) >= len(self.data.design.y):
            return np.zeros(len(units))
        span = MixedSubmodel(self.data, columns, {}).span
        return np.array([len(span.constraints(self.members[unit])) for unit in units], dtype=float)


class MixedState(State):
    """A drop's F or Wald test needs only the present fit. Any other move needs its own."""

    def __init__(self, evaluator: MixedEvaluator, mask: BoolArray, model: MixedSubmodel) -> None:
        self._evaluator = evaluator
        #: For each unit, a -2 log L that no part of this model can beat without it. Forks share it, so it is replaced.
        self._floors = np.full(len(mask), -np.inf)
        self._stand_on(mask, model)

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        evaluator = self._evaluator
        test = evaluator.tests and evaluator.tests[direction is DROP]
        losses, log_p = np.full((2, len(units)), np.nan)
        status = np.zeros(len(units), dtype=np.int8)
        with evaluator.data.threads(len(self.model.columns)):
            if direction is DROP and test and test != "lr":
                evaluator.context.tick()
                log_p = evaluator.wald_log_p(test, self.model, units.tolist())
            elif direction is DROP and not test:
                self._price_drops(units, need, losses, status)
            else:
                for at, unit in enumerate(units.tolist()):
                    losses[at], log_p[at], status[at] = self._price(direction, unit, test)
        failed = (np.isnan(log_p if test else losses) & (status == Status.EXACT)).nonzero()[0]
        errors: dict[int, Exception] = {at: NotConverged(_NOT_CONVERGED) for at in failed.tolist()}
        return Scan(losses, status if status.any() else None, log_p if test else None, errors)

    def apply(self, direction: Direction, unit: int) -> None:
        mask = self._mask_after(direction, unit)
        if direction is ADD:
            self._floors = np.full(len(mask), -np.inf)
        self._stand_on(mask, self._evaluator.backend.submodel(self._evaluator.columns_of(mask), self.model.starts))

    def fork(self) -> Self:
        return copy(self)

    def loss_by(self, criterion: str) -> float:
        return self._evaluator.loss(self.model, criterion)

    def floor(self, df: FloatArray) -> FloatArray:
        """No part of this model has a higher likelihood than the whole."""
        if self.failure:
            return super().floor(df)
        evaluator = self._evaluator
        return self.model.minus_2_log_l + evaluator.data.design.penalties.least(evaluator.criterion, df + 1)

    def coefficients(self) -> FloatArray:
        """See `FittedState`."""
        return self.model.coefficients()[1:]

    def _price_drops(self, units: IntArray, need: Need, losses: FloatArray, status: NDArray[np.int8]) -> None:
        """Fill in each drop's loss, or its bound. They are fitted from the lowest bound up, while any can be needed."""
        evaluator, floors = self._evaluator, self._floors.copy()
        ranks = (self.model.rank - evaluator.members.widths[units]).clip(min=1)
        losses[:] = floors[units] + evaluator.data.design.penalties.least(evaluator.criterion, ranks)
        status[:], cutoff = Status.BOUND, Cutoff(need, evaluator.context.scale)
        for at in losses.argsort(kind="stable").tolist():
            if losses[at] > cutoff.limit:
                break
            there = self._candidate(DROP, units[at], precise=False)
            losses[at], status[at] = evaluator.loss(there, evaluator.criterion), Status.EXACT
            floors[units[at]] = np.fmax(there.minus_2_log_l - _UNSETTLED, -np.inf)  # A failure bounds nothing.
            cutoff.record([losses[at]])
        self._floors = floors

    def _price(self, direction: Direction, unit: int, test: str | None) -> tuple[float, float, Status]:
        """Fit one candidate. Gives its loss and its log p, as far as they are needed, and its status."""
        evaluator, here, by_value = self._evaluator, self.model, test in (None, "lr")
        there = self._candidate(direction, unit, precise=not by_value)
        if there.rank > evaluator.most_rank:
            return math.nan, math.nan, Status.BARRED
        if there is here:
            return self.loss, 0.0, Status.EXACT
        if test and not by_value:
            return math.nan, evaluator.wald_log_p(test, there, [unit]).item(), Status.EXACT
        gain = (here.minus_2_log_l - there.minus_2_log_l) * (1 if direction is ADD else -1)
        log_p = float(chi2_log_p(gain, abs(there.rank - here.rank))) if test else math.nan
        return evaluator.loss(there, evaluator.criterion), log_p, Status.EXACT

    def _candidate(self, direction: Direction, unit: int, precise: bool) -> MixedSubmodel:
        """The model after a move. With the same rank it is the present one, to the last digit: a tie must stay one."""
        evaluator = self._evaluator
        evaluator.context.tick()
        columns = evaluator.columns_of(self._mask_after(direction, unit))
        there = MixedSubmodel(evaluator.data, columns, self.model.starts, precise)
        return self.model if there.rank == self.model.rank else there

    def _mask_after(self, direction: Direction, unit: int) -> BoolArray:
        mask = self._mask.copy()
        mask[unit] = direction is ADD
        return mask

    def _stand_on(self, mask: BoolArray, model: MixedSubmodel) -> None:
        evaluator, self._mask, self.model = self._evaluator, mask, model
        with evaluator.data.threads(len(model.columns)):
            self.loss = self.loss_by(evaluator.criterion)
        self.failure = NotConverged(_NOT_CONVERGED) if math.isnan(self.loss) else None
        if self.failure:
            evaluator.context.notify(f"A model on the path has no score. {self.failure}", serious=True)
        elif model.is_exact:
            evaluator.context.notify(f"{PERFECT_FIT} {LEAK}", serious=True)
        elif model.separated:
            evaluator.context.notify(
                f"{evaluator.data.design.family.separation.format(by='')} Such models are scored at their limiting "
                "deviance. Merge rare levels, or check for a leak of the target.",
                serious=True,
            )
