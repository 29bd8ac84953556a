"""Rewrites a stored graph, which any device reads, into the form that a CPU runs fastest."""

from functools import cache

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from scopewise_inference.runtime.rewriting import GraphEditor, Op

_PRODUCT = """
<ir_version: 9, opset_import: ["" : 18]>
product (uint8[8, 64] left, int8[64, 16] right) => (int32[8, 16] sums) {
    sums = MatMulInteger(left, right)
}
"""
_LINEAR_FROM = 20.0
"""From here up, torch's Softplus returns its input."""


@cache
def products_overflow() -> bool:
    """Tell whether this CPU adds pairs of int8 products in 16 bits, as x86 does without VNNI."""
    graph = onnx.parser.parse_model(_PRODUCT).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    largest = {"left": np.full((8, 64), 255, np.uint8), "right": np.full((64, 16), 127, np.int8)}
    return bool((session.run(None, largest)[0] != 64 * 255 * 127).any())


def for_cpu(content: bytes, *, int8: bool) -> bytes:
    """Return a graph's fast form. Without `int8`, it differs from the stored one by rounding."""
    editor = GraphEditor(model := onnx.load_model_from_string(content))
    _fuse_attention(editor)
    _spell_out_softplus(editor)
    if int8:
        _multiply_in_int8(editor)
    editor.finish()
    return bytes(model.SerializeToString())


def with_unsigned_activations(content: bytes) -> bytes:
    """Shift a statically quantised graph's activations by 128, which changes no value.

    On x86 the runtime fuses only unsigned ones, and itself shifts only those that one node reads.
    """
    editor = GraphEditor(model := onnx.load_model_from_string(content))
    zero = editor.store(np.uint8(128))
    pair = Op("DequantizeLinear", Op("QuantizeLinear", "x", "scale", 0), "scale", 0)
    for output, found in editor.find(pair):
        levels = editor.add("QuantizeLinear", found["x"], found["scale"], zero)
        editor.add("DequantizeLinear", levels, found["scale"], zero, to=[output])
    model.graph.ClearField("value_info")
    editor.finish()
    return bytes(model.SerializeToString())


def _fuse_attention(editor: GraphEditor) -> None:
    """Use the runtime's attention, which needs no transposes and keeps its scores in the cache."""
    heads = Op("Transpose", Op("Reshape", "packed", "layout"), perm=[2, 0, 3, 1, 4])
    query, key, value = (
        Op("Squeeze", Op("Slice", heads, [part], [part + 1], [0]), [0]) for part in range(3)
    )
    scores = Op("MatMul", Op("Mul", query, "scale"), Op("Transpose", key, perm=[0, 1, 3, 2]))
    mixed = Op("MatMul", Op("Softmax", scores, axis=-1), value)
    attention = Op("Reshape", Op("Transpose", mixed, perm=[0, 2, 1, 3]), "shape")
    for output, found in editor.find(attention):
        if all(editor.is_constant(found[name]) for name in ("layout", "scale")):
            parts = [f"{output}.{part}" for part in ("query", "key", "value")]
            editor.add("Split", found["packed"], to=parts, axis=2, num_outputs=3)
            count, scale = editor.constant(found["layout"])[3], editor.constant(found["scale"])
            fused = editor.add("MultiHeadAttention", *parts, num_heads=count, scale=scale)
            editor.add("Reshape", fused, found["shape"], to=[output])


def _spell_out_softplus(editor: GraphEditor) -> None:
    """Replace the runtime's Softplus, which is not vectorised and takes five times as long."""
    softplus = Op("Where", Op("Greater", "x", _LINEAR_FROM), "x", Op("Softplus", "x"))
    for output, found in editor.find(softplus):
        capped = editor.add("Min", found["x"], editor.store(np.float32(_LINEAR_FROM)))
        grown = editor.add("Add", editor.add("Exp", capped), editor.store(np.float32(1)))
        editor.add("Max", found["x"], editor.add("Log", grown), to=[output])


def _multiply_in_int8(editor: GraphEditor) -> None:
    """Make each product with int8 weights quantise its other side too, by that side's range.

    The range is that of the whole input, so a picture's result depends on any batch that it is in.
    """
    product = Op("MatMul", "x", Op("DequantizeLinear", "levels", "scales", None))
    for pattern in (Op("Add", product, "bias"), product):
        for output, found in editor.find(pattern):
            bias = [found["bias"]] if "bias" in found else []
            if all(editor.is_constant(one) and np.ndim(editor.constant(one)) == 1 for one in bias):
                weights = found["levels"], found["scales"], ""  # No zero point.
                editor.add("DynamicQuantizeMatMul", found["x"], *weights, *bias, to=[output])
