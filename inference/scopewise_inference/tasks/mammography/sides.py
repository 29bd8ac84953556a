"""Tells which breast each file shows, and turns pictures to the orientation that models know."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from scopewise_inference.reader import FrameReader, FrameSource
from scopewise_media.frame import Box, Frame, Picture, Pixel, is_features
from scopewise_media.tasks.mammography import chest_is_on_the_right, crop_mammogram
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import Notice


def sides_of_files(recording: FrameSource, options: Options) -> list[Side]:
    """Return each file's side. A picture's orientation is only a habit, so it is never used."""
    if not recording.is_stills:
        raise InputError("Mammography takes stills, not a video. Send one picture of each breast.")
    if recording.file_count > len(Side):
        raise InputError(
            "Mammography takes one or two files: one view of each breast. "
            "Send another view as an exam of its own."
        )
    sides = options.sides
    if sides is None:
        if None in recording.stated_sides:
            number = recording.stated_sides.index(None) + 1
            example = '["left", "right"]' if recording.file_count > 1 else '["left"]'
            raise InputError(
                f"File {number} does not say which breast it shows. "
                f'Give each file\'s side, in order, in the options: {{"sides": {example}}}.',
                code="side_needed",
            )
        sides = [side for side in recording.stated_sides if side]
    if len(sides) != recording.file_count:
        raise InputError(
            f"The option sides must name one side for each file: {recording.file_count} in all.",
            code="side_needed",
        )
    if len(set(sides)) < len(sides):
        raise InputError(f"Both files are of the {sides[0]} breast. Send one picture of each.")
    return sides


def usable_frames(reader: FrameReader, sides: Sequence[Side]) -> dict[Side, Frame]:
    """Return the usable frames, the left one first, and record the others as not assessed."""
    pictures = dict(reader.source.pictures(1))
    frames = {}
    for position, side in enumerate(sides):
        frame = _frame(pictures[position], position) if position in pictures else None
        if frame and not frame.fault:
            frames[side] = frame
        else:
            reader.unassessed.add(position, position + 1, (frame and frame.fault) or "damaged")
    return {side: frames[side] for side in Side if side in frames}


def _frame(picture: Picture, position: int) -> Frame:
    if is_features(picture):
        return Frame(position, picture, Box(0, 0, *picture.shape[::-1]))
    return crop_mammogram(picture, position)


def chest_left(pixels: NDArray[Pixel], mammogram: Picture) -> NDArray[Pixel]:
    """Turn pixels from the mammogram's orientation to the model's, or back."""
    return np.ascontiguousarray(pixels[:, ::-1]) if chest_is_on_the_right(mammogram) else pixels


def side_notices(
    recording: FrameSource,
    sides: Sequence[Side],
    usable: Sequence[Side],
    expected: Sequence[Side] = tuple(Side),
) -> Iterator[Notice]:
    """Warn of an expected side that is missing, and of one taken against its file's word."""
    for missing in set(expected).difference(usable):
        yield Notice(
            code="missing_side",
            message=f"There is no usable picture of the {missing} breast. It was not assessed, "
            f"and the {usable[0]} breast was judged alone.",
        )
    for number, (given, stated) in enumerate(zip(sides, recording.stated_sides, strict=True), 1):
        if stated and stated != given:
            yield Notice(
                code="side_overridden",
                message=f"File {number} says that it shows the {stated} breast. "
                f"It was taken as the {given} one, as the option sides says.",
            )
