"""Opening a checkpoint for a problem, and refusing one that belongs to another.

Hashes tell whether the data, the settings, the user's code or a variable that it reads has changed. A variable that the
code is seen to change itself, such as a counter or a cache, does not count. Hashes cannot see a file, an environment
variable or a library, so a few *witnesses* are also scored again: fits that the journal holds with their features.

A fix in a new release can change scores too. That is no reason to refuse a journal: its stale work is done again.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pareback.core.arrays import pack, unpack
from pareback.core.errors import Notice, SelectionWarning, listing
from pareback.core.text import number
from pareback.core.version import __version__
from pareback.engine.checkpoint.identity import SEEDS, Hasher, is_collection
from pareback.engine.checkpoint.journal import Journal
from pareback.engine.parallel.work_queue import Job
from pareback.engine.parallel.workers import call
from pareback.engine.problem import AnyProblem, Problem
from pareback.engine.refit.fits import try_fit
from pareback.engine.resources import Resources
from pareback.results.steps import describe_failure

#: How many witnesses are scored again.
_FEW = 4
#: A new score must come this many more times to count. An unseeded accuracy may well come twice by chance.
_CONFIRMATIONS = 3
_DONE_AGAIN = (
    "The checkpoint is from another release of pareback or scikit-learn, so the work that may now score otherwise is "
    "done again."
)
_CHANGED = "is from another problem. Changed: "
_IN_A_GRID_SEARCH = " Inside a grid search or a cross-validation each fit has other data, so leave checkpoint out."


def attach(problem: AnyProblem, resources: Resources, for_check: bool = False) -> AnyProblem:
    """Open the journal of `resources` for `problem`, or refuse it. Returns the problem on the journal's folds.

    A check journals whole resamples and no single fits, so `for_check` gives the journal witnesses if it has none.
    """
    if resources.checkpoint is None:
        return problem
    resources.journal = journal = Journal(resources.checkpoint)
    resources.callback(journal.close)
    record = journal.read("problem", "identity") or {}
    recognised = _recognise(journal, record, problem) if record else None
    journal.claim()
    problem, identity = recognised or (problem, _Identity(problem))
    if record.get("release") != __version__ or not recognised:
        text = _DONE_AGAIN
        if record and not recognised:
            # Hashes cannot tell a change of release from a change of data, so this may be another problem's work.
            text += f" It may also be of other data, so all that it held is kept in {journal.copy_aside()}."
        if journal.forget(_staleness(journal, record, problem) if recognised else lambda section, key: True):
            resources.notices.append(Notice(text))
            warnings.warn(text, SelectionWarning, stacklevel=2)
        if not recognised:
            folds = None if (drawn := problem.drawn()) is None else [pack(rows, "<i8") for rows in drawn]
            record = {"parts": identity.parts, "data": {}, "reads": identity.variables, "objects": {}, "folds": folds}
        journal.write("problem", "identity", record | {"release": __version__})
    # Once early, since a run that is killed never gets to its end.
    journal.after_first_witness = partial(_note_altered, journal, identity)
    resources.callback(_note_altered, journal, identity)
    if for_check and not journal.witnesses() and (scorer := problem.subset_scorer()):
        for positions in np.arange(len(problem.features)), np.arange(0, len(problem.features), 2):
            loss = call(Job(try_fit, scorer), (0, positions, 0, 0))
            if isinstance(loss, float) and not math.isnan(loss):
                journal.add_witness(positions, 0, loss)
    return problem


class _Identity:
    """The hashes of a problem's `parts` and of the `variables` that their code reads, as they are now. See `Hasher`."""

    def __init__(
        self, problem: Problem, first_release: bool = False, may_vary: Callable[[object], bool] = is_collection
    ) -> None:
        self._again = partial(_Identity, problem, first_release, may_vary)
        hasher, parts = Hasher(first_release, may_vary), problem.identity()
        if (values := parts.pop("values", None)) is not None and not first_release:
            parts["data"] = values
        self.parts = {name: hasher.digest(part) for name, part in parts.items()}
        self._older = {name: hasher.digest(part) for name, part in problem.older_identity().items()}
        self.variables = hasher.variables

    def differing(self, stored: Mapping[str, str]) -> set[str]:
        """The parts whose stored hash is neither this release's nor an earlier one's."""
        return {name for name in _changed(stored, self.parts) if stored[name] != self._older.get(name)}

    def altered_since(self) -> set[str]:
        """The variables that have changed since these hashes were taken. A seed counts even if it is drawn from."""
        return _changed(self.variables, self._again().variables) - {SEEDS} if self.variables else set()


def _recognise(journal: Journal, record: dict[str, Any], problem: AnyProblem) -> tuple[AnyProblem, _Identity] | None:
    """Raises `InputError` unless the journal, whose identity is `record`, is this problem's. It writes nothing.

    Returns the problem on the journal's folds, and its hashes; or None if the release that wrote it scored otherwise.
    """
    # Up to release 0.2.0, an argument was a variable only if its function altered it, and a journal does not say which
    # did. So try every container, then the empty ones, then none.
    differing = set(record["parts"])
    for may_vary in (
        is_collection,
        lambda value: isinstance(value, list | dict | set) and not value,
        lambda value: False,
    ):
        identity = _Identity(problem, "objects" not in record, may_vary)
        if not (differing := min(identity.differing(record["parts"]), differing, key=len)):
            break
    else:
        if _may_differ_by_age(record, differing, problem):
            return None
        in_a_grid_search = "estimator" in identity.parts and "data" in differing
        raise journal.refusal(_CHANGED + listing(sorted(differing)), _IN_A_GRID_SEARCH if in_a_grid_search else "")
    if record["folds"] is not None:
        problem = problem.with_drawn([unpack(rows, "<i8").astype(np.intp) for rows in record["folds"]])
    changed = _changed(record["data"] | record["reads"], identity.variables) - _known_altered(journal)
    other_score = _score_again(journal, problem)
    if changed and (changed := changed - identity.altered_since()):
        raise journal.refusal(_CHANGED + listing(sorted(changed)))
    # No release changes what a user's function returns.
    if other_score and (record.get("release") == __version__ or problem.n_rows is None):
        raise journal.refusal(_CHANGED + other_score)
    return None if other_score else (problem, identity)


def _may_differ_by_age(record: dict[str, Any], differing: set[str], problem: Problem) -> bool:
    """Whether a newer default or library could explain why these parts of a journal's identity have changed."""
    if differing <= problem.made_by_libraries():
        return True
    if "release" in record:
        return False
    # Many defaults for a table changed after release 0.1.0. Each shows in the settings, and some change the data too.
    if "objects" not in record and problem.n_rows is not None and "settings" in differing:
        return True
    return differing <= problem.newer_defaults


def _staleness(journal: Journal, record: dict[str, Any], problem: Problem) -> Callable[[str, str], bool]:
    """A test of an entry's section and key, for another release's journal: whether its value might now be another."""
    if problem.n_rows is None:
        return lambda section, key: False
    # Scans, subtrees and the repeats of a check cannot be scored again one by one, so they need other grounds.
    vouched = problem.scores_as_in(record.get("release"), bool(journal.witnesses()))

    def is_stale(section: str, key: str) -> bool:
        # No witness is a failure, an estimate that was lost as NaN, or the empty set, whose keys are just its parts.
        if section in ("fits", "estimates"):
            is_lost = section == "estimates" and np.isnan(journal.read(section, key)[2] or 0).any()
            return bool(is_lost) or int(key.split()[0], 16) < 2**32
        return section == "failures" or not (vouched or section in ("problem", "altered"))

    return is_stale


def _changed(before: Mapping[str, str], now: Mapping[str, str]) -> set[str]:
    """What only `now` has is a later release's addition, or the function's own output."""
    return {name for name, value in before.items() if now.get(name) != value}


def _known_altered(journal: Journal) -> set[str]:
    return {name for name, _ in journal.entries("altered")}


def _note_altered(journal: Journal, identity: _Identity) -> None:
    """The variables that change during a run are the code's own, and may differ when the next run begins."""
    for name in identity.altered_since() - _known_altered(journal):
        journal.write("altered", name, None)


def _score_again(journal: Journal, problem: Problem) -> str | None:
    """Score a few witnesses, from the smallest subset to the largest. Says how one differs, if it does.

    A function that gives another score at each call cannot be checked, and its journal is taken on trust.
    """
    witnesses = sorted(journal.witnesses(), key=lambda witness: len(witness[0]))
    if not witnesses or (scorer := problem.subset_scorer()) is None:
        return None
    if len(of_each_size := {len(witness[0]): witness for witness in witnesses}) >= _FEW:
        witnesses = list(of_each_size.values())
    job, criterion = Job(try_fit, scorer), problem.criterion
    # A model that is fitted in single precision rounds otherwise on another processor, in about the seventh digit.
    tolerance = 1e-9 if problem.n_rows is None else 1e-5

    def agree(first: float, second: float | Exception) -> bool:
        if isinstance(second, Exception):
            return False
        return math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance * criterion.scale)

    for at in np.unique(np.linspace(0, len(witnesses) - 1, _FEW).round().astype(int)):
        positions, part, then = witnesses[at]
        now = call(job, request := (0, np.array(positions, dtype=np.intp), part, 0))
        if agree(then, now) or isinstance(now, MemoryError):
            continue
        has_score = not isinstance(now, Exception) and not math.isnan(now)
        if has_score and not all(agree(now, call(job, request)) for _ in range(_CONFIRMATIONS)):
            return None
        subset = listing((problem.features[position] for position in positions), 4)
        found = describe_failure(now) if isinstance(now, Exception) else number(criterion.sign * now, 10)
        return f"the score of {{{subset}}}, from {number(criterion.sign * then, 10)} to {found}"
    return None
