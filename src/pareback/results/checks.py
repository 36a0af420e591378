"""What resampling finds: how stable a selection is, and what it scores on rows that it never saw."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pareback.core.arrays import Feature, FloatArray
from pareback.core.errors import InputError
from pareback.results.codec import encode


class Viewable:
    """Printing and notebook display. The views live in `report`, and load when someone looks."""

    def __str__(self) -> str:
        from pareback.report.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from pareback.report.page import notebook_view

        return notebook_view(self)


class Origin(NamedTuple):
    """What tells one search from another: the hash of its data, its options as JSON text, and its answer."""

    data: str | None
    options: str
    selected: tuple[Feature, ...]

    @classmethod
    def of(cls, result: Any) -> Self:
        settings = encode(result.settings)
        settings["objective"].pop("stream", None)  # How the rows were read does not shape the answer.
        return cls(result.data.hash, json.dumps(settings, sort_keys=True), result.selected)


@dataclass(repr=False, kw_only=True)
class Check(Viewable):
    """What every repetition of a search records."""

    #: How many repeats failed, by cause.
    failures: dict[str, int]
    #: How many searches a budget cut short.
    n_unfinished: int
    #: How the rows were drawn or split, in words.
    scheme: str
    #: What fixed them.
    seed: int
    #: Which search was repeated. None in a file of release 0.1.0.
    origin: Origin | None = None

    @property
    def n_failed(self) -> int:
        return sum(self.failures.values())


class ModelShare(NamedTuple):
    features: tuple[Feature, ...]
    share: float


class Substitutes(NamedTuple):
    """Two features that are chosen together less often than their own shares suggest."""

    first: Feature
    second: Feature
    #: The share of resamples with both, and what it would be if they were independent.
    both: float
    expected: float
    #: The share with at least one.
    either: float


class CoefficientSpread(NamedTuple):
    """A coefficient over the resamples, counted as 0 where its feature was not chosen."""

    name: Feature
    #: Its estimate in the model with every feature.
    full: float
    #: The 2.5th, 50th and 97.5th percentiles.
    low: float
    median: float
    high: float
    #: Its mean where chosen, over `full`, minus 1.
    relative_bias: float
    #: Its root mean squared difference from `full`, over the standard error of `full`.
    rmsd_ratio: float
    #: The standard error of `full`.
    full_error: float = math.nan


@dataclass(repr=False, kw_only=True)
class Stability(Check):
    """How a selection varies with the rows. Shares are of the resamples that did not fail."""

    #: The share of resamples that chose each feature, in input order.
    inclusion: dict[Feature, float]
    #: The selection on all the rows.
    selected: tuple[Feature, ...]
    #: The share of resamples that chose exactly it.
    selected_share: float
    #: The 20 most frequent models: `features` and `share`.
    models: tuple[ModelShare, ...]
    #: How many different models were chosen.
    n_models: int
    #: Pairs that stand in for each other, the strongest first.
    pairs: tuple[Substitutes, ...]
    #: Nogueira's index: 1 if every resample agrees, near 0 for random choices, NaN if all or none are always chosen.
    index: float
    #: For a regression, by name.
    coefficients: dict[Feature, CoefficientSpread]
    #: How many were drawn.
    resamples: int
    #: How many resamples lacked a level of some categorical feature.
    n_lacking_level: int

    def plot(self, ax: Any = None) -> Any:
        """Draw the inclusion shares on a matplotlib `Axes`, and return it."""
        from pareback.report.plots import plot_inclusion

        return plot_inclusion(self, ax)

    def __repr__(self) -> str:
        return f"Stability(index={self.index:.3f}, resamples={self.resamples}, n_models={self.n_models})"


class CalibrationBin(NamedTuple):
    """The means over rows with like predictions."""

    predicted: float
    observed: float
    #: Of the rows' weight.
    share: float


class NetBenefit(NamedTuple):
    """What each policy gains, in true positives a row, for someone who would treat at a risk of `threshold`."""

    threshold: float
    #: Treating the rows whose predicted risk is at least that.
    model: float
    treat_all: float
    treat_none: float = 0.0


class Curves(NamedTuple):
    """Summaries to plot. Each is empty where the outcome has no such curve."""

    #: Up to ten bins of at least ten rows, by ascending prediction.
    calibration: tuple[CalibrationBin, ...] = ()
    #: The false and the true positive rate, at even steps of the first.
    roc: tuple[tuple[float, float], ...] = ()
    #: For two classes, at thresholds from 1% to 99%.
    net_benefit: tuple[NetBenefit, ...] = ()
    #: For Cox: the predicted and the Kaplan-Meier risk of the event by the `horizon`, in up to ten groups of like risk.
    risk_calibration: tuple[CalibrationBin, ...] = ()
    horizon: float | None = None


class OuterFold(NamedTuple):
    selected: tuple[Feature, ...]
    score: float
    full_score: float


@dataclass(repr=False, kw_only=True)
class Assessment(Check):
    """The whole selection, scored on held-out rows. Every `score` is on `metric`."""

    #: Its name.
    metric: str
    #: Whether higher is better.
    maximize: bool
    #: The mean held-out score of selecting and then fitting.
    score: float
    #: Its standard deviation over the outer folds.
    spread: float
    #: The mean held-out score with every feature; NaN if that model cannot be fitted.
    full_score: float
    #: Its standard deviation.
    full_spread: float
    #: What the search on all the rows would claim for its own answer.
    search_score: float
    #: One sentence on whether selecting helped.
    verdict: str
    #: Each outer fold's `selected`, `score` and `full_score`.
    folds: tuple[OuterFold, ...]
    #: The held-out value of each metric: its mean over the folds, or for calibration and KS, on all their rows.
    metrics: dict[str, float] = field(default_factory=dict)
    #: The same with every feature.
    full_metrics: dict[str, float] = field(default_factory=dict)
    #: How many times the rows were split.
    repeats: int = 1
    #: How many rows of `test` were scored; None if the rows were split.
    n_test_rows: int | None = None
    #: Of the held-out predictions: `calibration`, `roc`, `net_benefit`, and `risk_calibration` at the `horizon`.
    curves: Curves = field(default_factory=Curves)
    #: With `test`, the 95% interval of each metric that can have one, as (low, high). It is empty for outer folds.
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: One sentence on how they were drawn, or why there are none.
    intervals_note: str = ""

    @property
    def predictions(self) -> FloatArray:
        """The mean held-out prediction of each row of the data, or of `test`; NaN for a row that was never scored.

        They are rows of data, so they are neither saved nor pickled.
        """
        if (predictions := vars(self).get("_predictions")) is None:
            raise InputError("There are no predictions: they are not saved or pickled, and some estimators make none.")
        return predictions  # type: ignore[no-any-return]

    @predictions.setter
    def predictions(self, values: FloatArray) -> None:
        self._predictions = values

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictions": None}

    def __repr__(self) -> str:
        scores = f"score={self.score:.4g}, full_score={self.full_score:.4g}, search_score={self.search_score:.4g}"
        return f"Assessment(metric={self.metric!r}, {scores})"


@dataclass(repr=False, kw_only=True)
class Validation(Check):
    """The selected model's performance, with the optimism of selecting and fitting estimated by the bootstrap."""

    #: The name of the main metric.
    metric: str
    #: Each metric on the rows that the model was selected on and fitted to.
    apparent: dict[str, float]
    #: The same, less the optimism: what to expect on new rows.
    corrected: dict[str, float]
    #: The corrected calibration slope, by which to multiply the coefficients. NaN if the model has none.
    shrinkage: float
    #: A regression's prediction with shrinkage is `shrinkage` times the linear predictor (intercept included, offset
    #: not), plus these, plus the offset. Empty if the model has no intercept to estimate again.
    intercepts: tuple[float, ...]
    #: As an `Assessment`'s, but of the apparent predictions.
    curves: Curves
    #: How many were drawn.
    resamples: int

    @property
    def optimism(self) -> dict[str, float]:
        """`apparent` minus `corrected`."""
        return {name: value - self.corrected[name] for name, value in self.apparent.items()}

    def __repr__(self) -> str:
        scores = f"apparent={self.apparent[self.metric]:.4g}, corrected={self.corrected[self.metric]:.4g}"
        return f"Validation(metric={self.metric!r}, {scores}, shrinkage={self.shrinkage:.3g})"


#: The attributes of a `Result` that hold a check: its class, and the function that makes it.
CHECKS: dict[str, tuple[type[Check], str]] = {
    "stability": (Stability, "stability"),
    "assessment": (Assessment, "assess"),
    "validation": (Validation, "validate"),
}
