"""Bundles with outlines whose graphs are written by hand, so that their answers are known.

Each borrows the generator of its task's phantom bundle. The backbone's tokens are mean colours.
"""

import hashlib
import json
import shutil

import onnx.parser

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime

SHAPES = {"pictures": [1, 3, 128, 128], "tokens": [1, 1024, 3]}
PICTURES, TOKENS = (f"float{shape} {name}" for name, shape in SHAPES.items())
AS_MAP = """
    shape = Constant<value_ints = [1, 3, 32, 32]>()
    turned = Transpose<perm = [0, 2, 1]>(tokens)
    colours = Reshape(turned, shape)
"""
BACKBONE = f"""({PICTURES}) => ({TOKENS}) <int64[3] shape = {{1, 3, 1024}}> {{
    means = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(pictures)
    rows = Reshape(means, shape)
    tokens = Transpose<perm = [0, 2, 1]>(rows)
}}"""
ALL_IS_CERVIX = f"""({TOKENS}) => (float[1, 1, 32, 32] cervix, float[1, 2] os)
    <float[1, 3, 1, 1] w = {{0, 0, 0}}, float[1] b = {{5}}> {{ {AS_MAP}
    cervix = Conv(colours, w, b)
    os = Constant<value = float[1, 2] {{0.5, 0.5}}>()
}}"""
PALE_IS_ACETOWHITE = f"""({TOKENS}, {PICTURES}) => (float[1, 1, 32, 32] logits)
    <float[1, 3, 1, 1] w = {{-18, 20, 0}}, float[1] b = {{-0.9}}, float top = {{1.5}}> {{ {AS_MAP}
    paleness = Conv(colours, w, b)
    logits = Min(paleness, top)
}}"""
BRIGHT_IS_A_MASS = f"""({TOKENS})
    => (float[1, 1, 32, 32] mass, float[1, 4, 32, 32] box, float[1, 1, 32, 32] malignancy)
    <float[1, 3, 1, 1] w = {{20, 0, 0}}, float[1] b = {{-16.5}}, float[1] malignant = {{2}},
     float[4, 1, 1, 1] zeros = {{0, 0, 0, 0}}, float[4] radii = {{0, 0, 1, 1}},
     float[1, 1, 1, 1] zero = {{0}}> {{ {AS_MAP}
    means = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(colours)
    mass = Conv(means, w, b)
    box = Conv(mass, zeros, radii)
    malignancy = Conv(mass, zero, malignant)
}}"""
HEADS = {
    "colposcopy": {"cervix": ALL_IS_CERVIX, "acetowhite": PALE_IS_ACETOWHITE},
    "mammography": {"masses": BRIGHT_IS_A_MASS},
}


def handmade_analyser(task, folder, **config):
    source = SHIPPED_BUNDLES / f"{task}-phantom"
    shutil.copy(source / "generator.onnx", folder)
    manifest = json.loads((source / "manifest.json").read_text())
    graphs = {"generator": manifest["graphs"]["generator"]}
    for role, text in {"trunk": BACKBONE, **HEADS[task]}.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> graph {text}')
        (folder / f"{role}.onnx").write_bytes(content := model.SerializeToString())
        graphs[role] = {
            "file": f"{role}.onnx",
            "sha256": hashlib.sha256(content).hexdigest(),
            "inputs": {
                one.name: dict.fromkeys(["smallest", "usual", "largest"], SHAPES[one.name])
                for one in model.graph.input
            },
        }
    manifest["config"] |= {"outlines": True, "threshold": 0.5, **config}
    manifest["provenance"]["caveats"] = {}
    manifest |= {"format": 3, "graphs": graphs, "familiarity": None}
    manifest["preprocessing"] = {"size": 128, "grid": 32}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return open_analyser(folder, Runtime("cpu"))
