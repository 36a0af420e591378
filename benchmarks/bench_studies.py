"""Imputations, groups and sampling weights: backward by Wald tests, against loops in R that make one fit a step.

Also how often a test on a few uneven groups finds an effect that is not there.
"""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

import pareback as pb
from benchmarks import workloads
from benchmarks.harness import Check, Row, frame_of, timed_in_r, warm

#: `p_values` gives the p-value of each of some terms, in the model that holds them all.
BACKWARD = """
backward <- function(p_values) {
  terms <- grep("^x", names(d), value = TRUE)
  while (length(terms) && max(p <- p_values(terms)) > 0.05) terms <- terms[-which.max(p)]
  terms
}
"""
POOLED = """
parts <- split(d, d$imp)
m <- length(parts)
d1 <- function(terms) {
  fits <- lapply(parts, function(part) glm(reformulate(terms, "y"), binomial, part))
  Q <- sapply(fits, coef)[-1, , drop = FALSE]
  within <- rowMeans(sapply(fits, function(fit) diag(vcov(fit))))[-1]
  r <- (1 + 1 / m) * apply(Q, 1, var) / within
  v <- fits[[1]]$df.residual * (fits[[1]]$df.residual + 1) / (fits[[1]]$df.residual + 3)
  a <- r * (m - 1) / (m - 3)
  c1 <- v - 2 * (1 + a)
  c2 <- v - 4 * (1 + a)
  z <- c1 / (1 + a)^2 / c2 + (8 * c1 / c2^2 + 4 / c2) / (1 + a) + 4 / c2 / c1 + 16 * c1 / c2^3 + 8 / c2^2
  pf(rowMeans(Q)^2 / within / (1 + r), 1, 4 + 1 / (1 / c2 + a^2 * z / (m - 5)), lower.tail = FALSE)
}
"""
#: R's bare fitters on a matrix. They spare the model frames that glm, vcovCL and svyglm build at each step.
#: For groups this is the plain sandwich, which is far less work than CR2, and agrees with it when they are many.
SANDWICH = """
all <- cbind(one = 1, as.matrix(d[grep("^x", names(d))]))
w <- if (is.null(d$pw)) rep(1, nrow(d)) else d$pw / mean(d$pw)
wald <- function(terms) {{
  X <- all[, c("one", terms)]
  fit <- {fit}
  scores <- X * (fit$residuals * fit$weights)
  if (!is.null(d$g)) scores <- rowsum(scores, d$g, reorder = FALSE)
  bread <- chol2inv(qr.R(fit$qr))
  variances <- diag(bread %*% crossprod(scores) %*% bread) * nrow(scores) / (nrow(scores) - 1)
  pchisq(fit$coefficients^2 / variances, 1, lower.tail = FALSE)[-1]
}}
"""
CR2 = """
suppressMessages(library(clubSandwich))
cr2 <- function(terms) coef_test({fit}, "CR2", cluster = d$g)$p_Satt[-1]
"""
FITS = {"linear": 'lm(reformulate(terms, "y"), d)', "logistic": 'glm(reformulate(terms, "y"), binomial, d)'}
FITTERS = {"linear": "lm.wfit(X, d$y, w)", "logistic": "glm.fit(X, d$y, w, family = quasibinomial())"}


def against_r(work, peer, frame, setup, p_values, target=None, **options):
    peer_seconds, chosen = timed_in_r(frame, f"backward({p_values})", "fit", BACKWARD + setup)
    seconds, result = warm(lambda: pb.select(pb.Regression(frame, "y", **options)), budget=0.5)
    return Row(work, peer, peer_seconds, seconds, target, set(chosen) == set(result.selected))


def imputations():
    """A fifth of the cells in every other column are drawn anew in each imputation."""
    (X, y), rng = workloads.classification(2000, 20), np.random.default_rng(1)
    gaps = (rng.random(X.shape) < 0.2) & (np.arange(20) % 2 == 0)
    parts = [frame_of(np.where(gaps, rng.permuted(X, axis=0), X), y=y, imp=number) for number in range(1, 21)]
    work, peer = "logistic, backward by D1, 20 imputations of 2,000 × 20", "R, a `glm` for each imputation and step"
    yield against_r(work, peer, pd.concat(parts), POOLED, "d1", 5, imputation="imp")


def _sandwiches(what, columns, **options):
    for model, workload in (("linear", workloads.regression), ("logistic", workloads.classification)):
        X, y = workload(50_000, 30)
        setup, fitter = SANDWICH.format(fit=FITTERS[model]), FITTERS[model].partition("(")[0]
        work, peer = f"{model}, backward by Wald, {what}, 50,000 × 30", f"R, `{fitter}` and a sandwich at each step"
        yield against_r(work, peer, frame_of(X, y=y, **columns), setup, "wald", 2, **options)


def groups():
    yield from _sandwiches("1,000 groups", {"g": np.random.default_rng(1).integers(1000, size=50_000)}, groups="g")


def few_groups():
    rng = np.random.default_rng(1)
    groups = rng.choice(40, 3000, p=rng.dirichlet(np.full(40, 2.0)))
    for model, workload in (("linear", workloads.regression), ("logistic", workloads.classification)):
        X, y = workload(3000, 15)
        work, peer = f"{model}, backward by CR2, 40 uneven groups, 3,000 × 15", "R, `clubSandwich` at each step"
        yield against_r(work, peer, frame_of(X, y=y, g=groups), CR2.format(fit=FITS[model]), "cr2", 10, groups="g")


def sampling_weights():
    weights = np.random.default_rng(1).uniform(20, 400, 50_000)
    yield from _sandwiches("sampling weights", {"pw": weights}, sampling_weights="pw")


#: By name: the left side of the formula, and other options.
MODELS = {
    "gaussian": ("y", {}),
    "logistic": ("ill", {}),
    "probit": ("ill", {"link": "probit"}),
    "poisson": ("count", {"family": "poisson"}),
    "negative binomial": ("count", {"family": "negative-binomial"}),
    "gamma": ("time", {"family": "gamma"}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "Cox": ("Surv(time, died)", {}),
    "Cox, with ties and strata": ("Surv(year, died)", {"strata": "side"}),
    "Cox, start-stop": ("Surv(start, stop, died)", {}),
}
NOISE = ["u0", "u1", "u2", "x0", "x1", "kind"]


def uneven_groups(count, seed):
    """Groups of lognormal sizes that share a random effect. Only `signal` matters; each `u` is constant in a group."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), 2 + rng.lognormal(2.3, 1, count).astype(int))
    signal, n = rng.normal(size=len(g)), len(g)
    eta = 0.5 * signal + 0.6 * rng.normal(size=count)[g]
    latent, time = eta + rng.logistic(size=n), rng.exponential(np.exp(-eta))
    entry = rng.exponential(0.5, n) * (rng.random(n) < 0.5)
    return frame_of(
        rng.normal(size=(n, 2)),
        **{f"u{at}": rng.normal(size=count)[g] for at in range(3)},
        kind=np.array(list("abc"))[g % 3],
        signal=signal,
        g=g,
        side=rng.integers(2, size=n),
        y=eta + rng.normal(size=n),
        ill=latent > 0,
        grade=np.digitize(latent, [-0.7, 0.7]),
        count=rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
        time=time,
        year=np.ceil(3 * time),
        died=rng.random(n) < 0.7,
        start=entry,
        stop=entry + time,
    )


def levels(tables=400):
    """The share of noise terms with p below 0.05, in the model with all terms."""
    for name, (left, options) in MODELS.items():
        shares = []
        for count in (10, 25, 60):
            pvalues, formula = [], f"{left} ~ signal + {' + '.join(NOISE)}"
            for seed in range(tables):
                objective = pb.Regression(uneven_groups(count, seed), formula=formula, groups="g", **options)
                with warnings.catch_warnings(action="ignore"), suppress(pb.InputError):  # Separation is refused.
                    pvalues += list(pb.select(objective, keep=["signal", *NOISE]).model.tests()["pvalue"][NOISE])
            shares.append(np.mean(np.less(pvalues, 0.05)))
        measured = ", ".join(f"{share:.1%}" for share in shares)
        yield Check(f"{name}: noise with p < 0.05 in 10, 25 and 60 groups", measured, "under 7.5%", max(shares) < 0.075)


CASES = [imputations, groups, few_groups, sampling_weights, levels]
