"""Reads from a DICOM file's header which rule takes it, and which files share its exam."""

import hashlib
import json
from collections.abc import Mapping, MutableSequence, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field
from pydicom import Dataset, uid

from scopewise_media.decoding import dicom_header
from scopewise_media.decoding.identity import read_identity
from scopewise_schemas.base import Schema, Task
from scopewise_schemas.errors import InputError
from scopewise_service.exams.patients import stated_in
from scopewise_service.exams.records import read_study
from scopewise_service.settings.hospital import Rule

_OWN_MANUFACTURER = "scopewise"
_TIMES = ("AcquisitionDateTime", "AcquisitionDate", "AcquisitionTime", "ContentDate", "ContentTime")


class Instance(Schema):
    """Describes a received file. It names the patient, so no log may have it."""

    sop_class: str
    uid: str = Field(repr=False)
    study: str = Field(repr=False)
    patient_id: str | None = Field(repr=False)
    size: int
    rule: Rule | None
    """This is the first rule that matches it."""
    likely_task: Task | None
    """This is the task of the first rule that names its modality or its SOP class."""
    is_input: bool
    """It is a picture or a video, and none of our own."""
    is_raw: bool
    """It is marked FOR PROCESSING."""
    group: str
    """The instances of one exam agree in this hash."""
    slot: str = Field(repr=False)
    """An exam has one instance for each slot, which for a mammogram is its side."""
    order: tuple[int, int, str] = Field(repr=False)

    @property
    def task(self) -> Task | None:
        """Return what it is analysed as, or None if it is not to be."""
        return self.rule.task if self.rule and self.is_input else None


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:32]


def read_instance(path: Path, rules: Sequence[Rule]) -> Instance | None:
    """Return None for a file that is no DICOM, or that lacks one of its four UIDs."""
    if not ((study := read_study([path])) and study.instances):
        return None
    uids, patient_id = study.instances[0], stated_in(study).patient_id
    with path.open("rb") as file:
        try:
            header, pixels = dicom_header.read_header(file)
            view, side = read_identity(header).view, dicom_header.side(header)
        except OSError:
            raise
        except Exception:  # pydicom raises many types.
            return None
        rule = next((rule for rule in rules if _matches(rule.match, header)), None)
        likely = (one.task for one in rules if one.task and _names_kind(one, header))
        # A file that is cut before its pixels must fail where it is seen.
        is_image = bool(pixels) or "Image Storage" in header.SOPClassUID.name
        is_own = _text(header, "Manufacturer").casefold() == _OWN_MANUFACTURER
        is_mpeg = header.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes
        is_video = is_mpeg or _number(header, "NumberOfFrames") > 1
        is_mammogram = bool(view) or _text(header, "Modality") == "MG"
        analysis = rule and (rule.task, rule.model, rule.options.model_dump(exclude_defaults=True))
        kind = (is_video, view, is_mammogram and not side)
        return Instance(
            sop_class=uids["SOPClassUID"],
            uid=uids["SOPInstanceUID"],
            study=uids["StudyInstanceUID"],
            patient_id=patient_id,
            size=path.stat().st_size,
            rule=rule,
            likely_task=next(likely, None),
            is_input=is_image and not is_own,
            is_raw=_is_raw(header),
            group=digest(uids["StudyInstanceUID"], patient_id, analysis, kind),
            slot=str(side) if is_mammogram else uids["SOPInstanceUID"],
            order=(
                _number(header, "SeriesNumber"),
                _number(header, "InstanceNumber"),
                " ".join(_text(header, keyword) for keyword in (*_TIMES, "SOPInstanceUID")),
            ),
        )


def _names_kind(rule: Rule, header: Dataset) -> bool:
    named = rule.match.keys() & {"Modality", "SOPClassUID"}
    return any(_matches({keyword: rule.match[keyword]}, header) for keyword in named)


def _matches(match: Mapping[str, Sequence[str]], header: Dataset) -> bool:
    """Compare as a DICOM query does, with `*` and `?`, but whatever the case."""
    return all(
        any(
            fnmatchcase(value.casefold(), pattern.casefold().replace("[", "[[]"))
            for value in _values(header, keyword)
            for pattern in patterns
        )
        for keyword, patterns in match.items()
    )


def _values(header: Dataset, keyword: str) -> list[str]:
    """List an attribute's values, or the codes and meanings of a code sequence's items."""
    try:
        value = header.get(keyword, header.file_meta.get(keyword))
        items = list(value) if isinstance(value, MutableSequence) else [value]
        if codes := [item for item in items if isinstance(item, Dataset)]:
            items = [code.get(name) for code in codes for name in ("CodeValue", "CodeMeaning")]
        return [str(item).strip() for item in items if item is not None] or [""]
    except Exception:  # pydicom raises many types for a value that it can't read.
        return [""]


def _text(header: Dataset, keyword: str) -> str:
    return _values(header, keyword)[0]


def _number(header: Dataset, keyword: str) -> int:
    try:
        return int(_text(header, keyword))
    except ValueError:
        return 0


def _is_raw(header: Dataset) -> bool:
    try:
        dicom_header.check_is_for_presentation(header)
    except InputError:
        return True
    return False
