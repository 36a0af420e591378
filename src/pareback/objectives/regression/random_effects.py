"""Random terms as part of a design: what is refused, their arrays, and how a resample treats their groups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError, Notice, counted, listing
from pareback.data.column import is_nested
from pareback.data.table import RowGroups, Table
from pareback.numerics.linalg.dense import triangle
from pareback.objectives.regression.arrays import RandomEffects, constant_within
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.specification import Roles

#: The roles that no mixed model takes, and what to do instead.
_OTHER_ROLES = {
    "groups": "They already allow for rows that belong together. Give that column a random intercept too, or leave "
    "out the random effects and get cluster-robust errors.",
    "sampling_weights": "Give the grouping as `groups` instead, for design-based errors.",
    "sampling_strata": "Give the grouping as `groups` instead, for design-based errors.",
    "imputation": "Give the grouping as `groups` instead, for pooled cluster-robust errors.",
    "strata": "Give the grouping as `groups` instead, for cluster-robust errors.",
}
#: With fewer groups, a variance is little more than a guess.
_FEW_GROUPS = 5
#: The most effects in one term. Each Hessian takes an evaluation for each of their 210 variances and covariances.
_MOST_EFFECTS = 20
#: A slope adds nothing to its term if the other columns leave less than this share of its length.
_ALIASED = 1e-7


def with_random_effects(
    design: Design, roles: Roles, table: Table, used: BoolArray | None, ids: RowGroups | None
) -> tuple[Design, tuple[RandomTerm, ...], list[Notice]]:
    """The design with any random terms, those terms as they were learned, and cautions about them.

    `table` holds the rows `used`, and `ids` is an ID that repeats there and has no role.
    """
    if not (terms := roles.random_terms):
        return design, (), []
    _check_model(design, terms, roles)
    beside = {each.name: each if used is None else each.take(used) for each in roles.columns["random"]}
    levels: dict[str, IntArray] = {}
    notices: list[Notice] = []
    learned, columns = [], []
    for given in terms:
        groups = [each.column(table) if each.sources else beside[each.label] for each in given.variables]
        term, codes = given.learned(table, groups, design.counts)
        learned.append(term)
        columns.append(term.columns(table))
        levels.setdefault(term.grouping, codes)
        _check_term(design, term, columns[-1], codes)
        notices += _term_cautions(design, term, columns[-1], codes)
    widths = [each.shape[1] for each in columns]
    owners = np.repeat([[list(levels).index(term.grouping), at] for at, term in enumerate(learned)], widths, axis=0)
    random = RandomEffects(np.column_stack(list(levels.values())), np.hstack(columns), *owners.T)
    for at, name in enumerate(levels):
        if _aliased(random.columns[:, random.grouping == at]).any():
            text = f"The random terms of {name} repeat an effect, so its variance is split between them arbitrarily."
            notices.append(Notice(f"{text} Write each effect once; (t | id) has an intercept, and (0 + t | id) none."))
    return replace(design, random=random), tuple(learned), _grouping_cautions(levels, ids) + notices


def outermost(levels: IntArray) -> int:
    """The grouping that a check keeps whole: that with the fewest groups, which holds any that are nested."""
    return int(np.argmin([np.count_nonzero(np.bincount(each)) for each in levels.T]))


def redrawn(random: RandomEffects, rows: IntArray, draws: IntArray) -> RandomEffects:
    """That of some rows. `draws` numbers each row's copies: a group drawn twice is two, as are those inside it."""
    levels = random.levels
    is_inside = np.array([is_nested(each, levels[:, outermost(levels)]) for each in levels.T])
    return replace(random[rows], levels=levels[rows] + draws[:, None] * is_inside * (levels.max(axis=0) + 1))


def _check_model(design: Design, terms: Sequence[RandomTerm], roles: Roles) -> None:
    family = design.family
    for role, remedy in _OTHER_ROLES.items():
        if role in roles.columns:
            raise InputError(f"Random effects do not go with `{role}`. {remedy}")
    if (target := roles.columns["target"][0].name) in (each.label for term in terms for each in term.variables):
        raise InputError(f"The target {target!r} cannot be a grouping too. Take it out of `random`.")
    if not family.mixed_tests:
        raise InputError(
            f"Random effects are fitted in gaussian, binomial and Poisson models, and this one is {family.name}. Give "
            "the grouping as `groups` instead, for cluster-robust errors. Or use one of those families: a random "
            "intercept for each row allows for overdispersed counts, and a skewed target can be logged."
        )
    if not family.least_squares and (sloped := [term for term in terms if term.slopes.features]):
        raise InputError(
            f"A {family.name} model takes random intercepts only, not {sloped[0].notation}. Write "
            f"(1 | {sloped[0].grouping}), or give the grouping as `groups` instead, for cluster-robust errors."
        )


def _check_term(design: Design, term: RandomTerm, columns: FloatArray, codes: IntArray) -> None:
    count, width = len(term.labels[0]), columns.shape[1]
    if count == 1:
        raise InputError(
            f"The grouping {term.grouping!r} has one level in the rows used, so it has no variance. Leave it out."
        )
    if width > _MOST_EFFECTS:
        raise InputError(
            f"{term.notation} has {width:,} correlated effects, and the limit is {_MOST_EFFECTS}. For a category k of "
            f"many levels, write (1 | {term.grouping}) + (1 | {term.grouping}:k), which gives them all one variance."
        )
    if design.family.dispersed and count * width >= design.n:
        fault, remedy = f"{term.notation} has {count * width:,} effects for {design.n:,} rows", "Leave out a slope."
        if count == design.n:
            fault, remedy = f"The grouping {term.grouping!r} has a level for each row", "Leave it out."
        raise InputError(f"{fault}, so its variance cannot be told from the residual one. {remedy}")
    if design.family.dispersed and term.intercept and design.offset is None and is_nested(codes, design.y):
        raise InputError(
            f"The target is constant within each level of {term.grouping!r}, so no residual variance is left. Keep one "
            "row of each level, and leave the grouping out."
        )
    if (aliased := _aliased(columns)).any():
        raise InputError(
            f"In {term.notation}, {term.names()[aliased.argmax()]} is constant or a combination of the columns before "
            "it, so it has no variance of its own. Leave it out."
        )


def _aliased(columns: FloatArray) -> BoolArray:
    """Whether each column is a combination of those before it."""
    left = np.abs(triangle(columns).diagonal())
    return np.asarray(left <= _ALIASED * np.linalg.norm(columns, axis=0)[: len(left)])


def _term_cautions(design: Design, term: RandomTerm, columns: FloatArray, codes: IntArray) -> Iterator[Notice]:
    if constant := constant_within(codes, columns.T[int(term.intercept) :], term.slopes.owner):
        yield Notice(
            f"In {term.notation}, no group has two values of {listing(term.slopes.features[at] for at in constant)}, "
            "so none has a slope of its own. The term only lets the groups' variance depend on that."
        )
    is_binary = design.n_classes == 2 and (design.trials is None or design.trials.max() == 1)
    if is_binary and len(term.labels[0]) == design.n:
        yield Notice(
            f"The grouping {term.grouping!r} has a level for each row, and one outcome of two says nothing of a "
            "variance. Leave it out.",
            serious=True,
        )


def _grouping_cautions(levels: dict[str, IntArray], ids: RowGroups | None) -> list[Notice]:
    notices = []
    if ids and not any(is_nested(each, ids.codes) and is_nested(ids.codes, each) for each in levels.values()):
        text = f"Rows also share values of {ids.name}. If those belong together, give it a random intercept too."
        notices.append(Notice(text))
    counts = {name: int(each.max()) + 1 for name, each in levels.items()}
    if few := [f"{name} ({counted(count, 'group')})" for name, count in counts.items() if count < _FEW_GROUPS]:
        text = f"A variance cannot be estimated well from so few groups: {listing(few)}. A fixed term may serve better."
        notices.append(Notice(text))
    for (first, one), (second, other) in combinations(levels.items(), 2):
        if counts[first] == counts[second] and is_nested(one, other):
            text = f"{first} and {second} are the same grouping, so only the sum of their variances means anything."
            notices.append(Notice(text))
    return notices
