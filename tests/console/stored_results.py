"""Rewrites a phantom exam's stored result, to reach answers that no quick model gives."""

import json
from contextlib import contextmanager

import numpy as np
from PIL import Image

from scopewise_media.outlines import draw_outlines
from scopewise_schemas.results import Lesion


class StoredResult(dict):
    def __init__(self, path, exam_id):
        super().__init__(json.loads(path.read_text()))
        self.folder, self.exam_id = path.parent, exam_id

    def image(self, kind, side=None):
        return next(one for one in self["images"] if (one["kind"], one["side"]) == (kind, side))

    def add_outlined(self, lesions, time_s, side=None):
        observed = self.folder / self.image("observed", side)["url"].rpartition("/")[2]
        pixels = np.array(Image.open(observed).convert("RGB"))
        drawn = draw_outlines(pixels, map(Lesion.model_validate, lesions))
        name = f"outlined-{len(self['images'])}.png"
        Image.fromarray(drawn).save(self.folder / name, compress_level=1)
        url = f"/v1/exams/{self.exam_id}/images/{name}"
        self["images"].append({"kind": "outlined", "url": url, "time_s": time_s, "side": side})

    def withhold(self, message, side=None):
        for kind in ("benign_counterfactual", "difference"):
            self["images"].remove(self.image(kind, side))
        self["warnings"].append({"code": "counterfactual_withheld", "message": message})


@contextmanager
def stored_result(api, exam):
    (path,) = api.data.glob(f"exams/*/{exam['id']}/answers/*/result.json")
    result = StoredResult(path, exam["id"])
    yield result
    path.write_text(json.dumps(result))


def round_lesion(x, y, radius, score=0.9, **more):
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    outline = np.column_stack([x + radius * np.cos(turns), y + radius * np.sin(turns)]).tolist()
    box = [x - radius, y - radius, x + radius, y + radius]
    return {"score": score, "box": box, "outline": outline, "track": 0, **more}


def hour_scores(*suspected):
    return [{"hour": n, "probability": 0.97 if n in suspected else 0.02} for n in range(1, 13)]
