"""Decides who may talk to the server, and what each may do.

middleware  checks each request's headers, before any body is read
keys        API keys, and the workspaces that they open
oidc        the identity provider, and `claims` what it says of a person
sessions    the console's sign-ins
roles       what a route states
"""

from scopewise_schemas.access import LOCAL_OWNER
from scopewise_service.auth.keys import check_exposure, owner_of
from scopewise_service.auth.middleware import AuthMiddleware
from scopewise_service.auth.roles import (
    ADMIN,
    CLINICIAN,
    DOCUMENTED_KEY,
    VIEWER,
    Admin,
    Clinician,
    CurrentCaller,
    Requires,
    Viewer,
)

__all__ = [
    "ADMIN",
    "CLINICIAN",
    "DOCUMENTED_KEY",
    "LOCAL_OWNER",
    "VIEWER",
    "Admin",
    "AuthMiddleware",
    "Clinician",
    "CurrentCaller",
    "Requires",
    "Viewer",
    "check_exposure",
    "owner_of",
]
