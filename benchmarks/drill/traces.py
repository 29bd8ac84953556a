"""Finds what is left of a patient, on disk and in Redis."""

import os
from contextlib import suppress
from pathlib import Path

from redis import Redis

from benchmarks.drill.cluster import Process


def holds(content: bytes | str, *values: str) -> bool:
    """Tell whether any of the values is in the content, in any letter case."""
    content = (content.encode() if isinstance(content, str) else content).lower()
    return any(value.encode().lower() in content for value in values)


def paths(folder: Path) -> list[str]:
    """List all files and folders below one that may be changing."""
    return [
        str(Path(parent, name).relative_to(folder))
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    ]


def holders(folder: Path, *values: str) -> list[str]:
    """List the paths that have any of the values in their name or content."""
    found = []
    for path in paths(folder):
        with suppress(FileNotFoundError):
            content = (folder / path).read_bytes() if (folder / path).is_file() else b""
            found += [path] if holds(path, *values) or holds(content, *values) else []
    return found


def redis_dump(redis: Process) -> bytes:
    """Return all that Redis has, without the compression that would hide a text."""
    with Redis.from_url(redis.url) as client:
        client.config_set("rdbcompression", "no")
        client.save()
    return redis.log.with_name("dump.rdb").read_bytes()
