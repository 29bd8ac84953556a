"""Reads whom and what a DICOM file shows, and checks that several files make one exam."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

from scopewise_schemas.errors import InputError

_VIEW_CODES = {
    "CC": ("399162004", "R-10242"),
    "FB": ("399196006", "R-10244"),
    "ISO": ("441555000", "R-40AAA"),
    "LM": ("399352003", "R-10228"),
    "LMO": ("399099002", "R-10230"),
    "ML": ("399260004", "R-10224"),
    "MLO": ("399368009", "R-10226"),
    "SIO": ("399188001", "R-102D0"),
    "XCCL": ("399192008", "R-1024A"),
    "XCCM": ("399101009", "R-1024B"),
}
"""These are a mammogram's views (PS3.16, CID 4014), with their present and older SNOMED codes."""
_VIEW_POSITION = re.compile(rf"[LR]??[ _-]?({'|'.join(_VIEW_CODES)})")
"""Some units put the side before the view, as in RMLO."""

_TWO_PATIENTS = "are of different patients: their {} differ. Send each patient's files apart."
_CONFLICTS = {
    "patient_id": _TWO_PATIENTS.format("patient IDs"),
    "issuer": _TWO_PATIENTS.format("issuers of the patient ID"),
    "name": _TWO_PATIENTS.format("patient names"),
    "birth_date": _TWO_PATIENTS.format("birth dates"),
    "study": "are of different studies: their study UIDs differ. Send each study's files apart.",
    "view": "show different views of the breast. Send the same view of each, such as both CC.",
}


@dataclass(frozen=True, repr=False)
class Identity:
    """Holds what the files of one exam must agree on. What a file does not state is empty.

    It names the patient, so it has no `repr` that could reach a log.
    """

    patient_id: str = ""
    issuer: str = ""
    name: str = ""
    birth_date: str = ""
    study: str = ""
    view: str = ""


def read_identity(header: Dataset) -> Identity:
    # Devices differ in case, in trailing separators, and in whether they add other scripts.
    alphabetic_name = _text(header, "PatientName").lstrip("=").partition("=")[0]
    return Identity(
        patient_id=_text(header, "PatientID"),
        issuer=_text(header, "IssuerOfPatientID"),
        name=" ".join(alphabetic_name.casefold().replace("^", " ").split()),
        birth_date=_text(header, "PatientBirthDate"),
        study=_text(header, "StudyInstanceUID"),
        view=_view(header),
    )


def check_one_exam(identities: Sequence[Identity]) -> None:
    """Refuse files that contradict each other. The message quotes none of their values."""
    for field, conflict in _CONFLICTS.items():
        first_with: dict[str, int] = {}
        for number, identity in enumerate(identities, 1):
            if value := getattr(identity, field):
                first_with.setdefault(value, number)
        if len(first_with) > 1:
            first, second, *_ = first_with.values()
            raise InputError(f"Files {first} and {second} {conflict}")


def _view(header: Dataset) -> str:
    coded = {_text(code, "CodeValue") for code in header.get("ViewCodeSequence") or []}
    for view, codes in _VIEW_CODES.items():
        if coded.intersection(codes):
            return view
    position = _VIEW_POSITION.fullmatch(_text(header, "ViewPosition").upper())
    return position[1] if position else ""


def _text(holder: Dataset, keyword: str) -> str:
    return str(holder.get(keyword) or "").strip()
