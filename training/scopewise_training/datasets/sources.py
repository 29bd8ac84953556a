"""This is the released import path of `scopewise_training.sources`."""

from scopewise_training.sources import open_dataset

__all__ = ["open_dataset"]
