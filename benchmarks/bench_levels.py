"""Categories with many levels. Times are of the processor, on one thread."""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import pareback as pb
from benchmarks.harness import Check, frame_of

SESSION = """
import sys, pareback as pb
result = pb.select(pb.Regression("rows.csv", "y", categorical="zone"))
print(result)
result.save("result.json")
pb.load("result.json").model.predict("rows.csv")
"""
#: Runs a command, and prints its processor time and its peak memory in bytes, as Linux counts it.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


def zoned(family, n_rows, n_levels, spread):
    """Twenty numbers, of which three matter, and a category whose k-th level is 1 / k as common as the first."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, n_levels + 1)
    codes = rng.permutation(
        np.append(range(n_levels), rng.choice(n_levels, n_rows - n_levels, p=shares / shares.sum()))
    )
    X = rng.standard_normal((n_rows, 20))
    eta = X[:, :3] @ [0.5, 0.3, 0.2] + spread * rng.standard_normal(n_levels)[codes]
    latent = eta + rng.logistic(size=n_rows)
    targets = {
        "gaussian": latent,
        "binomial": (latent > 0).astype(int),
        "ordinal": np.digitize(latent, [-1, 0, 1.5]),
        "negative-binomial": rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
    }
    return frame_of(X, zone=[f"z{code}" for code in codes], y=targets[family])


def measured(work, folder, *arguments):
    command = [sys.executable, "-c", MEASURE, sys.executable, *arguments]
    seconds, peak = map(float, subprocess.check_output(command, cwd=folder).split())
    return Check(work, f"{seconds:.1f} s, {peak / 1e9:.2f} GB", "under 10 s and 1 GB", seconds < 10 and peak < 1e9)


def thousands():
    """Whole processes, from reading the file on."""
    for family, n_rows in (("gaussian", 50_000), ("binomial", 25_000)):
        work = f"{family}, {n_rows:,} × 20 and 5,000 levels"
        with tempfile.TemporaryDirectory() as folder:
            zoned(family, n_rows, 5_000, 3.0).to_csv(Path(folder, "rows.csv"), index=False)
            yield measured(f"{work}: select, print, save, load and predict", folder, "-c", SESSION)
            assert "zone" in pb.load(Path(folder, "result.json")).selected
            flags = ["rows.csv", "--target", "y", "--categorical", "zone", "--save", "again.json"]
            yield measured(f"{work}: `pareback select --save`", folder, "-m", "pareback", "select", *flags)


def hundreds():
    for family in ("negative-binomial", "ordinal"):
        with warnings.catch_warnings(action="ignore", category=pb.SelectionWarning):
            str(pb.select(pb.Regression(zoned(family, 200, 3, 1.0)[["x0", "y"]], "y", family=family)))  # for imports
            frame, started = zoned(family, 5_000, 200, 1.0), time.process_time()
            str(result := pb.select(pb.Regression(frame, "y", family=family)))
        seconds = time.process_time() - started
        assert "zone" in result.selected
        work = f"{family}, 5,000 × 20 and 200 skewed levels: select and print"
        yield Check(work, f"{seconds:.2f} s", "under 2 s", seconds < 2)


CASES = [thousands, hundreds]
