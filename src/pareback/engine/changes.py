"""What moving each unit into or out of the answer would change, for `Result.ranking`."""

import math
from contextlib import suppress

import numpy as np

from pareback.core.arrays import BoolArray, IntArray
from pareback.core.errors import InputError
from pareback.core.protocol import ADD, DROP, EVERY, Evaluator, Scan, Status
from pareback.core.trace import Node
from pareback.engine.context import Context
from pareback.engine.run import Run
from pareback.results.ranking import Basis, Change, Changes
from pareback.results.steps import MANY

#: Subsets are refitted unasked only if they are few, or at most this share of those that the search considered.
_FEW, _AFFORDABLE = 20, 1 / 3
_BASES: dict[int, Basis] = {
    Status.EXACT: "exact",
    Status.BOUND: "bound",
    Status.ESTIMATE: "estimate",
    Status.STALE: "unknown",
}


def changes_from(run: Run, chosen: Node, rescores: bool, refit: bool) -> Changes:
    """The changes that the search saw. If it `rescores`, the cheap ones are filled in; with `refit`, all are."""
    problem, units = run.problem, run.space.units
    if refit and problem.n_rows is None:
        raise InputError("A function is never called after its search, so `refit` does not apply. Leave it out.")
    if refit and problem.has_changed():
        raise InputError("X has changed since this result was made. Select again.")
    table = _ChangeTable(run, chosen)
    wanted = table.movable() if refit else table.worth_scoring()
    if refit or (rescores and (wanted.any() or run.criterion.alpha) and not problem.has_changed()):
        # The evaluator of an approximate search would skip candidates, or estimate them.
        evaluator = run.evaluator if rescores else problem.evaluator(units, Context(scale=run.criterion.scale))
        table.score(evaluator, wanted & (table.status != Status.EXACT))
        if run.criterion.alpha:
            table.fit_one_by_one(evaluator, refit)
        with suppress(InputError):  # A model with no residual degrees of freedom has no tests.
            if (untested := wanted & np.isnan(table.log_p)).any() and (tester := problem.tester(units)):
                table.test(tester, untested)
    return table.by_name()


class _ChangeTable:
    """For each unit: how much its move would raise the answer's loss, the `Status` of that, and its log p-value."""

    def __init__(self, run: Run, chosen: Node) -> None:
        self._run, self._chosen, count = run, chosen, len(run.space)
        self.rise, self.log_p = np.full((2, count), np.nan)
        self.status = np.full(count, Status.STALE, np.int8)
        self._prunes = False
        # What a move was worth at an earlier subset, the latest that priced it, is an estimate of what it is worth now.
        path = run.trace.path_through(chosen)
        for node in path[: path.index(chosen)]:
            for record in node.scans:
                status = _status(record.scan)
                self._prunes |= bool((status == Status.BOUND).any())
                rise = record.scan.loss - node.loss
                known = np.isin(status, (Status.EXACT, Status.ESTIMATE)) & ~np.isnan(rise)
                at = record.units[known]
                self.rise[at] = np.where(node.mask[at] == chosen.mask[at], rise[known], -rise[known])
                self.status[at] = Status.ESTIMATE
        for node in run.trace.nodes:
            if abs(node.size - chosen.size) <= 1 and len(moved := np.flatnonzero(node.mask != chosen.mask)) <= 1:
                self._enter(moved, Scan(np.full(len(moved), node.loss)))
                for record in () if len(moved) else node.scans:
                    self._enter(record.units, record.scan)

    def movable(self) -> BoolArray:
        """The units whose move leaves every interaction with its parts. `keep` and `max_cost` do not hide a score."""
        mask, (above, below) = self._chosen.mask, self._run.space.requires.T
        movable = np.ones(len(mask), dtype=bool)
        movable[below[mask[above]]] = movable[above[~mask[below]]] = False
        return movable

    def worth_scoring(self) -> BoolArray:
        """The moves to score unasked. `Result.drops` and the model's tests cover single features that could leave."""
        space, mask = self._run.space, self._chosen.mask
        is_group = np.bincount(space.units.of_feature, minlength=len(mask)) > 1
        wanted: BoolArray = self.movable() & (~mask | space.kept | is_group)
        if self._run.is_generic:
            wanted &= self.status != Status.EXACT
            return wanted if wanted.sum() <= max(_FEW, _AFFORDABLE * self._run.budget.spent) else np.zeros_like(wanted)
        if self._prunes or (self.status == Status.BOUND).any():
            # Bounds made the search quick, and scoring very many adds without them could take longer than it did.
            adds = np.flatnonzero(wanted & ~mask)
            wanted[adds[self.rise[adds].argsort(kind="stable")[MANY:]]] = False
        return wanted

    def score(self, evaluator: Evaluator, wanted: BoolArray) -> None:
        for units, scan in self._scans(evaluator, wanted):
            self._enter(units, scan)

    def fit_one_by_one(self, evaluator: Evaluator, refit: bool) -> None:
        """Score the moves that still have no exact score, since a Wald or a score test fits no model after the move."""
        mask, lacking = self._chosen.mask, self.movable() & (self.status != Status.EXACT)
        if not refit and (lacking & ~mask).sum() > _FEW:
            lacking &= mask
        if len(units := np.flatnonzero(lacking)):
            state = evaluator.start(mask)
            losses = [state.after(DROP if mask[unit] else ADD, unit).loss for unit in units.tolist()]
            self._enter(units, Scan(np.array(losses)))

    def test(self, tester: Evaluator, wanted: BoolArray) -> None:
        for units, scan in self._scans(tester, wanted):
            self._enter_tests(units, scan)

    def by_name(self) -> Changes:
        scores, names = self._run.criterion.sign * self.rise + 0.0, self._run.space.units.names
        rows = zip(names, scores.tolist(), self.status.tolist(), np.exp(self.log_p).tolist(), strict=True)
        return {
            name: Change(score, _BASES[status], pvalue)
            for name, score, status, pvalue in rows
            if status != Status.STALE or not math.isnan(pvalue)
        }

    def _scans(self, evaluator: Evaluator, wanted: BoolArray) -> list[tuple[IntArray, Scan]]:
        if not wanted.any():
            return []
        state = evaluator.start(mask := self._chosen.mask)
        sides = (DROP, np.flatnonzero(wanted & mask)), (ADD, np.flatnonzero(wanted & ~mask))
        scans = []
        for direction, units in sides:
            with suppress(InputError):  # The search never tested a kept term, which may have no robust test.
                scans += [(units, state.scan(direction, units, EVERY))] if len(units) else []
        return scans

    def _enter(self, units: IntArray, scan: Scan) -> None:
        """Take in a scan from the answer. Nothing replaces an exact score."""
        status, rise = _status(scan), scan.loss - self._chosen.loss
        new = (status != Status.STALE) & ~np.isnan(rise) & (self.status[units] != Status.EXACT)
        self.rise[units[new]], self.status[units[new]] = rise[new], status[new]
        self._enter_tests(units, scan)

    def _enter_tests(self, units: IntArray, scan: Scan) -> None:
        if scan.log_p is not None:
            exact = _status(scan) == Status.EXACT
            self.log_p[units[exact]] = scan.log_p[exact]


def _status(scan: Scan) -> np.typing.NDArray[np.int8]:
    return np.zeros(len(scan.loss), np.int8) if scan.status is None else scan.status
