"""The live models with no server around them: as the bundles' graphs, or in eager PyTorch.

None looks for the field of view or for faults, and none follows a lesion from frame to frame.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scopewise_inference.analyser import batches_streams, model_input
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import CounterfactualGenerator
from scopewise_inference.ddim import Sampler, keyed_noise
from scopewise_inference.registry import analyser_for
from scopewise_inference.runtime import Device, Floats, Runtime
from scopewise_inference.tasks.colonoscopy.outlines import Detection
from scopewise_inference.tasks.colonoscopy.tracking import find_candidates
from scopewise_inference.tasks.surgery.analyser import clock
from scopewise_inference.tasks.surgery.uncertainty import summarise
from scopewise_media.frame import Picture
from scopewise_schemas.base import Task
from scopewise_schemas.manifest import SurgeryConfig

CLOCK = clock(600, 599)
TRAJECTORIES = 100
GPU_BATCH = 16
NO_MEMORY = np.zeros(0, np.float32)

Step = tuple[Any, Floats]
"""A model's output for a frame, and the memory after it."""


class Graphs(ABC):
    """Runs a bundle through the server's own analyser, so that it has the server's kernels."""

    blank_memory = NO_MEMORY

    def __init__(self, bundle: str, device: Device, steps: int, threads: int) -> None:
        self._bundle, self._runtime = Bundle.open(Path(bundle)), Runtime(device, threads=threads)
        self._analyser: Any = analyser_for(self._bundle, self._runtime)
        self._steps, self.threads, manifest = steps, threads, self._bundle.manifest
        self.config, self.size, self.fps = (
            manifest.config,
            manifest.preprocessing.size,
            manifest.fps,
        )
        self.batch = GPU_BATCH if batches_streams(self._runtime) else 1
        self._pool = ThreadPoolExecutor(self.batch)

    def run(self, pictures: Sequence[Picture], memories: Sequence[Floats]) -> list[Step]:
        return list(self.side_by_side(self._step, pictures, memories))

    def side_by_side(self, work: Callable[..., Any], *columns: Sequence[Any]) -> Iterator[Any]:
        """Map in turn, unless the server batches streams here. Then it runs as their frames do, so
        that the analyser joins the calls in the same way."""
        if self.batch == 1:
            return map(work, *columns)
        live = self._runtime.threads.live
        return self._pool.map(lambda *row: live(partial(work, *row)), *columns)

    @abstractmethod
    def _step(self, picture: Picture, memory: Floats) -> Step: ...


class PhaseAnswers:
    config: SurgeryConfig

    def answer(self, estimates: Floats) -> dict[str, Any]:
        return summarise(0, estimates, self.config).model_dump()


class PhaseGraphs(Graphs, PhaseAnswers):
    def __init__(self, bundle: str, device: Device, steps: int, threads: int) -> None:
        super().__init__(bundle, device, steps, threads)
        self.blank_memory = self._analyser.blank_memory()

    def _step(self, picture: Picture, memory: Floats) -> Step:
        tokens = self._analyser.encode(picture)
        probabilities, memory, *_ = self._analyser.classify(tokens, memory, CLOCK)
        noise = keyed_noise((2, TRAJECTORIES, len(self.config.phases)), 0)
        return self._analyser.denoise(probabilities, noise, self._steps), memory


class PolypGraphs(Graphs):
    def __init__(self, bundle: str, device: Device, steps: int, threads: int) -> None:
        super().__init__(bundle, device, steps, threads)
        sampler = Sampler(self._bundle, "generator", self._runtime)
        self._generator = CounterfactualGenerator(sampler, self.config.generator_size, None)

    def answer(self, found: Detection) -> dict[str, Any]:
        score = self._analyser.probability(found.logit)
        shown = (
            find_candidates(found.mask, found.presence) if score >= self.config.threshold else []
        )
        return {"score": score, "outlines": [one.outline.tolist() for one in shown]}

    def draw_counterfactual(self, picture: Picture) -> Picture:
        return self._generator.benign_frame(picture, 0, keyed_noise(self._generator.noise_shape, 0))

    def _step(self, picture: Picture, memory: Floats) -> Step:
        return self._analyser.detect(picture), memory


class Eager(PhaseAnswers):
    """The surgery model. Its weights are random, which take as long as trained ones."""

    def __init__(self, preset: str, device: Device, steps: int, threads: int) -> None:
        import torch

        from scopewise_training.engine.backbones import build_backbone
        from scopewise_training.methods.metadiff.settings import MetaDiffSettings
        from scopewise_training.methods.metadiff.validation import uncalibrated
        from scopewise_training.tasks.surgery.presets import PRESETS
        from scopewise_training.tasks.surgery.recipe import build_metadiff

        torch.set_num_threads(threads)
        settings = MetaDiffSettings.model_validate(PRESETS[preset])
        self.config = uncalibrated([f"phase{number}" for number in range(7)], settings)
        self._device, self._steps = "cpu" if device == "cpu" else "cuda", steps
        self._is_timed = settings.encoder == "probe"
        backbone = build_backbone(settings.backbone.model_copy(update={"pretrained": False}))
        self._backbone, self.size = backbone.to(self._device), backbone.size
        self._model = build_metadiff(settings, backbone.channels, 7).eval().to(self._device)
        self.blank_memory = self._model.blank_memory(settings.members).cpu().numpy()

    def parameters(self) -> dict[str, int]:
        """How many each part has, and all of them."""
        parts = {"backbone": self._backbone, **dict(self._model.named_children())}
        counts = {name: sum(p.numel() for p in part.parameters()) for name, part in parts.items()}
        return counts | {"all": sum(counts.values())}

    def run(self, pictures: Sequence[Picture], memories: Sequence[Floats]) -> list[Step]:
        """All pictures in one batch, and then all their trajectories in one."""
        import torch

        def placed(array: Floats) -> torch.Tensor:
            return torch.tensor(array, device=self._device)

        model, count = self._model, len(pictures)
        with torch.inference_mode():
            batch = placed(np.concatenate([model_input(one, self.size) for one in pictures]))
            timing = [placed(CLOCK[None])] * self._is_timed
            encoded = [model.encoder(tokens, *timing) for tokens in self._backbone(batch).split(1)]
            rough, after = model.step(torch.cat(encoded), placed(np.concatenate(memories)))
            dealt = torch.arange(TRAJECTORIES) % len(self.blank_memory)
            guides = rough.unflatten(0, (count, -1))[:, dealt].flatten(0, 1)
            noise = torch.randn(2, *guides.shape, device=self._device)
            estimates = model.denoiser.sample(guides, noise, self._steps).cpu().numpy()
        following = np.split(after.cpu().numpy(), count)
        return list(zip(np.split(estimates, count, axis=1), following, strict=True))


class EagerDetector:
    """The colonoscopy starter's networks. Their weights are random, so nothing is outlined."""

    blank_memory = NO_MEMORY

    def __init__(self, device: Device, threads: int) -> None:
        import torch

        from scopewise_models.detector import LesionHead
        from scopewise_training.engine.backbones import build_backbone
        from scopewise_training.settings import BackboneSettings
        from scopewise_training.tasks.colonoscopy.recipe import PRESETS

        torch.set_num_threads(threads)
        settings = PRESETS["fine-tuned"]["backbone"] | {"pretrained": False}
        backbone = build_backbone(BackboneSettings.model_validate(settings))
        self._device, self.size = "cpu" if device == "cpu" else "cuda", backbone.size
        networks = torch.nn.Sequential(backbone, LesionHead(backbone.channels))
        self._networks = networks.eval().to(self._device)

    def run(self, pictures: Sequence[Picture], memories: Sequence[Floats]) -> list[Step]:
        import torch

        with torch.inference_mode():
            batch = np.concatenate([model_input(one, self.size) for one in pictures])
            maps = self._networks(torch.from_numpy(batch).to(self._device))
            masks, presences = (one[:, 0].cpu().numpy() for one in maps)
        found = [Detection(*pair, NO_MEMORY) for pair in zip(masks, presences, strict=True)]
        return list(zip(found, memories, strict=True))

    def answer(self, found: Detection) -> dict[str, Any]:
        return {"score": found.logit, "outlines": []}


GRAPHS = {Task.SURGERY: PhaseGraphs, Task.COLONOSCOPY: PolypGraphs}
