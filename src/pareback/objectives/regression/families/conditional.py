"""Conditional logistic regression, for matched sets of cases and controls. The prediction is a relative odds.

With one case to a set, its likelihood is that of a Cox model in which the sets are strata and all times are equal.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, Notice, listing
from pareback.data.column import Column, is_nested
from pareback.data.limits import check_matrix
from pareback.numerics.glm.links import Log
from pareback.objectives.regression.arrays import DesignArrays, constant_within
from pareback.objectives.regression.families.binomial import BinomialFamily
from pareback.objectives.regression.families.classes import observed
from pareback.objectives.regression.families.cox import CoxFamily
from pareback.objectives.regression.family import Fitting
from pareback.objectives.regression.response import Response


class _RelativeOdds(Log):
    """The logit, without the intercept that each set would need."""

    name = "logit"


class ConditionalFamily(CoxFamily):
    """`event` is 1 for a case, and `y` is 1 throughout."""

    name, link, counted = "conditional-logistic", _RelativeOdds(), "case"
    ratio_name = "odds ratio"
    separation = "Separation: in some sets, the cases are picked out perfectly{by}."
    predicts_survival = False
    drawn_whole = ("groups", "strata")

    def read(self, columns: dict[str, Column], inferred: bool) -> tuple[Response, dict[str, Any]]:
        if "strata" not in columns:
            raise InputError(f"family={self.name!r} needs `strata`: the column that names each row's matched set.")
        if "trials" in columns or len(classes := observed(columns["target"])[0]) > 2:
            found = "cbind" if "trials" in columns else listing(classes, 5)
            raise InputError(
                f"Matched sets need a target of two values, not {found}. Give cases and controls rows of their own, "
                "with any counts as `frequency_weights`; or give the sets a random intercept with `random`."
            )
        response, fields = BinomialFamily().read(columns, inferred)
        return replace(response, family=self.name), _as_events(fields)

    def encode(self, columns: dict[str, Column], response: Response) -> dict[str, Any]:
        return _as_events(BinomialFamily().encode(columns, response))

    def check_resample(self, design: DesignArrays, response: Response) -> None:
        if not _is_informative(design):
            raise InputError("These rows hold no set with both a case and a control.")

    def check(self, design: DesignArrays) -> None:
        if not _is_informative(design):
            raise InputError("No set has both a case and a control, so nothing can be compared. Check `strata`.")
        if _most_cases(design) > 1 and (design.weights is not None or design.groups is not None or design.is_survey):
            raise InputError(
                "Some sets have several cases, and their exact likelihood takes no `weights`, `groups` or survey. "
                "Leave those out, or give the sets a random intercept with `random`."
            )

    def cautions(self, design: DesignArrays, features: Sequence[Feature]) -> list[Notice]:
        sets, has_both, notices = cast(IntArray, design.strata), np.minimum(*_totals(design)) > 0, []
        if idle := np.count_nonzero(~has_both):
            text = f"Sets without both a case and a control add nothing to the fit: {idle:,} of {len(has_both):,}."
            notices.append(Notice(text))
        rows = has_both[sets]
        columns = (design.dense(np.array([at]))[rows, 0] for at in range(len(design.owner)))
        if constant := constant_within(sets[rows], columns, design.owner):
            names = listing(features[at] for at in constant)
            notices.append(Notice(f"What is the same throughout each set has no odds ratio of its own: {names}."))
        return notices

    def can_group(self, design: DesignArrays, groups: IntArray) -> bool:
        return _most_cases(design) <= 1 and is_nested(self.subjects(design), groups)

    def outcomes(self, design: DesignArrays) -> list[tuple[FloatArray, bool]]:
        return super().outcomes(design)[1:]

    def subjects(self, design: DesignArrays) -> IntArray:
        return cast(IntArray, design.strata)[:: design.imputations]

    def baselines(self, design: DesignArrays) -> Any:
        return None

    def hazard_tests(self, design: DesignArrays, *_: Any) -> tuple[()]:
        return ()

    def fitting(self, design: DesignArrays) -> Fitting:
        if _most_cases(design) <= 1:
            return super().fitting(design)
        from pareback.numerics.glm.conditional import Conditional

        check_matrix(design.n, len(design.owner))
        sets, cases = cast(IntArray, design.strata), cast(FloatArray, design.event)
        rows = sets.argsort(kind="stable")
        rows = rows if design.counts is None else rows.repeat(design.counts[rows].astype(np.intp))
        starts = np.unique(sets[rows], return_index=True)[1]
        likelihood = Conditional(cases[rows], starts, None if design.offset is None else design.offset[rows])
        return Fitting(likelihood, lambda values: 2 * values, order=(rows, starts))


def _as_events(fields: dict[str, Any]) -> dict[str, Any]:
    return {"y": np.ones(len(fields["y"])), "event": fields["y"]}


def _totals(design: DesignArrays) -> tuple[FloatArray, FloatArray]:
    """The cases and the controls of each set, over all imputations."""
    counts, cases = design.y if design.counts is None else design.counts, cast(FloatArray, design.event)
    in_cases, in_controls = (np.bincount(cast(IntArray, design.strata), counts * each) for each in (cases, 1 - cases))
    return np.asarray(in_cases, dtype=float), np.asarray(in_controls, dtype=float)


def _most_cases(design: DesignArrays) -> float:
    return max(float(_totals(part)[0].max()) for part in design.parts())


def _is_informative(design: DesignArrays) -> bool:
    return bool(np.minimum(*_totals(design)).any())
