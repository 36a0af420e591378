"""Binomial regression, of single outcomes or of the share of successes in several trials."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy

from pareback.core.arrays import FloatArray
from pareback.core.errors import InputError, listing
from pareback.data.column import Column, Kind
from pareback.engine.problem import Criterion
from pareback.numerics.glm.binomial import Binomial
from pareback.numerics.glm.links import CLOGLOG, PROBIT, BinaryLink
from pareback.numerics.metrics import validation
from pareback.objectives.regression.arrays import DesignArrays
from pareback.objectives.regression.families.classes import Classes
from pareback.objectives.regression.family import Fitting
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.response import Response

#: How far a proportion may be from that of a whole count: as far as rounding to two decimals takes it.
_ROUNDED = 0.00501


class BinomialFamily(Classes):
    name = "binomial"
    link: BinaryLink
    other_links = (PROBIT, CLOGLOG)
    mixed_tests = ("lr", "wald")
    metric = Criterion("auc", maximize=True)
    metrics = (*validation.BINARY, "deviance")

    def with_link(self, name: str | None) -> Self:
        family = super().with_link(name)
        family.ratio_name = family.link.ratio_name
        return family

    def read(self, columns: dict[str, Column], inferred: bool) -> tuple[Response, dict[str, Any]]:
        target, y = columns["target"], columns["target"].values
        is_share = "weights" in columns and target.kind is Kind.NUMBER and y.min() >= 0 and y.max() <= 1
        if "trials" not in columns and (inferred or not is_share or not (y % 1).any()):
            return super().read(columns, inferred)
        fields, trials = _grouped(columns), columns.get("trials") or columns["weights"]
        if not _has_both(fields["y"]):
            raise InputError(f"Every trial of {target.name!r} has the same outcome. There is nothing to explain.")
        return Response(target.name, self.name, inferred, trials=trials.name), fields

    def encode(self, columns: dict[str, Column], response: Response) -> dict[str, Any]:
        return super().encode(columns, response) if response.trials is None else _grouped(columns)

    def check_resample(self, design: DesignArrays, response: Response) -> None:
        if design.trials is None:
            super().check_resample(design, response)
        elif not _has_both(design.y):
            raise InputError("Every trial in these rows has the same outcome.")

    def check_classes(self, columns: dict[str, Column], classes: tuple[str, ...]) -> None:
        if len(classes) > 2:
            raise InputError(
                f"A binomial target has two values, but {columns['target'].name!r} has {len(classes):,}: "
                f"{listing(classes, 5)}. Recode it, or choose another `family`. For counts, write the formula "
                "'cbind(successes, failures) ~ .', or give a proportion, with the trials as `weights`."
            )

    def fitting(self, design: DesignArrays) -> Fitting:
        likelihood, saturated = Binomial(design.y, design.row_weights, design.offset, self.link), 0.0
        if (trials := design.trials) is not None:
            log_choices = -np.log1p(trials) - scipy.special.betaln(design.y * trials + 1, (1 - design.y) * trials + 1)
            saturated = float(likelihood.weights @ (likelihood.entropy - log_choices / trials))
        return Fitting(likelihood, lambda values: 2 * (values + saturated))

    def overdispersion(self, design: DesignArrays) -> str | None:
        if design.trials is None or design.trials.max() == 1:
            return None
        return (
            "The proportions show overdispersion: their variance is {ratio:.3g} times what a binomial model allows, so "
            "too many terms look useful and the intervals are too narrow. Use criterion='pvalue' with test='f'."
        )

    def residual_variance(self, design: DesignArrays, fit: Fit) -> float:
        return self.link.latent_variance

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def scores(self, names: Sequence[str], design: DesignArrays, eta: FloatArray) -> dict[str, float]:
        """Calibration is left to a fit on the link's own scale, where its slope is the factor to shrink by."""
        own = [name for name in names if name not in validation.CALIBRATION]
        found = validation.binary_scores(own, self.link.log_odds(eta[:, 0]), design.y, design.row_weights)
        return super().scores(names, design, eta) | found


def _has_both(shares: FloatArray) -> bool:
    return bool(shares.max() > 0 and shares.min() < 1)


def _grouped(columns: dict[str, Column]) -> dict[str, Any]:
    """The design's fields, from successes and `trials`, or from proportions whose `weights` are the trials."""
    target, by_count = columns["target"], "trials" in columns
    trials = columns["trials" if by_count else "weights"].values
    if target.kind is Kind.CATEGORY:
        raise InputError(f"Successes must be numbers, but {target.name!r} holds {listing(target.levels, 3)}.")
    y = target.values / trials if by_count else target.values
    inexact = np.abs((y * trials).round() / trials - y) > (1e-12 if by_count else _ROUNDED)
    if (wrong := inexact | (y < 0) | (y > 1) | (trials % 1 > 0)).any():
        at = wrong.argmax()
        raise InputError(
            f"Successes and failures must be counts (0, 1, 2, …), but {target.name!r} gives {y[at] * trials[at]:g} "
            f"successes in {trials[at]:g} trials. Correct it."
            + " A proportion's `weights` are its trials."
            * (not by_count)
        )
    return {"y": np.ascontiguousarray(y), "n_classes": 2, "trials": trials} | ({} if by_count else {"weights": None})
