"""A regression that is ready to search, on these rows or on others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError, Notice
from pareback.core.protocol import State
from pareback.core.provenance import DataSummary, fingerprint
from pareback.data.table import RowGroups, Table
from pareback.engine.problem import Criterion, Predictions, RowLayout, RowProblem
from pareback.objectives.regression.backends.adjusted import backend_of
from pareback.objectives.regression.backends.gaussian import GaussianBackend
from pareback.objectives.regression.backends.wald import wald_tests
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.criteria import INFORMATION_CRITERIA, Penalties, criterion_named
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.evidence import DESIGN_BASED_AIC, RANKS_BY_LIKELIHOOD
from pareback.objectives.regression.family import linear_predictor
from pareback.objectives.regression.fits import Backend, Baseline
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.formula.terms import Variable
from pareback.objectives.regression.imputations import check_aligned
from pareback.objectives.regression.outside import read_sample
from pareback.objectives.regression.random_effects import outermost, redrawn
from pareback.objectives.regression.samples import DesignSample

#: The searches that can go by p-values.
_BY_TESTS = ("backward", "forward", "stepwise")


@dataclass(eq=False, kw_only=True)
class RegressionProblem(RegressionBase, RowProblem):
    design: Design
    #: The level codes of each feature that is one category, by position.
    factors: dict[int, IntArray] = field(default_factory=dict)
    #: How to compute each role from a table. None for one that was given as an array.
    roles: dict[str, list[Variable] | None]
    #: Which of the table's rows these are, if not all.
    used: BoolArray | None = None
    #: These rows, if the columns have knots or centres to be learnt again.
    table: Table | None = None
    #: The groups that an ID implies, where the user gave none. Most often they are the design's too.
    repeating_id: RowGroups | None = None
    lacks_level: bool = False

    def __post_init__(self) -> None:
        self.n_rows, self.fits_all = self.design.n_rows, not self.obstacle and self._fits_all()

    @cached_property
    def backend(self) -> Backend:
        return backend_of(self.design)

    def counts(self) -> tuple[int, Penalties]:
        return self.design.n, self.design.penalties

    def rows(self) -> Design:
        return self.design

    def settled(self, method: str | None, stops_by_score: bool = False) -> Self:
        """Where the tests that an ID made the default cannot serve, the search goes by AIC."""
        design = self.design
        is_by_id = self.repeating_id and design.is_design_based and not design.is_survey and design.imputations == 1
        if not (is_by_id and self.default_criterion):
            return super().settled(method)
        if method not in (None, *_BY_TESTS):
            reason = f"P-values cannot guide method={method!r}"
        elif stops_by_score:
            reason = "`tol` and `patience` need a score"
        elif (usual := super().settled(method)).obstacle or method == "forward" or self._can_test_every_term():
            return usual
        else:
            reason = "Some term has no robust test, as it separates the outcomes or has too many levels for the groups"
        criterion, *others = (criterion_named(name, design.n) for name in INFORMATION_CRITERIA)
        settings = {name: value for name, value in self.settings.items() if name not in ("alpha", "test")}
        return replace(
            self,
            design=replace(design, ranks_by_likelihood=True),
            criterion=criterion,
            other_criteria=others,
            test=None,
            settings=settings | {"criterion": criterion.name},
            notices=[
                *(each for each in self.notices if each != DESIGN_BASED_AIC),
                Notice(f"{reason}, so AIC is used."),
                RANKS_BY_LIKELIHOOD,
            ],
        ).settled(method)

    def identity(self) -> dict[str, Any]:
        # Release 0.1.0 ran the Wald tests of a weighted Cox model without a sandwich.
        errors = {"errors": "robust"} if self.test == "wald" and self.design.is_robust else {}
        # A check turns streaming off, and shares its journal with the search.
        settings = {name: value for name, value in self.settings.items() if (name, value) != ("stream", False)}
        parts = super().identity() | {"values": self.design.arrays(), "settings": settings | errors}
        if self.repeating_id:  # Release 0.2.0 took no groups from it, and its journals have no such part.
            parts |= {"values": replace(self.design, groups=None).arrays(), "groups": self.repeating_id.codes}
        return parts

    def older_identity(self) -> dict[str, Any]:
        return {"settings": self.identity()["settings"] | {"stream": False}}

    def layout(self) -> RowLayout:
        design, ids = self.design, self.repeating_id
        if design.imputations > 1:
            check_aligned(design)
        classes = next((values for values, has_classes in design.family.outcomes(design) if has_classes), None)
        strata, groups, counts, drawn_within = (
            None if each is None else each[:: design.imputations].astype(np.intp)
            for each in (classes, design.groups, design.counts, design.sampling_strata)
        )
        if design.random:
            term, levels = self._outermost
            ids = RowGroups(term.grouping, levels)
        if groups is None:
            groups = ids.codes if ids else design.family.subjects(design)
        return RowLayout(
            strata, groups, counts=counts, inferred_id=ids.name if ids else None, drawn_within=drawn_within
        )

    def on_rows(self, rows: IntArray) -> RegressionProblem:
        copies = None
        if self.criterion.name == "press" and self.design.counts is None:
            # A row must be left out together with its copies, or they would predict it.
            rows, copies = np.unique(rows, return_counts=True)
        design, places, ids = self._fittable(rows), self.design.copies_of(rows), self.repeating_id
        factors = {position: codes[places] for position, codes in self.factors.items()}
        if copies is not None:
            design = replace(
                design, weights=copies.astype(float) if design.weights is None else design.weights * copies
            )
        return replace(
            self,
            design=design,
            factors=factors,
            lacks_level=any(_n_levels(factors[position]) < count for position, count in self._level_counts.items()),
            data=self._unhashed_data,
            notices=[],
            used=None,
            table=self.table.take(places) if self.table else None,
            repeating_id=ids._replace(codes=ids.codes[rows]) if ids else None,
        )

    def learnt_from(self, rows: IntArray) -> RegressionProblem:
        if (table := self.table) is None:
            return self
        coding = self.recipe.coding.relearned(table.take(self.design.copies_of(rows)))
        build = coding.matrix if isinstance(self.design.X, np.ndarray) else coding.compact
        design = replace(self.design, X=build(table, table.matrix(coding.plain)))
        return replace(self, design=design, recipe=replace(self.recipe, coding=coding), data=self._unhashed_data)

    def estimates(self, positions: IntArray, state: State | None) -> FloatArray:
        design, first = self.design, int(self.design.has_intercept)
        columns = design.columns_of(positions)
        if design.family.has_parameters:
            fit, leading = design.family.tabulated(self.backend.fit(columns), self.recipe.response)
            fitted, first = fit.coefficients, len(leading)
        else:
            fitted = self.backend.coefficients(columns, state)
        estimates = np.zeros((len(fitted), first + len(design.owner)))
        estimates[:, :first], estimates[:, first + columns] = fitted[:, :first], fitted[:, first:]
        if self.lacks_level and (aliased := design.owner[np.isnan(estimates[0, first:])]).size:
            # Without one of its levels, a feature's coefficients and the intercept may have another baseline.
            estimates[:, :first] = estimates[:, first + design.columns_of(aliased)] = np.nan
        return estimates.ravel()

    def sample(self, rows: IntArray | None = None) -> DesignSample:
        return (
            DesignSample.of(self.design, self.used) if rows is None else DesignSample.of(self._observations.take(rows))
        )

    def outside(self, test: Any, groups: Any = None) -> DesignSample:
        names = self.recipe.roles.get("groups", (self.repeating_id.name,) if self.repeating_id else ())
        grouping = self._outermost[0].variables if self.design.random else tuple(map(Variable.of, names))
        return read_sample(test, self.recipe, self.roles, grouping, groups)

    def predictor(self, positions: IntArray, state: State | None = None) -> Callable[[DesignSample], Predictions]:
        design, centre = self.design, 0.0
        family, columns = design.family, design.columns_of(positions)
        if not family.has_parameters:  # a state may spare the fit
            coefficients = self.backend.coefficients(columns, state)
        else:
            family, coefficients = family.fitted(self.backend.fit(columns), design)
        if not design.has_intercept:
            centre = design.centre(linear_predictor(design.dense(columns), coefficients, None)[:, 0])

        def baselines() -> dict[int, Baseline]:
            eta = linear_predictor(design.dense(columns), coefficients, design.offset)[:, 0] - centre
            codes, of_eta = (
                [0] if design.strata is None else np.unique(design.strata).tolist(),
                family.baselines(design),
            )
            return dict(zip(codes, of_eta(eta), strict=True)) if of_eta else {}

        return lambda sample: sample.predictions(family, columns, coefficients, centre, baselines)

    def metric(self) -> Criterion:
        return self.design.family.metric

    def metrics(self) -> Sequence[str]:
        return self.design.family.metrics

    def own_score(self, positions: IntArray) -> float:
        return self.predictor(positions)(self.sample()).scores([self.metric().name])[self.metric().name]

    def reopened(self) -> RegressionProblem:
        if self.data.hash not in (None, fingerprint(*self.design.arrays())):
            raise InputError("The data has changed since this result was made. Select again.")
        return self

    def __getstate__(self) -> dict[str, object]:
        # A worker makes its own backend.
        return {name: value for name, value in vars(self).items() if name != "backend"}

    def _can_test_every_term(self) -> bool:
        design, columns = self.design, np.arange(len(self.design.owner))
        if (fit := self.backend.fit(columns)).separated:
            return False
        wide = np.flatnonzero(np.bincount(design.owner) * design.equations > 1)
        try:
            wald_tests(design, fit, columns, {at: np.flatnonzero(design.owner == at) for at in wide.tolist()})
        except InputError:
            return False
        return True

    def _fits_all(self) -> bool:
        """Whether the model with every feature has a score."""
        design, width, most = self.design, len(self.design.owner), self._most_columns()
        if width <= most or not self.hierarchy or width > 2 * design.n:
            return width <= most
        # An interaction's empty cells have columns, but no coefficients.
        return GaussianBackend(design).leaves(design.n - 1 - most, np.arange(width))

    @property
    def _outermost(self) -> tuple[RandomTerm, IntArray]:
        """For a mixed model: a term of the grouping that a check keeps whole, and each row's group."""
        random = self.design.random
        assert random is not None
        at = outermost(random.levels)
        return self.recipe.random[random.term[random.grouping == at][0]], random.levels[:, at]

    @cached_property
    def _observations(self) -> Design:
        """The design with each row counted once: a resample repeats a row by naming it again."""
        return replace(self.design, counts=None)

    @cached_property
    def _unhashed_data(self) -> DataSummary:
        return replace(self.data, hash=None)

    @cached_property
    def _level_counts(self) -> dict[int, int]:
        return {position: _n_levels(codes) for position, codes in self.factors.items()}

    def _fittable(self, rows: IntArray) -> Design:
        design = self._observations.take(rows)
        design.family.check_resample(design, self.recipe.response)
        # A group that was drawn twice is two groups.
        draws = (np.arange(len(rows)) - rows.searchsorted(rows)).repeat(design.imputations)
        if self.design.counts is not None:
            draws //= self.design.counts[self.design.copies_of(rows)].astype(np.intp)
        if random := self.design.random:
            return replace(design, random=redrawn(random, rows, draws))
        labels = {name: each for name in design.family.drawn_whole if (each := getattr(design, name)) is not None}
        return replace(design, **{name: each + draws * (each.max() + 1) for name, each in labels.items()})


def _n_levels(codes: IntArray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
