"""Each released key of a recipe is accepted, in a file and by `--set`, and takes effect.

A key may have been renamed since, so the output need not spell it as the input did. The values of
the presets are not pinned: `presets.txt` serves as a set of complete recipes.
"""

import tomllib

import pytest

from tests.release.facts import read_facts
from tests.release.recipes import FEW_PHANTOMS, as_flags, dry_run, flatten
from tests.release.support import label, pinned


def cases(name):
    return [
        pytest.param(file.parent, *subject.split(), fields, id=f"{file.parent.name}-{subject}")
        for file in pinned(name)
        for subject, fields in read_facts(file).items()
    ]


def accepted(task, preset, *flags, recipe=None):
    settings, log = dry_run(task, preset, *flags, recipe=recipe)
    assert settings, f"{flags} {log}"
    return settings


def shows(settings, key, value):
    """Say whether the key has the value, or any key has it if this one was renamed."""
    return settings[key] == value if key in settings else value in settings.values()


@pytest.mark.parametrize(("release", "task", "preset", "recipe"), cases("presets.txt"))
def test_every_key_of_a_preset_is_accepted(release, task, preset, recipe):
    recipe = {key: value for key, value in recipe.items() if value is not None} | FEW_PHANTOMS

    from_file = accepted(task, preset, recipe=recipe)

    assert accepted(task, preset, *as_flags(recipe)) == from_file
    assert [key for key, value in recipe.items() if not shows(from_file, key, value)] == []


@pytest.mark.parametrize(("release", "task", "preset", "changes"), cases("changes.txt"))
def test_each_key_takes_effect(release, task, preset, changes):
    recipe = read_facts(release / "presets.txt")[f"{task} {preset}"] | FEW_PHANTOMS
    before = accepted(task, preset, recipe=recipe)

    for key, values in changes.items():
        for value in values:
            after = accepted(task, preset, *as_flags({key: value}), recipe=recipe)
            changed = {name: new for name, new in after.items() if before.get(name) != new}
            assert changed, key
            assert shows(after if key in after else changed, key, value), (key, changed)


@pytest.mark.parametrize("file", pinned("recipes/*.toml"), ids=label)
def test_a_released_recipe_file_is_accepted(file):
    task, _, kind = file.stem.partition("-")
    preset = "phantom" if kind == "phantom" else "starter"

    settings = accepted(task, preset, "--config", file, *as_flags(FEW_PHANTOMS))

    written = flatten(tomllib.loads(file.read_text()))
    assert [key for key, value in written.items() if not shows(settings, key, value)] == []
