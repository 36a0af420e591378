"""A seeded walk over families, options and searches together, through every check and every way to keep a model."""

import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pareback as pb

MODELS = [
    ("y", {}),
    ("ill", {}),
    ("vote", {}),
    ("claims", {"family": "poisson"}),
    ("cost", {"family": "gamma"}),
    ("grade", {"family": "ordinal"}),
    ("visits", {"family": "negative-binomial"}),
    ("cbind(hits, misses)", {}),
    ("Surv(time, died)", {"strata": "side"}),
    ("Surv(start, time, died)", {}),
]
TERMS = ["a + b + noise + group", "bs(a, df=4) + b + group", "a + b * group", "poly(b, 2) + a + I(2 * a) + noise"]
OPTIONS = {"groups": "clinic", "sampling_weights": "pw", "imputation": "imp", "weights": "size"}
OPTIONS |= {"frequency_weights": "copies", "offset": "shift", "missing": "indicator"}


def drawn(seed):
    """The options of a `Regression`, and a method that they allow."""
    draw, (left, options) = random.Random(seed), MODELS[seed % len(MODELS)]
    options = options | {name: value for name, value in OPTIONS.items() if draw.random() < 0.45}
    options["formula"], methods = f"{left} ~ {draw.choice(TERMS)}", [None, "forward", "stepwise"]
    if left == "vote":
        options.pop("offset", None)
    if "imputation" not in options and draw.random() < 0.5:
        options["criterion"], methods = "aic", ["sffs", "beam", "swap", "exhaustive"]
    elif "groups" in options:
        options["alpha"] = 0.1  # Sixty uneven groups leave the test of a spline under ten degrees of freedom.
    return options, draw.choice(methods)


@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
@pytest.mark.parametrize("seed", range(20))
def test_options_work_together(study, imputed, tmp_path, seed):
    options, method = drawn(seed)
    rows, table = (
        each.assign(shift=each["size"] / 5, a=each["a"].mask(each.index % 10 == 3))
        for each in (study, imputed if "imputation" in options else study)
    )
    result = pb.select(pb.Regression(table, **options), method)
    assert any("a" in str(term) for term in result.selected)

    result.validation = pb.validate(result, 2)
    result.assessment = pb.assess(result, outer=2, repeats=1)
    assert result.validation.failures == result.assessment.failures == {}
    assert np.isfinite([*result.validation.corrected.values(), result.assessment.score]).all()
    assert_allclose(pb.assess(result, test=rows).predictions, result.model.predict(rows), rtol=1e-6)

    result.save(tmp_path / "result.json")
    loaded, asked = pb.load(tmp_path / "result.json"), {"shrink": 0.8} if result.model.family != "multinomial" else {}
    asked |= {"times": [3, 20]} if result.model.family == "cox" else {}
    assert str(loaded) == str(result)
    for model in (loaded.model, pickle.loads(pickle.dumps(result.model))):
        assert_array_equal(model.predict(rows, **asked), result.model.predict(rows, **asked))
        assert_array_equal(model.tests(), result.model.tests())

    if "sampling_weights" in options:
        rescaled = pb.select(pb.Regression(table.assign(pw=table["pw"] / 1e5), **options), method)
        assert_allclose(rescaled.model.summary(), result.model.summary(), rtol=1e-5)
        assert pb.validate(rescaled, 2).corrected == pytest.approx(result.validation.corrected, rel=1e-5, abs=1e-7)
