"""The outer folds of `assess`: drawn, taken from the objective's own, or given. None parts what must stay together."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, IntArray
from pareback.core.errors import InputError, counted, whole_number
from pareback.engine.observations import Observations, Split, parts_a_group
from pareback.engine.problem import RowLayout
from pareback.objectives.cross_validated.folds import Folds, seeded_splitter
from pareback.objectives.cross_validated.global_seed import GlobalSeed

#: The usual number of outer folds, and the most of the objective's own that are used.
_USUAL, _MOST_OWN = 5, 10
_USE_TEST = "To score the selection on one set of other rows, pass them as test=."


class OuterFolds(NamedTuple):
    splits: list[Split]
    scheme: str
    #: Whether another seed would give other folds.
    shuffled: bool = False


def outer_folds(observations: Observations, outer: Any, seed: int, used: BoolArray | None) -> OuterFolds:
    """The folds for the option `outer`. `used` marks the rows of the user's table that the problem holds."""
    if outer is not None and not isinstance(outer, Integral):
        return _given(observations, outer, seed, used)
    wanted = None if outer is None else whole_number("outer", outer, 2)
    if (own := observations.layout.folds) is not None:
        most = wanted or _MOST_OWN
        if len(own) <= most or not _is_partition(own, observations):
            return _nested(own, observations.n_rows, most)
    available = observations.n_clusters - observations.layout.ordered
    n_folds = wanted or max(min(_USUAL, available), 2)
    if available < n_folds:
        there = counted(observations.n_clusters, observations.noun)
        raise InputError(f"There are only {there}: too few for {n_folds} outer folds. Lower `outer`.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # A fold that fails for it is reported.
        kind, folds = _drawn(observations, n_folds, seed)
        splits = [(observations.rows[train], observations.rows[test]) for train, test in folds]
    source = observations.source and f" ({observations.noun}s{observations.source})"
    shuffled = not observations.layout.ordered and n_folds < available
    return OuterFolds(splits, f"{n_folds} {kind} folds{source}", shuffled)


def _drawn(observations: Observations, n_folds: int, seed: int) -> tuple[str, Any]:
    """The kind of folds that keeps the clusters whole, in words, and their sides among the observations."""
    from pareback.objectives.cross_validated.splitting import splitter_for  # It loads scikit-learn.

    layout, clusters, grouped = observations.layout, observations.clusters, observations.noun != "row"
    strata = np.zeros_like(clusters) if layout.strata is None else layout.strata[observations.rows]
    if layout.drawn_within is not None:
        folds = observations.dealt(np.random.default_rng(seed), n_folds)
        sides = [(np.flatnonzero(folds != at), np.flatnonzero(folds == at)) for at in range(n_folds)]
        return "stratified" + ", grouped" * grouped, sides
    stratified = layout.strata is not None and bool(np.bincount(strata).max() >= n_folds)
    kind = ", ".join(["stratified"] * stratified + ["grouped"] * grouped) or "shuffled"
    if layout.ordered:
        kind, clusters = "time-ordered", np.unique(clusters, return_index=True)[1][clusters]  # Its first row dates it.
    splitter = splitter_for(n_folds, stratified, grouped, layout.ordered, seed)
    return kind, splitter.split(strata, strata, clusters if grouped or layout.ordered else None)


def _is_partition(folds: Any, observations: Observations) -> bool:
    """Whether each fold holds out one block and trains on all the others, so that folds can be merged."""
    n_rows = observations.n_rows
    whole = all(len(train) + len(test) == n_rows for train, test in folds)
    return whole and sum(len(test) for _, test in folds) == n_rows and observations.n_clusters == len(folds)


def _nested(own: Any, n_rows: int, most: int) -> OuterFolds:
    """The last folds whose training rows hold some other fold for the search to go by."""
    splits: list[Split] = []
    for at in reversed(range(len(own))):
        inside = _mask(own[at][0], n_rows)
        if len(splits) < most and any(inside[train].any() and inside[test].any() for train, test in own):
            splits.insert(0, (np.sort(own[at][0]), np.sort(own[at][1])))
    if len(splits) < 2:
        raise InputError(
            "The folds of `cv` cannot be nested: fewer than two of them hold another in their training rows, and "
            f"shuffling the rows might mix what they keep apart. Give `cv` three folds or more. {_USE_TEST}"
        )
    return OuterFolds(splits, f"{len(splits)} folds of cv")


def _given(observations: Observations, outer: Any, seed: int, used: BoolArray | None) -> OuterFolds:
    """The user's outer folds, checked. A list counts the rows of the whole table, and a splitter those in use."""
    layout, n_rows = observations.layout, observations.n_rows
    if isinstance(outer, str | type) or not (hasattr(outer, "split") or isinstance(outer, list)):
        raise InputError(f"`outer` must be a number of folds, a splitter, or a list of folds; not {outer!r}.")
    if isinstance(outer, list):
        pairs = outer
    elif hasattr(outer, "test_fold"):
        pairs = outer.split()
    else:
        pairs, used = _split(seeded_splitter(outer, seed), layout, n_rows), None
    used = np.ones(n_rows, dtype=bool) if used is None else used
    try:
        listed = Folds.of(len(used), pairs)
    except InputError as error:
        raise InputError(str(error).replace("cv", "outer")) from None
    splits = []
    for fold, pair in enumerate(listed, 1):
        train, test = (_mask(side, len(used))[used] for side in pair)
        if fault := _fault(train, test, layout):
            raise InputError(f"Fold {fold} of `outer` {fault}")
        splits.append((observations.rows[train[observations.rows]], observations.rows[test[observations.rows]]))
    if len(splits) < 2:
        raise InputError(f"`outer` has one fold, which can give no verdict. {_USE_TEST}")
    return OuterFolds(splits, f"{len(splits)} given folds")


def _split(splitter: Any, layout: RowLayout, n_rows: int) -> list[Split]:
    X = np.zeros((n_rows, 1)) if layout.X is None else layout.X
    groups = {} if layout.groups is None else {"groups": layout.groups}
    try:
        with warnings.catch_warnings(), GlobalSeed().fixed():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")  # `_fault` finds any harm in that.
            return list(splitter.split(X, layout.strata if layout.y is None else layout.y, **groups))
    except (TypeError, ValueError) as error:
        name = type(splitter).__name__
        raise InputError(f"{name} cannot split these rows. {error} Pass a list of its folds as `outer`.") from error


def _fault(train: BoolArray, test: BoolArray, layout: RowLayout) -> str | None:
    """Why a fold would not give a held-out score, as the end of a sentence, or None if it would."""
    if not (train.any() and test.any()):
        return "has no complete rows on one side. Use fewer folds."
    if (train & test).any():
        return "tests rows that it trains on. Keep them apart."
    if layout.ordered and train.nonzero()[0][-1] > test.argmax():
        return "trains on rows that come after its test rows, which `cv` does not. Pass a number of folds."
    if layout.groups is not None and parts_a_group(layout.groups, train, test):
        what = "one group" if layout.inferred_id is None else f"one {layout.inferred_id!r}"
        return f"has rows of {what} on both sides. Pass GroupKFold, or a number of folds. {_USE_TEST}"
    return None


def _mask(rows: IntArray, n_rows: int) -> BoolArray:
    return np.bincount(rows, minlength=n_rows) > 0
