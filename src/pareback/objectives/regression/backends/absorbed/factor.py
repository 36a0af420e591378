"""Which of a design's columns can be absorbed, and the limit on those that cannot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.data.limits import MAX_INDICATOR_CELLS, MAX_INDICATORS, check_memory
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Test

#: From so many columns on, absorbing a term is clearly faster. Least squares pays for the columns only once.
_LEAST_COLUMNS, _LEAST_FOR_SQUARES = 100, 500


class Factor(NamedTuple):
    """Neighbouring columns of one feature that hold only 0 and 1, with at most one 1 in a row."""

    columns: IntArray
    #: The place in `columns` of each row's 1. A row with none is at the reference level, which comes last.
    codes: IntArray


def factor_of(design: Design) -> Factor | None:
    """The indicators of the widest term, if they are many, and the model can absorb them."""
    family, owner = design.family, design.owner
    least = _LEAST_FOR_SQUARES if family.least_squares else _LEAST_COLUMNS
    if len(owner) < least or not (family.has_intercept and family.one_equation):
        return None
    columns = np.flatnonzero(owner == np.bincount(owner).argmax())
    if len(columns) < max(least, len(owner) / 3) or design.random or design.is_robust or design.imputations > 1:
        return None
    block = scipy.sparse.csc_array(design.X[:, columns[0] : columns[-1] + 1])
    places, is_first = np.arange(len(columns)).repeat(np.diff(block.indptr)), np.zeros(block.nnz, dtype=bool)
    is_first[np.unique(block.indices, return_index=True)[1]] = True
    # An indicator of missing values overlaps the levels. It follows them, and stays an ordinary column.
    if (count := int(places[~is_first | (block.data != 1)].min(initial=len(columns)))) < least:
        return None
    codes = np.full(len(design.y), count)
    codes[block.indices[: block.indptr[count]]] = places[: block.indptr[count]]
    return Factor(columns[:count], codes)


def centred_root(design: Design, columns: IntArray) -> FloatArray:
    """A matrix with the cross-products of the centred `columns`. An absorbed factor takes only a row for each level."""
    factor = factor_of(design)
    is_level = np.isin(columns, factor.columns if factor else [])
    X = design.dense(columns[~is_level])
    X = X - X.mean(axis=0)
    if not (factor and is_level.any()):
        return np.asarray(X)
    # The products are those between the levels' means, plus those within the levels, where an indicator has none.
    levels, codes, sizes = np.unique(factor.codes, return_inverse=True, return_counts=True)
    means, within = np.zeros((len(levels), X.shape[1])), np.zeros((min(X.shape), len(columns)))
    np.add.at(means, codes, X / sizes[codes, None])
    within[:, ~is_level] = np.linalg.qr(X - means[codes], mode="r")
    between, indicators = np.empty((len(levels), len(columns))), levels[:, None] == np.arange(len(factor.columns))
    between[:, ~is_level], between[:, is_level] = means, indicators - sizes @ indicators / len(X)
    return np.vstack([between * np.sqrt(sizes)[:, None], within])


def can_search(criterion: str, test: Test) -> bool:
    """Whether the move of an absorbed factor can be priced, from two deviances."""
    return criterion != "press" and {"lr", "f", None}.issuperset(test if isinstance(test, tuple) else [test])


def check_indicators(design: Design, features: Sequence[Feature], factor: Factor | None) -> None:
    """Refuse a term that would take too many dense columns, once any `factor` is absorbed."""
    widths, n_rows = np.bincount(design.owner), len(design.y)
    if factor:
        widths[design.owner[factor.columns[0]]] -= len(factor.columns)
    if (width := int(widths.max())) < _LEAST_COLUMNS:
        return
    name = features[int(widths.argmax())]
    role = "strata" if design.event is not None else "random" if design.family.mixed_tests else None
    remedy = f"Give it as `{role}`, merge rare levels, or `exclude` it." if role else "Merge levels, or `exclude` it."
    if width > MAX_INDICATORS and width * n_rows > MAX_INDICATOR_CELLS:
        raise InputError(
            f"{name!r} needs {width:,} columns, and with so many rows the limit is {MAX_INDICATORS:,}. One category "
            f"may have more, but not in this kind of model or search, or beside another that is as large. {remedy}"
        )
    copies = 2 if design.family.least_squares and not factor else 4
    check_memory(8 * copies * n_rows * widths.sum(), f"A search with {width:,} columns for {name!r}", remedy)
