"""`validate`: Harrell's bootstrap estimate of optimism, with the whole selection repeated on each resample."""

import math
from collections.abc import Iterator
from typing import Any

from pareback.core.errors import InputError
from pareback.engine.problem import Objective, RowProblem
from pareback.numerics.metrics.validation import CALIBRATION, mean_where_defined
from pareback.resampling.curves import curves, read_horizon
from pareback.resampling.repeat import Metrics, RepeatRecord, Selection, begin, read_metrics, warn_of_failures
from pareback.resampling.stability import check_resampling, with_estimates
from pareback.results.checks import Validation
from pareback.results.result import Result

_SLOPE = "calibration_slope"


def validate(
    objective: Result | Objective,
    resamples: int = 200,
    seed: int = 0,
    *,
    metrics: Metrics = None,
    horizon: float | None = None,
    **select_options: Any,
) -> Validation:
    """Correct the selected model's apparent performance for the optimism of selecting and fitting it.

    Each bootstrap sample's own selection is scored on that sample and on the original rows. The mean difference is
    the optimism (Harrell, Lee and Mark 1996). An answer with no features is refitted as it is.

    Args:
        objective: A `Result`, whose search is repeated; or a `Regression`, or a `CrossValidated` linear model.
        resamples: How many times to repeat it.
        seed: Fixes the resamples. They are those of `stability` with the same seed.
        metrics: The names to report, beside the main one. By default, all that suit the model.
        horizon: For Cox, the time at which to compare predicted and observed risks, as in `assess`.
        **select_options: As for `select`. `n_jobs`, `checkpoint` and `progress` apply to the repeats, and budgets to
            each search. A `Result` takes only the first three.
    """
    metrics = list(metrics) if isinstance(metrics, Iterator) else metrics
    request = (resamples, metrics, horizon)
    selection, result = begin(objective, seed, select_options, lambda each: check_validation(each, *request))
    validation = validate_selection(selection, result, *request)[0]
    warn_of_failures(validation.failures, "resample")
    return validation


def check_validation(problem: RowProblem, resamples: int, metrics: Metrics, horizon: float | None) -> None:
    """Refuse where the estimate would flatter the model: most rows that it is scored on were in its resample."""
    check_resampling(resamples)
    read_metrics(problem, metrics)
    read_horizon(horizon, [problem.sample()])
    layout = problem.layout()
    n_rows = (problem.n_rows or 0) if layout.counts is None else int(layout.counts.sum())
    obstacles = {
        "would mix rows that your own folds keep apart (a number for `cv` would do)": layout.folds is not None,
        "would train on the future of rows in time order": layout.ordered,
        "misses much of the optimism of a model that is not linear, which can recall its rows": problem.may_memorise,
        "misses much of the optimism where there are as many candidates as rows": len(problem.features) >= n_rows,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise InputError(f"The bootstrap of `validate` {obstacle}. Use `assess`.")


def validate_selection(
    selection: Selection, result: Result, resamples: int, metrics: Metrics, horizon: float | None, shared: bool = False
) -> tuple[Validation, list[RepeatRecord]]:
    """`validate`, given the selection's `result` on all the rows; and the outcomes, for `stability` if `shared`."""
    problem, sample, main = selection.problem, selection.sample, selection.problem.metric().name
    shown = read_metrics(problem, metrics)
    shown = shown if main in shown else (main, *shown)
    names = list(dict.fromkeys([*shown, *[_SLOPE] * (_SLOPE in problem.metrics())]))
    predictions = problem.predictor(positions := selection.positions(result))(sample)
    apparent = predictions.scores(names)
    items = [(index, names, shared, not len(positions)) for index in range(resamples)]
    every = selection.repeat("validate", _resample, items)
    outcomes, common = selection.sift(result, every)

    def correct(name: str) -> float:
        # A model is calibrated on the rows that it was fitted to, so only the original rows tell anything of that.
        optimism = [each["own"].get(name, apparent[name]) - each["original"][name] for each in outcomes]
        return apparent[name] - mean_where_defined(optimism)

    corrected = {name: correct(name) for name in names}
    shrinkage, linear = corrected.get(_SLOPE, math.nan), predictions.linear
    horizon = read_horizon(horizon, [sample])
    risks = predictions.risks(horizon) if predictions.risks and horizon is not None else None
    validation = Validation(
        metric=main,
        apparent={name: apparent[name] for name in shown},
        corrected={name: corrected[name] for name in shown},
        shrinkage=shrinkage,
        intercepts=() if linear is None or math.isnan(shrinkage) else sample.intercepts(linear, shrinkage),
        curves=curves(sample, predictions.values, selection.observations.n_rows, horizon, risks),
        resamples=resamples,
        scheme=selection.observations.describe_draw(None),
        **common,
    )
    return validation, every


def _resample(selection: Selection, item: tuple[int, list[str], bool, bool]) -> RepeatRecord:
    """Select on one resample, and score that model on its own rows and on the original ones."""
    index, names, shared, empty = item
    problem, repeat = selection.run_on_resample(index)
    # An answer with no features has fitted no noise, so it is not charged for the noise that a resample lets in.
    predict = problem.predictor(repeat.positions[:0]) if empty else problem.predictor(repeat.positions, repeat.state)
    outcome = with_estimates(problem, repeat) if shared else repeat.outcome
    own = predict(problem.sample()).scores([name for name in names if name not in CALIBRATION])
    return outcome | {"own": own, "original": predict(selection.sample).scores(names)}
