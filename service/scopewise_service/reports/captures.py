"""Writes a report's key pictures as DICOM secondary captures, in a series beside the report."""

import io
from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid

from scopewise_schemas.base import Side
from scopewise_service.reports import ExamReport
from scopewise_service.reports.dicom_study import UTF_8, dataset_of, header_of, is_ascii, uid_of
from scopewise_service.reports.pages import TIMELINE_CAPTION, timeline_of

_SERIES_NUMBER = 901
_MACHINE_MADE = "Machine-made. Research software, not a medical device."
_SYNTHETIC = "SYNTHETIC: a model's drawing, not the patient."
_PLATE, _RED, _WHITE = (16, 16, 20), (214, 0, 28), (255, 255, 255)
_LEAST_WIDTH = 320
"""A narrower picture gets black margins, so that the text stays legible."""


class _KeyPicture(NamedTuple):
    picture: Image.Image
    caption: str
    is_synthetic: bool = False
    side: Side | None = None


def render_captures(report: ExamReport) -> list[bytes]:
    """Return one file for each picture. They show the model's answer, which no review changes."""
    return [_capture(report, number, one) for number, one in enumerate(_key_pictures(report), 1)]


def _key_pictures(report: ExamReport) -> Iterator[_KeyPicture]:
    for image, caption in report.summary.figures:
        picture = Image.open(io.BytesIO(report.pictures[image.url]))
        yield _KeyPicture(picture, caption, image.kind == "benign_counterfactual", image.side)
    if chart := timeline_of(report):
        yield _KeyPicture(chart, f"{TIMELINE_CAPTION}.")


def _capture(report: ExamReport, number: int, shown: _KeyPicture) -> bytes:
    model = report.result.model
    notices = [_SYNTHETIC, _MACHINE_MADE] if shown.is_synthetic else [_MACHINE_MADE]
    words = " ".join([shown.caption, *notices])
    capture = dataset_of(
        header_of(report, report.created_at)
        | {
            "SOPClassUID": uid.SecondaryCaptureImageStorage,
            "SOPInstanceUID": uid_of(report.revised_id_of(f"capture {number}")),
            "SeriesInstanceUID": uid_of(report.revised_id_of("captures")),
            "SeriesNumber": str(_SERIES_NUMBER),
            "SeriesDescription": f"{report.title}, key pictures, machine-made",
            "InstanceNumber": str(number),
            "Modality": "OT",
            "ConversionType": "SYN" if shown.is_synthetic else "WSD",
            "SyntheticData": "YES" if shown.is_synthetic else "NO",
            "ImageType": "DERIVED\\SECONDARY" + "\\SYNTHETIC" * shown.is_synthetic,
            "DerivationDescription": words,
            "ImageComments": words,
            "ContentQualification": "RESEARCH",
            # The recording's own text, such as a name, may be in the picture.
            "BurnedInAnnotation": "YES",
            "PatientOrientation": "",
            "Manufacturer": "scopewise",
            "ManufacturerModelName": model.name,
            "SoftwareVersions": version("scopewise"),
        }
        | ({"ImageLaterality": shown.side[0].upper()} if shown.side else {"Laterality": ""})
    )
    if not is_ascii(capture):
        capture.SpecificCharacterSet = UTF_8
    pixels = np.asarray(_with_band(shown, notices))
    capture.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
    file = io.BytesIO()
    capture.save_as(file, enforce_file_format=True)
    return file.getvalue()


def _with_band(shown: _KeyPicture, lines: list[str]) -> Image.Image:
    """Write the notices below the picture, since a viewer may show no tag."""
    width = max(shown.picture.width, _LEAST_WIDTH)
    size = min(width // 28, max(width // 56, 16))
    top, line_height = shown.picture.height, round(1.5 * size)
    canvas = Image.new("RGB", (width, top + len(lines) * line_height))
    canvas.paste(shown.picture, ((width - shown.picture.width) // 2, 0))
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(size)
    pen.rectangle((0, top, *canvas.size), _RED if shown.is_synthetic else _PLATE)
    for number, line in enumerate(lines):
        pen.text((width / 2, top + (number + 0.5) * line_height), line, _WHITE, font, "mm")
    return canvas
