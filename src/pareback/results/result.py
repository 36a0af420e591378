"""What a search returns."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from pareback.core.arrays import Feature
from pareback.core.errors import InputError, Notice, listing
from pareback.core.files import PathLike, atomic_write
from pareback.core.provenance import DataSummary, loaded_versions
from pareback.results.average import Average
from pareback.results.checks import CHECKS, Assessment, Check, Origin, Stability, Validation, Viewable
from pareback.results.codec import FORMAT, FORMAT_VERSION, checksum, encode
from pareback.results.columns import take_named, with_names
from pareback.results.description import Description
from pareback.results.inference import Inference
from pareback.results.model_table import ModelSummary
from pareback.results.ranking import Changes, ranking_frame, with_pvalues, with_survey
from pareback.results.steps import CandidateScores, Step, Subset


class StopReason(StrEnum):
    """Why a search ended. Each equals its text."""

    SIZE = "size"
    NO_IMPROVEMENT = "no_improvement"
    NO_MOVES = "no_moves"
    COMPLETED = "completed"
    MAX_EVALUATIONS = "max_evaluations"
    MAX_SECONDS = "max_seconds"
    CALLBACK = "callback"
    INTERRUPTED = "interrupted"
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def is_natural(self) -> bool:
        """Whether the search ran to its own end."""
        return self in ("size", "no_improvement", "no_moves", "completed")


#: The attributes that take what a function makes of the same search: its class, and that function.
_ATTACHED: dict[str, tuple[type[Check | Average], str]] = {**CHECKS, "average": (Average, "average")}


class Deferred(NamedTuple):
    """Fits that are made when their outcome is first read."""

    fit: Callable[[], Any]


class Source(Protocol):
    """What a result knows of the inputs of its search. `selection.inputs_of` gives the whole of them."""

    def data_hash(self) -> str | None:
        """The hash of the rows as a check sees them, in memory. Rows that were streamed have another."""


class Predicting(Protocol):
    """Hands a fitted estimator its columns from any table. It is a dataclass that holds no rows."""

    def predict(self, model: Any, method: str, data: Any, **options: Any) -> Any: ...


@dataclass(repr=False, eq=False, kw_only=True)
class Result(Viewable):
    """The answer of a search, the path to it, and what it ran on."""

    #: The chosen features, in input order: names, or positions for an array.
    selected: tuple[Feature, ...]
    #: Their score, in the criterion's own units and sign. The search chose it for being good, so it is optimistic.
    score: float
    #: The subset where the path begins.
    start: tuple[Feature, ...]
    #: Its score.
    start_score: float
    #: The moves in order. For a search that branches, those of the branch through the answer.
    steps: tuple[Step, ...]
    #: How many of the steps lead to the answer.
    chosen_step: int
    #: The moves from the answer that were priced and not made.
    declined: tuple[CandidateScores, ...]
    #: The best subset seen of each size, by ascending size.
    subsets: dict[int, Subset]
    #: "size", "no_improvement", "no_moves" or "completed"; or, for an unfinished search, "max_evaluations",
    #: "max_seconds", "callback", "interrupted" or "failed".
    stop_reason: StopReason
    #: For the exhaustive search, whether each subset is proven the best of its size; otherwise None.
    proven: bool | None
    #: Subsets considered, whether they were refitted, updated or pruned.
    n_evaluations: int
    #: Rows used; None for an objective that has none.
    n_rows: int | None
    #: Which evaluator ran, and why if not a fast one.
    evaluator: str
    #: Whether a model was fitted afresh for each subset, in place of a fast evaluator.
    refitted: bool = False
    #: Whether moves were guessed or estimated, by `lazy` or by the recursive search.
    approximate: bool = False
    #: The search that ran.
    method: str
    #: The criterion or the scoring, by name.
    criterion: str
    #: Whether a higher score is better.
    maximize: bool
    #: Every candidate, in input order.
    features: tuple[Feature, ...]
    #: The members of each of `feature_groups`, by the name that steps use.
    groups: dict[Feature, tuple[Feature, ...]]
    #: The features that could not leave.
    kept: tuple[Feature, ...]
    #: Pairs of features: the first may be in only while the second is.
    hierarchy: tuple[tuple[Feature, Feature], ...]
    #: What a reader should know: each has a `text`, and is `serious` if it was also a warning.
    notices: tuple[Notice, ...]
    #: What was read and inferred, and a hash of the rows.
    data: DataSummary
    #: The objective's and the search's options, as plain values.
    settings: dict[str, Any]
    #: The versions of Python, pareback and the numerical libraries that ran.
    versions: dict[str, str] = field(default_factory=loaded_versions)
    #: The command line that made this result, if one did.
    command: str | None = None
    #: Assign what `stability` returns, and the views and the saved file include it.
    stability: Stability | None = None
    #: The same for `assess`.
    assessment: Assessment | None = None
    #: The same for `validate`.
    validation: Validation | None = None
    #: The same for `average`.
    average: Average | None = None
    _model: Any = None
    #: The problem, the search and the options, for a check to repeat. It holds rows, so it is never saved or pickled.
    _source: Source | None = None
    _prove: Callable[[int], Subset] | None = None
    _drops: Deferred | CandidateScores | None = None
    _inference: Inference | None = None
    _description: Description | None = None
    _input: Predicting | None = None
    _changes: Changes | None = None
    #: Works out `_changes`, given whether to refit for them. It holds the run.
    _find_changes: Callable[[bool], Changes] | None = None

    @property
    def model(self) -> Any:
        """The final fit on the chosen features: a regression, a fitted estimator, or None."""
        if isinstance(self._model, Deferred):
            self._model = self._model.fit()
        return self._model

    @property
    def drops(self) -> CandidateScores | None:
        """What dropping each chosen feature would score. Those that the search pruned are scored when this is read."""
        if isinstance(self._drops, Deferred):
            self._drops = self._drops.fit()
        return self._drops

    @property
    def regression(self) -> ModelSummary | None:
        """`model` if it is a regression. Reading this never fits an estimator."""
        return self._model if isinstance(self._model, ModelSummary) else None

    @property
    def finished(self) -> bool:
        """False if a budget, a callback, a failure or Ctrl-C cut the search short."""
        return self.stop_reason.is_natural

    @property
    def start_size(self) -> int:
        """The size of `start`, a group counting as one."""
        return len(self.as_moved(self.start))

    def as_moved(self, features: Iterable[Feature]) -> tuple[Feature, ...]:
        """`features` by the names that steps use: each group stands once for its members."""
        group_of = {member: name for name, members in self.groups.items() for member in members}
        return tuple(dict.fromkeys(group_of.get(feature, feature) for feature in features))

    def best(self, size: int) -> Subset:
        """The best subset seen with `size` features. An exhaustive search that proved only its answer proves it now."""
        if size not in self.subsets and self._prove is not None:
            self.subsets = dict(sorted((self.subsets | {size: self._prove(size)}).items()))
        if size not in self.subsets:
            seen = listing(self.subsets, 12) or "none"
            raise InputError(f"The search met no allowed subset of size {size} (it met {seen}). Ask for that size.")
        return self.subsets[size]

    def inference(self) -> Any:
        """For a regression: estimates, 95% intervals and p-values that allow for the selection.

        They are about each effect with all the candidates allowed for. They are worked out on first use, and saved
        with the result.

        Returns:
            A pandas DataFrame by coefficient, without the intercept: term, estimate, low, high, pvalue and term_pvalue.
            Its `attrs` hold the `method`, an `explanation` in words, and `stand_ins`: for each term that is in doubt,
            the candidates that could take its place.

        Raises:
            InputError: There is no valid inference, as for a search that was cut short.
        """
        return self._inferred(asked=True).to_frame()

    def _inferred(self, asked: bool = False) -> Inference:
        """What `inference` gives, or why it gives nothing. Unless it was `asked` for, long work is left undone."""
        if self.regression is None:
            return Inference(notes=("Only a Regression has p-values. For any other objective, use `stability`.",))
        if self._source is not None and (self._inference is None or (asked and self._inference.postponed)):
            from pareback.inference.method import infer

            self._inference = infer(self, asked)
        if self._inference is None or (self._inference.postponed and self._source is None):
            text = "This result was stored without p-values that allow for the selection, and it holds no rows."
            return Inference(notes=(text,), postponed=True)
        return self._inference

    def table(self, path: PathLike | None = None) -> Any:
        """For a regression: the table that journals print, with counts, and each effect in the model and alone.

        Args:
            path: A .csv, .xlsx, .tex, .md or .html file to write it to as well.

        Returns:
            A pandas DataFrame of text, with a row for each term and level. Its `attrs` hold a `title` and `notes`.
        """
        from pareback.report.journal.files import write_table
        from pareback.report.journal.table import journal_table

        table = journal_table(self, asked=True)
        if path is not None:
            write_table(table, path)
        return table.to_frame()

    def _described(self) -> Description:
        """A regression's terms as a table lists them. Counts, effects alone and curves are made on first use."""
        if self._description is None and self._source is not None and self.stop_reason != StopReason.INTERRUPTED:
            from pareback.report.journal.describing import describe

            self._description = describe(self)
        return self._description or cast(ModelSummary, self._model)._term_rows()

    def details(self) -> "Details":
        """All that printing the result leaves out, such as every step's candidates: print it, or end a cell with it."""
        return Details(self)

    def why(self, feature: Feature) -> str:
        """When and why a feature left, entered, stayed or stayed out."""
        from pareback.report.why import explain

        return explain(self, feature)

    def ranking(self, refit: bool = False) -> Any:
        """A pandas DataFrame with a row for every feature, best first.

        Args:
            refit: Score every move exactly, however many fits that takes. The result then keeps those scores.

        Returns:
            By feature: its `rank`; whether it is `selected`; the last `step` at which it moved on the way to the
            answer; the `change` in the score if it were dropped from the answer or added to it; that change's `basis`,
            which is "exact", "bound", "estimate" or "unknown"; and for a regression, the move's `pvalue`, which
            takes no account of the selection.
        """
        changes = changes_of(self, refit)
        for survey in filter(None, (*self.declined, None if refit else self.drops)):
            changes = with_survey(changes, survey, self.score)
        if model := self.regression:
            tests = (test for test in model.term_tests if test.term not in self.groups)
            changes = with_pvalues(changes, {test.term: test.pvalue for test in tests if test.term is not None})
        return ranking_frame(self, changes, has_pvalues=model is not None)

    def predict(self, data: Any, **options: Any) -> Any:
        """What `model.predict` gives, from a table that may have other columns too, in any order.

        Args:
            data: A pandas, Polars or Arrow table, a dict of columns or a file's path, whose columns go by name; or an
                array or a sparse matrix, with a column for each of `features`.
            **options: `offset`, the options for reading a file, and those of `RegressionModel.predict`.
        """
        return self._predicted("predict", data, options)

    def predict_proba(self, data: Any, **options: Any) -> Any:
        """As `predict`, but with a column of probabilities for each class, in the model's order."""
        if (model := self.regression) is None:
            return self._predicted("predict_proba", data, options)
        if model.family not in ("binomial", "multinomial", "ordinal"):
            raise InputError(f"A {model.family} model has no classes to give the probabilities of. Use predict.")
        if options.get("linear"):
            raise InputError("A linear predictor is no probability. Use predict.")
        shares = self.predict(data, **options)
        return np.column_stack([1 - shares, shares]) if shares.ndim == 1 else shares

    def transform(self, data: Any) -> Any:
        """The selected columns of a table or an array, in its own container. For a formula, those that it reads."""
        return take_named(data, getattr(self.regression, "columns", self.selected), self.features)

    def _predicted(self, method: str, data: Any, options: dict[str, Any]) -> Any:
        if self.regression:
            return self.regression.predict(with_names(data, self.features), **options)
        if self._input is None or self.model is None:
            raise InputError(
                "This result holds no model. That takes a regression, or a CrossValidated with a feature or a constant "
                "model; and an estimator is saved only to a file whose name ends in .skops."
            )
        return self._input.predict(self.model, method, data, **options)

    def to_frame(self) -> Any:
        """The path as a pandas DataFrame: a row for the start, and one for each step."""
        import pandas as pd

        start = Step("drop", "", self.start_score, self.start_size, None, None, CandidateScores("drop"))
        names = ("action", "feature", "size", "score", "pvalue", "reason", "ties", "features")
        rows = [{name: getattr(step, name) for name in names} for step in (start, *self.steps)]
        rows[0] |= {"action": "start", "feature": None, "features": ()}
        frame = pd.DataFrame(rows, dtype=object).astype({"size": int, "score": float, "pvalue": float})
        return frame.assign(chosen=frame.index == self.chosen_step).rename_axis("step")

    def save(self, path: PathLike) -> None:
        """Write the result for `load`, `pareback report` and `pareback predict`.

        The file is JSON, and holds no rows of data. If its name ends in .skops, it holds a fitted estimator too.
        """
        if Path(path).suffix.lower() == ".skops":
            from pareback.results.model_file import pack, without_searches

            estimator = None if self.regression else without_searches(self.model)
            contents = pack({"result": to_json(self), "input": json.dumps(encode(self._input)), "estimator": estimator})
        else:
            contents = (to_json(self) + "\n").encode("ascii")
        with atomic_write(path) as draft:
            draft.write_bytes(contents)

    def plot(self, kind: str = "score", ax: Any = None, term: Feature | None = None) -> Any:
        """Draw on a matplotlib `Axes` (a new one by default), and return it.

        Args:
            kind: "score" against size, the feature × step map of the "path", the "inclusion" shares of an attached
                `stability`, a regression's "coefficients", a spline's "curve", or the "calibration", "roc",
                "net_benefit" or "risk_calibration" curve of an attached `assessment` or `validation`.
                With an attached `average`, "average" shows the features of its models.
            term: For "curve": the spline, or its column. By default, the first.
        """
        from pareback.report.plots import plot

        return plot(self, kind, ax, term)

    def report(self, path: PathLike) -> None:
        """Write a report as one HTML file, which needs no network and holds no rows of data."""
        from pareback.report.page import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        return f"Result(selected={self.selected!r}, score={self.score!r}, stop_reason={self.stop_reason!r})"

    def __setattr__(self, name: str, value: Any) -> None:
        # A result that is being made or loaded does not have the field yet.
        if name in _ATTACHED and name in vars(self) and value is not None:
            self._check_attachment(name, value)
        if name == "validation" and name in vars(self) and self.regression:
            self.regression.shrinkage = value and value.shrinkage
        super().__setattr__(name, value)

    def _check_attachment(self, name: str, check: object) -> None:
        """Refuse to make `check` the attribute `name`, unless it repeated this result's search."""
        kind, function = _ATTACHED[name]
        remedy = f"Assign pareback.{function}(result)."
        if not isinstance(check, kind):
            raise InputError(f"result.{name} takes what {function} returns, not a {type(check).__name__}. {remedy}")
        if (theirs := check.origin) is None:
            return
        ours = Origin.of(self)
        if ours.data != theirs.data and self._source is not None:
            ours = ours._replace(data=self._source.data_hash())
        for part, mine, other in zip(("other data", "other options", "another answer"), ours, theirs, strict=True):
            if mine != other:
                raise InputError(f"This {name} is of a search with {part}, so it says nothing of this result. {remedy}")

    def __getstate__(self) -> dict[str, Any]:
        # A deferred fit holds the rows, which must not travel with a pickled result.
        made = {"_model": self.model, "_drops": self.drops, "_changes": changes_of(self)}
        made["_inference"] = self.regression and self._inferred()
        made["_description"] = self.regression and self._described()
        return vars(self) | made | dict.fromkeys(("_prove", "_source", "_find_changes"))


@dataclass(repr=False)
class Details(Viewable):
    """The full view of a result."""

    result: Result

    def __repr__(self) -> str:
        return str(self)


def changes_of(result: Result, refit: bool = False) -> Changes:
    """What is known of each move from the answer. The first call may make some fits."""
    if result._find_changes and (refit or result._changes is None):
        result._changes = result._find_changes(refit)
    elif refit:
        raise InputError("This result was loaded, unpickled or copied, so it holds no rows to refit. Select again.")
    return result._changes or {}


#: The fields of a result, and of a step, that are saved as they are.
PLAIN_FIELDS = [each.name for each in fields(Result) if each.name not in ("steps", "subsets") and each.name[0] != "_"]
STEP_FIELDS = [each.name for each in fields(Step) if each.name != "_survey"]


def to_json(result: Result) -> str:
    """The saved result: one strict JSON object, which is also what `--json` prints."""

    def picked(record: object, *names: str) -> dict[str, Any]:
        return {name: getattr(record, name) for name in names}

    rest = [name for name in vars(CandidateScores("drop")) if name not in ("action", "scores", "bounds")]
    document = {"format": FORMAT, "format_version": FORMAT_VERSION} | picked(result, *PLAIN_FIELDS, "finished", "drops")
    document["steps"] = [
        picked(step, *STEP_FIELDS, "candidates", "bounds", "ties") | {"survey": picked(step.survey, *rest)}
        for step in result.steps
    ]
    document["subsets"] = {
        size: picked(subset, "features", "score", "standard_error", "ties") for size, subset in result.subsets.items()
    }
    document["changes"] = changes_of(result)
    model = result.regression
    document["inference"] = model and result._inferred()
    document["description"] = model and result._described()
    document["model"] = record = model and encode({"coefficients": model.coefficients}) | encode(model)
    if record and "recipe" in record:
        record["checksum"] = checksum(record)
    if average := encode(result.average):
        average["model"]["checksum"] = checksum(average["model"])
        document["average"] = average
    return json.dumps(encode(document), allow_nan=False)


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped a search. `result` holds the path so far."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "The search was interrupted. The path so far is in this exception's `result`."
