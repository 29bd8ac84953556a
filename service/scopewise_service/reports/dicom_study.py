"""Places an exam's DICOM report and captures in one study, under its patient."""

from datetime import UTC, datetime, tzinfo
from uuid import UUID

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR

from scopewise_service.exams.patients import KEYWORDS, stated_in
from scopewise_service.exams.records import Attributes
from scopewise_service.reports import ExamReport

UTF_8 = "ISO_IR 192"
"""Old archives refuse it, so it is declared only where it is needed."""
BLANK_UNLESS_KNOWN = dict.fromkeys(
    (
        *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
        *("StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    ),
    "",
)


def header_of(report: ExamReport, made_at: datetime) -> Attributes:
    """Return the patient, the study and the times of an instance.

    One UID must mean one content, so nothing here depends on when it is asked for.
    """
    known = report.study.attributes if report.study else {}
    zone = _zone(known.get("TimezoneOffsetFromUTC", ""))
    day, time, offset = made_at.astimezone(zone).strftime("%Y%m%d %H%M%S %z").split()
    study = {}
    if "StudyInstanceUID" not in known:
        received = report.created_at.astimezone(zone)
        study = {
            "StudyInstanceUID": uid_of(report.study_id),
            "StudyDate": f"{received:%Y%m%d}",
            "StudyTime": f"{received:%H%M%S}",
        }
    times = {
        **dict.fromkeys(("ContentDate", "InstanceCreationDate"), day),
        **dict.fromkeys(("ContentTime", "InstanceCreationTime"), time),
        "TimezoneOffsetFromUTC": offset,
    }
    return BLANK_UNLESS_KNOWN | study | known | _typed(report) | times


def _typed(report: ExamReport) -> Attributes:
    """Return the fields that are not the files' own. An archive matches on the files' spelling."""
    stated, typed = stated_in(report.study), {}
    for name, keyword in KEYWORDS.items():
        if (value := getattr(report.subject, name)) != getattr(stated, name):
            text = str(value or "")
            typed[keyword] = text.replace("-", "") if name == "birth_date" else text
    return typed


def _zone(offset: str) -> tzinfo:
    """Return the study's time zone, or else UTC. One offset holds for all of a document's dates."""
    try:
        return datetime.strptime(offset.strip(), "%z").tzinfo or UTC
    except ValueError:
        return UTC


def uid_of(uuid: UUID) -> str:
    """Derive a UID from a UUID as PS3.5 B.2 does, with no registered root."""
    return f"2.25.{uuid.int}"


def dataset_of(attributes: Attributes) -> Dataset:
    """Keep the values whole, valid or not, since an archive matches on them."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        vr = dictionary_VR(keyword)
        dataset.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
    return dataset


def is_ascii(dataset: Dataset) -> bool:
    return all(str(one.value).isascii() for one in dataset.iterall() if one.VR != "SQ")
