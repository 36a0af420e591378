"""Whether `Result.inference` keeps its promises, on simulated tables whose true slopes are known, and what it costs.

Each row draws 500 tables, or as many as PAREBACK_TABLES says. They are shared among all the cores.
"""

import os
import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import pareback as pb
from benchmarks.harness import Check, frame_of, timed

TABLES = int(os.environ.get("PAREBACK_TABLES", "500"))
#: The six slopes that are not zero, in standard errors of an uncorrelated gaussian column.
SIGNALS = np.array([8, -6, 4, -3, 3, 2])
#: What gives them about the same strength in each family.
STRENGTH = {"gaussian": 1, "binomial": 2.3, "poisson": 0.8, "cox": 1.3}
SEARCHES = {
    "backward by AIC": ({}, {}),
    "stepwise by p-values": ({"criterion": "pvalue"}, {"method": "stepwise", "start": []}),
    "exhaustive by AIC": ({}, {"method": "exhaustive"}),
    "backward by p-values": ({"criterion": "pvalue"}, {}),
    "mixed, backward by AIC": ({"groups": None, "random": "g"}, {}),
}


def graded_signals(n, p, family="gaussian", correlation=0.5, seed=0, factors=0, clusters=0, intercept=0):
    """A table, the options that describe it, and each true slope. Neighbouring columns correlate as given.

    `factors` adds so many columns of four levels, of which only the first has an effect. With `clusters`, the rows fall
    into groups of very uneven size, which share a random intercept and the values of every third column.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for column in range(1, p):
        X[:, column] = correlation * X[:, column - 1] + np.sqrt(1 - correlation**2) * X[:, column]
    unit, slopes = STRENGTH[family] / np.sqrt(n), np.zeros(p)
    slopes[np.linspace(0, p - 1, len(SIGNALS)).astype(int)] = SIGNALS * unit
    options, others, eta = {"target": "y", "family": family}, {}, np.full(n, float(intercept))
    truth = {f"x{column}": slope for column, slope in enumerate(slopes)}
    if clusters:
        others["g"] = g = rng.choice(clusters, n, p=(sizes := rng.lognormal(0, 1, clusters)) / sizes.sum())
        X[:, 1::3] = rng.standard_normal((clusters, p))[g, 1::3]
        options["groups"], eta = "g", eta + 0.5 * rng.standard_normal(clusters)[g]
    for factor in range(factors):
        codes, effects = rng.integers(4, size=n), np.array([0, 3, 6, 9]) * unit * (factor == 0)
        others[f"f{factor}"], eta = np.array(list("abcd"))[codes], eta + effects[codes]
        truth |= {f"f{factor}[{level}]": effect for level, effect in zip("bcd", effects[1:], strict=True)}
    eta += X @ slopes
    if family == "cox":
        event_time, last_seen = rng.exponential(np.exp(-eta)), rng.exponential(2.5, n)
        others |= {"y": np.minimum(event_time, last_seen), "event": (event_time < last_seen) * 1}
        options["event"] = "event"
    elif family == "poisson":
        others["y"] = rng.poisson(np.exp(eta))
    else:
        others["y"] = eta + rng.standard_normal(n) if family == "gaussian" else (eta + rng.logistic(size=n) > 0) * 1
    return frame_of(X, **others), options, pd.Series(truth)


def one_table(seed, search, shape):
    """A row for each selected coefficient: its inference, its plain figures and the truth."""
    frame, options, truth = graded_signals(**shape, seed=seed)
    with warnings.catch_warnings(action="ignore"):
        result = pb.select(pb.Regression(frame, **options | SEARCHES[search][0]), **SEARCHES[search][1])
    found, plain = result.inference(), result.model.summary()
    found.attrs = {}
    return found.assign(
        seed=seed,
        true=truth[found.index],
        plain=plain.pvalue.reindex(found.index),
        plain_term=result.model.tests().pvalue.reindex(found.term).to_numpy(),
        width=((found.high - found.low) / (plain.high - plain.low)).reindex(found.index),
    )


def simulate(work):
    return pd.concat(Parallel(-1)(delayed(work)(seed) for seed in range(TABLES)))


def row(search, n, p, family, correlation, has_target=True, **more):
    """Yields the row's check, and returns its coefficients."""
    shape = {"n": n, "p": p, "family": family, "correlation": correlation} | more
    found = simulate(partial(one_table, search=search, shape=shape))
    terms = found.groupby(["seed", "term"]).agg({"true": "any", "term_pvalue": "first", "plain_term": "first"})
    noise = terms[~terms.true]
    if more.get("factors"):  # The other rows have the columns of numbers.
        noise = noise[noise.index.get_level_values("term").str.startswith("f")]
    claimed, plain = (noise.term_pvalue < 0.05).mean(), (noise.plain_term < 0.05).mean()
    covered = ((found.low <= found.true) & (found.true <= found.high)).mean()
    infinite = int((~np.isfinite(found.high - found.low)).sum())
    kind = "".join(f", {name} {count}" for name, count in more.items())
    yield Check(
        f"{family}, {search}, {n} × {p}, correlation {correlation}{kind}",
        f"{claimed:.1%} of {len(noise):,} noise terms (plain {plain:.0%}); coverage {covered:.1%}; "
        f"width {found.width.median():.2f}; {infinite} infinite",
        *(("7.5%; 93%; 0", bool(claimed <= 0.075 and covered >= 0.93 and not infinite)) if has_target else ()),
    )
    return found


def split_once(seed):
    """The signals found by selecting on one half of the rows and testing on the other."""
    frame, options, truth = graded_signals(300, 20, seed=seed)
    selected = list(pb.select(pb.Regression(frame[:150], **options)).selected)
    tested = pb.select(pb.Regression(frame[150:], features=selected, **options), keep=selected).model.summary()
    return (tested.pvalue[selected] < 0.05) & (truth[selected] != 0)


def power():
    found = yield from row("backward by AIC", 300, 20, "gaussian", 0.5)
    signals = TABLES * len(SIGNALS)
    ours, halves = ((found.pvalue < 0.05) & (found.true != 0)).sum() / signals, simulate(split_once).sum() / signals
    yield Check("signals found", f"{ours:.1%}", f"at least splitting's {halves:.1%}", bool(ours >= halves))
    width = found.width.median()
    yield Check("median width over the plain interval's", f"{width:.2f}", "at most 1.35", bool(width <= 1.35))


def gaussian():
    yield from row("backward by AIC", 300, 20, "gaussian", 0)
    yield from row("backward by AIC", 300, 20, "gaussian", 0.85)
    yield from row("stepwise by p-values", 300, 20, "gaussian", 0.5)
    yield from row("exhaustive by AIC", 300, 12, "gaussian", 0.85)
    yield from row("backward by AIC", 300, 6, "gaussian", 0.5, factors=6)


def likelihoods():
    yield from row("backward by AIC", 400, 20, "binomial", 0.5)
    yield from row("stepwise by p-values", 400, 20, "binomial", 0.85)
    yield from row("backward by AIC", 400, 6, "binomial", 0, factors=6)
    yield from row("backward by AIC", 300, 20, "poisson", 0.85)
    yield from row("exhaustive by AIC", 300, 10, "poisson", 0)
    yield from row("backward by AIC", 300, 20, "cox", 0.5)
    yield from row("stepwise by p-values", 300, 20, "cox", 0)


def clustered():
    yield from row("backward by p-values", 600, 18, "gaussian", 0.5, clusters=40)


def mixed():
    yield from row("mixed, backward by AIC", 240, 12, "gaussian", 0.5, clusters=15)
    yield from row("mixed, backward by AIC", 240, 12, "poisson", 0.5, clusters=15)


def limits():
    """Where the full model's estimates are far from normal."""
    yield from row("backward by AIC", 96, 12, "binomial", 0.5, has_target=False)
    yield from row("backward by AIC", 600, 12, "binomial", 0.5, has_target=False, intercept=-3.5)


def on_wide_table(seed):
    frame, options, truth = graded_signals(150, 400, seed=seed)
    with warnings.catch_warnings(action="ignore"):
        found = pb.select(pb.Regression(frame, **options)).inference()
    claimed = truth[found.index[found.pvalue < 0.05]]
    return pd.DataFrame({"false": [(claimed == 0).any()], "strongest": ["x0" in claimed]})


def wide():
    false, strongest = simulate(on_wide_table).mean()
    measured = f"{false:.1%} of tables; the signal of 8 errors found in {strongest:.0%}"
    yield Check("splitting, gaussian, 150 × 400: any false claim", measured, "5%", bool(false <= 0.05))


def seconds():
    for n, p, most in ((400, 20, 0.3), (5000, 100, 5)):
        for family in ("gaussian", "binomial"):
            times = []
            for seed in range(5 if p < 50 else 2):
                frame, options, _ = graded_signals(n, p, family, seed=seed)
                times.append(timed(pb.select(pb.Regression(frame, **options)).inference, most=1)[0])
            measured = f"{np.median(times):.2f} s, the median of {len(times)} tables"
            yield Check(f"inference, {family}, {n:,} × {p}", measured, f"{most} s", bool(np.median(times) <= most))


CASES = [power, gaussian, likelihoods, clustered, mixed, limits, wide, seconds]
