"""Reads a report back as the text that it holds."""

import html
import io
import json
import re

from pydicom import dcmread
from pypdfium2 import PdfDocument

FORMATS = ("html", "csv", "fhir", "dicom")


def pages_of(pdf):
    return [" ".join(page.get_textpage().get_text_range().split()) for page in PdfDocument(pdf)]


def text_of(form, content):
    if form == "pdf":
        return " ".join(pages_of(content))
    if form == "dicom":
        elements = dcmread(io.BytesIO(content)).iterall()
        return "\n".join(str(element.value) for element in elements if element.VR != "SQ")
    if form == "fhir":
        return json.dumps(json.loads(content), ensure_ascii=False)
    text = content.decode("utf-8-sig")
    return html.unescape(re.sub(r"(\s*<[^>]*>\s*)+", " ", text)) if form == "html" else text
