"""Defines who is calling, and what they may do."""

from enum import StrEnum

from scopewise_schemas.base import Schema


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
