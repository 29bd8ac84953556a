"""Gives bundles the linear probe that tells their organ from any other picture.

    python recipes/fit_organ_probe.py BUNDLE... --pictures TASK=FOLDER --pictures TASK=FOLDER ...

No network is trained. The probe is fitted on the first two thirds of each folder's JPEG files, and
the share that is refused is printed for the rest.

A surgery bundle's out-of-body probe has met only a laparoscope's pictures. It also learns here that
phantoms are inside, and pictures of no organ outside.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegression, Ridge

from scopewise_inference.analyser import Analyser
from scopewise_inference.bundle import Bundle
from scopewise_inference.ood import OodDetector, Subspace, signatures
from scopewise_inference.reader import evenly_spaced
from scopewise_inference.registry import analyser_for
from scopewise_inference.runtime import Floats, Runtime
from scopewise_media.fov import FovCropper
from scopewise_media.frame import Picture, resize
from scopewise_media.phantoms import phantom
from scopewise_media.stills import decode_picture
from scopewise_schemas.base import Task
from scopewise_schemas.manifest import MANIFEST_FILE, OrganProbe, OutOfBodyProbe

FITTED, CHECKED, DRAWN = 50, 25, 24
SIDE = 448
REFUSED_BELOW = 0.1
"""Refusing the right organ is the worse mistake, so the probe has to be this sure."""
FREEDOM = 3.84
"""Divided by the number of features, this is the inverse of the probe's L2 penalty."""
TINTS = ((1, 1, 1), (0.8, 1.05, 1.25), (1.15, 0.9, 0.8), (0.35, 1.1, 0.8), (0.65, 0.35, 0.12))
"""These imitate white balances, a green filter and iodine."""
NO_ORGAN = "no organ"
MARGIN = 4
"""The out-of-body probe's logit is to be this far from 0 on pictures that it had never met."""

Group = tuple[str, str]
"""An organ, by its task, is paired with what its pictures are for."""


def from_another_camera(picture: Picture, random: np.random.Generator) -> Picture:
    """Change zoom, colour, sharpness and noise, so that the probe can't go by the camera."""
    height, width = picture.shape[:2]
    rows, columns = (int(side * random.uniform(0.55, 1)) for side in (height, width))
    top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
    side = int(random.uniform(96, SIDE))
    values = resize(picture[top : top + rows, left : left + columns], side, side) / 255
    if random.random() < 0.15:
        values = values.mean(2, keepdims=True).repeat(3, 2)
    values = values ** random.uniform(0.6, 1.7) * TINTS[random.integers(len(TINTS))]
    values += random.normal(0, random.uniform(0, 0.04), values.shape)
    changed = np.asarray(255 * values.clip(0, 1), np.uint8)
    if random.random() < 0.4:
        cv2.putText(changed, "ID 4711 09:30", (4, side // 10), 0, side / 500, (255, 255, 255))
    return changed


def without_organ(count: int, random: np.random.Generator) -> Iterator[Picture]:
    """Yield photographs of other things, pages of text, noise and colour bars, in turn."""
    photographs = load_sample_images().images
    for number in range(count):
        colours = random.integers(0, 256, (SIDE, SIDE, 3), np.uint8)
        if number % 5 < 2:
            yield np.array(photographs[number % 5])
        elif number % 5 == 2:
            page = np.full((SIDE, SIDE, 3), random.integers(130, 256, 3), np.uint8)
            for y in range(30, SIDE, int(random.integers(24, 70))):
                line = bytes(random.integers(97, 123, 30, np.uint8)).decode()
                cv2.putText(page, line, (10, y), 0, random.uniform(0.5, 1), (20, 20, 20), 2)
            yield page
        elif number % 5 == 3:
            grain = int(2 ** random.uniform(3, 8.8))
            yield resize(colours[:grain, :grain], SIDE, SIDE)
        else:
            yield colours[: random.choice([1, 8]), :8].repeat(SIDE // 8, 0).repeat(SIDE // 8, 1)


def pictures(folders: list[tuple[Task, Path]]) -> Iterator[tuple[Group, Picture]]:
    random = np.random.default_rng(0)
    for task, folder in folders:
        files = sorted(folder.rglob("*.jpg"))
        split = 2 * len(files) // 3
        for use, part, most in (("fit", files[:split], FITTED), ("check", files[split:], CHECKED)):
            for number in sorted(evenly_spaced(len(part), most)):
                picture = FovCropper().crop(decode_picture(part[number].read_bytes()), 0).picture
                yield (task, use), picture
                altered = use if use == "fit" else "check, altered"
                yield (task, altered), from_another_camera(picture, random)
    # A phantom counts as its task's organ, so that any model can be tried without a recording.
    for task in (Task.COLPOSCOPY, Task.COLONOSCOPY, Task.SURGERY):
        for drawn in (phantom(task, seed) for seed in range(100, 100 + DRAWN)):
            picture = drawn.picture(random.uniform(0, drawn.duration_s))
            yield (task, "drawn"), FovCropper().crop(picture, 0).picture
    for number, picture in enumerate(without_organ(FITTED + CHECKED, random)):
        use = "fit" if number < FITTED else "check"
        yield (NO_ORGAN, use), from_another_camera(picture, random)


def encode(analyser: Analyser, folders: list[tuple[Task, Path]]) -> dict[Group, Floats]:
    groups = defaultdict(list)
    for group, picture in pictures(folders):
        groups[group].append(signatures(analyser.as_judged(picture))[0])
    return {group: np.array(rows) for group, rows in groups.items()}


def extended(
    probe: OutOfBodyProbe, subspace: Subspace, groups: dict[Group, Floats]
) -> OutOfBodyProbe:
    """Correct the probe off the main directions of real pictures, where it barely changes those."""
    weights, wanted = np.frombuffer(probe.weights, "<f4"), []
    for (organ, use), rows in groups.items():
        logits = rows @ weights + probe.bias
        low, high = (MARGIN, None) if organ == NO_ORGAN else (None, -MARGIN)
        wanted.append(
            logits.clip(low, high) - logits if organ == NO_ORGAN or use == "drawn" else 0 * logits
        )
    standard = subspace.standardised(np.vstack([*groups.values()]))
    rest = standard - standard @ subspace.axes.T @ subspace.axes
    line = Ridge(rest.shape[1], fit_intercept=False).fit(rest, np.concatenate(wanted)).coef_
    change = line / subspace.spread[0]
    return OutOfBodyProbe(
        weights=(weights + change).astype("<f4").tobytes(),
        bias=float(probe.bias - change @ subspace.mean[0]),
    )


def fit(bundle: Bundle, groups: dict[Group, Floats]) -> None:
    manifest = bundle.manifest
    if manifest.familiarity is None:
        raise SystemExit(f"{manifest.name} has no out-of-distribution summary.")
    fitted = {group: rows for group, rows in groups.items() if group[1] in ("fit", "drawn")}
    subspace = Subspace.unpack(manifest.familiarity)
    features = subspace.standardised(np.vstack([*fitted.values()]))
    is_own = [organ == manifest.task for (organ, _), rows in fitted.items() for _ in rows]
    if outside := getattr(manifest.config, "out_of_body", None):
        changes = {"out_of_body": extended(outside, subspace, fitted)}
        manifest = manifest.model_copy(
            update={"config": manifest.config.model_copy(update=changes)}
        )
    model = LogisticRegression(
        C=FREEDOM / features.shape[1], class_weight="balanced", max_iter=1000
    )
    model.fit(features, is_own)
    probe = OrganProbe(
        weights=model.coef_[0].astype("<f2").tobytes(),
        bias=float(model.intercept_[0] - np.log(REFUSED_BELOW / (1 - REFUSED_BELOW))),
    )
    familiarity = manifest.familiarity.model_copy(update={"organ_probe": probe})
    text = manifest.model_copy(update={"familiarity": familiarity}).model_dump_json(
        indent=1, exclude_unset=True
    )
    (bundle.folder / MANIFEST_FILE).write_text(f"{text}\n", encoding="utf-8")
    detector = OodDetector(familiarity)
    for (organ, use), rows in groups.items():
        if (organ, use) not in fitted:
            refused = sum(detector.is_foreign(row[None, None]) for row in rows)
            print(f"{manifest.name}: {organ} ({use}): {refused} of {len(rows)} refused")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--pictures", action="append", required=True, metavar="TASK=FOLDER")
    arguments = parser.parse_args()
    pairs = (given.split("=", 1) for given in arguments.pictures)
    folders = [(Task(task), Path(folder)) for task, folder in pairs]
    for bundle in map(Bundle.open, arguments.bundles):
        fit(bundle, encode(analyser_for(bundle, Runtime("cpu")), folders))


if __name__ == "__main__":
    main()
