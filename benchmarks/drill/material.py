"""Draws what the drill sends."""

import io
from fractions import Fraction
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import av
from PIL import Image

from scopewise_media.phantoms import phantom, write_video
from scopewise_schemas.base import Task
from scopewise_schemas.streams import StreamQuery

_SEED = 900_001
_PICTURES = 64


def video(task: Task, folder: Path) -> Path:
    write_video(phantom(task, _SEED), path := folder / f"{task}.mp4", fps=2)
    return path


def frame(number: int) -> bytes:
    """Return a frame of a drawn operation that repeats, with one black picture in each round."""
    return _pictures()[number % _PICTURES]


def query(model: str = "surgery-phantom", fps: float = 1, seed: int = 0) -> StreamQuery:
    return StreamQuery(task=Task.SURGERY, model=model, fps=fps, seed=seed)


def repeated(video: Path, duration_s: int, path: Path) -> Path:
    """Make a long video of a short one's packets, one a second. That costs no encoding."""
    with av.open(video) as source, av.open(path, "w") as output:
        (track,) = source.streams.video
        stream = output.add_stream_from_template(track)
        packets = [(bytes(one), one.is_keyframe) for one in source.demux(track) if one.size]
        for second, (content, is_keyframe) in zip(range(duration_s), cycle(packets)):
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1), is_keyframe
            packet.pts, packet.dts, packet.duration = second, second, 1
            output.mux(packet)
    return path


def clip_frames(clip: Path, most: int) -> list[bytes]:
    """Return every fifth frame of a video, as a camera's program would send it."""
    with av.open(clip) as container:
        frames = islice(container.decode(video=0), 0, 5 * most, 5)
        return [_encoded(frame.to_image(), "JPEG", quality=90) for frame in frames]


def still(task: Task, width: int, height: int, form: str) -> bytes:
    picture = Image.fromarray(phantom(task, _SEED).picture(10))
    large = picture.resize((width, height), Image.Resampling.NEAREST)
    return _encoded(large, form, compress_level=1)


@cache
def _pictures() -> list[bytes]:
    operation = phantom(Task.SURGERY, _SEED)
    pictures = (operation.picture(second) * (second != 14) for second in range(_PICTURES))
    return [_encoded(Image.fromarray(picture), "JPEG") for picture in pictures]


def _encoded(picture: Image.Image, form: str, **options: int) -> bytes:
    picture.save(file := io.BytesIO(), form, **options)
    return file.getvalue()
