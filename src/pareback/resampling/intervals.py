"""95% intervals for the metrics of one fitted model on test rows, from the bootstrap.

An interval is the estimate ± t standard errors, on a scale that stretches the metric's range over all numbers: the
logit for an AUC, the log for a loss. So it leans away from a bound, and needs fewer resamples than percentiles would.

A large table is resampled in part. A variance falls as one over the number of clusters, so that of m clusters drawn
from k, times m / k, is that of the whole table. This is the "m out of n" bootstrap.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import counted
from pareback.engine.observations import run_length
from pareback.engine.problem import Predictions, RowLayout, Sample
from pareback.numerics.metrics.validation import range_of

#: The number of resamples is the rows that all of them may hold, over the rows of one, within these limits.
_BUDGET, _FEWEST, _MOST = 1_000_000, 30, 200
#: A resample is the smallest part of the table that holds this many rows, clusters and events.
_ROWS, _CLUSTERS, _EVENTS = 5000, 50, 50
#: With fewer degrees of freedom, the spread of the resamples says too little.
_LEAST_FREEDOM = 4
#: A metric needs a value in this share of the resamples.
_LEAST_DEFINED = 0.75
#: No resample exceeds the table's own maximum, so the bootstrap fails for these.
_EXTREMES = ("max_error", "neg_max_error")
_UNKNOWN_GROUPS = (
    "There are no intervals, since the fitted rows come in groups and those of the test rows are unknown. Give the "
    "test table the same column, or in Python give test_groups."
)

Intervals = dict[str, tuple[float, float]]


class Bootstrap(NamedTuple):
    """How to draw from some rows."""

    #: Given a generator and a number of clusters: the rows, ascending, and their counts if the rows have counts.
    draw: Callable[[np.random.Generator, int], tuple[IntArray, FloatArray | None]]
    n_clusters: int
    #: How many independent draws the table amounts to: its clusters, or their runs.
    n_draws: float
    #: The same, less one for each stratum.
    freedom: float
    description: str


def intervals(
    sample: Sample, predictions: Predictions, estimates: Mapping[str, float], seed: int
) -> tuple[Intervals, str]:
    """An interval for each of `estimates` that can have one; and how they were made, or why there are none."""
    if (layout := sample.layout) is None:
        return {}, _UNKNOWN_GROUPS
    n_rows = int(np.count_nonzero(np.asarray(sample.used)))
    bootstrap = _bootstrap(layout, n_rows)
    if bootstrap.freedom < _LEAST_FREEDOM:
        return {}, f"There are no intervals, since {bootstrap.description} are too few to resample."
    estimates = {name: value for name, value in estimates.items() if math.isfinite(value) and name not in _EXTREMES}
    ranges = {name: range_of(name, value) for name, value in estimates.items()}
    part = min(max(_ROWS / n_rows, _CLUSTERS / bootstrap.n_draws, _EVENTS / _n_events(sample, layout)), 1.0)
    # A score of the user's own may be a total, which grows with the rows. So it gets resamples of the full size.
    shares = {name: part if ranges[name] else 1.0 for name in estimates}
    found = {}
    for share in set(shares.values()):
        names = [name for name in estimates if shares[name] == share]
        for name, (mean, margin) in _spreads(predictions, names, bootstrap, share, n_rows, seed).items():
            low, high = ranges[name] or (-math.inf, math.inf)
            # Every resample of perfect predictions is perfect too, which is no evidence that new rows would be.
            if low < estimates[name] < high and not math.isclose(estimates[name], high):
                start, end = stretched(estimates[name], margin, low, high)
                # KS is a maximum over thresholds, so chance inflates it, by a bias that falls as the rows to the 2/3.
                bias = max(mean - estimates[name], 0.0) * share ** (2 / 3) if name == "ks" else 0.0
                found[name] = max(start - bias, low), end
    return {name: found[name] for name in estimates if name in found}, (
        f"The 95% intervals come from a bootstrap of {bootstrap.description}, with the model held fixed."
    )


def _spreads(
    predictions: Predictions, names: list[str], bootstrap: Bootstrap, share: float, n_rows: int, seed: int
) -> dict[str, tuple[float, float]]:
    """Each metric's mean over resamples of a `share` of the clusters, and the half-width of its interval."""
    from scipy.special import stdtrit

    rng, size = np.random.default_rng(seed), round(share * bootstrap.n_clusters)
    scores = np.full((min(max(round(_BUDGET / (share * n_rows)), _FEWEST), _MOST), len(names)), np.nan)
    # A resample may lack a class. A scorer may warn of that, or fail in any way, and then the resample does not count.
    with warnings.catch_warnings(action="ignore"):
        for row in scores:
            rows, counts = bootstrap.draw(rng, size)
            try:
                row[:] = list(predictions.resampled(rows, counts, names).values())
            except MemoryError:
                raise
            except Exception:
                continue
    # Draws vary about their strata's own means, so they understate the variance as a division by n in place of n - 1.
    scale = size / bootstrap.n_clusters * bootstrap.n_draws / bootstrap.freedom
    spreads = {}
    for name, column in zip(names, scores.T, strict=True):
        if len(defined := column[np.isfinite(column)]) >= _LEAST_DEFINED * len(column):
            # The variance is uncertain for both the few clusters and the few resamples.
            freedom = 1 / (1 / bootstrap.freedom + 1 / (len(defined) - 1))
            error = math.sqrt(scale * defined.var(ddof=1))
            spreads[name] = float(defined.mean()), float(stdtrit(freedom, 0.975) * error)
    return spreads


def stretched(value: float, margin: float, low: float, high: float) -> tuple[float, float]:
    """`value` ± `margin`, taken on the scale log(value - low) - log(high - value). An infinite bound drops its term."""
    below, above = 1 / (value - low), 1 / (high - value)
    if not below + above:
        return value - margin, value + margin
    growth = math.exp(min(margin * (below + above), 50))
    start, end = (value + (each - 1) / (below + each * above) for each in (1 / growth, growth))
    return max(start, low), min(end, high)


def _n_events(sample: Sample, layout: RowLayout) -> float:
    """How many rows the metrics rest on: the events, or the rarest class.

    For an outcome with weighted deviations d, it is (Σ d²)² / Σ d⁴. That is about the number of events where they are
    rare, and is small too where a few values or weights dominate.
    """
    if sample.follow_up is not None:
        return max(float(sample.follow_up.event.sum()), 1.0)
    if sample.observed is not None and np.ptp(sample.observed):
        deviations = sample.observed - np.average(sample.observed, weights=sample.weights)
        deviations = deviations if sample.weights is None else deviations * sample.weights
        squares = np.square(deviations / (np.abs(deviations).max() or 1.0))
        return float(squares.sum() ** 2 / (squares @ squares)) if squares.any() else 1.0
    return math.inf if layout.strata is None else float(np.unique(layout.strata, return_counts=True)[1].min())


def _bootstrap(layout: RowLayout, n_rows: int) -> Bootstrap:
    """It keeps together what `Observations.draw` does, in time that grows only with the rows drawn."""
    if layout.counts is not None:
        total = int(layout.counts.sum())
        chances = layout.counts / total

        def draw_counts(rng: np.random.Generator, size: int) -> tuple[IntArray, FloatArray]:
            counts = rng.multinomial(size, chances)
            return counts.nonzero()[0], counts[counts > 0].astype(float)

        return Bootstrap(draw_counts, total, total, total - 1, counted(total, "observation"))
    clusters = np.arange(n_rows) if layout.groups is None else layout.groups
    members, sizes = clusters.argsort(kind="stable"), np.bincount(clusters)
    firsts, count = sizes.cumsum() - sizes, len(sizes)
    strata = np.zeros(count, np.intp) if layout.drawn_within is None else layout.drawn_within[members[firsts]]
    # With the clusters in order of stratum: where each one's stratum begins, and how many it holds.
    order, totals = strata.argsort(kind="stable"), np.bincount(strata)
    begins, widths = (totals.cumsum() - totals)[strata[order]], totals[strata[order]]
    length = run_length(count) if layout.ordered else 1

    def draw(rng: np.random.Generator, size: int) -> tuple[IntArray, None]:
        if layout.ordered:
            drawn = (rng.integers(count, size=(-(-size // length), 1)) + np.arange(length)).ravel()[:size] % count
        else:
            places = np.arange(size) * count // size  # Even steps give each stratum its share.
            drawn = order[begins[places] + rng.integers(widths[places])]
        ends = sizes[drawn].cumsum()
        return np.sort(
            members[np.arange(ends[-1]) + np.repeat(firsts[drawn] + sizes[drawn] - ends, sizes[drawn])]
        ), None

    description = counted(count, "row" if layout.groups is None else "group")
    description += f" in runs of {length}" * (length > 1) + f" within {len(totals):,} strata" * (len(totals) > 1)
    return Bootstrap(draw, count, count / length, count / length - len(totals), description)
