"""Moves that are priced together under a sandwich, against a robust fit of each."""

import numpy as np
import pandas as pd
import pytest
from hard_tables import hard_table, seeds
from numpy.testing import assert_allclose
from walking import assert_walks_like, evaluator_of

import pareback as pb
from pareback.core.protocol import ADD, DROP, EVERY, Need, Status
from pareback.objectives.regression.backends.adjusted import AdjustedState

pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")

ROWS = 160
ROLES = {
    "small groups": {"groups": "small"},
    "large groups": {"groups": "large"},
    "weighted groups": {"groups": "small", "weights": "weight"},
    "counted rows": {"groups": "small", "frequency_weights": "weight"},
    "sampling weights": {"sampling_weights": "weight"},
    "strata": {"sampling_weights": "weight", "sampling_strata": "region"},
    "strata and units": {"sampling_weights": "weight", "sampling_strata": "region", "groups": "small"},
}


def study(seed, family, roles, columns=6, hardships=None, rows=ROWS, **options):
    table, rng = hard_table(seed, family, rows, columns, hardships=hardships), np.random.default_rng(seed)
    small = rng.integers(rows // 3, size=rows)
    others = {"small": small, "large": rng.integers(12, size=rows), "region": small % 3}
    others["weight"] = rng.integers(1, 5, rows) if table.weights is None else table.weights
    frame = pd.DataFrame(table.X * 10.0 ** rng.integers(-6, 6, columns)).add_prefix("x")
    frame = frame.assign(y=table.y, **{name: others[name] for name in ROLES[roles].values()})
    return frame, {"family": family, **ROLES[roles], **options}


def walk_by_aic(frame, options, seed, **settings):
    evaluator, units = evaluator_of(pb.Regression(frame, "y", criterion="aic", **options))

    def refit(positions):
        return evaluator.start(np.isin(np.arange(len(units)), positions)).loss

    assert_walks_like(evaluator, units, refit, seed, rtol=1e-9, **settings)


@pytest.mark.parametrize("roles", sorted(ROLES.keys() - {"weighted groups"}))
@pytest.mark.parametrize("seed", seeds(1))
def test_design_based_aic_on_hard_tables(roles, seed):
    walk_by_aic(*study(seed + len(roles), "gaussian", roles), seed, moves=4)


@pytest.mark.parametrize("roles", ["small groups", "large groups", "strata"])
@pytest.mark.parametrize("start", [0, 1])
def test_design_based_aic_with_awkward_columns(roles, start):
    frame, options = study(3, "gaussian", roles, 4, ())
    own = frame[options.get("groups", "region")] == 1
    frame = frame.assign(
        total=frame.x0 / frame.x0.std() + frame.x1 / frame.x1.std(), own=own * 1.0, one=np.eye(ROWS)[7]
    )
    frame = frame.assign(far=1e9 + np.sin(np.arange(ROWS)), level=np.resize(list("abc"), ROWS))
    walk_by_aic(frame, options, start, moves=3, start=[start] * 9)


@pytest.mark.parametrize("roles", ["small groups", "large groups", "strata and units"])
def test_design_based_aic_fits_no_candidate(monkeypatch, roles):
    frame, options = study(0, "gaussian", roles, 8, ())
    state = evaluator_of(pb.Regression(frame, "y", criterion="aic", **options))[0].start(np.arange(8) < 4)
    monkeypatch.setattr(AdjustedState, "apply", None)
    for direction, units in ((DROP, np.arange(4)), (ADD, np.arange(4, 8))):
        assert np.isfinite(state.scan(direction, units).loss).all()


def share_of_adds_spared(frame, options, steps=3):
    """Walk forward, and check each scan against that of every candidate."""
    evaluator, units = evaluator_of(pb.Regression(frame, "y", **options))
    state, mask, spared = evaluator.start(np.zeros(len(units), bool)), np.zeros(len(units), bool), []
    for step in range(steps):
        out, top = np.flatnonzero(~mask), 1 + step % 2
        whole, some = state.scan(ADD, out, EVERY).log_p, state.scan(ADD, out, Need(top))
        pruned = np.zeros(len(out), bool) if some.status is None else some.status == Status.BOUND
        assert_allclose(some.log_p[~pruned], whole[~pruned], rtol=1e-6)
        assert (some.log_p[pruned] > np.sort(whole)[top - 1]).all()
        assert not (evaluator.unfitted(state.fit, state._columns, ADD, out) > whole).any()
        spared.append(pruned.mean())
        mask[best := out[np.nanargmin(whole)]] = True
        state.apply(ADD, best)
    return np.mean(spared)


@pytest.mark.parametrize("roles", ROLES)
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
@pytest.mark.parametrize("seed", seeds(1))
def test_bounds_on_adds_on_hard_tables(family, roles, seed):
    share_of_adds_spared(*study(seed + len(roles), family, roles, 8))


@pytest.mark.parametrize("roles", ["small groups", "weighted groups", "strata and units"])
@pytest.mark.parametrize(("family", "link"), [("gaussian", None), ("binomial", "probit"), ("poisson", None)])
def test_most_adds_need_no_robust_fit(family, link, roles):
    frame, options = study(1, family, roles, 12, (), 600, link=link, offset="shift")
    assert share_of_adds_spared(frame.assign(shift=np.cos(np.arange(600)) / 3, copy=frame.x0), options) > 0.5
