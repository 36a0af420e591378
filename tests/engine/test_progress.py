import io
import re
import sys
import time

import numpy as np
import pytest
from toys import folded, launch, wait_for

import pareback as pb
from pareback.core.text import number
from pareback.engine import progress
from pareback.engine.budget import Budget
from pareback.engine.plan import Options
from pareback.engine.progress import ProgressReading, bar
from pareback.engine.resources import Resources
from pareback.searches.exhaustive.least_squares import _KernelSearch
from pareback.searches.exhaustive.search import Exhaustive
from pareback.selection import reading


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def screen(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0.0)
    monkeypatch.setattr(progress, "REFRESH", dict.fromkeys(progress.REFRESH, 0.005))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")

    def install(kind):
        monkeypatch.setattr(sys, "stderr", kind())
        return sys.stderr

    return install


@pytest.mark.parametrize(("kind", "wanted"), [(Terminal, None), (Notebook, None), (io.StringIO, True)])
def test_it_shows_the_step_the_best_score_and_the_time_left(kind, wanted, screen, capsys):
    stream = screen(kind)

    def score(subset):
        if len(subset) in (4, 2):
            wait_for(lambda: f"step {5 - len(subset)}" in stream.getvalue())
        return sum(subset) + 0.5

    pb.select(pb.Function(score, 5), progress=wanted)
    assert re.search(r"backward step 3, best score 10\.5, about 0:\d\d:\d\d left", stream.getvalue())
    assert sys.stderr is stream
    assert not capsys.readouterr().out
    assert (kind is io.StringIO) == (not re.search("[\r\x1b]", stream.getvalue()))


def test_an_exhaustive_search_shows_its_leader_and_the_time_left(screen):
    stream, calls = screen(Terminal), []

    def score(subset):
        calls.append(subset)
        if len(calls) in (3, 20):
            drawn = stream.getvalue().count("exhaustive")
            wait_for(lambda: stream.getvalue().count("exhaustive") > drawn + 1)
        return 7.5 if len(subset) == 4 else 0

    pb.select(pb.Function(score, 5), "exhaustive")
    assert re.search(r"exhaustive, best score 7\.5, \d+ subsets, up to \S+ left", stream.getvalue())


def weak_signals(columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, columns + 1))
    X = X[:, 1:] - X[:, :-1]
    return pb.Regression(X, 0.05 * X[:, ::2].sum(axis=1) + rng.standard_normal(1000), criterion="bic")


@pytest.mark.parametrize("size", [None, 12])
def test_a_compiled_proof_tells_its_best_score_and_a_share_that_rises_to_one(monkeypatch, size):
    readings, play_round = [], _KernelSearch._round

    def play_and_read(search, pool):
        play_round(search, pool)
        if search._run.standing:
            readings.append(reading(search._run, Exhaustive()))

    monkeypatch.setattr(_KernelSearch, "_round", play_and_read)
    result = pb.select(weak_signals(42), "exhaustive", size=size, n_jobs=1)
    shares = [each.share for each in readings]
    assert shares == sorted(shares)
    assert shares[0] < 0.1 < shares[len(shares) // 2] < shares[-1] == 1
    assert all(", best bic " in each.text for each in readings)
    assert f"best bic {number(result.score)}" in readings[-1].text


def test_a_long_proof_names_the_way_out(monkeypatch, screen):
    stream, tick = screen(io.StringIO), Budget.tick

    def tick_until_advised(budget):
        if stream.getvalue().endswith("\n"):
            raise KeyboardInterrupt
        tick(budget)

    monkeypatch.setattr(progress, "STRETCH", 0.02)
    monkeypatch.setattr(Budget, "tick", tick_until_advised)
    with pytest.raises(pb.SearchInterrupted) as stopped:
        pb.select(weak_signals(110), "exhaustive", max_seconds=90, n_jobs=1)
    assert re.search(r"at this pace the search needs about .* Ctrl-C or `max_seconds`", stream.getvalue())
    assert stopped.value.result.selected


@pytest.mark.parametrize(("kind", "wanted"), [(io.StringIO, None), (Terminal, False)])
def test_it_stays_out_of_logs_and_can_be_turned_off(kind, wanted, screen):
    stream = screen(kind)
    pb.select(folded(seconds=0.002), progress=wanted)
    assert not stream.getvalue()


def test_a_map_shows_its_count_and_not_the_searches_inside(screen):
    stream = screen(Terminal)

    def search(shared, item):
        pb.select(pb.Function(lambda _: wait_for(lambda: f"resamples {item}/3" in stream.getvalue()) or 0, 2))

    with Resources(Options()) as resources:
        resources.map(search, None, range(3), name="resamples")
    assert "backward" not in stream.getvalue()


@pytest.mark.parametrize(("name", "kind"), [("terminal", Terminal), ("notebook", Notebook), ("log", io.StringIO)])
def test_text_stays_text(name, kind, screen):
    stream = screen(kind)
    with bar(name, time.monotonic() + 59.9) as show:
        show(ProgressReading("[/bold] :smile: \x1b]0;title\x07", 0.5))
    assert re.search(r"\[/bold\] :smile: \\x1b\]0;title\\x07, up to 0:0[01]:\d\d left", stream.getvalue())


def test_the_line_leaves_room_for_the_echo_of_ctrl_c(screen):
    stream = screen(Terminal)
    with bar("terminal", time.monotonic() + 60) as show:
        show(ProgressReading("long " * 50, 0.5))
    assert max(map(len, re.sub(r"\x1b\[[0-9;?]*\w", "", stream.getvalue()).splitlines())) == 120 - len("^C ")


def test_a_small_search_in_a_terminal_draws_and_imports_nothing(tmp_path):
    script = """
import io, sys, pareback.engine.progress
pareback.engine.progress.DELAY = 60
sys.stderr = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
pb.select(pb.Function(sum, 10))
print(repr(sys.stderr.getvalue()), {"joblib", "sqlite3", "rich", "cloudpickle", "multiprocessing"} & set(sys.modules))
"""
    with launch(script, tmp_path) as run:
        assert run.communicate()[0] == "'' set()\n"
