"""Helpers that the release tests share with the code that pins a release."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import av

from scopewise.cli import main

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/routes.txt"))
"""The folder of each pinned release."""


def pinned(pattern):
    """List the paths that match `pattern` in every pinned release."""
    return [path for release in RELEASES for path in sorted(release.glob(pattern))]


def label(path):
    """Name a path by its release, for a test's id."""
    release = next((folder.name for folder in path.parents if folder in RELEASES), "current")
    return f"{release}-{path.stem}"


def attempt(*arguments, log=None):
    """Run a command in this process. Return its exit status, its JSON if any, and its log."""
    output, log = io.StringIO(), log or io.StringIO()
    with redirect_stdout(output), redirect_stderr(log):
        status = main([str(argument) for argument in arguments])
    return status, json.loads(output.getvalue() or "null"), log.getvalue()


def command(*arguments):
    """Run a command that has to succeed, and return its JSON."""
    status, printed, log = attempt(*arguments)
    assert status == 0, log
    return printed


def cut(video, path, seconds):
    """Copy the first seconds of a video that has no B-frames."""
    with av.open(video) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.pts is not None and packet.pts * packet.time_base < seconds:
                packet.stream = stream
                target.mux(packet)
