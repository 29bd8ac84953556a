"""A result in a few lines, for a person at a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from scopewise_schemas.results import Result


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
