"""Long H.264 recordings, made by encoding a short one once and repeating its packets."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av

from scopewise_media.frame import Picture

RATE = 25


def encode(path: Path, pictures: Iterable[Picture], **x264: str) -> None:
    frames = map(av.VideoFrame.from_ndarray, pictures)
    first = next(frames)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, x264)
        stream.width, stream.height = first.width, first.height
        for frame in chain([first], frames, [None]):
            container.mux(stream.encode(frame))


def repeat(short: Path, path: Path, seconds: float) -> None:
    with av.open(short) as source, av.open(path, "w") as container:
        original = source.streams.video[0]
        packets = [packet for packet in source.demux(original) if packet.size]
        stream = container.add_stream_from_template(original)
        for number in range(round(seconds * RATE)):
            model = packets[number % len(packets)]
            start = number - number % len(packets)
            packet = av.Packet(bytes(model))
            packet.stream, packet.is_keyframe = stream, model.is_keyframe
            packet.time_base, packet.duration = Fraction(1, RATE), 1
            packet.pts = start + round(model.pts * model.time_base * RATE)
            packet.dts = start + round(model.dts * model.time_base * RATE)
            container.mux(packet)
