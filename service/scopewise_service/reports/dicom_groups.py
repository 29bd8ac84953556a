"""Encodes the findings of a DICOM report, each as a TID 1501 measurement group.

An operation has thousands, and highdicom takes 14 ms for each. So it builds only what the groups
share, once, and that is joined with each value as bytes, in explicit little endian.
"""

import struct
from collections.abc import Iterable
from functools import cache

from highdicom import sr
from pydicom import DataElement, Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.valuerep import DS

from scopewise_service.reports.dicom_study import UTF_8
from scopewise_service.tasks.base import CodedFinding, Concept

DESIGNATORS = {"local": "99SCOPEWISE", "SCT": "SCT"}
UNITS = {"1": standard.UCUM.NoUnits, "s": standard.UCUM.Second}
CONTAINS = sr.RelationshipTypeValues.CONTAINS

_ITEM = b"\xfe\xff\x00\xe0"
_VALUES = ("TextValue", "UID", "MeasuredValueSequence", "ContentSequence")
"""Each of these is the last element of its content item."""


def code_of(concept: Concept) -> Code:
    return Code(concept.code, DESIGNATORS[concept.scheme], concept.meaning)


def encode(elements: Iterable[DataElement]) -> bytes:
    file = DicomBytesIO()
    file.is_little_endian, file.is_implicit_VR = True, False
    for element in elements:
        write_data_element(file, element, UTF_8)
    return file.getvalue()


def encode_sequence(items: Iterable[bytes], keyword: str = "ContentSequence") -> bytes:
    value, tag = b"".join(_ITEM + struct.pack("<I", len(one)) + one for one in items), Tag(keyword)
    return struct.pack("<HH2s2xI", tag.group, tag.element, b"SQ", len(value)) + value


def encode_group(finding: CodedFinding, tracking_uid: str) -> bytes:
    """Encode a group, whose numbers come before its texts."""
    group, label, uid, sites = _shared(finding.site, finding.side)
    values = finding.values.items()
    items = [
        label + encode([DataElement("TextValue", "UT", finding.label)]),
        uid + encode([DataElement("UID", "UI", tracking_uid)]),
        *sites,
        *(_number(concept, value) for concept, value in values if not isinstance(value, str)),
        *(_text(concept, value) for concept, value in values if isinstance(value, str)),
    ]
    return group + encode_sequence(items)


def _number(concept: Concept, value: float) -> bytes:
    head, unit = _number_head(concept)
    exact = [DataElement("FloatingPointValue", "FD", value)] if isinstance(value, float) else []
    measured = encode([*exact, DataElement("NumericValue", "DS", DS(value, auto_format=True))])
    return head + encode_sequence([unit + measured], "MeasuredValueSequence")


def _text(concept: Concept, text: str) -> bytes:
    return _text_head(concept) + encode([DataElement("TextValue", "UT", text)])


@cache
def _shared(site: Concept | None, side: Concept | None) -> tuple[bytes, bytes, bytes, list[bytes]]:
    sites = [sr.FindingSite(code_of(site), code_of(side) if side else None)] if site else None
    tracking = sr.TrackingIdentifier("2.25.1", "label")
    (group,) = sr.MeasurementsAndQualitativeEvaluations(tracking, finding_sites=sites)
    label, uid, *rest = group.ContentSequence
    return _head(group), _head(label), _head(uid), list(map(encode, rest))


@cache
def _number_head(concept: Concept) -> tuple[bytes, bytes]:
    item = sr.NumContentItem(code_of(concept), 0, UNITS[concept.unit], relationship_type=CONTAINS)
    return _head(item), encode([item.MeasuredValueSequence[0]["MeasurementUnitsCodeSequence"]])


@cache
def _text_head(concept: Concept) -> bytes:
    return _head(sr.TextContentItem(code_of(concept), "text", CONTAINS))


def _head(item: Dataset) -> bytes:
    """Encode all of a content item that comes before its value."""
    return encode(element for element in item if element.keyword not in _VALUES)
