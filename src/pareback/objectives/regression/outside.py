"""Test rows from another table, read as the fitted ones were."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pareback.core.arrays import IntArray
from pareback.core.errors import InputError
from pareback.data.column import combinations
from pareback.data.loading import is_list_of_tables, load_stacked
from pareback.data.table import Table
from pareback.engine.problem import RowLayout
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.formula.terms import Variable
from pareback.objectives.regression.imputations import arranged
from pareback.objectives.regression.recipe import Recipe
from pareback.objectives.regression.rows import screen_rows
from pareback.objectives.regression.samples import DesignSample
from pareback.objectives.regression.specification import Roles, column_beside

#: Test rows in this many of a Cox model's strata are drawn by whole strata, as matched sets are.
_MANY_STRATA = 50


def read_sample(
    data: Any, recipe: Recipe, variables: dict[str, list[Variable] | None], groups: Sequence[Variable], labels: Any
) -> DesignSample:
    """Another table, or `(X, y)`, read as the fitted one was. `variables` is None for a role that was an array.

    `groups` are what groups the fitted rows. `labels` takes their place: a column's name, or a label for each row.
    """
    data, target = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
    data, numbers = load_stacked(data) if is_list_of_tables(data) else (data, None)
    table, coding = recipe.read(data, [each for some in variables.values() for each in some or ()]), recipe.coding
    roles = Roles(table)
    if labels is not None:
        roles.give("groups", labels if isinstance(labels, str) else column_beside(table, "`test_groups`", labels))
    roles.give("target", target)
    roles.give("imputation", numbers)
    for role, some in variables.items():
        # The test rows may be complete, though the fitted ones were imputed.
        if role in roles.columns or (role == "imputation" and not (some and some[0].sources[0] in table.names)):
            continue
        if some is None:
            remedy = "Give test=(X, y)." if role == "target" else "Make it a column of both tables."
            raise InputError(f"`{role}` was given as an array, so the test rows lack it. {remedy}")
        for variable in some:
            for name in variable.sources:
                table.find(name, f"column for the test rows' {role.replace('_', ' ')},")
            roles.add(role, variable)
    roles = arranged(roles)
    table, copies = roles.table, roles.imputations
    used = screen_rows(table, coding, table.matrix(coding.plain), roles, "indicator").used
    for variable in coding.variables:
        column = variable.column(table)
        known = column.codes_in(variable.levels) >= 0 if variable.levels else ~np.isnan(column.values)
        used = used & known.reshape(len(used), -1).all(axis=1)
    used = used & ~table.incomplete(table.matrix(coding.plain), coding.plain)
    used = used.reshape(-1, copies).all(axis=1).repeat(copies)
    if not used.any():
        raise InputError("Every test row lacks a value, or has a level that the model has not seen.")
    table, (columns, filled) = table.take(used), roles.complete(used)
    X, decided = coding.compact(table, table.matrix(coding.plain)), recipe.family.encode(columns, recipe.response)
    design = Design(recipe.family, X, coding.owner, imputations=copies, **filled | decided)
    sample = replace(DesignSample.of(design, used[::copies]), layout=_layout(design, table, recipe, groups))
    return sample if sample.follow_up is None else replace(sample, fitted_strata=recipe.strata_of(table, rejects=False))


def _layout(design: Design, table: Table, recipe: Recipe, grouping: Sequence[Variable]) -> RowLayout | None:
    """The rows go by `grouping`, unless the design has groups of its own. None if their groups are unknown."""

    def codes(variables: Sequence[Variable]) -> IntArray | None:
        # A table can be scored without these columns.
        if not variables or not all(each.is_in(table) for each in variables):
            return None
        return combinations([each.column(table).values[:: design.imputations] for each in variables])

    groups, counts, strata = (
        None if each is None else each[:: design.imputations].astype(np.intp)
        for each in (design.groups, design.counts, design.strata)
    )
    if groups is None and grouping and (groups := codes(grouping)) is None:
        return None
    if groups is None and strata is not None and strata.max() + 1 >= _MANY_STRATA:
        groups = strata
    try:
        groups = design.family.subjects(design) if groups is None else groups
    except InputError:
        return None
    classes = design.y[:: design.imputations].astype(np.intp) if design.has_classes else None
    within = codes([Variable.of(name) for name in recipe.roles.get("sampling_strata", ())])
    if groups is None:
        return RowLayout(classes, counts=counts, drawn_within=within)
    # A survey may number its units afresh in each stratum.
    return RowLayout(classes, combinations([groups] if within is None else [within, groups]), drawn_within=within)
