"""Made-up patients with an outcome of every kind. R's figures in the tests of the checks come from these tables."""

import numpy as np
import pandas as pd


def cohort(n_rows, seed, shift=0.0):
    """`shift` raises every outcome, as in a later and sicker sample."""
    rng = np.random.default_rng(seed)
    a, b, site = rng.normal(size=n_rows), rng.normal(size=n_rows), rng.integers(3, size=n_rows)
    eta, exposure = a + 0.5 * b + shift, rng.uniform(-0.5, 0.5, n_rows)
    failure, end = 300 * rng.exponential(np.exp(-eta - site / 2)), rng.exponential(600, n_rows)
    stop = np.ceil(np.minimum(failure, end))
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "site": np.array(["north", "south", "west"])[site],
            "w": rng.uniform(0.5, 3, n_rows),
            "exposure": exposure,
            "ill": (rng.logistic(size=n_rows) < eta - 1) * 1,
            "level": eta + rng.normal(size=n_rows),
            "visits": rng.poisson(np.exp(eta / 2 + exposure) * rng.gamma(2, 0.5, n_rows)),
            "cost": rng.gamma(3, np.exp(eta / 2)),
            "grade": np.digitize(eta + rng.logistic(size=n_rows), [-1, 0, 1]),
            "start": np.floor(np.minimum(rng.exponential(40, n_rows) * (rng.random(n_rows) < 0.5), stop - 1)),
            "stop": stop,
            "died": (failure < end) * 1,
        }
    )


EARLY, LATE = cohort(400, 0), cohort(300, 1, shift=0.4)
