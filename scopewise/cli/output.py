"""Prints results to standard output as JSON, and everything else to standard error."""

import sys
import time
from typing import Any

from pydantic_core import to_json
from rich.console import Console
from rich.progress import Progress, TaskID

_LOG_EVERY_S = 15


def print_json(value: object, *, indent: int | None = 2) -> None:
    """Print a pydantic model or plain data. With `indent=None` it takes one line."""
    print(to_json(value, indent=indent, inf_nan_mode="null").decode(), flush=True)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress_bar() -> Progress:
    """Return a bar for a terminal, or one that writes a plain line now and then to a log."""
    console = Console(stderr=True)
    if console.is_interactive:
        return Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    return _LoggedProgress(console)


class _LoggedProgress(Progress):
    def __init__(self, console: Console) -> None:
        super().__init__(console=console, disable=True)
        self._logged_at = time.monotonic()

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        self._log(task_id)

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        self.update(task_id, advance=advance)

    def _log(self, task_id: TaskID) -> None:
        if time.monotonic() - self._logged_at < _LOG_EVERY_S:
            return
        self._logged_at = time.monotonic()
        task = next(task for task in self.tasks if task.id == task_id)
        done = f"{task.percentage:.0f}%" if task.total else f"{task.completed:.0f}"
        note(f"{task.description}: {done}")
