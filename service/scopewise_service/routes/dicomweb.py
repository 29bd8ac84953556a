"""Receives DICOM instances by STOW-RS."""

from fastapi import APIRouter

router = APIRouter()
