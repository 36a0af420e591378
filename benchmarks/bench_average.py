"""Every model near the best, and their average. Our times include the selection that `average` starts from."""

import statistics
from contextlib import suppress

import numpy as np

import pareback as pb
from benchmarks.harness import Check, Row, Skip, frame_of, real_data, timed, timed_in_r, warm
from benchmarks.workloads import classification, regression

DREDGE = """
    ranked <- MuMIn::dredge(lm(siri ~ ., d, na.action = na.fail))
    MuMIn::model.avg(ranked, subset = delta <= 4)
"""
ANSWER = "c(nrow(fit$msTable), format(coef(fit, full = TRUE)[c('(Intercept)', names(d)[-1])], digits = 12))"


def averaged(frame, target="y", within=4, **options):
    return pb.average(pb.select(pb.Regression(frame, target, **options), n_jobs=1), within)


def body_fat():
    frame = real_data("bodyfat.csv")
    seconds, ours = warm(lambda: averaged(frame, "siri", criterion="aicc"))
    try:
        peer_seconds, (count, *theirs) = timed_in_r(frame, DREDGE, ANSWER, setup="library(MuMIn)")
    except RuntimeError as error:
        raise Skip(f"R could not run MuMIn: {error}") from None
    same = int(count) == len(ours.models) and np.allclose(list(ours.coefficients.values()), np.array(theirs, float))
    work = f"Body fat, {len(frame)} × {frame.shape[1] - 1}: the {len(ours.models)} models within 4 of the best AICc"
    yield Row(work, "MuMIn dredge and model.avg", peer_seconds, seconds, 200, bool(same))


def thirty_candidates():
    """Six of the candidates carry signal. The time goes with the number of models, so each seed is shown."""
    averaged(frame_of(*(data := regression(100, 16))[:1], y=data[1]))  # This loads the compiled kernel.
    for name, workload in (("Gaussian", regression), ("Logistic", classification)):
        frames = [frame_of(X, y=y) for X, y in (workload(500, 30, seed) for seed in range(5))]
        runs = [timed(lambda frame=frame: averaged(frame), most=1) for frame in frames]
        each = ", ".join(f"{seconds:.1f} s for {len(average.models):,} models" for seconds, average in runs)
        times = [seconds for seconds, _ in runs]
        measured = f"median {statistics.median(times):.1f} s: {each}"
        yield Check(f"{name}, 500 × 30, within 4 of the best AIC", measured, "each under 10 s", max(times) < 10)


def refusals():
    def refused(frame):
        with suppress(pb.InputError):
            return not averaged(frame, within=20)
        return True

    for name, workload in (("Gaussian", regression), ("Logistic", classification)):
        X, y = workload(500, 30)
        seconds, is_refused = timed(lambda X=X, y=y: refused(frame_of(X, y=y)), most=1)
        yield Check(
            f"{name}, 500 × 30: refusing within=20", f"{seconds:.1f} s", "under 10 s", is_refused and seconds < 10
        )


CASES = [body_fat, thirty_candidates, refusals]
