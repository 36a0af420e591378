"""What overdispersion adds to the covariance of the estimates in a model of counts or proportions.

One factor for all rows is too small wherever large counts are the more overdispersed, as they usually are, since those
rows decide the slopes. So an observation with the information w gets 1 + a + b w times its model's variance. That holds
the quasi-Poisson variance and the negative binomial one, and for proportions it is Williams's (1982) second model.
A sandwich would assume less, but it sees no noise in a level that has one row.
"""

from typing import cast

import numpy as np
import scipy

from pareback.core.arrays import FloatArray
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.final_model import FinalFit

#: The rounds in which rows are weighted by the last round's variances.
_ROUNDS = 8
#: Leverages are found for so many rows at a time, which keeps an absorbed factor's indicators sparse.
_ROWS_AT_ONCE = 2048


def extra_covariance(final: FinalFit) -> FloatArray:
    """It has an entry for each of the fit's coefficients."""
    design, size = cast(Design, final.design), final.fit.coefficients.size
    bread = np.nan_to_num(final.fit.naive[:size, :size])
    squares, information = final.pearson_rows()
    X, leverages = final.net_columns(information)
    for start in range(0, len(leverages), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        leverages[rows] += (X[rows] * (X[rows] @ bread)).sum(axis=1)
    counts = np.ones(len(squares)) if design.counts is None else design.counts
    each = information / counts
    excess = _excess(squares / counts, each, (1 - each * leverages).clip(0, 1), counts)
    return np.asarray(bread @ ((X.T * (information * excess)) @ X) @ bread / design.imputations)


def _excess(squares: FloatArray, information: FloatArray, left: FloatArray, counts: FloatArray) -> FloatArray:
    """Each row's a + b w, from its squared Pearson residual, which holds only the share `left` of its variance."""
    basis, excess = np.column_stack([np.ones(len(squares)), information / information.mean()]), np.zeros(len(squares))
    for _ in range(_ROUNDS):
        roots = np.sqrt(counts) / (1 + excess)
        excess = basis @ scipy.optimize.nnls(basis * (left * roots)[:, None], (squares - left) * roots)[0]
    return excess
