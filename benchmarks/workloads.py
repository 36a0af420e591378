"""Synthetic problems. Neighbouring columns correlate at 0.5, and a fifth of the columns carry signal."""

import numpy as np

CORRELATION = 0.5


def _correlate(X, correlation):
    for previous, column in zip(X.T[:-1], X.T[1:], strict=True):
        column *= np.sqrt(1 - correlation**2)
        column += correlation * previous
    return X


def _events(log_odds, rng):
    return (rng.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))).astype(int)


def _design(rows, columns, seed, correlation):
    """The columns, their combined signal at unit variance, and the generator to draw a target from."""
    rng = np.random.default_rng(seed)
    X = _correlate(rng.standard_normal((rows, columns)), correlation)
    carriers = rng.choice(columns, max(3, columns // 5), replace=False)
    signal = X[:, carriers] @ rng.standard_normal(len(carriers))
    return X, signal / signal.std(), rng


def regression(rows, columns, seed=0, correlation=CORRELATION):
    X, signal, rng = _design(rows, columns, seed, correlation)
    return X, signal + rng.standard_normal(rows)


def classification(rows, columns, seed=0, correlation=CORRELATION):
    X, signal, rng = _design(rows, columns, seed, correlation)
    return X, _events(1.5 * signal, rng)


def counts(rows, columns, seed=0, correlation=CORRELATION):
    X, signal, rng = _design(rows, columns, seed, correlation)
    return X, rng.poisson(np.exp(0.5 * signal))


def survival(rows, columns, seed=0, correlation=CORRELATION):
    """The columns, follow-up times, and events with about 30% censored."""
    X, signal, rng = _design(rows, columns, seed, correlation)
    times = rng.exponential(np.exp(-signal))
    return X, times, (rng.random(rows) < 0.7).astype(int)


def few_signals(rows, columns, family="gaussian", signals=15, correlation=CORRELATION, seed=0):
    """The columns, a target, and the few columns that carry its clear signal."""
    rng = np.random.default_rng(seed)
    X = np.ascontiguousarray(_correlate(rng.standard_normal((columns, rows)).T, correlation))
    carriers = np.sort(rng.choice(columns, signals, replace=False))
    signs = rng.choice([-1, 1], signals)
    signal = X[:, carriers] @ (signs * rng.uniform(0.7, 1.3, signals))
    signal /= signal.std()
    targets = {
        "gaussian": lambda: 1.5 * signal + rng.standard_normal(rows),
        "poisson": lambda: rng.poisson(np.exp(0.5 + signal)),
        "binomial": lambda: _events(3.5 * signal, rng),
    }
    return X, targets[family](), carriers


def word_counts(rows, columns, seed=0):
    """Sparse counts of 60 words a row by Zipf's law, a 0/1 target, and the ten common words that drive it."""
    from scipy.sparse import coo_array

    rng = np.random.default_rng(seed)
    commonness = 1 / (10 + np.arange(columns))
    words = rng.choice(columns, 60 * rows, p=commonness / commonness.sum())
    X = coo_array((np.ones(len(words)), (np.arange(len(words)) // 60, words)), shape=(rows, columns)).tocsr()
    carriers = np.sort(rng.choice(100, 10, replace=False))
    signal = X[:, carriers] @ np.tile([1.5, -1.5], 5)
    return X, _events(signal - signal.mean(), rng), carriers


def with_decoys(frame, seed=0):
    """The frame, and two shuffled copies of each column under names that begin with "decoy"."""
    rng = np.random.default_rng(seed)
    parts = [frame]
    for copy in (1, 2):
        shuffled = frame.apply(lambda column: column.take(rng.permutation(len(frame))).set_axis(frame.index))
        parts.append(shuffled.add_prefix(f"decoy{copy}_"))
    return parts[0].join(parts[1:])


def multilevel(rows, columns, family="gaussian", seed=0):
    """A frame of independent columns x0, x1, …, of which the first four drive "y", and two crossed groupings.

    Each level of "g" has about 30 rows, and "h" has 40 levels. Both shift "y" by random intercepts.
    """
    import pandas as pd

    rng, n_groups = np.random.default_rng(seed), rows // 30
    frame = pd.DataFrame(rng.standard_normal((rows, columns)), columns=[f"x{j}" for j in range(columns)])
    eta = 0.3 * frame.to_numpy()[:, :4].sum(axis=1)
    frame["g"], frame["h"] = rng.integers(n_groups, size=rows), rng.integers(40, size=rows)
    for name, count, spread in (("g", n_groups, 0.7), ("h", 40, 0.4)):
        eta += spread * rng.standard_normal(count)[frame[name]]
    targets = {
        "gaussian": lambda: eta + rng.standard_normal(rows),
        "binomial": lambda: (eta + rng.logistic(size=rows) > 0).astype(int),
        "poisson": lambda: rng.poisson(np.exp(eta)),
    }
    return frame.assign(y=targets[family]())
