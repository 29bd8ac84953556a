"""Repeats HTTP requests through an outage, over the addresses that a client may try."""

import random
import re
import time
from collections import deque
from collections.abc import Sequence
from io import BytesIO
from typing import Any, BinaryIO, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Problem

NOT_SCOPEWISE = "The answer is not a scopewise server's. Check the server's address."
PASSING_STATUSES = (408, 429, 502, 503, 504)
"""The same request may succeed later."""
TIMEOUT = httpx.Timeout(600, connect=10)
"""A server takes a while to flush a large upload to its disk."""
JOIN_TIMEOUT = httpx.Timeout(600, connect=10, read=3600)
"""A server on S3 joins an upload's parts, and stores them again."""
VIDEO_TIMEOUT = httpx.Timeout(600, connect=10, read=None)
"""Encoding a video may take hours, and asking again would start it anew."""
_FROM_A_PROXY = {
    413: "A proxy in front of the server limits the upload's size. "
    "Lift its limit, which in nginx is client_max_body_size.",
    502: "A proxy answered, but it can't reach the server.",
    504: "A proxy answered, but the server behind it took too long.",
}
"""These explain a status that comes without the server's problem document."""


class RefusedError(InputError):
    """The server answered with an error."""

    def __init__(self, detail: str, status: int) -> None:
        super().__init__(detail)
        self.status = status
        self.retry_after_s = 0


class UnreachableError(InputError):
    """No answer came, or it broke off."""


def is_passing(error: InputError) -> bool:
    if isinstance(error, RefusedError):
        return error.status in PASSING_STATUSES
    return isinstance(error, UnreachableError)


class Servers:
    """Lists servers that share one Redis and one storage, so that any can replace another."""

    def __init__(self, addresses: str | Sequence[str], api_key: str | None) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        self._urls = deque(_parse_url(address.strip()) for address in listed or [""])
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InputError("An API key can hold only printable ASCII characters.")
        self.headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self.reached = False

    def __len__(self) -> int:
        return len(self._urls)

    def address_of(self, path: str, *, with_password: bool = True) -> str:
        url = self._urls[0] if with_password else self._urls[0].copy_with(userinfo=b"")
        return str(url).rstrip("/") + path

    def take_next(self) -> None:
        self._urls.rotate(-1)

    def unreachable(self, error: Exception) -> str:
        return (
            f"Can't reach the server at {self._urls[0].netloc.decode()} ({error}). "
            "Check its address, or start it with `scopewise serve`."
        )


class Retries:
    """Paces one run of failures. A server that never answered is taken to be mistyped."""

    def __init__(self, servers: Servers, patience_s: float) -> None:
        self._servers = servers
        self._deadline = time.monotonic() + patience_s
        self._failures = 0

    def wait(self, failure: InputError) -> None:
        """Pause, and turn to the next server. Raises once it is time to give up."""
        at_least_s = failure.retry_after_s if isinstance(failure, RefusedError) else 0
        self._failures += 1
        hopeless = not self._servers.reached and self._failures >= len(self._servers)
        if hopeless or time.monotonic() + at_least_s > self._deadline:
            raise failure
        self._servers.take_next()
        time.sleep(at_least_s + min(0.1 * self._failures, 1) * random.uniform(0.5, 1))


def detail_of(status: int, body: bytes | bytearray) -> str:
    try:
        return Problem.model_validate_json(body).detail
    except ValidationError:
        return f"HTTP {status}: {_FROM_A_PROXY.get(status, NOT_SCOPEWISE)}"


def path_of(link: str) -> str:
    """Return the path of a link that a server gave, less the prefix that its address has too."""
    return re.sub(r"^/[^?]*(?=/v1/)", "", link)


def _parse_url(server: str) -> httpx.URL:
    """Parse an address. A `ws://` one names the same server as its `http://` twin."""
    advice = "The server's address must be a URL such as http://127.0.0.1:8000."
    try:
        url = httpx.URL(server)
    except httpx.InvalidURL:
        raise InputError(advice) from None
    scheme = url.scheme.replace("ws", "http")
    if scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        raise InputError(advice)
    return url.copy_with(scheme=scheme)


_Answer = TypeVar("_Answer", bound=BaseModel)


class Transport:
    def __init__(self, servers: Servers, patience_s: float) -> None:
        self._servers, self._patience_s = servers, patience_s
        self._http = httpx.Client(headers=servers.headers, timeout=TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def ask(self, kind: type[_Answer], method: str, path: str, **body: Any) -> _Answer:
        try:
            return kind.model_validate_json(self.request(method, path, **body))
        except ValidationError:
            raise InputError(NOT_SCOPEWISE) from None

    def request(self, method: str, path: str, **body: Any) -> bytes:
        content = BytesIO()
        self.download(content, method, path, **body)
        return content.getvalue()

    def download(self, file: BinaryIO, method: str, path: str, **body: Any) -> None:
        """Write the answer to a file as it comes. One that breaks off is begun again."""
        self.send(method, path, file, **body)

    def retries(self) -> Retries:
        return Retries(self._servers, self._patience_s)

    def send(
        self, method: str, path: str, into: BinaryIO | None = None, **body: Any
    ) -> httpx.Response:
        """Repeat a request until it succeeds, or fails for good."""
        retries = None
        while True:
            try:
                return self.send_once(method, path, into, **body)
            except InputError as error:
                # The answer to an earlier try at erasing may have been lost.
                is_gone = isinstance(error, RefusedError) and error.status == 404
                if is_gone and retries and method == "DELETE":
                    return httpx.Response(204)
                if not is_passing(error):
                    raise
                retries = retries or self.retries()
                retries.wait(error)

    def send_once(
        self, method: str, path: str, into: BinaryIO | None = None, **body: Any
    ) -> httpx.Response:
        if not path.startswith("/"):
            # Joined to the address, it could name another host, which would get the key.
            raise InputError(NOT_SCOPEWISE)
        try:
            response = self._try(into or BytesIO(), method, path, **body)
        except httpx.RequestError as error:
            raise UnreachableError(self._servers.unreachable(error)) from None
        self._servers.reached = True
        if response.is_success:
            return response
        refusal = RefusedError(
            detail_of(response.status_code, response.content), response.status_code
        )
        if (pause := response.headers.get("retry-after", "")).isdecimal():
            refusal.retry_after_s = int(pause)
        raise refusal

    def _try(self, file: BinaryIO, method: str, path: str, **body: Any) -> httpx.Response:
        file.seek(0)
        file.truncate()
        with self._http.stream(method, self._servers.address_of(path), **body) as response:
            if response.is_success:
                file.writelines(response.iter_bytes())
            else:
                response.read()
        return response
