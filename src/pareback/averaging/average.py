"""`average`: every model near the best, with the weights of Burnham and Anderson (2002)."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from pareback.averaging.posing import pose
from pareback.core.arrays import BoolArray, IntArray
from pareback.core.errors import InputError, Notice, SelectionWarning, counted, listing, one_of
from pareback.core.text import label
from pareback.data.limits import refusing_memory_errors
from pareback.engine.budget import Stop
from pareback.engine.plan import Options, make_plan
from pareback.engine.progress import ProgressReading
from pareback.engine.resources import Resources
from pareback.engine.run import Run
from pareback.objectives.regression.arrays import columns_of
from pareback.objectives.regression.averaged_model import AveragedModel, Member, averaged_model
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.final_model import FinalFit
from pareback.results.average import Average, RankedModel
from pareback.results.checks import Origin
from pareback.results.result import Result
from pareback.searches.exhaustive.search import TooMany, near_the_best
from pareback.selection import inputs_of

WITHIN = 4.0
#: The most models that are listed. A refusal names a distance that gives about `_FEW`, which is quick to prove.
MOST_MODELS, _FEW = 20_000, 1_000
#: Each mixed model takes over ten times as long to list. Unless `max_seconds` is given, both are divided by this.
_FEWER_IF_MIXED = 10
#: The search's options that say which models are allowed, and those that cannot change an answer.
_CONSTRAINTS, _RUNNING = ("size", "keep", "feature_groups", "costs", "max_cost"), ("max_seconds", "n_jobs", "progress")
#: Two fits of one model have scores that are closer than this, relative to the criterion's scale.
_SAME_SCORE = 1e-7


class _Fitted(NamedTuple):
    mask: BoolArray
    score: float
    rank: int
    member: Member


def average(result: Result, within: float = WITHIN, *, criterion: str | None = None, **options: Any) -> Average:
    """Find every model of a regression that is nearly as good as the best, with proof, and average them.

    The models are all that the result's `keep`, `size`, hierarchy, `feature_groups`, costs, `max_vif` and `signs`
    allow, whichever of them its search visited.

    Args:
        result: What `select` returned for a `Regression`, in this process.
        within: How far above the best a model's criterion may lie.
        criterion: "aic", "aicc", "bic" or "ebic". By default it is the result's, if that is one of these; else "aic".
        **options: `max_seconds`, `n_jobs` or `progress`, in place of the result's own.

    Raises:
        InputError: There is no likelihood, as with `groups`, a survey or imputations; or over 20,000 models lie that
            close (2,000 if mixed), and the message names a `within` that would do; or `max_seconds` ran out.
    """
    if not isinstance(result, Result):
        raise InputError(f"average takes what select returns, not a {type(result).__name__}.")
    for name in options:
        one_of("option", name, _RUNNING)
    made = make_average(result, within, criterion, **options)
    for notice in made.notices:
        if notice.serious:
            warnings.warn(notice.text, SelectionWarning, stacklevel=2)
    return made


@refusing_memory_errors()
def make_average(result: Result, within: float, criterion: str | None = None, **options: Any) -> Average:
    """`average`, with its notices left in the record."""
    searched, _, given = inputs_of(result)
    problem = pose(searched, within, criterion, given.choose)
    if searched.data.hash and problem.rows():
        searched.reopened()  # It refuses rows that have changed.
    plan = make_plan(problem, Options(**{name: getattr(given, name) for name in _CONSTRAINTS + _RUNNING} | options))
    design = problem.rows()
    fewer = _FEWER_IF_MIXED if design and design.random and plan.options.max_seconds is None else 1
    with Resources(plan.options) as resources:
        run = Run(problem, plan, resources)
        resources.progress.read = lambda: ProgressReading(f"average, {run.budget.spent:,} subsets")
        selected = run.space.units.mask(result.selected, "selected")
        try:
            masks = near_the_best(run, selected, within, MOST_MODELS // fewer, _FEW // fewer)
            fitted = _fitted(problem, run, masks, resources)
        except TooMany as found:
            raise _refusal(found, within, problem.criterion.name, fewer) from None
        except Stop:
            raise InputError(
                "`max_seconds` ran out before the average was done. Raise it, or lower `within`."
            ) from None
    return _averaged(result, problem, run, fitted, float(within), len(masks) - len(fitted))


def _refusal(found: TooMany, within: float, criterion: str, fewer: int) -> InputError:
    best = f"the best {label(criterion)}{'' if found.is_proven else ' found so far'}"
    fault = f"Over {MOST_MODELS // fewer:,} models lie within {within:g} of {best}, too many to list"
    fault += "." if fewer == 1 else " for a mixed model without `max_seconds`."
    deltas = np.subtract(found.losses, found.losses[:1])
    if not deltas.size:
        return InputError(
            f"{fault} Over {_FEW // fewer:,} tie with it. Look for repeated columns, or for an exact fit."
        )
    # Two digits, rounded down.
    step = 10.0 ** (math.floor(math.log10(deltas[-1])) - 1) if deltas[-1] > 0 else 1.0
    distance = math.floor(deltas[-1] / step) * step
    remedy = f"Use a smaller distance: within={distance:g} gives {np.count_nonzero(deltas <= distance):,}"
    slow = " or somewhat more. With so many candidates the proof can take long, and far less with BIC or fewer of them"
    return InputError(f"{fault} {remedy}{'' if found.is_proven else slow}.")


def _fitted(problem: RegressionBase, run: Run, masks: list[BoolArray], resources: Resources) -> list[_Fitted]:
    """The fits that converge."""
    fitted: list[_Fitted] = []
    penalty = cache(partial(problem.counts()[1].of, problem.criterion.name))
    resources.progress.read = lambda: ProgressReading(f"average, fitting {len(masks):,}", len(fitted) / len(masks))
    backend, positions = problem.backend, [run.space.units.positions(mask) for mask in masks]
    columns = [columns_of(problem.recipe.coding.owner, each) for each in positions]
    fits = backend.fits(columns) if isinstance(backend, LikelihoodBackend) else map(backend.fit, columns)
    for at, fit in enumerate(fits):
        run.budget.tick()
        if fit.converged:
            score = fit.minus_2_log_l + penalty(fit.rank).item()
            member = Member.of(problem._final_fit(fit, positions[at], columns[at]))
            fitted.append(_Fitted(masks[at], score, fit.rank, member))
    if not fitted:
        raise InputError("None of the best models converged. Look for extreme values.")
    return fitted


def _fit(problem: RegressionBase, positions: IntArray) -> FinalFit:
    columns = columns_of(problem.recipe.coding.owner, positions)
    return problem._final_fit(problem.backend.fit(columns), positions, columns)


def _averaged(
    result: Result, problem: RegressionBase, run: Run, fitted: list[_Fitted], within: float, n_unfitted: int
) -> Average:
    units = run.space.units
    distinct = _distinct(problem, run, fitted, units.mask(result.selected, "selected"))
    scores = np.array([each.score for each in distinct])
    deltas = scores - scores.min()
    weights = np.exp(-deltas / 2) / np.exp(-deltas / 2).sum()
    masks = np.array([each.mask for each in distinct])
    summed = np.where(masks.all(axis=0), 1.0, np.minimum(weights @ masks, 1.0))
    best = _fit(problem, units.positions(masks[0]))
    model = averaged_model(problem.recipe, best, [each.member for each in distinct], weights)
    figures = (each.tolist() for each in (scores, deltas, weights))
    return Average(
        criterion=problem.criterion.name,
        within=within,
        models=tuple(map(RankedModel, map(units.features_in, masks), *figures)),
        importance=dict(zip(units.features, summed[units.of_feature].tolist(), strict=True)),
        notices=tuple(_notices(problem, run, model, len(fitted) - len(distinct), n_unfitted)),
        origin=Origin.of(result),
        _model=model,
    )


def _distinct(problem: RegressionBase, run: Run, fitted: list[_Fitted], selected: BoolArray) -> list[_Fitted]:
    """The models from the best down. Those whose columns span the same space are one model, and count once.

    It goes by its fewest features; of those, the nearest to the `selected` ones; and of those, the earliest.
    """
    units, penalties = run.space.units, problem.counts()[1]
    widths = np.bincount(units.of_feature[problem.recipe.coding.owner]) * penalties.equations
    # Such models have one score, and differ only in units whose columns depend on the others.
    is_independent = widths == (run.evaluator.least_df() if problem.fits_all else 0)
    fitted = sorted(fitted, key=lambda each: each.score)
    levels = (np.diff([each.score for each in fitted], prepend=0.0) > _SAME_SCORE * run.criterion.scale).cumsum()
    alike: defaultdict[tuple[int, int, bytes], list[_Fitted]] = defaultdict(list)
    for level, each in zip(levels.tolist(), fitted, strict=True):
        alike[level, each.rank, (each.mask & is_independent).tobytes()].append(each)
    distinct: list[_Fitted] = []
    for group in alike.values():
        first = len(distinct)
        for each in sorted(group, key=lambda each: (each.mask.sum(), (each.mask > selected).sum(), bytes(~each.mask))):
            unions = (units.positions(each.mask | other.mask) for other in distinct[first:])
            if all(_fit(problem, union).fit.rank > each.rank for union in unions):
                distinct.append(each)
    return sorted(distinct, key=lambda each: each.score)


def _notices(
    problem: RegressionBase, run: Run, model: AveragedModel, n_repeats: int, n_unfitted: int
) -> Iterator[Notice]:
    if run.plan.sized:
        sizes = " to ".join(map(str, dict.fromkeys((run.plan.low, run.plan.high))))
        yield Notice(f"As in the search, only models of size {sizes} count.")
    if n_repeats:
        yield Notice(f"Some columns depend on others. Left out for repeating another: {counted(n_repeats, 'model')}.")
    if (design := problem.rows()) and design.is_robust:
        yield Notice(
            "The errors are robust, but the weights take the rows for independent, so they favour large models."
        )
    if n_unfitted or run.failures:
        yield Notice("Some models did not converge, and are left out. Look for extreme values.", serious=True)
    if names := [row.name for row in model.table if math.isnan(row.standard_error) and not math.isnan(row.estimate)]:
        text = (
            f"Some of the models predict rows perfectly, so the average has no finite estimate for {listing(names)}. "
            "Merge rare levels, or `exclude` the term."
        )
        yield Notice(text, serious=True)
