"""Removes from an exported recording what could name its patient. No pixel is changed."""

from mmap import ACCESS_READ, mmap
from pathlib import Path

from PIL import ExifTags, Image

from scopewise_media import limits
from scopewise_media.decoding.dicom import is_dicom
from scopewise_media.decoding.files import Still, open_file
from scopewise_media.decoding.images import open_image
from scopewise_media.stills import encode_png
from scopewise_service.reviews.deidentify import tags
from scopewise_service.reviews.deidentify.edits import Edit
from scopewise_service.reviews.pseudonyms import Pseudonyms

_HEAD_BYTES = 132


def deidentify(
    path: Path, draft: Path, patient: str, pseudonyms: Pseudonyms
) -> tuple[Path, list[Edit]]:
    """Return a file, which is this one or `draft`, and the edits that give the exported copy."""
    content = open_file(path)
    with path.open("rb") as file:
        if is_dicom(file.read(_HEAD_BYTES)):
            from scopewise_service.reviews.deidentify.dicom import dicom_edits

            return dicom_edits(path, draft, patient, pseudonyms)
        if not isinstance(content, Still):
            return path, list(tags.video_edits(file))
        with (
            open_image(file, limits.MAX_STILL_PIXELS) as image,
            mmap(file.fileno(), 0, access=ACCESS_READ) as data,
        ):
            turned = _orientation(image)
            if image.format in ("JPEG", "MPO"):
                return path, list(tags.jpeg_edits(data, turned))
            if image.format == "PNG" and turned == 1:
                return path, list(tags.png_edits(data))
    # Other formats weave their tags into their structure. These are the pixels that training reads.
    unreduced = content.load(False)
    draft.write_bytes(encode_png(unreduced))
    return draft, []


def _orientation(image: Image.Image) -> int:
    try:
        stated = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError):  # The reader ignores broken EXIF too.
        return 1
    return stated if 1 <= stated <= 8 else 1
