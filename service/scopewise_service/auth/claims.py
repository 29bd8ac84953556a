"""Reads a person's name, role and workspace from the verified claims of their token."""

from collections.abc import Mapping
from typing import Any

from scopewise_schemas.access import WORKSPACE_RULE, Caller, Role, is_workspace
from scopewise_service.errors import AccessError
from scopewise_service.settings import Settings

_NAME_CLAIMS = ("name", "preferred_username", "email", "sub")
_LONGEST_NAME = 100
"""A review's `reviewer` holds no more."""


class NoRightsError(AccessError):
    """The provider knows the person, but gives them no role or workspace here."""

    def __init__(self, subject: str, code: str, detail: str) -> None:
        super().__init__(403, code, detail)
        self.subject = subject


def caller_from(claims: Mapping[str, Any], settings: Settings) -> Caller:
    names = (" ".join(text.split()) for name in _NAME_CLAIMS for text in _texts(claims, name))
    return Caller(
        role=_role(claims, settings),
        workspace=_workspace(claims, settings),
        subject=claims["sub"],
        name=next(filter(None, names), "")[:_LONGEST_NAME],
    )


def _role(claims: Mapping[str, Any], settings: Settings) -> Role:
    stated = _texts(claims, settings.oidc_role_claim)
    pairs = (entry.rpartition("=") for entry in settings.oidc_roles)
    if roles := [Role(role) for value, _, role in pairs if value in stated]:
        return max(roles, key=list(Role).index)
    raise NoRightsError(
        claims["sub"],
        "no_role",
        f"The token's claim `{settings.oidc_role_claim}` holds no value of SCOPEWISE_OIDC_ROLES.",
    )


def _workspace(claims: Mapping[str, Any], settings: Settings) -> str:
    if not (claim := settings.oidc_workspace_claim):
        return settings.oidc_workspace
    match _texts(claims, claim):
        case [name] if is_workspace(name):
            return name
    raise NoRightsError(
        claims["sub"],
        "no_workspace",
        f"The token's claim `{claim}` must name one workspace. A name has {WORKSPACE_RULE}.",
    )


def _texts(claims: Mapping[str, Any], name: str) -> list[str]:
    """List a claim's texts. Dots lead into objects, unless a claim has that very name."""
    value: object = claims
    for part in [name] if name in claims else name.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
