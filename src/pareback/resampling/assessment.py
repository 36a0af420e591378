"""`assess`: the whole selection inside outer folds, or its answer on other rows."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError, SelectionWarning, counted, whole_number
from pareback.core.protocol import slack
from pareback.core.text import label, number
from pareback.engine.observations import Observations, Split
from pareback.engine.problem import Criterion, Objective, Predictions, RowProblem, Sample
from pareback.numerics.metrics.validation import CALIBRATION, LINE, binary_scores, mean_where_defined
from pareback.resampling.curves import curves, read_horizon
from pareback.resampling.intervals import intervals
from pareback.resampling.outer_folds import outer_folds
from pareback.resampling.repeat import (
    Metrics,
    RepeatRecord,
    Selection,
    begin,
    read_metrics,
    warn_of_failures,
)
from pareback.results.checks import Assessment, OuterFold
from pareback.results.result import Result

_MOST_REPEATS = 10
#: How many rows times candidates all the default repeats may cost: a second or two.
_BUDGET = 20_000_000
#: How much dearer a candidate is under cross-validation than in a regression.
_FOLDED = 20
#: These are measured on all the held-out rows at once: on one fold's, a slope is wild, and chance alone inflates KS.
_POOLED = (*CALIBRATION, "ks")
_LEFT_OUT = "were left out, for a missing value or a level that the model has not seen"


class Request(NamedTuple):
    """The options of `assess`, as they were given."""

    outer: Any
    repeats: int | None
    test: Any
    test_groups: Any
    metrics: Metrics
    horizon: float | None


def assess(
    objective: Result | Objective,
    outer: Any = None,
    seed: int = 0,
    *,
    repeats: int | None = None,
    test: Any = None,
    test_groups: Any = None,
    metrics: Metrics = None,
    horizon: float | None = None,
    **select_options: Any,
) -> Assessment:
    """Estimate what selecting and then fitting scores on rows that it never saw.

    The whole selection is repeated on the training rows of each outer fold, and scored on the fold's other rows.

    Args:
        objective: A `Result`, whose search is repeated; or a `Regression` or a `CrossValidated`.
        outer: A number of outer folds (5), which keep apart what the objective does; or a splitter, or a list of
            (train, test) rows.
        seed: Fixes the outer folds, or the resamples behind the intervals of `test`.
        repeats: How many times to split the rows afresh. By default up to 10, and fewer for a costly search.
        test: Later or outside rows, to score the final model on in place of any folds: a table or a file for a
            `Regression`, and `(X, y)` or `(X, y, sample_weight)` for a `CrossValidated`. If its fit has an offset,
            that of these rows comes fourth.
        test_groups: The groups of the rows of `test`, unless they have the fitted rows' column: a label for each row,
            or for a `Regression` the name of another column.
        metrics: The names to report in `Assessment.metrics`. By default, all that suit the model.
        horizon: For Cox, the time at which to compare predicted and observed risks. By default it is the median time
            of the events, rounded down.
        **select_options: As for `select`. `n_jobs`, `checkpoint` and `progress` apply to the repeats, and budgets to
            each search. A `Result` takes only the first three.
    """
    outer, metrics = (list(each) if isinstance(each, Iterator | tuple) else each for each in (outer, metrics))
    request = Request(outer, repeats, test, test_groups, metrics, horizon)
    selection, result = begin(objective, seed, select_options, lambda each: check_assessment(each, request))
    assessment = assess_selection(selection, result, request)
    warn_of_failures(assessment.failures, "outer fold")
    if _LEFT_OUT in assessment.scheme:
        warnings.warn(f"The score is of {assessment.scheme}.", SelectionWarning, stacklevel=2)
    return assessment


def check_assessment(problem: RowProblem, request: Request) -> None:
    """Refuse what `assess` cannot do, before any search."""
    outer, repeats, test, test_groups, metrics, horizon = request
    read_metrics(problem, metrics)
    repeats = 1 if repeats is None else whole_number("repeats", repeats, 1)
    if test is not None:
        if outer is not None or repeats > 1:
            raise InputError("`test` takes the place of outer folds. Leave out `outer` and `repeats`.")
        read_horizon(horizon, [problem.sample(), problem.outside(test, test_groups)])
        return
    if test_groups is not None:
        raise InputError("`test_groups` labels the rows of `test`. Give those, or give the objective its `groups`.")
    read_horizon(horizon, [sample := problem.sample()])
    folds = outer_folds(Observations(problem.layout(), problem.n_rows or 0), outer, 0, sample.used)
    if repeats > 1 and not folds.shuffled:
        raise InputError(f"The {folds.scheme} would be the same in every repeat. Leave out `repeats`.")


def assess_selection(selection: Selection, result: Result, request: Request) -> Assessment:
    """`assess`, given the selection's `result` on all the rows."""
    outer, repeats, test, test_groups, metrics, horizon = request
    problem, positions = selection.problem, selection.positions(result)
    metric, names = problem.metric(), read_metrics(problem, metrics)
    by_fold = [metric.name, *(name for name in names if name != metric.name and name not in _POOLED)]
    if test is None:
        splits, scheme, repeats = _splits(selection, result, outer, repeats)
        # A journal knows a fold by its item, so one that has no horizon leaves it out.
        asked = (by_fold,) if (horizon := read_horizon(horizon, [selection.sample])) is None else (by_fold, horizon)
        outcomes = selection.repeat("assess", _score_fold, [(split, *asked) for split in splits])
        splits = [split for split, outcome in zip(splits, outcomes, strict=True) if "failure" not in outcome]
        outcomes, common = selection.sift(result, outcomes)
        rows = np.concatenate([held for _, held in splits])
        sample, used, n_rows = problem.sample(rows), selection.sample.used, selection.observations.n_rows
    else:
        sample, splits, repeats = problem.outside(test, test_groups), [], 1
        horizon, predictions = read_horizon(horizon, [selection.sample, sample]), problem.predictor(positions)(sample)
        answer = {"selected": positions.tolist(), "finished": result.finished}
        if "failure" in (outcome := answer | _score(problem, predictions, sample, by_fold, horizon)):
            raise InputError(
                f"{metric.name} is undefined on the rows of `test`: it needs outcomes that differ. Give more rows."
            )
        outcomes, common = selection.sift(result, [outcome])
        used = sample.used
        assert used is not None
        n_rows, n_left = int(used.sum()), int((~used).sum())
        rows = np.arange(n_rows)
        scheme = counted(n_rows, "test row") + f" ({n_left:,} more {_LEFT_OUT})" * bool(n_left)
    ours, theirs = ([each[model] for each in outcomes] for model in ("chosen", "full"))
    values, found = _pooled(ours, "values"), _metrics(ours, sample, names)
    if not any(each["selected"] for each in outcomes):
        # Models of no features differ only by their folds' means, which would give a slope that means nothing.
        found |= dict.fromkeys(LINE, math.nan)
    scores, full = (np.array([each["scores"][metric.name] for each in model]) for model in (ours, theirs))
    assessment = Assessment(
        metric=metric.name,
        maximize=metric.maximize,
        score=found[metric.name],
        spread=spread(scores),
        full_score=float(full.mean()),
        full_spread=spread(full),
        search_score=problem.own_score(positions),
        verdict=verdict(scores, full, metric, splits),
        folds=tuple(map(OuterFold, map(selection.features, outcomes), scores.tolist(), full.tolist())),
        metrics={name: found.get(name, math.nan) for name in names},
        full_metrics={name: mean for name, mean in _metrics(theirs, sample, names).items() if name in names},
        repeats=repeats,
        n_test_rows=None if test is None else n_rows,
        curves=curves(sample, values, len(np.unique(rows)), horizon, _pooled(outcomes, "risks")),
        scheme=scheme,
        **common,
    )
    if test is not None:
        estimates = {metric.name: assessment.score} | assessment.metrics
        assessment.intervals, assessment.intervals_note = intervals(sample, predictions, estimates, selection.seed)
    if values is not None:
        assessment.predictions = _by_row(values, rows, np.ones(n_rows, dtype=bool) if used is None else used)
    return assessment


def _splits(selection: Selection, result: Result, outer: Any, repeats: int | None) -> tuple[list[Split], str, int]:
    """The outer folds of all the repeats, a description of them, and the number of repeats."""
    observations, used = selection.observations, selection.sample.used
    splits, scheme, shuffled = outer_folds(observations, outer, selection.seed, used)
    if repeats is None:
        repeats = _affordable_repeats(selection, result, len(splits)) if shuffled else 1
    for seed in np.random.SeedSequence(selection.seed).generate_state(repeats - 1).tolist():
        splits += outer_folds(observations, outer, seed, used).splits
    return splits, scheme + f", drawn {repeats} times" * (repeats > 1), repeats


def _affordable_repeats(selection: Selection, result: Result, n_folds: int) -> int:
    """The default number of repeats. It counts work, not seconds, so that the same call gives the same answer."""
    problem = selection.problem
    if result.refitted or not result.finished or selection.options.max_seconds is not None:
        return 1
    work = n_folds * len(selection.observations.rows) * (result.n_evaluations + len(problem.features))
    return min(max(_BUDGET // (work * (_FOLDED if problem.criterion.has_folds else 1)), 1), _MOST_REPEATS)


def _score_fold(selection: Selection, item: tuple[Any, ...]) -> RepeatRecord:
    """`item` holds a split, the names of the metrics, and any horizon."""
    (train, test), names, *horizon = item
    whole = selection.problem.learnt_from(train)
    training, sample = whole.on_rows(train), whole.sample(test)
    repeat = selection.run(training)
    predictions = training.predictor(repeat.positions, repeat.state)(sample)
    return repeat.outcome | _score(training, predictions, sample, names, *horizon)


def _score(
    training: RowProblem, predictions: Predictions, sample: Sample, names: Sequence[str], horizon: float | None = None
) -> RepeatRecord:
    """Score the chosen model and the one with every feature on `sample`. The first of `names` is the main metric."""
    chosen = _record(predictions, names)
    if math.isnan(chosen["scores"][names[0]]):
        return {"failure": f"{names[0]} is undefined on its held-out rows."}
    full = {"scores": dict.fromkeys(names, math.nan), "values": None, "linear": None}
    try:
        if training.fits_all:
            full = _record(training.predictor(np.arange(len(training.features)))(sample), names)
    except MemoryError:
        raise
    except Exception:
        pass  # The model with every feature is only a yardstick, so its failure must not cost the fold.
    risks = predictions.risks(horizon).tolist() if predictions.risks and horizon is not None else None
    return {"chosen": chosen, "full": full, "risks": risks}


def _record(predictions: Predictions, names: Sequence[str]) -> RepeatRecord:
    """One model's scores and predictions, as JSON values."""
    scores = {name: score if math.isfinite(score) else math.nan for name, score in predictions.scores(names).items()}
    arrays = {"values": predictions.values, "linear": predictions.linear}
    return {"scores": scores} | {name: None if array is None else array.tolist() for name, array in arrays.items()}


def _pooled(records: list[RepeatRecord], name: str) -> FloatArray | None:
    parts: list[Any] = [record.get(name) for record in records]
    return None if None in parts else np.concatenate(parts)


def _metrics(records: list[RepeatRecord], sample: Sample, names: Sequence[str]) -> dict[str, float]:
    """One model's metrics, from its record in each fold: the folds' means, or else those of the pooled predictions."""
    found = {name: mean_where_defined([each["scores"][name] for each in records]) for name in records[0]["scores"]}
    values, linear = _pooled(records, "values"), _pooled(records, "linear")
    if linear is not None and values is not None and set(names) & set(CALIBRATION):
        found |= sample.calibration(linear, values)
    if values is not None and sample.observed is not None and "ks" in names:
        found |= binary_scores(["ks"], values, sample.observed, sample.weights)
    return found


def _by_row(values: FloatArray, rows: IntArray, used: BoolArray) -> FloatArray:
    """The mean of each row's values, in its place in the user's table."""
    places, sums = used.nonzero()[0][rows], np.zeros((len(used), *values.shape[1:]))
    np.add.at(sums, places, values)
    counts = np.bincount(places, minlength=len(used))
    return np.asarray((sums.T / np.where(counts, counts, np.nan)).T)


def spread(scores: FloatArray) -> float:
    return float(scores.std(ddof=1)) if len(scores) > 1 else math.nan


def verdict(scores: FloatArray, full_scores: FloatArray, metric: Criterion, splits: Sequence[Split]) -> str:
    """Say whether selecting helped, by a paired t test of the folds' scores at 5%.

    Folds share training rows, so the variance of the mean of k gains is taken as s² (1/k + test rows / training rows),
    after Nadeau and Bengio (2003). One wild fold can defeat that test, so a sign test may still say "probably".
    """
    from scipy.special import bdtrc, stdtrit

    ours, theirs = f"{label(metric.name)} {number(scores.mean(), 4)}", number(full_scores.mean(), 4)
    if np.isnan(full_scores).any():
        return (
            f"The selection scored {ours} on held-out rows; the model with all features could not be scored to compare."
        )
    figures = f"{ours} on held-out rows, against {theirs} with all features"
    if len(scores) < 2:
        return f"The selection scored {figures}. One set of rows gives no verdict on the difference."
    gains = metric.sign * (full_scores - scores)
    held_out_ratio = float(np.mean([len(test) / len(train) for train, test in splits]))
    noise = stdtrit(len(gains) - 1, 0.975) * spread(gains) * math.sqrt(1 / len(gains) + held_out_ratio)
    rounding, effect = slack(float(scores.mean()), metric.scale), "helped" if gains.mean() > 0 else "hurt"
    if abs(gains.mean()) > noise + rounding:
        return f"Selecting {effect}: {figures}."
    agreeing = int(np.count_nonzero(gains * np.sign(gains.mean()) > rounding))
    # Folds that test the same rows again are no new evidence.
    tested = np.concatenate([np.unique(test) for _, test in splits])
    n_apart = max(round(len(gains) * len(np.unique(tested)) / len(tested)), 2)
    n_agreeing = round(agreeing * n_apart / len(gains))
    if agreeing == len(gains) or bdtrc(n_agreeing - 1, n_apart, 0.5) < 0.05:
        return f"Selecting probably {effect}: {figures}. {agreeing} of {len(gains)} folds agree, by uneven margins."
    return f"Selecting made no clear difference: {figures}, which is within the noise of the folds."
