import numpy as np
import pandas as pd
import pytest

import pareback as pb
from pareback.data.loading import load_table
from pareback.objectives.cross_validated.presets import from_table

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "race": rng.integers(1, 4, 1000),
        "flag": rng.integers(0, 2, 1000),
        "dose": rng.choice([0.5, 1, 2], 1000),
        "age": rng.integers(20, 80, 1000),
        # A sample of the rows misses most of its values.
        "visits": np.r_[np.arange(12) * 2 + 1, rng.integers(0, 3, 988)],
        "y": rng.normal(size=1000),
    }
)


def pointed_out(objective):
    texts = [each.text for each in pb.select(objective, max_evaluations=1).notices if "few whole values" in each.text]
    return [text.partition(": ")[2].partition(". ")[0] for text in texts]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"target": "y"}, ["race"]),
        ({"target": "y", "categorical": ["race"]}, []),
        ({"formula": "y ~ C(race) + age"}, []),
        ({"formula": "y ~ race * age"}, ["race"]),
    ],
)
def test_a_regression_points_out_a_few_whole_values(options, expected):
    assert pointed_out(pb.Regression(ROWS, **options)) == expected


@pytest.mark.parametrize(("model", "expected"), [("ridge", ["race"]), ("boosting", [])])
def test_so_does_a_named_model_that_is_no_tree(model, expected):
    assert pointed_out(from_table(load_table(ROWS[:200].drop(columns="visits")), "y", model, cv=2)) == expected
