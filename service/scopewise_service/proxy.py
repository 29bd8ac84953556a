"""Serves under a reverse proxy's path prefix, and says when a proxy drops a WebSocket's upgrade."""

import re

from fastapi import APIRouter, HTTPException
from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

router = APIRouter()

_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)+", re.ASCII)
"""A prefix goes into links and pages, so it can hold neither a host nor markup."""


class PrefixMiddleware:
    """Makes `X-Forwarded-Prefix` the request's ASGI `root_path`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (path := route_path(scope)).startswith("/"):
            prefix = Headers(scope=scope).get("x-forwarded-prefix", "").rstrip("/")
            if _PREFIX.fullmatch(prefix):
                # A client that joins a link to the server's address sends the prefix twice.
                is_doubled = path.startswith(f"{prefix}/v1/")
                scope = {
                    **scope,
                    "root_path": prefix,
                    "path": path if is_doubled else prefix + path,
                }
        await self._app(scope, receive, send)


def route_path(scope: Scope) -> str:
    """Return the path as the router matches it, without the prefix. Every check must use this."""
    return get_route_path(scope)


def link_to(path: str, request: HTTPConnection) -> str:
    """Return a route's path as the caller reaches it."""
    return f"{request.scope.get('root_path', '')}{path}"


def with_links(result: bytes, request: HTTPConnection) -> bytes:
    """Put the prefix before the pictures' URLs in a stored result, which is too long to parse."""
    # Inside a JSON string these quotation marks would be escaped, so only the field can match.
    return result.replace(b'"url":"/v1/', f'"url":"{link_to("/v1/", request)}'.encode())


@router.get("/v1/streams", include_in_schema=False)
async def require_upgrade() -> None:
    raise HTTPException(
        426,
        "This route takes a WebSocket, but the upgrade did not arrive. A proxy in front of the "
        "server must use HTTP/1.1, and pass on the headers Upgrade and Connection.",
        {"Upgrade": "websocket"},
    )
