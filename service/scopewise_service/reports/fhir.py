"""Writes a FHIR R4 transaction: a DiagnosticReport, its Observations and the model's Device."""

import json
from typing import Any
from uuid import UUID

from scopewise_service.reports import DISCLAIMER, ExamReport
from scopewise_service.tasks.base import (
    ANALYSES,
    CONCLUSION,
    LATERALITY,
    LOCAL_SCHEME,
    CodedFinding,
    Concept,
)

Json = dict[str, Any]

_SYSTEMS = {"local": LOCAL_SCHEME.urn, "SCT": "http://snomed.info/sct"}
_URI = "urn:ietf:rfc:3986"
_MACHINE_MADE = {
    "system": "http://terminology.hl7.org/CodeSystem/v3-ObservationValue",
    "code": "AIAST",
    "display": "Artificial Intelligence asserted",
}


def render_fhir(report: ExamReport) -> bytes:
    conclusion = CodedFinding("Conclusion", {CONCLUSION: report.summary.conclusion})
    observations = {
        report.id_of(finding.label): _observation(report, finding)
        for finding in (conclusion, *report.summary.findings)
    }
    resources = {
        report.id_of("report"): _diagnostic_report(report, list(observations)),
        **observations,
        report.model_id: _device(report),
    }
    bundle = {
        "resourceType": "Bundle",
        "type": "transaction",
        "entry": [_entry(uuid, resource) for uuid, resource in resources.items()],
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


def _diagnostic_report(report: ExamReport, observations: list[UUID]) -> Json:
    result = report.result
    lines = [
        report.summary.conclusion,
        *(f"Not assessed: {gap}" for gap in report.summary.gaps),
        *(f"Warning: {warning.message}" for warning in result.warnings),
        f"Model: {result.model.name} {result.model.version}. Exam: {report.exam_id}.",
        DISCLAIMER,
    ]
    resource = _event("DiagnosticReport", report, ANALYSES[result.task]) | {
        "result": [{"reference": uuid.urn} for uuid in observations],
        "conclusion": "\n".join(lines),
    }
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
    if report.result.warnings:
        resource["note"] = [{"text": warning.message} for warning in report.result.warnings]
    return resource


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
        "status": "preliminary",
        "code": _coded(concept),
        "issued": report.created_at.isoformat(timespec="seconds"),
    } | ({"subject": {"reference": f"Patient/{report.patient}"}} if report.patient else {})


def _coded(concept: Concept) -> Json:
    """Code a concept without `display`, which would have to be the code system's own term."""
    coding = {"system": _SYSTEMS[concept.scheme], "code": concept.code}
    return {"coding": [coding], "text": concept.meaning}


def _value(concept: Concept, value: float | str) -> Json:
    if isinstance(value, str):
        return {"valueString": value}
    quantity = {"value": value, "system": "http://unitsofmeasure.org", "code": concept.unit}
    return {"valueQuantity": quantity | ({} if concept.unit == "1" else {"unit": concept.unit})}
