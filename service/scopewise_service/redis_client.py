"""Connects to Redis at any address that the queue takes: a server, Sentinels or a cluster."""

import threading
from typing import Any
from urllib.parse import urlsplit

from redis import ConnectionError, Redis, RedisCluster, Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

_TIMEOUT_S = 0.5


def connect_redis(url: str) -> Redis:
    """Return a client that connects when it is first used. A bad address is a `ValueError`."""
    options: dict[str, Any] = {
        "socket_timeout": _TIMEOUT_S,
        "socket_connect_timeout": _TIMEOUT_S,
        # The one retry replaces a connection that a restart or a failover has left stale.
        "retry": Retry(NoBackoff(), 1),
    }
    scheme = url.partition("://")[0]
    if scheme in ("redis+sentinel", "rediss+sentinel"):
        return _through_sentinels(url, options)
    if scheme in ("redis+cluster", "rediss+cluster"):
        return _Cluster(url.replace("+cluster", "", 1), options)
    return Redis.from_url(url, **options)


def check_writable(redis: Redis) -> None:
    """Raise unless Redis takes a write. One that is full, or a replica, still answers a ping."""
    redis.set("scopewise:probe", "", ex=10)


def _through_sentinels(url: str, options: dict[str, Any]) -> Redis:
    # The queue's own parser, so that the two can't read one address in two ways.
    from docket._redis_sentinel import parse_sentinel_url

    found = parse_sentinel_url(url)
    sentinels = Sentinel(found.sentinels, sentinel_kwargs=options | found.sentinel_kwargs)
    master: Redis = sentinels.master_for(
        found.service_name, db=found.db, **options | found.connection_kwargs
    )
    return master


class _Cluster(Redis):
    """Acts as one server. `RedisCluster` can't be made while the cluster is down, and some of its
    errors are no `RedisError`."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        super().__init__()
        self._url, self._options = url, options
        self._cluster: RedisCluster | None = None
        self._connecting = threading.Lock()
        node = Redis.from_url(url).get_connection_kwargs()
        if not urlsplit(url).hostname or node.get("db"):
            raise ValueError("A cluster's address needs a host, and takes no database.")

    def execute_command(self, *args: Any, **options: Any) -> Any:
        try:
            with self._connecting:
                cluster = self._cluster or RedisCluster.from_url(self._url, **self._options)
                self._cluster = cluster
            return cluster.execute_command(*args, **options)  # type: ignore[no-untyped-call]
        except RedisClusterException as error:
            if isinstance(error.__cause__, ConnectionError):  # It may be a wrong password.
                raise error.__cause__ from None
            raise ConnectionError("The Redis Cluster can't be reached, or lacks slots.") from error

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
