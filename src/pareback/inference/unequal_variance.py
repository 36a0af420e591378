"""Wider errors for a term whose slopes rest on rows that are noisier than the rest, in a gaussian or gamma model.

One dispersion for all rows is then too small, and a search seeks out such terms: a rare flag that happens to hold an
outlier, or a column at whose ends the target spreads. So each row's squared residual is weighted by its share in the
term's estimates, as a sandwich does. Under equal variances that mean is about χ² over its degrees of freedom (Bell and
McCaffrey 2002). It is used only where it is clearly above 1, so that a model that is right keeps its exact figures.
"""

import math

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.objectives.regression.backends.wald import whitening
from pareback.objectives.regression.criteria import chi2_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.family import linear_predictor

#: The chance that a term of a right model is widened.
_LEVEL = 0.001
#: The most numbers to hold at once for a term of many slopes.
_CELLS = 2**22


class UnequalVariance:
    """For the fit of a design on some independent `columns`. Its `coefficients` begin with the intercept."""

    def __init__(self, design: Design, columns: IntArray, coefficients: FloatArray) -> None:
        self._design, self._X = design, design.X if len(columns) == len(design.owner) else design.X[:, columns]
        mean = design.family.mean(linear_predictor(self._X, coefficients[None], design.offset))
        squares = np.square(design.y - mean) / design.family.variance(mean)
        squares *= 1.0 if design.weights is None else design.weights
        #: Each row's squared Pearson residual, over their mean.
        self._squares = squares / np.average(squares, weights=design.counts)

    def ratio(self, covariances: FloatArray, own: IntArray) -> float:
        """What the variances of the slopes `own` should be multiplied by.

        `covariances` are those of every slope with these, (slopes, own), at a dispersion of 1.
        """
        design, weights = self._design, self._design.every_weight
        directions = covariances @ whitening(covariances[own]).T
        # How far each row moves the term's estimates, squared. These partial leverages sum to the number of slopes.
        leverages = np.zeros(len(weights))
        for some in np.array_split(directions, math.ceil(len(weights) * len(own) / _CELLS), axis=1):
            effects = self._X @ some
            leverages += weights * np.square(effects - weights @ effects / weights.sum()).sum(axis=1)
        each = leverages if design.counts is None else leverages / design.counts
        # A row's residual holds only the share of its noise that the term did not fit.
        ratio = float(leverages @ (self._squares / (1 - each).clip(1e-6))) / len(own)
        df = len(own) ** 2 / (leverages @ each)
        return ratio if ratio > 1 and chi2_log_p(ratio * df, df) < math.log(_LEVEL) else 1.0
