"""Turning a finished or stopped run into a `Result`."""

import math
from dataclasses import fields
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from pareback.core.arrays import BoolArray, Feature
from pareback.core.errors import InputError, counted
from pareback.core.protocol import DROP, EVERY, Status
from pareback.core.trace import Node, ScanRecord
from pareback.core.units import Units
from pareback.engine.changes import changes_from
from pareback.engine.plan import Options
from pareback.engine.run import Run, Search
from pareback.results.result import Deferred, Result, StopReason
from pareback.results.steps import LEADING, MANY, CandidateScores, Subset, describe_failure

_CUT_SHORT = {
    StopReason.MAX_EVALUATIONS: "`max_evaluations` did not cover its next step",
    StopReason.MAX_SECONDS: "`max_seconds` ran out",
    StopReason.CALLBACK: "the callback stopped it",
    StopReason.INTERRUPTED: "it was interrupted",
    StopReason.FAILED: "every remaining candidate failed",
}
#: A subset with at most this share of the answer's features is worth a mention, if it is about as good.
_MUCH_SMALLER = 0.75


def conclude(run: Run, search: Search, reason: StopReason) -> Result:
    """Choose the answer, fit its model, and gather all that a reader should know. Costly parts wait for one."""
    problem, units, context = run.problem, run.space.units, run.context
    chosen = choose(run, reason)
    _report_trouble(run, reason)
    _point_to_smaller(run, chosen)
    path = run.trace.path_through(chosen)
    start = path[0] if run.proven is None else run.trace.nodes[0]  # a search that proves its subsets has no path
    settings = {"method": search.name, **vars(search), **_plain_options(run.options)}
    # A function is never called after its search.
    rescores = reason.is_natural and problem.n_rows is not None and not (search.approximate or run.options.lazy)
    scans = _scans_from(run, chosen)
    model = problem.fit(positions := units.positions(chosen.mask), context)
    return Result(
        selected=units.features_in(chosen.mask),
        score=run.score(chosen),
        start=units.features_in(start.mask),
        start_score=run.score(start),
        steps=tuple(run.step(node, node.move) for node in path if node.move),
        chosen_step=path.index(chosen),
        declined=tuple(run.survey(scan_record).build() for scan_record in scans),
        subsets={size: _subset(run, node) for size, node in sorted(run.trace.best.items()) if node.admissible},
        stop_reason=reason,
        proven=run.proven,
        n_evaluations=run.budget.spent,
        n_rows=problem.n_rows,
        evaluator=run.evaluator.name,
        refitted=problem.n_rows is not None and (search.approximate or run.is_generic),
        approximate=search.approximate or (run.is_generic and bool(run.options.lazy)),
        method=search.name,
        criterion=problem.criterion.name,
        maximize=problem.criterion.maximize,
        features=units.features,
        groups=_groups(units),
        kept=units.features_in(run.space.kept),
        hierarchy=tuple((units.features[above], units.features[below]) for above, below in problem.hierarchy),
        notices=(*problem.notices, *context.notices),
        data=problem.data,
        settings={"objective": problem.settings, "search": settings},
        _model=model,
        _input=problem.model_input(positions),
        _find_changes=partial(changes_from, run, chosen, rescores),
        _prove=(prove := run.prove) and (lambda size: _subset(run, prove(size))),
        _drops=Deferred(partial(_drops_from, run, chosen, scans, rescores)),
    )


def choose(run: Run, reason: StopReason) -> Node:
    """The answer. Raises the cause if there is none."""
    nodes, plan = run.trace.nodes, run.plan
    eligible = [node for node in nodes if plan.eligible(node)]
    if reason is StopReason.FAILED and (not eligible or all(node.move is None for node in nodes)):
        raise _first_cause(run)
    if run.criterion.alpha and run.options.patience and run.options.choose is None:
        # Moves that failed their test were made in the hope of one that would pass.
        helps = run.stopping_rule().helps
        while len(eligible) > 1 and (move := eligible[-1].move) and not (move.forced or helps(move)):
            eligible.pop()
    if eligible:
        return plan.choice.pick(eligible)
    if reason.is_natural:
        if run.failures or all(math.isnan(node.loss) for node in nodes):
            raise _first_cause(run)
        raise _nothing_allowed(run)
    run.context.notify(
        "No subset met so far satisfies `size` and the constraints. The answer is the last one met.", True
    )
    return nodes[-1]


def _nothing_allowed(run: Run) -> InputError:
    plan = run.plan
    limits = {"size": plan.sized, "max_cost": plan.space.costs is not None}
    limits |= dict.fromkeys(run.rules.options if run.rules else (), True)
    given = " and ".join(f"`{name}`" for name, is_set in limits.items() if is_set) or "the constraints"
    return InputError(
        f"The search ended at {counted(run.trace.nodes[-1].size, 'feature')} with no legal move left, and met no "
        f"subset that satisfies {given}. Loosen a limit, or try another `method`."
    )


def _scans_from(run: Run, chosen: Node) -> list[ScanRecord]:
    """The widest scan in each direction from the answer, on any visit to it."""
    visits = [node for node in run.trace.nodes if node.size == chosen.size and (node.mask == chosen.mask).all()]
    scans = sorted((scan for node in visits for scan in node.scans), key=lambda scan: len(scan.units))
    return list({scan.direction: scan for scan in scans}.values())


def _drops_from(run: Run, chosen: Node, scans: list[ScanRecord], rescores: bool) -> CandidateScores | None:
    """Every drop from the answer. The search needed the best alone, and bounds would rank the others wrongly."""
    units = run.space.movable(chosen.mask, DROP).nonzero()[0]
    record = next((each for each in scans if each.direction is DROP), None)
    whole = record and len(record.units) == len(units) and not np.any(record.scan.status == Status.BOUND)
    if rescores and len(units) and not whole and not run.problem.has_changed():
        scan = run.evaluator.start(chosen.mask).scan(DROP, units, EVERY)
        record = ScanRecord(DROP, units, scan, record.vetoes if record else None)
    return run.survey(record).build(most=len(run.space)) if record else None


def _first_cause(run: Run) -> Exception:
    causes = [scan_record.cause(at) for scan_record in run.failures for at in scan_record.failed().tolist()]
    cause = next((cause for cause in (*causes, run.start_failure) if cause is not None), None)
    if cause is None:
        return InputError("Every candidate scored NaN, so none can be chosen. Check the objective and its data.")
    cause.add_note("Every candidate failed. This is the first cause.")
    return cause


def _report_trouble(run: Run, reason: StopReason) -> None:
    """Add notices for an unfinished search, a starting set with no score, and candidates that failed."""
    if not reason.is_natural:
        unproven = " Its subsets are not proven the best." if run.proven is False else ""
        run.context.notify(f"The search is unfinished: {_CUT_SHORT[reason]}.{unproven}", reason is StopReason.FAILED)
    first = run.trace.nodes[0]
    if math.isnan(first.loss):
        run.context.notify(f"The starting set has no score ({describe_failure(run.start_failure)}).", first.size > 0)
    if run.failures:
        scan_record = run.failures[0]
        position = int(scan_record.failed()[0])
        run.context.notify(
            f"{counted(sum(len(each.failed()) for each in run.failures), 'candidate')} failed and could not win. "
            f"The first was to {scan_record.direction} {run.space.units.names[scan_record.units[position]]} "
            f"({describe_failure(scan_record.cause(position))}).",
            serious=True,
        )


def _point_to_smaller(run: Run, chosen: Node) -> None:
    """Mention a much smaller subset that the one-standard-error rule would take, unless the user chose a rule."""
    choice = run.plan.choice
    if run.options.choose is None and choice.criterion.has_folds and choice.rule == "best":
        eligible = list(filter(run.plan.eligible, run.trace.nodes))
        size = choice._replace(rule="1se").pick(eligible or [chosen]).size
        if size <= min(_MUCH_SMALLER * chosen.size, chosen.size - 2):
            run.context.notify(
                f"A subset of {counted(size, 'feature')} is within one standard error of this one of {chosen.size}. "
                "choose='1se' takes it."
            )


def _subset(run: Run, node: Node) -> Subset:
    error = None if math.isnan(node.standard_error) else node.standard_error
    return Subset(run.space.units, node.mask, run.score(node), error, partial(_ties, run, node))


def _ties(run: Run, node: Node) -> list[BoolArray]:
    # Only a fit could tell whether another subset obeys the rules.
    others = (mask for mask in run.trace.tied_with(node) if run.space.affordable(mask) and (mask != node.mask).any())
    return [] if run.rules else list({mask.tobytes(): mask for mask in islice(others, MANY)}.values())[:LEADING]


def _groups(units: Units) -> dict[Feature, tuple[Feature, ...]]:
    """The members of each unit that is not simply a feature."""
    if units.names is units.features:
        return {}
    members: dict[Feature, tuple[Feature, ...]] = {}
    for feature, unit in zip(units.features, units.of_feature.tolist(), strict=True):
        members[units.names[unit]] = (*members.get(units.names[unit], ()), feature)
    return {name: group for name, group in members.items() if group != (name,)}


def _plain_options(options: Options) -> dict[str, Any]:
    """The options that shape the answer and were set, as JSON values."""
    given = {each.name: (getattr(options, each.name), each.default) for each in fields(options)}
    for name in ("n_jobs", "checkpoint", "progress", "callback"):
        del given[name]
    return {name: plain_value(value) for name, (value, default) in given.items() if value is not default}


def plain_value(value: Any) -> Any:
    """An option's value as JSON values."""
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "items"):
        return {str(key): plain_value(item) for key, item in value.items()}
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return value
    return [plain_value(item) for item in (sorted(value, key=str) if isinstance(value, set | frozenset) else value)]
