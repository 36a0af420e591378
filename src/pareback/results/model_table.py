"""A fitted regression as tables: what a saved result holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pareback.core.arrays import Feature
from pareback.core.errors import InputError
from pareback.results.description import Description, by_names

_TABLES_ONLY = "This result was first saved in format 1, which holds tables only, so it {}. Select and save it again."


class Coefficient(NamedTuple):
    """A row of the summary table. An aliased coefficient is NaN throughout.

    One with no finite estimate has NaN for its standard error, and in `estimate` the value that predictions use.
    """

    name: Feature
    #: The feature that it belongs to; None for an intercept.
    feature: Feature | None
    estimate: float
    standard_error: float
    statistic: float
    pvalue: float
    #: The 95% interval.
    low: float
    high: float
    #: The standard deviation of its column; 1 for an intercept, and for a column of two neighbouring whole numbers.
    spread: float = 1.0


class TermTest(NamedTuple):
    """A joint test of a term's coefficients."""

    #: None for a test of all terms together.
    term: Feature | None
    df: float
    statistic: float
    pvalue: float
    #: For a term with d coefficients, the d-th root of the generalised VIF.
    vif: float = math.nan


class Variance(NamedTuple):
    """How much an intercept or a slope varies from group to group."""

    #: None for the residual variance.
    grouping: str | None
    name: str
    #: How many groups there are.
    groups: int
    variance: float
    #: In a term's first row: the term's share of all the variance that the fixed terms leave.
    icc: float = math.nan
    #: With each earlier row of the same term.
    correlations: tuple[float, ...] = ()


@dataclass
class ModelSummary:
    """The final regression. Its p-values and intervals take no account of the selection, so they are optimistic."""

    #: Such as "gaussian" or "cox".
    family: str
    #: A row for each coefficient: name, feature, estimate, standard_error, statistic, pvalue, low and high.
    table: tuple[Coefficient, ...]
    #: The selected model, as text that statsmodels accepts.
    formula: str
    #: "t" or "z".
    statistic_name: str
    #: What the exponential of a coefficient is, such as "odds ratio"; None if it means nothing.
    ratio_name: str | None = None
    #: Measures of the whole fit, such as "r2", "deviance" and "aic".
    statistics: dict[str, float] = field(default_factory=dict)
    #: The formula as people read it, with any offsets, strata and weights.
    notation: str = ""
    #: Each term's test, and what kind of test they are.
    term_tests: tuple[TermTest, ...] = field(default_factory=tuple, repr=False)
    test_name: str = ""
    #: For Cox, the tests of proportional hazards.
    hazard_tests: tuple[TermTest, ...] = field(default_factory=tuple, repr=False)
    #: For a mixed model, a row for each random intercept and slope, and then any for the residuals.
    random_variances: tuple[Variance, ...] = field(default_factory=tuple, repr=False)
    #: The factor of the result's `validation`, if it has one.
    shrinkage: float | None = field(default=None, compare=False)

    @property
    def coefficients(self) -> dict[Feature, float]:
        """Each coefficient's estimate, by name. Aliased ones are left out."""
        return {row.name: row.estimate for row in self.table if row.estimate == row.estimate}

    def summary(self) -> Any:
        """The table as a pandas DataFrame, with the ratios and their intervals where the family has them.

        A coefficient that diverges, as under separation, has an infinite estimate and no other figure.
        """
        import numpy as np
        import pandas as pd

        frame = (
            pd.DataFrame(self.table, columns=Coefficient._fields).set_index("name").drop(columns=["feature", "spread"])
        )
        diverges = frame["standard_error"].isna() & frame["estimate"].notna()
        if self.ratio_name:
            with np.errstate(over="ignore"):
                ratios = np.exp(frame[["estimate", "low", "high"]].mask(diverges, axis=0).to_numpy(dtype=float))
            frame[[self.ratio_name.replace(" ", "_"), "ratio_low", "ratio_high"]] = ratios
        frame["estimate"] = frame["estimate"].mask(diverges, frame["estimate"] * np.inf)
        return frame

    def tests(self) -> Any:
        """A pandas DataFrame by term: df, statistic, pvalue and vif. `test_name` says which test it is."""
        if not self.test_name:
            raise InputError(_TABLES_ONLY.format("has no tests by term"))
        return _frame(self.term_tests)

    def proportional_hazards(self) -> Any:
        """For Cox, R's `cox.zph` as a pandas DataFrame: df, statistic and pvalue, by term and for "GLOBAL"."""
        if not self.hazard_tests:
            raise InputError(
                "This model has no test of proportional hazards. That needs a Cox model with a term, and no "
                "imputations, sampling or fractional weights, or groups with several events."
                if self.test_name
                else _TABLES_ONLY.format("has no test of proportional hazards")
            )
        rows = [test._replace(term="GLOBAL") if test.term is None else test for test in self.hazard_tests]
        return _frame(rows).drop(columns="vif")

    def variances(self) -> Any:
        """For a mixed model, a pandas DataFrame by grouping and name: groups, variance, sd, icc and correlations."""
        import pandas as pd

        if not (rows := self.random_variances):
            raise InputError("This model has no random effects. Give `random`, or a term such as (1 | id).")
        frame = pd.DataFrame(rows, columns=Variance._fields).fillna({"grouping": "Residual"})
        frame.insert(4, "sd", frame["variance"] ** 0.5)
        for at, row in enumerate(rows):
            for earlier, correlation in enumerate(row.correlations, at - len(row.correlations)):
                frame.loc[at, f"correlation with {rows[earlier].name}"] = correlation
        return frame.drop(columns="correlations").set_index(["grouping", "name"])

    def predict(self, data: Any, **options: Any) -> Any:
        raise InputError(_TABLES_ONLY.format("cannot predict"))

    def _term_rows(self) -> Description:
        return by_names([(row.name, row.feature) for row in self.table if row.feature is not None])


def _frame(tests: Sequence[TermTest]) -> Any:
    import pandas as pd

    return pd.DataFrame(tests, columns=TermTest._fields).astype({"df": int}).set_index("term")
