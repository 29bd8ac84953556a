"""The graphs that serve a MedVCR run."""

import torch
from torch import Tensor

from scopewise_models.backbones import Trunk
from scopewise_models.medvcr.generator import STAGES, Condition, Generator, Health
from scopewise_models.medvcr.learner import Committee, Learner
from scopewise_training.graphs import Extent, GraphSpec
from scopewise_training.medvcr.settings import MedVCRSettings
from scopewise_training.run import Run, of_member


def random_tokens(trunk: Trunk) -> Tensor:
    tokens: Tensor = trunk(torch.rand(1, 3, trunk.size, trunk.size))
    return tokens


def medvcr_graphs(
    run: Run, settings: MedVCRSettings, trunk: Trunk, *, regions: int, outputs: int, frames: int
) -> dict[str, GraphSpec]:
    generator = Generator(settings.generator)
    run.load("generator", generator)
    members = [Learner(trunk.channels, settings.learner, outputs) for _ in range(settings.members)]
    for number, member in enumerate(members):
        run.load(of_member("learner", number), member)
    learner = Committee(members)

    def frame(_: int) -> dict[str, Tensor]:
        weights = (4 * torch.randn(1, regions, trunk.grid**2)).softmax(2)
        return {"tokens": random_tokens(trunk), "regions": weights}

    def video(length: int) -> dict[str, Tensor]:
        embeddings = torch.randn(1, length, regions, learner.width)
        return {"embeddings": embeddings, "positions": torch.arange(length)[None]}

    return {
        "generator": _generator_graph(generator),
        "frame": GraphSpec(learner, learner.read_frames, frame, ["logits", "embedded", "evidence"]),
        "video": GraphSpec(
            learner, learner.read_video, video, ["overall", "by_frame"], Extent(frames, frames)
        ),
    }


def _generator_graph(generator: Generator) -> GraphSpec:
    size = generator.config.size

    def inputs(_: int) -> dict[str, Tensor]:
        return {
            "noisy": torch.randn(1, 3, size, size),
            "step": generator.diffusion.random_steps(1),
            "reference": 2 * torch.rand(1, 3, size, size) - 1,
            # Half of the holes are the whole picture, so that both jobs are compared.
            "hole": (torch.rand(1, 1, size, size) < 2 * torch.rand(())).float(),
            "health": torch.randint(len(Health), (1,)),
            "stage": torch.randint(STAGES, (1,)),
        }

    def estimate(noisy: Tensor, step: Tensor, *condition: Tensor) -> Tensor:
        clean: Tensor = generator(noisy, step, Condition(*condition))
        return clean

    return GraphSpec(generator, estimate, inputs, ["clean"])
