"""Finds out who is calling, from the headers alone and before any body is read."""

import base64
import ipaddress
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fastapi.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scopewise_schemas.access import LOCAL_OWNER, Caller, Role
from scopewise_service.auth.claims import NoRightsError
from scopewise_service.auth.keys import ApiKeys
from scopewise_service.auth.roles import requirements_of
from scopewise_service.auth.sessions import SESSION_COOKIE, Sessions
from scopewise_service.errors import AccessError, BusyError, problem_response
from scopewise_service.proxy import route_path
from scopewise_service.settings import Settings

if TYPE_CHECKING:
    from scopewise_service.auth.oidc import Provider

_PROBES = ("/healthz", "/readyz")
_SUBPROTOCOL, _KEY_SUBPROTOCOL = "scopewise", "scopewise.key."
"""A browser can set no other header of a handshake, and a key in the query would reach logs."""
_TAKES_BASIC = "/v1/dicomweb/"
"""A PACS may know only Basic. No answer asks for it, so no browser will send it by itself."""
_ANYONE = Caller(workspace=LOCAL_OWNER, role=Role.ADMIN)


class AuthMiddleware:
    """Sets a request's `state.caller` under /v1, and `state.provider` for the sign-in routes."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings, self._keys = app, settings, ApiKeys(settings)
        self._provider: Provider | None = None
        if settings.oidc_issuer:
            from scopewise_service.auth import oidc

            self._provider = oidc.Provider(settings)
        self._origins = settings.allowed_origins
        self._hosts = {_hostname(host) for host in settings.allowed_hosts}
        self._any_host = settings.checks_callers and not self._hosts
        self._hosts |= {"localhost", settings.host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (path := route_path(scope)) not in _PROBES:
            connection = HTTPConnection(scope)
            connection.state.provider = self._provider
            try:
                self._check_host(connection)
                # The console must load in order to show a refusal, and its files are public.
                if not path.startswith("/console/"):
                    self._check_origin(connection)
                if path.startswith("/v1"):
                    connection.state.caller = await self._identify(connection)
                    receive = _checking_role(receive, connection)
            except (AccessError, BusyError, OSError) as error:
                if isinstance(error, AccessError):
                    audit_refusal(connection, error)
                await problem_response(connection, error)(scope, receive, send)
                return
        if _SUBPROTOCOL in _subprotocols(scope):
            send = _choosing_subprotocol(send)
        await self._app(scope, receive, send)

    def _check_host(self, connection: HTTPConnection) -> None:
        """Refuse unknown names: a web page can point its own name here, but not an IP address."""
        name = _hostname(connection.headers.get("host", ""))
        if not (self._any_host or name in self._hosts or _ip_address(name)):
            raise AccessError(
                403, "forbidden", "The Host is unknown. List it in SCOPEWISE_ALLOWED_HOSTS."
            )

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
        raise AccessError(403, "forbidden", detail)

    async def _identify(self, connection: HTTPConnection) -> Caller:
        if not self._settings.checks_callers:
            return _ANYONE
        if given := _given_key(connection):
            caller = self._keys.caller_with(given)
            if self._provider and not caller:
                caller = await self._provider.caller_with(given)
        elif self._provider:
            cookie = connection.cookies.get(SESSION_COOKIE)
            sessions = Sessions(self._settings, connection.app.state.service.files)
            caller = await run_in_threadpool(sessions.caller_with, cookie) if cookie else None
        else:
            caller = None
        if caller:
            return caller
        if self._provider:
            detail = "Sign in, or send a valid key or JWT as `Authorization: Bearer KEY`."
            raise AccessError(401, "sign_in_needed", detail)
        detail = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        raise AccessError(401, "unauthorized", detail)


def audit_refusal(connection: HTTPConnection, refusal: AccessError) -> None:
    subject = refusal.subject if isinstance(refusal, NoRightsError) else None
    audit = connection.app.state.service.audit
    audit.record_refusal(connection, refusal.status_code, refusal.code, subject)


def _checking_role(receive: Receive, connection: HTTPConnection) -> Receive:
    """Check the route's role at the first read, as FastAPI parses a body before dependencies."""
    is_checked = False

    async def checking() -> Message:
        nonlocal is_checked
        if not is_checked:
            is_checked = True
            for requires in requirements_of(connection.scope.get("route")):
                await requires(connection)
        return await receive()

    return checking if connection.scope["type"] == "http" else receive


def _given_key(connection: HTTPConnection) -> bytes:
    for offered in _subprotocols(connection.scope):
        if offered.startswith(_KEY_SUBPROTOCOL):
            with suppress(ValueError):
                return base64.urlsafe_b64decode(offered.removeprefix(_KEY_SUBPROTOCOL) + "==")
    scheme, _, given = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and route_path(connection.scope).startswith(_TAKES_BASIC):
        with suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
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
