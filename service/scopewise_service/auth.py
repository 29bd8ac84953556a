"""Decides who may talk to the server, from the headers alone and before any body is read."""

import base64
import hashlib
import hmac
import ipaddress
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scopewise_schemas.access import Caller, Role
from scopewise_schemas.errors import InputError
from scopewise_service.errors import problem_response
from scopewise_service.proxy import route_path
from scopewise_service.settings import Settings

LOCAL_OWNER = "local"
"""This owner has everything on a server without keys."""

_PROBES = ("/healthz", "/readyz")
_SUBPROTOCOL, _KEY_SUBPROTOCOL = "scopewise", "scopewise.key."
"""A browser can set no other header of a handshake, and a key in the query would reach logs."""


def owner_of(key: str) -> str:
    """Return a key's name in storage and logs, by a hash too slow to give the key away."""
    return hashlib.scrypt(key.encode(), salt=b"scopewise", n=2**14, r=8, p=1, dklen=8).hex()


def check_exposure(settings: Settings) -> None:
    address = _ip_address(settings.host)
    loopback = address.is_loopback if address else settings.host == "localhost"
    if not (loopback or settings.api_keys or settings.allow_no_keys):
        raise InputError(
            f"On {settings.host}, anyone on the network could read and erase exams. "
            "Set SCOPEWISE_API_KEYS, or pass --allow-no-keys if a proxy checks who calls."
        )


class AuthMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        keys = [key.get_secret_value() for key in settings.api_keys]
        self._owners = {key.encode(): owner_of(key) for key in keys}
        self._origins = settings.allowed_origins
        self._hosts = {_hostname(host) for host in settings.allowed_hosts}
        self._any_host = bool(keys) and not self._hosts
        self._hosts |= {"localhost", settings.host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (path := route_path(scope)) not in _PROBES:
            connection = HTTPConnection(scope)
            try:
                self._check_host(connection)
                # The console must load in order to show a refusal, and its files are public.
                if not path.startswith("/console/"):
                    self._check_origin(connection)
                if path.startswith("/v1"):
                    workspace = self._identify(connection)
                    connection.state.caller = Caller(workspace=workspace, role=Role.ADMIN)
            except HTTPException as refusal:
                await problem_response(connection, refusal)(scope, receive, send)
                return
        if _SUBPROTOCOL in _subprotocols(scope):
            send = _choosing_subprotocol(send)
        await self._app(scope, receive, send)

    def _check_host(self, connection: HTTPConnection) -> None:
        """Refuse unknown names: a web page can point its own name here, but not an IP address."""
        name = _hostname(connection.headers.get("host", ""))
        if not (self._any_host or name in self._hosts or _ip_address(name)):
            raise HTTPException(403, "The Host is unknown. List it in SCOPEWISE_ALLOWED_HOSTS.")

    def _check_origin(self, connection: HTTPConnection) -> None:
        if (origin := connection.headers.get("origin")) is None:
            return
        host = connection.headers.get("host", "").lower()
        if origin.lower() in (f"http://{host}", f"https://{host}", *self._origins):
            return
        detail = "Pages of this Origin may not call. List it in SCOPEWISE_ALLOWED_ORIGINS."
        # Another port is another origin, so a Host that has lost its port can't be let through.
        has_lost_port = origin.lower().partition("://")[2].rpartition(":")[0] == host
        if has_lost_port or connection.headers.get("sec-fetch-site") == "same-origin":
            detail += (
                " Or have the proxy in front of the server pass on the Host with its port, "
                "which in nginx is $http_host."
            )
        raise HTTPException(403, detail)

    def _identify(self, connection: HTTPConnection) -> str:
        if not self._owners:
            return LOCAL_OWNER
        given = _given_key(connection)
        for key, owner in self._owners.items():
            if hmac.compare_digest(given, key):
                return owner
        raise HTTPException(
            401,
            "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
            {"WWW-Authenticate": "Bearer"},
        )


def _given_key(connection: HTTPConnection) -> bytes:
    for offered in _subprotocols(connection.scope):
        if offered.startswith(_KEY_SUBPROTOCOL):
            with suppress(ValueError):
                return base64.urlsafe_b64decode(offered.removeprefix(_KEY_SUBPROTOCOL) + "==")
    scheme, _, given = connection.headers.get("authorization", "").partition(" ")
    return given.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _subprotocols(scope: Scope) -> list[str]:
    """List the offered subprotocols. Some servers hand over the header's line whole."""
    return [name.strip() for line in scope.get("subprotocols", ()) for name in line.split(",")]


def _choosing_subprotocol(send: Send) -> Send:
    """Accept our subprotocol, or a browser would hang up. The key's is never echoed."""

    async def choosing(message: Message) -> None:
        accepts = message["type"] == "websocket.accept"
        await send({**message, "subprotocol": _SUBPROTOCOL} if accepts else message)

    return choosing


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


async def _caller(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]


@dataclass(frozen=True)
class Requires:
    """States a route's least role, and gives the route its caller's workspace."""

    role: Role

    async def __call__(self, caller: CurrentCaller) -> str:
        if not caller.role.includes(self.role):
            raise HTTPException(403, f"This needs the role {self.role}.")
        return caller.workspace


VIEWER, CLINICIAN, ADMIN = (Depends(Requires(role)) for role in Role)
Viewer = Annotated[str, VIEWER]
Clinician = Annotated[str, CLINICIAN]
Admin = Annotated[str, ADMIN]
DOCUMENTED_KEY = Depends(HTTPBearer(auto_error=False, description="If the server has keys."))
"""This only tells OpenAPI of the key, which `AuthMiddleware` has checked by then."""
