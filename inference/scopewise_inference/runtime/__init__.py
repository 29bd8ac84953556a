"""Runs ONNX graphs on a device, within one budget of threads."""

from scopewise_inference.runtime.providers import Device, Precision, Runtime
from scopewise_inference.runtime.sessions import Floats

__all__ = ["Device", "Floats", "Precision", "Runtime"]
