"""`select`, which runs one search on one objective, and the stages of it that the checks use apart."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pareback.core.errors import InputError, SelectionWarning, counted
from pareback.core.files import PathLike
from pareback.core.text import number
from pareback.core.units import Groups, Names
from pareback.data.limits import refusing_memory_errors
from pareback.engine.budget import Stop
from pareback.engine.conclusion import conclude
from pareback.engine.plan import Costs, Options, Plan, Size, make_plan
from pareback.engine.problem import AnyProblem, Objective, Problem
from pareback.engine.progress import ProgressReading
from pareback.engine.resources import Resources
from pareback.engine.run import Run, Search
from pareback.results.result import Result, SearchInterrupted, StopReason
from pareback.results.steps import Step
from pareback.searches.catalogue import SEARCHES, find_search
from pareback.searches.default import BackwardOrRecursive, MayRefit
from pareback.searches.exhaustive.search import WITHOUT_PROOF, Exhaustive
from pareback.searches.greedy import Backward
from pareback.searches.recursive import advice_for
from pareback.searches.stepwise import Stepwise


def select(
    objective: Objective | str,
    method: str | Search | None = None,
    *,
    size: Size | None = None,
    choose: str | None = None,
    patience: int | None = None,
    tol: float | None = None,
    keep: Names | None = None,
    start: Names | None = None,
    feature_groups: Groups | None = None,
    costs: Costs | None = None,
    max_cost: float | None = None,
    lazy: bool = False,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
    n_jobs: int | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callable[[Step], object] | None = None,
) -> Result:
    """Search for the features that give the best score.

    Args:
        objective: An `Expression` (or its text), `Function`, `Regression` or `CrossValidated`.
        method: The search, by name or as an object such as `Beam(width=5)`. By default it is "backward"; but
            "stepwise" from no features where the model with all of them cannot be fitted, and "recursive" for an
            estimator that must be refitted on over 20 features, unless `start`, `lazy`, `patience` or `tol` is given.
        size: How many features the answer has, kept ones included: a count, a fraction (rounded down) or
            `(low, high)`. A categorical column or a group counts as one.
        choose: Which subset is the answer: "best" (the default), "last" (the default for p-values), "1se",
            "within:0.01", or another of a regression's criteria. The recursive search takes what is left
            once noise and near-copies are gone.
        patience: Stop once more than this many moves in a row would not help. By p-value, those are undone.
        tol: A move helps if it beats the best score so far by this much. Setting it makes `patience` default to 0.
        keep: Features that never leave.
        start: The subset to begin from.
        feature_groups: Features that move together: a list of lists, or a mapping from a group's name to its list.
        costs: Each feature's cost, by name or in order.
        max_cost: The most that the answer may cost.
        lazy: When refitting, re-score only the candidates that might win. Approximate.
        max_evaluations: Stop before a step that would consider more subsets than this in all.
        max_seconds: Stop after this long.
        n_jobs: Workers to refit on, as joblib counts them.
        checkpoint: A journal file. The same call again carries on from it.
        progress: Whether to show a progress bar. By default, long work shows one in a terminal or a notebook.
        callback: Sees each `Step`, and stops the search by returning True.

    Raises:
        InputError: The data or the options cannot be used.
        SearchInterrupted: On Ctrl-C. It carries the result so far.
    """
    given = {name: value for name, value in locals().items() if name not in ("objective", "method")}
    options, search = Options(**given), None if method is None else find_search(method)
    result = run_search(*settle(prepare(objective), search, options), options)
    warn_about(result)
    return result


@refusing_memory_errors()
def prepare(objective: Objective | str) -> Problem:
    """The checked problem of an objective. Text is read as an `Expression`."""
    if isinstance(objective, str):
        from pareback.objectives.expression.objective import Expression

        objective = Expression(objective)
    if not isinstance(objective, Objective):
        raise InputError(
            f"Cannot select by a {type(objective).__name__}. Wrap it in Function, Regression or CrossValidated."
        )
    return objective.prepare()


def settle(problem: AnyProblem, method: str | Search | None, options: Options) -> tuple[AnyProblem, Search]:
    """The problem and the search, with what the user left out chosen to suit them."""
    stops_by_score = options.tol is not None or bool(options.patience)
    if method is not None or options.start is not None:
        search = Backward() if method is None else find_search(method)
        return problem.settled(search.name, stops_by_score), search
    problem = problem.settled(None, stops_by_score)
    if isinstance(problem, MayRefit):
        return problem, BackwardOrRecursive()
    return problem, Backward() if problem.fits_all else Stepwise()


class SearchInputs(NamedTuple):
    """All that a check needs to repeat the search that made a result."""

    problem: Problem
    search: Search
    options: Options

    def data_hash(self) -> str | None:
        return self.problem.reopened().data.hash


def inputs_of(result: Result) -> SearchInputs:
    """Raises `InputError` for a result that no longer has them."""
    if not isinstance(result._source, SearchInputs):
        raise InputError(
            "This result was loaded, unpickled or copied, so it holds no rows to repeat its search on. "
            "Select again, or pass the objective and its options."
        )
    return result._source


@refusing_memory_errors()
def run_search(problem: Problem, method: str | Search, options: Options) -> Result:
    """`select` on a settled problem, with its notices left in the result."""
    plan, given = make_plan(problem, options), find_search(method)
    with Resources(options) as resources:
        if options.checkpoint is not None:
            from pareback.engine.resuming import attach

            problem = attach(problem, resources)
        run, search, reason = explore(problem, given, plan, resources)
    run.context.notices[:0] = resources.notices
    result = conclude(run, search, reason)
    result._source = SearchInputs(run.problem, search if isinstance(given, BackwardOrRecursive) else given, options)
    if reason is StopReason.INTERRUPTED:
        raise SearchInterrupted(result)
    return result


def explore(
    problem: Problem, search: Search, plan: Plan, resources: Resources | None = None
) -> tuple[Run, Search, StopReason]:
    """The search alone: its run, the search that `search` resolved to, and why it ended.

    It makes no `Result`, and with no `resources` it opens nothing, so it is the way to repeat a search many times.
    One plan serves every problem with the same features. `conclusion.choose` gives the answer.
    """
    run = Run(problem, plan, resources)
    search = search.resolve(run)
    if problem.criterion.alpha and not search.takes_tests:
        able = ", ".join(name for name, each in SEARCHES.items() if each.takes_tests)
        raise InputError(f"The {search.name} search compares subsets, which p-values cannot do. Use aic, or: {able}.")
    if resources:
        resources.progress.read = partial(reading, run, search)
        if advice := advice_for(run, search):
            resources.progress.advise_if_long(partial(share_done, run), advice)
        elif isinstance(search, Exhaustive) and plan.options.max_evaluations is None:
            resources.progress.advise_if_long(partial(_share_of_proof, run), WITHOUT_PROOF)
    try:
        reason = search.walk(run)
    except Stop as stop:
        reason = stop.reason
    except KeyboardInterrupt:
        if not run.trace.nodes:
            raise
        run.context.refitting.workers.dismiss()
        reason = StopReason.INTERRUPTED
    run.budget.stop_clock()
    # Failures that ended the search are tried again next time, when the user may have mended their cause.
    if run.journal and (reason is StopReason.FAILED or not run.trace.best):
        run.journal.forget(lambda section, _: section == "failures")
    return run, search, reason


def warn_about(result: Result) -> None:
    for notice in result.notices:
        if notice.serious:
            warnings.warn(notice.text, SelectionWarning, stacklevel=3)


def reading(run: Run, search: Search) -> ProgressReading:
    """How a search stands, for the progress bar. This runs on a thread beside the search, so it only reads."""
    if not run.trace.nodes:
        return ProgressReading(f"{search.name}, scoring the starting set")
    words = [search.name if run.sweep else f"{search.name} step {len(run.trace.nodes):,}"]
    losses = [node.loss for node in list((run.sweep[0] if run.sweep else run.trace.best).values()) if node.admissible]
    if standing := run.standing:
        losses.append(standing()[0])
    if (best := min(losses, default=math.inf)) < math.inf:
        words.append(f"best {run.criterion.name} {number(run.criterion.sign * best + 0.0)}")
    if not (search.steady or standing):
        words.append(counted(run.budget.spent, "subset"))
    impatient = run.options.patience is not None or run.options.tol is not None
    early = not search.steady or impatient or (run.criterion.stops_at_once and not run.plan.sized)
    return ProgressReading(", ".join(words), share_done(run, search.steady), early)


def share_done(run: Run, steady: bool = True) -> float | None:
    """How far the search is towards the nearest of its ends. If `steady`, it is taken to step straight to its goal."""
    limits = run.options.max_evaluations, run.sweep and run.sweep[1]
    shares = [min(1.0, run.budget.spent / most) for most in limits if most]
    if (share := _share_of_proof(run)) is not None:
        shares.append(share)
    if steady and run.trace.nodes and not run.sweep:
        shares.append(_share_of_path(run))
    return max(shares, default=None)


def _share_of_proof(run: Run) -> float | None:
    return standing()[1] if (standing := run.standing) else None


def _share_of_path(run: Run) -> float:
    """The candidates behind the search, as a share of those on the straight way from its start to its end."""
    first, size, total = run.trace.nodes[0].size, run.trace.nodes[-1].size, len(run.space)
    if size < first or first == total:
        kept = int(run.space.kept.sum())
        scans = [each - kept for each in range(first, run.plan.low, -1)]
    else:
        scans = [total - each for each in range(first, run.plan.high)]
    passed, work_queue = abs(size - first), run.context.refitting.workers.work_queue
    within = 1 - work_queue.left / work_queue.total if work_queue and work_queue.total else 0.0
    return (sum(scans[:passed]) + within * sum(scans[passed : passed + 1])) / max(sum(scans), 1)
