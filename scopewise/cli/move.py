"""Defines `scopewise move`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from scopewise.cli.output import note, print_json, progress_bar
from scopewise.cli.serve import Data
from scopewise_schemas.access import WORKSPACE_RULE, is_workspace
from scopewise_schemas.errors import InputError

if TYPE_CHECKING:
    from scopewise_service.settings import Settings

_NAMED = "A workspace, such as `local`, or `key:N` for that of the Nth key in the settings."


def move(
    source: Annotated[str, Argument(metavar="FROM", help=_NAMED)],
    target: Annotated[str, Argument(metavar="TO", help=_NAMED)],
    data: Data = None,
) -> None:
    """Move all exams of one workspace to another. If it breaks off, run it again."""
    from scopewise_service.exams.moving import WorkspaceMove
    from scopewise_service.exams.store import ExamStore
    from scopewise_service.logs import AuditLog
    from scopewise_service.settings import load_settings
    from scopewise_service.storage import open_storage

    settings = load_settings(data=data)
    source, target = _workspace(source, settings), _workspace(target, settings)
    if source == target:
        raise InputError("FROM and TO are the same workspace.")
    if settings.data_folder and not settings.data_folder.is_dir():
        raise InputError("There is no such data folder. Name it with --data or SCOPEWISE_DATA.")
    files, scratch = open_storage(settings)
    with closing(scratch), closing(AuditLog(settings)) as audit, progress_bar() as bar:
        task = bar.add_task("Moving")
        moved = WorkspaceMove(files, audit, source, target).run(
            lambda done, total: bar.update(task, completed=done, total=total)
        )
        if not moved:
            store = ExamStore(files)
            used = ", ".join(filter(store.ids, store.owners())) or "none"
            note(f"`{source}` has no exams. The workspaces that have some: {used}.")
    print_json({"from": source, "to": target, "moved": moved})


def _workspace(name: str, settings: "Settings") -> str:
    """Resolve a name. No error quotes it, since it could be a key."""
    from scopewise_service.auth.keys import callers_by_key

    callers = list(callers_by_key(settings))
    for number, (key, caller) in enumerate(callers, 1):
        # A key that is typed here must not become a folder's name.
        if name in (f"key:{number}", key):
            return caller.workspace
    if name.startswith("key:"):
        raise InputError(
            f"There is no key of that number. SCOPEWISE_API_KEYS and SCOPEWISE_WORKSPACE_KEYS "
            f"hold {len(callers)}."
        )
    if not is_workspace(name):
        raise InputError(f"A workspace's name has {WORKSPACE_RULE}. Name a key's as `key:N`.")
    return name
