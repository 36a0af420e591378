import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from toys import folded, launch, logged, note, story, wait_for

import pareback as pb
from pareback.engine.parallel import workers
from pareback.engine.plan import Options
from pareback.engine.resources import Resources

pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")


@pytest.fixture
def eager(monkeypatch):
    """Send work away after the first call, so that tests can be short."""
    for name in ("WORTH_A_CALL", "WORTH_A_QUEUE", "WORTH_A_POOL"):
        monkeypatch.setattr(workers, name, 0.0)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell makes its background jobs, and so their children, ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def elsewhere(log):
    return {process for process, _ in logged(log)} - {os.getpid()}


def mapped(function, items, shared=None, **options):
    with Resources(Options(**options)) as resources:
        return resources.map(function, shared, items, name="test")


@pytest.mark.parametrize("method", ["backward", "floating-forward", "beam"])
@pytest.mark.parametrize("lazy", [False, True])
def test_two_jobs_give_the_result_of_one(method, lazy, eager, tmp_path):
    result = pb.select(folded(seed=3, flaky=True, seconds=0.001, log=tmp_path / "log"), method, lazy=lazy, n_jobs=2)
    assert story(result) == story(pb.select(folded(seed=3, flaky=True), method, lazy=lazy))
    assert elsewhere(tmp_path / "log")
    fits = [text for _, text in logged(tmp_path / "log")]
    assert len(fits) == len(set(fits))


@pytest.mark.parametrize("block", [{"backend": "threading"}, {"prefer": "threads"}, {"require": "sharedmem"}])
def test_a_parallel_config_block_is_followed(block, eager):
    threads = set()
    objective = pb.Function(lambda subset: threads.add(threading.get_ident()) or sum(subset), 6)
    with joblib.parallel_config(**block, n_jobs=2):
        assert pb.select(objective, n_jobs=1).selected == (1, 2, 3, 4, 5)
        assert len(threads) == 1
        assert pb.select(objective).selected == (1, 2, 3, 4, 5)
    assert len(threads) > 1


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_a_block_may_name_a_backend_of_processes_and_an_initializer(backend, eager, tmp_path):
    with joblib.parallel_config(backend=backend, n_jobs=2, initializer=note, initargs=(tmp_path / "started", "")):
        assert story(pb.select(folded(log=tmp_path / "log"))) == story(pb.select(folded(), n_jobs=1))
    assert set() < elsewhere(tmp_path / "log") <= elsewhere(tmp_path / "started")


def test_a_search_inside_joblibs_worker_starts_none():
    def width():
        with Resources(Options(n_jobs=2)) as resources:
            return resources.workers.width

    assert width() == 2
    assert joblib.Parallel(2)(joblib.delayed(width)() for _ in range(2)) == [1, 1]


def test_cheap_work_stays_in_the_process_despite_a_pause(monkeypatch):
    calls = []
    monkeypatch.setattr(workers, "perf_counter", lambda: 1e-5 * len(calls) + 0.1 * (len(calls) > 5))
    pb.select(pb.Function(lambda subset: calls.append(subset) or sum(subset), 30), n_jobs=2)
    assert len(calls) == 1 + 30 * 31 // 2


def test_data_is_sent_once_and_its_file_removed(eager, tmp_path, monkeypatch):
    monkeypatch.setenv("JOBLIB_TEMP_FOLDER", str(tmp_path))
    log, weights = tmp_path / "log", np.arange(8.0) - 3.5

    def arrive(array):
        note(log, "loaded")
        return array

    class Heavy:
        def __reduce__(self):
            note(log, "sent")
            return arrive, (weights,)

        def __getitem__(self, index):
            return weights[index]

    data = Heavy()
    assert pb.select(pb.Function(lambda subset: data[list(subset)].sum(), 8), n_jobs=2).selected == (4, 5, 6, 7)
    assert logged(log)[0] == (os.getpid(), "sent")
    assert 1 <= len(logged(log)[1:]) == len(elsewhere(log)) <= 2
    assert not list(tmp_path.glob("pareback-*"))
    assert not any("pareback-" in os.path.realpath(each) for each in Path("/proc/self/fd").glob("*"))


def test_only_one_level_is_parallel_and_threads_are_capped(eager, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")

    def look(shared, item):
        with Resources(Options(n_jobs=2)) as inner:
            return [joblib.effective_n_jobs(2), inner.workers.width, os.environ.get("OMP_NUM_THREADS")]

    seen = mapped(look, range(4), n_jobs=2)
    assert {tuple(each[:2]) for each in seen} == {(1, 1)}
    assert seen[-1][2] == str(max(joblib.cpu_count() // 2, 1))


def test_warning_filters_and_odd_exceptions_act_alike_in_workers(eager):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def score(subset):
        if subset == (0, 1, 2, 4, 5):
            raise Odd(1, 2)
        if subset == (0, 1, 2, 3, 5):
            warnings.warn("shaky", RuntimeWarning, stacklevel=1)
        return -sum(subset)

    warnings.simplefilter("error", RuntimeWarning)
    failures = pb.select(pb.Function(score, 6), size=5, n_jobs=2).steps[0].survey.failures
    assert failures == {3: "Odd: 1 and 2", 4: "RuntimeWarning: shaky"}


def test_an_objective_that_cannot_travel_is_explained(eager):
    lock = threading.Lock()
    with pytest.raises(pb.InputError, match=r"cannot be sent to the workers.*threading"):
        pb.select(pb.Function(lambda subset: lock.locked(), 5), n_jobs=2)


def test_a_map_keeps_its_order_and_raises_what_an_item_raises(eager):
    assert mapped(lambda shared, item: shared * item, range(200), 3, n_jobs=2) == list(range(0, 600, 3))
    with pytest.raises(ZeroDivisionError):
        mapped(lambda shared, item: 1 / item, [3, 2, 1, 0, 1], n_jobs=2)


def test_a_slow_first_item_does_not_keep_the_workers_waiting():
    def search(shared, item):
        pb.select(pb.Function(lambda subset: time.sleep(0.05) or 0, 4))
        return os.getpid()

    assert os.getpid() not in mapped(search, range(2), n_jobs=2)


def test_a_dead_worker_is_replaced_but_not_for_ever(eager, tmp_path):
    here = os.getpid()

    def die_once(shared, item):
        if item == 5 and not shared.exists():
            shared.touch()
            os._exit(1)
        return item

    assert mapped(die_once, range(9), tmp_path / "died", n_jobs=2) == list(range(9))
    assert (tmp_path / "died").exists()
    with pytest.raises(pb.InputError, match="Workers keep dying"):
        mapped(lambda shared, item: os.getpid() == here or os._exit(1), range(4), n_jobs=2)


def is_gone(process):
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


STUCK_AT_THE_SECOND_STEP = """
import time
def score(subset):
    note("log", len(subset))
    time.sleep(600 if len(subset) < 5 else 0.1)
    return sum(subset)
try:
    pb.select(pb.Function(score, 6), n_jobs=2)
except pb.SearchInterrupted as stop:
    print(stop.result.stop_reason, stop.result.selected, flush=True)
    input()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_no_worker_is_left_behind(how, tmp_path):
    log = tmp_path / "log"
    with launch(STUCK_AT_THE_SECOND_STEP, tmp_path, stdin=-1) as run:
        try:
            wait_for(lambda: len({process for process, size in logged(log) if size == "4"}) == 2)
            if how == "kill":
                run.kill()
                run.wait()
            else:
                os.killpg(run.pid, signal.SIGINT)
                assert run.stdout.readline() == "interrupted (1, 2, 3, 4, 5)\n"
            wait_for(lambda: all(is_gone(process) for process in elsewhere(log) - {run.pid}))
            assert not list(tmp_path.glob("pareback-*"))
            assert how == "kill" or run.communicate("\n") == ("", "")
        finally:
            run.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the file needs a name")
def test_killing_every_process_leaves_no_copy_of_the_data(tmp_path):
    with launch(STUCK_AT_THE_SECOND_STEP, tmp_path) as run:
        try:
            wait_for(lambda: elsewhere(tmp_path / "log") - {run.pid})
        finally:
            os.killpg(run.pid, signal.SIGKILL)
    assert not list(tmp_path.glob("pareback-*"))


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_workers_that_are_still_starting_go_quietly(how, tmp_path):
    # Each worker stops in Python's start-up until the test has sent its signal.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "if 'popen_loky' in str(sys.orig_argv):\n"
        "    open(f'started-{os.getpid()}', 'w').close()\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
    )
    script = f"os.environ['PYTHONPATH'] += os.pathsep + os.getcwd(){STUCK_AT_THE_SECOND_STEP}"
    with launch(script, tmp_path, stdin=-1) as run:
        try:
            wait_for(lambda: len(list(tmp_path.glob("started-*"))) == 2)
            if how == "kill":
                run.kill()  # and not waited for, so that it stays a zombie
            else:
                os.killpg(run.pid, signal.SIGINT)
                assert run.communicate("\n")[1] == ""
            (tmp_path / "go").touch()
            wait_for(lambda: all(is_gone(int(file.name.partition("-")[2])) for file in tmp_path.glob("started-*")))
        finally:
            (tmp_path / "go").touch()
            run.kill()


def test_a_callback_may_use_joblib(eager):
    def callback(step):
        if step.size == 5:
            assert joblib.Parallel(2)(joblib.delayed(abs)(each) for each in (-1, -2)) == [1, 2]

    assert story(pb.select(folded(), size=4, n_jobs=2, callback=callback)) == story(pb.select(folded(), size=4))


def test_max_seconds_ends_a_parallel_scan(eager, tmp_path):
    def score(subset):
        note(tmp_path / "log", "")
        time.sleep(600 if len(subset) < 4 else 0)
        return 1

    result = pb.select(pb.Function(score, 5), n_jobs=2, max_seconds=1)
    assert (result.stop_reason, result.finished) == ("max_seconds", False)
    assert all(map(is_gone, elsewhere(tmp_path / "log")))


def test_no_time_at_all_still_gives_the_starting_set():
    result = pb.select(folded(), max_seconds=0)
    assert (result.stop_reason, result.selected) == ("max_seconds", tuple(range(6)))


def test_a_fit_that_swallows_ctrl_c_is_not_believed(tmp_path):
    def score(subset):
        try:
            if len(subset) == 2 and not (tmp_path / "pressed").exists():
                (tmp_path / "pressed").touch()
                signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            return 100
        return sum(subset)

    with pytest.raises(KeyboardInterrupt) as raised:
        pb.select(pb.Function(score, 4), checkpoint=tmp_path / "run.db")
    assert (raised.value.result.stop_reason, len(raised.value.result.steps)) == ("interrupted", 1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert pb.select(pb.Function(score, 4), checkpoint=tmp_path / "run.db").score == 6


def test_ctrl_c_between_scans_ends_the_idle_workers_too(eager, tmp_path):
    with pytest.raises(pb.SearchInterrupted):
        pb.select(folded(log=tmp_path / "log"), n_jobs=2, callback=lambda step: signal.raise_signal(signal.SIGINT))
    assert elsewhere(tmp_path / "log")
    assert all(map(is_gone, elsewhere(tmp_path / "log")))
