"""Takes uploads that resume, by tus."""

from fastapi import APIRouter

router = APIRouter()
