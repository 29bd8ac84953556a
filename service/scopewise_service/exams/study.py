"""What a DICOM report needs of a DICOM upload, which may be erased before it is asked for."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue

from scopewise_media.decoding.dicom import is_dicom
from scopewise_schemas.base import Schema

_PATIENT = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
_STUDY = (
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "StudyDescription",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_INSTANCE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_UID = re.compile(r"[0-9.]{1,64}")
_HEAD_BYTES = 132
_LONGEST_VALUE = 1024

Attributes = dict[str, str]
"""By DICOM keyword."""


class Study(Schema):
    """This names the patient. No log has it, and no answer but the DICOM report."""

    attributes: Attributes
    """The patient and the study of the first DICOM file."""
    instances: list[Attributes]
    """The UIDs of each file that states them all."""


def read_study(paths: Sequence[Path]) -> Study | None:
    """For files that `open_recording` has accepted. Two patients' files have no study."""
    headers = [header for header in map(_read_header, paths) if header]
    patients = {(header.get("PatientID"), header.get("PatientName")) for header in headers}
    if len(patients) != 1:
        return None
    return Study(
        attributes=_pick(headers[0], (*_PATIENT, *_STUDY)),
        instances=[_pick(one, _INSTANCE) for one in headers if all(map(one.get, _INSTANCE))],
    )


def _read_header(path: Path) -> Attributes:
    keywords = [*_PATIENT, *_STUDY, *_INSTANCE]
    with path.open("rb") as file:
        if not is_dicom(file.read(_HEAD_BYTES)):
            return {}
        file.seek(0)
        try:
            header = dcmread(file, _LONGEST_VALUE, True, force=True, specific_tags=[*keywords])
            return {keyword: text for keyword in keywords if (text := _text(header, keyword))}
        except Exception:  # pydicom raises many types, and the pictures can still be analysed.
            return {}


def _text(header: Dataset, keyword: str) -> str:
    """Empty also for a value that was too long to load, and for a UID that is none."""
    element = header.get_item(keyword, keep_deferred=True) if keyword in header else None
    if element is None or not element.value:
        return ""
    value = header[keyword].value
    text = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    return "" if keyword in _INSTANCE and not _UID.fullmatch(text) else text


def _pick(header: Attributes, keywords: Sequence[str]) -> Attributes:
    return {keyword: header[keyword] for keyword in keywords if keyword in header}
