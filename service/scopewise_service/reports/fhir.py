"""Writes a FHIR R4 transaction: a DiagnosticReport, its Observations and the model's Device."""

import json
from typing import Any
from uuid import UUID

from scopewise_schemas.reviews import ReviewSummary, Verdict
from scopewise_service.reports import ExamReport
from scopewise_service.tasks.base import (
    ANALYSES,
    ASSESSMENT,
    CONCLUSION,
    CORRECTION,
    LATERALITY,
    LOCAL_SCHEME,
    REVIEWER,
    VERDICT,
    CodedFinding,
    Concept,
)

Json = dict[str, Any]

_SYSTEMS = {"local": LOCAL_SCHEME.urn, "SCT": "http://snomed.info/sct"}
_URI = "urn:ietf:rfc:3986"
_IDENTIFIER_TYPES = "http://terminology.hl7.org/CodeSystem/v2-0203"
_MACHINE_MADE = {
    "system": "http://terminology.hl7.org/CodeSystem/v3-ObservationValue",
    "code": "AIAST",
    "display": "Artificial Intelligence asserted",
}
_REPORT_STATUS = {
    Verdict.ACCEPTED: "final",
    Verdict.CORRECTED: "corrected",
    Verdict.REJECTED: "entered-in-error",
}
_ANSWER_STATUS = _REPORT_STATUS | {Verdict.CORRECTED: "preliminary"}
"""A correction stands beside the model's own findings, which nobody has then confirmed."""


def render_fhir(report: ExamReport) -> bytes:
    conclusion = CodedFinding("Conclusion", {CONCLUSION: report.summary.conclusion})
    observations = {
        finding.label: _observation(report, finding)
        for finding in (conclusion, *report.summary.findings)
    }
    if report.review:
        observations["Review"] = _review(report, report.review)
    if report.damaged_reviews or any(review.assessment for review in report.reviews):
        observations["Assessment"] = _assessment(report)
    links = [report.revised_id_of(part, report.version) for part in observations]
    resources = {"report": _diagnostic_report(report, links), **observations}
    entries = [_versioned_entry(report, part, resource) for part, resource in resources.items()]
    bundle = {
        "resourceType": "Bundle",
        "type": "transaction",
        "entry": [*entries, _entry(report.model_id, _device(report))],
    }
    return json.dumps(bundle, ensure_ascii=False, indent=1).encode()


def _entry(uuid: UUID, resource: Json) -> Json:
    """Wrap a resource in a conditional create, so that sending it twice doubles nothing."""
    return {
        "fullUrl": uuid.urn,
        "resource": resource | {"identifier": [{"system": _URI, "value": uuid.urn}]},
        "request": {
            "method": "POST",
            "url": resource["resourceType"],
            "ifNoneExist": f"identifier={_URI}|{uuid.urn}",
        },
    }


def _versioned_entry(report: ExamReport, part: str, resource: Json) -> Json:
    """Make a reviewed or corrected resource a conditional update, which replaces earlier ones."""
    first, latest = report.id_of(part), report.revised_id_of(part, report.version)
    entry = _entry(latest, resource)
    if latest != first:
        version = str(report.version + report.subject.revision)
        entry["resource"]["identifier"].append({"system": _URI, "value": first.urn})
        entry["resource"]["meta"] = resource.get("meta", {}) | {"versionId": version}
        address = f"{resource['resourceType']}?identifier={_URI}|{first.urn}"
        entry["request"] = {"method": "PUT", "url": address}
    return entry


def _diagnostic_report(report: ExamReport, observations: list[UUID]) -> Json:
    result = report.result
    lines = [
        *report.review_lines,
        *filter(None, [report.assessment_line]),
        report.summary.conclusion,
        *(f"Not assessed: {gap}" for gap in report.summary.gaps),
        *(f"Warning: {warning.message}" for warning in report.summary.warnings),
        f"Model: {result.model.name} {result.model.version}. Exam: {report.exam_id}.",
        *(f"{label}: {text}" for label, text in report.patient_entries),
        report.disclaimer,
    ]
    resource = _event("DiagnosticReport", report, ANALYSES[result.task]) | {
        "result": [{"reference": uuid.urn} for uuid in observations],
        "conclusion": "\n".join(lines),
    }
    if review := report.review:
        resource["status"] = _REPORT_STATUS[review.verdict]
        resource["resultsInterpreter"] = [{"display": review.reviewer or "An unnamed reviewer"}]
    if accession := report.subject.accession:
        order = _identifier("ACSN", accession)
        resource["basedOn"] = [{"type": "ServiceRequest", "identifier": order}]
    if operator := report.subject.operator:
        resource["performer"] = [{"display": operator}]
    if report.study and (uid := report.study.attributes.get("StudyInstanceUID")):
        identifier = {"system": "urn:dicom:uid", "value": f"urn:oid:{uid}"}
        resource["imagingStudy"] = [{"type": "ImagingStudy", "identifier": identifier}]
    return resource


def _observation(report: ExamReport, finding: CodedFinding) -> Json:
    (concept, value), *details = finding.values.items()
    components = [{"code": _coded(name), **_value(name, detail)} for name, detail in details]
    if finding.side:
        side = {"code": _coded(LATERALITY), "valueCodeableConcept": _coded(finding.side)}
        components.append(side)
    resource = _event("Observation", report, concept) | _value(concept, value)
    resource["device"] = {"reference": report.model_id.urn, "display": report.result.model.name}
    if finding.site:
        resource["bodySite"] = _coded(finding.site)
    if components:
        resource["component"] = components
    # An Observation may be shown without its report.
    notes = [warning.message for warning in report.summary.warnings]
    if notes := notes + ([report.review.statement] if report.review else []):
        resource["note"] = [{"text": note} for note in notes]
    return resource


def _review(report: ExamReport, review: ReviewSummary) -> Json:
    resource = _event("Observation", report, VERDICT) | _value(VERDICT, review.verdict)
    del resource["meta"]  # A person says this, and no machine.
    details = {REVIEWER: review.reviewer, CORRECTION: report.correction}
    if components := [
        {"code": _coded(name), **_value(name, text)} for name, text in details.items() if text
    ]:
        resource["component"] = components
    return resource | {"status": "final", "note": [{"text": review.statement}]}


def _assessment(report: ExamReport) -> Json:
    """Build the clinician's own entries, which stand whatever the verdict on the model is."""
    assert report.review
    resource = _event("Observation", report, ASSESSMENT)
    del resource["meta"]  # A person says this, and no machine.
    if not report.assessment:
        # A receiver would keep the entries of an earlier review, unless they are withdrawn.
        return resource | {"status": "entered-in-error"}
    return resource | {
        "status": "final",
        "performer": [{"display": report.review.reviewer or "An unnamed reviewer"}],
        "component": [
            {"code": _coded(entry.concept), **_value(entry.concept, entry.value)}
            for entry in report.assessment
        ],
        "note": [{"text": report.assessment_line}],
    }


def _device(report: ExamReport) -> Json:
    model = report.result.model
    return {
        "resourceType": "Device",
        "deviceName": [{"name": model.name, "type": "model-name"}],
        "type": {"text": "Machine-learning model, served by scopewise"},
        "version": [
            {"value": model.version},
            {"type": {"text": "SHA-256 of the manifest"}, "value": model.sha256},
        ],
        "note": [
            {"text": f"Trained on: {model.trained_on}"},
            {"text": f"Intended use: {model.intended_use}"},
        ],
    }


def _event(kind: str, report: ExamReport, concept: Concept) -> Json:
    """Build the shared fields. There is no `effective`: an upload doesn't say when it was made."""
    return {
        "resourceType": kind,
        "meta": {"security": [_MACHINE_MADE]},
        "status": _ANSWER_STATUS[report.review.verdict] if report.review else "preliminary",
        "code": _coded(concept),
        "issued": report.issued_at.isoformat(timespec="seconds"),
    } | ({"subject": subject} if (subject := _subject(report)) else {})


def _subject(report: ExamReport) -> Json:
    """Give the exam's own patient beside the caller's, so that a receiver can compare them."""
    subject: Json = {"reference": f"Patient/{report.patient}"} if report.patient else {}
    if patient_id := report.subject.patient_id:
        subject |= {"type": "Patient", "identifier": _identifier("MR", patient_id)}
        if report.study and (issuer := report.study.attributes.get("IssuerOfPatientID")):
            subject["identifier"]["assigner"] = {"display": issuer}
    if name := report.subject.patient_name:
        subject["display"] = name
    return subject


def _identifier(kind: str, value: str) -> Json:
    return {"type": {"coding": [{"system": _IDENTIFIER_TYPES, "code": kind}]}, "value": value}


def _coded(concept: Concept) -> Json:
    """Code a concept without `display`, which would have to be the code system's own term."""
    coding = {"system": _SYSTEMS[concept.scheme], "code": concept.code}
    return {"coding": [coding], "text": concept.meaning}


def _value(concept: Concept, value: float | str) -> Json:
    if isinstance(value, str):
        return {"valueString": value}
    quantity = {"value": value, "system": "http://unitsofmeasure.org", "code": concept.unit}
    return {"valueQuantity": quantity | ({} if concept.unit == "1" else {"unit": concept.unit})}
