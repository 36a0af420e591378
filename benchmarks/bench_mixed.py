"""Mixed models, against R's lme4 and lmerTest (Debian: r-cran-lme4 r-cran-lmertest)."""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import pareback as pb
from benchmarks import workloads
from benchmarks.harness import Check, Row, process, timed_in_r, warm

SETUP = """
suppressMessages(library({package}))
f <- {formula}
kept <- function(fit) attr(terms(fit), "term.labels")
"""
BY_F = "get_model(step(lmer(f, d), reduce.random = FALSE))"
#: lmerTest's `step` takes no `glmer`.
BY_AIC = """
fit <- glmer(f, d, binomial)
while ((best <- which.min((drops <- drop1(fit))$AIC)) > 1) fit <- update(fit, paste(". ~ . -", rownames(drops)[best]))
fit
"""
RATINGS = "y ~ service + studage + lectage + dept + (1 | s) + (1 | d)"
RANKS = ["studage", "lectage", "dept"]
PEAK = f"""
import re, sys, pareback as pb
pb.select(pb.Regression(sys.argv[1], formula={RATINGS!r}, categorical={RANKS!r}))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def formula_of(frame, random):
    return f"y ~ {' + '.join(name for name in frame if name.startswith('x'))} + {random}"


def search(frame, formula, **options):
    return warm(lambda: pb.select(pb.Regression(frame, formula=formula, **options), "backward"))


def gaussian():
    frame = workloads.multilevel(10_000, 20)
    for random, target in (("(1 | g)", 30), ("(1 | g) + (1 | h)", 20)):
        formula = formula_of(frame, random)
        peer_seconds, chosen = timed_in_r(frame, BY_F, "kept(fit)", SETUP.format(package="lmerTest", formula=formula))
        seconds, result = search(frame, formula, criterion="pvalue")
        work = f"gaussian, backward by F, `{random}`, 10,000 × 20".replace("|", "\\|")
        yield Row(work, "R `lmerTest::step`", peer_seconds, seconds, target, set(chosen) == set(result.selected))


def logistic():
    formula = formula_of(frame := workloads.multilevel(3000, 12, "binomial"), "(1 | g)")
    peer_seconds, chosen = timed_in_r(frame, BY_AIC, "kept(fit)", SETUP.format(package="lme4", formula=formula))
    seconds, result = search(frame, formula)
    work, peer = "logistic, backward by AIC, `(1 \\| g)`, 3,000 × 12", "R, a loop of `drop1(glmer)`"
    yield Row(work, peer, peer_seconds, seconds, 100, set(chosen) == set(result.selected))


def ratings():
    """lme4's InstEval: 2,972 students' ratings of 1,128 lecturers at ETH Zurich."""
    setup = SETUP.format(package="lme4", formula=RATINGS)
    peer_seconds, (aic,) = timed_in_r(pd.DataFrame({"x": [0]}), "lmer(f, InstEval, REML = FALSE)", "AIC(fit)", setup)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        process("Rscript", "-e", "write.csv(lme4::InstEval, commandArgs(TRUE), row.names = FALSE)", path)()
        seconds, result = search(pd.read_csv(path), RATINGS, categorical=RANKS)
        peak = int(process(sys.executable, "-c", PEAK, path)()) * 1024 / 1e9
    work = "InstEval, 73,421 rows, students crossed with lecturers"
    note = f"the starting AICs differ by {abs(result.start_score - float(aic)):.0e}"
    yield Row(f"{work}: the whole search", "one `lmer` fit", peer_seconds, seconds, 1, note=note)
    yield Check(f"{work}: peak memory of the process", f"{peak:.2f} GB", "under 1 GB", peak < 1)


def more_rows():
    for family, rows, columns, random, options in (
        ("gaussian", 10_000, 20, "(1 | g) + (1 | h)", {"criterion": "pvalue"}),
        ("binomial", 3000, 12, "(1 | g)", {}),
    ):
        frames = [workloads.multilevel(each, columns, family) for each in (rows, 10 * rows)]
        few, many = (search(frame, formula_of(frame, random), **options)[0] for frame in frames)
        work = f"{family}, {10 * rows:,} rows against {rows:,}"
        yield Check(work, f"{many / few:.1f} times as long", "at most about 10", many / few < 12)


CASES = [gaussian, logistic, ratings, more_rows]
