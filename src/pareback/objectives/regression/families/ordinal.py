"""Proportional odds: logit P(y <= j) = threshold j - eta."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.core.errors import InputError, listing
from pareback.data.column import Column, Kind
from pareback.engine.problem import Criterion
from pareback.numerics.glm.ordinal import ProportionalOdds
from pareback.numerics.metrics import validation
from pareback.objectives.regression.arrays import DesignArrays
from pareback.objectives.regression.families.classes import MultinomialFamily
from pareback.objectives.regression.family import Family, Fitting
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.response import Response

_AMOUNT = re.compile(r"((?:^-)?\d+(?:,\d{3})*(?:\.\d+)?)(?: ?(k|m|second|minute|hour|day|week|month|year)s?\b)?")


class OrdinalFamily(MultinomialFamily):
    """A `Fit` has minus the first threshold as its intercept, and the others' distances from it as `ancillary`.

    A level that some rows lack has no threshold in their fit, and no probability.
    """

    name = "ordinal"
    metric = Criterion("concordance", maximize=True)
    metrics = ("concordance", "deviance", "log_loss", "brier", validation.IN_THE_LARGE, "calibration_slope")
    one_equation = has_parameters = True

    def read(self, columns: dict[str, Column], inferred: bool) -> tuple[Response, dict[str, Any]]:
        response, fields = super().read(columns, inferred)
        if response.family != self.name:
            return response, fields
        response, target = replace(response, ordered=True), columns["target"]
        if target.kind is not Kind.CATEGORY or target.schema.ordered:
            return response, fields
        response = replace(response, classes=_by_number(response))
        return response, self.encode(columns, response)

    def check_resample(self, design: DesignArrays, response: Response) -> None:
        Family.check_resample(self, design, response)

    def ancillary(self, design: DesignArrays) -> int:
        return int(np.count_nonzero(np.bincount(design.y.astype(np.intp)))) - 2

    def fitting(self, design: DesignArrays) -> Fitting:
        return Fitting(ProportionalOdds(design.y, design.row_weights, design.offset), lambda values: 2 * values)

    def fitted(self, fit: Fit, design: DesignArrays) -> tuple[Self, FloatArray]:
        cuts = np.concatenate([[-np.inf, 0.0], fit.ancillary, [np.inf]]) - fit.coefficients[0, 0]
        present = np.bincount(design.y.astype(np.intp), minlength=design.n_classes) > 0
        return self.at(cuts[present.cumsum()[:-1]]), np.append(0.0, fit.coefficients[0, 1:])[None]

    def tabulated(self, fit: Fit, response: Response) -> tuple[Fit, list[str]]:
        slopes, count = fit.coefficients.size, len(fit.ancillary) + 1

        def shown(values: FloatArray) -> FloatArray:
            """Along the first axis. A matrix product would spread the NaN of an aliased slope."""
            return np.concatenate([-values[:1], values[slopes:] - values[:1], values[1:slopes]])

        matrices = {name: getattr(fit, name) for name in ("covariance", "naive_covariance", "between")}
        changes: dict[str, Any] = {name: shown(shown(each).T) for name, each in matrices.items() if each is not None}
        changes["freedom"] = fit.freedom and fit.freedom.mapped(shown)
        estimates = shown(np.append(fit.coefficients, fit.ancillary))
        if count < len(response.classes) - 1:
            estimates = np.append(np.full(len(response.classes) - 1, np.nan), estimates[count:])
        names = [f"{low}|{high}" for low, high in zip(response.classes, response.classes[1:], strict=False)]
        return replace(fit, coefficients=estimates[None], ancillary=estimates[:0], **changes), names

    def from_table(self, estimates: FloatArray, response: Response) -> tuple[Self, FloatArray]:
        count = len(response.classes) - 1
        return self.at(estimates[:count]), np.append(0.0, estimates[count:])[None]

    def mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(self._log_probabilities(eta))

    def mean_deviance(self, design: DesignArrays, eta: FloatArray) -> float:
        """It is undefined on a row of a level that the fit lacked."""
        mean = design.average(self._log_probabilities(eta)[np.arange(len(eta)), design.y.astype(np.intp)])
        return -2 * mean if np.isfinite(mean) else np.nan

    def scores(self, names: Sequence[str], design: DesignArrays, eta: FloatArray) -> dict[str, float]:
        found = super().scores(names, design, eta)
        if "concordance" in names:
            found["concordance"] = validation.concordance(-design.y, np.ones(len(eta)), eta[:, 0], design.row_weights)
        return found

    @np.errstate(all="ignore")
    def _log_probabilities(self, eta: FloatArray) -> FloatArray:
        """Those of each level, (rows, levels). Each is a product, since a difference would lose the small ones."""
        low, high = np.append(-np.inf, self.parameters), np.append(self.parameters, np.inf)
        width = np.where(high > low, np.log(-np.expm1(low - high)), -np.inf)
        return np.asarray(width - np.logaddexp(0.0, eta - high) - np.logaddexp(0.0, low - eta))


def _by_number(response: Response) -> tuple[str, ...]:
    """Text has an order only if each label holds a number of its own, as in "1 poor" or "stage 2", all in one unit."""
    found = {label: amount for label in response.classes if (amount := _AMOUNT.search(label.lower()))}
    labels = {float(amount[1].replace(",", "")): label for label, amount in found.items()}
    if len(labels) < len(response.classes) or len({amount[2] for amount in found.values()}) > 1:
        raise InputError(
            f"The levels of {response.name!r} have no known order: {listing(response.classes, 5)}. Number them, as in "
            "'1 low', or make the column an ordered categorical."
        )
    return tuple(labels[number] for number in sorted(labels))
