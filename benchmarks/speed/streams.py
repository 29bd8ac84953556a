"""Many streams of each live task: frames a second against the floor and against each peer."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import median

from benchmarks.drill.cluster import Process
from benchmarks.speed import load, material
from benchmarks.speed.figures import Report, quotients, ratios, show, spread
from benchmarks.speed.floor import open_floor
from benchmarks.speed.load import Opener, Timing
from benchmarks.speed.peers.launch import Peer, is_installed, open_peer
from benchmarks.speed.processes import paused, scaled, stage_seconds
from benchmarks.speed.setup import MOST_STREAMS, PEER_NAMES, Setup
from benchmarks.speed.targets import FORMS, LIVE_FLOOR, Form, against_best_peer
from scopewise_schemas.base import Task

STREAMS = 16
HELD_FOR_S = 15
FPS = {Task.SURGERY: 1, Task.COLONOSCOPY: 5}
"""At a model's own rate, the server saves every frame's answer, which is its costliest case."""
LENGTH = {Task.SURGERY: 1, Task.COLONOSCOPY: 2}
"""A quicker model's streams send more frames, so that all rounds take about as long."""
OUR_RECOVERY_S, PEER_RECOVERY_S = 0.5, 2

Leads = dict[tuple[Form, Task], dict[str, list[float]]]
"""These are how many times each peer's frames a second the server answers, round by round."""


@dataclass(frozen=True)
class Workload:
    """Holds one task's streams, each of which sends a frame as soon as the last is answered."""

    task: Task
    files: Sequence[bytes]
    each: int
    ours: Opener

    @classmethod
    def of(cls, task: Task, server: Process, setup: Setup) -> "Workload":
        opener = load.streams_of(server.url, load.query(setup, task, FPS[task]))
        files = material.live_frames(setup, task, FPS[task])
        return cls(task, files, LENGTH[task] * setup.frames, opener)

    def all_frames(self) -> list[bytes]:
        return [self.files[n % len(self.files)] for n in range(STREAMS * self.each)]

    def warm_up(self, opener: Opener) -> None:
        load.run(opener, self.files, STREAMS, 1)

    def time(self, opener: Opener, pid: int, each: int | None = None) -> Timing:
        return load.run(opener, self.files, STREAMS, each or self.each, pid=pid)


def against_floor(setup: Setup, report: Report) -> None:
    with setup.server() as server:
        for task in setup.tasks:
            with report.attempt(f"streams, {task}"):
                work = Workload.of(task, server, setup)
                fps = _time_beside_floor(work, server, setup, report)
                if "ten-times-the-streams" not in setup.skip:
                    _show_tenfold(work, setup.rounds)
                if "most-held" not in setup.skip:
                    _show_most_held(work, min(int(fps), MOST_STREAMS))


def _time_beside_floor(work: Workload, server: Process, setup: Setup, report: Report) -> float:
    """Return the most frames a second that the server answered."""
    ours, least, pid = [], [], server.running.pid
    with open_floor(setup, work.task) as floor:
        work.warm_up(work.ours)
        floor.frames(work.files)
        before = stage_seconds(server.url, "live_frame_seconds")
        for _ in range(setup.rounds):
            ours.append(work.time(work.ours, pid))
            with paused(pid, OUR_RECOVERY_S):
                least.append(floor.frames(work.all_frames()))
    stages = stage_seconds(server.url, "live_frame_seconds") - before
    to_ms_a_frame = 1000 / sum(one.frames for one in least)
    show(
        f"{STREAMS} streams",
        task=work.task,
        **_described(ours),
        wall_ms_a_frame=scaled(stages, by=to_ms_a_frame),
    )
    show(
        "the floor",
        task=work.task,
        frames_a_second=spread([one.frames / one.seconds for one in least]),
        cpu_ms_a_frame=scaled(*(one.cpu_s for one in least), by=to_ms_a_frame),
    )
    seconds = ([one.seconds for one in rounds] for rounds in (ours, least))
    report.judge(LIVE_FLOOR, work.task, quotients(*seconds))
    return max(one.fps for one in ours)


def against_peers(setup: Setup, report: Report) -> None:
    leads: Leads = defaultdict(dict)
    try:
        _time_peers(setup, report, leads)
    finally:  # A run that is interrupted is judged by the peers that it has timed.
        for form, task in product(FORMS, setup.tasks):
            if leads[form, task]:
                report.judge(against_best_peer(form), task, *against_best(leads[form, task]))


def _time_peers(setup: Setup, report: Report, leads: Leads) -> None:
    with setup.server() as server:
        works = [Workload.of(task, server, setup) for task in setup.tasks]
        for name in setup.peers:
            if not is_installed(name, setup):
                show(f"against {name}", skipped="It is not installed.")
                continue
            with report.attempt(name), open_peer(name, setup) as peer:
                for work in works:
                    with report.attempt(f"{name}, {work.task}"):
                        for form, lead in _time_in_turn(work, server, peer, setup.rounds).items():
                            leads[form, work.task][name] = lead


def against_best(leads: Mapping[str, list[float]]) -> tuple[list[float], str]:
    """Return the lead over the peer that comes nearest, and a note that names it."""
    best = min(leads, key=lambda name: median(leads[name]))
    untimed = ", ".join(name for name in PEER_NAMES if name not in leads)
    return leads[best], best + (f"; not timed: {untimed}" if untimed else "")


def _time_in_turn(
    work: Workload, server: Process, peer: Peer, rounds: int
) -> dict[Form, list[float]]:
    """Return how many times the peer's frames a second the server answers, round by round."""
    openers = {form: peer.opener(work.task, form) for form in FORMS}
    # Eager PyTorch takes at least twice as long for a frame.
    lengths = {"graphs": work.each, "eager": max(work.each // 2, 1)}
    ours, theirs = [], {form: list[Timing]() for form in FORMS}
    for opener in (work.ours, *openers.values()):
        work.warm_up(opener)
    for _ in range(rounds):
        # An idle peer polls its queues, with up to a fifth of two cores.
        with paused(peer.pid, PEER_RECOVERY_S):
            ours.append(work.time(work.ours, server.running.pid))
        with paused(server.running.pid, OUR_RECOVERY_S):
            for form, opener in openers.items():
                theirs[form].append(work.time(opener, peer.pid, lengths[form]))
    show(f"{STREAMS} streams, beside {peer.name}", task=work.task, **_described(ours))
    leads = {form: _compared(ours, theirs[form], lambda one: one.fps) for form in FORMS}
    for form, timings in theirs.items():
        show(
            f"against {peer.name}, {form}",
            task=work.task,
            **_described(timings),
            times_as_many=spread(leads[form]),
            share_of_its_p95=spread(_compared(ours, timings, lambda one: one.percentile_ms(95))),
        )
    return leads


def _compared(
    ours: list[Timing], theirs: list[Timing], figure: Callable[[Timing], float]
) -> list[float]:
    return quotients([*map(figure, ours)], [*map(figure, theirs)])


def _described(timings: list[Timing]) -> dict[str, object]:
    frames = sum(len(one.round_trips_s) for one in timings)
    return {
        "frames_a_second": spread([one.fps for one in timings]),
        "p95_ms": spread([one.percentile_ms(95) for one in timings]),
        "cpu_ms_a_frame": scaled(*(one.cpu_s for one in timings), by=1000 / frames),
    }


def _show_tenfold(work: Workload, rounds: int) -> None:
    few, many = [], []
    for _ in range(rounds):
        few.append(load.run(work.ours, work.files, STREAMS, 2).seconds)
        many.append(load.run(work.ours, work.files, MOST_STREAMS, 2).seconds)
    show("ten times the streams", task=work.task, times_as_long=ratios(many, few))


def _show_most_held(work: Workload, at_most: int) -> None:
    """Streams are held if nearly every frame is answered within half of its second."""
    name = "streams held at a frame a second"
    for streams in range(at_most, 0, -1):
        p95_ms = load.run(work.ours, work.files, streams, HELD_FOR_S, period_s=1).percentile_ms(95)
        if p95_ms < 500:
            show(name, task=work.task, streams=streams, p95_ms=round(p95_ms))
            return
    show(name, task=work.task, streams=0)
