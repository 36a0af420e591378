"""How much the rows can tell: what a user should know before trusting a selection or its errors."""

from collections.abc import Iterator, Mapping

import numpy as np

from pareback.core.arrays import Feature, IntArray
from pareback.core.errors import InputError, Notice, counted, listing
from pareback.objectives.regression.criteria import Penalties
from pareback.objectives.regression.design import Design

_EVENTS_EACH = 10
#: With fewer units than these, in all or in one level of a factor, a survey's errors are clearly too small.
_FEW_UNITS = 30, 5
#: The same for CR2. It must guess the noise that a level's only group shares.
_FEW_GROUPS = 6, 2
DESIGN_BASED_AIC = Notice("AIC is Lumley and Scott's design-based one.")
RANKS_BY_LIKELIHOOD = Notice("The search still ranks its moves as if the rows were independent, so it may keep noise.")


def supports_aic(design: Design) -> bool:
    """Whether every model has an AIC. The design-based one needs a sandwich of full rank."""
    return not design.is_design_based or design.n_groups > len(design.owner) * design.equations + 1


def check_groups(design: Design, criterion: str) -> None:
    count, slopes = design.n_groups, len(design.owner) * design.equations
    if design.groups is not None and count < 2:
        raise InputError(
            "There are too few groups: all rows are in one, and robust errors compare groups. Check `groups`."
        )
    if criterion == "aic" and not supports_aic(design):
        raise InputError(
            f"There are too few {'rows' if design.groups is None else 'groups'} for the design-based AIC: {count:,}, "
            f"for {counted(slopes, 'candidate coefficient')}. Leave out `criterion`, or use fewer features."
        )


def events_notices(design: Design | None, penalties: Penalties) -> list[Notice]:
    """Say if there are too few events for the candidates. Among classes, any outcome but the commonest is one."""
    events, noun = float(penalties.n), design.family.counted if design else "row"
    if design and design.n_classes:
        events = float(np.sort(totals := design.class_totals)[:-1].sum().round(6))
        noun = "non-event" if len(totals) == 2 and totals[0] < totals[1] else "event"
    if events >= _EVENTS_EACH * (slopes := penalties.candidates * penalties.equations):
        return []
    text = (
        f"With {counted(round(events), noun)} for {counted(slopes, 'candidate coefficient')}, there are under ten "
        f"{noun}s for each, so the selection may be unstable and the model overfitted. Check it with `assess`, or "
        "offer fewer candidates."
    )
    return [Notice(text)]


def error_notices(
    design: Design, factors: Mapping[Feature, IntArray], repeating_id: Feature | None
) -> Iterator[Notice]:
    """How the errors are estimated, and when they are too small. `factors` holds each category's level codes."""
    if repeating_id is not None and design.groups is None:
        yield Notice(f"Checks keep together the rows that share a value of {repeating_id}. None has several events.")
    elif repeating_id is not None:
        yield Notice(f"Rows share values of {repeating_id}, so it is taken for `groups`. If not, give groups=False.")
    if design.imputations > 1:
        yield Notice(
            f"{design.imputations:,} imputations are pooled by Rubin's rules, and terms are tested by D1. Measures of "
            "fit, such as AIC, are means over them."
        )
    if design.is_survey or design.groups is not None:
        noun = "row" if design.groups is None else "group"
        few, few_in_level = _FEW_UNITS if design.is_survey else _FEW_GROUPS
        if design.is_survey:
            yield Notice(f"Errors are design-based, with {counted(design.survey_df, 'degree')} of freedom.")
        else:
            yield Notice(f"Errors are cluster-robust (CR2), over {counted(design.n_groups, 'group')}.")
        yield DESIGN_BASED_AIC if design.is_design_based else RANKS_BY_LIKELIHOOD
        if design.n_groups < few:
            text = f"With only {counted(design.n_groups, noun)}, robust errors are unsure, and noise may be selected."
            yield Notice(text, serious=True)
        elif rare := [name for name, codes in factors.items() if fewest_groups(design, codes) < few_in_level]:
            text = f"A level of {listing(rare)} occurs in under {few_in_level} {noun}s, so its robust error may be"
            yield Notice(f"{text} too small, and the term selected by chance. Merge rare levels.", serious=True)
    elif design.is_robust:
        yield Notice(
            "The weights are fractional, so errors are robust, as in R. Unless every test is Wald's, the search "
            "still counts the weights as cases: give survey or inverse-probability weights as `sampling_weights`."
        )


def fewest_groups(design: Design, codes: IntArray) -> float:
    """The least number of groups, or of rows if there are none, that any level occurs in."""
    codes = codes - codes.min()
    if design.groups is None:
        rows = np.bincount(codes, design.counts)
        return float(rows[rows > 0].min() / design.imputations)
    groups = np.bincount(np.unique(design.groups * (width := codes.max() + 1) + codes) % width)
    return float(groups[groups > 0].min())
