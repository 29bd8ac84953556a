"""Accepts connections up to a cap, and closes those whose clients keep the server waiting.

uvicorn does neither. It accepts until the process has no descriptor left, and its only timeout is
for a connection that stays silent after an answer. So the server accepts connections here, and
hands each to uvicorn.
"""

import asyncio
import logging
import math
import resource
import socket
import ssl
import struct
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from fastapi import HTTPException, WebSocket, WebSocketDisconnect, status
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scopewise_schemas.streams import StreamError
from scopewise_service.errors import BusyError, problem_response
from scopewise_service.metrics import Metrics
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

STATE_KEY = "connection"
KEEP_ALIVE_S = 5
"""A client may begin its next request this long after an answer."""
_RESERVED_DESCRIPTORS, _DESCRIPTORS_EACH = 48, 3
"""A request has its socket, and may open a file. The rest are for exams, storage and Redis."""
_FEWEST_REQUESTS, _MOST_REQUESTS = 8, 2000
_SPARE_CONNECTIONS = 16
"""These let a health check in, and others hear a refusal, while the cap on requests is reached."""
_FOR_STREAMS = 0.75
"""Streams last for hours, so they get only this share of the cap."""
HEALTH_PATHS = ("/healthz", "/readyz", "/metrics")
_IDLE_GRACE_S, _STALLED_GRACE_S = 0.1, 2
"""A connection may make way for a new one after this long without a request, or stalled in one."""
_CHECK_EVERY_S = 0.5
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def most_requests() -> int:
    """Return how many requests and streams may be in progress, given the limit on descriptors."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return _MOST_REQUESTS
    fitting = (limit - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_EACH
    return min(max(fitting, _FEWEST_REQUESTS), _MOST_REQUESTS)


class Wait(NamedTuple):
    """Says what the server is waiting for a client to do."""

    client: "ClientSocket"
    what: Literal["request", "body", "reading"]
    since: float


class ClientSocket(socket.socket):
    """Notes when bytes move. A transport can't tell that under TLS, or during its handshake."""

    def __init__(self, accepted: socket.socket, on_close: Callable[["ClientSocket"], None]) -> None:
        super().__init__(accepted.family, accepted.type, accepted.proto, accepted.detach())
        self._on_close = on_close
        self.requests, self.was_answered = 0, False
        self.is_body_due = self.is_body_awaited = self.is_dropped = self._is_full = False
        self.idle_since = self.awaited_since = self._heard_at = self._sent_at = time.monotonic()

    def recv(self, *arguments: Any) -> bytes:
        self._heard_at = time.monotonic()
        return super().recv(*arguments)

    def recv_into(self, *arguments: Any) -> int:
        self._heard_at = time.monotonic()
        return super().recv_into(*arguments)

    def send(self, data: Any) -> int:  # type: ignore[override]
        self._is_full = True
        return self._note_sent(super().send(data), len(data))

    def sendmsg(self, buffers: Any) -> int:  # type: ignore[override]
        self._is_full, parts = True, list(buffers)
        return self._note_sent(super().sendmsg(parts), sum(map(len, parts)))

    def close(self) -> None:
        super().close()
        self._on_close(self)

    def wait(self) -> Wait | None:
        if self._is_full:
            return Wait(self, "reading", self._sent_at)
        if self.requests:
            return Wait(self, "body", self.awaited_since) if self.is_body_awaited else None
        if self.is_body_due:  # Many clients read a refusal only once they have sent all of it.
            return Wait(self, "body", max(self._heard_at, self.idle_since))
        return Wait(self, "request", max(self._sent_at, self.idle_since))

    def drop(self) -> None:
        """Break the connection. Its transport notices, and closes the socket."""
        self.is_dropped = True
        with suppress(OSError):
            if self._is_full:
                self.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.shutdown(socket.SHUT_RDWR)

    def _note_sent(self, sent: int, offered: int) -> int:
        self._sent_at, self._is_full = time.monotonic(), sent < offered
        return sent


class Acceptor:
    """Accepts a listener's connections. At the cap, the one idle for longest makes way."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._idle_s = settings.idle_s
        self._header_timeout_s = min(settings.header_timeout_s, settings.idle_s)
        self._open: set[ClientSocket] = set()
        self._one_closed = asyncio.Event()
        self._dropped = metrics.counter(
            "connections_dropped", "Connections that kept the server waiting.", "waiting_for"
        )
        metrics.gauge("connections", "Open connections.").set_function(lambda: len(self._open))

    async def accept(
        self,
        listener: socket.socket,
        protocol_for: Callable[[ClientSocket], asyncio.Protocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        loop = asyncio.get_running_loop()

        async def hand_over(client: ClientSocket) -> None:
            try:
                await loop.connect_accepted_socket(lambda: protocol_for(client), client, ssl=tls)
            except OSError:  # The handshake failed, and its transport is closing the socket.
                logger.debug("A connection broke off as it began")

        listener.setblocking(False)
        async with asyncio.TaskGroup() as tasks:
            while True:
                while len(self._open) >= most_requests() + _SPARE_CONNECTIONS:
                    await self._make_room()
                try:
                    accepted, _ = await loop.sock_accept(listener)
                except OSError:  # Something else has taken the descriptors, or the client left.
                    await self._make_room()
                    continue
                self._open.add(client := ClientSocket(accepted, self._forget))
                tasks.create_task(hand_over(client))
                await asyncio.sleep(0)  # A flood of connections must not hold up the others.

    async def enforce_timeouts(self) -> None:
        """Drop what is overdue twice in a row, since the server itself may have been held up."""
        overdue: set[Wait] = set()
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            before, overdue = overdue, set(filter(self._is_overdue, self._waits()))
            for wait in before & overdue:
                self._drop(wait)

    def _is_overdue(self, wait: Wait) -> bool:
        waited_s = time.monotonic() - wait.since
        if wait.what == "request":
            return waited_s > self._header_timeout_s + KEEP_ALIVE_S * wait.client.was_answered
        # A request that waits for its body is answered with 408 instead.
        return waited_s > self._idle_s and not wait.client.is_body_awaited

    async def _make_room(self) -> None:
        """Drop an idle connection, or else a stalled one, and wait a moment for one to close."""
        waits = self._waits()
        idle = [wait for wait in waits if wait.what == "request"]
        if not self._drop_longest(idle, _IDLE_GRACE_S):
            self._drop_longest(waits, _STALLED_GRACE_S)
        self._one_closed.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._one_closed.wait(), _IDLE_GRACE_S)

    def drop_one_stalled(self) -> bool:
        """Drop the request that has been stalled for longest, if there is one."""
        in_requests = [wait for wait in self._waits() if wait.client.requests]
        return self._drop_longest(in_requests, _STALLED_GRACE_S)

    def _waits(self) -> list[Wait]:
        return [wait for client in self._open if not client.is_dropped and (wait := client.wait())]

    def _drop_longest(self, waits: list[Wait], grace_s: float) -> bool:
        longest = min(waits, key=lambda wait: wait.since, default=None)
        if longest is None or time.monotonic() - longest.since < grace_s:
            return False
        self._drop(longest)
        return True

    def _drop(self, wait: Wait) -> None:
        self._dropped.labels(wait.what).inc()
        wait.client.drop()

    def _forget(self, client: ClientSocket) -> None:
        self._open.discard(client)
        self._one_closed.set()


class RequestLimitMiddleware:
    """Caps the requests in progress, times their bodies out, and tells each socket of its own."""

    def __init__(self, app: ASGIApp, acceptor: Acceptor, idle_s: float) -> None:
        self._app, self._acceptor, self._idle_s = app, acceptor, idle_s
        self._in_progress: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        client: ClientSocket = scope["state"].pop(STATE_KEY)
        headers = Headers(scope=scope)
        has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        client.is_body_due = scope["type"] == "http" and has_body

        async def timed() -> Message:
            if not client.is_body_due:
                return await receive()
            client.is_body_awaited, client.awaited_since = True, time.monotonic()
            try:
                # An upload has a timeout of its own, which goes first.
                async with asyncio.timeout(self._idle_s + _CHECK_EVERY_S):
                    message = await receive()
            except TimeoutError:
                detail = f"The request's body stalled for {self._idle_s:g} s."
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            finally:
                client.is_body_awaited = False
            client.is_body_due = message.get("more_body", False)
            return message

        app = self._app if self._has_room(scope) else _refuse
        client.requests += 1
        self._in_progress[scope["type"]] += 1
        try:
            await app(scope, timed if client.is_body_due else receive, send)
        finally:
            self._in_progress[scope["type"]] -= 1
            client.requests -= 1
            client.was_answered, client.idle_since = True, time.monotonic()

    def _has_room(self, scope: Scope) -> bool:
        most, streams = most_requests(), self._in_progress["websocket"]
        if scope["type"] == "websocket" and streams >= math.floor(_FOR_STREAMS * most):
            return False
        return (
            self._in_progress.total() < most
            or scope["path"].endswith(HEALTH_PATHS)
            or self._acceptor.drop_one_stalled()
        )


async def _refuse(scope: Scope, receive: Receive, send: Send) -> None:
    error = BusyError("The server has its limit of connections. Try again shortly.")
    if scope["type"] == "http":
        response = problem_response(HTTPConnection(scope), error)
        response.headers["Connection"] = "close"
        await response(scope, receive, send)
        return
    websocket = WebSocket(scope, receive, send)
    with suppress(WebSocketDisconnect):
        await websocket.accept()
        await websocket.send_text(StreamError(detail=str(error), code=error.code).model_dump_json())
        await websocket.close(status.WS_1013_TRY_AGAIN_LATER)
