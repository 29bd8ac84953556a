"""MetaDiff's two training stages (§3.2 and Algorithm 1)."""

import numpy as np
import torch

from scopewise_models.metadiff.meta import WeightNet, look_ahead_loss, weighted_mean
from scopewise_models.metadiff.network import MetaDiff
from scopewise_training.fitting import Terms, fit
from scopewise_training.job import Job
from scopewise_training.metadiff.course import Course, Lanes, MetaSet
from scopewise_training.metadiff.settings import SurgerySettings
from scopewise_training.team import average_gradients


def train_metadiff(job: Job, model: MetaDiff, course: Course, settings: SurgerySettings) -> None:
    meta_set = MetaSet(course, settings.meta, job.seed("meta set"))
    _pretrain(job, model, course, meta_set, settings)
    _set_scope(model, settings)
    if settings.meta_weighting:
        _train_meta_weighted(job, model, course, meta_set, settings)
    else:
        _train_unweighted(job, model, course, settings)


def _pretrain(
    job: Job, model: MetaDiff, course: Course, meta_set: MetaSet, settings: SurgerySettings
) -> None:
    """Cross-entropy alone."""
    plan = settings.pretraining
    lanes = Lanes(course, meta_set.holds, model.blank_memory(plan.batch))

    def loss(rng: np.random.Generator) -> Terms:
        return {"cross_entropy": _plain_loss(model, lanes, settings.window, rng, denoise=False)}

    fit(job, "pretraining", model, plan, loss, place=lanes)


def rehearse(
    job: Job, name: str, model: MetaDiff, course: Course, settings: SurgerySettings
) -> None:
    """A shorter first stage, for a stand-in that only serves the calibration."""
    plan = settings.rehearsal
    lanes = Lanes(course, np.zeros(len(course.labels), bool), model.blank_memory(plan.batch))

    def loss(rng: np.random.Generator) -> Terms:
        return {"cross_entropy": _plain_loss(model, lanes, settings.window, rng, denoise=False)}

    fit(job, name, model, plan, loss, place=lanes)


def _set_scope(model: MetaDiff, settings: SurgerySettings) -> None:
    """Table 7."""
    if settings.scope == "trunk":
        model.encoder.requires_grad_(True)
    elif settings.scope != "encoder":
        model.encoder.requires_grad_(False)
        model.lstm.requires_grad_(settings.scope == "lstm")


def _train_meta_weighted(
    job: Job, model: MetaDiff, course: Course, meta_set: MetaSet, settings: SurgerySettings
) -> None:
    plan, denoise = settings.meta_weighted, settings.diffusion
    lanes = Lanes(course, meta_set.holds, model.blank_memory(plan.batch))
    job.seed("weight net")
    weight_net = WeightNet().to(job.device)
    optimiser = torch.optim.Adam(weight_net.parameters(), settings.meta.learning_rate)

    def loss(rng: np.random.Generator) -> Terms:
        window = lanes.next_window(settings.window, rng)
        losses, memory = model(window, denoise=denoise, second_order=True)
        lanes.remember(memory)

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

    fit(job, "meta_weighted", model, plan, loss, companions=[(weight_net, optimiser)], place=lanes)


def _train_unweighted(job: Job, model: MetaDiff, course: Course, settings: SurgerySettings) -> None:
    """For Table 6: as many steps, with equal weights, and on the meta set's frames too."""
    plan = settings.meta_weighted
    lanes = Lanes(course, np.zeros(len(course.labels), bool), model.blank_memory(plan.batch))

    def loss(rng: np.random.Generator) -> Terms:
        return {"loss": _plain_loss(model, lanes, settings.window, rng, denoise=settings.diffusion)}

    fit(job, "unweighted", model, plan, loss, place=lanes)


def _plain_loss(
    model: MetaDiff, lanes: Lanes, length: int, rng: np.random.Generator, *, denoise: bool
) -> torch.Tensor:
    losses, memory = model(lanes.next_window(length, rng), denoise=denoise)
    lanes.remember(memory)
    return weighted_mean(losses, torch.ones_like(losses))
