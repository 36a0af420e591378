"""The further families, survival curves and tests of proportional hazards, beside those of R's MASS and survival.

R's figures are in r_families.json. After changing a case, run this file with PAREBACK_ASK_R=1 to store them again.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pareback as pb
from pareback.objectives.regression.families.cox import baseline_hazards, hazard_tests
from pareback.objectives.regression.family import linear_predictor

pytestmark = pytest.mark.filterwarnings("ignore:The .* show overdispersion")
ANSWERS = Path(__file__).with_name("r_families.json")
RIGHT, OFFSET, TIMES = "a + b + group", " + offset(log(size))", [0.5, 3, 7.5, 20]
PRELUDE = f"""
suppressMessages({{library(MASS); library(survival); library(clubSandwich)}})
d <- transform(read.csv("data.csv", stringsAsFactors = TRUE), copies = as.numeric(copies))
tight <- glm.control(1e-13, 100)
of_glm <- function(fit, V = vcov(fit)) list(estimate = coef(fit), error = sqrt(diag(V)), aic = AIC(fit),
  mean = fitted(fit)[1:3], theta = c(fit$theta, 0)[1])
clustered <- function(fit) of_glm(fit, as.matrix(vcovCR(fit, d$clinic, "CR2", inverse_var = TRUE)))[1:2]
of_polr <- function(fit) list(estimate = c(fit$zeta, coef(fit)), error = sqrt(diag(vcov(fit)))[c(5:7, 1:4)],
  aic = AIC(fit), mean = t(fitted(fit)[1:3, ]))
of_cox <- function(fit) list(estimate = coef(fit), aic = AIC(fit), concordance = fit$concordance[["concordance"]],
  zph = t(cox.zph(fit)$table),
  survival = sapply(1:4, function(row) summary(survfit(fit, d[row, ], se.fit = FALSE), c{tuple(TIMES)})$surv))
show <- function(found) for (name in names(found)) cat(name, format(found[[name]], digits = 12), "\\n")
"""
COUNTS, RANKS, COPIES = {"family": "negative-binomial"}, {"family": "ordinal"}, {"weights": "copies"}
NB, POLR = (
    "glm.nb({}, d, control = tight",
    "polr({}, transform(d, grade = factor(grade)), Hess = TRUE, control = list(reltol = 1e-15)",
)
#: By name: the formula, the options, and R's code with a gap for the formula.
MODELS = {
    "negative binomial": (f"visits ~ {RIGHT}{OFFSET}", COUNTS | COPIES, f"of_glm({NB}, weights = copies))"),
    "clustered counts": (f"visits ~ {RIGHT}", COUNTS | {"groups": "clinic"}, f"clustered({NB}))"),
    "ordinal": (f"grade ~ {RIGHT}{OFFSET}", RANKS | COPIES, f"of_polr({POLR}, weights = copies))"),
    "cbind": (
        f"cbind(hits, misses) ~ {RIGHT}{OFFSET}",
        COPIES,
        "of_glm(glm({}, binomial, d, copies, control = tight))",
    ),
    "proportion": (
        f"I(hits / (hits + misses)) ~ {RIGHT}",
        {"family": "binomial", "weights": "trials"},
        "of_glm(glm({}, binomial, d, trials, control = tight))",
    ),
}
for link in ("probit", "cloglog"):
    GLM = f'glm({{}}, binomial("{link}"), d, copies, control = tight)'
    LINK = {"link": link} | COPIES
    MODELS |= {
        link: (f"ill ~ {RIGHT}{OFFSET}", LINK, f"of_glm({GLM})"),
        f"{link} cbind": (f"cbind(hits, misses) ~ {RIGHT}", LINK, f"of_glm({GLM})"),
        f"{link} clustered": (f"ill ~ {RIGHT}", LINK | {"groups": "clinic"}, f"clustered({GLM})"),
    }
COX = "of_cox(coxph({}, d, control = coxph.control(1e-12, 1e-13)"
HAZARDS = {
    "plain": (f"Surv(time, died) ~ {RIGHT}", {}, COX + "))"),
    "strata": (f"Surv(time, died) ~ {RIGHT} + strata(side)", COPIES, COX + ", weights = copies))"),
    "offset": (f"Surv(time, died) ~ {RIGHT}{OFFSET}", {}, COX + "))"),
    "start-stop": (f"Surv(start, time, died) ~ {RIGHT} + strata(side)", COPIES, COX + ", weights = copies))"),
    "counted": (
        f"Surv(start, time, died) ~ {RIGHT}",
        {"frequency_weights": "copies"},
        COX + ", subset = rep(1:300, copies)))",
    ),
}


@pytest.fixture
def table(study):
    """Some rows start at the very time of an event."""
    return study.assign(trials=study["hits"] + study["misses"], start=np.floor(study["start"]))


def from_r(name, table, folder):
    stored = json.loads(ANSWERS.read_text())
    if os.environ.get("PAREBACK_ASK_R"):
        formula, _, code = (MODELS | HAZARDS)[name]
        table.to_csv(folder / "data.csv", index=False)
        (folder / "ask.R").write_text(f"{PRELUDE}\nshow({code.format(formula)})")
        lines = subprocess.run(["Rscript", "ask.R"], cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
        stored[name] = {key: list(map(float, values)) for key, *values in map(str.split, lines.splitlines())}
        ANSWERS.write_text("{\n" + ",\n".join(f'"{key}": {json.dumps(each)}' for key, each in stored.items()) + "\n}\n")
    return stored[name]


@pytest.mark.parametrize("name", MODELS)
def test_the_model_is_that_of_r(table, tmp_path, name):
    formula, options, _ = MODELS[name]
    model = pb.select(pb.Regression(table, formula=formula, **options), size=3).model
    ours = {
        "estimate": [row.estimate for row in model.table],
        "error": [row.standard_error for row in model.table],
        "aic": model.statistics["aic"],
        "mean": model.predict(table[:3]).ravel(),
        "theta": model.statistics.get("theta", 0),
    }
    for key, expected in from_r(name, table, tmp_path).items():
        assert_allclose(ours[key], expected, rtol=1e-9 if key == "aic" else 1e-5, err_msg=key)


@pytest.mark.parametrize("name", HAZARDS)
def test_survival_and_proportional_hazards_are_those_of_r(table, tmp_path, name):
    formula, options, _ = HAZARDS[name]
    objective, columns = pb.Regression(table, formula=formula, **options), np.arange(4)
    problem = objective.prepare()
    design, fit = problem.design, problem.backend.fit(columns)
    eta = linear_predictor(design.X, fit.coefficients, design.offset)
    baselines, strata = baseline_hazards(design, eta[:, 0]), [0] * 4 if design.strata is None else design.strata
    tests = hazard_tests(design, columns, fit.coefficients, problem.features)
    assert [test.term for test in tests] == ["a", "b", "group", None]
    ours = {
        "estimate": fit.coefficients,
        "aic": pb.select(objective, size=3).score,
        "concordance": design.family.scores(["concordance"], design, eta)["concordance"],
        "zph": [(test.statistic, test.df, test.pvalue) for test in tests],
        "survival": [baselines[strata[row]].survival(eta[row], TIMES) for row in range(4)],
    }
    for key, expected in from_r(name, table, tmp_path).items():
        assert_allclose(np.ravel(ours[key]), expected, rtol=1e-7, err_msg=key)
