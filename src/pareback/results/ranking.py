"""Every feature in order of merit, with what moving it into or out of the answer would change."""

import math
from typing import Any, Literal, NamedTuple, Protocol

from pareback.core.arrays import Feature
from pareback.results.steps import CandidateScores, Step

Basis = Literal["exact", "bound", "estimate", "unknown"]


class Change(NamedTuple):
    """What one move from the answer would do."""

    #: The score after it, less the answer's.
    score: float = math.nan
    basis: Basis = "unknown"
    pvalue: float = math.nan


#: By the names that steps use.
Changes = dict[Feature, Change]


class Path(Protocol):
    """What a ranking reads of a `Result`."""

    features: tuple[Feature, ...]
    selected: tuple[Feature, ...]
    groups: dict[Feature, tuple[Feature, ...]]
    steps: tuple[Step, ...]
    chosen_step: int
    maximize: bool
    criterion: str


def with_survey(changes: Changes, survey: CandidateScores, score: float) -> Changes:
    """`changes`, with what a scan from the answer, whose score is `score`, knows better."""
    known = dict(changes)
    kinds: dict[Basis, dict[Feature, float]] = {
        "estimate": survey.estimates,
        "bound": survey.bounds,
        "exact": survey.scores,
    }
    for basis, scores in kinds.items():
        for name, after in scores.items():
            if (change := known.get(name, Change())).basis != "exact":
                known[name] = change._replace(score=after - score, basis=basis)
    return with_pvalues(known, survey.pvalues)


def with_pvalues(changes: Changes, pvalues: dict[Feature, float]) -> Changes:
    """`changes`, with these p-values where it has none."""
    held = {name: changes.get(name, Change()) for name in pvalues}
    return changes | {
        name: each._replace(pvalue=pvalues[name]) for name, each in held.items() if math.isnan(each.pvalue)
    }


def ranks(path: Path, changes: Changes) -> list[int]:
    """Each feature's rank, from 1. The members of a group share one, as do the outsiders of which nothing is known.

    The answer's features come first, the costliest to drop leading. A drop of unknown cost was barred, or was skipped
    as hopeless, so it counts as the costliest. The others follow by how near the path came to holding them: those that
    it added after the answer, those that it dropped before it, latest first, then the rest by the gain of adding.
    """
    unit_of, inside = _units(path), set(path.selected)
    moves = [(step.action, name) for step in path.steps for name in step.features]
    n_before = sum(len(step.features) for step in path.steps[: path.chosen_step])
    before = {name: at for at, (_, name) in enumerate(moves[:n_before])}
    after = {name: at for at, (_, name) in reversed(list(enumerate(moves[n_before:])))}

    def key(feature: Feature) -> tuple[float, ...]:
        name = unit_of[feature]
        change = changes.get(name, Change())
        gain = change.score if path.maximize else -change.score
        if feature in inside:
            worth = change.pvalue if path.criterion == "pvalue" else gain
            return 0, -math.inf if math.isnan(worth) else worth, -after.get(name, math.inf), before.get(name, -1)
        if name in after:
            return 1, after[name]
        if name in before:
            return 2, -before[name]
        worth = change.pvalue if path.criterion == "pvalue" else -gain
        return 3, math.inf if math.isnan(worth) else worth

    keys = {feature: key(feature) for feature in path.features}
    places = {feature: None if keys[feature] == (3, math.inf) else unit_of[feature] for feature in path.features}
    ordered = dict.fromkeys(places[feature] for feature in sorted(keys, key=keys.__getitem__))
    rank_of = {place: rank for rank, place in enumerate(ordered, 1)}
    return [rank_of[place] for place in places.values()]


def ranking_frame(path: Path, changes: Changes, has_pvalues: bool) -> Any:
    """What `Result.ranking` returns."""
    import pandas as pd

    names, inside = list(_units(path).values()), set(path.selected)
    steps = enumerate(path.steps[: path.chosen_step], 1)
    step_of = {name: number for number, step in steps for name in step.features}
    scores, bases, pvalues = zip(*(changes.get(name, Change()) for name in names), strict=True)
    columns = {
        "rank": ranks(path, changes),
        "selected": [feature in inside for feature in path.features],
        "step": pd.array([step_of.get(name) for name in names], dtype="Int64"),
        "change": scores,
        "basis": bases,
    }
    frame = pd.DataFrame(
        columns | {"pvalue": pvalues} if has_pvalues else columns, pd.Index(path.features, name="feature")
    )
    # The name of the columns shows in the corner of a printed frame.
    return frame.sort_values("rank", kind="stable").rename_axis(columns="p ignores selection" if has_pvalues else None)


def _units(path: Path) -> dict[Feature, Feature]:
    """For each feature in order, the name that steps use for it."""
    group_of = {member: name for name, members in path.groups.items() for member in members}
    return {feature: group_of.get(feature, feature) for feature in path.features}
