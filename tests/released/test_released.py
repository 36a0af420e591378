"""What a release stored opens, whole, and resumes. If one of these fails, mend the source: never remake a file."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from released.calls import CHECKPOINTS, PRICES, Shrunk, on_chance_folds, predictions, table

import pareback as pb
from pareback.searches.exhaustive.best_by_size import Bookmark

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")


def stored(*patterns):
    paths = sorted(path for pattern in patterns for path in HERE.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


def answer(found):
    if isinstance(found, pb.Stability):
        return found.inclusion, found.models
    if isinstance(found, pb.Assessment):
        return [(fold.selected, pytest.approx(fold.score)) for fold in found.folds]
    return found.selected, {size: (each.features, pytest.approx(each.score)) for size, each in found.subsets.items()}


def entries(path, section):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM entries WHERE section = ?", [section]).fetchone()[0]


def copied(path, folder):
    return shutil.copy(path, folder)


@stored("*.db")
def test_a_checkpoint_resumes_to_the_fresh_answer(path, tmp_path):
    call, _, whole = CHECKPOINTS[path.stem]
    assert answer(call(checkpoint=copied(path, tmp_path), **whole)) == answer(call(**whole))


@stored(*(f"{kind}.db" for kind in ("refitting", "unseeded", "shuffled", "function", "closure", "arguments")))
def test_stored_fits_are_not_made_again(path, tmp_path, capsys):
    call, _, whole = CHECKPOINTS[path.stem]
    checkpoint = copied(path, tmp_path)
    # At most four witnesses are scored again.
    n_stored, n_witnesses = entries(checkpoint, "fits"), min(entries(checkpoint, "problem") - 1, 4)
    call(**whole)
    fresh = capsys.readouterr().out.count("scored")
    call(checkpoint=checkpoint, **whole)
    assert n_stored > 5
    assert capsys.readouterr().out.count("scored") <= fresh - n_stored + n_witnesses


def test_stored_outer_folds_are_not_made_again(tmp_path):
    call, short, _ = CHECKPOINTS["assessment"]
    checkpoint = copied(HERE / "0.2.0/assessment.db", tmp_path)
    assert entries(checkpoint, "assess") == 3
    call(checkpoint=checkpoint, **short)
    assert entries(checkpoint, "assess") == 3


@stored("closure.db", "arguments.db")
def test_a_stored_function_that_has_changed_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.setitem(PRICES, "e", 9.0)
    with pytest.raises(pb.InputError, match="another problem"):
        CHECKPOINTS[path.stem][0](checkpoint=copied(path, tmp_path))


@stored("refitting.db")
def test_a_stored_search_of_other_data_is_refused(path, tmp_path):
    data = table()
    other = pb.CrossValidated(Shrunk(random_state=0), data[["age", "bmi", "bp", "hdl"]], data["ldl"], cv=3)
    with pytest.raises(pb.InputError, match="Changed: data"):
        pb.select(other, checkpoint=copied(path, tmp_path))


@stored("folds.sqlite")
def test_stored_folds_are_used_again(path, tmp_path):
    checkpoint = copied(path, tmp_path)
    with closing(sqlite3.connect(checkpoint, isolation_level=None)) as database:
        database.execute("DELETE FROM entries WHERE section = 'fits'")
    assert answer(on_chance_folds(checkpoint=checkpoint)) == answer(pb.load(path.with_suffix(".json")))


@stored("stability*.db")
def test_stored_resamples_are_not_made_again(path, tmp_path):
    call, short, whole = CHECKPOINTS[path.stem]
    checkpoint = copied(path, tmp_path)
    assert entries(checkpoint, "stability") == short["resamples"]
    call(checkpoint=checkpoint, **whole)
    assert entries(checkpoint, "stability") == whole["resamples"]


@stored("exhaustive.db")
def test_stored_subtrees_are_taken_up(path, tmp_path, monkeypatch):
    resume, found = Bookmark.resume, []
    monkeypatch.setattr(Bookmark, "resume", lambda self: found.append(resume(self)) or found[-1])
    assert CHECKPOINTS["exhaustive"][0](checkpoint=copied(path, tmp_path)).proven
    assert len(found[0][0]) > 1


def holds(now, before):
    """Whether a document has all that an earlier one had."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return now == before


@stored("*.json")
def test_a_result_opens_whole(path, tmp_path):
    result, document = pb.load(path), json.loads(path.read_text())
    assert list(result.selected) == document["selected"]
    assert [step.score for step in result.steps] == [step["score"] for step in document["steps"]]
    result.save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    del document["format_version"]
    (document["model"] or {}).pop(
        "checksum", None
    )  # It covers the fields that a later release adds, and `load` checks it.
    assert pb.load(tmp_path / "again.json").selected == result.selected
    assert [key for key in document if not holds(again.get(key), document[key])] == []
    assert result.refitted == (path.stem in ("refitting", "unfinished", "recursive", "folds"))
    assert result.approximate == (path.stem in ("refitting", "recursive"))
    assert all(result.why(feature) for feature in result.features)
    assert str(result.selected[0]) in str(result)


@stored("predictions.csv")
def test_saved_models_predict_as_they_did(path):
    pd.testing.assert_frame_equal(predictions(path.parent), pd.read_csv(path), rtol=1e-10, atol=0)


@stored("c*.json", "averaged.json", "mixed.json")
def test_a_result_makes_its_report(path, tmp_path):
    result = pb.load(path)
    result.report(tmp_path / "page.html")
    assert result.data.hash in (tmp_path / "page.html").read_text(encoding="utf-8")
