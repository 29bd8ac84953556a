"""Signs people in."""

from fastapi import APIRouter

router = APIRouter()
