"""Pins the installed code as a release. Run it in the checkout that is being released:

    python -m tests.release.snapshot tests/release/COMMIT

The tests beside this file run over every folder that it has written. Those folders are never
edited: a test that fails on one has found something that would break a user's program or files.
"""

import os
import shutil
import sys
from pathlib import Path

import scopewise
from tests.release import recipes
from tests.release.examples import examples_in, pages_with_examples
from tests.release.facts import write_facts
from tests.release.interfaces import INTERFACES
from tests.release.stored import write_stored


def pin(release):
    checkout = Path(scopewise.__file__).parents[1]
    release.mkdir()
    for name, read in INTERFACES.items():
        write_facts(release / f"{name}.txt", read())

    write_facts(release / "presets.txt", presets := recipes.presets())
    write_facts(release / "changes.txt", recipes.changes(presets))
    shutil.copytree(checkout / "recipes", release / "recipes", ignore=_all_but_recipes)

    (release / "examples").mkdir()
    for page in pages_with_examples(checkout):
        blocks = [f"```python\n{code}```\n" for code in examples_in(page)]
        (release / "examples" / page.name).write_text("\n".join(blocks))

    write_stored(release)


def _all_but_recipes(_, names):
    return [name for name in names if not name.endswith(".toml")]


if __name__ == "__main__":
    os.environ |= {"SCOPEWISE_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    (folder,) = sys.argv[1:]
    pin(Path(folder).resolve())
