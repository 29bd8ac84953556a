"""Pauses a contender's processes, and measures where the cores' time goes."""

import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

Seconds = Mapping[str, float]


def family_of(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [parent := psutil.Process(pid), *parent.children(recursive=True)]
    return []


def signal_all(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def paused(pid: int, recovery_s: float) -> Iterator[None]:
    """Stop a server while another contender is timed. Its overdue timers fire in `recovery_s`."""
    signal_all(family := family_of(pid), signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(family, signal.SIGCONT)
    time.sleep(recovery_s)


@contextmanager
def cpu_use(pid: int) -> Iterator[Seconds]:
    """Yield a mapping that is filled at the end, with CPU seconds by their user.

    `main_thread` is a part of `server`. In scopewise, it is the event loop.
    """
    family, used = family_of(pid), dict[str, float]()
    before = _cpu_seconds(family)
    yield used
    used |= {name: value - before[name] for name, value in _cpu_seconds(family).items()}
    accounted = used["server"] + used["clients"] + used["idle"]
    used["other_programs"] = max(used.pop("all") - accounted, 0)


def _cpu_seconds(family: list[psutil.Process]) -> Seconds:
    return {
        "server": sum(sum(one.cpu_times()[:2]) for one in family if one.is_running()),
        "main_thread": sum(sum(one[1:]) for one in family[0].threads() if one.id == family[0].pid),
        "clients": time.process_time(),
        "idle": (machine := psutil.cpu_times()).idle + getattr(machine, "iowait", 0),
        "all": time.perf_counter() * psutil.cpu_count(),
    }


def stage_seconds(url: str, histogram: str) -> Counter[str]:
    """Return the wall time that scopewise has spent decoding and in graphs, by its metrics."""
    text = httpx.get(f"{url}/metrics", trust_env=False, verify=False).raise_for_status().text
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    stages = Counter[str]()
    for one in samples:
        if one.name == f"scopewise_{histogram}_sum" and one.labels["stage"] in ("decode", "model"):
            stages[one.labels["stage"]] += one.value
    return stages


def scaled(*rounds: Seconds, by: float) -> dict[str, float]:
    """Add up the rounds, in another unit."""
    return {name: round(by * sum(one[name] for one in rounds), 1) for name in rounds[0]}
