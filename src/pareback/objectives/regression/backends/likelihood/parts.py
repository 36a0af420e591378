"""Fitting many parts of one model together, each without several of its columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.numerics.glm.descent import settle_values
from pareback.numerics.glm.neighbourhood import Drops, TrialPoints
from pareback.numerics.glm.pruning import batch_size
from pareback.objectives.regression.backends.likelihood.scan import LikelihoodScoring
from pareback.objectives.regression.backends.likelihood.submodel import PRECISE, LikelihoodData, Submodel

#: A bound is close enough once it is this near to the value, which is half the deviance.
_CLOSE = 0.2


def can_fit_parts(data: LikelihoodData, model: Submodel) -> bool:
    """Whether the model has one finite maximum, which was reached, and none of its columns is aliased."""
    is_regular = model.solution.converged and len(model.span.kept) == len(model.span.columns)
    return is_regular and not (model.solution.separated or data.highest_maximum)


def predictors_of_parts(model: Submodel, parts: Sequence[IntArray]) -> Iterator[FloatArray | None]:
    """The fitted predictor on each of these sets of columns, or None where it lies too far from the model's."""
    size, found = batch_size(model.predictor.size), dict[int, FloatArray]()

    def record(at: IntArray, _: FloatArray, trial: TrialPoints, rows: IntArray) -> None:
        found.update(zip(at.tolist(), trial.eta[rows], strict=True))

    for start in range(0, len(parts), size):
        batch = parts[start : start + size]
        gone = np.array([np.isin(model.columns, columns, invert=True, kind="table") for columns in batch])
        if gone.any():
            settle_values(_without(model, gone), np.arange(len(batch)), record, tighten=PRECISE)
        yield from (found.pop(at, None) for at in range(len(batch)))


def losses_of_parts(scoring: LikelihoodScoring, model: Submodel, masks: BoolArray, ceiling: float) -> FloatArray:
    """See `State.parts`."""
    size = batch_size(model.predictor.size)
    with scoring.data.threads(len(model.columns)):
        starts = range(0, len(masks), size)
        return np.concatenate([_batch(scoring, model, masks[at : at + size], ceiling) for at in starts])


def _batch(scoring: LikelihoodScoring, model: Submodel, masks: BoolArray, ceiling: float) -> FloatArray:
    scoring.context.tick()
    likelihood, gone = scoring.data.likelihood, ~masks[:, scoring.members.unit_of_column[model.columns]]
    near = _without(model, gone)
    values, ranks = np.empty(len(masks)), model.rank - gone.sum(axis=1) * likelihood.equations

    def record(at: IntArray, found: FloatArray, *_: object) -> None:
        values[at] = found

    def is_hopeless(at: IntArray, bounds: FloatArray) -> BoolArray:
        return scoring.losses(bounds, ranks[at], scoring.criterion) > ceiling

    hopeless = is_hopeless if likelihood.bounded else None
    record(*settle_values(near, np.arange(len(masks)), record, hopeless, close=_CLOSE))
    for at in np.isnan(values).nonzero()[0]:
        values[at] = scoring.fit(masks[at], model.predictor).value
    return scoring.losses(values, ranks, scoring.criterion)


@np.errstate(invalid="ignore")
def _without(model: Submodel, gone: BoolArray) -> Drops:
    """Each row of `gone`, (parts, the model's columns), marks the columns that one neighbour sets to zero."""
    span, places = model.span, np.argsort(~gone, axis=1, kind="stable")[:, : gone.sum(axis=1).max()]
    rows = span.to_standard[span.lead + span.kept.searchsorted(model.columns)]
    return Drops(model.solution, rows[places] * np.take_along_axis(gone, places, axis=1)[..., None])
