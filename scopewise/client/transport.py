"""HTTP requests that are safe to repeat, repeated through an outage."""

from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from scopewise.client.servers import (
    NOT_SCOPEWISE,
    PASSING_STATUSES,
    RefusedError,
    Retries,
    Servers,
    detail_of,
)
from scopewise_schemas.errors import InputError

_Answer = TypeVar("_Answer", bound=BaseModel)


class Transport:
    def __init__(self, servers: Servers, patience_s: float) -> None:
        self._servers, self._patience_s = servers, patience_s
        # A server takes a while to flush a large upload to its disk.
        timeout = httpx.Timeout(600, connect=10)
        self._http = httpx.Client(headers=servers.headers, timeout=timeout)

    def close(self) -> None:
        self._http.close()

    def ask(self, kind: type[_Answer], method: str, path: str, **body: Any) -> _Answer:
        try:
            return kind.model_validate_json(self.request(method, path, **body))
        except ValidationError:
            raise InputError(NOT_SCOPEWISE) from None

    def request(self, method: str, path: str, **body: Any) -> bytes:
        if not path.startswith("/"):
            # Joined to the address, it could name another host, which would get the key.
            raise InputError(NOT_SCOPEWISE)
        retries = None
        while True:
            try:
                response = self._http.request(method, self._servers.address_of(path), **body)
            except httpx.RequestError as error:
                failure, pause = InputError(self._servers.unreachable(error)), ""
            else:
                self._servers.reached = True
                # The answer to an earlier try at erasing may have been lost.
                gone = retries and method == "DELETE" and response.status_code == 404
                if response.is_success or gone:
                    return response.content
                status = response.status_code
                failure = RefusedError(detail_of(status, response.content), status)
                if status not in PASSING_STATUSES:
                    raise failure
                pause = response.headers.get("retry-after", "")
            retries = retries or Retries(self._servers, self._patience_s)
            retries.wait(failure, int(pause) if pause.isdecimal() else 0)
