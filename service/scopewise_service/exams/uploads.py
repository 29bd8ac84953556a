"""Checks a multipart upload, and writes it straight to the place where it will stay.

Starlette's form parser would spool each file through the system's temporary folder, and could check
nothing before the last byte.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from scopewise_media.limits import MAX_STILLS
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError, LimitError, explain
from scopewise_schemas.options import Options, parse_options
from scopewise_schemas.patients import TypedPatient

_MAX_FIELD_BYTES = 64 * 1024
_LONGEST_ID = 64
_MALFORMED = "The body is not whole, well-formed multipart/form-data."


def _patient_last(schema: dict[str, Any]) -> None:
    """Keep the released fields first, since a generated client takes them by position."""
    fields = schema["properties"]
    schema["properties"] = {
        name: fields[name] for name in sorted(fields, key=TypedPatient.model_fields.__contains__)
    }


class UploadForm(TypedPatient):
    """Holds the fields of a multipart upload. Text fields that come first are checked first."""

    # `FormFields` refuses an unknown field, and the released schema does not say so.
    model_config = ConfigDict(extra="ignore", json_schema_extra=_patient_last)

    task: Task
    file: list[Annotated[Path, WithJsonSchema({"type": "string", "format": "binary"})]] = Field(
        default_factory=list
    )
    """Send one video or its parts, or several stills."""
    model: str = ""
    """This is a name from `/v1/models`. The default is the task's starter."""
    options: Annotated[
        Options,
        BeforeValidator(parse_options),
        WithJsonSchema({"type": "string"}),
        Field(
            default="{}",
            validate_default=True,
            description=f"This is a JSON object with any of: {', '.join(Options.model_fields)}.",
        ),
    ]
    upload: list[str] = Field(default_factory=list)
    """In place of `file`, name finished uploads of `/v1/uploads`, by their id or `Location`."""

    @model_validator(mode="before")
    @classmethod
    def _name_the_tasks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "task" not in fields:
            raise InputError(f"The form has no `task`. The tasks are {', '.join(Task)}.")
        if (task := fields["task"]) not in list(Task):
            raise InputError(f"Unknown task {task[:40]!r}. The tasks are {', '.join(Task)}.")
        if fields.get("file") and fields.get("upload"):
            raise InputError("The form has both `file` and `upload`. Send all files in one way.")
        return fields


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(
            f"The upload is too large: this server's limit is {limit:,} bytes. "
            "Split the recording, or compress it."
        )


async def chunks_of(request: Request, idle_s: float) -> AsyncIterator[bytes]:
    """Yield a body as it comes, and give up on one that stalls."""
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout(idle_s):
                chunk = await anext(chunks, b"")
        except TimeoutError:
            raise HTTPException(408, f"The upload stalled for {idle_s:g} s.") from None
        if not chunk:
            return
        yield chunk


class MultipartBody:
    """Feeds a body to the parser, up to a size, and notes whether it came whole."""

    def __init__(
        self, boundary: bytes, max_bytes: int, malformed: Callable[[], Exception], **callbacks: Any
    ) -> None:
        self._max_bytes, self._malformed = max_bytes, malformed
        self._size, self._ended = 0, False
        handlers: Any = callbacks | {"on_end": self._end}
        try:
            self._parser = MultipartParser(boundary, handlers)
        except FormParserError:
            raise malformed() from None

    def write(self, chunk: bytes) -> None:
        """Take the next piece of the body. This blocks on the disk."""
        self._size += len(chunk)
        check_size(self._size, self._max_bytes)
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise self._malformed() from None

    def check_whole(self) -> None:
        if not self._ended:
            raise self._malformed()

    def _end(self) -> None:
        self._ended = True


class FormFields:
    """Collects a form's fields, and refuses one that is unknown, doubled or past a limit."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.files: list[Path] = []
        self.uploads: list[str] = []

    def expect(self, name: str) -> None:
        if name in ("file", "upload"):
            if len(self.files) + len(self.uploads) == MAX_STILLS:
                raise LimitError(f"There are too many files: the limit is {MAX_STILLS} stills.")
        elif name in self.texts:
            raise InputError(f"The field `{name}` is given twice.")
        elif name not in UploadForm.model_fields:
            known = ", ".join(f"`{name}`" for name in UploadForm.model_fields)
            raise InputError(f"The form has an unknown field. Its fields are {known}.")

    def add(self, name: str, text: str) -> None:
        if name != "upload":
            self.texts[name] = text
        elif upload_id := text.strip().rpartition("/")[2][:_LONGEST_ID]:
            self.uploads.append(upload_id)

    def form(self) -> UploadForm:
        """Validate the fields that have come so far."""
        fields = {**self.texts, "file": self.files, "upload": self.uploads}
        try:
            return UploadForm.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"The form is not valid: {explain(error)}") from None


def parse_urlencoded(body: bytes) -> FormFields:
    """Parse a form that has no files, which HTTP libraries don't send as multipart."""
    try:
        pairs = parse_qsl(body.decode(), errors="strict", max_num_fields=2 * MAX_STILLS)
    except ValueError:
        raise InputError("The form is not UTF-8, or has too many fields.") from None
    fields = FormFields()
    for name, text in pairs:
        fields.expect(name)
        fields.add(name, text)
    return fields


class UploadParser(FormFields):
    """Parses a body as it comes. Files are named by position, and their names are never read."""

    def __init__(self, folder: Path, boundary: bytes, max_bytes: int) -> None:
        super().__init__()
        self._folder = folder
        self._header_name, self._header_value = bytearray(), bytearray()
        self._part_name = ""
        self._text = bytearray()
        self._file: BinaryIO | None = None
        body = MultipartBody(
            boundary,
            max_bytes,
            partial(InputError, _MALFORMED),
            on_header_field=lambda data, a, b: self._header_name.extend(data[a:b]),
            on_header_value=lambda data, a, b: self._header_value.extend(data[a:b]),
            on_header_end=self._end_header,
            on_headers_finished=self._begin_content,
            on_part_data=lambda data, a, b: self._add_content(data[a:b]),
            on_part_end=self._end_part,
        )
        self.write, self.check_whole = body.write, body.check_whole

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, parameters = parse_options_header(bytes(self._header_value))
            self._part_name = parameters.get(b"name", b"").decode(errors="replace")
        self._header_name.clear()
        self._header_value.clear()

    def _begin_content(self) -> None:
        self.expect(self._part_name)
        if self._part_name == "file":
            self.files.append(self._folder / f"{len(self.files):06d}")
            self._file = self.files[-1].open("wb")

    def _add_content(self, content: bytes) -> None:
        if self._file:
            self._file.write(content)
            return
        self._text += content
        if len(self._text) > _MAX_FIELD_BYTES:
            raise LimitError(
                f"The field `{self._part_name}` is longer than {_MAX_FIELD_BYTES:,} bytes."
            )

    def _end_part(self) -> None:
        if self._file:
            self.close()
        else:
            # Any other field's own check refuses a garbled value, and lists the right ones.
            errors = "strict" if self._part_name in TypedPatient.model_fields else "replace"
            try:
                self.add(self._part_name, self._text.decode(errors=errors))
            except UnicodeDecodeError:
                raise InputError(f"The field `{self._part_name}` is not UTF-8.") from None
        self._part_name = ""
        self._text.clear()
