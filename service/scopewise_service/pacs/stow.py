"""Reads a STOW-RS request's body, and writes its answer (PS3.18, 10.5)."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from fastapi import HTTPException, Response
from pydicom import DataElement, Dataset, config
from python_multipart.multipart import parse_options_header

from scopewise_schemas.errors import LimitError
from scopewise_service.exams.uploads import MultipartBody
from scopewise_service.pacs.instances import Instance

JSON, XML = "application/dicom+json", "application/dicom+xml"
FILE = "dicom"
MAX_INSTANCES = 10_000
_NAMESPACE = "http://dicom.nema.org/PS3.19/models/NativeDICOM"
_MALFORMED = "The body is not whole, well-formed multipart/related with at least one part."


class Failure(IntEnum):
    """Lists the values of Failure Reason that are used (PS3.18, I.2.2)."""

    OTHER_STUDY = 0x0110
    NO_RULE = 0x0122
    UNREADABLE = 0xC000


class Receipt(NamedTuple):
    instance: Instance | None
    failure: Failure | None


def boundary_of(content_type: str | None) -> bytes:
    media_type, parameters = parse_options_header(content_type)
    is_dicom = parameters.get(b"type", b"application/dicom").lower() == b"application/dicom"
    if not (
        media_type.lower() == b"multipart/related" and is_dicom and parameters.get(b"boundary")
    ):
        raise HTTPException(415, 'Send multipart/related; type="application/dicom"; boundary=….')
    return parameters[b"boundary"]


class StowParser:
    """Writes each part, as it comes, into a folder of its own. Its methods block."""

    def __init__(self, folder: Path, boundary: bytes, max_bytes: int) -> None:
        self._folder = folder
        self._paths: list[Path] = []
        self._file: BinaryIO | None = None
        self._body = MultipartBody(
            boundary,
            max_bytes,
            partial(HTTPException, 400, _MALFORMED),
            on_headers_finished=self._begin_content,
            on_part_data=self._add_content,
            on_part_end=self.close,
        )
        self.write = self._body.write

    def files(self) -> list[Path]:
        self._body.check_whole()
        if not self._paths:
            raise HTTPException(400, _MALFORMED)
        return self._paths

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _begin_content(self) -> None:
        if len(self._paths) == MAX_INSTANCES:
            raise LimitError(f"There are too many instances: the limit is {MAX_INSTANCES:,}.")
        (folder := self._folder / str(len(self._paths))).mkdir()
        self._paths.append(folder / FILE)
        self._file = self._paths[-1].open("wb")

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        assert self._file
        self._file.write(data[start:end])


def answer(receipts: Sequence[Receipt], accept: str) -> Response:
    """Answer 200 if all instances were taken, 409 if none was, and else 202."""
    module = Dataset()
    module.RetrieveURL = ""  # Nothing can be retrieved from here.
    for receipt in receipts:
        sequence = "FailedSOPSequence" if receipt.failure else "ReferencedSOPSequence"
        sequence = sequence if receipt.instance else "OtherFailuresSequence"
        module.setdefault(sequence, []).value.append(_item(receipt))
    failures = sum(receipt.failure is not None for receipt in receipts)
    status = 409 if failures == len(receipts) else 202 if failures else 200
    if "xml" in accept.lower() and "json" not in accept.lower():
        root = _as_xml(module, Element("NativeDicomModel", xmlns=_NAMESPACE))
        return Response(tostring(root, "utf-8", xml_declaration=True), status, media_type=XML)
    return Response(module.to_json(), status, media_type=JSON)


def _item(receipt: Receipt) -> Dataset:
    item = Dataset()
    if instance := receipt.instance:
        # The UIDs stay as they came, valid or not, since the sender looks for them.
        uids = {
            "ReferencedSOPClassUID": instance.sop_class,
            "ReferencedSOPInstanceUID": instance.uid,
        }
        for keyword, value in uids.items():
            item.add(DataElement(keyword, "UI", value, validation_mode=config.IGNORE))
    if receipt.failure:
        item.FailureReason = int(receipt.failure)
    else:
        item.RetrieveURL = ""
    return item


def _as_xml(dataset: Dataset, parent: Element) -> Element:
    """Write the Native DICOM Model (PS3.19, A.1), which pydicom does not."""
    for element in dataset:
        names = {"tag": f"{element.tag:08X}", "vr": str(element.VR), "keyword": element.keyword}
        attribute = SubElement(parent, "DicomAttribute", names)
        if element.VR == "SQ":
            for number, item in enumerate(element.value, 1):
                _as_xml(item, SubElement(attribute, "Item", number=str(number)))
        elif not element.is_empty:
            SubElement(attribute, "Value", number="1").text = str(element.value)
    return parent
