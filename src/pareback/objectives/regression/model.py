"""The final model: its table, and predictions on new rows. Saved or pickled, it holds none of the fitted rows."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from pareback.core.arrays import Feature, FloatArray
from pareback.core.errors import InputError, Notice, SelectionWarning, unknown
from pareback.data.table import Table
from pareback.objectives.regression import shrinkage
from pareback.objectives.regression.family import linear_predictor
from pareback.objectives.regression.fits import Baseline, survival
from pareback.objectives.regression.formula.terms import Term, Variable
from pareback.objectives.regression.recipe import Recipe
from pareback.objectives.regression.specification import column_beside
from pareback.objectives.regression.term_rows import term_rows
from pareback.results.description import Description
from pareback.results.model_table import ModelSummary


@dataclass(kw_only=True)
class RegressionModel(ModelSummary):
    """The selected regression, fitted to every row used. It predicts the same once it is saved or pickled."""

    _recipe: Recipe = field(repr=False, compare=False)
    _centre: float = field(repr=False, compare=False)
    _baselines: tuple[Baseline, ...] = field(default_factory=tuple, repr=False, compare=False)
    _shrunk: shrinkage.Series = field(default_factory=tuple, repr=False, compare=False)

    @property
    def link(self) -> str:
        """The link's name, such as "logit"."""
        return self._recipe.family.link.name

    @property
    def classes(self) -> tuple[str, ...]:
        """For a target of classes, their labels. The first is the reference, or the lowest."""
        return self._recipe.response.classes

    @property
    def columns(self) -> tuple[Feature, ...]:
        """The data's columns that the selected terms are made of: `a` and `b` for `log(a):b`."""
        coding = self._recipe.coding
        variables = (coding.terms.get(name, Term.of(name)).variables for name in coding.features)
        return tuple(dict.fromkeys(name for each in variables for variable in each for name in variable.sources))

    @property
    def response_columns(self) -> tuple[Feature, ...]:
        """The data's columns that hold the target, and any event, weights, offset, strata and random terms."""
        return self._recipe.response_columns

    def group_effects(self, grouping: str | None = None) -> Any:
        """A mixed model's predicted effects, as lme4's `ranef`: a pandas DataFrame by group. By default, the first."""
        import pandas as pd

        if not (names := list(dict.fromkeys(term.grouping for term in self._recipe.random))):
            raise InputError("This model has no random effects. Give `random`, or a term such as (1 | id).")
        chosen = names[0] if grouping is None else grouping
        if not (terms := [term for term in self._recipe.random if term.grouping == chosen]):
            raise unknown("grouping", chosen, names)
        labels = pd.Index(map(":".join, zip(*terms[0].labels, strict=True)), name=chosen)
        return pd.concat([pd.DataFrame(np.transpose(term.effects), labels, term.names()) for term in terms], axis=1)

    def predict(
        self,
        data: Any,
        *,
        offset: Any = None,
        linear: bool = False,
        times: Any = None,
        shrink: bool | float = False,
        **reading: Any,
    ) -> FloatArray:
        """Predict new rows. A row that lacks a value gets NaN, unless the model has an indicator for it.

        A mixed model adds the effects of the groups that it knows. Those of a new or missing group are 0.

        Args:
            data: Anything that `Regression` reads. A table needs the selected columns only; an array needs as many
                columns as the one that was fitted.
            offset: A value for each row, in place of the offset's column.
            linear: Whether to give the linear predictor, such as the log odds.
            times: For Cox, the times at which to give survival probabilities. Past the last follow-up they are NaN.
                They leave out competing risks, and a warning says so if the data seemed to have any.
            shrink: A factor for the slopes, or True for that of the result's `validation`. The intercept, thresholds
                or baseline hazard are estimated again.
            **reading: `sheet`, `header`, `separator`, `encoding`, `decimal`, `date_order` or `na_values`, for rows
                that are not written as the fitted ones were.

        Returns:
            The mean; for binomial, the event's probability; for multinomial and ordinal, a column of probabilities
            for each of `classes`; for Cox, the hazard relative to an average row, or a column for each of `times`.

        Raises:
            InputError: A column is absent, a value is unreadable, or a category has an unseen level.
        """
        times, factor = self._checked_times(times, linear), self._factor(shrink)
        if times is not None and self._recipe.competing_risks:
            warnings.warn(self._recipe.competing_risks, SelectionWarning, stacklevel=2)
        return self._predict(self._recipe.read(data, self._others(times), **reading), offset, linear, times, factor)

    def predict_batches(
        self, path: Any, *, linear: bool = False, times: Any = None, shrink: bool | float = False, **reading: Any
    ) -> Iterator[tuple[Table, FloatArray]]:
        """A file of any size, as pairs of rows and their predictions. Rows that `predict` would refuse get NaN."""
        from pareback.data.streaming import read_batches

        times, factor = self._checked_times(times, linear), self._factor(shrink)
        for table in read_batches(path, lenient=True, **self._recipe.options(path, self._others(times), reading)):
            if times is not None and self._recipe.competing_risks:
                table.notices.append(Notice(self._recipe.competing_risks))
            yield table, self._predict(table, None, linear, times, factor)

    def defer(self, **makers: Callable[[], Any]) -> None:
        """Leave some fields to be worked out when they are first read, saved or pickled."""
        for name in makers:
            delattr(self, name)
        vars(self).setdefault("_makers", {}).update(makers)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in (makers := vars(self).get("_makers", {})):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            setattr(self, name, makers[name]())
            del makers[name]
            return getattr(self, name)

    def __getstate__(self) -> dict[str, Any]:
        # The makers hold the rows.
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _term_rows(self) -> Description:
        return term_rows(self._recipe)

    def _predict(self, table: Table, offset: Any, linear: bool, times: FloatArray | None, factor: float) -> FloatArray:
        coding = self._recipe.coding
        plain = [table.find(name) for name in coding.plain]
        numbers = table.matrix(plain)
        table.incomplete(numbers, plain)  # rejects infinite values
        estimates = np.array([row.estimate for row in self.table])
        family, estimates = self._recipe.family.from_table(estimates, self._recipe.response)
        with np.errstate(invalid="ignore", over="ignore"):
            eta = factor * (linear_predictor(coding.compact(table, numbers), estimates, None) - self._centre)
            if (shifts := self._offset(table, offset)) is not None:
                eta += shifts[:, None]
            for term in self._recipe.random:
                eta += term.predict(table)[:, None]
            if factor != 1 and family.has_intercept:
                intercept, *parameters = shrinkage.at(self._shrunk, factor)
                family, eta = family.at(parameters), eta + intercept
            # An indicator would take an unreadable value for a missing one.
            for rejection in table.rejected.values():
                eta[rejection.rows] = np.nan
            if times is not None:
                return self._survival(table, eta[:, 0], times, factor)
            return (eta[:, 0] if family.one_equation else eta) if linear else family.mean(eta)

    def _survival(self, table: Table, eta: FloatArray, times: FloatArray, factor: float) -> FloatArray:
        baselines = self._baselines if factor == 1 else shrinkage.baselines_at(self._baselines, self._shrunk, factor)
        return survival(baselines, self._recipe.strata_of(table), eta, times)

    def _others(self, times: FloatArray | None) -> list[Variable]:
        return [*(self._recipe.offsets or ()), *(() if times is None else self._recipe.strata or ())]

    def _checked_times(self, given: Any, linear: bool) -> FloatArray | None:
        if given is None:
            return None
        if not self._baselines:
            raise InputError(f"`times` is for a Cox model, and this one is {self.family}. Leave it out.")
        if linear:
            raise InputError("`times` gives survival probabilities, so it does not go with `linear`.")
        times, first = np.ravel(given), -np.inf if "entry" in self._recipe.roles else 0
        if not (times.size and times.dtype.kind in "iuf" and (times >= first).all()):
            raise InputError(f"`times` must be numbers from 0 up, in the units of {self._recipe.response.name!r}.")
        return times.astype(float)

    def _factor(self, shrink: Any) -> float:
        if shrink is False or shrink is None:
            return 1.0
        if not self._recipe.family.one_equation:
            raise InputError(f"A {self.family} model has no one calibration slope, so it cannot be shrunk.")
        if self._recipe.random:
            raise InputError("A mixed model cannot be shrunk: its groups' effects belong to the slopes as fitted.")
        if (factor := self.shrinkage if shrink is True else shrink) is None:
            raise InputError(
                "This result has no validation to give a shrinkage factor. Give `shrink` a number, or assign "
                "result.validation = pareback.validate(result), or select with --validate 200."
            )
        if not (isinstance(factor, Real) and 0 <= float(factor) <= shrinkage.MOST):
            raise InputError(f"A shrinkage factor must be from 0 to {shrinkage.MOST}, not {factor!r}.")
        if any(map(math.isnan, shrinkage.at(self._shrunk, float(factor)))):
            raise InputError("This model cannot be shrunk: its intercept has no finite estimate for other slopes.")
        return float(factor)

    def _offset(self, table: Table, given: Any) -> FloatArray | None:
        if given is not None:
            return column_beside(table, "offset", given).values
        if (offsets := self._recipe.offsets) is None:
            raise InputError("The model's offset was given as an array. Give one for these rows in `offset`.")
        return np.add.reduce([variable.column(table).values for variable in offsets]) if offsets else None
