"""Quantises a convolutional backbone's weights and activations, at ranges fixed from real pictures.

The form is symmetric QDQ with a scale for each output channel, the one that TensorRT reads too.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from scopewise_inference.analyser import model_input
from scopewise_inference.bundle import Bundle
from scopewise_inference.reader import evenly_spaced
from scopewise_inference.runtime import Floats
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import OUTLINES_FORMAT
from scopewise_training.card import write_manifest_and_card
from scopewise_training.data.cases import Case
from scopewise_training.engine.backbones import BACKBONE_NAME

MOST_CASES, PICTURES_EACH = 48, 3


class _Pictures(CalibrationDataReader):  # type: ignore[misc]
    """Feeds the quantiser a few usable pictures of some cases, as the graph's input."""

    def __init__(self, cases: Sequence[Case], size: int) -> None:
        self._inputs = [{"pictures": one} for one in self._read(cases, size)]
        if not self._inputs:
            raise InputError("--int8 needs pictures that can be assessed.")

    def get_next(self) -> dict[str, Floats] | None:
        return self._inputs.pop() if self._inputs else None

    @staticmethod
    def _read(cases: Sequence[Case], size: int) -> Iterator[Floats]:
        for case in (cases[number] for number in sorted(evenly_spaced(len(cases), MOST_CASES))):
            for sample in case.usable(evenly_spaced(case.count_steps(), PICTURES_EACH)):
                yield model_input(sample.frame.picture, size)


def write_static_int8(plain: Bundle, folder: Path, cases: Sequence[Case]) -> None:
    """Write a copy of a bundle whose backbone runs in int8."""
    manifest, graph = plain.manifest, plain.manifest.graphs[BACKBONE_NAME]
    if manifest.preprocessing.clip > 1:
        raise InputError("--int8 can't quantise the convolutions of a backbone that reads clips.")
    shutil.copytree(plain.folder, folder)
    quantize_static(
        plain.folder / graph.file,
        folder / graph.file,
        _Pictures(cases, manifest.preprocessing.size),
        op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
        per_channel=True,
        activation_type=QuantType.QInt8,
        extra_options={
            "ActivationSymmetric": True,
            # Averaging each picture's range keeps one glint from setting a layer's scale.
            "CalibMovingAverage": True,
            # TensorRT dequantises no int32, and the CPU provider quantises biases as it loads.
            "QuantizeBias": False,
        },
    )
    changes = {
        "sha256": hashlib.sha256((folder / graph.file).read_bytes()).hexdigest(),
        "weights": "int8",
        "activations": "int8",
    }
    graphs = manifest.graphs | {BACKBONE_NAME: graph.model_copy(update=changes)}
    version = max(manifest.format, OUTLINES_FORMAT)
    quantised = manifest.model_copy(update={"format": version, "graphs": graphs})
    write_manifest_and_card(folder, quantised)
