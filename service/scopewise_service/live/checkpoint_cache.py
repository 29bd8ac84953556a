"""Saves the end of each stream's journal every second, where it may be lost at any time."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import Redis, RedisError

from scopewise_service.ids import Ref
from scopewise_service.storage.files import Files

logger = logging.getLogger(__name__)

_SAVE = """
local holder, claim = tonumber(redis.call('HGET', KEYS[1], 'claim')) or 0, tonumber(ARGV[1])
if holder > claim or (holder < claim and ARGV[2] == '0') then return 0 end
redis.call('HSET', KEYS[1], 'claim', claim, 'chapter', ARGV[3])
redis.call('EXPIRE', KEYS[1], ARGV[4])
return 1
"""
"""It uses one key, so it runs on a cluster too."""
_LEAVE_ALONE_S = 2
"""Redis is left alone this long after a failure, so that not every frame waits for a timeout."""


class CheckpointCache(ABC):
    """Holds each stream's tail: the segment of its journal after the last snapshot."""

    @abstractmethod
    def holder(self, ref: Ref) -> int | None:
        """Return the fencing token that saved last, if that is known."""

    @abstractmethod
    def load(self, ref: Ref) -> bytes: ...

    @abstractmethod
    def save(self, ref: Ref, token: int, segment: bytes, *, take: bool = False) -> bool:
        """Save a tail, which only the holder may do, or with `take` any later token."""

    @abstractmethod
    def forget(self, ref: Ref) -> bool:
        """Drop a stream's tail. Return False if that has to be tried again."""


class FileCheckpointCache(CheckpointCache):
    """Keeps the tails in storage, for a server that runs without Redis."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._holders: dict[Ref, int] = {}

    def holder(self, ref: Ref) -> int | None:
        return self._holders.get(ref)

    def load(self, ref: Ref) -> bytes:
        try:
            return self._files.read(f"streams/{ref}/tail.json")
        except FileNotFoundError:
            return b""

    def save(self, ref: Ref, token: int, segment: bytes, *, take: bool = False) -> bool:
        holder = self._holders.get(ref, 0)
        if holder > token or (holder < token and not take):
            return False
        self._holders[ref] = token
        self._files.write_unsynced(f"streams/{ref}/tail.json", segment)
        return True

    def forget(self, ref: Ref) -> bool:
        self._holders.pop(ref, None)
        return True


class RedisCheckpointCache(CheckpointCache):
    """Keeps the tails in Redis. While down it seems empty, and streams use their snapshots."""

    def __init__(self, redis: Redis, keep_s: float) -> None:
        self._redis, self._keep_s = redis, math.ceil(keep_s)
        self._failed_at = -math.inf

    def holder(self, ref: Ref) -> int | None:
        token = self._field(ref, "claim")
        return int(token) if token else None

    def load(self, ref: Ref) -> bytes:
        return self._field(ref, "chapter")

    def save(self, ref: Ref, token: int, segment: bytes, *, take: bool = False) -> bool:
        with suppress(RedisError), self._if_up():
            return bool(
                self._redis.eval(_SAVE, 1, _key(ref), token, int(take), segment, self._keep_s)
            )
        return False

    def forget(self, ref: Ref) -> bool:
        with suppress(RedisError):
            self._redis.delete(_key(ref))
            return True
        return False

    def _field(self, ref: Ref, name: str) -> bytes:
        with suppress(RedisError), self._if_up():
            if isinstance(value := self._redis.hget(_key(ref), name), bytes):
                return value
        return b""

    @contextmanager
    def _if_up(self) -> Iterator[None]:
        if time.monotonic() - self._failed_at < _LEAVE_ALONE_S:
            raise RedisError
        try:
            yield
        except RedisError:
            self._failed_at = time.monotonic()
            logger.warning("Redis is unavailable. Streams are saved only at their snapshots.")
            raise


def _key(ref: Ref) -> str:
    return f"scopewise:stream:{ref}"
