"""The formulas of the criteria and of the tests' p-values. Each takes numbers or arrays, and broadcasts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

from pareback.core.arrays import FloatArray
from pareback.engine.problem import Criterion

Numbers: TypeAlias = float | NDArray[Any]

INFORMATION_CRITERIA = ("aic", "aicc", "bic", "ebic")
LEAST_SQUARES_CRITERIA = ("cp", "adjr2", "rss", "press")
CRITERIA = (*INFORMATION_CRITERIA, *LEAST_SQUARES_CRITERIA, "pvalue")
TESTS = ("f", "lr", "wald", "score")

#: Below this, a tail area is about to underflow, so its log comes from a continued fraction.
_FAR_TAIL = 1e-250
_FRACTION_DEPTH = 40


def criterion_named(name: str, n: int, alpha: tuple[float, float] | None = None) -> Criterion:
    """The criterion on `n` observations. `alpha` goes with "pvalue"."""
    scale = {"adjr2": 1.0, "rss": 0.0, "press": 0.0}.get(name, float(n))
    stops_at_once = name not in ("adjr2", "rss", "press")
    return Criterion(name, maximize=name == "adjr2", scale=scale, stops_at_once=stops_at_once, alpha=alpha)


@dataclass(frozen=True)
class Penalties:
    """What an information criterion adds to -2 log L. A `rank` counts the coefficients, intercepts included."""

    #: The design's `sample_size`.
    n: int
    #: The number of columns to choose from.
    candidates: int
    #: See `Family.other_parameters`.
    others: int = 0
    equations: int = 1
    #: The rank of the model with no columns.
    null_rank: int = 1

    @property
    def most_rank_for_aicc(self) -> int:
        """Beyond this rank, AICc is infinite."""
        return self.n - 2 - self.others

    def of(self, name: str, rank: Numbers) -> FloatArray:
        """The penalty of "pvalue" is that of AIC. Extended BIC (Chen and Chen 2008) has gamma = 1."""
        parameters = rank + self.others
        penalty = parameters * (math.log(self.n) if name in ("bic", "ebic") else 2.0)
        if name == "aicc":
            penalty = penalty + _per_df(2.0 * parameters * (parameters + 1), self.n - parameters - 1)
        elif name == "ebic":
            columns = np.asarray((rank - self.null_rank) // self.equations, dtype=np.intp)
            penalty = penalty + 2 * self._log_subsets.take(columns, mode="clip")
        return np.asarray(penalty)

    def least(self, name: str, rank: Numbers) -> FloatArray:
        """The least penalty at this rank or a higher one. That of "ebic" is concave, and may fall towards the end."""
        full = self.null_rank + self.candidates * self.equations
        return np.minimum(self.of(name, rank), self.of(name, full)) if name == "ebic" else self.of(name, rank)

    @cached_property
    def _log_subsets(self) -> FloatArray:
        """The log of the number of subsets of each size."""
        sizes = np.arange(1, self.candidates + 1)
        return np.append(0.0, np.log(sizes[::-1] / sizes).cumsum())


@dataclass(frozen=True)
class GaussianLosses:
    """Losses from a weighted residual sum of squares and a rank, which counts the intercept."""

    n: int
    #: The residual sum of squares of the intercept alone.
    total: float
    #: See `Design.log_weights`.
    log_weights: float = 0.0
    #: The full model's residual mean square. Only "cp" needs it.
    full_variance: float = math.nan
    #: See `Penalties`.
    candidates: int = 0

    def minus_2_log_l(self, rss: Numbers) -> Numbers:
        """`rss` is positive: the backend floors that of a perfect fit."""
        value: Numbers = self.n * np.log(rss) + self._constant
        return value

    def likelihood_ratio(self, small_rss: Numbers, large_rss: Numbers) -> Numbers:
        """The statistic of a smaller model against a larger one."""
        value: Numbers = self.n * np.log(small_rss / large_rss)
        return value

    @cached_property
    def _constant(self) -> float:
        return self.n * (math.log(2 * math.pi / self.n) + 1) - self.log_weights

    @cached_property
    def _penalties(self) -> Penalties:
        return Penalties(self.n, self.candidates, others=1)

    def floor(self, name: str, rss: Numbers, rank: Numbers) -> FloatArray:
        """The least loss with this `rss` or more, and this `rank` or more."""
        if name != "ebic":
            return self.loss(name, rss, rank)
        return np.asarray(self.minus_2_log_l(rss) + self._penalties.least(name, rank))

    def loss(self, name: str, rss: Numbers, rank: Numbers) -> FloatArray:
        """The loss under any criterion but "press". It rises with `rss`; for "adjr2" it is minus the score."""
        if name == "rss":
            return np.asarray(rss, dtype=float)
        if name == "cp":
            return np.asarray(rss / self.full_variance + (2.0 * rank - self.n))
        if name == "adjr2":
            return np.asarray(_per_df(rss * ((self.n - 1) / self.total), self.n - rank) - 1.0)
        return np.asarray(self.minus_2_log_l(rss) + self._penalties.of(name, rank))


def chi2_log_p(statistic: Numbers, df: Numbers) -> FloatArray:
    """The log of the chi-squared upper tail. A term with no degrees of freedom has p = 1."""
    value = np.where(np.greater(df, 0), np.maximum(statistic, 0.0), 0.0)
    df = np.maximum(df, 1.0)
    return _log_tail(scipy.special.chdtrc(df, value), _far_chi2_tail, value, df)


def f_log_p(statistic: Numbers, df: Numbers, residual_df: Numbers) -> FloatArray:
    """The log of the F upper tail. A term with no degrees of freedom has p = 1, whatever its statistic."""
    value = np.where(np.greater(df, 0), np.maximum(statistic, 0.0), 0.0)
    df = np.maximum(df, 1.0)
    return _log_tail(scipy.special.fdtrc(df, residual_df, value), _far_f_tail, value, df, residual_df)


def _per_df(amount: Numbers, df: Numbers) -> FloatArray:
    return np.where(np.greater(df, 0), amount / np.maximum(df, 1), np.inf)


def _log_tail(area: FloatArray, far_tail: Callable[..., FloatArray], *arguments: Numbers) -> FloatArray:
    log_p = np.asarray(np.log(np.maximum(area, _FAR_TAIL)))
    if (far := np.asarray(area < _FAR_TAIL)).any():
        statistic, *dfs = (np.broadcast_to(argument, far.shape)[far] for argument in arguments)
        # An infinite statistic (a perfect fit) stays finite, so that it can be ranked and tied.
        log_p[far] = far_tail(np.minimum(statistic, 1e290), *dfs)
    return log_p


def _far_chi2_tail(statistic: FloatArray, df: FloatArray) -> FloatArray:
    """Legendre's continued fraction for the incomplete gamma function."""
    a, x = df / 2, statistic / 2
    rest = np.zeros_like(x)
    for k in range(_FRACTION_DEPTH, 0, -1):
        rest = k * (a - k) / (x + 2 * k + 1 - a + rest)
    return np.asarray(a * np.log(x) - x - scipy.special.gammaln(a) - np.log(x + 1 - a + rest))


def _far_f_tail(statistic: FloatArray, df: FloatArray, residual_df: FloatArray) -> FloatArray:
    """The continued fraction for the incomplete beta function (DLMF 8.17.22)."""
    a, b, odds = residual_df / 2, df / 2, statistic * df / residual_df
    x = 1 / (1 + odds)
    rest, m = np.zeros_like(x), np.arange(_FRACTION_DEPTH, 0, -1)[:, None]
    even_terms = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
    odd_terms = -(a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1))
    for even, odd in zip(even_terms, odd_terms, strict=True):
        rest = odd / (1 + even / (1 + rest))
    return np.asarray(
        -a * np.log1p(odds) - b * np.log1p(1 / odds) - np.log(a) - scipy.special.betaln(a, b) - np.log1p(rest)
    )
