"""Sends an exam's failed deliveries again."""

from fastapi import APIRouter

router = APIRouter()
