"""From a `Regression` to a problem on rows in memory."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from pareback.core.arrays import Feature, IntArray
from pareback.core.errors import InputError, Notice, listing
from pareback.core.provenance import DataSummary, class_counts, fingerprint
from pareback.data.codes import code_notices
from pareback.data.identifiers import id_names, is_subject_name
from pareback.data.layouts import file_layouts
from pareback.data.leaks import leak_notices
from pareback.data.loading import is_list_of_tables, load_stacked, load_table
from pareback.data.options import as_tuple
from pareback.data.table import Table
from pareback.objectives.regression import evidence, options
from pareback.objectives.regression.backends.absorbed.factor import can_search, check_indicators, factor_of
from pareback.objectives.regression.dependence import with_inferred_groups, with_survey_units
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.families.cox import competing_risks
from pareback.objectives.regression.families.registry import family_of, read_response
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.formula.terms import Coding, Specification, Variable
from pareback.objectives.regression.imputations import arranged, first_of, unpooled_notices
from pareback.objectives.regression.options import RegressionOptions
from pareback.objectives.regression.problem import RegressionProblem
from pareback.objectives.regression.random_effects import with_random_effects
from pareback.objectives.regression.recipe import Recipe
from pareback.objectives.regression.response import Response
from pareback.objectives.regression.rows import choose_rows, with_indicators
from pareback.objectives.regression.specification import ROLES, Roles, column_beside, main_effects


def prepare_in_memory(given: RegressionOptions) -> RegressionProblem:
    roles = _read_roles(given)
    whole, specification = roles.table, _specify(given, roles)
    coding = specification.coding
    numbers = whole.matrix(coding.plain, keep_sparse=True)
    rows = choose_rows(whole, coding, numbers, roles, given.missing, has_exposure := bool(as_tuple(given.exposure)))
    would_have_switched = has_exposure and rows.loses_most and given.missing is None
    given = replace(given, missing=rows.policy)
    table = whole if rows.used is None else whole.take(rows.used)
    columns, filled = roles.complete(rows.used)
    if rows.indicated:
        coding = with_indicators(coding, table, rows.indicated, filled.get("counts"))
        numbers = table.matrix(coding.plain)
    elif rows.used is not None:
        numbers = numbers[rows.used]
    try:
        coding = coding.learned(table, filled.get("counts"))
        response, decided = read_response(columns, given.family, given.link)
    except InputError as error:
        # What is wrong with the rows that are left may not be so of the data.
        raise InputError(f"{error} {rows.loss}".rstrip()) from None
    X, copies = coding.compact(table, numbers), roles.imputations
    design = Design(family_of(response), X, coding.owner, imputations=copies, **filled | decided)
    default_criterion = given.criterion is None and given.alpha is None
    taken = chain(coding.schemas, roles.sources())
    ids = first_of(table, copies).repeating_id(taken) if given.groups is None else None
    design, random_terms, on_random = with_random_effects(design, roles, table, rows.used, ids)
    design = options.with_mixed_tests(given, design)
    design.family.check(design)
    ids = ids if ids and not design.random and design.family.can_group(design, ids.codes) else None
    design = with_survey_units(with_inferred_groups(design, ids) if ids else design, roles, rows.used)
    if inferred := ids if design.groups is not None else None:
        given, design = options.with_repeating_id(given, design)
    given, on_weights = options.with_survey_weights(given, design, columns.get("weights"))
    criterion, other_criteria = options.read_criteria(given, design, design.n)
    evidence.check_groups(design, criterion.name)
    conditions = options.read_conditions(given, design.family, coding)
    test = options.read_test(given, design.family)
    if coding.terms:
        may_absorb = can_search(criterion.name, test) and given.max_vif is None
        check_indicators(design, coding.features, factor := factor_of(design) if may_absorb else None)
        if not (factor or isinstance(X, np.ndarray)):
            design = replace(design, X=X.toarray(order="F"))
    factors = _factors(coding, table)
    leaks = leak_notices(coding.features, design.X, design.owner, factors, design.family.outcomes(design))
    levels = {coding.features[position]: codes for position, codes in factors.items()}
    cautions = [*evidence.error_notices(design, levels, ids.name if ids else None), *on_weights, *on_random]
    cautions += design.family.cautions(design, coding.features)
    if isinstance(given.signs, str) and len(conditions.signs) < len(coding.features):
        free = listing(name for at, name in enumerate(coding.features) if at not in conditions.signs)
        cautions.append(Notice(f"`signs` does not apply to a term with several coefficients: {free}."))
    recipe = _recipe(table, roles, response, coding, design, inferred.name if inferred else None)
    cautions += [Notice(recipe.competing_risks)] if recipe.competing_risks else []
    return RegressionProblem(
        features=coding.features,
        criterion=criterion,
        other_criteria=other_criteria if evidence.supports_aic(design) else [],
        settings=options.settings_of(given, design.family),
        data=_summary(whole, response, coding, specification.left_out, design),
        notices=[
            *whole.notices,
            *code_notices(coding.plain, numbers),
            *response.notices(),
            *rows.notices,
            *leaks,
            *unpooled_notices(roles),
            *cautions,
        ],
        kept=conditions.exposure,
        hierarchy=specification.hierarchy,
        design=design,
        recipe=replace(recipe, random=random_terms),
        test=test,
        conditions=conditions,
        default_criterion=default_criterion,
        factors=factors,
        roles=roles.computed(),
        used=None if rows.used is None else rows.used[::copies],
        table=table if coding.learns else None,
        repeating_id=ids,
        newer_defaults=_newer_defaults(given, specification, inferred is not None, would_have_switched)
        # Release 0.2.0 hashed the indicators of every category as dense columns.
        | ({"data"} if coding.terms and not isinstance(design.X, np.ndarray) else set()),
    )


def read_table(given: RegressionOptions) -> tuple[Table, IntArray | None]:
    """The data as a table; and if it is a list of tables, each row's number among them.

    The columns that hold labels keep their text. These are the strata, the groups, and those that `C()` holds.
    """
    labels: list[str] = []
    numbers: list[str] = []
    if given.formula is not None:
        from pareback.objectives.regression.formula_reader import names_by_use

        labels, numbers = names_by_use(given.formula)
    for name, role in ROLES.items():
        value = options.role_of(given, name)
        named = as_tuple(value) if options.names_columns(value) else [getattr(value, "name", None)]
        (labels if role.is_labels else numbers).extend(each for each in named if isinstance(each, str))
    reading = options.reading_options(given) | {"verbatim": tuple(labels)}
    is_list = is_list_of_tables(given.data)
    table, sources = load_stacked(given.data, **reading) if is_list else (load_table(given.data, **reading), None)
    return table.with_labels(labels, numbers), sources


def _newer_defaults(
    given: RegressionOptions, specification: Specification, has_inferred_groups: bool, would_have_switched: bool
) -> frozenset[str]:
    """The parts of a checkpoint's identity that release 0.2.0 may have made differently from the same call."""
    changes = (
        ("(" in (given.formula or ""), ["data"]),  # A formula's calls could give other columns.
        (has_inferred_groups and given.test == "wald", ["settings"]),  # It took no groups from an ID.
        (would_have_switched, ["data", "settings"]),  # It switched to indicators in spite of an exposure.
        (any(map(is_subject_name, specification.left_out)), ["data", "features"]),  # Subject was a candidate.
        (len(id_names(list(specification.left_out))) > 1, ["groups"]),  # It took the finest of several IDs.
    )
    return frozenset(part for applies, parts in changes if applies for part in parts)


def _read_roles(given: RegressionOptions) -> Roles:
    """The roles, with their table. Its imputations are arranged."""
    values, (table, numbers) = {role: options.role_of(given, role) for role in ROLES}, read_table(given)
    if numbers is not None:
        if given.imputation is not None:
            raise InputError("A list of tables is a list of imputations already. Leave out `imputation`.")
        first = table.take(numbers == 1)
        for role, each in values.items():
            # An array that fits one table serves them all.
            if each is not None and np.shape(each)[:1] == (first.n_rows,):
                values[role] = column_beside(first, role, each).take(np.arange(table.n_rows) % first.n_rows)
        values["imputation"] = numbers
    if isinstance(given.target, str) and "~" in given.target and given.target not in table.names:
        raise InputError(f"The target {given.target!r} is no column. If it is a formula, give it as `formula`.")
    roles = Roles(table)
    for role, value in values.items():
        _refuse_other_order(given.data, role, value)
        roles.give(role, value)
    if (roles := arranged(roles, given.features is None)).imputations == 1 and "imputation" in roles.columns:
        raise InputError(
            "Pooling needs two or more imputations besides the original, 0, and there is one. Give it as a plain table."
        )
    named = {variable.label: variable for variable in roles.variables.get("random", ())}
    for column in list(roles.columns.get("random", ())):
        roles.add_random(RandomTerm((named.get(column.name) or Variable(column.name, ()),)))
    return roles


def _specify(given: RegressionOptions, roles: Roles) -> Specification:
    if given.formula is None:
        return main_effects(roles.table, roles, given.features, given.exclude)
    from pareback.objectives.regression.formula_reader import read_formula

    return read_formula(given.formula, roles.table, roles, given.exclude)


def _refuse_other_order(data: Any, role: str, values: Any) -> None:
    """Values go by position, where a user of pandas may expect them to go by label."""
    if not (hasattr(data, "iloc") and hasattr(values, "iloc")) or data.index.equals(values.index):
        return
    if len(data) == len(values) and data.index.isin(values.index).all():
        raise InputError(f"The {role} has the data's index in another order. Align it with .loc[data.index].")


def _factors(coding: Coding, table: Table) -> dict[int, IntArray]:
    """The level codes of each feature that is one category, by position."""
    if not coding.terms:
        return {}
    terms = ((at, coding.terms[name]) for at, name in enumerate(coding.features) if name in coding.terms)
    alone = ((at, term.variables[0]) for at, term in terms if len(term.variables) == 1)
    return {at: variable.codes(variable.column(table)) for at, variable in alone if variable.levels}


def _recipe(
    table: Table, roles: Roles, response: Response, coding: Coding, design: Design, group_id: Feature | None
) -> Recipe:
    """`table` holds the rows used. `group_id` is the ID that was taken for the groups, if one was."""
    inferred: dict[str, tuple[Feature, ...]] = {} if group_id is None else {"groups": (group_id,)}
    slopes = [column.name for column in roles.columns.get("random_slopes", ())]
    strata, levels = roles.computed().get("strata", []), []
    if strata and design.strata is not None:
        firsts = table.take(np.unique(design.strata, return_index=True)[1])
        strata = [replace(variable, as_category=True) for variable in strata]
        for variable in strata:
            column = variable.column(firsts)
            variable.levels = tuple(column.levels[code] for code in np.unique(column.values).tolist())
            levels.append(variable.codes(column).tolist())
    return Recipe(
        response=response,
        coding=coding,
        target=roles.variables.get("target", [None])[0],
        response_columns=tuple(dict.fromkeys([*roles.sources(), *slopes, *inferred.get("groups", ())])),
        offsets=roles.computed().get("offset", []),
        n_positions=len(table.names) if isinstance(table.names[0], int) else None,
        has_c="C" in table.names,
        roles={role: tuple(column.name for column in columns) for role, columns in roles.columns.items()} | inferred,
        strata=strata,
        stratum_levels=tuple(zip(*levels, strict=True)),
        layouts=file_layouts(table.source, table.reading),
        competing_risks=competing_risks(table, roles.variables.get("event", ())),
        trials=roles.variables.get("trials", [None])[0],
    )


def _summary(
    table: Table, response: Response, coding: Coding, left_out: dict[Feature, str], design: Design
) -> DataSummary:
    has_counts = design.n_classes > 2 and design.counts is None
    return DataSummary(
        source=None if table.source is None else table.source.name,
        target=str(response.name),
        model=response.description,
        n_rows_read=table.n_rows // design.imputations,
        kinds={name: term.description() for name, term in coding.terms.items()},
        left_out=left_out,
        classes=class_counts(response.classes, design.y[:: design.imputations].astype(int)) if has_counts else {},
        hash=fingerprint(*design.arrays()),
    )
