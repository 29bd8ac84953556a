"""Defines `scopewise analyze`, a shell over the Python API and the client."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from scopewise.cli.batch import analyze_each, find_recordings
from scopewise.cli.exams import Accession, BirthDate, Operator, PatientId, PatientName, patient_from
from scopewise.cli.output import note, print_json, progress_bar
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options, parse_options
from scopewise_schemas.patients import Patient
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Image, Result

if TYPE_CHECKING:
    from scopewise.api import LocalModel
    from scopewise.client import Client
    from scopewise_service.exams.records import PatientRecord, Study

Progress = Callable[[float], None]
ReportWriter = Callable[[ReportFormat, Path], None]
"""This writes the report of one format to a file."""


def analyze(
    task: Task,
    files: Annotated[
        list[Path], Argument(help="A video or its parts, or stills. With --each, also folders.")
    ],
    model: Annotated[
        str | None, Option(help="A name, or a bundle's folder.", show_default="TASK-starter")
    ] = None,
    options: Annotated[str | None, Option(help='JSON, such as {"seed": 1}.')] = None,
    out: Annotated[Path | None, Option(help="The folder for the result's pictures.")] = None,
    report: Annotated[
        list[ReportFormat] | None, Option(help="Also write this report there. May be repeated.")
    ] = None,
    server: Annotated[str | None, Option(help="Upload to the server at this URL.")] = None,
    each: Annotated[
        bool, Option("--each", help="Give each recording a result of its own, under --out.")
    ] = False,
    patient_id: PatientId = None,
    patient_name: PatientName = None,
    birth_date: BirthDate = None,
    accession: Accession = None,
    operator: Operator = None,
) -> None:
    """Analyse a recording and print the result."""
    chosen, reports = parse_options(options), report or []
    patient = patient_from(patient_id, patient_name, birth_date, accession, operator)
    if each and patient.keys() - {"operator"}:
        raise InputError("--each would give every recording this patient. Analyse them one by one.")
    for position, path in enumerate(files, 1):
        if not (path.is_file() or (each and path.is_dir())):
            which = f"File {position}" if len(files) > 1 else "The file"
            advice = " For a folder of recordings, add --each." if path.is_dir() else ""
            fault = "is no file" if path.exists() else "does not exist"
            raise InputError(f"{which} {fault}.{advice}")
    if (report or each) and not out:
        raise InputError(f"--{'each' if each else 'report'} needs --out, the folder to write to.")
    if ReportFormat.MP4 in reports:
        from scopewise_service.reports.video import annotator_of

        annotator_of(task)
    recordings = find_recordings(files, out) if each and out else {}
    if out:
        out.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        if server:
            from scopewise.client import Client

            client = stack.enter_context(Client(server))
            run = partial(_on_server, client, task, model, chosen, patient, reports)
        else:
            local = _load(task, model)
            run = partial(_in_process, local, chosen, patient, reports)
        if each and out:
            version = _served_version(client, task, model) if server else local.info.sha256
            # What an earlier release has done must still count as done.
            unset = set() if chosen.hindsight else {"hindsight"}
            request = [version, chosen.model_dump(mode="json", exclude=unset), sorted(set(reports))]
            request += [patient] if patient else []
            print_json(analyze_each(recordings, run, out, request))
            return
        with progress_bar() as bar:
            job = bar.add_task("Analysing", total=1)
            result = run(files, out, lambda share: bar.update(job, completed=share))
    print_json(result)
    show_summary(result)


def _load(task: Task, model: str | None) -> "LocalModel":
    from scopewise.api import load_for_task
    from scopewise_inference.runtime.threads import keep_libraries_to_one_thread

    keep_libraries_to_one_thread()
    return load_for_task(task, model)


def _served_version(client: "Client", task: Task, model: str | None) -> str:
    name = model or f"{task}-starter"
    for served in client.models():
        if (served.name, served.task) == (name, task):
            return served.sha256
    raise InputError(f"The server has no model for {task} named {name[:64]!r}.")


def _check_video_report(reports: list[ReportFormat], files: list[Path], out: Path | None) -> None:
    """Refuse an `mp4` report that can't be written, before the work of the analysis."""
    if out and ReportFormat.MP4 in reports:
        from scopewise_service.reports.video import open_video

        open_video(files)
        if _report_path(out, ReportFormat.MP4).resolve() == files[0].resolve():
            raise InputError("The `mp4` report would replace the recording. Choose another --out.")


def _report_path(out: Path, form: ReportFormat) -> Path:
    return out / f"report{form.suffix}"


def _in_process(
    model: "LocalModel",
    options: Options,
    patient: dict[str, Any],
    reports: list[ReportFormat],
    files: list[Path],
    out: Path | None,
    progress: Progress,
) -> Result:
    _check_video_report(reports, files, out)
    if patient:
        _identify(files, patient)  # A contradiction is refused before the work.
    result = model.analyze(files, progress=progress, **options.model_dump(exclude_unset=True))
    if out:
        write_report = _report_writer(result, files, patient)
        return _save(result, out, lambda image: image.png, reports, write_report)
    if result.images:
        note("Add --out DIR to get the result's pictures.")
    return result.model_copy(update={"images": []})


def _identify(files: list[Path], typed: dict[str, Any]) -> "tuple[Study | None, PatientRecord]":
    from scopewise_service.exams.patients import reconcile
    from scopewise_service.exams.records import PatientRecord, read_study

    patient = reconcile(Patient(**typed), study := read_study(files))
    return study, PatientRecord(format=1, **patient.patient_fields)


def _report_writer(result: Result, files: list[Path], typed: dict[str, Any]) -> ReportWriter:
    from scopewise_service.ids import new_id
    from scopewise_service.reports import ExamReport, render
    from scopewise_service.reports.video import write_video_report

    pictures = {image.url: image.png for image in result.images}
    study, patient = _identify(files, typed)
    report = ExamReport(
        new_id(), datetime.now(UTC), result, study, pictures, patient_record=patient
    )

    def write(form: ReportFormat, path: Path) -> None:
        if form is ReportFormat.MP4:
            write_video_report(result, files, path)
        else:
            path.write_bytes(render(report, form))

    return write


def _on_server(
    client: "Client",
    task: Task,
    model: str | None,
    options: Options,
    patient: dict[str, Any],
    reports: list[ReportFormat],
    files: list[Path],
    out: Path | None,
    progress: Progress,
) -> Result:
    _check_video_report(reports, files, out)
    # The upload is the first half of the bar.
    exam = client.submit(
        task, files, model, options, progress=lambda share: progress(share / 2), **patient
    )
    try:
        exam = client.wait(exam, lambda share: progress(0.5 + share / 2))
    except KeyboardInterrupt:
        client.delete(exam)
        raise
    if exam.result is None:
        raise InputError(exam.error)
    note(f"The server keeps this exam at {client.address_of(f'/v1/exams/{exam.id}')}")
    if not out:
        return _with_urls(exam.result, lambda image: client.address_of(image.url))

    def download(form: ReportFormat, path: Path) -> None:
        with path.open("wb") as file:
            client.write_report(exam, form, file)

    return _save(exam.result, out, lambda image: client.picture(image.url), reports, download)


def _save(
    result: Result,
    out: Path,
    picture: Callable[[Image], bytes],
    forms: list[ReportFormat],
    write_report: ReportWriter,
) -> Result:
    """Write the reports and pictures, and return the result with the pictures' paths."""

    def write(name: str, content: bytes) -> str:
        (out / name).write_bytes(content)
        return str(out / name)

    out.mkdir(parents=True, exist_ok=True)
    for form in dict.fromkeys(forms):
        if form is ReportFormat.MP4:
            note("Writing the annotated video.")
        # A report that breaks off must not pass for a whole one.
        draft = out / f".report{form.suffix}.part"
        try:
            write_report(form, draft)
            draft.replace(_report_path(out, form))
        finally:
            draft.unlink(missing_ok=True)
    return _with_urls(result, lambda image: write(PurePosixPath(image.url).name, picture(image)))


def _with_urls(result: Result, url_of: Callable[[Image], str]) -> Result:
    images = [image.model_copy(update={"url": url_of(image)}) for image in result.images]
    return result.model_copy(update={"images": images})


def show_summary(result: Result) -> None:
    """Show a result in a few lines on standard error, if that is a terminal."""
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        return
    from scopewise_service.tasks import summarise

    found, model = summarise(result), result.model
    console.print()
    console.print(_text(found.conclusion, "bold"))
    if found.table:
        head, *rows = found.table
        table = Table(box=None, padding=(0, 0, 0, 1), pad_edge=False, header_style="dim")
        for position, title in enumerate(head):
            table.add_column(_text(title), justify="right" if position else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(_text, row))
        console.print(table)
    if found.footnote:
        console.print(_text(found.footnote, "dim"))
    for gap in found.gaps:
        console.print(_text(f"Not assessed: {gap}", "yellow"))
    for warning in result.warnings:
        console.print(_text(f"Warning: {warning.message}", "yellow"))
    origin = f"Preliminary and machine-made, by {model.name}. Trained on: {model.trained_on}"
    console.print(_text(origin, "dim"))


def _text(words: str, style: str = "") -> Text:
    """Keep a bundle's or a server's words from being taken for markup or escape codes."""
    return Text("".join(letter if letter.isprintable() else " " for letter in words), style)
