"""Mixed models and matched sets, beside those of R's lme4, lmerTest and survival, each converged tightly.

R's figures are in r_mixed.json. After changing a case, run this file with PAREBACK_ASK_R=1 to store them again.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pareback as pb

pytestmark = pytest.mark.filterwarnings("ignore:The .* show overdispersion")

ANSWERS = Path(__file__).with_name("r_mixed.json")
PRELUDE = """
suppressMessages({library(lmerTest); library(survival)})
d <- read.csv("plots.csv", stringsAsFactors = TRUE)
sets <- read.csv("matched.csv", stringsAsFactors = TRUE)
tight <- list(optimizer = "bobyqa", optCtrl = list(rhobeg = 0.1, rhoend = 1e-10, maxfun = 1e6))
linear <- do.call(lmerControl, tight)
general <- do.call(glmerControl, c(tight, tolPwrss = 1e-14))
common <- function(fit) {
  parts <- as.data.frame(VarCorr(fit))
  list(estimate = fixef(fit), error = sqrt(diag(vcov(fit))), sd = sort(parts$sdcor[is.na(parts$var2)]),
       correlation = sort(parts$sdcor[!is.na(parts$var2)]), fitted = fitted(fit)[seq(1, 400, 40)])
}
by_lmer <- function(fit) {
  table <- coef(summary(fit))
  c(common(fit), list(aic = AIC(refitML(fit)), margin = table[, 2] * qt(0.975, table[, "df"]), p = drop1(fit)[[6]]))
}
by_glmer <- function(fit) c(common(fit), list(aic = AIC(fit)))
by_clogit <- function(fit) list(estimate = coef(fit), error = sqrt(diag(vcov(fit))), aic = AIC(fit))
show <- function(found) for (name in names(found)) cat(name, format(found[[name]], digits = 11), "\\n")
"""
FIXED = "a + height + kind + soil"

#: By name: the formula, the options, and what R is told besides.
LINEAR = {
    "unbalanced": (f"y ~ {FIXED} + (1 | site)", {}, ""),
    "nested": (f"y ~ {FIXED} + (1 | site / plot)", {}, ""),
    "combined": (f"y ~ {FIXED} + (1 | site:plot)", {}, ""),
    "crossed and nested": (f"y ~ {FIXED} + (1 | rater) + (1 | site / plot)", {}, ""),
    "correlated": (f"y ~ t + {FIXED} + (1 + t | site)", {}, ""),
    "uncorrelated": (f"y ~ t + {FIXED} + (t || site)", {}, ""),
    "crossed slopes": (f"y ~ t + {FIXED} + (t | site) + (b | rater)", {}, ""),
    "a slope alone": (f"y ~ {FIXED} + (1 | site) + (0 + b | rater)", {}, ""),
    "a category's levels": (f"y ~ {FIXED} + (0 + kind | site)", {}, ""),
    "zero variance": (f"y ~ {FIXED} + (1 | site) + (1 | flat)", {}, ""),
    "singular": (f"y ~ {FIXED} + (1 + noise | site)", {}, ""),
    "weights and offset": (f"y ~ {FIXED} + offset(b) + (1 | site)", {"weights": "size"}, "weights = size"),
}
GENERAL = {
    "logistic": (f"ill ~ {FIXED} + (1 | site)", {}, "binomial"),
    "probit": ("ill ~ a + height + (1 | site) + (1 | rater)", {"link": "probit"}, "binomial('probit')"),
    "cloglog": ("ill ~ a + height + (1 | site)", {"link": "cloglog"}, "binomial('cloglog')"),
    "trials": ("cbind(hits, misses) ~ a + height + (1 | site / plot) + (1 | rater)", {}, "binomial"),
    "rates": ("count ~ a + kind + offset(log(size)) + (1 | site) + (1 | row)", {"family": "poisson"}, "poisson"),
    "zero variance, counts": ("count ~ a + kind + (1 | site) + (1 | kind)", {"family": "poisson"}, "poisson"),
}
MATCHED = {
    "one case": "case ~ a + noise + kind + strata(set)",
    "several cases": "cases ~ a + noise + kind + offset(dose) + strata(set)",
}
CODE = {
    **{
        f"{name}, {method}": f"by_lmer(lmer({formula}, d, REML = {method == 'REML':d}, control = linear, {more}))"
        for name, (formula, _, more) in LINEAR.items()
        for method in ("ML", "REML")
    },
    **{name: f"by_glmer(glmer({each[0]}, d, {each[2]}, control = general))" for name, each in GENERAL.items()},
    **{name: f"by_clogit(clogit({formula}, sets, eps = 1e-11))" for name, formula in MATCHED.items()},
}


@pytest.fixture(scope="module")
def answers(plots, matched, tmp_path_factory):
    if os.environ.get("PAREBACK_ASK_R"):
        folder = tmp_path_factory.mktemp("r")
        plots.to_csv(folder / "plots.csv", index=False, float_format="%.17g")
        matched.to_csv(folder / "matched.csv", index=False, float_format="%.17g")
        calls = "".join(f'cat("#\\n"); show({code.replace(", ))", "))")})\n' for code in CODE.values())
        (folder / "ask.R").write_text(PRELUDE + calls)
        printed = subprocess.run(["Rscript", "ask.R"], cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
        lines = []
        for name, block in zip(CODE, printed.split("#\n")[1:], strict=True):
            found = {key: list(map(float, values)) for key, *values in map(str.split, block.splitlines())}
            lines.append(f"{json.dumps(name)}: {json.dumps(found)}")
        ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return json.loads(ANSWERS.read_text())


def whole(frame, formula, **options):
    problem = pb.Regression(frame, formula=formula, **options).prepare()
    return pb.select(problem, size=len(problem.features)).model


def figures(model, frame):
    table, variances = model.summary(), model.random_variances
    return {
        "estimate": table["estimate"],
        "error": table["standard_error"],
        "margin": table["high"] - table["estimate"],
        "aic": [model.statistics["aic"]],
        "sd": sorted(row.variance**0.5 for row in variances),
        "correlation": sorted(each for row in variances for each in row.correlations),
        "fitted": model.predict(frame[::40]),
        "p": [test.pvalue for test in model.term_tests],
    }


def assert_agrees(found, expected, rtol):
    for name, values in expected.items():
        atol = 0 if name == "p" else rtol / 10
        tolerances = (
            {"rtol": 0, "atol": 1e-5} if name == "aic" else {"rtol": rtol * (10 if name == "p" else 1), "atol": atol}
        )
        assert_allclose(found[name], values, err_msg=name, **tolerances)


@pytest.mark.parametrize("method", ["ML", "REML"])
@pytest.mark.parametrize("name", LINEAR)
def test_linear_models(plots, answers, name, method):
    formula, options, _ = LINEAR[name]
    model = whole(plots, formula, criterion="pvalue" if method == "REML" else "aic", **options)
    assert_agrees(figures(model, plots), answers[f"{name}, {method}"], 2e-5)


@pytest.mark.parametrize("name", GENERAL)
def test_laplace(plots, answers, name):
    formula, options, _ = GENERAL[name]
    assert_agrees(figures(whole(plots, formula, **options), plots), answers[name], 1e-4)


@pytest.mark.parametrize("name", MATCHED)
def test_matched_sets(matched, answers, name):
    assert_agrees(figures(whole(matched, MATCHED[name]), matched), answers[name], 1e-7)


def test_the_cases_at_the_boundary_are_there(answers):
    for name in ("zero variance, ML", "zero variance, REML", "zero variance, counts"):
        assert answers[name]["sd"][0] < 1e-6
    assert np.abs(answers["singular, ML"]["correlation"]) == pytest.approx(1)
