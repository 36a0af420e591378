"""Errors for a survey's factor that has a level in few units.

The linearised variance of such a level rests on those units' residuals, which it has fitted, but is tested on the whole
design's degrees of freedom. With one unit, noise is then significant four times in five. CR2 allows for both.
"""

from dataclasses import replace

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.evidence import fewest_groups
from pareback.objectives.regression.problem import RegressionProblem

#: With this many units in a level, a test at 5% errs about 7% of the time.
FEW_UNITS = 20


def rare_factors(problem: RegressionBase, positions: IntArray) -> list[int]:
    """Those of some features that are a survey's factors with a level in few units.

    A level that half of the units have is not rare, since the design's degrees of freedom are then about its own.
    """
    if not (isinstance(problem, RegressionProblem) and problem.design.is_survey):
        return []
    factors = ((at, problem.factors[at]) for at in positions.tolist() if at in problem.factors)
    few = min(FEW_UNITS, problem.design.n_groups / 2)
    return [at for at, codes in factors if fewest_groups(problem.design, codes) < few]


def as_clustered(design: Design) -> Design:
    """A design with the survey's estimates, and CR2 errors over its units. They gain nothing from its strata."""
    weights = replace(design, counts=None, trials=None).row_weights
    groups = np.arange(len(design.y)) // design.imputations if design.groups is None else design.groups
    return replace(design, weights=weights, groups=groups, sampling=None, sampling_strata=None, units_drawn=None)


def at_least(covariance: FloatArray, least: FloatArray) -> FloatArray:
    """The covariance, raised in each direction in which it is under `least`."""
    errors = np.sqrt((covariance + least).diagonal()).clip(1e-150)
    scale = np.outer(errors, errors)
    gaps, axes = np.linalg.eigh((least - covariance) / scale)
    return np.asarray(covariance + (axes * gaps.clip(0.0)) @ axes.T * scale)
