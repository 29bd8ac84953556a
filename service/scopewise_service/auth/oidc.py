"""Talks OpenID Connect to the identity provider, through Authlib and joserfc.

Import this only where a provider is set, since those libraries take long to load.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.common.security import generate_token
from authlib.common.urls import add_params_to_uri
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from scopewise_schemas.access import Caller
from scopewise_schemas.base import Schema
from scopewise_service.auth.claims import caller_from
from scopewise_service.errors import AccessError, BusyError
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

_TIMEOUT_S = 10
_LEEWAY_S = 5
"""Clocks may differ by this much."""
_KEYS_LAST_S = 600
"""A key that the provider has withdrawn is trusted for this long at most, while it answers."""
_FETCH_EVERY_S = 1
"""Forged tokens can't make a server ask the provider more often."""

# No algorithm with a shared secret is here, since a public key could be passed off as one.
_REGISTRY = jws.JWSRegistry(
    algorithms=[f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)],
    strict_check_header=False,
)
_REGISTRY.max_header_length = 8192  # Some providers put their certificate there.
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, RecursionError)


class Metadata(Schema):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str
    token_endpoint: str
    end_session_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Discovery(NamedTuple):
    metadata: Metadata
    keys: KeySet


class Provider:
    """Is first asked when someone needs it, so that a server starts while it is down."""

    def __init__(self, settings: Settings) -> None:
        assert settings.oidc_issuer
        assert settings.oidc_client_id
        self._settings = settings
        self._issuer, self._client_id = settings.oidc_issuer.rstrip("/"), settings.oidc_client_id
        self._known: Discovery | None = None
        self._failure: BusyError | None = None
        self._asked_at = self._answered_at = -math.inf
        self._asking = asyncio.Lock()

    async def caller_with(self, bearer: bytes) -> Caller | None:
        """Return whom a JWT stands for, or None if it is no JWT, and so is just a wrong key."""
        try:
            jws.extract_compact(bearer, registry=_REGISTRY)
        except _MALFORMED:
            return None
        audiences = [self._client_id, *filter(None, [self._settings.oidc_audience])]
        return caller_from((await self._verified(bearer, audiences)).claims, self._settings)

    async def begin_sign_in(self, callback: str, *, afresh: bool) -> tuple[str, str]:
        """Return where to send the browser, and the secrets that it has to bring back."""
        metadata = (await self.discover(since=time.monotonic())).metadata
        state, nonce, verifier = generate_token(), generate_token(), generate_token(64)
        async with self._client(redirect_uri=callback) as client:
            url, _ = client.create_authorization_url(
                metadata.authorization_endpoint,
                state=state,
                code_verifier=verifier,
                nonce=nonce,
                **({"prompt": "login"} if afresh else {}),
            )
        return url, f"{state}.{nonce}.{verifier}"

    async def finish_sign_in(self, callback: str, answer: Mapping[str, str], kept: str) -> Caller:
        """Redeem the code in the provider's `answer`. `kept` is what `begin_sign_in` returned."""
        if "error" in answer:
            raise _not_signed_in("The identity provider has declined the sign-in.")
        state, nonce, verifier, *_ = *kept.split("."), "", ""
        if not (state and nonce and answer.get("state") == state and answer.get("code")):
            raise _not_signed_in("The sign-in took too long, or began in another browser or tab.")
        metadata = (await self.discover()).metadata
        try:
            with _reaching_provider():
                async with self._client(metadata, redirect_uri=callback) as client:
                    tokens = await client.fetch_token(
                        metadata.token_endpoint,
                        grant_type="authorization_code",
                        code=answer["code"],
                        code_verifier=verifier,
                    )
        except AuthlibBaseError:
            raise _not_signed_in(
                "The identity provider has refused the code. "
                "If it always does, check SCOPEWISE_OIDC_CLIENT_SECRET."
            ) from None
        token = await self._verified(str(tokens.get("id_token")).encode(), [self._client_id])
        expected = {"nonce": nonce, "client_id": self._client_id}
        with _checking_token():
            CodeIDToken(token.claims, token.header, params=expected).validate(leeway=_LEEWAY_S)
        return caller_from(token.claims, self._settings)

    async def sign_out_url(self, console: str) -> str | None:
        with suppress(BusyError):
            if endpoint := (await self.discover()).metadata.end_session_endpoint:
                query = {"client_id": self._client_id, "post_logout_redirect_uri": console}
                return str(add_params_to_uri(endpoint, query))
        return None

    async def discover(self, since: float | None = None) -> Discovery:
        """Return the provider's addresses and keys, as of the time `since` or later.

        Without that time, recent ones do, and older ones while the provider is down.
        """
        if since is not None:
            return await self._refresh(since)
        now = time.monotonic()
        if self._known is None:
            return await self._refresh(now)
        if now - self._answered_at > _KEYS_LAST_S and not self._asking.locked():
            with suppress(BusyError):
                await self._refresh(now)
        return self._known

    async def _refresh(self, since: float) -> Discovery:
        """Ask the provider. Callers that wait together share an answer, or a failure."""
        async with self._asking:
            if (self._answered_at if self._failure else self._asked_at) < since:
                await asyncio.sleep(max(self._asked_at + _FETCH_EVERY_S - time.monotonic(), 0))
                asked_at = time.monotonic()
                try:
                    self._known, self._failure = await self._fetch(), None
                except BusyError as failure:
                    self._failure = failure
                self._asked_at, self._answered_at = asked_at, time.monotonic()
            if self._failure:
                raise _unavailable(str(self._failure))
            assert self._known
            return self._known

    async def _fetch(self) -> Discovery:
        async def get(url: str) -> Any:
            return (await client.request("GET", url, withhold_token=True)).raise_for_status().json()

        with _reaching_provider():
            async with self._client() as client:
                document = await get(f"{self._issuer}/.well-known/openid-configuration")
                metadata = Metadata.model_validate(document)
                if metadata.issuer.rstrip("/") != self._issuer:
                    raise _unavailable(
                        "The provider names another issuer than the one that is set."
                    )
                return Discovery(metadata, KeySet.import_key_set(await get(metadata.jwks_uri)))

    async def _verified(self, encoded: bytes, audiences: list[str]) -> jwt.Token:
        arrived_at = time.monotonic()
        known = await self.discover()
        with _checking_token():
            try:
                token = jwt.decode(encoded, known.keys, registry=_REGISTRY)
            except (InvalidKeyIdError, BadSignatureError):  # The provider may have a new key.
                known = await self.discover(since=arrived_at)
                token = jwt.decode(encoded, known.keys, registry=_REGISTRY)
            jwt.JWTClaimsRegistry(
                leeway=_LEEWAY_S,
                iss={"essential": True, "value": known.metadata.issuer},
                aud={"essential": True, "values": audiences},
                sub={"essential": True},
                exp={"essential": True},
            ).validate(token.claims)
        return token

    def _client(self, metadata: Metadata | None = None, **arguments: str) -> AsyncOAuth2Client:
        secret, method = self._settings.oidc_client_secret, "client_secret_basic"
        if metadata and method not in metadata.token_endpoint_auth_methods_supported:
            method = "client_secret_post"
        return AsyncOAuth2Client(
            self._client_id,
            secret and secret.get_secret_value(),
            token_endpoint_auth_method=method if secret else "none",
            scope=self._settings.oidc_scopes,
            code_challenge_method="S256",
            timeout=_TIMEOUT_S,
            # Plain HTTP is only for this machine, and must not go through a proxy.
            trust_env=self._issuer.startswith("https"),
            **arguments,
        )


def check_provider(settings: Settings) -> str:
    """Ask the provider once, for `scopewise doctor`. Raise an `InputError` if it is of no use."""
    keys = asyncio.run(Provider(settings).discover()).keys
    return f"The identity provider answers. Signing keys: {len(keys.keys)}."


def _not_signed_in(detail: str) -> AccessError:
    return AccessError(401, "sign_in_needed", detail)


def _unavailable(detail: str) -> BusyError:
    return BusyError(detail, code="provider_unavailable")


@contextmanager
def _reaching_provider() -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, *_MALFORMED) as error:
        logger.warning("The identity provider can't be used", exc_info=error)
        raise _unavailable(
            f"The identity provider can't be reached, or its answer is wrong "
            f"({type(error).__name__}). Check SCOPEWISE_OIDC_ISSUER."
        ) from None


@contextmanager
def _checking_token() -> Iterator[None]:
    try:
        yield
    except ExpiredTokenError:
        raise _not_signed_in("The token has expired.") from None
    except _MALFORMED as error:
        claim = getattr(error, "claim", None)
        fault = f"claim `{claim}`" if claim else "form or signature"
        raise _not_signed_in(f"The token's {fault} is wrong for this server.") from None
