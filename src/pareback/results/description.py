"""A model's terms, row by row as a journal lists them, with their counts and their effects alone. It holds no rows."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pareback.core.arrays import Feature

#: "curve" stands for all the columns of a spline or a polynomial.
Kind = Literal["number", "level", "reference", "missing", "curve"]
_BASIS = re.compile(r"\b(?:bs|cr|cc|ns|poly)\(")


class Estimate(NamedTuple):
    """A coefficient with its 95% interval and p-value. A figure that does not exist is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    pvalue: float = math.nan


class Entry(NamedTuple):
    """One row of a term."""

    kind: Kind
    #: The level, or the levels of an interaction. It is empty for a number.
    label: str
    #: Its places among the slopes of one equation. A reference level has none.
    columns: tuple[int, ...]
    #: For a number that takes two values, the distance between them.
    step: float = 1.0
    #: The observations that it covers, and then their events in each equation. It is empty where they are unknown.
    counts: tuple[float, ...] = ()
    #: In each equation of the model that has this term alone.
    alone: tuple[Estimate, ...] = ()


class Curve(NamedTuple):
    """How the linear predictor changes with one column, from its value at `reference`, with a pointwise 95% band."""

    column: Feature
    #: The level or the outcome that it belongs to, if the term has several curves.
    label: str
    reference: float
    x: tuple[float, ...]
    values: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    #: Whether `x` counts days since 1970.
    is_date: bool = False


class TermRows(NamedTuple):
    feature: Feature
    #: What a reader calls each of the variables that it is a product of.
    variables: tuple[str, ...]
    entries: tuple[Entry, ...]
    #: What one unit of a number is, if the data said so: "days", "kg".
    unit: str = ""
    #: The test of all its coefficients in the model that has it alone.
    pvalue_alone: float = math.nan
    curves: tuple[Curve, ...] = ()
    #: Whether any of its variables had missing values filled in.
    has_gaps: bool = False


class Description(NamedTuple):
    terms: tuple[TermRows, ...]
    #: What the equations are about, if there are several: "b against a".
    outcomes: tuple[str, ...] = ()
    #: As an entry's `counts`, for all the rows used.
    totals: tuple[float, ...] = ()
    #: What a reader must know of the counts, in whole sentences.
    notes: tuple[str, ...] = ()


def by_names(slopes: Sequence[tuple[Feature, Feature]]) -> Description:
    """The little that each slope's name and feature tell, for a model that was saved without its coding."""
    places: dict[Feature, list[int]] = {}
    for at, (_, feature) in enumerate(slopes):
        places.setdefault(feature, []).append(at)

    def entries(feature: Feature, own: list[int]) -> tuple[Entry, ...]:
        if len(own) > 1 and _BASIS.search(str(feature)):
            return (Entry("curve", "", tuple(own)),)
        return tuple(Entry("number", "" if slopes[at][0] == feature else str(slopes[at][0]), (at,)) for at in own)

    return Description(tuple(TermRows(name, (str(name),), entries(name, own)) for name, own in places.items()))
