"""What a regression problem does without looking at a row, which is all that a streamed one can do."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

from pareback.core.arrays import IntArray
from pareback.core.errors import Notice
from pareback.core.protocol import Evaluator
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.engine.problem import Problem
from pareback.objectives.regression.arrays import columns_of
from pareback.objectives.regression.backends.absorbed.backend import AbsorbedBackend
from pareback.objectives.regression.criteria import Penalties
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.evidence import events_notices
from pareback.objectives.regression.final_absorbed import FinalAbsorbedFit
from pareback.objectives.regression.final_mixed import FinalMixedFit
from pareback.objectives.regression.final_model import FinalFit, final_model, fit_notices
from pareback.objectives.regression.fits import Backend, Fit, Test
from pareback.objectives.regression.model import RegressionModel
from pareback.objectives.regression.recipe import Recipe
from pareback.objectives.regression.rules import Conditions, RegressionRules

#: With no more columns than this, the usual search is the default however few the rows are.
_FEW_COLUMNS = 20
#: Release 0.2.0 screened the adds of a likelihood model if there were more than this.
_SCREENED = 256


@dataclass(eq=False, kw_only=True)
class RegressionBase(Problem):
    recipe: Recipe
    test: Test
    conditions: Conditions
    #: Whether the user left out the criterion, and its level.
    default_criterion: bool
    #: Why the search does not begin with every feature, once `settled` has found that it cannot.
    obstacle: str | None = None

    @property
    @abstractmethod
    def backend(self) -> Backend: ...

    @abstractmethod
    def counts(self) -> tuple[int, Penalties]:
        """The number of observations, and what the criteria charge."""

    def rows(self) -> Design | None:
        """The design, or None if the rows were streamed."""
        return None

    def settled(self, method: str | None, stops_by_score: bool = False) -> Self:
        """Change the defaults, and say so, if the search cannot begin with every feature."""
        if self.obstacle or not (obstacle := self._obstacle(method)):
            return self
        problem, remedies = replace(self, obstacle=obstacle), [] if method else ["is stepwise from no terms"]
        if self.default_criterion and self.criterion.alpha:
            # Where tests are the default, extended BIC does not hold. Bonferroni's level does its job.
            alpha = self.criterion.alpha[0] / len(self.features)
            problem.criterion = replace(self.criterion, alpha=(alpha, alpha))
            problem.settings = self.settings | {"alpha": alpha}
            remedies.append(f"tests at alpha={alpha:.3g}, which allows for the number of candidates")
        elif self.default_criterion:
            others = {each.name: each for each in (self.criterion, *self.other_criteria)}
            problem.criterion, problem.other_criteria = others.pop("ebic"), list(others.values())
            problem.settings = self.settings | {"criterion": "ebic"}
            remedies.append("goes by extended BIC (criterion='ebic'), which allows for the number of candidates")
        if remedies:
            text = f"The model with every feature {obstacle}, so the search {' and '.join(remedies)}."
            problem.notices = [*self.notices, Notice(text)]
        return problem

    def _obstacle(self, method: str | None) -> str | None:
        """What is wrong with the model with every feature, as the end of a sentence."""
        if not self.fits_all:
            is_survey = (rows := self.rows()) and rows.is_survey and rows.groups is not None
            return f"has too many coefficients for the {'sampling units' if is_survey else 'rows'}"
        if method or self.conditions.change_in_estimate is not None:
            return None
        # The search would begin with this fit, so it costs nothing.
        if self.recipe.family.can_separate and self.backend.separates():
            return "separates the outcomes completely"
        n, penalties = self.counts()
        is_crowded = penalties.candidates > max(_FEW_COLUMNS, n / (2 * penalties.equations))
        return "has under two rows for each coefficient" if is_crowded and self.default_criterion else None

    def scores_as_in(self, release: str | None, has_witnesses: bool) -> bool:
        if release is not None or (rows := self.rows()) is None:
            return True
        # Up to release 0.2.0, robust and pooled tests made no allowance for a small sample, and a check could draw
        # its groups by another ID.
        if rows.is_design_based or rows.imputations > 1 or "groups" in self.newer_defaults:
            return False
        if rows.family.least_squares:
            return True
        # A fit could stop at a lower maximum, and the screen of many adds could prune the best one.
        return rows.family.fitting(rows).highest_maximum is None and len(self.features) <= _SCREENED

    def evaluator(self, units: Units, context: Context) -> Evaluator:
        return self.backend.evaluator(units, context, self.criterion.name, self.test)

    def tester(self, units: Units) -> Evaluator:
        rows = self.rows()
        usual = "wald" if rows and (rows.is_robust or rows.imputations > 1) else self.recipe.family.tests[0]
        return self.backend.evaluator(units, Context(), "pvalue", self.test or usual)

    def rules(self, units: Units) -> RegressionRules | None:
        if not self.conditions.in_force:
            return None
        coding = self.recipe.coding
        exposure = coding.effect_columns(self.conditions.exposure)
        return RegressionRules(self.conditions, coding.owner, units, exposure, self.rows())

    def fit(self, positions: IntArray, context: Context) -> RegressionModel:
        columns = columns_of(self.recipe.coding.owner, positions)
        fit = self.backend.fit(columns)
        final = self._final_fit(fit, positions, columns)
        model = final_model(final, self.counts()[1])
        notices = fit_notices(final, model)
        if not (self.obstacle and self.default_criterion):  # Otherwise the search allowed for few events, and said so.
            notices += events_notices(self.rows(), self.counts()[1])
        if self.obstacle and self.criterion.name != "ebic" and (fit.separated or fit.rank > fit.residual_df):
            text = (
                f"With so many candidates, {self.criterion.name} lets noise in until the rows are fitted almost "
                "exactly, so this selection is largely arbitrary. Use criterion='ebic', or set a smaller `size`."
            )
            notices.append(Notice(text, serious=True))
        if self.conditions.in_force and (rules := self.rules(Units(self.features))):
            notices += rules.notices(columns, fit, self.backend if self.fits_all else None)
        for notice in notices:
            context.notify(*notice)
        return model

    def _final_fit(self, fit: Fit, positions: IntArray, columns: IntArray) -> FinalFit:
        recipe, rows, design, backend = self.recipe.part(positions), self.rows(), None, self.backend
        is_absorbed = isinstance(backend, AbsorbedBackend)
        has_levels = isinstance(backend, AbsorbedBackend) and backend.holds_factor(columns)
        if rows and (is_absorbed or rows.random or fit.naive_covariance is not None or not rows.family.least_squares):
            X = rows.X[:, columns] if has_levels else rows.dense(columns)
            design = replace(rows, X=X, y=rows.y.copy(), owner=recipe.coding.owner)
        place = {position: at for at, position in enumerate(positions.tolist())}
        marginal = {place[inner] for outer, inner in self.hierarchy if outer in place and inner in place}
        final = FinalMixedFit if recipe.random else FinalAbsorbedFit if has_levels else FinalFit
        return final(fit, recipe, design, backend, columns, marginal, self._by_f)

    @property
    def _by_f(self) -> bool:
        return "f" in (self.test if isinstance(self.test, tuple) else (self.test,))

    def _most_columns(self) -> int:
        """How many independent columns a model may have, and still have a score."""
        (n, penalties), family, rows = self.counts(), self.recipe.family, self.rows()
        if self.criterion.name == "aicc":
            return (penalties.most_rank_for_aicc - penalties.null_rank) // penalties.equations
        needs_residuals = self._by_f or (rows and (rows.is_design_based or rows.imputations > 1))
        can_saturate = family.can_saturate or (rows and rows.trials is not None)
        most = n - penalties.null_rank // penalties.equations - bool(not can_saturate or needs_residuals)
        if rows and rows.is_survey and self.test == "wald":
            return min(most, rows.survey_df // penalties.equations - rows.has_intercept)
        return most
