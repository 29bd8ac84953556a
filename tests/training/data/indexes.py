"""Small datasets on disk, in the formats of the real ones, drawn from phantoms."""

import csv

import numpy as np
from PIL import Image

from scopewise_media.phantoms import (
    PHASES,
    ColonoscopyPhantom,
    ColposcopyPhantom,
    MammographyPhantom,
    SurgeryPhantom,
)
from scopewise_schemas.base import Side, Stage


def _save(folder, name, pixels):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / name)
    return name


def _write_index(folder, rows):
    with (folder / "index.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_surgery(folder, patients):
    rows = []
    for seed in range(patients):
        operation = SurgeryPhantom(seed)
        for second in range(0, int(operation.duration_s), 3):
            path = _save(folder / "frames", f"v{seed}/{second}.jpg", operation.picture(second))
            phase = operation.phase(second)
            rows.append({"path": path, "video": f"v{seed}", "second": second, "phase": phase})
    _write_index(folder / "frames", rows)
    (folder / "labels").mkdir()
    lines = [f"{frame}\t{PHASES[frame // 100]}" for frame in range(700)]
    (folder / "labels" / "v9-phase.txt").write_text("\n".join(["Frame\tPhase", *lines]))


def write_colonoscopy(folder, patients):
    rows = []
    for seed in range(patients):
        truth = ColonoscopyPhantom(seed)
        for order, time_s in enumerate(range(0, int(truth.duration_s), 2)):
            name, polyp = f"s{seed}/{order}", truth.has_polyp(time_s)
            mask = _save(folder, f"{name}.png", truth.lesion_mask(time_s)) if polyp else ""
            path = _save(folder, f"{name}.jpg", truth.picture(time_s))
            labels = {"polyp": int(polyp), "mask": mask, "group": f"g{seed}"}
            rows.append({"path": path, "sequence": f"s{seed}", "order": order, **labels})
    _write_index(folder, rows)


def write_colposcopy(folder, patients):
    rows = []
    for seed in range(patients):
        truth = ColposcopyPhantom(seed)
        for number, time_s in enumerate(truth.stages[Stage.ACETIC]):
            strokes = truth.lesion_mask(time_s)[..., None] * np.uint8([255, 0, 255, 255])
            path = _save(folder, f"c{seed}/{number}.jpg", truth.picture(time_s))
            outline = _save(folder, f"c{seed}/{number}.png", strokes)
            rows.append({"path": path, "case": f"c{seed}", "stage": "acetic", "outline": outline})
    _write_index(folder, rows)


def write_mammography(folder, patients):
    rows = []
    for seed in range(patients):
        truth = MammographyPhantom(seed, healthy=seed % 3 == 2)
        for side in Side:
            name, malignant = f"m{seed}/{side}", truth.has_lesion(side)
            mask = _save(folder, f"{name}-mask.png", truth.lesion_mask(side)) if malignant else ""
            path = _save(folder, f"{name}.png", truth.picture_of(side))
            labels = {"malignant": int(malignant), "mask": mask}
            rows.append({"path": path, "patient": f"m{seed}", "side": side, **labels})
    _write_index(folder, rows)


WRITERS = {
    "surgery": write_surgery,
    "colonoscopy": write_colonoscopy,
    "colposcopy": write_colposcopy,
    "mammography": write_mammography,
}
