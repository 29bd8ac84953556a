"""What is stored about a stream. No frame is."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from scopewise_inference.reader import end_of_step, second_of
from scopewise_inference.tasks.colonoscopy.live import PolypTrackerState
from scopewise_inference.tasks.surgery.analyser import PhaseTrackerState
from scopewise_schemas.base import Schema
from scopewise_schemas.options import Options
from scopewise_schemas.results import Model, Notice, Phase
from scopewise_schemas.streams import LiveScore, NotAssessed

Finding = Phase | LiveScore


class Head(Schema):
    """What is settled when a stream starts."""

    format: Literal[1]
    created_at: datetime
    model: Model
    caveats: list[Notice]
    fps: float | None
    options: Options
    kept_fps: float = 1
    """The first answer in each step of 1/kept_fps seconds is kept for the stream's exam."""

    def step_of(self, time_s: float) -> int:
        return second_of(time_s * self.kept_fps)

    def end_of_step(self, time_s: float) -> float:
        return end_of_step(time_s, self.kept_fps)


class Claim(Schema):
    """Each connection makes the next one, and the highest number holds the stream."""

    made_at: float
    nonce: str


class Checkpoint(Schema):
    """Enough to go on from the frame `next_seq`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    next_seq: int
    time_s: float
    arrived_at: float
    """By `time.time`, which means the same on another machine."""
    tracker: PhaseTrackerState | PolypTrackerState


class Chapter(Schema):
    """The answers to a few seconds in a row, and the state after the last of them."""

    number: int
    first_seq: int
    """Where the chapter before it ends."""
    answers: list[Finding | NotAssessed]
    checkpoint: Checkpoint
    previous: Checkpoint | None
    """The state before the last answer, which is the one that a lost connection takes with it."""
