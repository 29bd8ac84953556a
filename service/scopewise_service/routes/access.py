"""Signs people in to the console and out again, and tells a caller who they are."""

from html import escape
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse

from scopewise_schemas.access import AccessMethods, Caller, SignedOut
from scopewise_service.auth import DOCUMENTED_KEY, VIEWER, CurrentCaller
from scopewise_service.auth.middleware import audit_refusal
from scopewise_service.auth.sessions import SESSION_COOKIE, Sessions
from scopewise_service.errors import AccessError, BusyError, documented
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService
from scopewise_service.plain_words import PLAIN_WORDS
from scopewise_service.proxy import link_to
from scopewise_service.routes.console import CONTENT_SECURITY_POLICY

if TYPE_CHECKING:
    from scopewise_service.auth.oidc import Provider

router = APIRouter()

_ATTEMPT_COOKIE, _ATTEMPT_S = "scopewise_sign_in", 1800
_FAILURE_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Not signed in · scopewise</title>
<link rel="stylesheet" href="../console/styles/base.css">
<link rel="stylesheet" href="../console/styles/sign-in.css">
<main class="not-signed-in">
<h1>You are not signed in</h1>
<p role="alert">{message}</p>
<p><small>{detail}</small></p>
<p><a href="sign-in?afresh=true">Sign in again</a></p>
</main>
</html>
"""


@router.get(
    "/v1/me", tags=["access"], dependencies=[DOCUMENTED_KEY, VIEWER], responses=documented({})
)
async def read_caller(caller: CurrentCaller) -> Caller:
    """Say which workspace and role the key or the person has."""
    return caller


@router.get("/auth/methods", include_in_schema=False)
async def read_methods(service: CurrentService) -> AccessMethods:
    settings = service.settings
    return AccessMethods(keys=settings.has_keys, sign_in=settings.oidc_issuer is not None)


async def _sessions(service: CurrentService) -> Sessions:
    if not service.settings.oidc_issuer:
        raise HTTPException(404)
    return Sessions(service.settings, service.files)


_Sessions = Annotated[Sessions, Depends(_sessions)]


@router.get("/auth/sign-in", include_in_schema=False, dependencies=[Depends(_sessions)])
async def begin_sign_in(request: Request, afresh: bool = False) -> Response:
    """Send the browser to the provider. With `afresh` it asks again who is there."""
    callback = _address("/auth/callback", request)
    try:
        url, attempt = await _provider(request).begin_sign_in(callback, afresh=afresh)
    except BusyError as error:
        return _failure_page(503, error.code, str(error))
    response = RedirectResponse(url, 302)
    _set_cookie(response, request, _ATTEMPT_COOKIE, attempt, _ATTEMPT_S)
    return response


@router.get("/auth/callback", include_in_schema=False)
async def finish_sign_in(
    request: Request, service: CurrentService, sessions: _Sessions
) -> Response:
    callback, attempt = _address("/auth/callback", request), request.cookies.get(_ATTEMPT_COOKIE)
    try:
        caller = await _provider(request).finish_sign_in(
            callback, request.query_params, attempt or ""
        )
    except AccessError as refusal:
        audit_refusal(request, refusal)
        return _failure_page(refusal.status_code, refusal.code, refusal.detail)
    except BusyError as error:
        return _failure_page(503, error.code, str(error))
    await run_in_threadpool(sessions.end, request.cookies.get(SESSION_COOKIE, ""))
    cookie = await run_in_threadpool(sessions.begin, caller)
    request.state.caller = caller
    service.audit.record("sign_in", request, Ref("", caller.workspace))
    response = RedirectResponse(link_to("/", request), 303)
    _set_cookie(response, request, _ATTEMPT_COOKIE, "", 0)
    # It has no age of its own, so that closing the browser signs out on a shared computer.
    _set_cookie(response, request, SESSION_COOKIE, cookie, None)
    return response


@router.post("/auth/sign-out", include_in_schema=False)
async def sign_out(
    request: Request, response: Response, service: CurrentService, sessions: _Sessions
) -> SignedOut:
    cookie = request.cookies.get(SESSION_COOKIE, "")
    if caller := await run_in_threadpool(sessions.caller_with, cookie):
        request.state.caller = caller
        service.audit.record("sign_out", request, Ref("", caller.workspace))
    await run_in_threadpool(sessions.end, cookie)
    _set_cookie(response, request, SESSION_COOKIE, "", 0)
    return SignedOut(provider_url=await _provider(request).sign_out_url(_address("/", request)))


def _provider(request: Request) -> "Provider":
    provider: Provider = request.state.provider
    return provider


def _address(path: str, request: Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc}{link_to(path, request)}"


def _set_cookie(
    response: Response, request: Request, name: str, value: str, lasts_s: int | None
) -> None:
    response.set_cookie(
        name,
        value,
        max_age=lasts_s,
        path=link_to("/", request),
        secure=request.url.scheme == "https",
        httponly=True,
        # The way back from the provider begins on another site.
        samesite="lax" if name == _ATTEMPT_COOKIE else "strict",
    )


def _failure_page(status: int, code: str, detail: str) -> HTMLResponse:
    message, detail = (detail, "") if status == 401 else (PLAIN_WORDS[code], detail)
    page = _FAILURE_PAGE.format(message=escape(message), detail=escape(detail))
    return HTMLResponse(page, status, {"Content-Security-Policy": CONTENT_SECURITY_POLICY})
