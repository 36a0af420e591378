"""Checking a `Regression`'s options: first alone, then against its family and its features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import Feature
from pareback.core.errors import InputError, Notice, one_of, real_number
from pareback.core.units import Names, Units
from pareback.data.column import Column
from pareback.data.loading import is_list_of_tables
from pareback.data.options import as_tuple
from pareback.engine.conclusion import plain_value
from pareback.engine.problem import Criterion
from pareback.objectives.regression.criteria import (
    CRITERIA,
    INFORMATION_CRITERIA,
    LEAST_SQUARES_CRITERIA,
    TESTS,
    criterion_named,
)
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.families.registry import FAMILIES, LINKS
from pareback.objectives.regression.family import Family
from pareback.objectives.regression.fits import Test
from pareback.objectives.regression.formula.terms import Coding
from pareback.objectives.regression.rows import MISSING_POLICIES
from pareback.objectives.regression.rules import Conditions
from pareback.objectives.regression.specification import ROLES

_READING = ("categorical", "sheet", "header", "separator", "encoding", "decimal", "date_order", "na_values")
_DESIGN_ROLES = ("groups", "sampling_weights", "sampling_strata")
_SIGNS = dict.fromkeys(("+", "positive", "1", "+1", "1.0"), 1) | dict.fromkeys(("-", "−", "negative", "-1", "-1.0"), -1)


@dataclass(eq=False)
class RegressionOptions:
    """What the user gave. `Regression` describes each option."""

    data: Any = field(repr=False)
    target: Any = None
    features: Names | None = None
    _: KW_ONLY
    formula: str | None = None
    family: str | None = None
    link: str | None = None
    event: Any = None
    weights: Any = None
    frequency_weights: Any = None
    offset: Any = None
    strata: Any = None
    random: Any = None
    groups: Any = None
    sampling_weights: Any = None
    sampling_strata: Any = None
    imputation: Any = None
    criterion: str | None = None
    alpha: float | tuple[float, float] | None = None
    test: str | tuple[str, str] | None = None
    missing: str | None = None
    categorical: Names | None = None
    exclude: Names | None = None
    max_vif: float | None = None
    signs: Mapping[Feature, str | int] | str | None = None
    exposure: Names | None = None
    change_in_estimate: float | None = None
    stream: bool | None = None
    sheet: str | int | None = None
    header: int | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    na_values: str | Iterable[str] | None = None


class _Dependence(NamedTuple):
    """Why the usual criteria and tests do not hold, and the criteria that do."""

    cause: str
    reason: str
    criteria: tuple[str, ...]


def in_lower_case(given: RegressionOptions) -> RegressionOptions:
    """Accept names in any case, since statisticians write BIC and F."""
    changes: dict[str, Any] = {}
    for name in ("family", "link", "criterion", "test"):
        words = as_tuple(value := getattr(given, name))
        if words != (lowered := tuple(word.lower() if isinstance(word, str) else word for word in words)):
            changes[name] = lowered[0] if isinstance(value, str) else lowered
    return replace(given, **changes) if changes else given


def check_options(given: RegressionOptions) -> None:
    """Refuse what can be refused before the data is read."""
    _check_target(given)
    if given.groups is True:
        raise InputError("`groups` must name the column that says which rows belong together, or be False.")
    for label, value, choices in (
        ("family", given.family, tuple(FAMILIES)),
        ("link", given.link, LINKS),
        ("criterion", given.criterion, CRITERIA),
        ("policy for missing values", given.missing, MISSING_POLICIES),
    ):
        if value is not None:
            one_of(label, value, choices)
    if criterion_of(given) != "pvalue" and (given.alpha is not None or given.test is not None):
        raise InputError("`alpha` and `test` go with criterion='pvalue'. Set it, or drop them.")
    _levels(given.alpha)
    for test in () if given.test is None else _pair("test", given.test):
        one_of("test", test, TESTS)
    if dependence := _dependence(given):
        _check_valid_under(dependence, given)
    if given.max_vif is not None:
        real_number("max_vif", given.max_vif, 1.0)
    if given.change_in_estimate is not None:
        if not as_tuple(given.exposure):
            raise InputError("`change_in_estimate` needs `exposure`: the feature whose coefficient it protects.")
        if real_number("change_in_estimate", given.change_in_estimate, 0.0) > 1:
            raise InputError("`change_in_estimate` is a share of at most 1: write 0.1 for 10%.")


def criterion_of(given: RegressionOptions) -> str:
    return given.criterion or ("pvalue" if _dependence(given) else "aic")


def role_of(given: RegressionOptions, role: str) -> Any:
    """What was given for a role, or None."""
    return None if (value := getattr(given, role, None)) is False and role == "groups" else value


def with_repeating_id(given: RegressionOptions, design: Design) -> tuple[RegressionOptions, Design]:
    """For `groups` that the user did not name. Terms go by robust Wald tests, unless the user asked for another way."""
    if _dependence(given):
        return given, design
    if given.criterion in (None, "pvalue") and set(as_tuple(given.test)) <= {"wald"}:
        return replace(given, criterion="pvalue", test="wald"), design
    return given, replace(design, ranks_by_likelihood=True)


def with_mixed_tests(given: RegressionOptions, design: Design) -> Design:
    """Refuse a test that a mixed model lacks. If a test is F, the model is estimated by REML."""
    tests, family = as_tuple(read_test(given, design.family)), design.family
    if not (design.random and tests):
        return design
    if lacking := set(tests).difference(family.mixed_tests):
        others = ", ".join(map(repr, family.mixed_tests))
        raise InputError(f"A {family.name} mixed model has no {lacking.pop().title()} test. Use one of: {others}.")
    return replace(design, random=replace(design.random, restricted="f" in tests))


def reading_options(given: RegressionOptions) -> dict[str, Any]:
    return {name: getattr(given, name) for name in _READING}


def with_survey_weights(
    given: RegressionOptions, design: Design, column: Column | None
) -> tuple[RegressionOptions, list[Notice]]:
    """A likelihood counts `weights` as observations, which a survey's are not: refuse, use robust tests, or warn."""
    family, weights = design.family, design.weights
    if column is None or weights is None or family.least_squares or weights.mean() <= 2 or not (weights % 1).any():
        return given, []
    fact = f"The weights in {column.name!r} are fractional and average {weights.mean():,.1f}, as a survey's do"
    fault = (
        f"{fact}. A {family.name} model counts weights as observations, so noise would look significant. Give them as "
        "`sampling_weights`; or, if they are relative, divide them by their mean."
    )
    if family.refuses_survey_weights:
        raise InputError(fault)
    if design.is_robust and not (given.criterion or _dependence(given)):
        return replace(given, criterion="pvalue", test="wald"), [Notice(f"{fact}, so terms go by robust Wald tests.")]
    test = read_test(given, family)
    any_scale = design.is_design_based or test == "f" or (test == "wald" and (design.is_robust or family.dispersed))
    return given, [] if any_scale else [Notice(fault, serious=True)]


def read_criteria(given: RegressionOptions, design: Design, n: int) -> tuple[Criterion, list[Criterion]]:
    """The criterion to walk by, and the others that `choose` may name."""
    family = design.family
    names = INFORMATION_CRITERIA + (LEAST_SQUARES_CRITERIA if family.least_squares else ())
    if (name := criterion_of(given)) not in (*names, "pvalue"):
        raise InputError(f"criterion={name!r} is for gaussian models, and this one is {family.name}. Use aic or bic.")
    if design.random:
        if name in LEAST_SQUARES_CRITERIA:
            raise InputError(f"criterion={name!r} does not allow for random effects. Use aic, bic or pvalue.")
        names = INFORMATION_CRITERIA
    criterion = criterion_named(name, n, _levels(given.alpha) if name == "pvalue" else None)
    if dependence := _dependence(given):
        names = ("aic",) if name == "pvalue" and "aic" in dependence.criteria else ()
    elif design.is_robust and read_test(given, family) == "wald":
        names = INFORMATION_CRITERIA  # Such a search has each model's likelihood, and no more.
    return criterion, [criterion_named(other, n) for other in names if other != name]


def read_test(given: RegressionOptions, family: Family) -> Test:
    if criterion_of(given) != "pvalue":
        return None
    enter, leave = _pair("test", given.test or ("wald" if _dependence(given) else family.tests[0]))
    if lacking := {enter, leave}.difference(family.tests):
        others = ", ".join(map(repr, family.tests))
        raise InputError(f"A {family.name} model has no {lacking.pop().title()} test. Use one of: {others}.")
    return enter if enter == leave else (enter, leave)


def read_conditions(given: RegressionOptions, family: Family, coding: Coding) -> Conditions:
    if given.signs is None and given.exposure is None:
        return Conditions(given.max_vif)
    wanted = _signs_by_feature(given.signs, coding)
    if not family.one_equation and (wanted or given.change_in_estimate is not None):
        raise InputError(f"`signs` and `change_in_estimate` need one coefficient a term, unlike a {family.name} model.")
    units, signs = Units(coding.features), {}
    for name, sign in wanted.items():
        if (spelling := str(sign).lower()) not in _SIGNS:
            raise InputError(f"`signs`: the sign of {name!r} must be '+' or '-', not {sign!r}.")
        signs[position := units.find(name, "signs")] = _SIGNS[spelling]
        if (width := len(coding.effect_columns([position]))) > 1:
            raise InputError(f"`signs`: {name!r} has {width} coefficients, so it has no one sign. Leave it out.")
    exposure = tuple(units.find(name, "exposure") for name in as_tuple(given.exposure))
    return Conditions(given.max_vif, signs, exposure, given.change_in_estimate)


def settings_of(given: RegressionOptions, family: Family) -> dict[str, Any]:
    """The options that were set, and the defaults that the answer rests on, as JSON values."""
    settings: dict[str, Any] = {"class": "Regression"}
    for option in fields(given)[1:]:
        if (value := getattr(given, option.name)) is not option.default:
            is_values = option.name in ROLES and not names_columns(value)
            settings[option.name] = "(an array)" if is_values else plain_value(value)
    settings |= {"family": family.name, "criterion": criterion_of(given)}
    if given.link is not None and family is FAMILIES[family.name]:
        del settings["link"]  # The usual link poses the same problem, whether it was asked for or not.
    if given.missing == "drop":
        del settings["missing"]  # So does this policy.
    if settings["criterion"] == "pvalue":
        settings |= {"alpha": settings.get("alpha", 0.05), "test": plain_value(read_test(given, family))}
    return settings


def _dependence(given: RegressionOptions) -> _Dependence | None:
    if given.imputation is not None or is_list_of_tables(given.data):
        return _Dependence("imputations", "each has a likelihood of its own, and no rule pools those", ("pvalue",))
    if names := [f"`{name}`" for name in _DESIGN_ROLES if role_of(given, name) is not None]:
        return _Dependence(" and ".join(names), "it takes the rows for independent draws", ("pvalue", "aic", "rss"))
    return None


def _check_valid_under(dependence: _Dependence, given: RegressionOptions) -> None:
    cause, reason, criteria = dependence
    wrong = [f"test={test!r}" for test in as_tuple(given.test) if test != "wald"]
    if criterion_of(given) not in criteria:
        wrong.append(f"criterion={given.criterion!r}")
    if wrong:
        other = ", or use criterion='aic', which is then Lumley and Scott's design-based one" * ("aic" in criteria)
        raise InputError(
            f"With {cause}, {wrong[0]} does not hold: {reason}. Leave it out to select by Wald tests{other}."
        )


def _signs_by_feature(signs: Any, coding: Coding) -> dict[Feature, Any]:
    if signs is None or hasattr(signs, "items"):
        return {} if signs is None else dict(signs.items())
    if str(signs).lower() not in _SIGNS:
        raise InputError("`signs` must be '+' or '-', or give one of those for each feature that it names.")
    single = [name for at, name in enumerate(coding.features) if len(coding.effect_columns([at])) == 1]
    if not single:
        raise InputError("`signs`: every term has several coefficients, so none has one sign. Leave it out.")
    return dict.fromkeys(single, signs)


def _check_target(given: RegressionOptions) -> None:
    if given.formula is None:
        if given.target is None:
            raise InputError("Name the column to explain with `target`, or give a `formula` such as 'y ~ .'.")
    elif not isinstance(given.formula, str):
        raise InputError("`formula` must be text, such as 'y ~ a + b'.")
    elif given.features is not None:
        raise InputError("A formula names the features. Give either `formula` or `features`.")


def _pair(option: str, value: Any) -> tuple[Any, Any]:
    values = as_tuple(value)
    if len(values) not in (1, 2):
        raise InputError(f"`{option}` must be one value, or a pair (to enter, to leave), not {value!r}.")
    return values[0], values[-1]


def _levels(alpha: Any) -> tuple[float, float]:
    enter, leave = (real_number("alpha", level) for level in _pair("alpha", 0.05 if alpha is None else alpha))
    if not (0 < enter <= 1 and 0 < leave <= 1):
        raise InputError(f"`alpha` must be above 0 and at most 1, such as 0.05, not {alpha!r}.")
    return enter, leave


def names_columns(value: Any) -> bool:
    """Whether a role was given as the names of columns, rather than as a value for each row."""
    several = isinstance(value, Sequence) and len(value) <= 8 and all(isinstance(name, str) for name in value)
    return several or isinstance(value, str | int | np.integer)
