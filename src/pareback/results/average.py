"""The models that are nearly as good as the best, and their average, as a result holds them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pareback.core.arrays import Feature
from pareback.core.errors import Notice
from pareback.results.checks import Origin, Viewable
from pareback.results.columns import with_names
from pareback.results.model_table import ModelSummary


class RankedModel(NamedTuple):
    features: tuple[Feature, ...]
    #: Its criterion, and how far that lies above the best.
    score: float
    delta: float
    #: In proportion to exp(-delta / 2). The weights sum to 1.
    weight: float


@dataclass(repr=False, kw_only=True)
class Average(Viewable):
    """Every model within a distance of the best, and their weighted average. None of its figures tests significance."""

    #: "aic", "aicc", "bic" or "ebic".
    criterion: str
    #: The distance that was asked for.
    within: float
    #: Every allowed model within it, best first.
    models: tuple[RankedModel, ...]
    #: For each candidate, in input order, the summed weight of the models that hold it.
    importance: dict[Feature, float]
    #: What a reader should know: each has a `text`, and is `serious` if it was also a warning.
    notices: tuple[Notice, ...] = ()
    origin: Origin
    _model: ModelSummary

    @property
    def coefficients(self) -> dict[Feature, float]:
        """Each averaged coefficient, by name. It counts as 0 in a model that lacks it: this is the full average."""
        return self._model.coefficients

    def summary(self) -> Any:
        """The averaged coefficients as a pandas DataFrame, with the ratios where the family has them.

        The unconditional `standard_error`, and the 95% interval from `low` to `high`, include the differences between
        the models.
        """
        return self._model.summary().drop(columns=["statistic", "pvalue"])

    def to_frame(self) -> Any:
        """`models` as a pandas DataFrame, by rank from 1."""
        import pandas as pd

        ranks = pd.RangeIndex(1, len(self.models) + 1, name="rank")
        return pd.DataFrame(self.models, ranks, RankedModel._fields)

    def predict(self, data: Any, **options: Any) -> Any:
        """The weighted mean of the models' predictions, such as their probabilities.

        Args:
            data: As for `Result.predict`. It needs the columns of every feature that any of the models holds.
            **options: Those of `RegressionModel.predict`, but for `shrink`.
        """
        return self._model.predict(with_names(data, tuple(self.importance)), **options)

    def plot(self, ax: Any = None) -> Any:
        """Draw which features each model holds, on a matplotlib `Axes`, and return it."""
        from pareback.report.average_plot import plot_average

        return plot_average(self, ax)

    def __repr__(self) -> str:
        return f"Average(criterion={self.criterion!r}, within={self.within:g}, n_models={len(self.models)})"
