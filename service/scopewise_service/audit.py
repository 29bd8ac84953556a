"""Who read or erased what. An entry names keys and exams by their ids alone."""

import logging
import socket
from contextlib import suppress
from ipaddress import ip_address
from logging.handlers import WatchedFileHandler
from typing import Literal

from starlette.requests import HTTPConnection

from scopewise_schemas.errors import InputError
from scopewise_service.ids import Ref
from scopewise_service.logs import Formatter
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

Action = Literal[
    "create",
    "list",
    "read",
    "read_image",
    "read_report",
    "review",
    "export",
    "erase",
    "expire",
    "stream",
    "resume",
]


class Audit:
    """Each entry goes to the log, and to a file that can be rotated from outside."""

    def __init__(self, settings: Settings) -> None:
        path = settings.audit_log
        if path is None and settings.data_folder:
            # A file for each machine, since appends from several overwrite each other on NFS.
            path = settings.data_folder / "audit" / f"{socket.gethostname()}.jsonl"
        self._logger = logging.Logger(logger.name, logging.INFO)
        self._logger.parent = logger
        if path:
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                handler = WatchedFileHandler(path, encoding="utf-8")
            except OSError as error:
                raise InputError(f"The audit log can't be written: {error.strerror}.") from None
            handler.setFormatter(Formatter())
            self._logger.addHandler(handler)

    def note(self, action: Action, caller: HTTPConnection | None, ref: Ref) -> None:
        """Without a caller, the server acted by itself."""
        address = None
        if caller and caller.client:
            with suppress(ValueError):  # A proxy's header can put any text here.
                address = str(ip_address(caller.client.host.partition("%")[0]))
        entry = {"action": action, "owner": ref.owner, "exam": ref.id or None, "address": address}
        self._logger.info("audit", extra=entry)

    def close(self) -> None:
        for handler in self._logger.handlers:
            handler.close()
