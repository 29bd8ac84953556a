"""Runs the service as a process: a server under uvicorn, or a worker that only takes exams."""

import asyncio
import gc
import logging
import math
import os
import signal
import socket
import ssl
import sys
import threading
from types import FrameType

import uvicorn
from fastapi import FastAPI
from prometheus_client import start_http_server

from scopewise_media.limits import MAX_LIVE_FRAME_BYTES
from scopewise_schemas.errors import InputError
from scopewise_service.connections import (
    KEEP_ALIVE_S,
    STATE_KEY,
    Acceptor,
    ClientSocket,
    RequestLimitMiddleware,
)
from scopewise_service.lifecycle import Service
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

_LAST_STEP_S = 3
"""A request gets this long after the drain, to answer with the state that its exam was left in."""
_GRACE_S = 8
_SWITCH_INTERVAL_S = 0.001
"""A frame takes the interpreter's lock dozens of times, and may wait this long each time."""


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
        listener.listen()
    except OSError as error:
        listener.close()
        raise InputError(
            f"Can't listen on {host} port {port}: {error.strerror}. Choose another host or port."
        ) from None
    return listener


class Server(uvicorn.Server):
    """Runs the app under uvicorn. It stops if the service fails, and tells it when it stops."""

    def __init__(self, app: FastAPI, listener: socket.socket) -> None:
        self._service: Service = app.state.service
        settings = self._service.settings
        self._acceptor = Acceptor(settings, self._service.metrics)
        config = uvicorn.Config(
            RequestLimitMiddleware(app, self._acceptor, settings.idle_s),
            # uvloop would go round the sockets that note their clients' progress.
            loop="asyncio",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=math.ceil(settings.drain_s) + _LAST_STEP_S,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            ws="websockets-sansio",
            # A frame somewhat past the limit gets an error, and its stream goes on.
            ws_max_size=2 * MAX_LIVE_FRAME_BYTES,
            # A fast sender's pongs wait behind its frames, so a late one proves nothing.
            ws_ping_timeout=None,
            ws_per_message_deflate=False,
        )
        try:
            config.load()
        except (ssl.SSLError, AssertionError):
            raise InputError(
                "SCOPEWISE_TLS_CERT and SCOPEWISE_TLS_KEY must be a PEM certificate and its key."
            ) from None
        super().__init__(config)
        host, port = listener.getsockname()[:2]
        scheme = "https" if config.is_ssl else "http"
        self.url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
        self._listener = listener
        self._announced = False
        self._drain_s = 0.0

    def run_until_stopped(self) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        # A full collection would stall every stream while it walks the imported libraries.
        gc.freeze()
        try:
            self.run([self._listener])
        finally:
            gc.unfreeze()
        if self._service.failure:
            raise self._service.failure

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listener.listen(self.config.backlog)
        accepting = self._acceptor.accept(self._listener, self._protocol_for, self.config.ssl)
        self._accepting = asyncio.create_task(accepting)
        self._timing_out = asyncio.create_task(self._acceptor.enforce_timeouts())

    def _protocol_for(self, client: ClientSocket) -> asyncio.Protocol:
        return self.config.http_protocol_class(  # type: ignore[call-arg]
            config=self.config,
            server_state=self.server_state,
            app_state=self.lifespan.state | {STATE_KEY: client},
        )

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Drain on SIGTERM, but not on Ctrl-C. Either way the exit status is 0."""
        self._drain_s = self._service.settings.drain_s if sig == signal.SIGTERM else 0
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
        set_exit_deadline(self._drain_s)

    async def on_tick(self, counter: int) -> bool:
        if self._service.why_not_ready is None and not self._announced:
            self._announced = True
            logger.info("Ready at %s, on %s", self.url, self._service.models.provider)
        if self._accepting.done():
            self._accepting.result()
        return await super().on_tick(counter) or self._service.failure is not None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stop(self._drain_s)
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown(sockets)
        self._timing_out.cancel()


def check_can_work(settings: Settings) -> None:
    if not settings.redis_url:
        raise InputError("A worker needs SCOPEWISE_REDIS_URL. Without it, `serve` does the work.")
    if not settings.concurrent_exams:
        raise InputError("SCOPEWISE_CONCURRENT_EXAMS is 0, so this worker would do nothing.")


async def work_until_stopped(service: Service) -> None:
    """Take exams from Redis, with no routes, until a signal comes."""

    def stop(within_s: float) -> None:
        service.stop(within_s)
        set_exit_deadline(within_s)

    settings, loop = service.settings, asyncio.get_running_loop()
    if settings.metrics_port is not None:
        try:
            start_http_server(settings.metrics_port, settings.host, service.metrics.registry)
        except OSError as error:
            raise InputError(f"SCOPEWISE_METRICS_PORT can't be used: {error.strerror}.") from None
    async with service.running():
        loop.add_signal_handler(signal.SIGTERM, stop, settings.drain_s)
        loop.add_signal_handler(signal.SIGINT, stop, 0)
        announced = False
        while not service.drained:
            if not announced and service.why_not_ready is None:
                announced = True
                logger.info("Ready to work, on %s", service.models.provider)
            await asyncio.sleep(0.1)
    if service.failure:
        raise service.failure


def set_exit_deadline(drain_s: float) -> None:
    """Exit by force if stopping drags on, as it does on a hanging Redis. Dying loses nothing."""

    def leave() -> None:
        logger.warning("Stopping took too long. Redis or storage may be hanging.")
        os._exit(1)

    timer = threading.Timer(drain_s + _GRACE_S, leave)
    timer.daemon = True
    timer.start()
