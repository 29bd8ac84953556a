"""Serves the WebSocket: reads frames ahead, answers them in order, and explains failures."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from fastapi.websockets import WebSocketState
from pydantic import TypeAdapter, ValidationError

from scopewise_inference.runtime.profiling import Profile
from scopewise_schemas.errors import InputError, LimitError, explain
from scopewise_schemas.streams import (
    ClientMessage,
    End,
    FrameReply,
    FrameTime,
    Saved,
    ServerMessage,
    StreamError,
    StreamPatient,
    StreamQuery,
    Summary,
)
from scopewise_service.auth import Clinician
from scopewise_service.errors import BusyError, explain_storage_error
from scopewise_service.ids import Ref, new_id
from scopewise_service.lifecycle import CurrentService, Service
from scopewise_service.live.stream import LiveFrame, Stream
from scopewise_service.plain_words import PLAIN_WORDS

logger = logging.getLogger(__name__)
router = APIRouter()

_MAX_BYTES = 16 * 2**20
_BYTES_PER_MESSAGE = 1024
"""This is charged on top of a frame's size, so that tiny messages can't pile up without bound."""
_BEHIND_AFTER_S = 0.1
"""The server is behind when a frame has waited this long and a newer one has come."""
_CHECK_HELD_EVERY_S = 0.5
_MAX_TEXT_LENGTH = 16_384
_BAD_PATIENT = "bad_patient"
_CLIENT_MESSAGE: TypeAdapter[ClientMessage] = TypeAdapter(ClientMessage)
_Value = TypeVar("_Value")
ReceivedMessage = LiveFrame | StreamError | End


@router.websocket("/v1/streams")
async def stream_frames(socket: WebSocket, service: CurrentService, owner: Clinician) -> None:
    # Refusals follow the handshake, because a browser can't read why a handshake failed.
    await socket.accept()
    connection = Connection(socket, service)
    with suppress(WebSocketDisconnect):
        try:
            await connection.serve(owner, _parse_query(socket))
            return
        except InputError as error:
            refusal = StreamError(
                detail=str(error), code=error.code, message=PLAIN_WORDS.get(error.code)
            )
            is_passing = isinstance(error, BusyError)
        except OSError as error:
            logger.exception("A stream can't be saved")
            refusal = StreamError(detail=explain_storage_error(error), code="storage_unavailable")
            is_passing = True
        code = status.WS_1013_TRY_AGAIN_LATER if is_passing else status.WS_1008_POLICY_VIOLATION
        service.metrics.streams_closed.labels(code).inc()
        if socket.application_state is WebSocketState.CONNECTED:
            await connection.send(refusal)
            await connection.close(code)


def _parse_query(socket: WebSocket) -> StreamQuery:
    try:
        return StreamQuery.model_validate(dict(socket.query_params))
    except ValidationError as error:
        raise InputError(f"The query is not valid: {explain(error)}", code="bad_request") from None


def _parse_text(text: str) -> ClientMessage | StreamError:
    if len(text) > _MAX_TEXT_LENGTH:
        detail = f"The text is past the limit of {_MAX_TEXT_LENGTH:,} characters."
        return StreamError(detail=detail, code=LimitError.code)
    try:
        return _CLIENT_MESSAGE.validate_json(text)
    except ValidationError as error:
        cause = explain(error)[:200]
        if error.errors()[0]["loc"][:1] == ("patient",):
            return StreamError(detail=f"The patient is not valid: {cause}", code=_BAD_PATIENT)
        return StreamError(detail=f"The text is not valid: {cause}")


class ReceiveQueue:
    """Holds unanswered messages, up to a size in bytes. While it is full the socket is not read."""

    def __init__(self) -> None:
        self.frames_waiting = 0
        self._messages: deque[ReceivedMessage] = deque()
        self._bytes = 0
        self._changed = asyncio.Condition()

    async def put(self, message: ReceivedMessage) -> None:
        async with self._changed:
            self._messages.append(message)
            self._count(message, +1)
            await self._changed.wait_for(lambda: self._bytes < _MAX_BYTES)

    async def get(self) -> ReceivedMessage:
        async with self._changed:
            await self._changed.wait_for(lambda: self._messages)
            message = self._messages.popleft()
            self._count(message, -1)
            return message

    def _count(self, message: ReceivedMessage, sign: int) -> None:
        self._bytes += sign * _BYTES_PER_MESSAGE
        if isinstance(message, LiveFrame):
            self._bytes += sign * len(message.file)
            self.frames_waiting += sign
        self._changed.notify_all()


class Connection:
    """Serves one stream over one WebSocket. One task reads ahead while another answers in order."""

    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket, self._service = socket, service
        self._received = ReceiveQueue()
        # It has threads of its own, so that a frame never waits behind uploads for one.
        self._threads = anyio.CapacityLimiter(2)

    async def serve(self, owner: str, query: StreamQuery) -> None:
        streams, ref = self._service.streams, Ref(query.stream_id or new_id(), owner)
        self._service.refuse_if_stopping()
        resumes = bool(query.stream_id)
        opener = streams.find if resumes else streams.new
        stream = await self._in_thread(lambda: opener(ref, query))
        with streams.admission.slot(ref, stream.share, resumes=resumes):
            if resumes:
                await self._in_thread(lambda: streams.resume(stream, query.from_seq))
            else:
                await self._in_thread(lambda: streams.start(stream))
            self._service.audit.record("resume" if resumes else "stream", self._socket, ref)
            await self.send(stream.ready_message())
            end = await self._answer_until_end(stream, query)
            end_s = stream.end_s(end.time_s)
            summary: Summary = await self._in_thread(lambda: streams.end(stream, end_s))
        await self.send(summary)
        await self.close(1000)

    async def send(self, message: ServerMessage) -> None:
        """Send a message, and wait while the client doesn't read, so that nothing piles up."""
        with anyio.move_on_after(self._service.settings.idle_s):
            return await self._socket.send_text(message.model_dump_json())
        raise WebSocketDisconnect

    async def close(self, code: int) -> None:
        with anyio.move_on_after(self._service.settings.idle_s):
            await self._socket.close(code)

    async def _answer_until_end(self, stream: Stream, query: StreamQuery) -> End:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, stream)
                tasks.start_soon(self._watch, stream)
                end = await self._answer(stream, query)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            await stream.share.close()
        return end

    async def _read(self, stream: Stream) -> None:
        stated_time_s = None
        while (received := await self._socket.receive())["type"] == "websocket.receive":
            if (file := received.get("bytes")) is not None:
                await self._received.put(LiveFrame(file, stated_time_s, time.monotonic()))
                stated_time_s = None
                continue
            match message := _parse_text(received["text"]):
                case FrameTime():
                    stated_time_s = message.time_s
                case StreamPatient():
                    # It is saved at once, since a lost connection takes the queue with it.
                    changes = message.model_dump(exclude_unset=True, exclude={"type"})
                    await self._in_thread(partial(stream.journal.correct_patient, changes))
                case End():
                    return await self._received.put(message)
                case StreamError():
                    stated_time_s = stated_time_s if message.code == _BAD_PATIENT else None
                    await self._received.put(message)
        raise WebSocketDisconnect

    async def _watch(self, stream: Stream) -> None:
        while True:
            await anyio.sleep(_CHECK_HELD_EVERY_S)
            # Saving tells the same, and also if storage stays away.
            if time.monotonic() - stream.journal.saved_at > 2 * _CHECK_HELD_EVERY_S:
                with suppress(OSError):
                    await self._in_thread(stream.journal.check_held)

    async def _answer(self, stream: Stream, query: StreamQuery) -> End:
        settings = self._service.settings
        while True:
            with anyio.move_on_after(settings.idle_s) as waiting:
                message = await self._received.get()
            if waiting.cancelled_caught:
                raise BusyError(
                    f"Nothing came for {settings.idle_s:g} s. Resume when there is more."
                )
            if isinstance(message, End):
                return message
            if not isinstance(message, LiveFrame):
                await self.send(message)
                continue
            await self.send(await self._reply(stream, message))
            if stream.gap and query.report_gaps:
                await self.send(stream.gap)
            if stream.journal.seconds_since_snapshot >= settings.snapshot_every_s:
                next_seq = await self._in_thread(stream.journal.snapshot)
                if query.report_saved:
                    await self.send(Saved(next_seq=next_seq))

    async def _reply(self, stream: Stream, frame: LiveFrame) -> FrameReply:
        waited_s = time.monotonic() - frame.arrived_at
        behind = self._received.frames_waiting > 0 and waited_s > _BEHIND_AFTER_S
        profile = Profile()
        profile.seconds["queue"] = waited_s
        reply = await stream.share.run(lambda: stream.answer(frame, behind=behind), profile)
        self._service.metrics.frame_answered(reply, profile, frame.arrived_at)
        return reply

    async def _in_thread(self, work: Callable[[], _Value]) -> _Value:
        return await anyio.to_thread.run_sync(work, limiter=self._threads)
