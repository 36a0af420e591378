import argparse
import os
import pickle
import sqlite3
import sys
import types
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import combinations
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import GroupKFold, KFold
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor
from toys import folded, launch, logged, note, story, wait_for

import pareback as pb
from pareback.engine import run as replay
from pareback.engine.checkpoint.journal import Journal, database_uri
from pareback.engine.plan import Options
from pareback.engine.resources import Resources
from pareback.engine.resuming import attach

#: How many journaled fits a resumed run scores again.
FEW = 4
pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


def refused(path, objective, message):
    before = path.read_bytes()
    with pytest.raises(pb.InputError, match=message):
        pb.select(objective, checkpoint=path)
    assert path.read_bytes() == before


def repeats(log):
    """How many fits were made again."""
    fits = Counter(text for _, text in logged(log))
    return fits.total() - len(fits)


def table(rows=60, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    return X, X[:, 0] + rng.standard_normal(rows)


@pytest.mark.parametrize("method", ["backward", "forward", "floating-backward", "beam", "bidirectional", "exhaustive"])
def test_a_second_run_makes_no_new_fit_and_unpickles_nothing(method, path, tmp_path, monkeypatch):
    first = pb.select(folded(seed=3, flaky=True), method, checkpoint=path)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    second = pb.select(folded(seed=3, flaky=True, log=tmp_path / "log"), method, checkpoint=path)
    monkeypatch.undo()
    assert story(first) == story(second) == story(pb.select(folded(seed=3, flaky=True), method))
    assert len(logged(tmp_path / "log")) == FEW
    assert sorted(file.name for file in tmp_path.iterdir()) == ["log", "run.db"]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_smaller_size_carries_on(lazy, path, tmp_path):
    problem = folded(log=tmp_path / "log")
    pb.select(problem, size=4, lazy=lazy, checkpoint=path)
    assert story(pb.select(problem, size=2, lazy=lazy, checkpoint=path)) == story(
        pb.select(folded(), size=2, lazy=lazy)
    )
    assert repeats(tmp_path / "log") == FEW


def test_other_groups_share_the_fits(path):
    pb.select(folded(), checkpoint=path)
    groups = {"feature_groups": [[0, 3], [1, 2]]}
    assert story(pb.select(folded(), checkpoint=path, **groups)) == story(pb.select(folded(), **groups))


@posix_only
@pytest.mark.parametrize(("n_jobs", "in_flight"), [(1, 1), (2, 3)])
def test_kill_9_at_random_points_repeats_only_the_fits_in_flight(n_jobs, in_flight, path, tmp_path):
    log, rng, kills = tmp_path / "log", np.random.default_rng(n_jobs), 4
    script = f"""
import pareback.engine.parallel.workers as workers, pareback.engine.parallel.pool as pool
workers.WORTH_A_POOL = pool.Pool.batch_seconds = 0
problem = folded(seed=3, size=9, flaky=True, seconds=0.005, log="log")
never_finish = lambda step: step.size == 1 and input()
pb.select(problem, "floating-backward", checkpoint="run.db", n_jobs={n_jobs}, callback=never_finish)
"""
    for _ in range(kills):
        goal = len(logged(log)) + rng.integers(5, 20)
        with launch(script, tmp_path, stdin=-1) as run:
            try:
                wait_for(lambda goal=goal: len(logged(log)) >= goal)
            finally:
                os.killpg(run.pid, 9)
    resumed = pb.select(folded(seed=3, size=9, flaky=True, log=log), "floating-backward", checkpoint=path)
    assert story(resumed) == story(pb.select(folded(seed=3, size=9, flaky=True), "floating-backward"))
    assert repeats(log) <= kills * (in_flight + FEW)


@posix_only
def test_a_crashed_runs_files_are_left_as_they_are_by_a_refusal(path, tmp_path):
    script = "pb.select(folded(log='log'), checkpoint='run.db', callback=lambda step: os.kill(os.getpid(), 9))"
    with launch(script, tmp_path) as run:
        assert run.wait() == -9
    files = {file: file.read_bytes() for file in tmp_path.glob("run.db*")}
    assert len(files) == 2
    refused(path, folded(seed=1), "another problem")
    assert {file: file.read_bytes() for file in tmp_path.glob("run.db*")} == files

    def intrude(step):
        with pytest.raises(pb.InputError, match="Another run is using"):
            pb.select(folded(), checkpoint=path)

    resumed = pb.select(folded(log=tmp_path / "log"), checkpoint=path, callback=intrude)
    assert story(resumed) == story(pb.select(folded()))
    assert repeats(tmp_path / "log") == FEW
    assert list(tmp_path.glob("run.db*")) == [path]


def test_failures_that_ended_a_search_are_tried_again(path, tmp_path):
    objective = pb.Function(lambda subset: len((tmp_path / "needed").read_text()) + sum(subset), 3)
    with pytest.raises(FileNotFoundError):
        pb.select(objective, checkpoint=path)
    (tmp_path / "needed").touch()
    assert pb.select(objective, checkpoint=path).score == 3


def test_an_unseeded_splitter_resumes_to_the_fresh_answer(path):
    def select(**options):
        cv = KFold(3, shuffle=True)
        return pb.select(pb.CrossValidated(DecisionTreeRegressor(random_state=0), *table(), cv=cv), **options)

    select(size=3, checkpoint=path)
    assert story(select(size=1, checkpoint=path)) == story(select(size=1))


def test_other_data_folds_or_settings_are_refused(path):
    def objective(data=None, depth=2, cv=3, scoring=None):
        model = DecisionTreeRegressor(max_depth=depth, random_state=0)
        scorer = make_scorer(scoring or (lambda y, guess: -np.abs(y - guess).mean()))
        return pb.CrossValidated(model, *(data or table()), cv=cv, scoring=scorer)

    pb.select(objective(), size=3, checkpoint=path)
    refused(path, objective(table(seed=1)), "another problem. Changed: data.*grid search")
    refused(path, objective(depth=3), "estimator")
    refused(path, objective(cv=KFold(3, shuffle=True, random_state=0)), "folds")
    refused(path, objective(scoring=lambda y, guess: -np.abs(y - guess).max()), "scoring")
    refused(path, folded(), "another problem")
    pb.select(objective(), size=2, checkpoint=path)


def test_folds_that_another_scikit_learn_dealt_are_done_again_and_kept(path, monkeypatch):
    def objective(n_groups=10):
        X, y = table()
        model, groups = DecisionTreeRegressor(random_state=0), np.arange(len(y)) % n_groups
        return pb.CrossValidated(model, X, y, cv=GroupKFold(3), groups=groups)

    pb.select(objective(), size=3, checkpoint=path)
    refused(path, objective(n_groups=9), "data")
    split = GroupKFold.split
    monkeypatch.setattr(GroupKFold, "split", lambda self, X, y=None, groups=None: split(self, X, y, groups * 3 % 10))
    resumed = pb.select(objective(), size=1, checkpoint=path)
    assert (resumed.selected, resumed.score) == ((fresh := pb.select(objective(), size=1)).selected, fresh.score)
    assert any("all that it held is kept in" in notice.text for notice in resumed.notices)
    assert pb.select(objective(), size=1, checkpoint=path).notices == fresh.notices


SOURCE = """
import numpy as np, pandas as pd
DATA = pd.DataFrame({"weight": [3.0, -1.0, 2.0], "name": list("abc")})
PENALTY, LABEL, calls = 0.5, "first try", []
def helper(subset):
    return DATA.weight[list(subset)].sum()
def score(subset):
    calls.append(LABEL)  # a comment
    return helper(subset) - PENALTY * len(subset)
"""


def loaded(folder, source):
    script = folder / f"script{len(list(folder.iterdir()))}.py"
    script.write_text(source)
    namespace = {"__name__": "__main__"}
    exec(compile(source, script, "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("- PENALTY", "+ PENALTY", "the function"),
        (".sum()", ".max()", "the function"),
        ("-1.0", "-2.0", "Changed: DATA"),
        ("0.5", "0.6", "Changed: PENALTY"),
        ("first try", "second try", "Changed: LABEL"),
    ],
)
def test_a_changed_function_is_refused(old, new, message, path, tmp_path):
    pb.select(pb.Function(loaded(tmp_path, SOURCE)["score"], 3), checkpoint=path)
    refused(path, pb.Function(loaded(tmp_path, SOURCE.replace(old, new))["score"], 3), message)


def test_a_changed_comment_is_not(path, tmp_path):
    first = pb.select(pb.Function(loaded(tmp_path, SOURCE)["score"], 3), checkpoint=path)
    changed = loaded(tmp_path, SOURCE.replace("a comment", "another"))
    assert story(pb.select(pb.Function(changed["score"], 3), checkpoint=path)) == story(first)
    assert len(changed["calls"]) == FEW


@pytest.mark.parametrize(
    ("setup", "use"),
    [
        ("cost = {}", "cost"),
        ("cost = fractions.Fraction({})", "cost"),
        ("cost = decimal.Decimal({})", "float(cost)"),
        ("class Costs:\n each = {}", "Costs.each"),
        ("banned = set(range({}))", "len(banned)"),
        ("state = dict(calls=0, cost={})", "state['cost']; state['calls'] += 1"),
        ("rng = np.random.default_rng({})", "rng.random()"),
        ("rng = np.random.RandomState({})", "rng.rand()"),
    ],
)
def test_a_change_that_the_full_set_would_not_show_is_refused(setup, use, path):
    def objective(value):
        namespace = {"__name__": "__main__"}
        source = f"def score(subset):\n reward = {use}\n return sum(subset) + reward * (3 - len(subset))"
        exec(f"import decimal, fractions, numpy as np\n{setup.format(value)}\n{source}", namespace)
        return pb.Function(namespace["score"], 3)

    assert story(pb.select(objective(0), checkpoint=path)) == story(pb.select(objective(0), checkpoint=path))
    refused(path, objective(2), "another problem")


@pytest.mark.parametrize(
    ("setup", "use"),
    [
        ("state = dict(calls=0, cost={})", "state['cost']; state['calls'] += 1"),
        ("class Costs:\n def each(self): return {}\ncosts = Costs()", "costs.each()"),
        ("class Costs:\n @property\n def each(self): return {}", "Costs().each"),
        ("@dataclasses.dataclass(slots=True)\nclass Costs:\n each: int\ncosts = Costs({})", "costs.each"),
        ("def other(): pass\nother.cost = {}", "other.cost"),
        ("folds = KFold(2 + {})", "folds.n_splits"),
        ("rounding = [np.floor, None, np.ceil][{}]", "rounding(0.5)"),
        ("costs = pd.Series([0, 1, 2], np.roll([0, 1, 2], {}))", "costs[0]"),
        ("settings.inner = types.ModuleType('inner'); settings.inner.cost = {}", "settings.inner.cost"),
        ("settings.cost = {}", "0; from settings import cost as reward"),
    ],
)
def test_a_change_behind_an_object_that_shows_at_one_size_is_refused(setup, use, path, monkeypatch):
    def objective(value):
        monkeypatch.setitem(sys.modules, "settings", types.ModuleType("settings"))
        namespace = {"__name__": "__main__", "KFold": KFold}
        source = f"def score(subset):\n reward = {use}\n return sum(subset) + reward * (len(subset) == 2)"
        imports = "import dataclasses, settings, types, numpy as np, pandas as pd"
        exec(f"{imports}\n{setup.format(value)}\n{source}", namespace)
        return pb.Function(namespace["score"], 4)

    assert story(pb.select(objective(0), checkpoint=path)) == story(pb.select(objective(0), checkpoint=path))
    refused(path, objective(2), "another problem")


def test_an_estimators_random_state_counts(path):
    X = np.random.default_rng(0).normal(size=(40, 3))

    def objective(seed):
        tree = DecisionTreeRegressor(splitter="random", random_state=np.random.RandomState(seed))
        return pb.CrossValidated(tree, X, X.sum(axis=1), cv=2)

    assert story(pb.select(objective(0), checkpoint=path)) == story(pb.select(objective(0), checkpoint=path))
    refused(path, objective(1), "a random state")


def test_a_functions_array_may_change_its_memory_order(path):
    def objective(table):
        return pb.Function(lambda subset: table[:, list(subset)].sum(), 3)

    table = np.arange(6.0).reshape(2, 3)
    first = pb.select(objective(table), checkpoint=path)
    assert story(pb.select(objective(np.asfortranarray(table)), checkpoint=path)) == story(first)


def test_a_fit_that_lacked_memory_is_tried_again(path, monkeypatch):
    def score(subset):
        if subset == (2,) and "LITTLE_MEMORY" in os.environ:
            raise MemoryError
        return sum(subset)

    with monkeypatch.context() as patch:
        patch.setenv("LITTLE_MEMORY", "1")
        with pytest.warns(pb.SelectionWarning, match="MemoryError"):
            assert pb.select(pb.Function(score, 3), "forward", size=1, checkpoint=path).selected == (1,)
    assert pb.select(pb.Function(score, 3), "forward", size=1, checkpoint=path).selected == (2,)


def test_a_windows_share_is_no_host_to_sqlite():
    assert database_uri(PureWindowsPath(r"\\server\share\my run.db")) == "file:////server/share/my%20run.db"
    assert database_uri(PureWindowsPath(r"C:\run.db")) == "file:///C:/run.db"


@pytest.mark.parametrize(
    ("setup", "counting"),
    [
        ("n = [0]", "n[0] += 1"),
        ("n = {'calls': 0}", "n['calls'] += 1"),
        ("n = 0", "global n; n += 1"),
        ("n = np.zeros(3)", "n[len(subset) - 1] += 1"),
        ("n = [1, 2, 3]", "n.append(4)"),
        ("n = types.SimpleNamespace(calls=0)", "n.calls += 1"),
        ("n = collections.deque()", "n.append(subset)"),
        ("n = itertools.count()", "next(n)"),
        ("n = logging.getLogger('quiet')", "n.debug(subset)"),
        ("n = threading.Lock()", "n.locked()"),
        ("class Tally:\n calls = 0\n def tick(self): self.calls += 1\nn = Tally()", "n.tick()"),
    ],
)
def test_a_counter_is_no_change_even_to_an_unseeded_function(setup, counting, path):
    namespace = {"__name__": "__main__"}
    source = f"def score(subset):\n {counting}\n calls.append(0)\n return random.random()"
    exec(
        f"import collections, itertools, logging, random, threading, types, numpy as np\ncalls = []\n{setup}\n{source}",
        namespace,
    )
    first, second = (pb.select(pb.Function(namespace["score"], 3), checkpoint=path) for _ in range(2))
    assert story(first) == story(second)
    assert len(namespace["calls"]) == first.n_evaluations + 2  # Two scores show that it is unseeded.


@posix_only
def test_a_cache_that_outlives_a_killed_run_is_no_change(path, tmp_path):
    script = """
import json
cache = json.loads(Path("cache").read_text()) if Path("cache").exists() else {}
def score(subset):
    cache.setdefault(str(subset), sum(subset))
    Path("cache").write_text(json.dumps(cache))
    return cache[str(subset)]
die = lambda step: step.size == 3 and not Path("died").exists() and (Path("died").touch() or os.kill(os.getpid(), 9))
print(pb.select(pb.Function(score, 5), checkpoint="run.db", callback=die).selected)
"""
    for printed in ("", "(1, 2, 3, 4)\n"):
        with launch(script, tmp_path) as run:
            assert run.communicate() == (printed, "")


def test_one_changed_entry_of_a_table_of_scores_is_refused(path):
    scores = {subset: float(len(subset)) for size in range(7) for subset in combinations(range(6), size)}
    objective = pb.Function(lambda subset: scores[subset], 6)
    pb.select(objective, checkpoint=path)
    scores[0, 1, 2, 3, 4] = 99.0
    refused(path, objective, "Changed: scores")


def test_a_log_among_the_arguments_is_no_change(path):
    def score(calls, subset, seen=set()):  # noqa: B006
        calls.append(subset)
        seen.add(subset)
        return sum(subset)

    objective = pb.Function(partial(score, calls := []), 3)
    first, second = (pb.select(objective, checkpoint=path) for _ in range(2))
    assert story(first) == story(second)
    assert len(calls) == first.n_evaluations + FEW


def test_weights_that_trade_places_are_refused(path):
    def objective(weights):
        return pb.Function(lambda subset: sum(weights[name] for name in subset), ["a", "b", "c"])

    pb.select(objective({"a": 1, "b": 2, "c": -3}), checkpoint=path)
    refused(path, objective({"a": -3, "b": 2, "c": 1}), "Changed: weights")


def test_a_changed_command_line_argument_is_refused(path):
    arguments = argparse.Namespace(penalty=1.0)
    objective = pb.Function(lambda subset: sum(subset) - arguments.penalty * len(subset), 3)
    pb.select(objective, checkpoint=path)
    arguments.penalty = 2.0
    refused(path, objective, "arguments.penalty")


def test_a_change_in_the_users_own_module_is_refused(path):
    scores = types.ModuleType("scores")
    objective = pb.Function(lambda subset: scores.worth(subset), 3)
    scores.worth = lambda subset: sum(subset) + 1
    pb.select(objective, checkpoint=path)
    scores.worth = lambda subset: sum(subset) + 2
    refused(path, objective, "the function")


class Weighted:
    def __init__(self, weights):
        self.weights, self.calls = weights, 0

    def __call__(self, subset):
        self.calls += 1
        return sum(self.weights[each] for each in subset)


@pytest.mark.parametrize(
    "make",
    [
        lambda last: Weighted([1, 2, last]),
        lambda last: Weighted(np.array([1, 2, last])).__call__,
        lambda last: partial(lambda extra, subset: extra * len(subset), last),
        lambda last: lambda subset, extra=last: extra * len(subset),
        lambda last: lambda subset: last * len(subset),
    ],
)
def test_any_kind_of_callable_is_recognised(make, path):
    score = make(3)
    for same in (score, score, make(3)):
        pb.select(pb.Function(same, 3), "forward", checkpoint=path)
    refused(path, pb.Function(make(4), 3), "another problem")


def test_what_a_function_has_stored_since_is_no_change(path):
    predictions = {}
    objective = pb.Function(lambda subset: predictions.setdefault(subset, np.array(subset)).sum(), 3)
    pb.select(objective, size=2, checkpoint=path)
    assert pb.select(objective, size=1, checkpoint=path).selected == (2,)


@pytest.mark.parametrize("method", ["backward", "forward", "exhaustive"])
@pytest.mark.parametrize("penalty", ["1.5", "1e-6", "nan", "no number"])
def test_a_function_whose_scores_changed_unseen_is_refused(method, penalty, path, monkeypatch):
    objective = pb.Function(lambda subset: sum(each - float(os.environ["PENALTY"]) for each in subset), 12)
    monkeypatch.setenv("PENALTY", "0")
    first = pb.select(objective, method, size=6, checkpoint=path)
    monkeypatch.setenv("PENALTY", penalty)
    refused(path, objective, r"run\.db is from another problem. Changed: the score of \{\d")
    monkeypatch.setenv("PENALTY", "0")
    assert story(pb.select(objective, method, size=6, checkpoint=path)) == story(first)


class Moody(DecisionTreeRegressor):
    def predict(self, X):
        return super().predict(X) + float(os.environ["BIAS"])


@pytest.mark.parametrize(
    "run",
    [
        pb.select,
        partial(pb.select, method="recursive"),
        partial(pb.stability, resamples=2),
        lambda objective, **given: pb.stability(pb.select(objective), 2, **given),
        lambda objective, **given: pb.assess(pb.select(objective, "recursive"), outer=2, **given),
    ],
)
def test_an_estimator_whose_scores_changed_unseen_is_refused(run, path, monkeypatch):
    objective = pb.CrossValidated(Moody(max_depth=2), *table(), cv=2)
    monkeypatch.setenv("BIAS", "0")
    assert repr(run(objective, checkpoint=path)) == repr(run(objective, checkpoint=path))
    monkeypatch.setenv("BIAS", "0.1")
    before = path.read_bytes()
    with pytest.raises(pb.InputError, match=r"run\.db .* the score of"):
        run(objective, checkpoint=path)
    assert path.read_bytes() == before


def test_a_recursive_search_is_checked_though_its_estimator_has_a_fast_evaluator(path, monkeypatch):
    scorer = make_scorer(lambda y, guess: -np.abs(y - guess - float(os.environ["BIAS"])).mean())
    objective = pb.CrossValidated(Ridge(), *table(), cv=2, scoring=scorer)
    monkeypatch.setenv("BIAS", "0")
    assert len({pb.select(objective, "recursive", checkpoint=path).score for _ in range(2)}) == 1
    monkeypatch.setenv("BIAS", "0.1")
    refused(path, objective, "the score of")


def test_single_precisions_rounding_on_another_processor_is_no_change(path, monkeypatch):
    objective = pb.CrossValidated(Moody(max_depth=2), *table(), cv=2)
    monkeypatch.setenv("BIAS", "0")
    first = pb.select(objective, checkpoint=path)
    monkeypatch.setenv("BIAS", "1e-6")
    assert pb.select(objective, checkpoint=path).score == first.score != pb.select(objective).score


def age(path):
    """Make a journal look like one of release 0.2.0, which did not name itself."""
    with closing(Journal(path)) as journal:
        record = journal.read("problem", "identity")
        del record["release"]
        journal.write("problem", "identity", record)


def spoil(path, section, change):
    with closing(Journal(path)) as journal:
        entries = list(journal.entries(section))
        for key, value in entries:
            journal.write(section, key, change(key, value))
    assert entries


@pytest.mark.parametrize(
    "run", [pb.select, partial(pb.select, method="recursive", size=1), partial(pb.assess, outer=2, repeats=1)]
)
def test_an_earlier_releases_other_scores_are_made_again(run, path, monkeypatch):
    objective = pb.CrossValidated(Moody(max_depth=2), *table(), cv=2)
    monkeypatch.setenv("BIAS", "1")
    old = run(objective, checkpoint=path)
    age(path)
    monkeypatch.setenv("BIAS", "0")
    with pytest.warns(pb.SelectionWarning, match="from another release"):
        assert run(objective, checkpoint=path).score == run(objective).score != old.score
    monkeypatch.setenv("BIAS", "1")
    refused(path, objective, "the score of")  # It is now this release's.


def test_an_earlier_releases_journal_of_a_changed_function_is_still_refused(path, monkeypatch):
    objective = pb.Function(lambda subset: sum(subset) + float(os.environ["BIAS"]), 3)
    monkeypatch.setenv("BIAS", "0")
    pb.select(objective, checkpoint=path)
    age(path)
    monkeypatch.setenv("BIAS", "1")
    refused(path, objective, "the score of")


@pytest.mark.parametrize(
    ("method", "section", "change"),
    [
        ("forward", "fits", lambda key, loss: loss if len(key) > 8 else -9.0),  # the empty set
        ("recursive", "estimates", lambda _, found: [*found[:2], [[np.nan] * 2] * len(found[2]), *found[3:]]),
    ],
)
def test_what_no_witness_shows_of_an_earlier_release_is_made_again(method, section, change, path):
    objective = pb.CrossValidated(DecisionTreeRegressor(max_depth=2), *table(), cv=2)
    fresh = pb.select(objective, method, checkpoint=path)
    spoil(path, section, change)
    age(path)
    resumed = pb.select(objective, method, checkpoint=path)
    assert story(resumed)[:-1] == story(fresh)[:-1]
    assert "from another release" in resumed.notices[0].text


@pytest.mark.parametrize(("family", "is_kept"), [("negative-binomial", False), ("poisson", True)])
def test_an_earlier_releases_resamples_are_kept_unless_their_family_was_mended(family, is_kept, path):
    X, y = table(columns=2)
    objective = pb.Regression(X, np.exp(y).round(), family=family)
    fresh = pb.stability(objective, 2, checkpoint=path)
    spoil(path, "stability", lambda _, outcome: outcome | {"selected": [1]})
    age(path)
    assert fresh.inclusion[0] == 1
    assert pb.stability(objective, 2, checkpoint=path).inclusion == ({0: 0, 1: 1} if is_kept else fresh.inclusion)


@pytest.mark.parametrize(
    ("name", "options", "is_kept"),
    [
        ("site", {"groups": "site"}, False),
        ("site", {}, False),  # It was a candidate, whatever it was called.
        ("site_id", {"criterion": "bic"}, True),
    ],
    ids=["robust tests", "newly an ID", "the same search"],
)
def test_an_earlier_releases_resamples_are_kept_unless_their_groups_count_otherwise(name, options, is_kept, path):
    X, y = table(columns=2)
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, name: np.arange(len(y)) % 20})
    pb.stability(pb.Regression(rows, "y", **options), 2, checkpoint=path)
    spoil(path, "stability", lambda _, outcome: outcome | {"selected": []})
    age(path)
    objective = pb.Regression(rows if options else rows.rename(columns={name: "pid"}), "y", **options)
    assert (pb.stability(objective, 2, checkpoint=path).inclusion["a"] == 0) == is_kept


def test_an_earlier_releases_journal_is_kept_whole_if_it_may_be_of_other_data(path):
    def objective(seed):
        return pb.Regression(pd.DataFrame(table(seed=seed)[0], columns=list("yabc")), formula="y ~ exp(a) + b")

    pb.stability(objective(0), 2, checkpoint=path)
    spoil(path, "stability", lambda _, outcome: outcome | {"selected": [1]})
    age(path)
    with pytest.warns(pb.SelectionWarning, match="is kept in") as caught:
        pb.stability(objective(1), 2, checkpoint=path)
    (copy,) = path.parent.glob("*-earlier-*")
    assert copy.name in str(caught[0].message)
    assert pb.stability(objective(0), 2, checkpoint=copy).inclusion == {"exp(a)": 0, "b": 1}


def test_an_earlier_release_may_have_made_other_columns_of_a_formula(path):
    def objective(formula, seed):
        return pb.Regression(pd.DataFrame(table(seed=seed)[0], columns=list("yabc")), formula=formula)

    pb.select(objective("y ~ a + b", 0), checkpoint=path)
    age(path)
    refused(path, objective("y ~ a + b", 1), "Changed: data")
    path.unlink()
    pb.stability(objective("y ~ ns(a, df=3) + b", 0), 4, checkpoint=path)
    age(path)
    now = objective("y ~ ns(a, df=3) + b", 1)
    assert pb.stability(now, 4, checkpoint=path).coefficients == pb.stability(now, 4).coefficients
    refused(path, objective("y ~ ns(a, df=3) + b", 0), "Changed: data")


@pytest.mark.parametrize("model", [SVR(), DecisionTreeRegressor(max_features=1)])
def test_searches_that_fit_in_different_ways_share_a_journal(model, path):
    objective = pb.CrossValidated(model, *table(200), cv=2)
    for method in ("recursive", "backward", "recursive"):
        assert pb.select(objective, method, checkpoint=path).score == pytest.approx(pb.select(objective, method).score)


def test_an_unseeded_score_that_comes_twice_by_chance_is_not_taken_for_a_change(path, monkeypatch):
    objective = pb.Function(lambda subset: os.draws.pop(), 1)
    monkeypatch.setattr(os, "draws", [0.7, 0.9, 0.9, 0.1, 0.8], raising=False)
    assert [pb.select(objective, checkpoint=path).score for _ in range(2)] == [0.8, 0.8]
    assert not os.draws


def test_another_version_is_refused(path):
    pb.select(pb.Function(sum, 3, version=1), checkpoint=path)
    refused(path, pb.Function(sum, 3, version=2), "Changed: version")
    refused(path, pb.Function(sum, 3, version=1, minimize=True), "Changed: settings")


@pytest.mark.parametrize("content", [b"x", b"a,b\n1,2\n" * 100])
def test_another_kind_of_file_is_left_alone(content, path):
    path.write_bytes(content)
    refused(path, folded(), "not a pareback checkpoint")


def test_another_database_is_left_alone(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE customers (name)")
    refused(path, folded(), "not a pareback checkpoint")


def test_a_later_format_is_refused(path):
    pb.select(folded(), checkpoint=path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    refused(path, folded(), "format 2.*Upgrade")


def test_damage_never_changes_an_answer(path):
    expected = story(pb.select(folded(size=9), checkpoint=path))
    whole, rng, refusals = path.read_bytes(), np.random.default_rng(0), []
    for trial in range(60):
        damaged, at = bytearray(whole), rng.integers(1, 200 if trial % 3 == 0 else len(whole))
        damaged[at] ^= 1 << rng.integers(8)
        path.write_bytes(damaged if trial % 10 else whole[:at])
        try:
            assert story(pb.select(folded(size=9), checkpoint=path)) == expected
        except pb.InputError as error:
            refusals.append(str(error))
    assert sum("damaged" in message for message in refusals) > 20


def test_two_runs_cannot_share_a_journal(path, tmp_path):
    def intrude(step):
        with pytest.raises(pb.InputError, match="Another run is using"):
            pb.select(folded(), checkpoint=path)
        with launch("pb.select(folded(), checkpoint='run.db')", tmp_path) as other:
            assert "Another run is using" in other.communicate()[1]

    pb.select(folded(), size=5, checkpoint=path, callback=intrude)
    pb.select(folded(), size=4, checkpoint=path)


@posix_only
def test_a_full_disk_is_explained_and_loses_nothing(path, tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
pb.select(folded(log="log"), checkpoint="run.db")
"""
    with launch(script, tmp_path) as run:
        assert "InputError: Cannot write the checkpoint run.db: the disk is full" in run.communicate()[1]
    assert len(logged(tmp_path / "log")) > 5
    assert story(pb.select(folded(log=tmp_path / "log"), checkpoint=path)) == story(pb.select(folded()))
    assert repeats(tmp_path / "log") == 1 + FEW


@posix_only
@pytest.mark.parametrize("room", [100, 20_000])
def test_a_full_disk_gives_the_command_line_one_line(room, tmp_path):
    pd.DataFrame(table()[0]).add_prefix("x").to_csv(tmp_path / "data.csv", index=False)
    script = f"""
import resource
from pareback.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
sys.argv[1:] = "select data.csv --target x0 --model svm --checkpoint run.db".split()
main()
"""
    with launch(script, tmp_path) as run:
        (line,) = run.communicate()[1].splitlines()
    assert run.returncode == 2
    assert "Cannot write the checkpoint run.db: the disk is full" in line
    with launch(script.replace("resource.set", "# "), tmp_path) as run:
        run.communicate()
    assert run.returncode == 0


def test_a_path_that_cannot_be_written_is_refused_before_any_fit(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "run.db"):
        with pytest.raises(pb.InputError, match="Cannot write"):
            pb.select(folded(log=tmp_path / "log"), checkpoint=path)
    assert not logged(tmp_path / "log")


@pytest.mark.parametrize("options", [{}, {"criterion": "pvalue"}, {"max_vif": 1.05}])
def test_slow_scans_of_a_fast_state_are_replayed(options, path, monkeypatch):
    X, y = table(200, 6)
    objective = pb.Regression(pd.DataFrame(X).add_prefix("x").assign(y=y > 0), target="y", **options)
    expected, scans = pb.select(objective, "stepwise"), []
    monkeypatch.setattr(replay, "WORTH_WRITING", 0.0)
    monkeypatch.setattr(replay, "_encode", lambda scan, encode=replay._encode: scans.append(scan) or encode(scan))
    assert story(pb.select(objective, "stepwise", checkpoint=path)) == story(expected)
    assert scans
    scans.clear()
    resumed = pb.select(objective, "stepwise", checkpoint=path)
    assert not scans
    assert [step.survey for step in resumed.steps] == [step.survey for step in expected.steps]
    assert (resumed.selected, resumed.score) == (expected.selected, pytest.approx(expected.score))


def square(log, item):
    note(log, item)
    return {"square": item * item}


def mapped(path, log, count, name="squares", key="key"):
    with Resources(Options(checkpoint=path)) as resources:
        attach(folded(size=3), resources)
        return [each["square"] for each in resources.map(square, log, range(count), name=name, key=key)]


def test_one_journal_holds_a_search_and_maps_that_grow(path, tmp_path):
    log = tmp_path / "log"
    pb.select(folded(size=3), checkpoint=path)
    assert (mapped(path, log, 2), mapped(path, log, 4)) == ([0, 1], [0, 1, 4, 9])
    mapped(path, log, 1, name="others")
    mapped(path, log, 1, key="another")
    pb.select(folded(size=3, log=tmp_path / "fits"), checkpoint=path)
    assert len(logged(tmp_path / "fits")) == FEW
    assert [text for _, text in logged(log)] == ["0", "1", "2", "3", "0", "0"]


def test_a_format_1_journal_still_opens(path, tmp_path):
    """If this fails, users' journals would be refused or ignored. Keep reading format 1; never remake the fixture."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(Path(__file__).with_name("format_1.sql").read_text())
    problem = folded(seed=2, size=3, flaky=True, log=tmp_path / "log")
    with Resources(Options(checkpoint=path)) as resources:
        attach(problem, resources)
        assert resources.map(square, tmp_path / "log", [2], name="squares", key=(0, "key")) == [{"square": 4}]
    result = pb.select(problem, checkpoint=path)
    assert [text for _, text in logged(tmp_path / "log")] == ["[0, 1, 2]/0"] * 2  # its one witness, at each opening
    assert (result.selected, result.score) == ((1, 2), pytest.approx(0.06666667))
