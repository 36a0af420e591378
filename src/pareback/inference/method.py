"""Which inference a result gets: by replaying its search, by splitting its rows, or none, and why."""

from typing import cast

import numpy as np

from pareback.core.errors import InputError
from pareback.core.units import Units
from pareback.engine.plan import Options
from pareback.engine.resources import Resources
from pareback.inference.conditional import Conditional, TermFigures
from pareback.inference.replay import Replay
from pareback.inference.slopes import Slopes
from pareback.inference.splitting import by_splitting
from pareback.numerics.linalg.threads import threads_for
from pareback.objectives.regression.base import RegressionBase
from pareback.resampling.repeat import Selection
from pareback.results.inference import Effect, Inference
from pareback.results.result import Result
from pareback.selection import inputs_of

#: The most work that is done unasked, which takes some seconds. Each is a multiple of the subsets that the search
#: considered: by the selected coefficients for replays, and by the rows for splitting.
MOST_REPLAYED, MOST_SPLIT = 300_000, 20_000_000
#: So many of the rows times the squared slopes, in the fit of a full model, count as one of those.
_FIT_PER_REPLAYED = 50_000
#: The full model's estimates are close enough to normal with so many rows for each (for Cox, events), unless it is
#: gaussian. With five, 12% of selected noise was significant.
_ROWS_EACH = 8

_TOO_FEW = "has too few rows"
_COSTLY = Inference(
    notes=("P-values that allow for the selection would take some time, so none are shown.",), postponed=True
)


def infer(result: Result, asked: bool) -> Inference:
    """For a regression's result that still has its search. Long work is done only if it was `asked` for."""
    try:
        return _infer(result, asked)
    except InputError as error:
        return Inference(notes=(f"There are no p-values that allow for the selection. {error}",))


def _infer(result: Result, asked: bool) -> Inference:
    if not result.finished:
        raise InputError("The search was cut short, so it cannot be repeated as it was. Let it finish.")
    posed, search, options = inputs_of(result)
    problem = cast(RegressionBase, posed)
    if problem.rows():
        problem.reopened()  # It refuses rows that have changed.
    selected, (n, penalties) = Units(result.features).mask(result.selected, "selected"), problem.counts()
    count, is_gaussian = penalties.candidates * penalties.equations, problem.recipe.family.least_squares
    work = result.n_evaluations * len(result.model.table) + (not is_gaussian) * n * count**2 / _FIT_PER_REPLAYED
    if problem.fits_all and work > MOST_REPLAYED and not asked:
        return _COSTLY
    final = Slopes(problem, selected.nonzero()[0])
    if not (terms := np.unique(final.owner).tolist()):
        return Inference(method="replay")
    full = Slopes(problem, np.arange(len(selected))) if problem.fits_all else None
    obstacle, replayed = _obstacle(full), terms
    if full is None or obstacle:
        replayed = []
    elif not is_gaussian and max(penalties.n, _information(full)) < _ROWS_EACH * len(full.values):
        # A kept term needs no replay, and gets the full model's ordinary figures as ever.
        obstacle, replayed = _TOO_FEW, [term for term in terms if result.features[term] in result.kept]
    found, kind, notes = dict[int, TermFigures](), "replay", []
    if replayed != terms:
        if result.n_evaluations * (result.n_rows or 0) > MOST_SPLIT and not asked:
            return _COSTLY
        found, kind = by_splitting(Selection.of(result, 0, {"checkpoint": None}), final), "splitting"
        notes = [f"That is because the model with every feature {obstacle}."]
        notes += ["Kept terms have its ordinary figures."] if replayed else []
    if full and replayed:
        with Resources(Options(progress=options.progress, n_jobs=1)) as resources, threads_for(count**3):
            conditional = Conditional(problem, Replay(problem, search, options, full, final), full, final, selected)
            found |= zip(replayed, resources.map(Conditional.of, conditional, replayed, name="inference"), strict=True)
        notes += [f"They allow for overdispersion, by a factor of {full.final.pearson:.3g}."] if full.is_quasi else []
    return _record(result, final, found, kind, notes)


def _information(full: Slopes) -> float:
    """How many rows of unit variance would tell as much of a typical slope. A row of large counts is worth many."""
    spreads = np.tile(full.final.spreads(), len(full.fit.coefficients))[full.numbers]
    return float(np.median(np.square(full.root / spreads).sum(axis=0))) / full.fit.dispersion


def _obstacle(full: Slopes | None) -> str | None:
    """What is wrong with the model with every feature, as the end of a sentence."""
    if full is None:
        return _TOO_FEW
    fit = full.fit
    if fit.separated or not fit.converged:
        return "separates the outcomes" if fit.separated else "does not converge"
    if not (np.isfinite(full.covariance).all() and (full.errors > 0).all() and (full.df > 0).all()):
        return "leaves nothing to estimate its errors from"
    return None


def _record(result: Result, final: Slopes, found: dict[int, TermFigures], method: str, notes: list[str]) -> Inference:
    """Put the figures in the order of the model's table, whose rows with an estimate are the slopes of `final`."""
    names = [row.name for row in result.model.table if row.feature is not None and row.estimate == row.estimate]
    slopes, features = {term: iter(each.slopes) for term, each in found.items()}, result.features
    return Inference(
        method=method,
        effects=tuple(
            Effect(name, features[term], *next(slopes[term]), found[term].pvalue)
            for name, term in zip(names, final.owner.tolist(), strict=True)
        ),
        stand_ins={
            features[term]: tuple(features[at] for at in each.stand_ins)
            for term, each in found.items()
            if each.stand_ins
        },
        notes=(*notes, *(each.note for each in found.values() if each.note)),
    )
