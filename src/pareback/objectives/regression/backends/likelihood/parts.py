"""Pricing many parts of one model together, each without several of its units."""

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.numerics.glm.descent import settle_values
from pareback.numerics.glm.neighbourhood import Drops
from pareback.numerics.glm.pruning import batch_size
from pareback.objectives.regression.backends.likelihood.scan import LikelihoodScoring
from pareback.objectives.regression.backends.likelihood.submodel import Submodel

#: A bound is close enough once it is this near to the value, which is half the deviance.
_CLOSE = 0.2


def losses_of_parts(scoring: LikelihoodScoring, model: Submodel, masks: BoolArray, ceiling: float) -> FloatArray:
    """See `State.parts`. The model has converged, and none of its columns is aliased."""
    size = batch_size(model.predictor.size)
    with scoring.data.threads(len(model.columns)):
        starts = range(0, len(masks), size)
        return np.concatenate([_batch(scoring, model, masks[at : at + size], ceiling) for at in starts])


def _batch(scoring: LikelihoodScoring, model: Submodel, masks: BoolArray, ceiling: float) -> FloatArray:
    """Each part is a neighbour that sets the columns which it lacks to zero."""
    scoring.context.tick()
    span, likelihood = model.span, scoring.data.likelihood
    gone = ~masks[:, scoring.members.unit_of_column[model.columns]]
    counts = gone.sum(axis=1)
    places = np.argsort(~gone, axis=1, kind="stable")[:, : counts.max()]
    rows = span.to_standard[span.lead + span.kept.searchsorted(model.columns)]
    near = Drops(model.solution, rows[places] * np.take_along_axis(gone, places, axis=1)[..., None])
    values, ranks = np.empty(len(masks)), model.rank - counts * likelihood.equations

    def record(at: IntArray, found: FloatArray, *_: object) -> None:
        values[at] = found

    def is_hopeless(at: IntArray, bounds: FloatArray) -> BoolArray:
        return scoring.losses(bounds, ranks[at], scoring.criterion) > ceiling

    hopeless = is_hopeless if likelihood.bounded else None
    record(*settle_values(near, np.arange(len(masks)), record, hopeless, close=_CLOSE))
    for at in np.isnan(values).nonzero()[0]:
        values[at] = scoring.fit(masks[at], model.predictor).value
    return scoring.losses(values, ranks, scoring.criterion)
