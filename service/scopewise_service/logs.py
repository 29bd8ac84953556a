"""Writes JSON logs and the audit log. Neither holds a patient's data or a client's text."""

import logging
import socket
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar
from ipaddress import ip_address
from logging.handlers import WatchedFileHandler
from typing import Any, Literal

from pythonjsonlogger.json import JsonFormatter
from starlette.requests import HTTPConnection

from scopewise_schemas.access import Caller
from scopewise_schemas.errors import InputError
from scopewise_service.ids import Ref
from scopewise_service.settings import Settings

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_TRUSTED = ("scopewise_service", "docket", "uvicorn")
"""Other libraries' messages may quote a file: pydicom's name the values that they dislike."""


class LogFormatter(JsonFormatter):
    def __init__(self) -> None:
        super().__init__(
            ["levelname", "name", "message"],
            rename_fields={"levelname": "level", "name": "logger"},
            timestamp="time",
        )

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]
    ) -> None:
        super().add_fields(log_data, record, message_dict)
        if not record.name.startswith(_TRUSTED):
            log_data["message"] = f"Withheld, from {record.filename}:{record.lineno}"
        if current := request_id.get():
            log_data["request_id"] = current

    def formatException(self, ei: Any) -> list[str]:  # type: ignore[override]  # noqa: N802
        """List each exception's type and where it was raised. Its text could quote the input."""
        lines, error, seen = [], ei[1], set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            code = getattr(error, "errno", None)
            lines.append(type(error).__name__ + (f" {code}" if isinstance(code, int) else ""))
            frames = traceback.extract_tb(error.__traceback__)
            lines += [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
            error = (
                error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
            )
        return lines


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("scopewise_service").setLevel(logging.INFO)
    logging.captureWarnings(True)
    # A full disk would otherwise make the audit file's handler print a plain traceback.
    logging.raiseExceptions = False


_audit_logger = logging.getLogger("scopewise_service.audit")

Action = Literal[
    "create",
    "receive",
    "list",
    "search",
    "read",
    "read_image",
    "read_report",
    "review",
    "correct",
    "deliver",
    "redeliver",
    "export",
    "erase",
    "erase_patient",
    "expire",
    "expire_exam",
    "stream",
    "resume",
    "sign_in",
    "sign_out",
    "refuse",
    "move",
]

REFUSALS_AT_ONCE, _REFUSAL_EVERY_S = 1000, 10


class _TokenBucket:
    """Lets a burst of entries through, and then one now and then. It counts the others."""

    def __init__(self) -> None:
        self.omitted = 0
        self._tokens, self._filled_at = float(REFUSALS_AT_ONCE), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        earned = (now - self._filled_at) / _REFUSAL_EVERY_S
        self._tokens, self._filled_at = min(self._tokens + earned, REFUSALS_AT_ONCE), now
        if self._tokens < 1:
            self.omitted += 1
            return False
        self._tokens -= 1
        return True


class AuditLog:
    """Records who read or erased what, in the log and in a file that others may rotate."""

    def __init__(self, settings: Settings) -> None:
        path = settings.audit_log
        if path is None and settings.data_folder:
            # Each machine has a file, since appends from several overwrite each other on NFS.
            path = settings.data_folder / "audit" / f"{socket.gethostname()}.jsonl"
        self._logger = logging.Logger(_audit_logger.name, logging.INFO)
        self._logger.parent = _audit_logger
        self._refusals: dict[Caller | None, _TokenBucket] = defaultdict(_TokenBucket)
        if path:
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                handler = WatchedFileHandler(path, encoding="utf-8")
            except OSError as error:
                raise InputError(f"The audit log can't be written: {error.strerror}.") from None
            handler.setFormatter(LogFormatter())
            self._logger.addHandler(handler)

    def record(self, action: Action, caller: HTTPConnection | None, ref: Ref) -> None:
        """Record an action by ids alone. Without a caller, the server acted by itself."""
        self._write(action, caller, ref)

    def record_move(self, ref: Ref, target: str) -> None:
        self._write("move", None, ref, to=target)

    def record_refusal(
        self, connection: HTTPConnection, status: int, code: str, subject: str | None = None
    ) -> None:
        """Record refused access, within a rate that can't fill the disk.

        Each known caller has a rate of their own, so that a stranger's flood can't hide them.
        `subject` names a person whom the provider knows, but who has no rights here.
        """
        caller = _caller_of(connection)
        bucket = self._refusals[caller]
        if bucket.take():
            omitted, bucket.omitted = bucket.omitted, 0
            route = getattr(connection.scope.get("route"), "name", None)
            facts = {"status": status, "code": code, "operation": route, "omitted": omitted}
            facts |= {"subject": subject} if subject else {}
            self._write("refuse", connection, Ref("", caller.workspace if caller else ""), **facts)

    def close(self) -> None:
        if omitted := sum(bucket.omitted for bucket in self._refusals.values()):
            self._write("refuse", None, Ref("", ""), omitted=omitted)
        for handler in self._logger.handlers:
            handler.close()

    def _write(
        self, action: Action, connection: HTTPConnection | None, ref: Ref, **facts: object
    ) -> None:
        address, caller = None, None if connection is None else _caller_of(connection)
        if connection is not None and connection.client:
            with suppress(ValueError):  # A proxy's header can put any text here.
                address = str(ip_address(connection.client.host.partition("%")[0]))
        entry = {
            "action": action,
            "owner": ref.owner or None,
            "exam": ref.id or None,
            "address": address,
            "subject": caller and caller.subject,
            "key_id": caller and caller.key_id,
            "role": caller and caller.role,
        }
        self._logger.info("audit", extra=entry | facts)


def _caller_of(connection: HTTPConnection) -> Caller | None:
    return getattr(connection.state, "caller", None)
