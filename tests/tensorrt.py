"""What TensorRT can parse, by the operator table of onnx-tensorrt 10.15 (docs/operators.md)."""

import onnx
import onnxruntime

from scopewise_inference.ddim import NOISY_INPUT, as_ddim_steps
from scopewise_inference.runtime.providers import CPU, SKIPPED_ON_GPU, session_options

OPSETS = range(9, 25)
OPERATORS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
    BatchNormalization BlackmanWindow Cast CastLike Ceil Celu Clip Concat Constant ConstantOfShape
    Conv ConvTranspose Cos Cosh CumSum DeformConv DepthToSpace Div Dropout Einsum Elu Equal Erf Exp
    Expand EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GRU
    HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If InstanceNormalization IsInf
    IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop LRN LSTM
    LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization Min Mish Mod Mul Neg
    NonMaxSuppression NonZero Not OneHot Or Pad Pow PRelu Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize ReverseSequence RMSNormalization RNN RoiAlign
    RotaryEmbedding Round Scan Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin
    Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze STFT Sub Sum Tan Tanh
    TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
"""Less those that draw random numbers, and those of quantisation."""
QUANTISING = ("QuantizeLinear", "DequantizeLinear")
"""These need an int8 engine, and a zero point that is 0 in int8."""


def objections(bundle, folder):
    """To the graphs as TensorRT gets them: after the runtime's first level of optimisation."""
    found = []
    for role, graph in bundle.manifest.graphs.items():
        content = bundle.read_graph(role)
        if role in NOISY_INPUT:
            content, _ = as_ddim_steps(content, graph)
        is_int8 = graph.activations == "int8"
        options = session_options(1, static_int8=is_int8)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folder / "optimised.onnx")
        onnxruntime.InferenceSession(content, options, [CPU], disabled_optimizers=SKIPPED_ON_GPU)
        optimised = onnx.load(folder / "optimised.onnx")
        found += [f"{role}: {one}" for one in objections_to(optimised, is_int8)]
    return found


def objections_to(model, is_int8=False):
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    if any(one.domain == "" and one.version not in OPSETS for one in model.opset_import):
        yield "opset"
    for node in model.graph.node:
        kind = node.op_type
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        takes_axes = kind.startswith("Reduce") or kind in ("Squeeze", "Unsqueeze", "CumSum")
        if is_int8 and kind in QUANTISING and not node.domain:
            zeros = [onnx.numpy_helper.to_array(stored[name]) for name in node.input[2:]]
            if not zeros or zeros[0].dtype != "int8" or zeros[0].any():
                yield f"{kind} that is not symmetric int8"
        elif node.domain or kind not in OPERATORS.split():
            yield kind
        elif takes_axes and not stored.keys() >= {*node.input[1:]}:
            yield f"{kind} along computed axes"
        elif kind == "Resize" and (attributes.get("antialias") or attributes["mode"] == b"cubic"):
            yield "Resize that is cubic or antialiased"
        elif kind.endswith("Pool") and set(attributes.get("dilations", [])) - {1}:
            yield f"{kind} with dilations"
        elif kind in ("LayerNormalization", "MaxPool") and any(node.output[1:]):
            yield f"{kind} with several outputs"
