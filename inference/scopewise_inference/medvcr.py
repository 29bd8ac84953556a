"""Serves MedVCR's dual prediction (Eq. 12), which contrasts a frame with its counterfactual.

`_contrast` is the term that is added to the video's logit. A colonoscopy draws few counterfactuals,
so its analyser and its tracker subtract theirs from `_if_benign` themselves.
"""

from typing import NamedTuple

import numpy as np

from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import CounterfactualAnalyser
from scopewise_inference.ddim import keyed_noise
from scopewise_inference.reader import padded
from scopewise_inference.runtime import Floats, Runtime
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.manifest import MedVCRConfig
from scopewise_schemas.options import Options


class FrameOutput(NamedTuple):
    """Holds the frame graph's outputs for one picture."""

    logits: Floats
    embeddings: Floats
    heatmap: Floats
    """It marks the area to redraw: the area head's map if there is one, or the frame head's."""


def whole_picture(grid: int) -> Floats:
    """Return region weights that pool all cells into one region."""
    return np.full((1, grid**2), 1 / grid**2, np.float32)


class MedVCRAnalyser(CounterfactualAnalyser):
    """Runs MedVCR's frame and video heads, and the contrast between a frame and its benign twin."""

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, MedVCRConfig)
        self._dual = bundle.manifest.config.dual
        self._frame = runtime.session(bundle, "frame")
        self._video = runtime.session(bundle, "video")
        bundle.require_input("frame", "regions", self.manifest.preprocessing.grid**2)

    def _read(self, tokens: Floats, regions: Floats) -> FrameOutput:
        return FrameOutput(
            *(output[0] for output in self._frame(tokens=tokens, regions=regions[None]))
        )

    def _read_clip(self, clip: list[Frame], regions: Floats) -> FrameOutput:
        whole = padded(clip, self.manifest.preprocessing.clip)
        return self._read(self.encode(*(frame.picture for frame in whole)), regions)

    def _read_video(self, frames: list[FrameOutput], positions: list[int]) -> list[Floats]:
        """Return the logits of the temporal token, and those of each frame."""
        embeddings = np.stack([output.embeddings for output in frames])
        outputs = self._video(embeddings=embeddings[None], positions=np.array([positions]))
        return [output[0] for output in outputs]

    def _contrast(
        self,
        observed: FrameOutput,
        reference: Picture,
        regions: Floats,
        options: Options,
        *,
        stage: int = 0,
        key: int = 0,
    ) -> Floats:
        """Return what Eq. 12 adds to the video's logits: the frame head on the observed picture,
        less the same on the benign counterfactual."""
        if not self._dual:
            return np.zeros_like(observed.logits)
        return observed.logits - self._if_benign(reference, regions, options, stage, key)

    def _if_benign(
        self, reference: Picture, regions: Floats, options: Options, stage: int, key: int
    ) -> Floats:
        generator = self._counterfactuals(options.steps)
        logits = []
        for sample in range(self._samples(options)):
            noise = keyed_noise(generator.noise_shape, options.seed, key, sample)
            benign = generator.benign_frame(reference, stage, noise)
            logits.append(self._read(self.encode(benign), regions).logits)
        return np.asarray(np.mean(logits, axis=0))
