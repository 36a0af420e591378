"""Searches that would take minutes if each candidate had a fit of its own."""

import numpy as np

import pareback as pb
from benchmarks import workloads
from benchmarks.harness import Check, Row, frame_of, timed, warm
from benchmarks.sweep.tasks import TASKS


def within(work, seconds, most):
    return Check(work, f"{seconds:.2f} s", f"under {most} s", seconds < most)


def design_based_aic():
    X, y = workloads.regression(2000, 100)
    roles = {"sampling_weights": np.random.default_rng(0).lognormal(5, 0.5, len(y)), "groups": np.arange(len(y)) // 5}
    for role, values in roles.items():
        objective = pb.Regression(frame_of(X, y=y, role=values), "y", criterion="aic", **{role: "role"})
        seconds, _ = timed(lambda objective=objective: pb.select(objective, "backward", progress=False))
        yield within(f"gaussian, backward by the design-based AIC, `{role}`, 2,000 × 100", seconds, 3)


def adds_with_groups():
    def forward(frame, **options):
        objective = pb.Regression(frame, "y", criterion="pvalue", **options)
        return warm(lambda: pb.select(objective, "forward", size=8, progress=False))[0]

    for family in ("gaussian", "binomial"):
        X, y, _ = workloads.few_signals(500, 1000, family, signals=8)
        plain, robust = forward(frame_of(X, y=y)), forward(frame_of(X, y=y, g=np.arange(len(y)) // 5), groups="g")
        yield Row(f"{family}, forward to 8 by Wald, 100 groups, 500 × 1,000", "without `groups`", plain, robust, 0.1)


def sparse_multinomial():
    seconds, _ = timed(TASKS["sparse, multinomial"](800, 80).in_python)
    yield within("multinomial, forward to 8, sparse, 800 × 8,000", seconds, 3)


CASES = [design_based_aic, adds_with_groups, sparse_multinomial]
