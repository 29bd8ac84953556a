"""Writes a DICOM Comprehensive SR that follows TID 1500, Measurement Report."""

import io
import re
from datetime import UTC, datetime, tzinfo
from importlib.metadata import version
from uuid import UUID

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from highdicom.sr.utils import collect_evidence
from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from scopewise_schemas.reviews import ReviewSummary, Verdict
from scopewise_service.exams.records import Attributes
from scopewise_service.reports import ExamReport
from scopewise_service.tasks.base import (
    ANALYSES,
    ASSESSMENT,
    CONCLUSION,
    CORRECTION,
    REVIEWER,
    VERDICT,
    CodedFinding,
    Concept,
)

_DESIGNATORS = {"local": "99SCOPEWISE", "SCT": "SCT"}
_UNITS = {"1": standard.UCUM.NoUnits, "s": standard.UCUM.Second}
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_SERIES_NUMBER = 900
"""This puts the report after the pictures in a viewer's list."""
_BLANK_UNLESS_KNOWN = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
)


def render_dicom(report: ExamReport) -> bytes:
    known = report.study.attributes if report.study else {}
    study_uid = known.get("StudyInstanceUID") or _uid(report.id_of("study"))
    sources = [_dataset(source) for source in report.study.instances] if report.study else []
    content = _content(report, sources)
    zone = _zone(known.get("TimezoneOffsetFromUTC", ""))
    day, time, offset = report.issued_at.astimezone(zone).strftime("%Y%m%d %H%M%S %z").split()
    document = sr.ComprehensiveSR(
        evidence=[_blank_source(study_uid), *sources],
        content=content,
        series_instance_uid=_uid(report.id_of("series")),
        series_number=_SERIES_NUMBER,
        series_description=f"{report.title}, {report.standing.lower()}",
        sop_instance_uid=_uid(report.id_of("document", report.version)),
        instance_number=report.version,
        content_date=day,
        content_time=time,
        manufacturer="scopewise",
        manufacturer_model_name=report.result.model.name,
        software_versions=version("scopewise"),
        coding_schemes=[
            CodingSchemeIdentificationItem(_DESIGNATORS["local"], "scopewise findings")
        ],
        is_complete=True,
        is_final=False,
        is_verified=False,
    )
    if "StudyInstanceUID" not in known:
        received = report.created_at.astimezone(zone)
        known = {"StudyDate": f"{received:%Y%m%d}", "StudyTime": f"{received:%H%M%S}"} | known
    known = known | {"TimezoneOffsetFromUTC": offset}
    if report.review:
        _mark_reviewed(document, report, report.review)
    # One UID must mean one content, so nothing may depend on when it was asked for.
    document.update(_dataset(known | {"InstanceCreationDate": day, "InstanceCreationTime": time}))
    for equipment in document.ContributingEquipmentSequence:
        equipment.pop("ContributionDateTime", None)
    _cite(document, *collect_evidence(sources, content, study_uid))
    # Old archives refuse UTF-8, so it is declared only where it is needed.
    if not all(str(one.value).isascii() for one in document.iterall() if one.VR != "SQ"):
        document.SpecificCharacterSet = "ISO_IR 192"
    file = io.BytesIO()
    document.save_as(file, enforce_file_format=True)
    return file.getvalue()


def _zone(offset: str) -> tzinfo:
    """Return the study's time zone, or else UTC. One offset holds for all of a document's dates."""
    try:
        return datetime.strptime(offset.strip(), "%z").tzinfo or UTC
    except ValueError:
        return UTC


def _mark_reviewed(document: Dataset, report: ExamReport, review: ReviewSummary) -> None:
    """Set the flags by the verdict, and name the version that this one replaces."""
    study, series, earlier = Dataset(), Dataset(), Dataset()
    earlier.ReferencedSOPClassUID = document.SOPClassUID
    earlier.ReferencedSOPInstanceUID = _uid(report.id_of("document", report.version - 1))
    series.SeriesInstanceUID, series.ReferencedSOPSequence = document.SeriesInstanceUID, [earlier]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = document.StudyInstanceUID, [series]
    document.PredecessorDocumentsSequence = [study]
    document.CompletionFlagDescription = report.standing
    if review.verdict is Verdict.REJECTED:
        # No flag withdraws a document, so it gets the lowest standing that there is.
        document.CompletionFlag = "PARTIAL"
        return
    observer = _dataset(
        {
            "VerifyingObserverName": _person_name(review),
            "VerifyingOrganization": "Not stated",
            "VerificationDateTime": f"{review.created_at:%Y%m%d%H%M%S%z}",
        }
    )
    observer.VerifyingObserverIdentificationCodeSequence = []
    document.VerifyingObserverSequence = [observer]
    document.VerificationFlag, document.PreliminaryFlag = "VERIFIED", "FINAL"


def _person_name(review: ReviewSummary) -> str:
    # These signs would part a name, which has at most 64 bytes.
    name = re.sub(r"[\\^=]", " ", review.reviewer).encode()[:63].decode(errors="ignore").strip()
    return f"{name or 'Unnamed reviewer'}^"


def _blank_source(study_uid: str) -> Dataset:
    """Make the source that highdicom insists on. The true patient and evidence go in afterwards.

    highdicom refuses values that archives hold, such as the sex `U`.
    """
    uids = dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"), study_uid)
    kind = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
    return _dataset(dict.fromkeys(_BLANK_UNLESS_KNOWN, "") | uids | kind)


def _cite(document: Dataset, of_this_study: list[Dataset], of_others: list[Dataset]) -> None:
    for keyword, evidence in (
        ("CurrentRequestedProcedureEvidenceSequence", of_this_study),
        ("PertinentOtherEvidenceSequence", of_others),
    ):
        document.pop(keyword, None)
        if evidence:
            setattr(document, keyword, evidence)


def _content(report: ExamReport, sources: list[Dataset]) -> sr.ContentItem:
    """Build the tree by hand: `MeasurementReport` has no row for text, and needs measurements."""
    result, model = report.result, report.result.model
    root = sr.ContainerContentItem(
        standard.DCM.ImagingMeasurementReport, is_content_continuous=False, template_id="1500"
    )
    device = sr.DeviceObserverIdentifyingAttributes(
        _uid(report.model_id), manufacturer_name="scopewise", model_name=model.name
    )
    procedure = sr.CodeContentItem(
        standard.DCM.ProcedureReported,
        _code(ANALYSES[result.task]),
        sr.RelationshipTypeValues.HAS_CONCEPT_MOD,
    )
    items = [
        *sr.LanguageOfContentItemAndDescendants(sr.templates.DEFAULT_LANGUAGE),
        *sr.ObservationContext(
            observer_device_context=sr.ObserverContext(standard.DCM.Device, device)
        ),
        procedure,
    ]
    # DCMTK refuses a whole document for one image of a private class. It is still evidence.
    if images := [_image(one) for one in sources if "Image Storage" in one.SOPClassUID.name]:
        group = _container(standard.DCM.ImageLibraryGroup, images)
        items.append(_container(standard.DCM.ImageLibrary, [group]))
    if groups := [_group(report, finding) for finding in report.summary.findings]:
        items.append(_container(standard.DCM.ImagingMeasurements, [*_algorithm(report), *groups]))
    comments = [
        *report.review_lines,
        report.disclaimer,
        *(f"Not assessed: {gap}" for gap in report.summary.gaps),
        *(f"Warning: {warning.message}" for warning in report.summary.warnings),
        f"Trained on: {model.trained_on}",
        f"Intended use: {model.intended_use}",
        f"Exam: {report.exam_id}",
    ]
    review = report.review
    said = {VERDICT: review.verdict.value, REVIEWER: review.reviewer} if review else {}
    texts = [
        *(
            _text(_code(name), text)
            for name, text in [*said.items(), (CORRECTION, report.correction)]
            if text
        ),
        _text(_code(CONCLUSION), report.summary.conclusion),
        *(_text(standard.DCM.Comment, comment) for comment in comments),
    ]
    items.append(_container(_EVALUATIONS, [*_algorithm(report), *texts]))
    if review and report.assessment:
        items.append(_assessment(report, review))
    root.ContentSequence = sr.ContentSequence(items)
    return root


def _assessment(report: ExamReport, review: ReviewSummary) -> sr.ContentItem:
    """Build a container whose observer is the clinician, and not the document's device."""
    person = sr.PersonObserverIdentifyingAttributes(_person_name(review))
    entries = [
        _text(_code(concept), value)
        if isinstance(value, str)
        else sr.NumContentItem(
            _code(concept), value, _UNITS[concept.unit], relationship_type=_CONTAINS
        )
        for concept, value, _ in report.assessment
    ]
    in_words = _text(standard.DCM.Comment, report.assessment_line or "")
    observer = sr.ObserverContext(standard.DCM.Person, person)
    return _container(_code(ASSESSMENT), [*observer, *entries, in_words])


def _algorithm(report: ExamReport) -> sr.AlgorithmIdentification:
    model = report.result.model
    parameters = [f"sha256={model.sha256}", f"seed={report.result.seed}"]
    if model.threshold is not None:
        parameters.append(f"threshold={model.threshold}")
    return sr.AlgorithmIdentification(model.name, model.version, parameters)


def _group(report: ExamReport, finding: CodedFinding) -> sr.ContentItem:
    """Build a TID 1501 group, whose numbers come before its texts."""
    values = finding.values.items()
    side = _code(finding.side) if finding.side else None
    (group,) = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(_uid(report.id_of(finding.label)), finding.label),
        finding_sites=[sr.FindingSite(_code(finding.site), side)] if finding.site else None,
        measurements=[
            sr.Measurement(_code(concept), value, _UNITS[concept.unit])
            for concept, value in values
            if not isinstance(value, str)
        ],
    )
    group.ContentSequence.extend(
        [_text(_code(concept), value) for concept, value in values if isinstance(value, str)]
    )
    return group


def _container(name: Code, items: list[sr.ContentItem]) -> sr.ContentItem:
    container = sr.ContainerContentItem(
        name, is_content_continuous=False, relationship_type=_CONTAINS
    )
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _image(source: Dataset) -> sr.ContentItem:
    return sr.ImageContentItem(
        standard.DCM.SourceImage,
        source.SOPClassUID,
        source.SOPInstanceUID,
        relationship_type=_CONTAINS,
    )


def _text(name: Code, text: str) -> sr.ContentItem:
    return sr.TextContentItem(name, text, _CONTAINS)


def _code(concept: Concept) -> Code:
    return Code(concept.code, _DESIGNATORS[concept.scheme], concept.meaning)


def _uid(uuid: UUID) -> str:
    """Derive a UID from a UUID as PS3.5 B.2 does, with no registered root."""
    return f"2.25.{uuid.int}"


def _dataset(attributes: Attributes) -> Dataset:
    """Keep the values as the source has them, valid or not, since an archive matches on them."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        vr = dictionary_VR(keyword)
        dataset.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
    return dataset
