"""Checks at import that every layer has an entry for every task."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, get_args

from scopewise_schemas.base import Task

Entry = TypeVar("Entry")


def task_table(package: str, kind: type[Entry]) -> Mapping[Task, Entry]:
    """Collect `TASK` from the package's module for each task, such as `package.surgery`."""
    table = {}
    for task in Task:
        name = f"{package}.{task}"
        entry = getattr(import_module(name), "TASK", None) if find_spec(name) else None
        if not isinstance(entry, kind):
            raise ImportError(f"The task {task} needs a {kind.__name__} named {name}.TASK.")
        table[task] = entry
    return table


def require_every_task(union: Any, name: str) -> None:
    """Check that a union, discriminated by `task`, has a member for each task."""
    members = get_args(get_args(union)[0])
    if missing := set(Task) - {member.model_fields["task"].default for member in members}:
        raise ImportError(f"The task {min(missing)} needs a member in the union {name}.")
