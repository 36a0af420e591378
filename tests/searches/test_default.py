import numpy as np
import pytest
from released.calls import Shrunk
from sklearn.linear_model import Ridge

import pareback as pb

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 21))
Y = 2 * X[:, :3].sum(axis=1) + rng.normal(size=120)
SLOW = pb.CrossValidated(Shrunk(), X, Y, cv=2)


def test_many_refitted_features_go_by_the_recursive_search():
    result = pb.select(SLOW)
    assert (result.method, result.approximate) == ("recursive", True)
    assert result.steps == pb.select(SLOW, "recursive").steps
    assert any("method='backward'" in notice.text for notice in result.notices)


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        (pb.CrossValidated(Shrunk(), X[:, :20], Y, cv=2), {}),
        (pb.CrossValidated(Ridge(), X, Y, cv=2), {}),
        (pb.CrossValidated(Ridge(), X, Y, cv=2, fast=False), {}),
        (SLOW, {"feature_groups": [[0, 1]]}),
        (SLOW, {"method": "backward"}),
        (SLOW, {"start": range(21)}),
        (SLOW, {"lazy": True}),
        (SLOW, {"patience": 0}),
        (SLOW, {"tol": 0.0}),
    ],
)
def test_otherwise_the_search_is_backward(objective, options):
    assert pb.select(objective, size=19, **options).method == "backward"


def test_a_check_repeats_the_search_that_ran():
    named = pb.stability(SLOW, 3, method="recursive")
    assert pb.stability(SLOW, 3).models == pb.stability(pb.select(SLOW), 3).models == named.models


def test_the_fits_of_a_backward_search_are_no_obstacle(tmp_path):
    pb.select(SLOW, "backward", size=20, checkpoint=tmp_path / "run.db")
    assert pb.select(SLOW, checkpoint=tmp_path / "run.db").steps == pb.select(SLOW).steps
