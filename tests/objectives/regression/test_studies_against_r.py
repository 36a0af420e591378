"""Robust and pooled errors, tests and criteria, beside those of R's clubSandwich, survey, survival and mitml.

R's figures are in r_studies.json. After changing a case, run this file with PAREBACK_ASK_R=1 to store them again.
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
from pareback.objectives.regression.backends.wald import wald_tests

ANSWERS = Path(__file__).with_name("r_studies.json")
TERMS = ["a", "b", "noise", "group", "side"]
PRELUDE = """
suppressMessages({library(clubSandwich); library(survey); library(survival); library(mitml)})
all <- read.csv("data.csv", stringsAsFactors = TRUE)
tight <- glm.control(1e-14, 100)
terms <- c("a", "b", "noise", "group", "side")
on <- function(target, ...) reformulate(c(terms, ...), target)
own <- function(b, term) grep(paste0("^", term), names(b))
plain <- function(fit, df = Inf) list(b = coef(fit), V = vcov(fit), df = df)
residual <- function(fit) plain(fit, fit$df.residual)
survey <- function(d, ids = ~1, strata = NULL, weights = ~pw)
  svydesign(ids, strata = strata, weights = weights, data = d, nest = TRUE)
sampled <- function(target, family, design)
  residual(do.call(svyglm, list(on(target), design, family = family, control = tight)))
sampled_cox <- function(design) with(list(fit = svycoxph(on("Surv(time, died)"), design)), plain(fit, fit$degf.resid))
clustered <- function(fit, cluster) {
  V <- vcovCR(fit, cluster, "CR2", inverse_var = TRUE)
  p <- sapply(terms, function(term) Wald_test(fit, constrain_zero(own(coef(fit), term)), V, test = "HTZ")$p_val)
  with(coef_test(fit, V), list(estimate = beta, error = SE, p = p, row_p = p_Satt))
}
single <- function(work) with(work(all), list(estimate = b, error = sqrt(diag(V)), p = sapply(terms, function(term) {
  at <- own(b, term)
  pf(b[at] %*% solve(V[at, at], b[at]) / length(at), length(at), df, lower.tail = FALSE)
}), row_p = 2 * pt(-abs(b) / sqrt(diag(V)), df)))
pooled <- function(work) {
  fits <- lapply(split(all, all$imp), work)
  Q <- sapply(fits, `[[`, "b")
  U <- simplify2array(lapply(fits, `[[`, "V"))
  table <- testEstimates(qhat = Q, uhat = U, df.com = df <- fits[[1]]$df)$estimates
  p <- sapply(terms, function(term) {
    at <- own(fits[[1]]$b, term)
    with(mitml:::.D1(Q[at, , drop = FALSE], U[at, at, , drop = FALSE], df), pf(F, k, v, lower.tail = FALSE))
  })
  list(estimate = table[, 1], error = table[, 2], p = p, row_p = 2 * pt(-abs(table[, 3]), table[, 4]))
}
design_aic <- function(target, family, ids) {
  design <- svydesign(ids, weights = ~pw, data = all)
  models <- c(list(terms), lapply(terms, setdiff, x = terms))
  list(aic = sapply(models, function(some)
    AIC(do.call(svyglm, list(reformulate(some, target), design, family = family, control = tight)))[["AIC"]]))
}
show <- function(found) for (name in names(found)) cat(name, format(found[[name]], digits = 12), "\\n")
"""
COX, GROUPS, SAMPLED = {"event": "died"}, {"groups": "clinic"}, {"sampling_weights": "pw"}
POISSON, GAMMA = {"family": "poisson"}, {"family": "gamma"}

WARDS, STRATA = {"groups": "ward"}, {"sampling_strata": "region"}

#: By name: R's fit on the table `d`, the target, and the options. There are 60 even clinics, and 12 uneven wards.
CLUSTERED = {
    "clustered linear": ("lm(on('y'), d), d$clinic", "y", GROUPS),
    "clustered logistic": ("glm(on('ill'), binomial, d, control = tight), d$clinic", "ill", GROUPS),
    "uneven linear": ("lm(on('y'), d), d$ward", "y", WARDS),
    "uneven weighted": ("lm(on('y'), d, weights = size), d$ward", "y", WARDS | {"weights": "size"}),
    "uneven logistic": ("glm(on('ill'), binomial, d, control = tight), d$ward", "ill", WARDS),
    "uneven probit": (
        "glm(on('ill'), binomial('probit'), d, control = tight), d$ward",
        "ill",
        WARDS | {"link": "probit"},
    ),
    "uneven shares": (
        "glm(on('share'), binomial, d, weights = trials, control = tight), d$ward",
        "share",
        WARDS | {"weights": "trials", "family": "binomial"},
    ),
    "uneven rates": (
        "glm(on('claims', 'offset(size)'), poisson, d, control = tight), d$ward",
        "claims",
        WARDS | POISSON | {"offset": "size"},
    ),
    "uneven gamma": ("glm(on('cost'), Gamma('log'), d, control = tight), d$ward", "cost", WARDS | GAMMA),
    "uneven negative binomial": (
        "MASS::glm.nb(on('visits'), d, control = glm.control(1e-13, 100)), d$ward",
        "visits",
        WARDS | {"family": "negative-binomial"},
    ),
    "uneven copies": (
        "glm(on('ill'), binomial, d[rep(1:300, d$copies), ], control = tight), rep(d$ward, d$copies)",
        "ill",
        WARDS | {"frequency_weights": "copies"},
    ),
}
SINGLE = {
    "weighted cox": ("plain(coxph(on('Surv(time, died)'), d, weights = size))", "time", COX | {"weights": "size"}),
    "sampled linear": ("sampled('y', gaussian, survey(d))", "y", SAMPLED),
    "sampled logistic": ("sampled('ill', quasibinomial, survey(d))", "ill", SAMPLED),
    "sampled clusters": ("sampled('claims', quasipoisson, survey(d, ~clinic))", "claims", SAMPLED | GROUPS | POISSON),
    "sampled cox": ("sampled_cox(survey(d))", "time", SAMPLED | COX),
    "stratified linear": ("sampled('y', gaussian, survey(d, ~1, ~region))", "y", SAMPLED | STRATA),
    "stratified, no weights": ("sampled('y', gaussian, survey(d, ~1, ~region, ~1))", "y", STRATA),
    # The numbers of the units begin again in each region.
    "stratified units": (
        "sampled('ill', quasibinomial, survey(d, ~unit, ~region))",
        "ill",
        SAMPLED | STRATA | {"groups": "unit"},
    ),
    "stratified cox": ("sampled_cox(survey(d, ~unit, ~region))", "time", SAMPLED | STRATA | COX | {"groups": "unit"}),
    "stratified with gaps": (
        "sampled('partly', gaussian, survey(d, ~unit, ~region))",
        "partly",
        SAMPLED | STRATA | {"groups": "unit"},
    ),
}
POOLED = {
    "pooled linear": ("residual(lm(on('y'), d))", "y", {}),
    "pooled logistic": ("residual(glm(on('ill'), binomial, d, control = tight))", "ill", {}),
    "pooled cox": ("plain(coxph(on('Surv(time, died)'), d), sum(d$died) - 6)", "time", COX),
    "pooled survey": ("sampled('ill', quasibinomial, survey(d, ~clinic))", "ill", SAMPLED | GROUPS),
}


def with_design(table):
    """Uneven wards; and 5 regions of 6 units. `partly` is missing in all but one unit of a region, and in one more."""
    row = table.groupby(table.get("imp", np.zeros(len(table)))).cumcount()
    region, unit = row % 5, row // 50
    return table.assign(
        ward=np.digitize(row, [2, 5, 9, 15, 25, 40, 60, 85, 115, 150, 200]),
        region=region,
        unit=unit,
        partly=table["y"].mask(((region == 0) & (unit > 0)) | ((region == 1) & (unit == 2))),
        trials=table["hits"] + table["misses"],
        share=table["hits"] / (table["hits"] + table["misses"]),
    )


def from_r(name, code, table, folder):
    if os.environ.get("PAREBACK_ASK_R"):
        table.to_csv(folder / "data.csv", index=False)
        (folder / "case.R").write_text(f"{PRELUDE}\nshow({code})")
        lines = subprocess.check_output(["Rscript", "case.R"], cwd=folder, text=True).splitlines()
        found = {key: list(map(float, values)) for key, *values in map(str.split, lines)}
        answers = json.loads(ANSWERS.read_text()) | {name: found}
        rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(answers.items()))
        ANSWERS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    return json.loads(ANSWERS.read_text())[name]


@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
@pytest.mark.parametrize("name", CLUSTERED | SINGLE | POOLED)
def test_errors_and_tests_are_those_of_r(study, imputed, tmp_path, name):
    code, target, options = (CLUSTERED | SINGLE | POOLED)[name]
    # Reiter's formula needs over five imputations.
    more = imputed.assign(imp=imputed["imp"] + 4, b=imputed["b"] + (imputed["size"] > 2) * imputed["noise"] / 4)
    table, how = (pd.concat([imputed, more], ignore_index=True), "pooled") if name in POOLED else (study, "single")
    code = f"with(list(d = all), clustered({code}))" if name in CLUSTERED else f"{how}(function(d) {code})"
    expected = from_r(name, code, table := with_design(table), tmp_path)
    options = options | ({"imputation": "imp"} if name in POOLED else {})
    objective = pb.Regression(table, target, TERMS, criterion="pvalue", test="wald", **options)
    summary = pb.select(objective, keep=TERMS).model.summary()
    assert_allclose(summary["estimate"], expected["estimate"], rtol=2e-6)
    assert_allclose(summary["standard_error"], expected["error"], rtol=2e-6)
    assert_allclose(summary["pvalue"], expected["row_p"], rtol=1e-4)

    problem, columns = objective.prepare(), np.arange(6)
    terms = {term: problem.design.columns_of([at]) for at, term in enumerate(TERMS)}
    tests = wald_tests(problem.design, problem.backend.fit(columns), columns, terms)
    assert_allclose(tests.log_p, np.log(expected["p"]), rtol=1e-5)
    drop = pb.select(objective, size=4).steps[0]
    assert (drop.feature, drop.pvalue) == (TERMS[np.argmax(expected["p"])], pytest.approx(max(expected["p"]), 1e-5))
    add = pb.select(objective, "forward", start=[term for term in TERMS if term != "group"], size=5).steps[0]
    assert add.pvalue == pytest.approx(expected["p"][3], rel=1e-4)


@pytest.mark.parametrize(("ids", "options"), [("~1", SAMPLED), ("~clinic", SAMPLED | GROUPS)])
def test_aic_is_that_of_survey_with_the_intercept_counted(study, tmp_path, ids, options):
    full, *dropped = from_r(f"aic {ids}", f"design_aic('ill', quasibinomial, {ids})", study, tmp_path)["aic"]
    result = pb.select(pb.Regression(study, "ill", TERMS, criterion="aic", **options), size=4)
    assert result.start_score == pytest.approx(full + 2, rel=1e-8)
    assert dict(result.steps[0].candidates) == pytest.approx(dict(zip(TERMS, np.add(dropped, 2), strict=True)), 1e-8)
    assert result.model.statistics["aic"] == pytest.approx(result.score)
    assert "bic" not in result.model.statistics
