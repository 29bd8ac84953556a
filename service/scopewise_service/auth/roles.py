"""Lets a route state the least role that may call it, and refuses the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends
from fastapi.dependencies.models import Dependant
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection

from scopewise_schemas.access import Caller, Role
from scopewise_service.errors import AccessError


async def _caller(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]


@dataclass(frozen=True)
class Requires:
    """States a route's least role, and gives the route its caller's workspace."""

    role: Role

    async def __call__(self, connection: HTTPConnection) -> str:
        caller = await _caller(connection)
        if not caller.role.includes(self.role):
            detail = f"This needs the role {self.role}, and yours is {caller.role}."
            refusal = AccessError(403, "role_needed", detail)
            connection.app.state.service.audit.record_refusal(connection, 403, refusal.code)
            raise refusal
        return caller.workspace


def requirements_of(route: object) -> Iterator[Requires]:
    """Yield the roles that a route states, in its signature or among its dependencies."""

    def within(dependant: Dependant) -> Iterator[Requires]:
        if isinstance(dependant.call, Requires):
            yield dependant.call
        for inner in dependant.dependencies:
            yield from within(inner)

    if dependant := getattr(route, "dependant", None):
        yield from within(dependant)


VIEWER, CLINICIAN, ADMIN = (Depends(Requires(role)) for role in Role)
Viewer = Annotated[str, VIEWER]
Clinician = Annotated[str, CLINICIAN]
Admin = Annotated[str, ADMIN]
DOCUMENTED_KEY = Depends(
    HTTPBearer(
        auto_error=False,
        description="A key, or a JWT of the identity provider, if the server has either.",
    )
)
"""This only tells OpenAPI of the key, which `AuthMiddleware` has checked by then."""
