"""Defines `scopewise check` and `scopewise reindex`, which work on a server's stored data."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from scopewise.cli.output import print_json
from scopewise.cli.serve import Data
from scopewise_schemas.errors import InputError

if TYPE_CHECKING:
    from scopewise_service.storage.files import Files


def check(data: Data = None) -> None:
    """Read all that is stored, and list the damaged files. The server may be running."""
    from scopewise_service.check import StorageCheck

    with _stored(data) as files:
        damaged = (checker := StorageCheck(files)).run()
    print_json({"ok": not damaged, "exams": checker.exams, "damaged": damaged})
    if damaged:
        raise InputError(f"Damaged files: {len(damaged)}. The first is {damaged[0].file}.")


def reindex(data: Data = None) -> None:
    """Build the search index anew from the stored exams. The server may be running."""
    from scopewise_service.exams.store import ExamStore
    from scopewise_service.exams.worklist import Worklist

    with _stored(data) as files:
        print_json({"exams": Worklist(files, ExamStore(files)).rebuild_index()})


@contextmanager
def _stored(data: str | None) -> Iterator["Files"]:
    from scopewise_service.settings import load_settings
    from scopewise_service.storage import open_storage

    settings = load_settings(data=data)
    if settings.data_folder and not settings.data_folder.is_dir():
        raise InputError("There is no such data folder. Name it with --data or SCOPEWISE_DATA.")
    files, scratch = open_storage(settings)
    with closing(scratch):
        yield files
