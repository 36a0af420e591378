"""What every family offers. The families themselves are in `families/`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, Notice, listing
from pareback.data.column import Column, Kind
from pareback.engine.problem import Criterion
from pareback.numerics.glm.likelihoods import Likelihood
from pareback.numerics.glm.links import LOG, Link
from pareback.numerics.glm.newton import Solution
from pareback.numerics.metrics import validation
from pareback.objectives.regression.arrays import DesignArrays
from pareback.objectives.regression.fits import Baseline, Fit, PlainBackend
from pareback.objectives.regression.response import INTERCEPT, Response
from pareback.results.model_table import TermTest


class Fitting(NamedTuple):
    """A family's likelihood on one design. The functions take the likelihood's values, and rise with them."""

    likelihood: Likelihood
    #: With every constant, as in R's `logLik`.
    minus_2_log_l: Callable[[Any], Any]
    deviance: Callable[[Any], Any] = lambda values: 2 * values
    #: If the likelihood sorts the rows: their order, and where each stratum starts.
    order: tuple[()] | tuple[IntArray, IntArray] = ()
    #: If the likelihood can have several maxima: how to get from one to the highest. See `theta_profile`.
    highest_maximum: Callable[[Solution, float], tuple[Solution, float]] | None = None


class Family(ABC):
    """All that differs between kinds of regression. Its name, with that of its link, is enough to save it.

    `eta` is a linear predictor with any offset included, and has a column for each equation.
    """

    name: str
    #: Makes the backend that fits it, from a `Design`.
    backend: Callable[..., PlainBackend]
    #: The link in use, which is the usual one except in a copy from `with_link`, and any others that it allows.
    link: Link = LOG
    other_links: tuple[Link, ...] = ()
    #: What the exponential of a coefficient is.
    ratio_name: str | None = None
    #: What its predictions are judged by, above all.
    metric = Criterion("mean deviance")
    #: What a check reports. Calibration that `scores` lacks comes from a fit on the linear predictor.
    metrics: tuple[str, ...] = ("deviance", "rmse", *validation.CALIBRATION)
    #: The tests that it allows, with the default first.
    tests: tuple[str, ...] = ("lr", "wald", "score", "f")
    #: The same, for a model with random effects. Without any, the family takes no random effects.
    mixed_tests: tuple[str, ...] = ()
    has_intercept = True
    #: Whether the target is a time to an event, so that it has `baselines`.
    predicts_survival = False
    #: Whether each column has one coefficient.
    one_equation = True
    #: Whether sums of squares settle the fit. Then it has more criteria, and can be streamed.
    least_squares = False
    #: Whether Pearson's dispersion scales the errors.
    dispersed = False
    #: The parameters that a criterion counts besides the coefficients.
    other_parameters = 0
    #: Whether a model with a coefficient for every row has a score.
    can_saturate = False
    #: Whether a perfect fit has infinite coefficients.
    can_separate = False
    separation = "Separation: some rows are predicted perfectly{by}."
    #: Whether `weights` that look like a survey's are an error.
    refuses_survey_weights = False
    #: The design's labels whose levels a resample draws whole.
    drawn_whole: tuple[str, ...] = ("groups",)
    #: What `sample_size` counts, for messages.
    counted = "row"
    #: Whether predictions or their scores need more than `eta`: θ, or thresholds. A copy from `at` holds them.
    has_parameters = False
    parameters: FloatArray = np.empty(0)

    def with_link(self, name: str | None) -> Self:
        if name is None or name == self.link.name:
            return self
        if name not in (links := {link.name: link for link in self.other_links}):
            choices = (
                f"takes one of these: {', '.join([self.link.name, *links])}"
                if links
                else f"has the {self.link.name} link"
            )
            raise InputError(f"link={name!r} does not go with a {self.name} model, which {choices}.")
        family = copy(self)
        family.link = links[name]
        return family

    def read(self, columns: dict[str, Column], inferred: bool) -> tuple[Response, dict[str, Any]]:
        """Check the complete rows of each role. Gives the response, and the fields of `Design` that it decides."""
        target = columns["target"]
        if target.kind is Kind.CATEGORY:
            raise InputError(
                f"A {self.name} target must be numbers, but {target.name!r} holds {listing(target.levels, 3)}. "
                "Choose another target, or leave out `family` and `event`."
            )
        response = Response(target.name, self.name, inferred, numeric=not target.boolean)
        return response, {"y": np.ascontiguousarray(target.values)}

    def encode(self, columns: dict[str, Column], response: Response) -> dict[str, Any]:
        """The fields that `read` gives, for other rows, coded as `response` was."""
        return self.read(columns, False)[1]

    def check(self, design: DesignArrays) -> None:  # noqa: B027
        """Refuse roles that it cannot fit together."""

    def cautions(self, design: DesignArrays, features: Sequence[Feature]) -> list[Notice]:
        """What to say of rows or features that its likelihood cannot use."""
        return []

    def can_group(self, design: DesignArrays, groups: IntArray) -> bool:
        """Whether an ID with these codes may be taken for `groups`, unasked."""
        return True

    def check_resample(self, design: DesignArrays, response: Response) -> None:
        """Refuse a part of the rows to which no model can be fitted."""
        if design.y.min() == design.y.max():
            raise InputError(f"The target {response.name!r} is constant in these rows.")

    def sample_size(self, design: DesignArrays) -> int:
        """The n of BIC and AICc."""
        return design.n

    def needs_sandwich(self, design: DesignArrays) -> bool:
        """Whether errors are robust though there are no groups or sampling weights."""
        return False

    def outcomes(self, design: DesignArrays) -> list[tuple[FloatArray, bool]]:
        """Each array that the target consists of, and whether it holds classes, which folds keep in proportion."""
        return [(design.y, design.has_classes)]

    def subjects(self, design: DesignArrays) -> IntArray | None:
        """Groups that keep each subject's rows together, if the target shows that a subject can have several."""
        return None

    def ancillary(self, design: DesignArrays) -> int:
        """How many parameters are estimated besides the intercepts and slopes. They count in a fit's rank."""
        return 0

    def at(self, parameters: Any) -> Self:
        """A copy that holds these `parameters`."""
        family = copy(self)
        family.parameters = np.asarray(parameters, dtype=float)
        return family

    def fitted(self, fit: Fit, design: DesignArrays) -> tuple[Self, FloatArray]:
        """What predicts as `fit` does: the family at its `parameters`, and the coefficients of `linear_predictor`."""
        return self, fit.coefficients

    def tabulated(self, fit: Fit, response: Response) -> tuple[Fit, list[str]]:
        """The fit as a model's table shows it, and the names of the rows that come before each equation's slopes."""
        return fit, [INTERCEPT] * self.has_intercept

    def from_table(self, estimates: FloatArray, response: Response) -> tuple[Self, FloatArray]:
        """As `fitted`, from a table's estimates. It is enough for `mean`."""
        return self, estimates.reshape(1 if self.one_equation else len(response.classes) - 1, -1)

    def overdispersion(self, design: DesignArrays) -> str | None:
        """What to say once a dispersion that should be 1 is clearly more. None if it cannot be told."""
        return None

    def residual_variance(self, design: DesignArrays, fit: Fit) -> float:
        """For an intraclass correlation: one observation's variance about its mean, on the scale of the link."""
        return fit.dispersion

    @abstractmethod
    def fitting(self, design: DesignArrays) -> Fitting:
        """Its likelihood on these rows."""

    def mean(self, eta: FloatArray) -> FloatArray:
        """The prediction for each row: the inverse of the link, or a probability for each class."""
        return self.link.mean(eta[:, 0])

    def observed(self, design: DesignArrays) -> FloatArray | None:
        """What `mean` predicts in each row, if that is one number which can be seen there."""
        return design.y if design.n_classes <= 2 else None

    def exposure(self, design: DesignArrays, predicted: FloatArray) -> tuple[FloatArray, FloatArray] | None:
        """Where `mean` predicts a relative rate: the events of each row, and its exposure. Both are weighted."""
        return None

    def baselines(self, design: DesignArrays) -> Callable[[FloatArray], tuple[Baseline, ...]] | None:
        """For a model of survival: what gives each stratum's baseline hazard, from any one-dimensional `eta`."""
        return None

    def hazard_tests(self, design: DesignArrays, fit: Fit, features: Sequence[Feature]) -> tuple[TermTest, ...]:
        """For a model of survival: tests that the hazards are proportional. `fit` is on all the design's columns."""
        return ()

    def may_be_overdispersed(self, design: DesignArrays) -> bool:
        """Whether the target can vary more than `variance` says."""
        return self.overdispersion(design) is not None

    def variance(self, mean: FloatArray) -> FloatArray:
        """That of one observation, at a dispersion of 1. It is NaN where the mean does not decide it."""
        return np.full_like(mean, np.nan)

    def scores(self, names: Sequence[str], design: DesignArrays, eta: FloatArray) -> dict[str, float]:
        """Those of the named metrics that it has a formula for. One that is undefined on these rows is NaN."""
        found = {name: self.mean_deviance(design, eta) for name in names if name in ("deviance", "mean deviance")}
        if "rmse" in names:
            found["rmse"] = design.average((design.y - self.mean(eta)) ** 2) ** 0.5
        return found

    @np.errstate(all="ignore")
    def mean_deviance(self, design: DesignArrays, eta: FloatArray) -> float:
        likelihood = self.fitting(replace(design, offset=None)).likelihood
        values = likelihood.evaluate(np.append(eta.T, self.parameters).reshape(1, eta.shape[1], -1))[0]
        return float(2 * values[0] / likelihood.weights.sum())

    def statistics(self, fit: Fit, sample_size: int, null_deviance: float) -> dict[str, float]:
        """What a final model reports besides its deviance, likelihood and criteria."""
        found = {"null_deviance": null_deviance, "residual_df": fit.residual_df}
        return found | {"pearson_dispersion": fit.dispersion} if self.dispersed else found


def linear_predictor(X: FloatArray, coefficients: FloatArray, offset: FloatArray | None) -> FloatArray:
    """A column for each equation. `coefficients` are a `Fit`'s; aliased ones count as zero."""
    known = np.where(np.isnan(coefficients), 0.0, coefficients)
    intercepts = known.shape[1] - X.shape[1]
    # Unlike a dense matrix product, these give equal rows exactly equal sums, and ranks depend on that.
    slopes = known[:, intercepts:]
    sums = np.einsum("rc,ec->re", X, slopes) if isinstance(X, np.ndarray) else X @ slopes.T
    eta: FloatArray = sums + known[:, :intercepts].sum(axis=1)
    return eta if offset is None else eta + offset[:, None]
