"""Every family by name, and which one a target belongs to."""

from dataclasses import replace
from typing import Any

import numpy as np

from pareback.core.errors import InputError
from pareback.data.column import Column, Kind
from pareback.objectives.regression.families.binomial import BinomialFamily
from pareback.objectives.regression.families.classes import Classes, MultinomialFamily
from pareback.objectives.regression.families.conditional import ConditionalFamily
from pareback.objectives.regression.families.continuous import GammaFamily, GaussianFamily
from pareback.objectives.regression.families.counts import NegativeBinomialFamily, PoissonFamily
from pareback.objectives.regression.families.cox import CoxFamily
from pareback.objectives.regression.families.ordinal import OrdinalFamily
from pareback.objectives.regression.family import Family
from pareback.objectives.regression.response import Response

_ALL = (
    GaussianFamily(),
    BinomialFamily(),
    MultinomialFamily(),
    OrdinalFamily(),
    PoissonFamily(),
    NegativeBinomialFamily(),
    GammaFamily(),
    CoxFamily(),
    ConditionalFamily(),
)
FAMILIES: dict[str, Family] = {family.name: family for family in _ALL}
LINKS = tuple(dict.fromkeys(link.name for family in _ALL for link in (family.link, *family.other_links)))


def family_of(response: Response) -> Family:
    return FAMILIES[response.family].with_link(response.link)


def read_response(columns: dict[str, Column], name: str | None, link: str | None) -> tuple[Response, dict[str, Any]]:
    """`Family.read` by the family called `name`, or by the one that the columns suggest."""
    target = columns["target"]
    family = FAMILIES[name or _infer(columns)]
    if "strata" in columns and family.name == "binomial" and "event" not in columns:
        family = FAMILIES[ConditionalFamily.name]
    if "trials" in columns and not isinstance(family, BinomialFamily | ConditionalFamily):
        raise InputError(f"cbind(successes, failures) is for binomial models, not {family.name} ones.")
    if family.name == "cox":
        if "event" not in columns:
            raise InputError("family='cox' needs `event`: the column that says whether each time ended in an event.")
    elif "event" in columns:
        raise InputError(
            f"`event` is for Cox models, not {name} ones. To choose a binary target's event, write a formula "
            """such as 'I(outcome == "ill") ~ .'."""
        )
    elif "strata" in columns and not isinstance(family, ConditionalFamily):
        raise InputError(
            f"`strata` are for Cox models, and for matched sets with a target of two values, not for a {family.name} "
            "model. Give `event` too, or give the column a random intercept with `random`."
        )
    elif "trials" not in columns and target.values.min() == target.values.max():
        is_text = target.kind is Kind.CATEGORY
        value = target.levels[target.values[0]] if is_text else f"{target.values[0]:g}"
        fault = "has one class only" if is_text or (name and isinstance(family, Classes)) else "is constant"
        raise InputError(
            f"The target {target.name!r} {fault}: it is {value} in every row used. There is nothing to explain. "
            "Choose another target, or add rows where it differs."
        )
    response, fields = family.read(columns, name is None)
    usual = FAMILIES[response.family]
    return response if usual.with_link(link) is usual else replace(response, link=link), fields


def _infer(columns: dict[str, Column]) -> str:
    if "event" in columns:
        return "cox"
    y = columns["target"].values
    if "trials" in columns or np.count_nonzero(y == y.min()) + np.count_nonzero(y == y.max()) >= len(y):
        return "binomial"
    if columns["target"].kind is not Kind.CATEGORY:
        return "gaussian"
    return "ordinal" if columns["target"].schema.ordered else "multinomial"
