"""The one gate between a search and its states: legality, rules, stopping, the budget, the trace and the callback."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pareback.core.arrays import BoolArray, IntArray, pack, unpack
from pareback.core.errors import InputError
from pareback.core.protocol import (
    BEST,
    DROP,
    EVERY,
    RELATIVE_TOLERANCE,
    Direction,
    Evaluator,
    Need,
    Scan,
    State,
    Status,
    first_lowest,
)
from pareback.core.provenance import fingerprint
from pareback.core.trace import Move, Node, ScanRecord, Trace
from pareback.engine.budget import Budget, Stop, StoppingRule
from pareback.engine.context import Context, Refitting
from pareback.engine.failures import as_text, from_text
from pareback.engine.parallel.workers import Workers
from pareback.engine.plan import Plan
from pareback.engine.problem import Problem
from pareback.engine.refit.evaluator import RefitEvaluator
from pareback.engine.resources import Resources
from pareback.results.result import StopReason
from pareback.results.steps import PendingScores, Step

#: A quicker scan, in seconds, is made again on resuming. Writing it would be a noticeable share of its cost.
WORTH_WRITING = 0.01
#: The arrays of a scan that a journal holds, and their types there.
_ARRAYS = {"loss": "<f8", "status": "i1", "log_p": "<f8"}


class Search(ABC):
    """A way to walk among subsets. An instance holds settings only."""

    name: ClassVar[str]
    #: Whether it can walk by p-values, which belong to moves and so cannot compare two subsets.
    takes_tests: ClassVar[bool] = False
    #: Whether it makes about as many scans at each size on its way, so that its progress can be estimated.
    steady: ClassVar[bool] = False
    #: Whether it spares fits by estimating moves, so that scoring every drop from its answer would cost too much.
    approximate: ClassVar[bool] = False

    def resolve(self, run: Run) -> Search:
        """The search to run. Raises `InputError` if it cannot follow this plan."""
        return self

    @abstractmethod
    def walk(self, run: Run) -> StopReason:
        """Move among the subsets through `run`, and say why the walk ended. The answer is chosen from the trace."""

    def refuse(self, run: Run, options: tuple[str, ...], because: str) -> None:
        """Raise `InputError` if any of these options is set."""
        for option in options:
            if (value := getattr(run.options, option)) is not None and value is not False:
                raise InputError(f"The {self.name} search {because}, so `{option}` does not apply. Leave it out.")

    def refuse_last(self, run: Run) -> None:
        """For a search that follows no single path: raise `InputError` if the user chose its last subset."""
        if run.plan.choice.rule == "last" and run.plan.choice.criterion.alpha is None:
            raise InputError(f"The {self.name} search follows no single path, so choose='last' does not apply.")


@dataclass(slots=True)
class Cursor:
    """Where a search stands: the model on a subset, and that subset's record in the trace."""

    state: State
    node: Node


class Run:
    """One search of one problem. With no `resources`, it works in this process and keeps no journal."""

    def __init__(self, problem: Problem, plan: Plan, resources: Resources | None = None) -> None:
        self.problem, self.plan, self.options = problem, plan, plan.options
        self.space, self.criterion = plan.space, problem.criterion
        self.budget = Budget(plan.options)
        self.journal = resources.journal if resources else None
        refitting = Refitting(self.options.lazy, resources.workers if resources else Workers(1), self.journal)
        self.context = Context(tick=self.budget.tick, scale=self.criterion.scale, refitting=refitting)
        self.rules = problem.rules(self.space.units)
        self.trace = Trace(self.criterion.scale)
        #: Set by a search that can prove its subsets the best.
        self.proven: bool | None = None
        #: Set by a search that proved only its answer: finds the best subset of another size.
        self.prove: Callable[[int], Node] | None = None
        #: Every scan in which a candidate failed.
        self.failures: list[ScanRecord] = []
        #: Why the first subset that a search began at has no score, if it has none.
        self.start_failure: Exception | None = None
        #: Set by a search that makes no steps: its best node so far of each size, and the most subsets it may score.
        self.sweep: tuple[Mapping[int, Node], int] | None = None
        #: Set by such a search while it holds leaders of its own: gives their least loss, and the share that is done.
        self.standing: Callable[[], tuple[float, float]] | None = None
        self._begun: list[Cursor] = []
        self._key_scale = 1.0 if self.criterion.alpha else self.criterion.scale

    @cached_property
    def evaluator(self) -> Evaluator:
        """The problem's fastest, unless the search sets another before it begins."""
        return self.problem.evaluator(self.space.units, self.context)

    @property
    def is_generic(self) -> bool:
        """Whether each subset is scored from scratch. A journal then holds the single fits, and needs nothing else."""
        return isinstance(self.evaluator, RefitEvaluator)

    def stopping_rule(self, plain: bool = False) -> StoppingRule:
        """A fresh rule. A `plain` search, which never looks ahead, stops at once where the criterion says so."""
        return StoppingRule(self.plan, self.criterion, self.trace.nodes, plain)

    def begin(self, mask: BoolArray) -> Cursor:
        """Stand on any subset, starting a new branch of the trace."""
        if self.rules and self.rules.guards_drops and (mask != self.plan.origin(DROP)).any():
            raise self.rules.refusal_to_add()
        first = not self.trace.nodes
        if not first:
            self.budget.spend(1)
        state = self.evaluator.start(mask)
        if first:
            self.start_failure = state.failure
            self.budget.spent += 1
        node = self.node_for(state, mask.copy(), int(np.count_nonzero(mask)))
        self.trace.record(node)
        self._begun.append(cursor := Cursor(state, node))
        return cursor

    def state_at(self, node: Node) -> State | None:
        """The state of a cursor from `begin` that now stands on `node`, if there is one. It may spare a fit."""
        return next((cursor.state for cursor in self._begun if cursor.node is node), None)

    def return_to(self, node: Node) -> Cursor:
        """Stand again on a subset of the trace."""
        return Cursor(self.evaluator.start(node.mask), node)

    def price(self, cursor: Cursor, direction: Direction, units: IntArray, need: Need = BEST) -> ScanRecord:
        """Scan `units`, which must be legal, and charge the budget."""
        self.budget.spend(len(units))
        if direction is DROP and cursor.node.size == 1 and not self.evaluator.scores_empty:
            return ScanRecord(direction, units, Scan(np.array([math.nan]), np.array([Status.BARRED], np.int8)))
        # A rule may veto the leader, so nothing may be pruned against it.
        request = direction, units, EVERY if self.rules else need
        scan = self._journaled_scan(cursor, *request) if self.journal else cursor.state.scan(*request)
        scan_record, keys = ScanRecord(direction, units, scan), scan.loss if scan.log_p is None else scan.log_p
        if math.isnan(keys[keys.argmin()]) and scan_record.failed().size:
            self.failures.append(scan_record)
        return scan_record

    def moves(
        self, cursor: Cursor, direction: Direction, units: IntArray | None = None, need: Need = BEST
    ) -> Iterator[Move]:
        """The move that a rule demands, or else the moves of `units` (by default, all that are legal), best first.

        Only the first `need.top` are sure to come, and only those within `need.ceiling`.
        """
        state, node = cursor.state, cursor.node
        if units is None:
            units = self.space.legal(node.mask, direction)
        if not len(units):
            return
        scan_record = self.price(cursor, direction, units, need)
        node.scans.append(scan_record)
        if direction is DROP and not node.admissible and (demand := self._demand(state, node.mask, units)):
            yield _move_at(scan_record, int(units.searchsorted(demand[0])), demand[1], forced=True)
            return
        keys, passed_over = scan_record.ranking(), None
        while (position := first_lowest(keys, self._key_scale)) is not None:
            move = _move_at(scan_record, position, passed_over)
            if veto := self.rules and self.rules.veto(state, node.mask, direction, move.unit):
                scan_record.vetoes = (scan_record.vetoes or {}) | {move.unit: veto}
                passed_over = passed_over or f"in place of {self.space.units.names[move.unit]} ({veto})"
            else:
                yield move
            keys = keys.copy()
            keys[position] = math.nan

    def best_move(
        self, cursor: Cursor, direction: Direction, units: IntArray | None = None, need: Need = BEST
    ) -> Move | None:
        """The first of `moves`, or None if no move can be made."""
        return next(self.moves(cursor, direction, units, need), None)

    def take(self, cursor: Cursor, move: Move) -> None:
        """Make a move, record it, and show it to the callback."""
        cursor.node = self._advance(cursor.state, cursor.node, move)
        self.record(cursor.node)

    def peek(self, cursor: Cursor, move: Move) -> Cursor:
        """A new cursor, one move on. The trace knows nothing of it until its node is passed to `record`."""
        state = cursor.state.fork()
        return Cursor(state, self._advance(state, cursor.node, move))

    def jump(self, node: Node, move: Move) -> Cursor:
        """Like `peek`, for a move of any number of units. Its subset is scored afresh, which sets the move's loss."""
        state = self.evaluator.start(mask := node.mask_after(move))
        move.loss = state.loss
        return Cursor(state, self.node_for(state, mask, int(np.count_nonzero(mask)), node, move))

    def record(self, node: Node, as_answer: bool = True) -> None:
        """Show the callback the move to a node, and enter the node in the trace if it may serve `as_answer`."""
        if as_answer:
            self.trace.record(node)
        if self.options.callback is not None and node.move is not None:
            self.announce(self.step(node, node.move))

    def announce(self, step: Step) -> None:
        """Show a step to the callback. Only True stops the search: a callback that logs may return a count."""
        callback = self.options.callback
        answer = callback and callback(step)
        if answer is True or answer is np.True_:
            raise Stop(StopReason.CALLBACK)

    def dead_end(self, cursor: Cursor, direction: Direction) -> StopReason:
        """Why `best_move` just found nothing. Many scores are undefined for no features, so that is no failure."""
        node = cursor.node
        failed = any(scan.direction is direction and not scan.vetoes and scan.failed().size for scan in node.scans)
        emptying = node.size == 1 and direction is DROP and not math.isnan(node.loss)
        return StopReason.FAILED if failed and not emptying else StopReason.NO_MOVES

    def score(self, node: Node) -> float:
        """Its loss in the sign that the user knows."""
        return self.criterion.sign * node.loss + 0.0  # no negative zero

    def survey(self, scan_record: ScanRecord) -> PendingScores:
        """The scan as users see it. Naming its candidates costs more than the scan did, so that waits for a reader."""
        return PendingScores(scan_record, self.space.units.names, self.criterion.sign, self.criterion.scale)

    def step(self, node: Node, move: Move) -> Step:
        """The move that led to `node`, as users see it."""
        log_p = move.log_p
        return Step(
            "drop" if move.scan_record.direction is DROP else "add",
            self.space.units.names[move.unit],
            self.score(node),
            node.size,
            None if log_p is None else math.exp(log_p),
            move.reason,
            self.survey(move.scan_record),
            tuple(self.space.units.names[unit] for unit in (move.unit, *move.others)),
        )

    def node_for(
        self, state: State, mask: BoolArray, size: int, parent: Node | None = None, move: Move | None = None
    ) -> Node:
        """The record of the subset that `state` stands on, with whether it could be the answer."""
        chooser = self.plan.choice.criterion
        admissible = self.space.affordable(mask) and not (
            self.rules and self._demand(state, mask, self.space.movable(mask, DROP).nonzero()[0])
        )
        choice_loss = state.loss if chooser.name == self.criterion.name else state.loss_by(chooser.name)
        return Node(mask, size, float(state.loss), state.standard_error(), choice_loss, admissible, parent, move)

    def _journaled_scan(self, cursor: Cursor, direction: Direction, units: IntArray, need: Need) -> Scan:
        """Read a scan from the journal, or make it and write it if it was slow. States are rebuilt by their moves."""
        journal, notices, grouping = self.journal, self.context.notices, self.space.units.of_feature
        if journal is None or self.is_generic:
            return cursor.state.scan(direction, units, need)
        key = fingerprint(grouping, cursor.node.mask, direction.value, units, need.top, math.isfinite(need.ceiling))
        entry = journal.read("scans", key)
        # A state that skipped its scans may reach the same loss, and so the same ceiling, with other rounding.
        if entry and math.isclose(entry["ceiling"], need.ceiling, rel_tol=RELATIVE_TOLERANCE):
            for text, serious in entry["notices"]:
                self.context.notify(text, serious)
            arrays = {name: unpack(entry[name], dtype) for name, dtype in _ARRAYS.items() if name in entry}
            return Scan(**arrays, errors={at: from_text(*text) for at, text in entry["errors"]})
        started, earlier = time.perf_counter(), len(notices)
        scan = cursor.state.scan(direction, units, need)
        short_of_memory = any(isinstance(error, MemoryError) for error in (scan.errors or {}).values())
        if time.perf_counter() - started >= WORTH_WRITING and not short_of_memory:
            journal.write("scans", key, _encode(scan) | {"ceiling": float(need.ceiling), "notices": notices[earlier:]})
        return scan

    def _advance(self, state: State, parent: Node, move: Move) -> Node:
        direction = move.scan_record.direction
        state.apply(direction, move.unit)
        return self.node_for(state, parent.mask_after(move), parent.size_after(direction), parent, move)

    def _demand(self, state: State, mask: BoolArray, droppable: IntArray) -> tuple[int, str] | None:
        """The most urgent drop that the rules both demand and allow."""
        if self.rules:
            for unit, reason in self.rules.violations(state, mask):
                if unit in droppable and not self.rules.veto(state, mask, DROP, unit):
                    return unit, reason
        return None


def _encode(scan: Scan) -> dict[str, object]:
    arrays = {name: pack(array, dtype) for name, dtype in _ARRAYS.items() if (array := getattr(scan, name)) is not None}
    return arrays | {"errors": [[int(at), as_text(error)] for at, error in (scan.errors or {}).items()]}


def _move_at(scan_record: ScanRecord, position: int, reason: str | None = None, forced: bool = False) -> Move:
    return Move(
        scan_record, position, int(scan_record.units[position]), float(scan_record.scan.loss[position]), reason, forced
    )
