import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import pareback as pb
from pareback.engine.observations import Observations
from pareback.engine.problem import RowLayout
from pareback.resampling.stability import nogueira_index


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    strong, hidden, noise = rng.standard_normal((3, 120))
    twin, other_twin = hidden + 0.1 * rng.standard_normal((2, 120))
    y = 2 * strong + hidden + rng.standard_normal(120)
    return pd.DataFrame({"strong": strong, "twin": twin, "other_twin": other_twin, "noise": noise, "y": y})


def test_it_equals_a_plain_loop_over_the_same_resamples(frame):
    found = pb.stability(pb.Regression(frame, "y"), resamples=60, seed=3)
    draws = [np.random.default_rng([3, index]).integers(120, size=120) for index in range(60)]
    results = [pb.select(pb.Regression(frame.iloc[rows], "y")) for rows in draws]
    assert found.inclusion == {name: np.mean([name in each.selected for each in results]) for name in frame.columns[:4]}
    assert found.n_models == len({each.selected for each in results})

    full = pb.select(pb.Regression(frame, "y"), size=4).model.summary().loc["twin"]
    estimates = np.array([each.model.coefficients.get("twin", 0) for each in results])
    spread = found.coefficients["twin"]
    assert [spread.low, spread.median, spread.high] == pytest.approx(np.percentile(estimates, [2.5, 50, 97.5]))
    assert spread.relative_bias == pytest.approx(estimates.mean() / (full.estimate * found.inclusion["twin"]) - 1)
    assert spread.rmsd_ratio == pytest.approx(np.sqrt(np.mean((estimates - full.estimate) ** 2)) / full.standard_error)


def test_twins_stand_in_for_each_other(frame):
    found = pb.stability(pb.Regression(frame, "y", criterion="bic"), resamples=100)
    assert found.inclusion["strong"] == 1
    assert found.pairs[0][:2] == ("twin", "other_twin")
    assert found.pairs[0].either == 1
    assert "twin and other_twin" in str(found)


def test_no_bias_is_shown_of_a_coefficient_near_zero(frame):
    lines = str(pb.stability(pb.Regression(frame, "y"), resamples=30)).split("RMSD")[1].splitlines()
    assert {line.split()[0]: "n/a" in line for line in lines if line.startswith(("strong", "noise"))} == {
        "strong": False,
        "noise": True,
    }


def test_nogueira_index():
    assert nogueira_index(np.array([[1, 0, 0], [1, 0, 0]], dtype=bool)) == 1
    assert nogueira_index(np.array([[1, 1, 0], [1, 0, 1], [1, 1, 0]], dtype=bool)) == pytest.approx(0)
    assert abs(nogueira_index(np.random.default_rng(0).random((500, 20)) < 0.3)) < 0.01


def test_copies_of_a_row_never_leak_across_a_fold():
    # A nearest neighbour that met its own copy would make this noise look perfectly predictable.
    rng = np.random.default_rng(0)
    objective = pb.CrossValidated(KNeighborsRegressor(1), rng.standard_normal((150, 2)), rng.standard_normal(150))
    assert pb.stability(objective, resamples=10).models[0] == ((), 1.0)


def test_groups_are_drawn_whole():
    groups = np.repeat(np.arange(10), 3)
    rows = Observations(RowLayout(groups=groups), 30).draw(np.random.default_rng(0), None)
    copies = np.bincount(rows, minlength=30).reshape(10, 3)
    assert (copies == copies[:, :1]).all()
    assert copies.max() > 1


def test_a_subsample_repeats_no_row():
    rows = Observations(RowLayout(), 40).draw(np.random.default_rng(0), 0.5)
    assert len(rows) == len(set(rows)) == 20


def test_frequency_weights_resample_like_repeated_rows(frame):
    frame["count"] = np.arange(120) % 3 + 1
    repeated = frame.loc[frame.index.repeat(frame["count"])].drop(columns="count")
    weighted = pb.stability(pb.Regression(frame, "y", frequency_weights="count"), resamples=20)
    assert weighted.inclusion == pb.stability(pb.Regression(repeated, "y"), resamples=20).inclusion


def test_a_missing_level_is_counted_and_does_not_shift_the_coefficients(frame):
    frame["site"] = ["a"] + ["b"] * 59 + ["c"] * 60
    frame["y"] += frame["site"].map({"a": 0, "b": 100, "c": 110})
    found = pb.stability(pb.Regression(frame, "y"), resamples=50)
    assert (found.n_failed, found.inclusion["site"]) == (0, 1)
    assert 5 < found.n_lacking_level < 35
    assert found.coefficients["site[b]"].low > 90


@pytest.mark.filterwarnings("ignore:.*separat")
def test_failed_resamples_are_counted_and_left_out(frame):
    frame["y"] = np.arange(120) < 2
    with pytest.warns(pb.SelectionWarning, match="failed and did not count"):
        found = pb.stability(pb.Regression(frame, "y"), resamples=40)
    assert 0 < found.n_failed < 20
    assert sum(model.share for model in found.models) == pytest.approx(1)


def test_workers_and_a_journal_change_nothing(frame, tmp_path):
    objective = pb.CrossValidated(LinearRegression(), frame.drop(columns="y"), frame["y"])
    pb.stability(objective, resamples=5, size=2, checkpoint=tmp_path / "run.db")
    resumed = pb.stability(objective, resamples=12, size=2, checkpoint=tmp_path / "run.db", n_jobs=2)
    assert resumed.models == pb.stability(objective, resamples=12, size=2).models


def test_a_regression_and_its_check_share_a_journal(frame, tmp_path):
    objective, checkpoint = pb.Regression(frame, "y"), tmp_path / "run.db"
    selected = pb.select(objective, checkpoint=checkpoint).selected
    assert pb.stability(objective, 5, checkpoint=checkpoint).models == pb.stability(objective, 5).models
    assert pb.select(objective, checkpoint=checkpoint).selected == selected


def test_refusals(frame):
    with pytest.raises(pb.InputError, match="no rows"):
        pb.stability("a + b")
    with pytest.raises(pb.InputError, match="Did you mean 'size'"):
        pb.stability(pb.Regression(frame, "y"), sise=2)
    with pytest.raises(pb.InputError, match="between 0 and 1"):
        pb.stability(pb.Regression(frame, "y"), subsample=50)
