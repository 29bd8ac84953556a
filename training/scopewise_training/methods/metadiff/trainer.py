"""MetaDiff's two training stages, and the meta step of the second (§3.2 and Algorithm 1)."""

import numpy as np
import torch

from scopewise_models.metadiff.meta import WeightNet, look_ahead_loss, weighted_mean
from scopewise_models.metadiff.network import MetaDiff
from scopewise_training.engine.distributed import average_gradients
from scopewise_training.engine.job import Job
from scopewise_training.engine.loop import Losses, fit
from scopewise_training.methods.metadiff.sequences import (
    MetaSet,
    PhaseSequences,
    TruncatedBpttSampler,
)
from scopewise_training.methods.metadiff.settings import MetaDiffSettings
from scopewise_training.settings import Optimisation


def train_metadiff(
    job: Job, model: MetaDiff, sequences: PhaseSequences, settings: MetaDiffSettings
) -> None:
    """Pretrain with cross-entropy alone, and then train with meta-learned weights."""
    meta_set = MetaSet(sequences, settings.meta, job.seed("meta set"))
    train_unweighted(job, "pretraining", model, sequences, settings.pretraining, meta_set)
    _set_scope(model, settings)
    if settings.meta_weighting:
        _train_meta_weighted(job, model, sequences, meta_set, settings)
    else:
        # For Table 6, it takes as many steps, and learns from the meta set's frames too.
        plan, denoise = settings.meta_weighted, settings.diffusion
        train_unweighted(job, "unweighted", model, sequences, plan, denoise=denoise, curve="loss")


def train_unweighted(
    job: Job,
    name: str,
    model: MetaDiff,
    sequences: PhaseSequences,
    plan: Optimisation,
    meta_set: MetaSet | None = None,
    *,
    denoise: bool = False,
    curve: str = "cross_entropy",
) -> None:
    """Run a stage in which all frames weigh the same, and the meta set's are left out."""
    assert isinstance(job.settings, MetaDiffSettings)
    length = job.settings.window
    excluded = meta_set.held_out if meta_set else np.zeros(len(sequences.labels), bool)
    sampler = TruncatedBpttSampler(sequences, excluded, model.blank_memory(plan.batch))

    def loss(rng: np.random.Generator) -> Losses:
        losses, memory = model(sampler.next_window(length, rng), denoise=denoise)
        sampler.remember(memory)
        return {curve: weighted_mean(losses, torch.ones_like(losses))}

    fit(job, name, model, plan, loss, sampler=sampler)


def _set_scope(model: MetaDiff, settings: MetaDiffSettings) -> None:
    """Freeze what the second stage must not train (Table 7)."""
    if settings.scope == "backbone":
        model.encoder.requires_grad_(True)
    elif settings.scope != "encoder":
        model.encoder.requires_grad_(False)
        model.lstm.requires_grad_(settings.scope == "lstm")


def _train_meta_weighted(
    job: Job,
    model: MetaDiff,
    sequences: PhaseSequences,
    meta_set: MetaSet,
    settings: MetaDiffSettings,
) -> None:
    plan, denoise = settings.meta_weighted, settings.diffusion
    sampler = TruncatedBpttSampler(sequences, meta_set.held_out, model.blank_memory(plan.batch))
    job.seed("weight net")
    weight_net = WeightNet().to(job.device)
    optimiser = torch.optim.Adam(weight_net.parameters(), settings.meta.learning_rate)

    def meta_step(rng: np.random.Generator) -> Losses:
        """Update the weight net by Eq. 13, and return the model's loss under its new weights."""
        window = sampler.next_window(settings.window, rng)
        losses, memory = model(window, denoise=denoise, second_order=True)
        sampler.remember(memory)

        balanced = meta_set.draw(model, rng)
        look_ahead = look_ahead_loss(
            model, weight_net, losses, balanced, plan.learning_rate, denoise=denoise
        )
        optimiser.zero_grad()
        look_ahead.backward(inputs=list(weight_net.parameters()), retain_graph=True)
        average_gradients(weight_net.parameters())
        optimiser.step()

        weighted = weighted_mean(losses, weight_net(losses).detach())  # Eq. 14
        return {"weighted": weighted, "meta_set": look_ahead.detach()}

    auxiliaries = [(weight_net, optimiser)]
    fit(job, "meta_weighted", model, plan, meta_step, auxiliaries=auxiliaries, sampler=sampler)
