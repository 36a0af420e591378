"""An estimator with its rows and folds fixed, and the final model that it hands back."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from pareback.core.arrays import Feature, IntArray
from pareback.core.errors import InputError
from pareback.core.protocol import EstimatingEvaluator, Evaluator, State
from pareback.core.text import number
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.engine.observations import Observations
from pareback.engine.problem import Criterion, Predictions, RowLayout, RowProblem
from pareback.engine.refit.evaluator import RefitEvaluator, SubsetScorer
from pareback.objectives.cross_validated.estimators import final_step, is_search, library_of, steps_of
from pareback.objectives.cross_validated.evaluators.dispatch import choose_evaluator, fast_module
from pareback.objectives.cross_validated.folds import Folds, is_random
from pareback.objectives.cross_validated.learner import Learner, ignore_convergence
from pareback.objectives.cross_validated.model_input import ModelInput
from pareback.objectives.cross_validated.refitting import FoldScorer
from pareback.objectives.cross_validated.rows import Rows, coded, parameters_on, read_classes, take_rows
from pareback.objectives.cross_validated.samples import (
    EstimatorSample,
    may_memorise,
    own_metrics,
    read_test,
    scorer_names,
)
from pareback.objectives.cross_validated.scorers import check_folds
from pareback.objectives.cross_validated.splitting import draw_folds, is_timed, is_understood
from pareback.results.result import Deferred

#: A smaller relative difference, in the coefficients or in the score, is not worth a notice.
_NOTICEABLE = 0.01


@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidatedProblem(RowProblem):
    learner: Learner
    #: The splitter, or the folds that the user listed.
    cv: Any
    split_params: dict[str, Any]
    folds: Folds
    #: For each row, the row of the user's table that it is a copy of. It is ascending.
    originals: IntArray
    #: The estimator and `fit_params` as the user gave them, with no seeds added.
    given: tuple[Any, dict[str, Any]]
    lacks_level: bool = False
    #: The column that was taken for a repeating ID, and gave the groups.
    inferred_id: Feature | None = None
    #: How every column was read, if X was made from another table.
    whole_input: ModelInput | None = None

    def evaluator(self, units: Units, context: Context) -> Evaluator:
        evaluator = choose_evaluator(self.learner, self.folds, units, context, self.settings["fast"])
        self._is_fast = not isinstance(evaluator, RefitEvaluator)
        return evaluator

    def has_fast_evaluator(self) -> bool:
        """Whether one applies, even if the option `fast` forbids it."""
        evaluator = choose_evaluator(self.learner, self.folds, Units(self.features), Context(), fast=True)
        return not isinstance(evaluator, RefitEvaluator)

    def subset_scorer(self) -> SubsetScorer:
        """The recursive search refits even an estimator that has a fast evaluator."""
        return super().subset_scorer() or FoldScorer(self.as_scored, self.folds)

    def estimating_evaluator(self, units: Units, context: Context) -> EstimatingEvaluator:
        from pareback.objectives.cross_validated.importance.evaluator import PermutationEvaluator
        from pareback.objectives.cross_validated.importance.shadows import Clusters, hidden_groups

        layout, learner = self.layout(), self.as_scored
        if (groups := layout.groups) is None and layout.folds is not None and not layout.ordered:
            groups = hidden_groups(layout.X, Observations(layout, len(self.originals)).unparted)
            learner = replace(learner, rows=replace(learner.rows, groups=groups))
        codes = np.unique(self.originals if groups is None else groups, return_inverse=True)[1]
        return PermutationEvaluator(learner, self.folds, Clusters(codes, layout.ordered), units, context)

    @cached_property
    def _is_fast(self) -> bool:
        return not isinstance(self.evaluator(Units(self.features), Context()), RefitEvaluator)

    @cached_property
    def as_scored(self) -> Learner:
        """The learner whose fits are the models that a search scores: converged, where a fast evaluator applies."""
        converge = getattr(fast_module(steps_of(self.learner.estimator)[-1]), "converge", None)
        return replace(self.learner, converge=converge) if converge and self._is_fast else self.learner

    def fit(self, positions: IntArray, context: Context) -> Any:
        if not len(positions) and not self.learner.has_constant:
            return None
        return _final_model(self.as_scored, positions, context)

    def model_input(self, positions: IntArray) -> ModelInput:
        found = self.whole_input.part(positions) if self.whole_input else ModelInput.of(self.learner.rows, positions)
        return replace(found, has_offset=self.learner.offset_key is not None)

    def fitted(self, positions: IntArray) -> Any:
        """The model that is scored, on all the rows."""
        return self.as_scored.fit(positions, np.arange(len(self.learner.rows)))

    def has_changed(self) -> bool:
        return replace(self.learner.rows).fingerprint() != self.data.hash  # The copy has nothing cached.

    def reopened(self) -> CrossValidatedProblem:
        if self.has_changed():
            raise InputError("X has changed since this result was made. Select again.")
        return self

    def identity(self) -> dict[str, Any]:
        learner, rows, shuffles = self.learner, self.learner.rows, is_random(self.cv)
        # Earlier releases had no name for the own score of these, and a journal keeps their spelling.
        final = final_step(learner.estimator)[1]
        was_opaque = library_of(final) == "catboost" or (is_search(final) and rows.weights is None)
        label = "score" if was_opaque and learner.scoring.given is None else learner.scoring.identity_label
        parts = super().identity() | {
            "settings": self.settings | {"scoring": label},
            "values": (rows.X, rows.y, rows.weights, rows.groups),
            "estimator": self.given,
            "scoring": (learner.scoring.given, learner.score_params),
            "folds": (self.settings["cv"], self.split_params) if shuffles else self.folds.fingerprint(),
        }
        return parts | ({"the rows of each fold": self.folds.fingerprint()} if shuffles else {})

    def made_by_libraries(self) -> set[str]:
        """Releases of scikit-learn differ in how `GroupKFold` deals out groups of one size."""
        return {"folds"} if self._is_understood and not self.split_params else set()

    def drawn(self) -> list[IntArray] | None:
        return [side for pair in self.folds for side in pair] if is_random(self.cv) else None

    def with_drawn(self, arrays: list[IntArray]) -> CrossValidatedProblem:
        folds = Folds.of(self.folds.n_rows, zip(arrays[::2], arrays[1::2], strict=True))
        return replace(self, folds=folds).with_holdout()

    def with_holdout(self) -> CrossValidatedProblem:
        """This problem, with the rows for early stopping set apart as its folds require."""
        if (share := self.settings.get("early_stopping")) is None:
            return self
        holdout = Observations(self.layout(), len(self.originals)).holdout(share, self.originals)
        return replace(self, learner=replace(self.learner, holdout=holdout))

    @property
    def _is_understood(self) -> bool:
        return is_understood(self.cv) and self.split_params.keys() <= {"groups"}

    def layout(self) -> RowLayout:
        rows = self.learner.rows
        groups = self.split_params.get("groups", self.learner.queries) if rows.groups is None else rows.groups
        return RowLayout(
            strata=None if self.learner.classes is None else rows.labels[1],
            groups=None if groups is None else coded(groups, "groups")[1],
            ordered=is_timed(self.cv) if self._is_understood else self.folds.ordered,
            folds=None if self._is_understood else list(self.folds),
            inferred_id=self.inferred_id,
            X=rows.X,
            y=rows.y,
        )

    def on_rows(self, rows: IntArray) -> CrossValidatedProblem:
        """The folds are drawn again if the splitter is understood. Otherwise each row stays where its original was."""
        whole, originals = self.learner, self.originals[rows]
        sample, cut = whole.rows.take(rows), partial(parameters_on, rows, len(whole.rows))
        learner = replace(
            whole,
            rows=sample,
            classes=read_classes(sample, whole.kind),
            fit_params=cut(whole.fit_params),
            score_params=cut(whole.score_params),
            queries=take_rows(whole.queries, rows),
        )
        split_params = cut(self.split_params)
        redrawn = self._redrawn(sample, originals, split_params)
        folds = redrawn or self.folds.on_rows(rows)
        return replace(
            self,
            n_rows=len(rows),
            lacks_level=self.lacks_level or sample.kinds != whole.rows.kinds,
            data=replace(self.data, hash=sample.fingerprint()),
            notices=check_folds(learner.scoring, sample, learner.classes, folds),
            learner=learner,
            cv=self.cv if redrawn else folds,
            split_params=split_params,
            folds=folds,
            originals=originals,
        ).with_holdout()

    def _redrawn(self, sample: Rows, originals: IntArray, split_params: dict[str, Any]) -> Folds | None:
        """The splitter's folds of a sample, unless it has too few distinct rows or groups for them."""
        if not self._is_understood:
            return None  # It may go by the rows' positions.
        _, firsts, copy_of = np.unique(originals, return_index=True, return_inverse=True)
        try:
            distinct = draw_folds(self.cv, sample.take(firsts), **parameters_on(firsts, len(sample), split_params))
        except InputError:
            return None
        return distinct.on_rows(copy_of)

    @property
    def may_memorise(self) -> bool:
        return may_memorise(self.learner.estimator)

    def sample(self, rows: IntArray | None = None) -> EstimatorSample:
        return EstimatorSample.of(self.learner, np.arange(len(self.learner.rows)) if rows is None else rows)

    def outside(self, test: Any, groups: Any = None) -> EstimatorSample:
        return read_test(self.learner, test, groups, self.layout())

    def predictor(self, positions: IntArray, state: State | None = None) -> Callable[[EstimatorSample], Predictions]:
        model = self.fitted(positions)
        return lambda sample: sample.predictions(model, positions)

    def metrics(self) -> list[str]:
        return list(dict.fromkeys([self.criterion.name, *own_metrics(self.learner)]))

    def other_metrics(self) -> list[str]:
        return scorer_names(self.learner)

    def metric(self) -> Criterion:
        return self.criterion

    def own_score(self, positions: IntArray) -> float:
        return float(np.mean([self.as_scored.held_out(positions, train, test) for train, test in self.folds]))


def _final_model(learner: Learner, positions: IntArray, context: Context) -> Any:
    """`Result.model`. A fit that may stop short is made now, so that the result can say so. Others wait until read."""
    rows, final = np.arange(len(learner.rows)), steps_of(learner.estimator)[-1]
    is_direct = getattr(final, "solver", "auto") in ("auto", "svd", "cholesky") and not sparse.issparse(learner.rows.X)
    if learner.converge is None or is_direct:
        return Deferred(learner.fitting(positions, rows))
    X = learner.table(positions, rows)
    with ignore_convergence():
        plain = replace(learner, converge=None).fit(positions, rows)
    if not hasattr(final := steps_of(plain)[-1], "coef_"):
        return plain  # the constant model
    # Steps with copy=False write to X.
    model = learner.converged(deepcopy(plain), deepcopy(X), rows)
    if np.allclose(final.coef_, steps_of(model)[-1].coef_, _NOTICEABLE, 0):
        return model
    reached, best = (learner.score(each, deepcopy(X), rows) for each in (plain, model))
    if best - reached > _NOTICEABLE * abs(best):
        context.notify(
            f"A plain fit of this {type(final).__name__} stops short: its {learner.scoring.label} on the training rows "
            f"is {number(reached, 3)}, against {number(best, 3)} when converged. The scores and the model are the "
            "converged ones. To fit it yourself, scale the columns, or raise max_iter and lower tol.",
            serious=True,
        )
    return model
