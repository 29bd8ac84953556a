"""Opens the storage that the `data` setting names, a folder or an S3 bucket, and checks it."""

import hashlib
import tempfile
from pathlib import Path

from scopewise_schemas.errors import InputError
from scopewise_service.ids import new_id
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files, FolderFiles
from scopewise_service.storage.scratch import Scratch


def open_storage(settings: Settings) -> tuple[Files, Scratch]:
    try:
        if settings.data_folder:
            scratch = Scratch(settings.data_folder / "scratch")
            return FolderFiles(settings.data_folder, scratch), scratch
        from scopewise_service.storage.s3 import S3Files

        name = f"scopewise-{hashlib.sha256(settings.data.encode()).hexdigest()[:16]}"
        scratch = Scratch(Path(tempfile.gettempdir()) / name)
        files = S3Files(settings.data, scratch)
        check_exclusive_writes(files)
        return files, scratch
    except OSError as error:
        raise InputError(f"The data folder can't be used: {error.strerror or error}.") from None


def check_exclusive_writes(files: Files) -> None:
    """Refuse an S3 server that ignores `If-None-Match`, on which an exam could end twice."""
    key = f"probe-{new_id()}"
    try:
        exclusive = files.create(key, b"first") and not files.create(key, b"second")
    finally:
        files.remove(key)
    if not exclusive:
        raise InputError("The storage ignores conditional writes. Use a server that honours them.")
