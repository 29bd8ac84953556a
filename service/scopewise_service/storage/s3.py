"""Stores files in an S3 bucket, whose endpoint and credentials are in the AWS variables."""

import errno
import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

from aiobotocore.session import AioSession
from aiohttp import ClientError
from botocore.exceptions import BotoCoreError
from s3fs import S3FileSystem

from scopewise_service.ids import new_id
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

_PART_BYTES = 16 * 2**20
"""S3 takes 10,000 parts, so this covers the largest upload."""
_PARTS_AT_ONCE = 4
_CONFLICT_PAUSES_S = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 1, 2)
_KEY = re.compile(r"<Key>([^<]*)")
_PREFIX = re.compile(r"<CommonPrefixes>\s*<Prefix>([^<]*)")


class S3Files(Files):
    """Makes one request for most calls. s3fs's own `ls`, `exists` and `find` make several."""

    def __init__(self, url: str, scratch: Scratch) -> None:
        super().__init__()
        self._bucket, _, prefix = url.removeprefix("s3://").strip("/").partition("/")
        self._prefix, self._scratch = prefix and f"{prefix}/", scratch
        session = AioSession()
        session.register("before-parse.s3.ListObjectsV2", _parse_only_keys)
        # Other processes write to the bucket too, so no listing may be remembered. With more
        # concurrency, each read would first ask for the size.
        self._s3 = S3FileSystem(
            session=session, use_listings_cache=False, skip_instance_cache=True, max_concurrency=1
        )

    def read(self, key: str) -> bytes:
        with self._at(key) as path:
            content: bytes = self._s3.cat_file(path)
        return content

    def read_part(self, key: str, start: int, end: int) -> bytes:
        try:
            with self._at(key) as path:
                # S3 answers an empty range with the whole object.
                content: bytes = self._s3.cat_file(path, start=start, end=max(end, start + 1))
        except OSError as error:
            if _status(error) == 416:  # It starts past the end.
                return b""
            raise
        return content if end > start else b""

    def exists(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._call("head_object", key))
        # It may be a folder. This also tells a missing bucket, which a HEAD can't.
        return bool(next(self._list(key, MaxKeys=1)))

    def names(self, folder: str) -> list[str]:
        found = (
            name.removesuffix("/") for page in self._list(folder, Delimiter="/") for name in page
        )
        return sorted(filter(None, dict.fromkeys(found)))

    def walk(self, folder: str) -> list[str]:
        return sorted(name for page in self._list(folder) for name in page)

    def copy(self, key: str, target: str) -> None:
        with self._at(key) as path, self._at(target) as new_path:
            self._s3.cp_file(path, new_path)

    def write(self, key: str, content: bytes = b"") -> None:
        with self._at(key) as path:
            self._s3.pipe_file(path, content)

    def create(self, key: str, content: bytes) -> bool:
        mark = {"writer": new_id()}
        for pause_s in _CONFLICT_PAUSES_S:
            try:
                self._call("put_object", key, Body=content, IfNoneMatch="*", Metadata=mark)
            except OSError as error:
                # Only the status is the same on every server. 409 means that writes have raced.
                if _status(error) not in (409, 412):
                    raise
                with suppress(FileNotFoundError):
                    # A request that was repeated after a lost answer finds its own file.
                    return mark["writer"] in self._call("head_object", key)["Metadata"].values()
                time.sleep(pause_s * random.uniform(0.5, 1.5))
            else:
                return True
        raise OSError(errno.EBUSY, "S3 keeps reporting a conflict between writes")

    def move_in(self, folder: str, draft: Path) -> None:
        with self._at(folder) as path:
            for file in draft.iterdir():
                self._s3.put_file(
                    str(file),
                    f"{path}/{file.name}",
                    chunksize=_PART_BYTES,
                    max_concurrency=_PARTS_AT_ONCE,
                )

    @contextmanager
    def local_folder(self, folder: str) -> Iterator[Path]:
        with self._scratch.folder() as copy:
            for name in self.names(folder):
                with self._at(f"{folder}/{name}") as path:
                    self._s3.get_file(path, str(copy / name))
            yield copy

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._call("delete_object", key)

    def remove_folder(self, folder: str) -> None:
        # They go one by one, since a bulk delete answers 200 whether or not each object went.
        for name in self.walk(folder):
            self.remove(f"{folder}/{name}")

    def _list(self, folder: str, **query: object) -> Iterator[list[str]]:
        """Yield the keys under a folder, without its name. A request gives 1,000 at most."""
        prefix = self._prefix + (folder and f"{folder}/")
        while True:
            with _as_os_errors():
                page = self._s3.call_s3(
                    "list_objects_v2", Bucket=self._bucket, Prefix=prefix, **query
                )
            yield [key[len(prefix) :] for key in page["Keys"]]
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _call(self, method: str, key: str, **arguments: object) -> Any:
        with _as_os_errors():
            return self._s3.call_s3(
                method, Bucket=self._bucket, Key=self._prefix + key, **arguments
            )

    @contextmanager
    def _at(self, key: str) -> Iterator[str]:
        with _as_os_errors():
            yield f"{self._bucket}/{self._prefix}{key}"


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise `OSError` if S3 doesn't answer, and never take a missing bucket for a missing file."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise OSError(errno.EIO, f"S3 can't be reached ({type(error).__name__})") from error
    except FileNotFoundError as error:
        if _response(error).get("Error", {}).get("Code") == "NoSuchBucket":
            raise OSError(errno.ENODEV, "The bucket does not exist") from error
        raise
    except OSError as error:
        if _status(error) == 507:  # This is how MinIO says that its disks are full.
            raise OSError(errno.ENOSPC, "No space left in the bucket") from error
        raise


def _response(error: OSError) -> dict[str, Any]:
    """Return the answer that s3fs has turned into this error."""
    return getattr(error.__cause__, "response", None) or {}


def _status(error: OSError) -> int:
    return int(_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _parse_only_keys(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Put a listing's keys and prefixes under `Keys`, and hide its entries from botocore.

    It would parse each one's date, size and tag in Python, which holds up the live streams.
    """
    if response_dict["status_code"] != 200:
        return
    listing = response_dict["body"].decode()
    keys = _KEY.findall(listing) + _PREFIX.findall(listing)
    if "<EncodingType>url<" in listing:
        keys = [unquote_plus(key) if "%" in key or "+" in key else key for key in keys]
    customized_response_dict["Keys"] = keys
    for tag in ("Contents", "CommonPrefixes"):
        if f"</{tag}>" in listing:
            listing = listing.partition(f"<{tag}>")[0] + listing.rpartition(f"</{tag}>")[2]
    response_dict["body"] = listing.encode()
