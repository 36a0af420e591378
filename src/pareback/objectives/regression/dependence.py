"""Which rows belong together, beyond what the roles say: by a repeating ID, and as the units of a survey."""

from dataclasses import replace

import numpy as np

from pareback.core.arrays import BoolArray
from pareback.core.errors import InputError, counted
from pareback.data.column import combinations
from pareback.data.table import RowGroups
from pareback.objectives.regression.arrays import count_units
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.specification import Roles


def with_inferred_groups(design: Design, ids: RowGroups) -> Design:
    """The design with the ID's groups, unless its rows are start-stop ones with at most one event to a group.

    Those are one time to an event, cut into pieces, so their likelihood holds as it is. R's `coxph` has the same rule.
    """
    groups = ids.codes.repeat(design.imputations)
    if design.entry is not None and design.event is not None and not design.is_robust:
        events = np.bincount(groups, design.event if design.counts is None else design.event * design.counts)
        if events.max() <= design.imputations:
            return design
    return replace(design, groups=groups)


def with_survey_units(design: Design, roles: Roles, used: BoolArray | None) -> Design:
    """A survey's design, with its groups numbered within strata. Raises `InputError` if a stratum has one unit.

    A unit whose rows were all left out, for gaps or for a weight of zero, was still drawn, and still counts.
    """
    if not design.is_survey:
        return design
    if design.groups is not None and design.sampling_strata is not None:
        design = replace(design, groups=combinations([design.sampling_strata, design.groups]))
    strata_columns, group_columns = (roles.columns.get(role, []) for role in ("sampling_strata", "groups"))
    if used is not None and (group_columns or design.groups is None):
        labels = [*strata_columns, *group_columns, *roles.columns.get("frequency_weights", ())]
        known = ~np.any([np.zeros_like(used), *(each.missing for each in labels)], axis=0)
        strata = combinations([np.zeros(known.sum()), *(each.values[known] for each in strata_columns)])
        groups = combinations([strata, *(each.values[known] for each in group_columns)]) if group_columns else None
        units = count_units(strata, groups, None if roles.counts is None else roles.counts[known], design.imputations)
        design = replace(design, units_drawn=units[strata[used[known]]].clip(1))
    if design.sampling_strata is not None and (lone := design.units_by_stratum == 1).any():
        row = np.arange(len(design.y)) if used is None else np.flatnonzero(used)
        first = (each.take(row[lone[design.sampling_strata]][:1]).as_category() for each in strata_columns)
        name = " and ".join(f"{each.name} = {each.levels[each.values[0]]}" for each in first)
        others = f", as {'does' if lone.sum() == 2 else 'do'} {counted(int(lone.sum()) - 1, 'other')}"
        raise InputError(
            f"The stratum {name} has one sampling unit{others * bool(lone.sum() > 1)}, and errors compare the units "
            "within a stratum. Merge it with a similar one in `sampling_strata`. If the unit was certain to be drawn, "
            "give its own subunits as `groups`."
        )
    return design
