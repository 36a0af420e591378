"""A check repeats a result's own search, and belongs to that result alone."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pareback as pb
from benchmarks import workloads
from pareback.resampling.attach import Requests
from pareback.resampling.repeat import Selection

X, Y = workloads.classification(150, 4)
CHECKS = {
    "stability": lambda subject, **options: pb.stability(subject, 5, **options),
    "assessment": lambda subject, **options: pb.assess(subject, repeats=1, **options),
    "validation": lambda subject, **options: pb.validate(subject, 5, **options),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_result_stands_for_its_objective_and_options(name):
    check, objective = CHECKS[name], pb.Regression(X, Y)
    result = pb.select(objective, "forward", size=1)
    same = check(objective, method="forward", size=1)
    assert str(check(result)) == str(same)
    setattr(result, name, same)
    with pytest.raises(pb.InputError, match="other options"):
        setattr(result, name, check(objective))
    with pytest.raises(pb.InputError, match="other data"):
        setattr(result, name, check(pb.Regression(X[1:], Y[1:]), method="forward", size=1))
    with pytest.raises(pb.InputError, match="Leave out `size`"):
        check(result, size=2)
    assert getattr(result, name) is same


def test_checks_travel_without_rows(tmp_path):
    X, y = workloads.classification(6000, 3)
    result = pb.select(pb.Regression(X, y))
    for name, check in CHECKS.items():
        setattr(result, name, check(result))
    result.save(tmp_path / "result.json")
    pickled = pickle.dumps(result)
    assert max(len(pickled), (tmp_path / "result.json").stat().st_size) < 8 * len(y)
    for copy in (pickle.loads(pickled), pb.load(tmp_path / "result.json")):
        assert (copy.assessment, copy.validation) == (result.assessment, result.validation)
        copy.stability = result.stability
        with pytest.raises(pb.InputError, match="holds no rows"):
            pb.assess(copy)
        with pytest.raises(pb.InputError, match="not saved"):
            _ = copy.assessment.predictions
    assert len(result.assessment.predictions) == len(y)


def test_changed_rows_are_not_taken_for_the_results_own():
    mine = X.copy()
    result = pb.select(pb.Regression(mine, Y))
    mine[:, 0] = 0
    with pytest.raises(pb.InputError, match="has changed"):
        pb.stability(result, 2)


def test_a_streamed_result_is_checked_on_its_rows(tmp_path):
    pd.DataFrame(X).add_prefix("x").to_csv(path := tmp_path / "data.csv", index=False)
    result = pb.select(pb.Regression(path, "x0", stream=True))
    result.assessment = pb.assess(pb.Regression(path, "x0"), repeats=1)
    assert pb.assess(result, repeats=1).score == result.assessment.score


def test_stability_and_validation_share_their_searches(monkeypatch):
    result = pb.select(pb.Regression(X, Y))
    apart = pb.stability(result, 9).models, pb.validate(result, 6).corrected
    run, searches = Selection.run, []
    monkeypatch.setattr(Selection, "run", lambda *given: searches.append(1) or run(*given))
    Requests(stability=9, validate=6).attach(result)
    assert (result.stability.models, result.validation.corrected) == apart
    assert len(searches) == 9


def test_want_of_memory_is_no_failure_of_a_resample(monkeypatch):
    result = pb.select(pb.Regression(X, Y))
    monkeypatch.setattr(Selection, "run", lambda *_: np.empty(2**59))
    with pytest.raises(MemoryError):
        pb.stability(result, 2)
