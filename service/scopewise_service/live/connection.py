"""One WebSocket's talk with one stream. One task reads ahead while another answers, in order."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from fastapi import WebSocket, WebSocketDisconnect
from pydantic import TypeAdapter, ValidationError

from scopewise_inference.runtime.profiling import Profile
from scopewise_schemas.errors import explain
from scopewise_schemas.streams import (
    ClientMessage,
    End,
    FrameReply,
    Saved,
    ServerMessage,
    StreamError,
    StreamQuery,
    Summary,
)
from scopewise_service.errors import BusyError
from scopewise_service.ids import Ref, new_id
from scopewise_service.live.inbox import Inbox, LiveFrame
from scopewise_service.live.stream import Stream
from scopewise_service.state import Service

_BEHIND_AFTER_S = 0.1
"""The server is behind when a frame has waited this long and a newer one has come."""
_CHECK_HELD_EVERY_S = 0.25
_CLIENT_MESSAGE: TypeAdapter[ClientMessage] = TypeAdapter(ClientMessage)
_Value = TypeVar("_Value")


class Connection:
    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket, self._service = socket, service
        self._inbox = Inbox()
        # Threads of its own, so that a frame never waits behind uploads for one.
        self._threads = anyio.CapacityLimiter(2)

    async def converse(self, owner: str, query: StreamQuery) -> None:
        streams, ref = self._service.streams, Ref(query.stream_id or new_id(), owner)
        self._service.refuse_if_stopping()
        with streams.place(ref):
            opener = streams.resume if query.stream_id else streams.start
            stream = await self._in_thread(lambda: opener(ref, query))
            self._service.audit.note("resume" if query.stream_id else "stream", self._socket, ref)
            await self.send(stream.greeting())
            await self._answer_until_end(stream, query.report_saved)
            summary: Summary = await self._in_thread(lambda: streams.end(stream))
        await self.send(summary)
        await self.close(1000)

    async def send(self, message: ServerMessage) -> None:
        """This waits while the client doesn't read, and nothing piles up meanwhile."""
        with anyio.move_on_after(self._service.settings.idle_s):
            return await self._socket.send_text(message.model_dump_json())
        raise WebSocketDisconnect

    async def close(self, code: int) -> None:
        with anyio.move_on_after(self._service.settings.idle_s):
            await self._socket.close(code)

    async def _answer_until_end(self, stream: Stream, report_saved: bool) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read)
                tasks.start_soon(self._watch, stream)
                await self._answer(stream, report_saved)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _read(self) -> None:
        stated_time_s = None
        while (received := await self._socket.receive())["type"] == "websocket.receive":
            time_s, stated_time_s = stated_time_s, None
            if (file := received.get("bytes")) is not None:
                await self._inbox.put(LiveFrame(file, time_s, time.monotonic()))
                continue
            try:
                message = _CLIENT_MESSAGE.validate_json(received["text"])
            except ValidationError as error:
                detail = f"The text is not valid: {explain(error)[:200]}"
                await self._inbox.put(StreamError(detail=detail))
                continue
            if isinstance(message, End):
                return await self._inbox.put(message)
            stated_time_s = message.time_s
        raise WebSocketDisconnect

    async def _watch(self, stream: Stream) -> None:
        while True:
            await anyio.sleep(_CHECK_HELD_EVERY_S)
            with suppress(OSError):  # Saving will tell, if storage stays away.
                await self._in_thread(stream.journal.check_held)

    async def _answer(self, stream: Stream, report_saved: bool) -> None:
        settings = self._service.settings
        while True:
            with anyio.move_on_after(settings.idle_s) as waiting:
                letter = await self._inbox.get()
            if waiting.cancelled_caught:
                raise BusyError(
                    f"Nothing came for {settings.idle_s:g} s. Resume when there is more."
                )
            if isinstance(letter, End):
                return
            await self.send(
                await self._reply(stream, letter) if isinstance(letter, LiveFrame) else letter
            )
            if stream.journal.seconds_since_snapshot >= settings.snapshot_every_s:
                next_seq = await self._in_thread(stream.journal.snapshot)
                if report_saved:
                    await self.send(Saved(next_seq=next_seq))

    async def _reply(self, stream: Stream, frame: LiveFrame) -> FrameReply:
        waited_s = time.monotonic() - frame.arrived_at
        behind = self._inbox.frames_waiting > 0 and waited_s > _BEHIND_AFTER_S
        effort = Profile()
        effort.seconds["queue"] = waited_s
        with self._service.precedence.live(), effort.watching():
            reply = await self._in_thread(lambda: stream.answer(frame, behind=behind))
        self._service.metrics.frame_answered(reply, effort, frame.arrived_at)
        return reply

    async def _in_thread(self, work: Callable[[], _Value]) -> _Value:
        return await anyio.to_thread.run_sync(work, limiter=self._threads)
