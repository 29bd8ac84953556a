"""Defines who is calling, and what they may do."""

import re
from enum import StrEnum

from scopewise_schemas.base import Schema

LOCAL_OWNER = "local"
"""This workspace has everything on a server without keys or sign-in."""
WORKSPACE_RULE = "1 to 63 lower-case letters, digits, - and _, and begins with a letter or digit"


def is_workspace(name: str) -> bool:
    """Tell whether a name is safe in a storage key, on a disk that ignores case too."""
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", name))


class Role(StrEnum):
    """Each role may do all that those before it may."""

    VIEWER = "viewer"
    CLINICIAN = "clinician"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Caller(Schema):
    workspace: str
    role: Role
    subject: str | None = None
    """The identity provider knows a signed-in person by this."""
    name: str | None = None
    """This is a signed-in person's name, as the identity provider states it."""
    key_id: str | None = None
    """The audit log knows a key by this slow hash of it."""


class AccessMethods(Schema):
    """Says what the server takes. With neither, anyone is an admin of the workspace `local`."""

    keys: bool
    sign_in: bool


class SignedOut(Schema):
    provider_url: str | None
    """A browser that goes here is signed out of the identity provider too."""
