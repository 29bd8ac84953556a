"""Which module writes which format."""

from collections.abc import Callable
from importlib import import_module

from scopewise_schemas.reports import ReportFormat
from scopewise_service.reports.report import Report

_MODULES = {
    ReportFormat.HTML: "page",
    ReportFormat.CSV: "sheet",
    ReportFormat.FHIR: "fhir",
    ReportFormat.DICOM: "dicom",
}


def render(report: Report, form: ReportFormat) -> bytes:
    """A format's module is imported on first use, since highdicom takes a second to load."""
    write: Callable[[Report], bytes] = import_module(f"{__package__}.{_MODULES[form]}").render
    return write(report)
