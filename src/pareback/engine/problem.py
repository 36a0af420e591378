"""What an objective gives the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import Notice
from pareback.core.protocol import Evaluator, Rules, State
from pareback.core.provenance import DataSummary
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.engine.refit.evaluator import RefitEvaluator, SubsetScorer
from pareback.results.result import Predicting


class Objective(ABC):
    """A specification of what to optimise. Making one does no work."""

    @abstractmethod
    def prepare(self) -> Problem:
        """Check the input, and fix the rows and folds."""


@dataclass(frozen=True)
class Criterion:
    """What a score is called, and how the engine should treat it."""

    name: str
    maximize: bool = False
    #: The size of the terms that make up a loss, for the tie rule: 1 for R², which can cancel to near zero.
    scale: float = 0.0
    #: Whether a plain search with no `size` stops at the first move that does not help.
    stops_at_once: bool = False
    #: For a test: the levels to enter and to leave. Scans then carry `log_p`.
    alpha: tuple[float, float] | None = None
    #: Whether states have a standard error.
    has_folds: bool = False

    @property
    def sign(self) -> float:
        """A score times this is a loss, and the other way round."""
        return -1.0 if self.maximize else 1.0


@dataclass(eq=False, kw_only=True)
class Problem(Objective):
    """An objective that is ready to search, any number of times."""

    features: tuple[Feature, ...]
    criterion: Criterion
    #: The objective's class name and options, as JSON values. With `data.hash`, they identify the problem.
    settings: dict[str, Any]
    n_rows: int | None = None
    data: DataSummary = field(default_factory=DataSummary)
    #: What preparing found. What a search finds goes to its `Context`.
    notices: list[Notice] = field(default_factory=list)
    #: Positions of features that never leave, whatever `keep` says.
    kept: Sequence[int] = ()
    #: Pairs of positions: the first feature may be in only while the second is.
    hierarchy: Sequence[tuple[int, int]] = ()
    #: What else `choose` may name: see `State.loss_by`.
    other_criteria: Sequence[Criterion] = ()
    #: False if the model with every feature cannot be fitted.
    fits_all: bool = True
    #: The parts of `identity` that a default newer than release 0.2.0 has shaped.
    newer_defaults: frozenset[str] = frozenset()

    def prepare(self) -> Self:
        return self

    def settled(self, method: str | None, stops_by_score: bool = False) -> Self:
        """This problem, with what the user left out chosen to suit the search.

        `method` is None if the user named none. The search `stops_by_score` if it has a `tol` or a `patience`.
        """
        return self

    def has_changed(self) -> bool:
        """Whether the user has since written to rows that this problem shares with them."""
        return False

    def reopened(self) -> Problem:
        """This problem with its rows in memory, to repeat a search on. Raises `InputError` if they have changed."""
        return self

    @abstractmethod
    def evaluator(self, units: Units, context: Context) -> Evaluator:
        """The fastest evaluator that gives the answer of refitting."""

    def tester(self, units: Units) -> Evaluator | None:
        """An evaluator whose scans carry p-values, if moves can be tested."""
        return None

    def subset_scorer(self) -> SubsetScorer | None:
        """What scores a subset from scratch, if a search may do that. A checkpoint's fits are checked against it."""
        evaluator = self.evaluator(Units(self.features), Context())
        return evaluator.scorer if isinstance(evaluator, RefitEvaluator) else None

    def rules(self, units: Units) -> Rules | None:
        """Conditions on the fitted model that come before the criterion, if the user set any."""
        return None

    def fit(self, positions: IntArray, context: Context) -> Any:
        """`Result.model` for the features at `positions`, or a `Deferred` one."""
        return None

    def model_input(self, positions: IntArray) -> Predicting | None:
        """If `fit` gives an estimator, what hands it the columns of other tables."""
        return None

    def identity(self) -> dict[str, Any]:
        """What a journal must match, under the names that a refusal uses. Values may be arrays, models or functions."""
        return {"data": self.data.hash, "features": self.features, "settings": self.settings}

    def older_identity(self) -> dict[str, Any]:
        """Parts of `identity` as a journal of an earlier release may spell them for this same problem."""
        return {}

    def made_by_libraries(self) -> set[str]:
        """Parts of `identity` that follow from the others, so that only a library's release can change them alone."""
        return set()

    def scores_as_in(self, release: str | None, has_witnesses: bool) -> bool:
        """Whether the scans and checks in another release's journal still hold. Up to 0.2.0, a journal names none.

        Witnesses that agree speak for an estimator that is refitted, and not for a fast evaluator.
        """
        return has_witnesses and Problem.subset_scorer(self) is not None

    def drawn(self) -> list[IntArray] | None:
        """Rows that were drawn by chance, as an unseeded splitter's folds are. A journal stores them."""
        return None

    def with_drawn(self, arrays: list[IntArray]) -> Self:
        """The same problem on what an earlier `drawn` gave."""
        return self


AnyProblem = TypeVar("AnyProblem", bound=Problem)


class RowLayout(NamedTuple):
    """What a resampling must respect. Arrays hold a code for each row."""

    #: Classes, or events, to keep in proportion.
    strata: IntArray | None = None
    #: Rows that stay together.
    groups: IntArray | None = None
    #: The rows are in time order, so a model may learn only from the past.
    ordered: bool = False
    #: How many observations each row stands for, if not one.
    counts: IntArray | None = None
    #: The user's own folds, as training and test rows, if they may keep apart what the fields above do not describe.
    folds: Sequence[tuple[IntArray, IntArray]] | None = None
    #: The column that `groups` came from, if the user named none and it was taken for a repeating ID.
    inferred_id: Feature | None = None
    #: The X and y that a splitter of the user's would expect, if any.
    X: Any = None
    y: Any = None
    #: A survey's strata. A resample draws from each on its own.
    drawn_within: IntArray | None = None


class FollowUp(NamedTuple):
    """Times to an event. A row is at risk after `entry`, which may be -inf, and up to `time`."""

    time: FloatArray
    #: 1 for an event, and 0 for a censored time.
    event: FloatArray
    entry: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """Rows to score a model on. Each kind of problem adds what its own models read."""

    #: The outcome on the scale of `Predictions.values`, where that is one number: not for Cox, or for three classes.
    observed: FloatArray | None = None
    #: Whether `observed` is an event's share: 0 or 1, or between for grouped trials.
    binary: bool = False
    #: What each row weighs in a metric.
    weights: FloatArray | None = None
    #: Which rows of the user's table these are, if some were left out.
    used: BoolArray | None = None
    #: The outcome, for a model that predicts survival.
    follow_up: FollowUp | None = None
    #: For test rows: what their bootstrap must respect. Its codes are consecutive, and it has `counts` or `groups` but
    #: not both. It is None if the rows come in groups that are unknown.
    layout: RowLayout | None = None

    def outcomes(self, predicted: FloatArray) -> tuple[FloatArray | None, FloatArray | None]:
        """The values and weights whose means, over rows with like predictions, a calibration curve shows."""
        return self.observed, self.weights

    def calibration(self, linear: FloatArray, values: FloatArray) -> dict[str, float]:
        """The metrics of calibration, as far as they exist, of the `linear` and `values` of some `Predictions`."""
        return {}

    def intercepts(self, linear: FloatArray, shrinkage: float) -> tuple[float, ...]:
        """What to add to `shrinkage` times `linear`, and any offset, to fit these rows best."""
        return ()


class Predictions(NamedTuple):
    """What one model says of a `Sample`."""

    #: An entry for each row, as the model's `predict` gives it; for classes, probabilities. None if it has none.
    values: FloatArray | None
    #: The linear predictor, without any offset. For Cox it is centred on the training rows. None if it has none.
    linear: FloatArray | None
    #: Computes the named metrics. One that is undefined on these rows, as an AUC is on one class, is NaN.
    scores: Callable[[Sequence[str]], dict[str, float]]
    #: The same on some of the rows, which ascend and may repeat. Its arguments are those rows, any counts to replace
    #: their own, and the names.
    resampled: Callable[[IntArray, FloatArray | None, Sequence[str]], dict[str, float]]
    #: For a model of survival: each row's probability of the event by a time, or NaN if the model cannot say.
    risks: Callable[[float], FloatArray] | None = None


class RowProblem(Problem):
    """A problem on rows of data, which can be posed again on other rows."""

    #: Whether these rows lack a level of a categorical feature that the original rows have.
    lacks_level: bool = False

    @property
    def may_memorise(self) -> bool:
        """Whether a model can recall the rows that it was fitted to, as trees and neighbours do."""
        return False

    @abstractmethod
    def layout(self) -> RowLayout:
        """Which rows a resampling must keep together, in proportion or in order."""

    @abstractmethod
    def on_rows(self, rows: IntArray) -> RowProblem:
        """The same columns on `rows` (ascending).

        Each entry is one observation, whatever the layout's `counts`. Copies of a row share a fold.
        """

    def learnt_from(self, rows: IntArray) -> RowProblem:
        """This problem on all its rows, with the knots and centres of its columns learnt from `rows` alone."""
        return self

    def estimates(self, positions: IntArray, state: State | None) -> FloatArray | None:
        """For a regression on these features, a value for each row of the full model's table: 0 for one left out.

        `state` stands on the same features, if it is given, and may spare a fit.
        """
        return None

    @abstractmethod
    def sample(self, rows: IntArray | None = None) -> Sample:
        """Some of the rows, each entry one observation as in `on_rows`; or by default all, with their counts."""

    @abstractmethod
    def outside(self, test: Any, groups: Any = None) -> Sample:
        """Other rows, as the user gave them for `test=`, read as the problem's own were. Its `used` is always set.

        `groups` is the option `test_groups`.
        """

    @abstractmethod
    def predictor(self, positions: IntArray, state: State | None = None) -> Callable[[Any], Predictions]:
        """Fit the model that `fit` would give. It predicts a `Sample` of this problem or of the one it came from."""

    @abstractmethod
    def metric(self) -> Criterion:
        """The main metric, which a verdict goes by."""

    @abstractmethod
    def metrics(self) -> Sequence[str]:
        """The metrics that a check reports unless it is asked for others."""

    def other_metrics(self) -> Sequence[str]:
        """What else `Predictions.scores` computes."""
        return ()

    @abstractmethod
    def own_score(self, positions: IntArray) -> float:
        """The metric as a search sees it for these features: in sample, or over the search's own folds."""
