"""Finds the keys of recipes and `--set`, through `scopewise train --dry-run` alone."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from scopewise_schemas.base import Task
from tests.release.support import attempt

PRESETS = ("tiny", "starter", "phantom", "paper")
FEW_PHANTOMS = {"phantoms": 2}
"""A dry run draws the labels of every phantom, which takes a second for some presets."""


def flatten(settings, prefix=""):
    flat = {}
    for key, value in settings.items():
        is_table = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def assignments(settings):
    """Write flat settings as lines of TOML, which has no null."""
    return [f"{key}={json.dumps(value)}" for key, value in settings.items() if value is not None]


def as_flags(settings):
    return [word for line in assignments(settings) for word in ("--set", line)]


def dry_run(task, preset, *flags, recipe=None):
    """Return the flat settings, or None if they were refused, and the command's log."""
    with TemporaryDirectory() as folder:
        if recipe is not None:
            Path(folder, "recipe.toml").write_text("\n".join(assignments(recipe)))
            flags += ("--config", Path(folder, "recipe.toml"))
        common = ("--out", Path(folder, "run"), "--preset", preset, "--dry-run")
        _, printed, log = attempt("train", task, "phantom", *common, *flags)
    return printed and flatten(printed["settings"]), log


def presets():
    return {f"{task} {name}": dry_run(task, name)[0] for task in Task for name in PRESETS}


def changes(settings_by_preset):
    """Find other values that each key accepts, under the first preset that accepts any."""
    found = {}
    for task in Task:
        changed = set()
        for preset in PRESETS:
            settings = settings_by_preset[f"{task} {preset}"] | FEW_PHANTOMS
            for key, value in _with_optional_tables(task, preset, settings).items():
                values = _other_values(task, preset, settings, key, value, changed)
                changed.update((key, json.dumps(other)) for other in values)
                if values:
                    found.setdefault(f"{task} {preset}", {})[key] = values
    return found


def _with_optional_tables(task, preset, settings):
    for key in [key for key, value in settings.items() if value is None]:
        settings = dry_run(task, preset, "--set", f"{key}={{}}", recipe=settings)[0] or settings
    return settings


def _other_values(task, preset, settings, key, value, changed):
    """Give every other choice of a key that has a list of them, and one value for other keys."""

    def try_value(other):
        return dry_run(task, preset, *as_flags({key: other}), recipe=settings)

    if isinstance(value, str) and "Input should be" in (log := try_value("unknown")[1]):
        choices = re.findall(r"'(\w+)'", log)
        untried = [c for c in choices if c != value and (key, json.dumps(c)) not in changed]
        return [choice for choice in untried if try_value(choice)[0]]
    if any(key == done for done, _ in changed):
        return []
    return next(([other] for other in _candidates(value) if try_value(other)[0]), [])


def _candidates(value):
    match value:
        case bool():
            return [not value]
        case int():
            return [value + 1, value * 2, value // 2]
        case float():
            return [value / 2 or 0.25]
        case str():
            return ["patches" if value != "patches" else "dinov2-small"]
        case list():
            return [[*value, value[-1]] if value else ["phantom0"]]
    return [3]
