"""What the checks share: one selection run on many sets of rows, and the choice of metrics."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pareback.core.arrays import Feature, IntArray
from pareback.core.errors import InputError, SelectionWarning, counted, one_of, whole_number
from pareback.core.protocol import State
from pareback.engine.conclusion import choose
from pareback.engine.observations import Observations
from pareback.engine.plan import Options, Plan, make_plan
from pareback.engine.problem import Objective, Problem, RowProblem, Sample
from pareback.engine.resources import Resources
from pareback.engine.resuming import attach
from pareback.engine.run import Search
from pareback.numerics.linalg.threads import threads_for
from pareback.objectives.regression.objective import Regression
from pareback.results.checks import Origin
from pareback.results.result import Result, StopReason
from pareback.results.steps import describe_failure
from pareback.searches.catalogue import find_search
from pareback.selection import explore, inputs_of, prepare, run_search, settle

#: What one repeat found, as JSON values: "selected" (positions) and "finished", or else "failure".
RepeatRecord = dict[str, Any]
#: The options that cannot change an answer.
_RUNNING = ("n_jobs", "checkpoint", "progress")
_MOST_CAUSES = 5

Metrics = str | Iterable[str] | None


class Repeat(NamedTuple):
    #: The positions of the chosen features.
    positions: IntArray
    #: The search's state, if it ended on them.
    state: State | None
    outcome: RepeatRecord


@dataclass
class Selection:
    """A problem and the way to search it."""

    problem: RowProblem
    search: Search
    options: Options
    seed: int

    def __post_init__(self) -> None:
        self.seed = whole_number("seed", self.seed)

    @classmethod
    def of(cls, result: Result, seed: int, given: dict[str, Any]) -> "Selection":
        """The selection that made `result`, with the options in `given` changed."""
        problem, search, options = inputs_of(result)
        if result.stop_reason is StopReason.INTERRUPTED:
            raise InputError("This result's search was interrupted, so it cannot be repeated. Finish it first.")
        if others := [name for name in given if name not in _RUNNING]:
            raise InputError(
                f"A result's search is repeated as it was. Leave out `{others[0]}`, or pass the objective."
            )
        return cls(with_rows(problem), search, replace(options, **given), seed)

    @cached_property
    def observations(self) -> Observations:
        return Observations(self.problem.layout(), self.problem.n_rows or 0)

    @cached_property
    def sample(self) -> Sample:
        """All the rows, to score a model on."""
        return self.problem.sample()

    def run(self, problem: RowProblem) -> Repeat:
        """Search `problem` once. No `Result` is made, since that would cost half as much again.

        The workers, the journal and the bar belong to the loop in `repeat`.
        """
        run, _, reason = explore(problem, self.search, self._plan)
        if reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        for scan in run.failures:
            for cause in map(scan.cause, scan.failed().tolist()):
                if isinstance(cause, MemoryError):
                    raise cause
        chosen = choose(run, reason)
        positions = run.space.units.positions(chosen.mask)
        return Repeat(positions, run.state_at(chosen), {"selected": positions.tolist(), "finished": reason.is_natural})

    def run_on_resample(self, index: int, subsample: float | None = None) -> tuple[RowProblem, Repeat]:
        problem = self.problem.on_rows(self.observations.draw(np.random.default_rng([self.seed, index]), subsample))
        return problem, self.run(problem)

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(self.problem, replace(self.options, n_jobs=None, checkpoint=None, progress=False))

    def positions(self, result: Result) -> IntArray:
        units = self._plan.space.units
        return units.positions(units.mask(result.selected, "selected"))

    def features(self, outcome: RepeatRecord) -> tuple[Feature, ...]:
        return tuple(self.problem.features[position] for position in outcome["selected"])

    def repeat(
        self, name: str, work: Callable[["Selection", Any], RepeatRecord], items: Sequence[Any]
    ) -> list[RepeatRecord]:
        """The outcome of `work` for each item."""
        key: tuple[Any, ...] = (self.seed, self.search.name, vars(self.search), self._plan.options)
        if self.observations.has_blocks or self.observations.layout.inferred_id is not None:
            key += (self.observations.clusters,)  # The problem's identity does not say that these are drawn whole.
        outer = Options(**{name: getattr(self.options, name) for name in _RUNNING})
        # Limiting BLAS once spares each small repeat doing so.
        operations = (self.problem.n_rows or 0) * len(self.problem.features) ** 2
        with Resources(outer) as resources, threads_for(operations):
            # The journal may hold the folds of an unseeded splitter.
            shared = (work, replace(self, problem=attach(self.problem, resources, for_check=True)))
            return resources.map(_attempt, shared, items, name=name, key=key)

    def sift(self, result: Result, outcomes: list[RepeatRecord]) -> tuple[list[RepeatRecord], dict[str, Any]]:
        """The outcomes that did not fail, and the fields that the record of every check has."""
        failures = Counter(outcome["failure"] for outcome in outcomes if "failure" in outcome)
        if failures.total() == len(outcomes):
            raise InputError(f"Every repeat of the selection failed. The first cause: {outcomes[0]['failure']}")
        sound = [outcome for outcome in outcomes if "failure" not in outcome]
        return sound, {
            "failures": _main_causes(failures),
            "n_unfinished": sum(not outcome["finished"] for outcome in sound),
            "seed": self.seed,
            "origin": Origin.of(result),
        }


def begin(
    subject: Result | Objective | str, seed: int, given: dict[str, Any], check: Callable[[RowProblem], object]
) -> tuple[Selection, Result]:
    """The selection to repeat, and its answer on all the rows. `check` may refuse its problem, before any search."""
    for name in given:
        one_of("option", name, ["method", *(each.name for each in fields(Options))])
    if isinstance(subject, Result):
        selection = Selection.of(subject, seed, {"checkpoint": None} | given)
        check(selection.problem)
        return selection, subject
    method = given.pop("method", None)
    options, search = Options(**given), None if method is None else find_search(method)
    if isinstance(subject, Regression) and subject.stream is None:
        subject = replace(subject, stream=False)  # the rows are needed, so streaming would read them twice
    problem, search = settle(with_rows(prepare(subject)), search, options)
    selection = Selection(problem, search, options, seed)
    check(problem)
    result = run_search(problem, search, options)
    # A journal may have held other folds, and a default search is chosen only as it begins.
    searched, search, _ = inputs_of(result)
    return replace(selection, problem=cast(RowProblem, searched), search=search), result


def with_rows(problem: Problem) -> RowProblem:
    if not isinstance(problem := problem.reopened(), RowProblem):
        raise InputError("This objective has no rows to resample. Use a Regression or a CrossValidated.")
    return problem


def warn_of_failures(failures: dict[str, int], noun: str) -> None:
    if failures:
        text = (
            f"{counted(sum(failures.values()), noun)} failed and did not count. The main cause: {next(iter(failures))}"
        )
        warnings.warn(text, SelectionWarning, stacklevel=3)


def _attempt(shared: tuple[Callable[[Selection, Any], RepeatRecord], Selection], item: Any) -> RepeatRecord:
    """Make one repeat in a worker. A failure becomes its record, so that the other repeats go on."""
    work, selection = shared
    try:
        return work(selection, item)
    except MemoryError:
        raise  # It says nothing of these rows, so it must not be journaled as their failure.
    except Exception as error:
        return {"failure": str(error) if isinstance(error, InputError) else describe_failure(error)}


def _main_causes(failures: Counter[str]) -> dict[str, int]:
    main = dict(failures.most_common(_MOST_CAUSES))
    others = failures.total() - sum(main.values())
    return main | ({"other causes": others} if others else {})


def read_metrics(problem: RowProblem, metrics: Metrics) -> tuple[str, ...]:
    """The names to report, from the option `metrics`."""
    usual = tuple(problem.metrics())
    if metrics is None:
        return usual
    known = list(dict.fromkeys([*usual, problem.metric().name, *problem.other_metrics()]))
    asked = metrics if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
    return tuple(dict.fromkeys(one_of("metric", name, known) for name in asked))
