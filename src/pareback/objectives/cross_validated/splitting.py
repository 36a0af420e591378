"""Reading `cv`, and drawing its folds."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import model_selection

from pareback.core.arrays import IntArray
from pareback.core.errors import InputError, counted
from pareback.engine.observations import parts_a_group
from pareback.objectives.cross_validated.folds import Folds, seeded_splitter
from pareback.objectives.cross_validated.global_seed import GlobalSeed
from pareback.objectives.cross_validated.rows import Rows, coded

#: scikit-learn's splitters that keep apart nothing but groups.
_UNDERSTOOD = """
    KFold StratifiedKFold RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedShuffleSplit LeaveOneOut
    LeavePOut GroupKFold StratifiedGroupKFold GroupShuffleSplit LeaveOneGroupOut LeavePGroupsOut
"""


def splitter_for(count: int, stratified: bool, grouped: bool, timed: bool = False, seed: int | None = None) -> Any:
    """The splitter that a number of folds stands for. It shuffles only if it has a `seed`."""
    if timed:
        return TimeFolds(count)
    kind = getattr(model_selection, "Stratified" * stratified + "Group" * grouped + "KFold")
    return kind(count, shuffle=seed is not None, random_state=seed)


def read_cv(cv: Any, rows: Rows) -> Any:
    """The user's splitter, or `Folds` if `cv` lists them itself."""
    if isinstance(cv, model_selection.PredefinedSplit):
        if len(cv.test_fold) != len(rows):
            raise InputError(f"cv places {len(cv.test_fold):,} rows, but X has {len(rows):,}.")
        return Folds.of(len(rows), cv.split())
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f"`cv` must be a count of folds, a splitter such as KFold(5), or a list of folds; not {cv!r}.")
    return cv if hasattr(cv, "split") else Folds.of(len(rows), cv)


def draw_folds(cv: Any, rows: Rows, **parameters: Any) -> Folds:
    """Split the rows. The two commonest splitters are imitated, since calling them outlasts a small search."""
    n_rows = len(rows)
    if isinstance(cv, Folds):
        return cv
    if type(cv) is model_selection.LeaveOneOut:
        return Folds(n_rows, list(np.arange(n_rows)[:, None]))
    if type(cv) is model_selection.KFold and not cv.shuffle and cv.n_splits <= n_rows:
        return Folds(n_rows, np.array_split(np.arange(n_rows), cv.n_splits))
    if rows.groups is not None:
        parameters["groups"] = rows.groups
    try:
        with warnings.catch_warnings(), GlobalSeed().fixed():
            # `check_folds` reports a rare class, and knows whether it matters.
            warnings.filterwarnings("ignore", "The least populated class")
            return Folds.of(n_rows, seeded_splitter(cv).split(rows.X, rows.y, **parameters))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{type(cv).__name__} cannot split these rows. {error} Change `cv` or `groups`.") from error


def is_understood(cv: Any) -> bool:
    """Whether the groups and the order of the rows tell all that a splitter keeps apart."""
    if type(cv) is model_selection.TimeSeriesSplit:
        return not cv.gap
    return type(cv) is TimeFolds or type(cv) in (getattr(model_selection, name) for name in _UNDERSTOOD.split())


def is_timed(cv: Any) -> bool:
    return type(cv) in (TimeFolds, model_selection.TimeSeriesSplit)


def takes_groups(cv: Any) -> bool:
    return hasattr(cv, "get_metadata_routing") and bool(cv.get_metadata_routing().consumes("split", ["groups"]))


def check_groups(cv: Any, rows: Rows) -> None:
    """Refuse groups that would have no effect: rows of one group on both sides of a fold flatter every score."""
    if rows.groups is None:
        return
    if isinstance(cv, Folds):
        codes = coded(rows.groups, "groups")[1]
        if any(parts_a_group(codes, train, test) for train, test in cv):
            raise InputError("The folds listed in cv split a group. Pass cv=GroupKFold(5), or leave out groups.")
    elif cv.split.__module__.startswith("sklearn.") and not takes_groups(cv):
        raise InputError(
            f"{type(cv).__name__} would ignore groups, and put rows of one group on both sides of a fold. "
            "Pass cv=GroupKFold(5) or cv=StratifiedGroupKFold(5), or leave out groups."
        )


@dataclass(frozen=True)
class TimeFolds:
    """`TimeSeriesSplit` over the distinct times in `groups`, so that one moment is never on both sides of a fold."""

    n_splits: int

    def split(self, X: Any, y: Any, groups: NDArray[Any]) -> Iterator[tuple[IntArray, IntArray]]:
        times, moment = np.unique(groups, return_inverse=True)
        if len(times) <= self.n_splits:
            raise InputError(f"{self.n_splits} folds in time order need more than {counted(len(times), 'time')}.")
        for past, future in model_selection.TimeSeriesSplit(self.n_splits).split(times):
            yield np.flatnonzero(moment <= past[-1]), np.flatnonzero((moment >= future[0]) & (moment <= future[-1]))
