"""What the presets of all tasks have in common."""

from typing import Any

STARTER_PRESET: dict[str, Any] = {
    "split": {"validation_share": 0},
    "augmentation": {"views": 3, "zoom": 0.75, "colour": 0.15, "blur": 0.25, "clutter": 0.3},
}
"""With few patients, a committee calibrates itself on all of them, and none is set aside."""

PHANTOM_PRESET: dict[str, Any] = {
    "trunk": {"name": "patches", "size": 64},
    "split": {"test_share": 0, "validation_share": 0.1},
    "augmentation": {"views": 1},
}
"""Small networks trained from scratch. New seeds are the test set, so none is held out."""

TINY_PRESET: dict[str, Any] = PHANTOM_PRESET | {
    "trunk": {"name": "patches", "size": 32},
    "split": {"test_share": 0, "validation_share": 0.3},
    "mixed_precision": False,
    "checkpoint_every_s": 0,
    "about": {"intended_use": "A check that the commands run. Its answers mean nothing."},
}
"""A few steps of each stage."""
