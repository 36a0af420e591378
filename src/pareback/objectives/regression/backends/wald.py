"""Wald tests of whole terms, from a fit's own covariance: plain, sandwich or pooled."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError, counted
from pareback.objectives.regression.criteria import chi2_log_p, f_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit, barnard_rubin

#: A finite estimate's error is never so large on the scale of the link, and also so many times that of least squares.
DIVERGING = 100.0
#: A design effect below this is zero but for rounding.
_SINGULAR = 1e-9
#: A column takes no part in another that it makes less than this share of.
_UNRELATED = 1e-6
#: With more denominator degrees of freedom, F is chi-squared to ten digits.
_MOST_DF = 1e10


class WaldTests(NamedTuple):
    """Each array has an entry for each term."""

    #: On the scale of F, with every small-sample factor.
    f: FloatArray
    df: IntArray
    #: Infinite for a chi-squared test. If it is not positive, the rows cannot test the term, and p is 1.
    denominator_df: FloatArray
    log_p: FloatArray


def wald_tests(design: Design, fit: Fit, columns: IntArray, terms: Mapping[Feature, IntArray]) -> WaldTests:
    """Test the drop of each term's columns from the fit on `columns`.

    A pooled fit gets D1 (Li, Raghunathan and Rubin 1991). Raises `InputError` if a term's sandwich is singular.
    """
    blocks, names = _blocks(design, fit, columns, terms), list(terms)
    df = np.array([len(block[0]) for block in blocks], dtype=np.intp)
    f, below = np.zeros(len(df)), np.full(len(df), np.inf)
    for size in set(df.tolist()) - {0}:
        places = (df == size).nonzero()[0]
        estimates, naive, within, between, contrasts = map(np.array, zip(*(blocks[at] for at in places), strict=True))
        root = whitening(naive)
        design_effects, axes = np.linalg.eigh(root @ within @ root.mT)
        if (singular := design_effects[:, 0] < _SINGULAR).any():
            noun = "row" if design.groups is None else "group"
            raise InputError(
                f"There are too few {noun}s to test {names[places[singular.argmax()]]!r}, or the fit is exact: with "
                f"{counted(size, 'coefficient')} and {counted(design.n_groups, noun)}, its robust variance is "
                "singular. Merge rare levels, or `keep` or `exclude` the term."
            )
        root = axes.mT @ root / np.sqrt(design_effects)[..., None]
        increases = (root @ between * root).sum(axis=(1, 2)) / size
        f[places] = np.square(root @ estimates[..., None]).sum(axis=(1, 2)) / (size * (1 + increases))
        if fit.freedom is not None:
            below[places], factors = fit.freedom.of(contrasts, every_equation=True)
            f[places] *= factors
        if fit.between is not None:
            below[places] = _pooled_df(below[places], increases, size, fit.imputations)
    f[untestable := ~(below > 0)] = 0.0
    by_f = f_log_p(f, df, np.where(untestable, 1.0, below.clip(max=_MOST_DF)))
    return WaldTests(f, df, np.where(untestable, 0.0, below), np.where(below < _MOST_DF, by_f, chi2_log_p(f * df, df)))


@np.errstate(all="ignore")
def _pooled_df(complete_df: FloatArray, increase: FloatArray, size: int, imputations: int) -> FloatArray:
    """The denominator's degrees of freedom in D1, for `size` coefficients (Reiter 2007).

    His formula needs t over 4, and some degrees of freedom to spare. Without those, Barnard and Rubin's number takes
    the place of Rubin's in the formula of Li, Raghunathan and Rubin for a small t.
    """
    t, observed = size * (imputations - 1), complete_df * (1 - 2 / (complete_df + 3))
    few = np.minimum(barnard_rubin(complete_df, increase, imputations) * (size + 1) / 2, observed)
    if t <= 4:
        return np.where(complete_df > 0, few, 0.0)
    a = increase * t / (t - 2)
    # With u = 1 / (observed - 4 (1 + a)) and q = u (observed - 2 (1 + a)), the terms stay finite for endless data.
    u = 1 / (observed - 4 * (1 + a))
    q = 1 + 2 * (1 + a) * u
    terms = q / (1 + a) ** 2 + u * (8 * q + 4) / (1 + a) + u**2 * (4 / q + 16 * q + 8)
    return np.where(complete_df > 0, np.where(observed > 4 * (1 + a), 4 + 1 / (u + a**2 * terms / (t - 4)), few), 0.0)


def whitening(covariance: FloatArray) -> FloatArray:
    """For each matrix, one that turns its variables into uncorrelated ones of variance 1."""
    scale = np.sqrt(np.linalg.diagonal(covariance))[..., None, :]
    variances, axes = np.linalg.eigh(covariance / scale / scale.mT)
    return np.asarray(axes.mT / np.sqrt(variances.clip(min=np.finfo(float).eps))[..., None] / scale)


def diverging(X: FloatArray, fit: Fit) -> BoolArray:
    """Which coefficients of a separated fit run off to infinity.

    The rows that would hold such a one in place are fitted perfectly, and carry no information. So its error is huge
    over its column's range. It is also huge beside that of least squares, which tells it from one that is uncertain
    only because its column is far from zero, nearly a copy, or has an outlier.
    """
    leading = fit.coefficients.shape[1] - X.shape[1]
    known = ~np.isnan(fit.coefficients[0, leading:])
    plain = np.full(1 + len(known), np.nan)
    plain[np.append(True, known)] = _least_squares_errors(X[:, known])
    least = np.fmax(1 / np.append(1.0, np.where(known, np.ptp(X, axis=0), np.nan)), plain)
    errors = np.sqrt(fit.naive.diagonal()[: fit.coefficients.size]).reshape(fit.coefficients.shape)
    return np.asarray(errors > DIVERGING * np.append(least[:1].repeat(leading), least[1:])).ravel()


def _least_squares_errors(X: FloatArray) -> FloatArray:
    """Those of the intercept and the slopes, for noise of variance 1. An outlying row counts as an ordinary one."""
    centred = X - (medians := np.median(X, axis=0))
    spreads = np.array([np.median(sizes[sizes > 0]) for sizes in np.abs(centred.T)])
    rows = np.column_stack([np.ones(len(X)), centred / spreads])
    root = np.linalg.pinv(np.linalg.qr(rows / np.abs(rows).max(axis=1, keepdims=True), mode="r"))
    slopes = root[1:] / spreads[:, None]
    return np.asarray(np.linalg.norm(np.vstack([root[0] - medians @ slopes, slopes]), axis=1))


def _blocks(design: Design, fit: Fit, columns: IntArray, terms: Mapping[Feature, IntArray]) -> list[list[FloatArray]]:
    """For each term: what its drop sets to zero, its three covariances, and the first equation's contrasts."""
    entries, estimates = fit.slope_entries(design.has_intercept), fit.coefficients.ravel()
    between = np.zeros_like(fit.covariance) if fit.between is None else fit.between
    covariances = np.array([fit.naive, fit.covariance - between, between])
    aliased = np.isnan(estimates[entries[0]])
    dependence = aliasing(design, columns, aliased) if aliased.any() else None
    blocks = []
    for members in terms.values():
        leaving = np.zeros(len(columns), dtype=bool)
        leaving[columns.searchsorted(members)] = True
        own = entries[:, leaving & ~aliased].ravel()
        values, matrices = estimates[own], covariances[:, own[:, None], own]
        contrasts = (own[: len(own) // len(entries), None] == np.arange(len(between))).astype(float)
        if dependence and own.size:
            # Aliased columns that stay will take over some of what the leaving ones span.
            shares, spreads = dependence
            axes, lengths, _ = np.linalg.svd(shares[np.ix_(leaving[~aliased], ~leaving[aliased])])
            lost = axes[:, np.count_nonzero(lengths > _UNRELATED) :].T * spreads[leaving & ~aliased]
            contrasts, lost = lost @ contrasts, np.kron(np.eye(len(entries)), lost)
            values, matrices = lost @ values, lost @ matrices @ lost.T
        blocks.append([values, *matrices, contrasts])
    return blocks


def aliasing(design: Design, columns: IntArray, aliased: BoolArray) -> tuple[FloatArray, FloatArray]:
    """How the aliased columns are made of the others, all standardised within strata; and the columns' spreads."""
    X = design.dense(columns)
    strata = np.zeros(len(X)) if design.strata is None else design.strata
    _, first, stratum = np.unique(strata, return_index=True, return_inverse=True)
    X -= X[first][stratum]  # a constant becomes exactly zero
    X -= np.transpose([np.bincount(stratum, column) / np.bincount(stratum) for column in X.T])[stratum]
    spreads = np.linalg.norm(X, axis=0)
    X /= np.where(spreads > 0, spreads, 1.0)
    return np.asarray(np.linalg.lstsq(X[:, ~aliased], X[:, aliased])[0], dtype=float), spreads
