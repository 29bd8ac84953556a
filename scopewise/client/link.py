"""Holds one WebSocket connection to one server."""

import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

from pydantic import TypeAdapter, ValidationError
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect

from scopewise.client.servers import (
    NOT_SCOPEWISE,
    PASSING_STATUSES,
    RefusedError,
    Servers,
    detail_of,
)
from scopewise_schemas.errors import InputError
from scopewise_schemas.streams import (
    End,
    FrameTime,
    Ready,
    ServerMessage,
    StreamError,
    StreamPatient,
    StreamQuery,
)

_SILENCE_S = 30
"""A server that has been silent for this long is taken for lost."""
_FINAL_CODES = (CloseCode.POLICY_VIOLATION, CloseCode.MESSAGE_TOO_BIG)
_SERVER_MESSAGE: TypeAdapter[ServerMessage] = TypeAdapter(ServerMessage)


class LinkError(InputError):
    """Connecting again may help."""


class Link:
    def __init__(self, servers: Servers, query: StreamQuery) -> None:
        parameters = urlencode(query.model_dump(mode="json", exclude_none=True))
        url = servers.address_of(f"/v1/streams?{parameters}").replace("http", "ws", 1)
        self._stack = ExitStack()
        self._complaint: str | None = None
        try:
            self._socket = self._stack.enter_context(
                connect(
                    url,
                    additional_headers=servers.headers,
                    compression=None,
                    ping_interval=5,
                    ping_timeout=_SILENCE_S,
                    close_timeout=1,
                    max_size=None,
                    max_queue=None,
                )
            )
        except InvalidStatus as error:
            status = error.response.status_code
            detail = detail_of(status, error.response.body or b"")
            if status in PASSING_STATUSES:
                raise LinkError(detail) from None
            raise RefusedError(detail, status) from None
        except (OSError, WebSocketException) as error:
            raise LinkError(servers.unreachable(error)) from None
        try:
            self.ready = self._greet()
        except BaseException:
            self.close()
            raise

    def send(self, file: bytes, time_s: float | None) -> None:
        with self._while_connected():
            if time_s is not None:
                self._socket.send(FrameTime(time_s=time_s).model_dump_json())
            self._socket.send(file)

    def send_patient(self, fields: Mapping[str, Any]) -> None:
        with self._while_connected():
            self._socket.send(
                StreamPatient(type="patient", **fields).model_dump_json(exclude_unset=True)
            )

    def end(self) -> None:
        with self._while_connected():
            self._socket.send(End().model_dump_json())

    def receive(self, timeout_s: float | None) -> ServerMessage:
        with self._while_connected():
            while True:
                try:
                    message = _SERVER_MESSAGE.validate_json(self._socket.recv(timeout_s))
                except ValidationError:
                    raise InputError(NOT_SCOPEWISE) from None
                if not isinstance(message, StreamError) or message.seq is not None:
                    return message
                self._complaint = message.detail  # The close that follows says how final it is.

    def close(self) -> None:
        self._stack.close()

    def _greet(self) -> Ready:
        try:
            if sys.platform == "linux":
                # No ping gets out while a send is stuck on a dead network.
                option = (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _SILENCE_S)
                with suppress(OSError):
                    self._socket.socket.setsockopt(*option)
            ready = self.receive(_SILENCE_S)
        except TimeoutError:
            raise LinkError("The server accepted the connection, but is silent.") from None
        if not isinstance(ready, Ready):
            raise InputError(NOT_SCOPEWISE)
        return ready

    @contextmanager
    def _while_connected(self) -> Iterator[None]:
        try:
            yield
        except ConnectionClosed as error:
            kind = InputError if error.rcvd and error.rcvd.code in _FINAL_CODES else LinkError
            cause = self._complaint or f"The connection to the server was lost ({error})."
            raise kind(cause) from None
