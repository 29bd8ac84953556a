"""Defines `scopewise stream`."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from scopewise.cli.exams import Accession, BirthDate, Operator, PatientId, PatientName, patient_from
from scopewise.cli.output import note, print_json
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import check_stream_options, parse_options
from scopewise_schemas.streams import StreamQuery, Summary

if TYPE_CHECKING:
    from scopewise.client.feed import Feed, Playback


def stream(
    source: Annotated[
        str,
        Argument(
            help="A video file, an RTSP or HLS URL, or a camera such as 0 or /dev/video0.",
            envvar="SCOPEWISE_SOURCE",
        ),
    ],
    server: Annotated[str, Option(help="URLs, with commas between.")] = "http://127.0.0.1:8000",
    task: Task = Task.SURGERY,
    model: Annotated[str | None, Option(show_default="TASK-starter")] = None,
    options: Annotated[
        str | None, Option(help="JSON with seed, steps, samples or threshold.")
    ] = None,
    fps: Annotated[
        int | None,
        Option(min=1, max=1000, help="Frames sent for each second.", show_default="the model's"),
    ] = None,
    duration: Annotated[
        float, Option(min=0, help="End after this many seconds.", show_default=False)
    ] = math.inf,
    realtime: Annotated[
        bool, Option("--realtime", help="Keep a recording's pace, not the server's.")
    ] = False,
    lossless: Annotated[
        bool | None,
        Option(
            "--lossless/--jpeg",
            help="Send PNG or JPEG.",
            show_default="JPEG if it is live",
        ),
    ] = None,
    device: Annotated[
        str | None, Option("--format", help="FFmpeg's input device, such as dshow.")
    ] = None,
    ffmpeg: Annotated[
        list[str] | None, Option(help="NAME=VALUE for a camera or URL, such as framerate=25.")
    ] = None,
    reconnect: Annotated[float, Option(min=0, help="Seconds to wait for a lost source.")] = 30,
    patient_id: PatientId = None,
    patient_name: PatientName = None,
    birth_date: BirthDate = None,
    accession: Accession = None,
    operator: Operator = None,
) -> None:
    """Send a file, a camera or a feed to a server, and print each reply as one line."""
    from scopewise.client import Client
    from scopewise.client import live as pacing
    from scopewise_media.stills import encode_jpeg, encode_png

    chosen = parse_options(options).model_dump(exclude_unset=True)
    check_stream_options(chosen)
    patient = patient_from(patient_id, patient_name, birth_date, accession, operator)
    with (
        Client(server) as client,
        # Before the stream, so that a bad source leaves nothing on the server.
        closing(_open(source, device, ffmpeg or [], reconnect)) as video,
        client.stream(StreamQuery(task=task, model=model, **chosen), **patient) as live,
        _on_first_signal(video.stop),
    ):
        # A model with outlines keeps up with a video's own pace, but the PNG encoder doesn't.
        is_urgent = video.is_live or (realtime and live.ready.model.outlines)
        lossless = not is_urgent if lossless is None else lossless
        # The server crops and judges each picture itself, as it does an upload's.
        frames = video.frames(
            fps or live.ready.sampling_fps, encode_png if lossless else encode_jpeg
        )
        recorded = pacing.at_own_pace if realtime else pacing.at_servers_pace
        send = pacing.as_they_come if video.is_live else recorded
        print_json(live.receive(), indent=None)
        for reply in send(live, takewhile(lambda frame: frame[0] < duration, frames)):
            print_json(reply, indent=None)
        live.end()
        while not isinstance(message := live.receive(), Summary):
            print_json(message, indent=None)
        print_json(message, indent=None)
    for warning in video.warnings:
        note(f"Warning: {warning}")


def _open(source: str, device: str | None, ffmpeg: list[str], wait_s: float) -> "Feed | Playback":
    from scopewise.client.feed import Feed, Playback
    from scopewise.client.source import Source

    if not (device or Source.recognises(source)):
        if ffmpeg:
            raise InputError("--ffmpeg is for a camera or a URL, and not for a file.")
        return Playback(Path(source))
    if not all("=" in setting for setting in ffmpeg):
        raise InputError("--ffmpeg takes NAME=VALUE, such as framerate=25.")
    settings = dict(setting.split("=", 1) for setting in ffmpeg)
    return Feed(Source(source, device, settings), reconnect_s=wait_s, tell=note)


@contextmanager
def _on_first_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Let a first Ctrl-C end the stream with its summary. A second one breaks off."""

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        restore()
        stop()

    can_listen = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if can_listen else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        restore()
