import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def plots():
    """Unbalanced plots within sites, crossed with raters. `flat` is a grouping whose levels do not differ at all."""
    rng, n = np.random.default_rng(11), 400
    site = np.sort(rng.choice(14, n, p=(shares := np.arange(1.0, 15) ** 1.5) / shares.sum()))
    plot, rater = rng.integers(1 + site % 4), rng.integers(30, size=n)
    a, b, noise = rng.standard_normal((3, n))
    t, kind = rng.integers(2001, 2008, n), rng.choice(["low", "mid", "top"], n)
    shift = 0.8 * rng.standard_normal(14)[site] + 0.6 * rng.standard_normal((14, 4))[site, plot]
    eta = 0.5 * a + 0.4 * (kind == "mid") + shift + 0.5 * rng.standard_normal(30)[rater]
    slopes = (0.3 * rng.standard_normal(14)[site] + 0.1) * (t - 2004) + 0.5 * rng.standard_normal(30)[rater] * b
    y, size, trials = eta + slopes + rng.standard_normal(n), rng.uniform(0.5, 3, n), rng.integers(1, 7, n)
    hits = rng.binomial(trials, 1 / (1 + np.exp(-eta)))
    frame = pd.DataFrame({"a": a, "b": b, "noise": noise, "t": t - 2001, "year": t, "kind": kind, "size": size})
    return frame.assign(
        soil=np.array(["clay", "loam", "sand"])[site % 3],
        height=rng.standard_normal(14)[site],
        site=[f"s{each}" for each in site],
        plot=plot,
        rater=rater,
        flat=y.argsort().argsort() % 8,
        y=y,
        ill=(eta + rng.logistic(size=n) > 0).astype(int),
        hits=hits,
        misses=trials - hits,
        count=rng.poisson(size * np.exp(eta / 2)),
        row=np.arange(n),
        copies=rng.integers(1, 4, n),
    )


@pytest.fixture(scope="session")
def matched():
    """Sets of uneven size. `case` marks one row of each, and `cases` any number, from none to all."""
    rng = np.random.default_rng(12)
    sets = rng.permutation(np.arange(70).repeat(rng.integers(1, 8, 70)))
    a, noise = rng.standard_normal((2, len(sets))) + rng.standard_normal(70)[sets]
    frame = pd.DataFrame({"set": sets, "a": a, "noise": noise, "kind": rng.choice(["low", "mid", "top"], len(sets))})
    risk = a + (frame["kind"] == "mid") + rng.gumbel(size=len(sets))
    return frame.assign(
        age=rng.integers(20, 60, 70)[sets],
        dose=rng.random(len(sets)),
        case=(risk == risk.groupby(sets).transform("max")).astype(int),
        cases=(risk > 1).astype(int),
    )
