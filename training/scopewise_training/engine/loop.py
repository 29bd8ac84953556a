"""The training loop that every stage runs, with its checkpoints and curves."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.tensorboard import SummaryWriter

from scopewise_schemas.errors import InputError
from scopewise_training.engine.distributed import (
    accelerator,
    all_gather,
    all_reduce_mean,
    average_gradients,
    require_same_weights,
)
from scopewise_training.engine.job import Job
from scopewise_training.settings import Optimisation

WARM_UP_SHARE = 0.03
GRADIENT_LIMIT = 1.0
CURVES_FOLDER = "curves"

Losses = Mapping[str, Tensor]
"""Holds a step's losses by name. Each is plotted, and their sum is minimised."""


def fit(
    job: Job,
    name: str,
    module: nn.Module,
    plan: Optimisation,
    loss: Callable[[np.random.Generator], Losses],
    *,
    auxiliaries: Sequence[tuple[nn.Module, Optimizer]] = (),
    sampler: nn.Module | None = None,
) -> None:
    """Minimise `loss` over the module, or load the result if this stage has finished.

    `auxiliaries` are networks that `loss` trains by itself. `sampler` holds, as buffers, what each
    process carries from step to step. Checkpoints keep both, so an interrupted stage resumes.
    """
    if not job.run.has(name):
        weights = [parameter for parameter in module.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(weights, weight_decay=plan.weight_decay, fused=True)
        state = _StageState([(module, optimiser), *auxiliaries], sampler or nn.Module())
        module.train()
        _run_steps(job, name, plan, loss, state)
        for trained, _ in state.parts:
            require_same_weights(trained)
        job.save(name, module.state_dict())
    job.run.remove(f"{name}.unfinished")
    job.run.load(name, module)
    module.eval()


@dataclass(frozen=True)
class _StageState:
    """Holds all that a stage needs to resume, and stores it as one flat set of tensors."""

    parts: list[tuple[nn.Module, Optimizer]]
    sampler: nn.Module

    def dump(self, next_step: int) -> dict[str, Tensor]:
        tensors = {"next_step": torch.tensor(next_step)}
        for key, own in self.sampler.state_dict().items():
            tensors[f"place/{key}"] = all_gather(own.to(accelerator().device))
        for part, (module, optimiser) in enumerate(self.parts):
            tensors |= {f"{part}/module/{key}": t for key, t in module.state_dict().items()}
            for index, moments in optimiser.state_dict()["state"].items():
                tensors |= {f"{part}/{index}/{key}": t for key, t in moments.items()}
        return tensors

    def load(self, tensors: dict[str, Tensor]) -> int:
        self.sampler.load_state_dict(
            {
                key: tensors[f"place/{key}"][accelerator().process_index]
                for key in self.sampler.state_dict()
            }
        )
        for part, (module, optimiser) in enumerate(self.parts):
            owners: dict[str, dict[str, Tensor]] = {}
            for path, tensor in tensors.items():
                if path.startswith(f"{part}/"):
                    _, owner, key = path.split("/")
                    owners.setdefault(owner, {})[key] = tensor
            module.load_state_dict(owners.pop("module"))
            weights = optimiser.param_groups[0]["params"]
            moments = {
                int(index): {key: _laid_out_like(weights[int(index)], t) for key, t in own.items()}
                for index, own in owners.items()
            }
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        return int(tensors["next_step"])


def _laid_out_like(weight: Tensor, moment: Tensor) -> Tensor:
    """Match a weight's memory layout, by which the fused optimiser pairs it with its moments."""
    return torch.empty_like(weight).copy_(moment) if moment.shape == weight.shape else moment


def _run_steps(
    job: Job,
    name: str,
    plan: Optimisation,
    loss: Callable[[np.random.Generator], Losses],
    state: _StageState,
) -> None:
    unfinished, optimiser = f"{name}.unfinished", state.parts[0][1]
    first = state.load(job.run.read(unfinished)) if job.run.has(unfinished) else 0
    folder = job.run.folder / CURVES_FOLDER / name
    curves = SummaryWriter(folder, purge_step=first) if accelerator().is_main_process else None
    saved_at, totals = time.monotonic(), []
    for step in job.track(range(first, plan.steps), f"Training {name}"):
        losses = loss(job.seed(name, step, accelerator().process_index))
        rate = _step(optimiser, losses, plan, step)
        overdue = time.monotonic() - saved_at >= job.settings.checkpoint_every_s
        # The processes must agree on whether to stop, or to write a checkpoint.
        reduced = torch.stack([*losses.values(), torch.tensor(overdue, device=job.device)])
        *values, overdue_share = all_reduce_mean(reduced.detach()).tolist()
        totals.append(sum(values))
        if not math.isfinite(totals[-1]):
            raise InputError("Training diverged. Start a new run with a lower learning_rate.")
        if curves:
            for tag, value in (*zip(losses, values, strict=True), ("learning_rate", rate)):
                curves.add_scalar(f"{name}/{tag}", value, step)
        if overdue_share or step + 1 == plan.steps:
            if curves:
                curves.flush()
            job.save(unfinished, state.dump(step + 1))
            job.progress.console.print(
                f"{name}: step {step + 1} of {plan.steps}, loss {np.mean(totals):.4f}"
            )
            saved_at, totals = time.monotonic(), []
    if curves:
        curves.close()


def _step(optimiser: Optimizer, losses: Losses, plan: Optimisation, step: int) -> float:
    warm_up = min((step + 1) / (WARM_UP_SHARE * plan.steps), 1)
    rate = plan.learning_rate * warm_up * (1 + math.cos(math.pi * step / plan.steps)) / 2
    (group,) = optimiser.param_groups
    group["lr"] = rate
    optimiser.zero_grad()
    accelerator().backward(sum(losses.values()))
    average_gradients(group["params"])
    nn.utils.clip_grad_norm_(group["params"], GRADIENT_LIMIT)
    optimiser.step()
    return rate
