"""Wide and sparse designs: a screen's bounds against the fits of every candidate."""

import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hard_tables import hard_table, seeds
from likelihood_cases import FAMILIES, cold_aic, design_of, evaluator_for, ordinary, with_blocks
from numpy.testing import assert_allclose
from scipy import sparse
from walking import assert_walks_like

from pareback.core.protocol import ADD, BEST, EVERY, Status, first_lowest
from pareback.numerics.glm import screening
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.backends.likelihood.submodel import Submodel
from pareback.results.steps import ScanRecord


def wide(family, seed, n=150):
    """Common, rare and long-tailed columns at any scale; then copies, a constant, and a pair."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((50, n)) ** rng.choice([1, 2, 3], (50, 1)) * (
        rng.random((50, n)) < rng.random((50, 1)) ** 3
    )
    X[:3] = rng.standard_normal((3, n))
    signal = np.clip((1 + seed % 3) * X[:3].sum(axis=0), -8, 8)
    X *= 10.0 ** rng.integers(-9, 9, (50, 1))
    blocks = [*X, 2 * X[0], X[1] + X[1].std() * 1e-4 * rng.standard_normal(n), X[20], np.ones(n), rng.random((n, 2))]
    return design_of(family, blocks, signal, rng, weights=rng.uniform(0.2, 3, n) * 10.0 ** (seed % 2 * 3))


@pytest.mark.parametrize(
    ("family", "container"),
    [*product(["binomial", "poisson", "gamma"], [np.asarray, sparse.csc_array]), ("multinomial", sparse.csc_array)],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_screen_rules_out_no_leader(monkeypatch, family, container, seed):
    monkeypatch.setattr(screening, "_MANY", 1)
    monkeypatch.setattr(screening, "_LIKELIEST", 0)
    design, mask, looked_at, adds = wide(family, seed), np.zeros(55, dtype=bool), [], Submodel.adds
    monkeypatch.setattr(Submodel, "adds", lambda *given: (looked_at.append(len(given[-1])), adds(*given))[1])
    state = evaluator_for(replace(design, X=container(design.X)))[0].start(mask)
    spared = 0
    for _ in range(7):
        units = np.flatnonzero(~mask)
        whole = state.scan(ADD, units, EVERY).loss
        looked_at.clear()
        some = state.scan(ADD, units)
        spared += len(units) - sum(looked_at)
        exact = np.ones(len(units), dtype=bool) if some.status is None else some.status == Status.EXACT
        assert_allclose(some.loss[exact], whole[exact], rtol=1e-9)
        assert (some.loss <= whole * (1 + 1e-9)).all()
        assert (some.loss[~exact] > whole.min()).all()
        mask[best := units[whole.argmin()]] = True
        state.apply(ADD, best)
    assert spared > (5 if family == "multinomial" else 20)


@pytest.mark.parametrize("seed", [3 + seed for seed in seeds(2)])
def test_the_screen_of_several_classes_bounds_every_add_on_hard_tables(seed):
    table = hard_table(seed, "multinomial", 300, words=20)
    X = np.hstack([table.X, table.X[:, 6:8], table.X[:, 8:12] * (np.arange(300) < 100)[:, None], -table.X[:, 12:14]])
    design = design_of("multinomial", list(X.T), X[:, 0], np.random.default_rng(seed), weights=table.weights)
    design, mask, useful = replace(design, X=sparse.csc_array(X), y=table.y, n_classes=3), np.zeros(34, bool), 0
    state = evaluator_for(design)[0].start(mask)
    for unit in (1, 6, 5, 0, 9):  # Column 5 may separate the classes, and column 6 has a copy.
        model, units = state._model, np.flatnonzero(~mask & X.any(axis=0))
        bounds = screening.screen(model.solution, state._scoring.data.columns)[1][units]
        whole, some = (state.scan(ADD, units, need).loss for need in (EVERY, BEST))
        assert not (state.loss + 4 + 2 * (bounds - model.value) > whole + 1e-8 * state.loss).any()
        assert (some <= whole + 1e-8 * state.loss).all()
        useful += np.count_nonzero(bounds > 0)
        mask[unit] = True
        state.apply(ADD, unit)
    assert useful


@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_columns_fit_as_dense_ones(family):
    design = ordinary(family)
    design = with_blocks(design, np.zeros(design.n), np.ones(design.n), design.X[:, 1:3])
    if family == "cox":
        design = with_blocks(design, design.strata * 1.0)
    thin, columns = replace(design, X=sparse.csc_array(design.X)), np.arange(len(design.owner))
    fit, dense = (LikelihoodBackend(each).fit(columns) for each in (thin, design))
    assert_allclose(fit.coefficients, dense.coefficients, rtol=1e-9)
    assert_allclose(fit.covariance, dense.covariance, rtol=1e-7)
    assert_walks_like(*evaluator_for(thin), cold_aic(design), 1, moves=3, rtol=1e-10)


def test_sparse_columns_are_never_all_made_dense():
    rng, n, count = np.random.default_rng(0), 2000, 5000
    X = sparse.hstack([sparse.random_array((n, count - 1), density=0.002, rng=rng), rng.standard_normal((n, 1))], "csc")
    design = replace(design_of("binomial", [np.ones(n)], X[:, [-1]].toarray()[:, 0], rng), X=X, owner=np.arange(count))
    tracemalloc.start()
    losses = evaluator_for(design)[0].start(np.arange(count) < 1).scan(ADD, np.arange(1, count)).loss
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert losses.argmin() == count - 2
    assert peak < 8 * n * count / 10


@pytest.mark.parametrize("seed", range(3))
def test_the_path_into_complete_separation_is_that_of_fitting_every_candidate(monkeypatch, seed):
    monkeypatch.setattr(screening, "_MANY", 1)
    rng, relaxed, relax = np.random.default_rng(seed), [], screening.relax
    monkeypatch.setattr(screening, "relax", lambda parent: relaxed.append(relax(parent)) or relaxed[-1])
    X, mask = rng.standard_normal((60, 90)), np.zeros(60, dtype=bool)
    state = evaluator_for(design_of("binomial", list(X), 3 * X[0], rng, offset=0.3 * rng.random(90)))[0].start(mask)
    while state.loss > 2 * (mask.sum() + 1) + 1e-6:
        units = np.flatnonzero(~mask)
        whole, some = (ScanRecord(ADD, units, state.scan(ADD, units, need)) for need in (EVERY, BEST))
        assert (some.scan.loss <= whole.scan.loss + 1e-8).all()
        best = first_lowest(whole.ranking(), 90)
        assert first_lowest(some.ranking(), 90) == best
        mask[units[best]] = True
        state.apply(ADD, units[best])
    assert any(relaxed)


def test_after_complete_separation_adds_are_counted_without_a_fit(monkeypatch):
    design = wide("binomial", 0)
    state = evaluator_for(with_blocks(design, design.y, 1 - design.y))[0].start(np.arange(57) == 55)
    monkeypatch.setattr(Submodel, "__init__", None)
    losses = state.scan(ADD, np.array([0, 1, 53, 54, 56])).loss
    assert_allclose(losses - state.loss, [2, 2, 0, 4, 0], atol=1e-8)
