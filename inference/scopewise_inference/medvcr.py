"""Serves MedVCR's dual prediction (Eq. 12), which contrasts a frame with its counterfactual."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from scopewise_inference.analyser import Analyser, ResultImages
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import CounterfactualGenerator
from scopewise_inference.ddim import Sampler, keyed_noise
from scopewise_inference.reader import FrameSource, padded
from scopewise_inference.runtime import Floats, Runtime
from scopewise_media.drawing import draw_difference, stamp_synthetic
from scopewise_media.frame import Frame, Mask, Picture
from scopewise_schemas.base import Side
from scopewise_schemas.errors import LimitError
from scopewise_schemas.manifest import MedVCRConfig
from scopewise_schemas.options import Options

MAX_GENERATOR_RUNS = 1000
"""This limits `steps` times `samples`, the generator's runs for one frame."""
SYNTHETIC = "Synthetic: the suspected region was redrawn as benign by a generative model."
UNCHANGED = "Nothing was suspected, so this is the observed picture."


class FrameOutput(NamedTuple):
    """Holds the frame graph's outputs for one picture."""

    logits: Floats
    embeddings: Floats
    heatmap: Floats


def whole_picture(grid: int) -> Floats:
    """Return region weights that pool all cells into one region."""
    return np.full((1, grid**2), 1 / grid**2, np.float32)


class MedVCRAnalyser(Analyser):
    borrows_folds = True
    """This says whether redrawn tissue takes on the folds of what lies about it, or only the
    grain."""

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, MedVCRConfig)
        self._generator_size = bundle.manifest.config.generator_size
        self._dual = bundle.manifest.config.dual
        self._calibration = bundle.manifest.config.scale, bundle.manifest.config.shift
        self._generator = Sampler(bundle, "generator", runtime)
        self._frame = runtime.session(bundle, "frame")
        self._video = runtime.session(bundle, "video")
        bundle.require_input("generator", "noisy", self._generator_size)
        bundle.require_input("frame", "regions", self.manifest.preprocessing.grid**2)

    def check(self, recording: FrameSource, options: Options) -> None:
        super().check(recording, options)
        self.check_cost(options)

    def check_cost(self, options: Options) -> None:
        schedule = self.manifest.schedule
        if (options.steps or schedule.steps) * self._samples(options) > MAX_GENERATOR_RUNS:
            raise LimitError(
                f"For {self.model.task}, steps times samples may be {MAX_GENERATOR_RUNS} at most."
            )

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

    def _probability(self, logit: float) -> float:
        scale, shift = self._calibration
        return round(float(expit(scale * float(logit) + shift)), 6)

    def _illustrate(
        self,
        images: ResultImages,
        frame: Frame,
        region: Mask | None,
        options: Options,
        stage: int = 0,
        side: Side | None = None,
    ) -> None:
        """Add the frame, its benign version and their difference. Only the region changes."""
        benign = shown = frame.picture
        description = UNCHANGED
        if region is not None and region.any():
            benign = self._redraw(frame.picture, region, options, stage)
            shown, description = stamp_synthetic(benign), SYNTHETIC
        images.add("observed", frame.picture, frame.time_s, side)
        images.add("benign_counterfactual", shown, frame.time_s, side, Description=description)
        images.add("difference", draw_difference(frame.picture, benign), frame.time_s, side)

    def _redraw(self, picture: Picture, region: Mask, options: Options, stage: int) -> Picture:
        generator = self._counterfactuals(options.steps)
        noise = keyed_noise(generator.noise_shape, options.seed)
        return generator.redraw(picture, region, stage, noise, folds=self.borrows_folds)

    def _counterfactuals(self, steps: int | None) -> CounterfactualGenerator:
        return CounterfactualGenerator(self._generator, self._generator_size, steps)

    def _samples(self, options: Options) -> int:
        return options.samples or self.manifest.schedule.samples
