"""Defines `Client`, for a server's models, exams, reports and streams."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal, Self, overload
from urllib.parse import quote

from scopewise.client.live import LiveStream
from scopewise.client.servers import TIMEOUT, VIDEO_TIMEOUT, Servers, Transport, path_of
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Exam, ExamPage, ModelList, Rerun
from scopewise_schemas.options import Options
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import (
    ColonoscopyResult,
    ColposcopyResult,
    MammographyResult,
    Model,
    Result,
    SurgeryResult,
)
from scopewise_schemas.streams import StreamQuery

DEFAULT_SERVER = "http://127.0.0.1:8000"

_POLL_S = 0.2

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""An upload is a video or its parts, or one or more stills."""


class Client:
    """Calls one or more servers. Wherever it takes an exam, it also takes an exam's id."""

    def __init__(
        self,
        server: str | Sequence[str] = DEFAULT_SERVER,
        *,
        api_key: str | None = None,
        patience_s: float = 300,
    ) -> None:
        """`patience_s` is how long it keeps trying through an outage or a full queue."""
        self._servers = Servers(server, api_key or os.environ.get("SCOPEWISE_API_KEY"))
        self._patience_s = patience_s
        self._http = Transport(self._servers, patience_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def models(self) -> list[Model]:
        return self._http.ask(ModelList, "GET", "/v1/models").models

    # fmt: off
    @overload
    def analyze(self, task: Literal[Task.COLPOSCOPY, "colposcopy"], files: Files,
                model: str | None = ..., options: Options | None = ...) -> ColposcopyResult: ...
    @overload
    def analyze(self, task: Literal[Task.COLONOSCOPY, "colonoscopy"], files: Files,
                model: str | None = ..., options: Options | None = ...) -> ColonoscopyResult: ...
    @overload
    def analyze(self, task: Literal[Task.SURGERY, "surgery"], files: Files,
                model: str | None = ..., options: Options | None = ...) -> SurgeryResult: ...
    @overload
    def analyze(self, task: Literal[Task.MAMMOGRAPHY, "mammography"], files: Files,
                model: str | None = ..., options: Options | None = ...) -> MammographyResult: ...
    @overload
    def analyze(self, task: str, files: Files,
                model: str | None = ..., options: Options | None = ...) -> Result: ...
    # fmt: on

    def analyze(
        self, task: str, files: Files, model: str | None = None, options: Options | None = None
    ) -> Result:
        """Upload a recording and wait for its result. A failed exam raises its error."""
        exam = self.wait(self.submit(task, files, model, options))
        if exam.result is None:
            raise InputError(exam.error)
        return exam.result

    def submit(
        self, task: str, files: Files, model: str | None = None, options: Options | None = None
    ) -> Exam:
        """Upload a recording. The files' names are not sent."""
        paths = map(Path, [files] if isinstance(files, str | os.PathLike) else files)
        chosen = (options or Options()).model_dump_json(exclude_unset=True)
        form = {"task": str(task), "model": model or "", "options": chosen}
        with ExitStack() as stack:
            try:
                parts = [("file", ("file", stack.enter_context(path.open("rb")))) for path in paths]
            except OSError as error:
                raise InputError(f"A file can't be read: {error.strerror}.") from None
            if not parts:
                raise InputError("There is no file. Send one video, or one or more stills.")
            return self._http.ask(
                Exam, "POST", "/v1/exams", data=form, files=parts, headers=_once()
            )

    def rerun(
        self, exam: Exam | str, model: str | None = None, options: Options | None = None
    ) -> Exam:
        """Start a new exam of the same recording. What is not given stays as it was."""
        body = Rerun(model=model, options=options).model_dump(mode="json", exclude_unset=True)
        return self._http.ask(Exam, "POST", f"{_path(exam)}/reruns", json=body, headers=_once())

    def exam(self, exam: Exam | str) -> Exam:
        return self._http.ask(Exam, "GET", _path(exam))

    def exams(self, page_size: int = 50) -> Iterator[Exam]:
        """Yield the exams, the newest first and without results. Pages are fetched as needed."""
        path: str | None = f"/v1/exams?limit={page_size}"
        while path:
            page = self._http.ask(ExamPage, "GET", path)
            yield from page.exams
            path = page.next and path_of(page.next)

    def wait(
        self,
        exam: Exam | str,
        progress: Callable[[float], None] = lambda _: None,
        timeout_s: float | None = None,
    ) -> Exam:
        """Return the exam once it is done or has failed. After a `TimeoutError` it goes on."""
        started_at = time.monotonic()
        while not (latest := self.exam(exam)).status.ended:
            if timeout_s is not None and time.monotonic() - started_at >= timeout_s:
                raise TimeoutError(f"The exam is still {latest.status} after {timeout_s:g} s.")
            progress(latest.progress)
            time.sleep(_POLL_S)
        return latest

    def report(
        self, exam: Exam | str, form: str = ReportFormat.HTML, *, patient: str | None = None
    ) -> bytes:
        """Download a report. `patient` is the id of the Patient that a FHIR report is about."""
        content = BytesIO()
        self.write_report(exam, form, content, patient=patient)
        return content.getvalue()

    def write_report(
        self, exam: Exam | str, form: str, file: BinaryIO, *, patient: str | None = None
    ) -> None:
        """Download a report over an open file's content, so that a long video needs no memory."""
        query = {"format": str(form)} | ({"patient": patient} if patient else {})
        timeout = VIDEO_TIMEOUT if form == ReportFormat.MP4 else TIMEOUT
        self._http.download(file, "GET", f"{_path(exam)}/report", params=query, timeout=timeout)

    def picture(self, url: str) -> bytes:
        """Download the PNG file at the `url` of one of a result's `images`."""
        return self._http.request("GET", path_of(url))

    def delete(self, exam: Exam | str) -> None:
        """Cancel an exam or a stream, and erase it."""
        self._http.request("DELETE", _path(exam))

    def address_of(self, path: str) -> str:
        """Return a path's URL for showing, without any password that the server's address has."""
        return self._servers.address_of(path_of(path), with_password=False)

    @contextmanager
    def stream(self, query: StreamQuery) -> Iterator[LiveStream]:
        """Open a live stream. One that is left without `finish` or `end` can be resumed by its
        id."""
        with closing(LiveStream(self._servers, query, self._patience_s, self.exam)) as live:
            yield live


def _path(exam: Exam | str) -> str:
    return f"/v1/exams/{quote(exam if isinstance(exam, str) else exam.id, safe='')}"


def _once() -> dict[str, str]:
    return {"Idempotency-Key": uuid.uuid4().hex}
