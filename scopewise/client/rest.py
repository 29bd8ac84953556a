"""Defines `Client`, for a server's models, exams, reports and streams."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal, Self, Unpack, overload
from urllib.parse import quote

from scopewise.client.live import LiveStream
from scopewise.client.patients import Filters, PatientFields, filled, to_body
from scopewise.client.servers import (
    JOIN_TIMEOUT,
    TIMEOUT,
    VIDEO_TIMEOUT,
    Servers,
    Transport,
    path_of,
)
from scopewise.client.uploads import RESUMABLE_FROM_BYTES, Uploads
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Exam, ExamPage, ModelList, Rerun
from scopewise_schemas.options import Options
from scopewise_schemas.patients import Erased, PatientErasure, TypedPatient
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import (
    ColonoscopyResult,
    ColposcopyResult,
    MammographyResult,
    Model,
    Result,
    SurgeryResult,
)
from scopewise_schemas.search import ExamSearch
from scopewise_schemas.streams import StreamQuery

DEFAULT_SERVER = "http://127.0.0.1:8000"

_POLL_S = 0.2
_SEARCH = "/v1/exams/search"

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
        self._uploads = Uploads(self._http)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._uploads.abandon()
        self._http.close()

    def models(self) -> list[Model]:
        return self._http.ask(ModelList, "GET", "/v1/models").models

    # fmt: off
    @overload
    def analyze(self, task: Literal[Task.COLPOSCOPY, "colposcopy"], files: Files,
                model: str | None = ..., options: Options | None = ...,
                **patient: Unpack[PatientFields]) -> ColposcopyResult: ...
    @overload
    def analyze(self, task: Literal[Task.COLONOSCOPY, "colonoscopy"], files: Files,
                model: str | None = ..., options: Options | None = ...,
                **patient: Unpack[PatientFields]) -> ColonoscopyResult: ...
    @overload
    def analyze(self, task: Literal[Task.SURGERY, "surgery"], files: Files,
                model: str | None = ..., options: Options | None = ...,
                **patient: Unpack[PatientFields]) -> SurgeryResult: ...
    @overload
    def analyze(self, task: Literal[Task.MAMMOGRAPHY, "mammography"], files: Files,
                model: str | None = ..., options: Options | None = ...,
                **patient: Unpack[PatientFields]) -> MammographyResult: ...
    @overload
    def analyze(self, task: str, files: Files,
                model: str | None = ..., options: Options | None = ...,
                **patient: Unpack[PatientFields]) -> Result: ...
    # fmt: on

    def analyze(
        self,
        task: str,
        files: Files,
        model: str | None = None,
        options: Options | None = None,
        **patient: Unpack[PatientFields],
    ) -> Result:
        """Upload a recording and wait for its result. A failed exam raises its error."""
        exam = self.wait(self.submit(task, files, model, options, **patient))
        if exam.result is None:
            raise InputError(exam.error)
        return exam.result

    def submit(
        self,
        task: str,
        files: Files,
        model: str | None = None,
        options: Options | None = None,
        *,
        progress: Callable[[float], None] = lambda _: None,
        **patient: Unpack[PatientFields],
    ) -> Exam:
        """Upload a recording, without the files' names. A large one resumes after a break."""
        paths = map(Path, [files] if isinstance(files, str | os.PathLike) else files)
        chosen = (options or Options()).model_dump_json(exclude_unset=True)
        form = {"task": str(task), "model": model or "", "options": chosen, **filled(patient)}
        once = _once()

        def create(parts: Sequence[object], timeout: object = TIMEOUT) -> Exam:
            return self._http.ask(
                Exam, "POST", "/v1/exams", data=form, files=parts, headers=once, timeout=timeout
            )

        def create_from(uploads: list[str]) -> Exam:
            return create([("upload", (None, upload)) for upload in uploads], JOIN_TIMEOUT)

        with ExitStack() as stack:
            try:
                opened = [stack.enter_context(path.open("rb")) for path in paths]
            except OSError as error:
                raise InputError(f"A file can't be read: {error.strerror}.") from None
            if not opened:
                raise InputError("There is no file. Send one video, or one or more stills.")
            size = sum(os.fstat(file.fileno()).st_size for file in opened)
            if size < RESUMABLE_FROM_BYTES or not (
                exam := self._uploads.submit(opened, create_from, progress)
            ):
                exam = create([("file", ("file", file)) for file in opened])
        progress(1)
        return exam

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

    def search(self, *, page_size: int = 50, **filters: Unpack[Filters]) -> Iterator[Exam]:
        """Yield the exams that match all filters, as `exams` does."""
        body = to_body(ExamSearch, {**filters, "limit": page_size})
        path: str | None = _SEARCH
        while path:
            page = self._http.ask(ExamPage, "POST", path, json=body)
            yield from page.exams
            path = page.next and path_of(page.next)

    def count(self, **filters: Unpack[Filters]) -> int:
        body = to_body(ExamSearch, {**filters, "limit": 1})
        return self._http.ask(ExamPage, "POST", _SEARCH, json=body).count or 0

    def correct(self, exam: Exam | str, **patient: Unpack[PatientFields]) -> Exam:
        """Correct the fields that are given, on the exam and its reruns. None clears one."""
        return self._http.ask(Exam, "PATCH", _path(exam), json=to_body(TypedPatient, patient))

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

    def delete(self, exam: Exam | str, *, reruns: bool = False) -> None:
        """Cancel an exam or a stream, and erase it."""
        if reruns:
            # An older server would ignore the parameter, and keep the reruns. It has no search.
            self.count(patient_id="-")
        self._http.request("DELETE", _path(exam) + ("?reruns=true" if reruns else ""))

    def erase_patient(self, patient_id: str) -> Erased:
        """Erase all of a patient's exams, reruns and streams, and count them."""
        body = to_body(PatientErasure, {"patient_id": patient_id})
        return self._http.ask(Erased, "POST", "/v1/patients/erase", json=body)

    def address_of(self, path: str) -> str:
        """Return a path's URL for showing, without any password that the server's address has."""
        return self._servers.address_of(path_of(path), with_password=False)

    @contextmanager
    def stream(self, query: StreamQuery, **patient: Unpack[PatientFields]) -> Iterator[LiveStream]:
        """Open a live stream. One that is left without `finish` or `end` can be resumed by its
        id."""
        is_named = filled(patient)
        with closing(LiveStream(self._servers, query, self._patience_s, self.exam)) as live:
            if is_named:
                live.set_patient(**patient)
            yield live


def _path(exam: Exam | str) -> str:
    return f"/v1/exams/{quote(exam if isinstance(exam, str) else exam.id, safe='')}"


def _once() -> dict[str, str]:
    return {"Idempotency-Key": uuid.uuid4().hex}
