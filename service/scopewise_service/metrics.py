"""Defines one process's Prometheus metrics. Every label's values come from a fixed list."""

import time
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from scopewise_inference.analyser import Analysis
from scopewise_inference.ood import UNFAMILIAR_FRAME
from scopewise_inference.runtime.profiling import Profile
from scopewise_inference.tasks.base import LiveFinding
from scopewise_schemas.base import Task
from scopewise_schemas.streams import FrameReply, NotAssessed

_FRAME_BUCKETS_S = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 1, 2, 5)
_EXAM_BUCKETS_S = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self.counter("requests", "Requests.", "method", "route", "status")
        self.exams = self.counter("exams", "Exams that have ended.", "task", "status")
        self.exam_retries = self.counter("exam_retries", "Tries after one that broke off.")
        self.exam_seconds = self._histogram(
            "exam_seconds",
            "An exam's queue, decode and model time.",
            _EXAM_BUCKETS_S,
            "task",
            "stage",
        )
        self.exams_pending = self.gauge("exams_pending", "Exams queued or running, anywhere.")
        self.oldest_pending = self.gauge("oldest_pending_seconds", "The age of the oldest one.")
        self.streams = self.gauge("streams", "Streams connected to this server.")
        self.streams_closed = self.counter("streams_closed", "Refused or cut streams.", "code")
        self.frames = self.counter("live_frames", "Live frames, by their reply.", "reply")
        self.frame_seconds = self._histogram(
            "live_frame_seconds",
            "A frame's queue, decode, model and total time.",
            _FRAME_BUCKETS_S,
            "stage",
        )
        self.not_assessed = self.counter(
            "not_assessed_frames", "Frames that were turned away.", "source", "reason"
        )
        self.unfamiliar = self.counter(
            "unfamiliar_frames", "Frames unlike those that their model knows.", "source"
        )
        self.storage_errors = self.counter("storage_errors", "Background work that storage failed.")
        self.damaged_files = self.gauge("damaged_files", "Stored files that were found unreadable.")
        self.disk_room = self.gauge("disk_room_bytes", "What uploads may still take.")
        self.ready = self.gauge("ready", "1 while the process can answer.")
        self.bundles_refused = self.gauge("bundles_refused", "New bundles that fail to load.")
        # A series that starts at its first event hides that event from `rate`.
        for reply in get_args(FrameReply):
            self.frames.labels(reply.model_fields["type"].default)
        for source in ("upload", "live"):
            self.unfamiliar.labels(source)
        for task in Task:
            self.exams.labels(task, "done")
            self.exams.labels(task, "failed")

    def exam_analysed(self, analysis: Analysis, profile: Profile) -> None:
        for stage, seconds in profile.seconds.items():
            self.exam_seconds.labels(analysis.result.task, stage).observe(seconds)
        for reason, count in analysis.faults.items():
            self.not_assessed.labels("upload", reason).inc(count)
        self.unfamiliar.labels("upload").inc(analysis.unfamiliar_frames)

    def frame_answered(self, reply: FrameReply, profile: Profile, arrived_at: float) -> None:
        self.frames.labels(reply.type).inc()
        if isinstance(reply, NotAssessed):
            self.not_assessed.labels("live", reply.reason).inc()
        if isinstance(reply, LiveFinding):
            self.unfamiliar.labels("live").inc(UNFAMILIAR_FRAME in reply.warnings)
            self.frame_seconds.labels("total").observe(time.monotonic() - arrived_at)
            for stage, seconds in profile.seconds.items():
                self.frame_seconds.labels(stage).observe(seconds)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, "scopewise", registry=self.registry)

    def gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(name, meaning, (), "scopewise", registry=self.registry)

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            name, meaning, labels, "scopewise", registry=self.registry, buckets=buckets
        )
