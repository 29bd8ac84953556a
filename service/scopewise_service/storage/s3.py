"""Stores files in an S3 bucket, whose endpoint and credentials are in the AWS variables."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aiohttp import ClientError
from botocore.exceptions import BotoCoreError
from s3fs import S3FileSystem

from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

_PART_BYTES = 16 * 2**20
"""S3 takes 10,000 parts, so this covers the largest upload."""


class S3Files(Files):
    def __init__(self, url: str, scratch: Scratch) -> None:
        super().__init__()
        self._root, self._scratch = url.removeprefix("s3://").strip("/"), scratch
        # Other processes write to the bucket too, so no listing may be remembered.
        self._s3 = S3FileSystem(
            use_listings_cache=False, skip_instance_cache=True, max_concurrency=4
        )

    def read(self, key: str) -> bytes:
        with self._at(key) as path:
            content: bytes = self._s3.cat_file(path)
        return content

    def read_part(self, key: str, start: int, end: int) -> bytes:
        with self._at(key) as path:
            content: bytes = self._s3.cat_file(path, start=start, end=end)
        return content

    def exists(self, key: str) -> bool:
        with self._at(key) as path:
            return bool(self._s3.exists(path))

    def names(self, folder: str) -> list[str]:
        with self._at(folder) as path:
            try:
                return sorted(name.rpartition("/")[2] for name in self._s3.ls(path))
            except FileNotFoundError:
                return []

    def write(self, key: str, content: bytes = b"") -> None:
        with self._at(key) as path:
            self._s3.pipe_file(path, content)

    def create(self, key: str, content: bytes) -> bool:
        with self._at(key) as path:
            try:
                self._s3.pipe_file(path, content, mode="create")
            except FileExistsError:
                # A request that was repeated after a lost answer finds its own file.
                return self.read(key) == content
        return True

    def move_in(self, folder: str, draft: Path) -> None:
        with self._at(folder) as path:
            for file in draft.iterdir():
                self._s3.put_file(str(file), f"{path}/{file.name}", chunksize=_PART_BYTES)

    @contextmanager
    def local_folder(self, folder: str) -> Iterator[Path]:
        with self._scratch.folder() as copy:
            with self._at(folder) as path:
                for name in self.names(folder):
                    self._s3.get_file(f"{path}/{name}", str(copy / name))
            yield copy

    def remove(self, key: str) -> None:
        with self._at(key) as path:
            self._s3.rm_file(path)

    def remove_folder(self, folder: str) -> None:
        # They go one by one, since a bulk delete answers 200 whether or not each object went.
        with self._at(folder) as path:
            for file in self._s3.find(path):
                self._s3.rm_file(file)

    @contextmanager
    def _at(self, key: str) -> Iterator[str]:
        """Give a key's path, and raise `OSError` if S3 doesn't answer, which s3fs does not do."""
        try:
            yield f"{self._root}/{key}"
        except (BotoCoreError, ClientError) as error:
            raise OSError(errno.EIO, f"S3 can't be reached ({type(error).__name__})") from error
