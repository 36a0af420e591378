"""Which inference a result gets: by replaying its search, by splitting its rows, or none, and why."""

import math
from dataclasses import replace
from time import monotonic
from typing import cast

import numpy as np

from pareback.core.arrays import BoolArray
from pareback.core.errors import InputError, listing
from pareback.core.units import Units
from pareback.data.limits import MAX_INDICATORS
from pareback.engine.parallel.workers import Overdue, overdue_at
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
from pareback.results.steps import describe_failure
from pareback.selection import inputs_of

#: The most work that is begun unasked, which takes some seconds. Each is a multiple of the subsets that the search
#: considered: by the selected coefficients for replays, and by the rows for splitting.
MOST_REPLAYED, MOST_SPLIT = 300_000, 20_000_000
#: No count foresees slow fits or rules, so work that nobody asked for is also given up after this long.
MOST_SECONDS = 10.0
#: The full model's estimates are close enough to normal with so many rows for each (for Cox, events), unless it is
#: gaussian. With fewer, a logistic model's estimates are inflated, and it soon separates.
_ROWS_EACH = 8

_NONE = "There are no p-values that allow for the selection."
_TOO_FEW, _SEPARATES = "has too few rows", "separates the outcomes"
_OF_THE_OTHERS = "The other terms' figures allow for the selection, and are adjusted for all the candidates."
_COSTLY = Inference(
    notes=("P-values that allow for the selection would take some time, so none are shown.",), postponed=True
)


def infer(result: Result, asked: bool) -> Inference:
    """For a regression's result that still has its search.

    Printing and saving call this too. So unless it was `asked` for, it neither takes long nor fails.
    """
    token = overdue_at.set(math.inf if asked else monotonic() + MOST_SECONDS)
    try:
        return _infer(result, asked)
    except Overdue:
        return _COSTLY
    except InputError as error:
        return Inference(notes=(_NONE, str(error)))
    except Exception as error:
        if asked:
            raise
        return Inference(notes=(_NONE, f"Repeating the search failed ({describe_failure(error)})."), postponed=True)
    finally:
        overdue_at.reset(token)


def _infer(result: Result, asked: bool) -> Inference:
    if not result.finished:
        raise InputError("The search was cut short, so it cannot be repeated as it was. Let it finish.")
    problem = cast(RegressionBase, inputs_of(result).problem)
    if problem.rows():
        problem.reopened()  # It refuses rows that have changed.
    if (widest := _widest(problem)) > MAX_INDICATORS:
        raise InputError(
            f"A candidate has {widest:,} coefficients, and the limit is {MAX_INDICATORS:,}. Give its column as "
            "`random`, or merge rare levels."
        )
    if not asked and problem.fits_all and _replay_work(result, problem) > MOST_REPLAYED:
        return _COSTLY
    selected = Units(result.features).mask(result.selected, "selected")
    final = Slopes(problem, selected.nonzero()[0])
    if not (terms := np.unique(final.owner).tolist()):
        return Inference(method="replay")
    # With about as many terms as rows, an exact fit is only overfitting, which splitting sees through.
    if final.is_exact and final.fit.residual_df > final.fit.rank:
        raise InputError("The selected terms fit the target exactly, which leaves no noise to test them against.")
    full = Slopes(problem, np.arange(len(selected))) if problem.fits_all else None
    if full is None or (obstacle := _obstacle(full)):
        reason = obstacle if full else problem.obstacle or _TOO_FEW
        return _split(result, final, asked, {}, [f"That is because the model with every feature {reason}."])
    # Estimates that are far from normal cannot be replayed. A kept term needs no replay.
    is_normal = problem.recipe.family.least_squares or _rows_worth(problem, full) >= _ROWS_EACH * len(full.values)
    # A rare level that separates its own rows leaves the other terms their estimates.
    infinite = np.intersect1d(terms, full.owner[full.diverges]).tolist()
    served = [term for term in terms if term not in infinite and (is_normal or result.features[term] in result.kept)]
    found = _replay(result, full, final, selected, served) if served else {}
    notes = ["They allow for overdispersion."] if full.is_quasi else []
    if served == terms:
        return _record(result, final, found, "replay", notes)
    if found and is_normal:
        names = listing(result.features[term] for term in infinite)
        notes = [f"That holds only for {names}, where the model with every feature {_SEPARATES}.", _OF_THE_OTHERS]
    else:
        notes = [f"That is because the model with every feature {_SEPARATES if infinite else _TOO_FEW}."]
        notes += ["Kept terms have its ordinary figures."] * bool(found)
    return _split(result, final, asked, found, notes)


def _replay(
    result: Result, full: Slopes, final: Slopes, selected: BoolArray, terms: list[int]
) -> dict[int, TermFigures]:
    posed, search, options = inputs_of(result)
    problem = cast(RegressionBase, posed)
    # With k slopes and n rows, a likelihood's own variances are too small by about n / (n - k). Any that go with
    # Student's t have allowed for that already. Without it, 7% of noise was significant in Cox models at k = n / 10.
    share = min(len(full.values) / _rows_worth(problem, full), 1 / _ROWS_EACH) if np.isinf(full.df).all() else 0.0
    with Resources(Options(progress=options.progress, n_jobs=1)) as resources, threads_for(len(full.values) ** 3):
        replay = Replay(problem, search, options, full, final)
        conditional = Conditional(problem, replay, full, final, selected, widening=(1 - share) ** -0.5)
        return dict(zip(terms, resources.map(Conditional.of, conditional, terms, name="inference"), strict=True))


def _split(result: Result, final: Slopes, asked: bool, known: dict[int, TermFigures], notes: list[str]) -> Inference:
    """The inference by splitting, but for the terms whose figures are already `known`."""
    # The test of a term with many coefficients takes as long as that many subsets, squared.
    work = result.n_evaluations + _widest(cast(RegressionBase, inputs_of(result).problem)) ** 2
    if not asked and work * (result.n_rows or 0) > MOST_SPLIT:
        return _COSTLY
    # The time limit holds only in this process, and the callback is for the steps of the real search.
    selection = Selection.of(result, 0, {"checkpoint": None} if asked else {"checkpoint": None, "n_jobs": 1})
    selection.options = replace(selection.options, callback=None)
    return _record(result, final, by_splitting(selection, final) | known, "splitting", notes)


def _widest(problem: RegressionBase) -> int:
    """The most columns that any candidate has."""
    return int(np.bincount(problem.recipe.coding.owner).max())


def _replay_work(result: Result, problem: RegressionBase) -> float:
    """In the units of `MOST_REPLAYED`: the full model's fit, and for each selected slope, scans and factorisations."""
    (_, penalties), rows = problem.counts(), problem.rows()
    slopes = penalties.candidates * penalties.equations
    fitting = 0.0 if rows is None else len(rows.y) * slopes**2 / 50_000
    if rows and rows.family.least_squares and not rows.is_robust:
        fitting /= 20  # One product of the columns is enough.
    return fitting + len(result.model.table) * (result.n_evaluations + slopes**3 / 20_000)


def _rows_worth(problem: RegressionBase, full: Slopes) -> float:
    """The rows, or if more, how many of unit variance would tell as much of a typical slope, as large counts do."""
    spreads = np.tile(full.final.spreads(), len(full.fit.coefficients))[full.numbers]
    information = float(np.median(np.square(full.root / spreads).sum(axis=0))) / full.fit.dispersion
    return max(problem.counts()[1].n, information)


def _obstacle(full: Slopes) -> str | None:
    """What is wrong with the model with every feature, as the end of a sentence."""
    fit = full.fit
    if not fit.converged or (fit.separated and full.diverges.all()):
        return _SEPARATES if fit.separated else "does not converge"
    if full.is_exact or not (np.isfinite(full.covariance).all() and (full.errors > 0).all() and (full.df > 0).all()):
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
        notes=(*notes, *dict.fromkeys(note for each in found.values() for note in each.notes)),
    )
