"""Inference with no full model: select on one half of the rows, and test on the other, many times over.

A half shares its level equally among the terms that it selected, and a term's among its slopes. A term that it did not
select gets a p-value of 1. The halves are then combined by their quantiles, which bounds the chance of any false claim
(Meinshausen, Meier and Bühlmann 2009). An interval holds the values that the same rule does not reject (Dezeure,
Bühlmann, Meier and Meinshausen 2015).
"""

import math
from functools import partial
from typing import cast

import numpy as np
import scipy

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.inference.conditional import TermFigures
from pareback.inference.slopes import Slopes, containing, stand_ins
from pareback.inference.truncated import MOST_DF, Figures
from pareback.objectives.regression.backends.absorbed.factor import centred_root
from pareback.objectives.regression.criteria import f_log_p
from pareback.objectives.regression.problem import RegressionProblem
from pareback.resampling.repeat import RepeatRecord, Selection

SPLITS = 50
#: No quantile below this one counts. Trying all from there up multiplies a p-value by 1 - log of it.
_LOWEST = 0.05


def by_splitting(selection: Selection, final: Slopes) -> dict[int, TermFigures]:
    """The figures of each term of `final`, by its position."""
    problem, found = cast(RegressionProblem, selection.problem), {}
    if not final.is_fit_of(problem):
        raise InputError("The data has changed since the search. Select again.")
    halves = selection.repeat("inference", partial(_split, answer=final.positions), range(SPLITS))
    if all("failure" in half for half in halves):
        raise InputError(f"They would come from halves of the rows, and every half failed. {halves[0]['failure']}")
    halves = [half for half in halves if "failure" not in half]  # A failure claims nothing, like an empty selection.
    rivals = sorted({each for half in halves for each in half["selected"]} - set(final.owner.tolist()))
    for term in np.unique(final.owner).tolist():
        slopes = [
            _figures(np.reshape([half["slopes"][key] for half in halves if key in half["slopes"]], (-1, 4)))
            for key in map(str, final.numbers[final.owner == term].tolist())
        ]
        pvalue = _combined(np.array([half["terms"].get(str(term), 1.0) for half in halves]))
        if len(slopes) == 1:  # It is one test, and an estimate that is infinite has only the term's.
            pvalue = pvalue if math.isnan(slopes[0].estimate) else slopes[0].pvalue
            slopes = [slopes[0]._replace(pvalue=pvalue)]
        found[term] = TermFigures(slopes, pvalue, _stand_ins(problem, final, term, rivals) if pvalue >= 0.05 else [])
    return found


def _split(selection: Selection, index: int, answer: IntArray) -> RepeatRecord:
    """Select on one half, and fit on the other. Slopes and terms are recorded by their numbers, as text.

    A term must mean what it does in the `answer`. So its interactions and functions that are not there are left out,
    and it is not tested if the half lacks one that is.
    """
    observations, problem = selection.observations, cast(RegressionProblem, selection.problem)
    first = observations.draw(np.random.default_rng([selection.seed, index]), 0.5)
    counts = np.bincount(observations.rows) - np.bincount(first, minlength=observations.n_rows)
    positions = selection.run(problem.on_rows(first)).positions
    other = problem.on_rows(np.repeat(np.arange(len(counts)), counts))
    extra, lacking, size = np.setdiff1d(positions, answer), np.setdiff1d(answer, positions), len(positions)
    shared = np.intersect1d(positions, answer).tolist()
    tested = [term for term in shared if not containing(problem, term, lacking).any()]
    unwanted = [at for term in tested for at in extra[containing(problem, term, extra)].tolist()]
    model = Slopes(other, np.setdiff1d(positions, unwanted))
    if not model.fit.converged or model.fit.residual_df < 1 or model.is_exact:
        raise InputError("The terms that one half selects cannot be fitted to the other.")
    # A half that lacks a level may measure the others from another baseline.
    widths = np.bincount(model.owner, minlength=len(problem.features))
    whole = widths == np.bincount(problem.design.owner, minlength=len(widths)) * len(model.fit.coefficients)
    sound = (whole[model.owner] | (not other.lacks_level)) & np.isin(model.owner, tested) & ~model.diverges
    ratios = np.ones(len(widths))
    for term in np.intersect1d(tested, model.owner).astype(int).tolist():
        ratios[term] = model.variance_ratio(np.flatnonzero(model.owner == term))
    errors, pvalues = model.errors * np.sqrt(ratios[model.owner]), _term_pvalues(model, ratios)
    slopes = np.column_stack([model.values, errors, model.df, size * widths[model.owner]])[sound]
    return {
        "selected": positions.tolist(),
        "slopes": dict(zip(map(str, model.numbers[sound].tolist()), slopes.tolist(), strict=True)),
        "terms": {str(term): min(size * p, 1.0) for term, p in pvalues.items() if term in tested},
    }


def _term_pvalues(model: Slopes, variance_ratios: FloatArray) -> dict[int, float]:
    """By position, for the terms that have a test. It is the model's own, unless that claims too much."""
    found = {}
    for term, test in zip(model.positions.tolist(), model.final.term_tests(), strict=True):
        if math.isnan(test.pvalue):
            continue
        found[term], own, final = test.pvalue, np.flatnonzero(model.owner == term), model.final
        if term in model.rare or variance_ratios[term] > 1:
            f, size, df = model.valid_test(own)
            found[term] = math.exp(f_log_p(f / variance_ratios[term], size, df))
        elif model.is_quasi:
            # The likelihood ratio, unlike Wald's statistic, holds where a level separates.
            f = test.statistic * (final.pearson if final.by_f else 1 if " F" in final.test_name else 1 / test.df)
            found[term] = math.exp(f_log_p(f * model.discount(own), test.df, min(model.df[own].min(), MOST_DF)))
    return found


def _factors(count: int) -> FloatArray:
    """What the least, second least, … of some halves' p-values are multiplied by. The lowest few do not count."""
    shares = np.arange(1, count + 1) / SPLITS
    return np.where(shares >= _LOWEST, (1 - math.log(_LOWEST)) / shares, np.inf)


def _combined(pvalues: FloatArray) -> float:
    return float((np.sort(pvalues).clip(min=1e-300) * _factors(len(pvalues))).min(initial=1.0))


def _figures(halves: FloatArray) -> Figures:
    """From a row for each half that estimated a slope: its estimate, error, degrees of freedom and multiplier."""
    values, errors, df, sizes = halves.T
    if not (counted := np.flatnonzero(_factors(len(values)) < np.inf)).size:
        return Figures(math.nan, math.nan, math.nan, 1.0)
    # The k-th row holds each half's margin at the level that the k-th least p-value is held to.
    margins = -errors * scipy.special.stdtrit(df, 0.025 / sizes / _factors(len(values))[counted, None])
    places = np.arange(len(counted)), counted
    low, high = -np.sort(margins - values)[places].min(), np.sort(margins + values)[places].min()
    pvalue = min(_combined(2 * sizes * scipy.special.stdtr(df, side * values / errors)) for side in (-1, 1))
    # Halves that selected other terms may disagree by more than their errors.
    estimate = float(np.median(values))
    return Figures(estimate, float(min(low, high, estimate)), float(max(low, high, estimate)), pvalue)


def _stand_ins(problem: RegressionProblem, final: Slopes, term: int, rivals: list[int]) -> list[int]:
    """Among the features that some half selected. The first equation speaks for them all."""
    design = problem.design
    columns = design.columns_of(np.array([*final.owner.tolist(), *rivals]))
    slopes, first = np.full(len(columns), np.nan), final.numbers < len(design.owner)
    slopes[columns.searchsorted(final.numbers[first])] = final.values[first]
    return stand_ins(centred_root(design, columns), design.owner[columns], slopes, term, rivals)
