"""Lists the formats of an exam's report."""

from enum import StrEnum


class ReportFormat(StrEnum):
    HTML = "html"
    CSV = "csv"
    FHIR = "fhir"
    DICOM = "dicom"
    MP4 = "mp4"
    PDF = "pdf"

    @property
    def media_type(self) -> str:
        kinds = {
            "fhir": "application/fhir+json",
            "dicom": "application/dicom",
            "mp4": "video/mp4",
            "pdf": "application/pdf",
        }
        return kinds.get(self, f"text/{self}")

    @property
    def suffix(self) -> str:
        return {"fhir": ".json", "dicom": ".dcm"}.get(self, f".{self}")
