"""This is the released import path of `scopewise_inference.registry`."""

from scopewise_inference.registry import ModelRegistry as Catalogue
from scopewise_inference.registry import open_analyser

__all__ = ["Catalogue", "open_analyser"]
