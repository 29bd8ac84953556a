"""Many streams: frames a second against the floor and each peer."""

from collections.abc import Callable, Sequence
from itertools import product

from benchmarks.speed import load, material
from benchmarks.speed.figures import ratios, show, spread
from benchmarks.speed.floor import open_floor
from benchmarks.speed.load import Opener, Timing
from benchmarks.speed.peers.launch import PEERS, Peer, is_installed, open_peer
from benchmarks.speed.setup import MOST_STREAMS, Setup

STREAMS, EACH = 16, 6
HELD_FOR_S = 15


def run(setup: Setup) -> None:
    files = material.live_frames(setup)
    with setup.server() as server, open_floor(setup) as floor:
        opener = load.streams_of(server.url, setup)
        ours, least, tenfold = [], [], []
        for _ in range(setup.rounds):
            ours.append(load.run(opener, files, STREAMS, EACH))
            least.append(floor.frames([files[n % len(files)] for n in range(STREAMS * EACH)]))
            few, many = (load.run(opener, files, n, 2).seconds for n in (STREAMS, MOST_STREAMS))
            tenfold.append(many / few)
        show(f"{STREAMS} streams", **_described(ours))
        show(
            "against the floor",
            frames_a_second=spread([STREAMS * EACH / seconds for seconds in least]),
            times_as_long=ratios([one.seconds for one in ours], least),
        )
        show("ten times the streams", times_as_long=spread(tenfold))
        _show_most_held(opener, files, min(int(max(one.fps for one in ours)), MOST_STREAMS))


def against_peers(setup: Setup) -> None:
    files = material.live_frames(setup)
    with setup.server() as server:
        for name, form in product(PEERS, ("eager", "graphs")):
            if not is_installed(name, setup):
                show(f"against {name}, {form}", skipped="It is not installed.")
                continue
            with open_peer(name, form, setup) as peer:
                ours, theirs = _in_turn(load.streams_of(server.url, setup), peer, files, setup)
            show(
                f"against {name}, {form}",
                **_described(theirs),
                times_as_many=_compared(ours, theirs, lambda one: one.fps),
                share_of_its_p95=_compared(ours, theirs, lambda one: one.percentile_ms(95)),
            )


def _in_turn(
    opener: Opener, peer: Peer, files: Sequence[bytes], setup: Setup
) -> tuple[list[Timing], list[Timing]]:
    load.run(peer.opener, files, STREAMS, 2)  # A first batch of any size is slow.
    ours, theirs = [], []
    for _ in range(setup.rounds):
        with peer.paused():
            ours.append(load.run(opener, files, STREAMS, EACH))
        theirs.append(load.run(peer.opener, files, STREAMS, EACH))
    return ours, theirs


def _compared(ours: list[Timing], theirs: list[Timing], figure: Callable[[Timing], float]) -> str:
    return ratios([*map(figure, ours)], [*map(figure, theirs)])


def _described(timings: list[Timing]) -> dict[str, str]:
    return {
        "frames_a_second": spread([one.fps for one in timings]),
        "p95_ms": spread([one.percentile_ms(95) for one in timings]),
    }


def _show_most_held(opener: Opener, files: Sequence[bytes], at_most: int) -> None:
    """Streams are held if nearly every frame is answered within half of its second."""
    for streams in range(at_most, 0, -1):
        p95_ms = load.run(opener, files, streams, HELD_FOR_S, period_s=1).percentile_ms(95)
        if p95_ms < 500:
            show("streams held at a frame a second", streams=streams, p95_ms=round(p95_ms))
            return
    show("streams held at a frame a second", streams=0)
