"""Reads an exam's patient from its DICOM files, joins it with what was typed, and compares both."""

import json
import re
import unicodedata
from collections.abc import Collection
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
_STORED_ID = re.compile(rb'"(?:patient_id|PatientID)":("(?:[^"\\]|\\.)*")')
_PLAIN = str.maketrans(
    {"'": "", "’": "", "ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"}
)
"""Unicode doesn't take these letters apart into a plain one and an accent."""


def stated_in(study: Study | None) -> Patient:
    attributes = study.attributes if study else {}
    texts = {name: attributes.get(keyword, "").strip() for name, keyword in KEYWORDS.items()}
    birth_date = None
    with suppress(ValueError):  # Devices write such things as 00000000 for a date that is unknown.
        birth_date = parse_birth_date(texts.pop("birth_date"))
    known = {name: text for name, text in texts.items() if text.strip("^= ")}
    return Patient(birth_date=birth_date, **known)


def reconcile(typed: Patient, study: Study | None, cleared: Collection[str] = ()) -> Patient:
    """Return the files' fields, and the typed ones where those are silent. They must agree."""
    given, stated = typed.patient_fields, stated_in(study).patient_fields
    if differing := [
        f"`{name}`"
        for name, value in stated.items()
        if name in cleared or (name in given and not _agree(name, given[name], value))
    ]:
        raise InputError(
            f"The DICOM file states another {' and '.join(differing)}. Check that it is this "
            "patient's. If the file is wrong, correct it where it was made, and send it again.",
            code="patient_mismatch",
        )
    return Patient(**given | stated)


def normal_form(value: object) -> str:
    """Choose one of the two ways in which Unicode can write an accent."""
    return unicodedata.normalize("NFC", str(value))


def is_same(stored: object, wanted: object) -> bool:
    """Compare two values of a field exactly. A missing one equals nothing."""
    return stored is not None and normal_form(stored) == normal_form(wanted)


def mentions_patient(damaged: bytes, patient_id: str) -> bool:
    """Tell whether a stored file that can't be parsed still holds this patient id."""
    for quoted in _STORED_ID.findall(damaged):
        with suppress(ValueError):
            if is_same(json.loads(quoted).strip(), patient_id):
                return True
    return False


def words_of(name: str) -> list[str]:
    """Split a name into words, without the case and accents in which typing differs."""
    letters = unicodedata.normalize("NFKD", name).casefold().translate(_PLAIN)
    plain = "".join(sign for sign in letters if not unicodedata.combining(sign))
    return re.findall(r"[^\W_]+", plain)


def known_by(name: str) -> set[str]:
    """Return a name's words. Chinese, Japanese and Korean ones are also typed as one word."""
    joined = ("".join(words_of(group)) for group in name.split("="))
    wide = {word for word in joined if word and unicodedata.east_asian_width(word[0]) == "W"}
    return {*words_of(name), *wide}


def _agree(field: str, typed: object, stated: object) -> bool:
    """Compare two values. A name may have its words in another order, or lack a middle name."""
    if field not in _NAMES:
        return is_same(stated, typed)
    one, other = str(typed), str(stated)
    return known_by(one).issuperset(words_of(other)) or known_by(other).issuperset(words_of(one))
