"""The problem that an average searches: the result's own, by an information criterion, if it has a likelihood."""

from dataclasses import replace
from typing import Any

from pareback.core.errors import InputError, one_of, real_number
from pareback.engine.problem import Problem
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.criteria import INFORMATION_CRITERIA, criterion_named
from pareback.objectives.regression.design import Design


def pose(problem: Problem, within: float, criterion: str | None, choose: str | None) -> RegressionBase:
    """Raises `InputError` if there can be no average. `choose` is that of the search."""
    real_number("within", within, 0.0)
    if not isinstance(problem, RegressionBase):
        raise InputError(
            "Only a Regression has a likelihood to weigh models by. For other objectives, see `stability`."
        )
    if problem.conditions.change_in_estimate is not None:
        raise InputError(
            "`change_in_estimate` is a rule about drops, so it cannot say which models to average. Leave it out, and "
            "`keep` the confounders."
        )
    changes: dict[str, Any] = {"test": None, "obstacle": None}
    if design := problem.rows():
        _check_likelihood(design)
        if design.random:  # REML fits with different fixed terms do not compare.
            changes["design"] = replace(design, random=replace(design.random, restricted=False))
    if criterion is None:
        criterion = _default_criterion(problem, str(choose).lower())
    name = one_of("criterion to average by", str(criterion).lower(), INFORMATION_CRITERIA)
    return replace(problem, criterion=criterion_named(name, problem.counts()[0]), **changes)


def _check_likelihood(design: Design) -> None:
    if design.imputations > 1:
        cause = "Each imputation has a likelihood of its own, and no rule pools those"
        remedy = "Use `stability` to see the rival models."
    elif design.is_survey:
        cause, remedy = "A survey's rows have no likelihood", "Use `stability` to see the rival models."
    elif design.is_design_based:
        cause = "Rows that belong together in groups have no likelihood here"
        remedy = "Give the grouping as `random` for a mixed model, or groups=False if the rows are independent."
    else:
        return
    raise InputError(f"{cause}, so models cannot be weighed for an average. {remedy}")


def _default_criterion(problem: RegressionBase, choose: str) -> str:
    """The information criterion that chose the answer, or else that the search went by, or else AIC."""
    for name in (choose, problem.criterion.name):
        if name in INFORMATION_CRITERIA:
            return name
    design = problem.rows()
    if design and (design.is_robust or (problem._by_f and not design.family.dispersed)):
        raise InputError(
            "This search's tests allow for overdispersion or for the weights, and an average by the plain likelihood "
            "would not, so it would favour large models. To have one all the same, give criterion='aic'."
        )
    return "aic"
