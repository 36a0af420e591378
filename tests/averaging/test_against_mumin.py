"""Averages beside those of `dredge` and `model.avg` in R's MuMIn 1.47.5.

R's figures are in r_mumin.json. After changing a case, run this file with PAREBACK_ASK_R=1 to store them again.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pareback as pb

ANSWERS = Path(__file__).with_name("r_mumin.json")
ROWS, TIMES = 5, [0.3, 1.0]
#: By name: the formula, the options of the regression, of the search and of the average, and R's fit and `dredge`.
CASES = {
    "gaussian": ("y ~ a + b + c + e + g + k", {"criterion": "aicc"}, {}, 4, "lm({}, d)", "rank = 'AICc'"),
    "kept, by BIC": (
        "y ~ a + b + c + e + g + k",
        {"criterion": "bic", "weights": "size"},
        {"keep": "e"},
        8,
        "lm({}, d, weights = size)",
        "rank = 'BIC', fixed = 'e'",
    ),
    "logistic": ("hit ~ a * g + b + c + e", {}, {}, 5, "glm({}, binomial, d, control = tight)", "rank = 'AIC'"),
    "poisson": (
        "count ~ a + b + c + g + offset(log(size))",
        {"family": "poisson", "criterion": "aicc"},
        {},
        6,
        "glm({}, poisson, d, control = tight)",
        "rank = 'AICc', fixed = 'offset(log(size))'",
    ),
    "cox": ("Surv(time, event) ~ a + b + c + e + g", {"criterion": "aicc"}, {}, 4, "coxph({}, d)", "rank = 'AICc'"),
    "mixed": ("z ~ a + b + c + e + (1 | id)", {}, {}, 4, "lmer({}, d, REML = FALSE)", "rank = 'AIC'"),
    "mixed logistic": (
        "cure ~ a + b + c + (1 | id)",
        {},
        {},
        4,
        "glmer({}, d, binomial, control = glmerControl(tolPwrss = 1e-12))",
        "rank = 'AIC'",
    ),
}
SCRIPT = f"""
suppressMessages({{library(MuMIn); library(survival); library(lme4)}})
options(na.action = "na.fail")
d <- read.csv("data.csv", stringsAsFactors = TRUE)
tight <- glm.control(1e-13, 100)
show <- function(case, name, values) cat(case, name, format(values, digits = 12, trim = TRUE), sep = "\\t", fill = 1e6)
ask <- function(case, ranked, within) {{
  fits <- get.models(ranked, delta <= within)
  average <- model.avg(fits)
  weights <- Weights(ranked[ranked$delta <= within])
  mean_of <- function(each) sapply(fits, each) %*% weights
  table <- summary(average)$coefmat.full
  summed <- c(sw(average))[!startsWith(names(sw(average)), "offset")]
  show(case, "scores", sapply(fits, attr(ranked, "rank")))
  show(case, "weights", as.numeric(weights))
  cat(case, "terms", names(summed), sep = "\\t", fill = 1e6)
  show(case, "importance", as.numeric(summed))
  cat(case, "names", rownames(table), sep = "\\t", fill = 1e6)
  show(case, "estimate", table[, 1])
  show(case, "standard_error", table[, "Std. Error"])
  show(case, "high", confint(average, full = TRUE)[rownames(table), 2])
  if (case != "cox") return(show(case, "predicted", predict(average, d[1:{ROWS}, ], type = "response")))
  show(case, "predicted", mean_of(function(fit) predict(fit, d[1:{ROWS}, ], "risk", reference = "zero") /
    exp(mean(predict(fit, d, "lp", reference = "zero")))))
  show(case, "survival", mean_of(function(fit) summary(survfit(fit, d[1:{ROWS}, ]), c{tuple(TIMES)})$surv))
}}
"""


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(5), 180
    a, b, c, e, k = rng.standard_normal((5, n))
    b, g, group, size = b + 0.6 * a, rng.integers(3, size=n), np.arange(n) // 9, rng.uniform(1, 3, n)
    signal, shared = 0.5 * a + 0.15 * b + 0.3 * (g == 2) + 0.25 * a * (g == 1), rng.standard_normal(20)[group]
    columns = {"a": a, "b": b, "c": c, "e": e, "k": k, "g": np.array(list("uvw"))[g], "size": size}
    columns |= {"y": signal + rng.standard_normal(n), "z": signal + shared + rng.standard_normal(n)}
    columns |= {"hit": 1.5 * signal + rng.logistic(size=n) > 0, "cure": signal + shared + rng.logistic(size=n) > 0}
    columns |= {"count": rng.poisson(size * np.exp(0.5 * signal)), "id": [f"s{each}" for each in group]}
    columns |= {"time": rng.exponential(np.exp(-signal)), "event": rng.random(n) < 0.7}
    return pd.DataFrame(columns).astype({"hit": int, "cure": int, "event": int}).round(6)


@pytest.fixture(scope="module")
def answers(frame, tmp_path_factory):
    if os.environ.get("PAREBACK_ASK_R"):
        folder, found = tmp_path_factory.mktemp("r"), {}
        frame.to_csv(folder / "data.csv", index=False)
        calls = [
            f"ask({name!r}, dredge({fit.format(formula)}, {rank}), {within})"
            for name, (formula, _, _, within, fit, rank) in CASES.items()
        ]
        (folder / "ask.R").write_text(SCRIPT + "\n".join(calls))
        done = subprocess.run(["Rscript", "ask.R"], cwd=folder, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        for case, name, *values in (line.split("\t") for line in done.stdout.splitlines()):
            found.setdefault(case, {})[name] = values if name in ("terms", "names") else list(map(float, values))
        lines = (f"{json.dumps(case)}: {json.dumps(each)}" for case, each in found.items())
        ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return json.loads(ANSWERS.read_text())


@pytest.mark.parametrize("name", CASES)
def test_an_average_is_that_of_mumin(name, frame, answers):
    (formula, options, constraints, within, *_), theirs = CASES[name], answers[name]
    ours = pb.average(pb.select(pb.Regression(frame, formula=formula, groups=False, **options), **constraints), within)
    close = {"rtol": 1e-3, "atol": 1e-5} if "mixed" in name else {"rtol": 1e-6}
    assert len(ours.models) > 3
    assert_allclose([model.score for model in ours.models], theirs["scores"], rtol=1e-7)
    assert_allclose([model.weight for model in ours.models], theirs["weights"], **close)
    assert_allclose([ours.importance[term] for term in theirs["terms"]], theirs["importance"], **close)
    table = ours.summary().rename(lambda name: name.replace("[", "").replace("]", ""))
    assert sorted(table.index) == sorted(theirs["names"])
    # MuMIn widens the intervals of any GLM as if its statistics were Student's, and gives a mixed model's no such room.
    has_same_intervals = name in ("gaussian", "kept, by BIC", "cox")
    for column in ("estimate", "standard_error", *["high"] * has_same_intervals):
        assert_allclose(table.loc[theirs["names"], column], theirs[column], **close)
    assert_allclose(ours.predict(frame[:ROWS]), theirs["predicted"], **close)
    if name == "cox":
        assert_allclose(ours.predict(frame[:ROWS], times=TIMES).ravel(), theirs["survival"], **close)
