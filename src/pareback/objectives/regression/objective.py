"""Selection by a regression's own criteria."""

import os

from pareback.engine.problem import Objective, Problem
from pareback.objectives.regression.families.registry import FAMILIES
from pareback.objectives.regression.options import RegressionOptions, check_options, in_lower_case
from pareback.objectives.regression.preparation import prepare_in_memory


class Regression(RegressionOptions, Objective):
    """Select the terms of a linear, generalised linear, mixed or Cox model, by an information criterion or p-values.

    Wherever an option names a column, an array with a value for each row will do instead.

    Args:
        data: A pandas, Polars or Arrow table, a dict of columns, a two-dimensional array, or the path of a CSV,
            Parquet or Excel file. A list of tables is taken for imputations.
        target: The column to explain. For Cox, the time.
        features: The candidates. By default, every other column but IDs, row counters and free text.
        formula: The fullest model, in place of `target` and `features`: `"y ~ (a + b)^2 + bs(age, df=4)"`. The left
            side may be `cbind(successes, failures)`, `Surv(time, event)` or `Surv(start, stop, event)`.
        family: One of {families}.
            By default it is inferred from the target, and is never one of counts, or gamma.
        link: For binomial: "logit" (the default), "probit" or "cloglog". Counts and gamma have the log link.
        event: The column that is 1 where a time ended in an event, and 0 where it was censored. It means Cox.
        weights: Precision weights, as in R's `lm`. For a binomial target of proportions, the numbers of trials.
        frequency_weights: How many observations each row stands for.
        offset: A column that enters the linear predictor with a coefficient of 1.
        strata: One or more columns. For Cox, each level has its own baseline hazard. For a target of two values, the
            levels are matched sets, and the model is conditional logistic regression.
        random: One or more columns, whose levels each get a random intercept. A formula can say more, in lme4's
            notation: `"y ~ a + b + (1 + time | id) + (1 | site / plot)"`.
        groups: One or more columns that say which rows belong together, as a patient's visits do. Errors are
            cluster-robust, and every fold and resample keeps a group whole. By default it is an ID that repeats, such
            as `patient_id`, if there is one. False takes the rows for independent.
        sampling_weights: A survey's weights, or inverse probabilities, on any scale. Errors are design-based.
        sampling_strata: One or more columns that name a survey's strata. Its sampling units are the `groups`.
        imputation: The column that numbers stacked imputed data sets; 0, the original, is left out. One search runs
            over all, by pooled tests.
        criterion: "aic", "aicc", "bic", "ebic" or "pvalue"; for gaussian also "cp", "adjr2", "rss" or "press". The
            default is "aic", or "ebic" if the model with every feature cannot be fitted. With `groups`,
            a survey or imputations it is "pvalue", by Wald tests.
        alpha: For "pvalue": one level, or `(to enter, to leave)`. The default is 0.05.
        test: For "pvalue": "f", "lr", "wald" or "score", or `(to enter, to leave)`. The default is "f" for
            gaussian and gamma, and "lr" otherwise. With random effects, "f" goes by REML and Satterthwaite.
        missing: "drop" uses the complete rows, "indicator" gives missing features a column of their own, and
            "error" refuses them. The default is "drop", or "indicator" if that would lose over half the rows and
            there is no `exposure`.
        categorical: Columns to take as categories, though they hold numbers.
        exclude: Columns that are no candidates.
        max_vif: The highest variance inflation factor that a term may have.
        signs: The sign that a feature's coefficient must have, if the feature is in: `{"income": "-"}`. A
            sign alone is for every term with one coefficient.
        exposure: The feature whose effect is of interest. It never leaves.
        change_in_estimate: Keep a term if its removal shifts the exposure's coefficient by more than this share.
        stream: Whether to read a file in pieces, for a gaussian model. By default, only a large one is.
        sheet: A workbook's sheet, by name or by number from 1.
        header: The line that holds the names, from 1; or 0 if none does.
        separator: The character between a file's fields.
        encoding: A file's text encoding.
        decimal: The decimal mark, "." or ",".
        date_order: "dmy", "mdy" or "ymd".
        na_values: How missing values are spelled.
    """

    def prepare(self) -> Problem:
        check_options(given := in_lower_case(self))
        may_stream = isinstance(self.data, str | os.PathLike) or hasattr(type(self.data), "to_delayed")
        if self.stream or (self.stream is None and may_stream):
            from pareback.objectives.regression.streamed import prepare_streamed

            streamed: Problem | None = prepare_streamed(given)
            if streamed is not None:
                return streamed
        return prepare_in_memory(given)


Regression.__doc__ = str(Regression.__doc__).replace("{families}", ", ".join(f'"{name}"' for name in FAMILIES))
