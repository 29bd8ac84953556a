"""Writes a DICOM Comprehensive SR that follows TID 1500, Measurement Report."""

import io
import re
from importlib.metadata import version

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from highdicom.sr.utils import collect_evidence
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from scopewise_schemas.reviews import ReviewSummary, Verdict
from scopewise_service.reports import ExamReport
from scopewise_service.reports.dicom_groups import (
    CONTAINS,
    DESIGNATORS,
    UNITS,
    code_of,
    encode,
    encode_group,
    encode_sequence,
)
from scopewise_service.reports.dicom_study import (
    BLANK_UNLESS_KNOWN,
    UTF_8,
    dataset_of,
    header_of,
    is_ascii,
    uid_of,
)
from scopewise_service.tasks.base import (
    ANALYSES,
    ASSESSMENT,
    CONCLUSION,
    CORRECTION,
    REVIEWER,
    VERDICT,
    printable,
)

_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_SIGNED_IN = "Signed in as this subject of the identity provider"
_SERIES_NUMBER = 900
"""This puts the report after the pictures in a viewer's list."""


def render_dicom(report: ExamReport) -> bytes:
    header = header_of(report, report.issued_at)
    study_uid = header["StudyInstanceUID"]
    sources = [dataset_of(source) for source in report.study.instances] if report.study else []
    content = _content(report, sources)
    document = sr.ComprehensiveSR(
        evidence=[_blank_source(study_uid), *sources],
        content=content,
        series_instance_uid=uid_of(report.revised_id_of("series")),
        series_number=_SERIES_NUMBER,
        series_description=f"{report.title}, {report.standing.lower()}",
        sop_instance_uid=uid_of(report.revised_id_of("document", report.version)),
        instance_number=report.version,
        manufacturer="scopewise",
        manufacturer_model_name=report.result.model.name,
        software_versions=version("scopewise"),
        coding_schemes=[CodingSchemeIdentificationItem(DESIGNATORS["local"], "scopewise findings")],
        is_complete=True,
        is_final=False,
        is_verified=False,
    )
    if report.review:
        _mark_reviewed(document, report, report.review)
    document.update(dataset_of(header))
    # One UID must mean one content, so nothing may depend on when it was asked for.
    for equipment in document.ContributingEquipmentSequence:
        equipment.pop("ContributionDateTime", None)
    _cite(document, *collect_evidence(sources, content, study_uid))
    findings = report.summary.findings
    words = "".join(str(value) for finding in findings for value in finding.values.values())
    if not (is_ascii(document) and words.isascii()):
        document.SpecificCharacterSet = UTF_8
    # The content is a document's last element, so it can be appended with its encoded groups.
    items = [_with_groups(item, report) for item in document.pop("ContentSequence").value]
    file = io.BytesIO()
    document.save_as(file, enforce_file_format=True)
    return file.getvalue() + encode_sequence(items)


def _with_groups(item: sr.ContentItem, report: ExamReport) -> bytes:
    """Encode an item of the root. That of the measurements gets the findings."""
    if item.name != standard.DCM.ImagingMeasurements:
        return encode(item)
    algorithm = map(encode, item.pop("ContentSequence").value)
    groups = (encode_group(one, uid_of(report.id_of(one.label))) for one in report.summary.findings)
    return encode(item) + encode_sequence([*algorithm, *groups])


def _mark_reviewed(document: Dataset, report: ExamReport, review: ReviewSummary) -> None:
    """Set the flags by the verdict, and name the version that this one replaces."""
    study, series, earlier = Dataset(), Dataset(), Dataset()
    earlier.ReferencedSOPClassUID = document.SOPClassUID
    earlier.ReferencedSOPInstanceUID = uid_of(report.revised_id_of("document", report.version - 1))
    series.SeriesInstanceUID, series.ReferencedSOPSequence = document.SeriesInstanceUID, [earlier]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = document.StudyInstanceUID, [series]
    document.PredecessorDocumentsSequence = [study]
    document.CompletionFlagDescription = report.standing
    if review.verdict is Verdict.REJECTED:
        # No flag withdraws a document, so it gets the lowest standing that there is.
        document.CompletionFlag = "PARTIAL"
        return
    observer = dataset_of(
        {
            "VerifyingObserverName": _person_name(review),
            "VerifyingOrganization": "Not stated",
            "VerificationDateTime": f"{review.created_at:%Y%m%d%H%M%S%z}",
        }
    )
    # A name that was only typed identifies nobody.
    subject, scheme = printable(review.signed_in_as or ""), DESIGNATORS["local"]
    observer.VerifyingObserverIdentificationCodeSequence = (
        [sr.CodedConcept(subject.replace("\\", "/"), scheme, _SIGNED_IN)] if subject else []
    )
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
    return dataset_of(BLANK_UNLESS_KNOWN | uids | kind)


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
        uid_of(report.model_id), manufacturer_name="scopewise", model_name=model.name
    )
    procedure = sr.CodeContentItem(
        standard.DCM.ProcedureReported,
        code_of(ANALYSES[result.task]),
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
    if report.summary.findings:
        items.append(_container(standard.DCM.ImagingMeasurements, [*_algorithm(report)]))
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
            _text(code_of(name), text)
            for name, text in [*said.items(), (CORRECTION, report.correction)]
            if text
        ),
        _text(code_of(CONCLUSION), report.summary.conclusion),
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
        _text(code_of(concept), value)
        if isinstance(value, str)
        else sr.NumContentItem(
            code_of(concept), value, UNITS[concept.unit], relationship_type=CONTAINS
        )
        for concept, value, _ in report.assessment
    ]
    in_words = _text(standard.DCM.Comment, report.assessment_line or "")
    observer = sr.ObserverContext(standard.DCM.Person, person)
    return _container(code_of(ASSESSMENT), [*observer, *entries, in_words])


def _algorithm(report: ExamReport) -> sr.AlgorithmIdentification:
    model = report.result.model
    parameters = [f"sha256={model.sha256}", f"seed={report.result.seed}"]
    if model.threshold is not None:
        parameters.append(f"threshold={model.threshold}")
    return sr.AlgorithmIdentification(model.name, model.version, parameters)


def _container(name: Code, items: list[sr.ContentItem]) -> sr.ContentItem:
    container = sr.ContainerContentItem(
        name, is_content_continuous=False, relationship_type=CONTAINS
    )
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _image(source: Dataset) -> sr.ContentItem:
    return sr.ImageContentItem(
        standard.DCM.SourceImage,
        source.SOPClassUID,
        source.SOPInstanceUID,
        relationship_type=CONTAINS,
    )


def _text(name: Code, text: str) -> sr.ContentItem:
    return sr.TextContentItem(name, text, CONTAINS)
