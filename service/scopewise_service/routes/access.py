"""Signs people in."""

from fastapi import APIRouter

from scopewise_schemas.access import Caller
from scopewise_service.auth import DOCUMENTED_KEY, VIEWER, CurrentCaller
from scopewise_service.errors import documented

router = APIRouter()


@router.get(
    "/v1/me", tags=["access"], dependencies=[DOCUMENTED_KEY, VIEWER], responses=documented({})
)
async def read_caller(caller: CurrentCaller) -> Caller:
    """Say which workspace and role the key or the person has."""
    return caller
