"""`scopewise analyze`."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from scopewise import SHIPPED_BUNDLES
from scopewise.cli.output import note, print_json, progress_bar
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options, parse_options
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Result

if TYPE_CHECKING:
    from scopewise_inference.analyser import Analyser, Analysis


class _Order(NamedTuple):
    task: Task
    files: list[Path]
    model: str | None
    options: Options
    out: Path | None
    reports: list[ReportFormat]


def analyze(
    task: Task,
    files: Annotated[list[Path], Argument(help="One video, or several stills.")],
    model: Annotated[
        str | None, Option(help="A name, or a bundle's folder.", show_default="TASK-starter")
    ] = None,
    options: Annotated[str | None, Option(help='JSON, such as {"seed": 1}.')] = None,
    out: Annotated[Path | None, Option(help="The folder for the result's pictures.")] = None,
    report: Annotated[
        list[ReportFormat] | None, Option(help="Also write this report there. May be repeated.")
    ] = None,
    server: Annotated[str | None, Option(help="Upload to the server at this URL.")] = None,
) -> None:
    """Analyse a recording and print the result."""
    chosen = parse_options(options)
    for position, path in enumerate(files, 1):
        if not path.is_file():
            which = f"File {position}" if len(files) > 1 else "The file"
            raise InputError(f"{which} {'is no file' if path.exists() else 'does not exist'}.")
    if report and not out:
        raise InputError("--report needs --out, the folder to write it to.")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    order = _Order(task, files, model, chosen, out, report or [])
    with progress_bar() as bar:
        job = bar.add_task("Analysing", total=1)

        def progress(share: float) -> None:
            bar.update(job, completed=share)

        result = _on_server(server, order, progress) if server else _in_process(order, progress)
    print_json(result)
    show_summary(result)


def _in_process(order: _Order, progress: Callable[[float], None]) -> Result:
    from scopewise_media.recording import open_recording

    recording = open_recording(order.files)
    analysis = _analyser(order.task, order.model).analyse(recording, order.options, progress)
    if order.out:
        write = _report_writer(analysis, order.files)
        return _save(analysis.result, order, analysis.pictures.__getitem__, write)
    if analysis.pictures:
        note("Add --out DIR to get the result's pictures.")
    return analysis.result.model_copy(update={"images": []})


def _analyser(task: Task, model: str | None) -> "Analyser":
    from scopewise_inference.registry import ModelRegistry, open_analyser
    from scopewise_inference.runtime.threads import keep_libraries_to_one_thread
    from scopewise_service.settings import load_settings

    keep_libraries_to_one_thread()
    settings = load_settings()
    runtime = settings.runtime()
    if model and (Path(model).is_dir() or Path(model).name != model):
        analyser = open_analyser(Path(model), runtime)
        if analyser.model.task is not task:
            raise InputError(f"The bundle is a model for {analyser.model.task}, not for {task}.")
        return analyser
    folders = [SHIPPED_BUNDLES, settings.models] if settings.models else [SHIPPED_BUNDLES]
    return ModelRegistry(folders, runtime).analyser(task, model)


def _report_writer(analysis: "Analysis", files: list[Path]) -> Callable[[ReportFormat], bytes]:
    from scopewise_service.exams.study import read_study
    from scopewise_service.ids import new_id
    from scopewise_service.reports.formats import render
    from scopewise_service.reports.report import Report

    now, study = datetime.now(UTC), read_study(files)
    return partial(render, Report(new_id(), now, analysis.result, study, analysis.pictures))


def _on_server(server: str, order: _Order, progress: Callable[[float], None]) -> Result:
    from scopewise.client import Client

    with Client(server) as client:
        exam = client.submit(order.task, order.files, order.model, order.options)
        try:
            exam = client.wait(exam, progress)
        except KeyboardInterrupt:
            client.delete(exam)
            raise
        if exam.result is None:
            raise InputError(exam.error)
        note(f"The server keeps this exam at {client.address_of(f'/v1/exams/{exam.id}')}")
        if order.out:
            return _save(exam.result, order, client.picture, partial(client.report, exam))
        return _with_urls(exam.result, client.address_of)


def _save(
    result: Result,
    order: _Order,
    picture: Callable[[str], bytes],
    report: Callable[[ReportFormat], bytes],
) -> Result:
    def write(name: str, content: bytes) -> str:
        assert order.out
        (order.out / name).write_bytes(content)
        return str(order.out / name)

    for form in order.reports:
        write(f"report{form.suffix}", report(form))
    return _with_urls(result, lambda url: write(PurePosixPath(url).name, picture(url)))


def _with_urls(result: Result, rewrite: Callable[[str], str]) -> Result:
    images = [image.model_copy(update={"url": rewrite(image.url)}) for image in result.images]
    return result.model_copy(update={"images": images})


def show_summary(result: Result) -> None:
    """On standard error, and only if that is a terminal."""
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        return
    from scopewise_service.reports.digests import digest

    found, model = digest(result), result.model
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
    """A bundle's or a server's words must not be taken for markup or escape codes."""
    return Text("".join(letter if letter.isprintable() else " " for letter in words), style)
