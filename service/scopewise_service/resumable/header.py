"""Reads whom a DICOM file is of, when only its beginning has come."""

from pathlib import Path

from pydicom import uid
from pydicom.filereader import read_file_meta_info, read_partial
from pydicom.tag import Tag

from scopewise_service.exams.patients import stated_in
from scopewise_service.exams.records import read_study

_PATIENT_ID = Tag("PatientID")


def read_patient_id(head: Path) -> str:
    """Return the id, or nothing. The file may end anywhere after it, even inside its header."""
    if patient_id := stated_in(read_study([head])).patient_id:
        return patient_id
    with head.open("rb") as file:
        try:
            # pydicom would inflate a deflated file whole, to a size that can't be known.
            syntax = read_file_meta_info(head).get("TransferSyntaxUID")
            if syntax == uid.DeflatedExplicitVRLittleEndian:
                return ""
            header = read_partial(file, stop_when=lambda tag, vr, length: tag > _PATIENT_ID)
            return str(header.get("PatientID") or "").strip()
        except MemoryError:
            raise
        except Exception:  # pydicom raises many types.
            return ""
