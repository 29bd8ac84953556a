"""Repeats background work."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from scopewise_service.metrics import Metrics

logger = logging.getLogger(__name__)


async def repeat(period_s: float, job: Callable[[], Awaitable[object]], metrics: Metrics) -> None:
    """Repeat a job for ever. One damaged file or one outage must not stop the service."""
    while True:
        started_at = time.monotonic()
        try:
            await job()
        except Exception as error:
            metrics.storage_errors.inc(isinstance(error, OSError))
            logger.exception("Background work failed, and will be tried again")
        await asyncio.sleep(max(period_s, time.monotonic() - started_at))
