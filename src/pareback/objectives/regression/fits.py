"""What a backend offers, and the fit that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.protocol import Evaluator, State
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.objectives.regression.criteria import Penalties

#: None unless the criterion is "pvalue". A pair holds the test to enter and the test to leave.
Test: TypeAlias = str | tuple[str, str] | None


class Working(NamedTuple):
    """A fit near its estimate, as weighted least squares. A row's scores are about its `columns` times its `slopes`."""

    #: (columns, rows). Any beyond the parameters' stand for what the likelihood has estimated away, as Cox's baseline.
    columns: FloatArray
    #: The loss's derivative by each row's predictor, (equations, rows); and the information that each row has on that.
    slopes: FloatArray
    weights: FloatArray
    #: The first equation's, without the offset.
    predictor: FloatArray


class Scores(NamedTuple):
    """`effects @ scores` is how far each of the design's `rows` moves the entries of the covariance, to first order."""

    effects: FloatArray
    #: (parameters, rows). A row's weight and count are included.
    scores: FloatArray
    rows: IntArray
    working: Callable[[], Working]


class Freedom(ABC):
    """How well a covariance is itself known."""

    @abstractmethod
    def of(self, contrasts: FloatArray, every_equation: bool) -> tuple[FloatArray, FloatArray]:
        """For each Wald test: the denominator's degrees of freedom, and the factor on its statistic.

        `contrasts` is (tests, contrasts, entries of the covariance). With `every_equation`, they are those of the first
        equation, and the same ones of the other equations are tested with them.
        """

    def mapped(self, change: Callable[[FloatArray], FloatArray]) -> Self:
        """That of other entries. `change` gives them from the present ones, linearly, along an array's first axis."""
        return self


@dataclass(frozen=True)
class FixedFreedom(Freedom):
    df: float

    def of(self, contrasts: FloatArray, every_equation: bool) -> tuple[FloatArray, FloatArray]:
        return np.full(len(contrasts), float(self.df)), np.ones(len(contrasts))


@np.errstate(all="ignore")
def barnard_rubin(complete_df: FloatArray, increase: FloatArray, imputations: int) -> FloatArray:
    """The degrees of freedom of a pooled estimate, whose variance the missing values raise by the share `increase`.

    They never exceed those of the complete data (Barnard and Rubin 1999).
    """
    observed = complete_df * (1 - 2 / (complete_df + 3)) / (1 + increase)
    return np.asarray(1 / ((increase / (1 + increase)) ** 2 / (imputations - 1) + 1 / observed))


@dataclass(frozen=True, kw_only=True)
class Fit:
    """One model, on the columns' own scale."""

    #: A row for each equation: the intercept (Cox has none), then the columns asked for. Of columns that depend on
    #: each other, the later ones are aliased, and NaN.
    coefficients: FloatArray
    #: Of `coefficients.ravel()`, dispersion included. The rows and columns of aliased coefficients are NaN.
    covariance: FloatArray
    #: The weighted residual sum of squares for gaussian, and -2 log L for Cox.
    deviance: float
    #: With every constant, as in R's `logLik`.
    minus_2_log_l: float
    #: The number of coefficients that are not aliased, over all equations, intercepts included.
    rank: int
    #: Pearson's estimate for gaussian and gamma; otherwise 1.
    dispersion: float
    #: Observations less `rank`.
    residual_df: float
    #: The likelihood's parameters that are not slopes. They count in `rank`, and come last in `covariance`.
    ancillary: FloatArray = field(default_factory=lambda: np.empty(0))
    converged: bool = True
    #: Whether the likelihood rises for ever as some coefficient grows.
    separated: bool = False
    #: What `covariance` would be by the likelihood alone, if it is a sandwich or is pooled. Then only Wald tests hold.
    naive_covariance: FloatArray | None = None
    #: What AIC charges for, if not `rank`: under groups or sampling weights, a slope counts as its design effect.
    effective_rank: float | None = None
    #: How many imputations were pooled. The deviance, likelihood and dispersion are then means over them.
    imputations: int = 1
    #: If pooled: the part of `covariance` that comes from the differences between the imputations.
    between: FloatArray | None = None
    #: That of a sandwich; or if the fit is pooled, that of its covariance within one imputation.
    freedom: Freedom | None = None

    @property
    def naive(self) -> FloatArray:
        """The covariance by the likelihood alone."""
        return self.covariance if self.naive_covariance is None else self.naive_covariance

    def criterion(self, name: str, penalties: Penalties) -> float:
        rank = self.effective_rank if name == "aic" and self.effective_rank is not None else self.rank
        return self.minus_2_log_l + penalties.of(name, rank).item()

    def slope_entries(self, has_intercept: bool) -> IntArray:
        """Where each equation's slopes are in the covariance: (equations, columns)."""
        return np.arange(self.coefficients.size).reshape(self.coefficients.shape)[:, has_intercept:]

    def degrees_of_freedom(self, dispersed: bool) -> FloatArray:
        """For Student's t of each entry of `covariance`. They are infinite for a z."""
        if self.freedom is None:
            return np.full(len(self.covariance), self.residual_df if dispersed else np.inf)
        df = self.freedom.of(np.eye(len(self.covariance))[:, None], every_equation=False)[0]
        if self.between is None:
            return df
        with np.errstate(all="ignore"):
            return barnard_rubin(
                df, self.between.diagonal() / (self.covariance - self.between).diagonal(), self.imputations
            )


class Baseline(NamedTuple):
    """One stratum's cumulative hazard, for a linear predictor of 0."""

    #: The times of its events, ascending.
    times: tuple[float, ...]
    log_hazards: tuple[float, ...]
    #: Its last follow-up.
    end: float

    @np.errstate(all="ignore")
    def survival(self, eta: FloatArray, times: Any) -> FloatArray:
        """Rows by times. Past `end`, the data say nothing, and it is NaN."""
        logs = np.append(-np.inf, self.log_hazards)[np.searchsorted(self.times, times, "right")]
        return np.asarray(np.exp(-np.exp(eta[:, None] + np.where(np.less_equal(times, self.end), logs, np.nan))))


def survival(baselines: Sequence[Baseline], strata: IntArray, eta: FloatArray, times: FloatArray) -> FloatArray:
    """Rows by times. `strata` has each row's place among the baselines; a negative one gives NaN."""
    order = strata.argsort(kind="stable")
    _, *members = np.split(order, strata[order].searchsorted(np.arange(len(baselines))))
    found = np.full((len(eta), len(times)), np.nan)
    for baseline, rows in zip(baselines, members, strict=True):
        if rows.size:
            found[rows] = baseline.survival(eta[rows], times)
    return found


class Backend(Protocol):
    """The algebra of one family on one design. It makes its pass over the rows once, for any number of searches."""

    def evaluator(self, units: Units, context: Context, criterion: str, test: Test) -> Evaluator:
        """The evaluator of one search. Its states are `FittedState`s."""

    def fit(self, columns: IntArray) -> Fit:
        """The model on some of the design's columns, which ascend and may be none."""

    def coefficients(self, columns: IntArray, state: State | None) -> FloatArray:
        """The coefficients of `fit`. A `state` that stands on the same columns may spare the fit."""

    def separates(self) -> bool:
        """Whether the model on every column fits perfectly. Only a family that `can_separate` is asked."""

    def null_deviance(self) -> float:
        """The deviance of the fit on no columns."""


class PlainBackend(Backend, Protocol):
    """One whose errors come from the likelihood, and can be made robust or pooled."""

    def refit(self, columns: IntArray) -> tuple[Fit, Callable[[], Scores]]:
        """`fit`, of a subset that is likely to be near the last one; and its rows' scores, on demand."""


class Goodness(NamedTuple):
    """What a test between nested models needs of each. The fields are as in `Fit`, but the deviance is never zero."""

    deviance: float
    minus_2_log_l: float
    rank: int


class PlainState(Protocol):
    """A state of a `PlainBackend`."""

    def goodness(self) -> Goodness: ...


class FittedState(Protocol):
    """What the rules ask of a backend's states."""

    def coefficients(self) -> FloatArray:
        """A slope for each column of the design, NaN if it is out or aliased. Each equation of several has a row."""
