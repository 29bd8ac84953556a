"""Reads an exam's patient from its DICOM files, and joins it with what was typed."""

import re
import unicodedata
from contextlib import suppress

from scopewise_schemas.errors import InputError
from scopewise_schemas.patients import Patient, parse_birth_date
from scopewise_service.exams.records import Study

KEYWORDS = {
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "birth_date": "PatientBirthDate",
    "accession": "AccessionNumber",
    "operator": "OperatorsName",
}
_NAMES = ("patient_name", "operator")


def stated_in(study: Study | None) -> Patient:
    attributes = study.attributes if study else {}
    texts = {name: attributes.get(keyword, "").strip() for name, keyword in KEYWORDS.items()}
    birth_date = None
    with suppress(ValueError):  # Devices write such things as 00000000 for a date that is unknown.
        birth_date = parse_birth_date(texts.pop("birth_date"))
    known = {name: text for name, text in texts.items() if text.strip("^= ")}
    return Patient(birth_date=birth_date, **known)


def reconcile(typed: Patient, study: Study | None) -> Patient:
    """Return the files' fields, and the typed ones where those are silent. They must agree."""
    given, stated = typed.patient_fields, stated_in(study).patient_fields
    if differing := [
        f"`{name}`"
        for name, value in given.items()
        if name in stated and not _agree(name, value, stated[name])
    ]:
        raise InputError(
            f"The DICOM file states another {' and '.join(differing)}. Check that it is this "
            "patient's. If the file is wrong, correct it where it was made, and send it again.",
            code="patient_mismatch",
        )
    return Patient(**given | stated)


def words_of(name: str) -> set[str]:
    """Split a name into words, without the case and accents in which typing differs."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    plain = "".join(sign for sign in letters if not unicodedata.combining(sign))
    return set(re.findall(r"[^\W_]+", re.sub("['’]", "", plain)))


def _agree(field: str, typed: object, stated: object) -> bool:
    """Compare two values. A name may have its words in another order, or lack a middle name."""
    if field not in _NAMES:
        return typed == stated
    one, other = words_of(str(typed)), words_of(str(stated))
    return one <= other or other <= one
