"""Pricing the moves from one model: by their deviances, or by Wald and score tests."""

import math
from collections.abc import Iterator

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError, listing
from pareback.core.protocol import ADD, DROP, EVERY, Direction, Need, Scan, Status
from pareback.core.units import UnitColumns, Units
from pareback.engine.context import Context
from pareback.numerics.glm.neighbourhood import Fitted
from pareback.numerics.glm.newton import Solution
from pareback.numerics.glm.pruning import BoundPruner, CandidateBatch, FitOf
from pareback.numerics.glm.screening import shortlist
from pareback.objectives.regression.backends.likelihood.submodel import PRECISE, LikelihoodData, Submodel
from pareback.objectives.regression.criteria import chi2_log_p, f_log_p
from pareback.objectives.regression.design import Design

#: The test that needs no fit but the present one.
_FROM_HERE = {DROP: "wald", ADD: "score"}
#: The `tighten` of a candidate that needs only its value. Most of the gain that it has left is estimated and counted.
_LOOSELY = 10.0
#: At a rival maximum, an add is assumed to gain at most this factor of what it gains here, plus the margin.
_RIVAL_FACTOR, _RIVAL_MARGIN = 3.0, 5.0


class LikelihoodScoring:
    """What the states and scans of one search share. `tests` are those to enter and to leave."""

    def __init__(
        self, data: LikelihoodData, units: Units, context: Context, criterion: str, tests: tuple[str, str] | None
    ) -> None:
        self.data, self.context, self.criterion, self.tests = data, context, criterion, tests
        self.name = "warm Newton fits" + ", pruned by duality bounds" * data.likelihood.bounded
        self._names = units.names
        self.members = UnitColumns(units.of_feature[data.design.owner], len(units), data.columns.varies)
        #: For `newton`. A Wald or score test needs the Hessian to have settled too.
        self.tighten = PRECISE if {"wald", "score"}.intersection(tests or ()) else 1.0
        estimates_dispersion = data.design.family.dispersed or "f" in (tests or ())
        #: The highest rank at which a model has a score.
        self.most_rank = data.design.n - 1 if estimates_dispersion else math.inf
        if criterion == "aicc":
            self.most_rank = data.design.penalties.most_rank_for_aicc
        #: What the criterion charges for each rank.
        most = (data.columns.lead + len(data.design.owner)) * data.design.equations + data.absorbed
        self._penalties = data.design.penalties.of(criterion, np.arange(most + 1))
        self._warned = False

    def columns_of(self, mask: BoolArray) -> IntArray:
        return self.members.inside(mask).nonzero()[0]

    def fit(self, mask: BoolArray, near: Fitted | None = None, rival: float = -math.inf) -> Submodel:
        columns = self.columns_of(mask)
        near = near.point.eta[0] if isinstance(near, Solution) else near
        with self.data.threads(len(columns)):
            return Submodel(self.data, columns, near, self.tighten, rival)

    def losses(self, values: FloatArray, ranks: IntArray | int, criterion: str) -> FloatArray:
        penalties = (
            self._penalties[ranks] if criterion == self.criterion else self.data.design.penalties.of(criterion, ranks)
        )
        losses: FloatArray = self.data.minus_2_log_l(values) + penalties
        return losses

    def warn_of_separation(self, model: Submodel) -> None:
        if not self._warned:
            self._warned = True
            self.context.notify(separation_notice(self.data.design, self._diverging(model)), serious=True)

    def refuse_wald(self, model: Submodel) -> None:
        if model.separated:
            separation = _separation(self.data.design, self._diverging(model))
            raise InputError(f"{separation} Wald tests mean nothing then. Use test='lr'.")

    def _diverging(self, model: Submodel) -> list[Feature]:
        return [self._names[unit] for unit in np.unique(self.members.unit_of_column[model.diverging()])]


def separation_notice(design: Design, names: list[Feature]) -> str:
    return (
        f"{_separation(design, names)} Such models are scored at their limiting deviance, and the coefficients "
        "concerned have no finite estimate. Merge rare levels, or check for a leak of the target."
    )


def _separation(design: Design, names: list[Feature]) -> str:
    return design.family.separation.format(by=f" by {listing(names)}" if names else "")


class NotConverged(ArithmeticError):
    def __init__(self, text: str = "Newton's method did not converge. Look for extreme values or offsets.") -> None:
        super().__init__(text)


class LikelihoodScan:
    """One scan, and the `Candidates` of its pruner. Candidates are places in `units`."""

    def __init__(
        self, scoring: LikelihoodScoring, mask: BoolArray, model: Submodel, direction: Direction, units: IntArray
    ) -> None:
        self._scoring, self._mask, self._model = scoring, mask, model
        self._direction, self._units, self._members = direction, units, scoring.members.take(units)
        self._test = scoring.tests and scoring.tests[direction is DROP]
        self._sign = 1 if direction is ADD else -1
        #: How many coefficients each move adds or takes away. It is filled in as the candidates are looked at.
        self._df = np.zeros(len(units), dtype=np.intp)
        #: Wald or score statistics that come from the candidates' own fits.
        self._statistics = np.zeros(len(units)) if self._test == _FROM_HERE[direction.opposite] else None
        #: The fit after the best move, by its unit.
        self.warm: dict[int, Fitted] = {}
        self.tick = scoring.context.tick

    def price(self, need: Need) -> Scan:
        values, pruned = np.full(len(self._units), np.nan), np.zeros(len(self._units), dtype=bool)
        everyone, statistics = np.arange(len(self._units)), self._statistics
        if self._test == _FROM_HERE[self._direction]:
            statistics = self.statistics_from_here()
        else:
            pruner = self._pruner(need if not self._test else Need(need.top) if statistics is None else EVERY)
            values, pruned = pruner.values, pruner.pruned
        log_p = None
        if self._test:
            log_p = self._log_p(everyone, values) if statistics is None else chi2_log_p(statistics, self._df)
        ranks = self._ranks(everyone)
        losses = self._scoring.losses(values, ranks, self._scoring.criterion)
        status, barred = pruned * np.int8(Status.BOUND), ranks > self._scoring.most_rank
        status[barred] = Status.BARRED
        failed = (np.isnan(losses if log_p is None else log_p) & ~barred).nonzero()[0]
        return Scan(losses, status if status.any() else None, log_p, {at: NotConverged() for at in failed.tolist()})

    def statistics_from_here(self) -> FloatArray:
        """Wald's statistic of each drop, or the score statistic of each add."""
        model, statistics = self._model, np.zeros(len(self._units))
        if self._direction is DROP:
            self._scoring.refuse_wald(model)
        if math.isnan(model.value):
            self._df[:] = 1
            return statistics + math.nan
        for groups in self._batches(model.for_tests, np.arange(len(self._units))):
            self.tick()
            for near, at, candidates in groups:
                statistics[candidates[at]] = near.statistic[at]
        return statistics / model.dispersion

    def keys(self, candidates: IntArray, values: FloatArray) -> FloatArray:
        ranks = self._ranks(candidates)
        if self._test:
            keys = self._sign * self._log_p(candidates, values)
        else:
            keys = self._scoring.losses(values, ranks, self._scoring.criterion)
        return keys if self._scoring.most_rank == math.inf else np.where(ranks > self._scoring.most_rank, np.inf, keys)

    def solved(self, candidates: IntArray, fits: FitOf) -> None:
        if self._statistics is not None:
            for place, candidate in enumerate(candidates.tolist()):
                self._fit(candidate, fits(place))

    def refit(self, candidate: int) -> tuple[float, FloatArray]:
        model = self._fit(candidate, self._model.predictor)
        return model.value, model.predictor

    def _pruner(self, need: Need) -> BoundPruner:
        model, scoring = self._model, self._scoring
        scale = 1.0 if self._test else float(scoring.data.design.n)
        tighten = _LOOSELY if self._statistics is None else scoring.tighten / 100
        pruner = BoundPruner(self, len(self._units), need, scale, tighten, self._trusted())
        if model.solution.converged and (scoring.data.likelihood.bounded or not model.solution.separated):
            everyone, source = np.arange(len(self._units)), scoring.data.columns
            if (idle := (self._members.widths == 0).nonzero()[0]).size and self._statistics is None:
                # A constant changes nothing. Where no add is worth its penalty, that sets a hard cutoff at once.
                pruner.record(idle, np.full(len(idle), model.value), lambda _: model.predictor)
            screens = self._direction is ADD and not model.span.rebased
            for some in shortlist(model.solution, source, self._members, pruner, self._df) if screens else [everyone]:
                for groups in self._batches(model.solution, some):
                    self.tick()
                    pruner.run(groups, model.reach)
            # A move that changes no rank changes no fit, and nothing improves on a perfect one.
            unbeatable = model.solution.perfect and self._direction is ADD and self._statistics is None
            if (same := (pruner.pending & (unbeatable | (self._df == 0))).nonzero()[0]).size:
                pruner.record(same, np.full(len(same), model.value), lambda _: model.predictor)
        pruner.finish()
        if pruner.leader:
            self.warm = {int(self._units[pruner.leader[0]]): pruner.leader[1]}
        return pruner

    def _trusted(self) -> tuple[float, float]:
        """The range in which a candidate's value is taken to be its least, if the likelihood has several maxima.

        For a drop, the present model's `rival` shows that no better maximum lies far off. An add is trusted only if it
        could gain several times as much at the rival maximum, and still be worse there.
        """
        model = self._model
        if self._direction is DROP:
            return -math.inf, model.rival
        return model.value - (model.rival - model.value - _RIVAL_MARGIN) / _RIVAL_FACTOR, math.inf

    def _batches(self, solution: Solution, some: IntArray) -> Iterator[list[CandidateBatch]]:
        if self._direction is DROP:
            return self._model.drops(self._members, solution, self._df)
        return self._model.adds(self._members, solution, self._df, some)

    def _fit(self, candidate: int, near: Fitted) -> Submodel:
        self.tick()
        mask, unit = self._mask.copy(), self._units[candidate : candidate + 1]
        mask[unit] = self._direction is ADD
        model = self._scoring.fit(mask, near, self._model.rival if self._direction is DROP else -math.inf)
        self._df[candidate] = abs(model.rank - self._model.rank)
        if self._statistics is not None and model.rank <= self._scoring.most_rank:
            back = LikelihoodScan(self._scoring, mask, model, self._direction.opposite, unit)
            self._statistics[candidate] = back.statistics_from_here()[0]
        return model

    def _ranks(self, candidates: IntArray) -> IntArray:
        return self._model.rank + self._sign * self._df[candidates]

    def _log_p(self, candidates: IntArray, values: FloatArray) -> FloatArray:
        """By the F test of deviances, as in R's `drop1` and `add1`, or else by the likelihood ratio."""
        data, df, here = self._scoring.data, self._df[candidates], np.array(self._model.value)
        smaller, larger = (here, values) if self._direction is ADD else (values, here)
        if self._test != "f":
            return chi2_log_p(data.minus_2_log_l(smaller) - data.minus_2_log_l(larger), df)
        residual_df = np.maximum(data.design.n - np.maximum(self._ranks(candidates), self._model.rank), 1)
        mean_square = np.maximum(larger, data.likelihood.resolution) / residual_df
        return f_log_p((smaller - larger) / np.maximum(df, 1) / mean_square, df, residual_df)
