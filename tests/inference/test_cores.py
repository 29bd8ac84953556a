import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, islice

import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime, threads
from scopewise_inference.runtime.profiling import Profile, step
from scopewise_inference.runtime.threads import ThreadBudget, usable_cores
from scopewise_media.phantoms import phantom
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options
from tests.inference.recordings import film


@pytest.fixture(autouse=True)
def idle_machine(monkeypatch):
    monkeypatch.setattr(threads, "idle_cores", lambda: 64)


def may_spread(cores):
    with cores.all_if_idle() as is_idle:
        return is_idle


@pytest.mark.parametrize(("asked", "found"), [("1", 1), ("64", 3), ("0", 3), ("4,2", 3)])
def test_the_budget_never_passes_what_the_machine_allows(asked, found, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert usable_cores() == found


def test_a_live_frame_is_not_spread_over_a_core_that_is_busy(monkeypatch):
    cores = ThreadBudget(2)
    assert cores.live(lambda: may_spread(cores))

    monkeypatch.setattr(threads, "idle_cores", lambda: 0)
    assert not cores.live(lambda: may_spread(cores))


def test_results_keep_their_order_when_a_later_one_ends_first():
    second_is_done = threading.Event()

    def work(item):
        return second_is_done.wait(30) if item == 0 else second_is_done.set()

    assert list(ThreadBudget(2).prefetch_map(work, range(3))) == [(0, True), (1, None), (2, None)]


def test_only_a_few_items_are_read_ahead():
    endless = count()
    assert len(list(islice(ThreadBudget(2).prefetch_map(str, endless), 10))) == 10
    assert next(endless) <= 15


def test_work_ahead_is_stopped_with_its_exam():
    def stop():
        raise InterruptedError

    def work(_):
        with step("model"):
            pass

    cores = ThreadBudget(2)
    with Profile(stop).watching(), pytest.raises(InterruptedError):
        list(cores.prefetch_map(work, count()))
    assert may_spread(cores)


def test_failed_work_lets_go_of_its_recording_without_waiting_for_the_collector():
    class Recording:
        def read(self, _):
            raise InterruptedError

    def analyse(recording):
        list(ThreadBudget(2).prefetch_map(recording.read, [0]))

    released = threading.Event()
    weakref.finalize(recording := Recording(), released.set)
    gc.disable()
    try:
        with suppress(InterruptedError):
            analyse(recording)
        del recording
        assert released.wait(5)
    finally:
        gc.enable()


def test_a_frame_takes_every_core_from_a_recording_but_not_from_another_frame():
    cores, both = ThreadBudget(2), threading.Barrier(2, timeout=30)

    def beside_another():
        both.wait()
        spreads = may_spread(cores)
        both.wait()
        return spreads

    for _, recording_spreads in cores.prefetch_map(lambda _: may_spread(cores), [0]):
        assert (recording_spreads, cores.live(lambda: may_spread(cores))) == (False, True)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(cores.live, [beside_another] * 2)) == [False, False]


def test_no_more_frames_run_at_once_than_there_are_cores():
    cores, running = ThreadBudget(2), []

    def count_running():
        running.append(None)
        time.sleep(0.001)
        at_once = len(running)
        running.pop()
        return at_once

    with ThreadPoolExecutor(16) as pool:
        assert max(pool.map(cores.live, [count_running] * 200)) == 2


@pytest.mark.parametrize("name", ["surgery-starter", "colonoscopy-phantom"])
def test_an_upload_gets_one_answer_on_any_number_of_threads(name, tmp_path):
    task = Task(name.partition("-")[0])
    video = film(tmp_path / "a.mp4", phantom(task, 1), 5, until_s=8)
    alone, together = (
        open_analyser(SHIPPED_BUNDLES / name, Runtime("cpu", threads=threads)).analyse(
            open_recording([video]), Options()
        )
        for threads in (1, 3)
    )
    assert alone == together


def test_a_stream_gets_one_answer_alone_and_among_others():
    analyser = open_analyser(SHIPPED_BUNDLES / "surgery-starter", Runtime("cpu", threads=2))

    def stream(seed):
        tracker, operation = analyser.start(Options()), phantom(Task.SURGERY, seed)
        pictures = [(operation.picture(second), second) for second in range(3)]
        return [analyser.threads.live(lambda one=one: tracker.feed(*one)) for one in pictures]

    with ThreadPoolExecutor() as pool:
        among_others, *_ = pool.map(stream, range(3))
    assert stream(0) == among_others
