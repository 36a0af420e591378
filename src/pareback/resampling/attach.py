"""Several checks of one result at once, as the command line asks for them."""

from dataclasses import dataclass
from typing import Any

from pareback.engine.problem import Problem
from pareback.resampling.assessment import Request, assess_selection, check_assessment
from pareback.resampling.repeat import Metrics, RepeatRecord, Selection, with_rows
from pareback.resampling.stability import check_resampling, measure_stability
from pareback.resampling.validation import check_validation, validate_selection
from pareback.results.result import Result


@dataclass(kw_only=True)
class Requests:
    """`stability` and `validate` are numbers of resamples. A `test` implies `assess`."""

    seed: int = 0
    stability: int | None = None
    subsample: float | None = None
    validate: int | None = None
    assess: bool = False
    outer: Any = None
    repeats: int | None = None
    test: Any = None
    test_groups: Any = None
    metrics: Metrics = None
    horizon: float | None = None

    @property
    def _assessment(self) -> Request:
        return Request(self.outer, self.repeats, self.test, self.test_groups, self.metrics, self.horizon)

    def check(self, problem: Problem) -> None:
        """Refuse what cannot be done, before the search."""
        problem = with_rows(problem)
        if self.stability is not None:
            check_resampling(self.stability, self.subsample)
        if self.validate is not None:
            check_validation(problem, self.validate, self.metrics, self.horizon)
        if self.assess or self.test is not None:
            check_assessment(problem, self._assessment)

    def attach(self, result: Result) -> None:
        """Make the checks, with the workers, the checkpoint and the progress bar of the result's own search."""
        selection = Selection.of(result, self.seed, {})
        if self.assess or self.test is not None:
            result.assessment = assess_selection(selection, result, self._assessment)
        done: list[RepeatRecord] = []
        shared = self.stability is not None and self.subsample is None
        if self.validate is not None:
            result.validation, done = validate_selection(
                selection, result, self.validate, self.metrics, self.horizon, shared
            )
        if self.stability is not None:
            result.stability = measure_stability(
                selection, result, self.stability, self.subsample, done if shared else []
            )
