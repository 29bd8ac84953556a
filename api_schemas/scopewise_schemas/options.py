"""Defines what a caller may choose about one analysis."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, ValidationError, field_validator

from scopewise_schemas.base import Seconds, Share, Side, Stage
from scopewise_schemas.errors import InputError, explain
from scopewise_schemas.requests import MAX_KEYS, RequestSchema, at_most

DEFAULT_SEED = 0
STREAM_OPTIONS = ("seed", "steps", "samples", "threshold")
"""A live stream takes no other options."""
Threshold = Annotated[float, Field(gt=0, lt=1)]
_ONE_FOR_EACH_FILE = at_most(1000)
"""An exam has no more stills than this."""


class Options(RequestSchema):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = DEFAULT_SEED
    steps: Annotated[int, Field(ge=1, le=1000)] | None = None
    """This is the number of DDIM steps. The default is the bundle's."""
    samples: Annotated[int, Field(ge=1, le=1000)] | None = None
    """This counts the trajectories, or the counterfactuals, averaged in each answer."""

    stages: Annotated[list[Stage] | None, _ONE_FOR_EACH_FILE] = None
    """For colposcopy stills, this lists each file's stage, in order."""
    stage_times_s: Annotated[dict[Stage, Seconds] | None, at_most(MAX_KEYS)] = None
    """For a colposcopy video, this gives the time of a stage's keyframe."""
    centre: tuple[Share, Share] | None = None
    """In colposcopy, this is the os as x and y, from the keyframe's top left corner."""
    centre_time_s: Seconds | None = None
    """`centre` was set on the picture of this time, or the still at this position, and is used only
    if that is the keyframe that is judged. By default it is taken to be."""
    rotation_deg: Annotated[float, Field(ge=-360, le=360)] = 0
    """In colposcopy, 12 o'clock lies this far clockwise from the picture's top."""
    mirrored: bool = False
    """In colposcopy, the picture is a mirror image, so its hours run anticlockwise."""
    sides: Annotated[list[Side] | None, _ONE_FOR_EACH_FILE] = None
    """In mammography, this lists each file's side, in order. DICOM files may state it."""
    threshold: Threshold | None = None
    """In colonoscopy, and with `outlines`, a score from this up is a finding. The default is the
    model's."""
    fps: Annotated[float, Field(ge=0.5, le=30)] | None = None
    """In colonoscopy, this many frames a second are scored. The default is the model's."""
    caecum_s: Seconds | None = None
    """In colonoscopy, the caecum was reached at this time. The result then has `withdrawal`."""
    hindsight: bool = False
    """In surgery, an upload's `segments` use the whole recording. Its `steps` stay causal."""

    @field_validator("centre", mode="before")
    @classmethod
    def _accept_named_coordinates(cls, centre: Any) -> Any:
        if isinstance(centre, dict) and centre.keys() == {"x", "y"}:
            return centre["x"], centre["y"]
        return tuple(centre) if isinstance(centre, list) else centre


def parse_options(text: str | dict[str, Any] | None) -> Options:
    """Read options as a user gives them: in JSON, or as keywords."""
    try:
        if isinstance(text, dict):
            return Options.model_validate(text)
        return Options.model_validate_json(text or "{}")
    except ValidationError as error:
        raise InputError(
            f"The options are not valid: {explain(error)}", code="bad_options"
        ) from error


def check_stream_options(names: Iterable[str]) -> None:
    if not set(names) <= set(STREAM_OPTIONS):
        raise InputError("A stream's only options are seed, steps, samples and threshold.")
