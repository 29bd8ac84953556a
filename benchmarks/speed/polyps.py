"""Times a live colonoscopy: a frame against a bare ResNet-50, and a camera at video rate."""

from benchmarks.speed import live, load, material
from benchmarks.speed.figures import Report, ratios, show, spread
from benchmarks.speed.setup import Setup
from scopewise_schemas.base import Task


def run(setup: Setup, report: Report) -> None:
    files = material.live_frames(setup, Task.COLONOSCOPY, live.CAMERA_FPS)
    query = load.query(setup, Task.COLONOSCOPY, live.CAMERA_FPS)
    resnet, ours, theirs = live.bare_network("resnet50", setup), [], []
    with setup.server() as server:
        opener = load.streams_of(server.url, query)
        for _ in range(setup.rounds):
            ours.append(load.run(opener, files, 1, 4 * len(files)).percentile_ms(50))
            theirs.append(live.median_ms(resnet, files))
        show("one live colonoscopy frame", ms=spread(ours))
        show("against bare ResNet-50, eager", ms=spread(theirs), times_as_fast=ratios(theirs, ours))
        live.camera(server.url, query, files)
