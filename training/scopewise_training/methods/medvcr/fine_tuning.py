"""Fine-tunes a backbone and its decoder to find lesions, on views drawn anew at each step.

It learns from whatever labels a picture has: a mask, boxes, the frame's or the whole video's.
"""

import fnmatch
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset

from scopewise_inference.analyser import model_input
from scopewise_inference.reader import evenly_spaced
from scopewise_inference.runtime.threads import usable_cores
from scopewise_media.frame import Mask, Picture, resize
from scopewise_models.detector import (
    LesionHead,
    LesionTargets,
    PyramidBackbone,
    detection_losses,
)
from scopewise_models.medvcr.generator import Health
from scopewise_schemas.errors import InputError
from scopewise_training.data import random_views
from scopewise_training.data.cases import Case
from scopewise_training.data.random_views import MaskedPicture
from scopewise_training.engine.backbones import BACKBONE_NAME, starting_backbone
from scopewise_training.engine.batch_norm import adopt_statistics
from scopewise_training.engine.cache import MemmapCache, Record
from scopewise_training.engine.distributed import accelerator
from scopewise_training.engine.features import packed
from scopewise_training.engine.job import Job
from scopewise_training.engine.loop import Losses, fit
from scopewise_training.methods.medvcr.frames import NO_LESION
from scopewise_training.methods.medvcr.settings import FineTuningSettings, MedVCRSettings

STAGE = "fine_tuning"
HEAD_NAME = "lesion_head"
OVERSAMPLING = 9 / 7
"""Pictures are cached this much larger than the network's input, so that close views are sharp."""
BAG = 4
"""This many frames are drawn from a video that is only known to show a lesion at some time."""
LEAST_AREA = 4e-4
"""A view shows a lesion if that covers this share of it."""
MOST_WORKERS = 8
SUMMARISED = 1000
"""The summary for the out-of-distribution detector is fitted on this many pictures."""
VALIDATED = 160
"""Each validation reads at most this many pictures, spread over the validation patients."""
STATISTICS_BATCHES = 2


class LabelledPicture(NamedTuple):
    picture: Picture
    health: Health
    """It is UNKNOWN for a frame of a video that shows a lesion at some time."""
    area: Mask | None = None
    is_box: bool = False


PictureReader = Callable[[Case], Iterable[LabelledPicture]]


class Detector(nn.Module):
    """Joins a pyramid backbone and its head, of which all but the `frozen` layers learn."""

    def __init__(
        self,
        backbone: PyramidBackbone,
        frozen: Iterable[str],
        head: Callable[[int], nn.Module] = LesionHead,
    ) -> None:
        super().__init__()
        self.backbone, self.head = backbone.requires_grad_(True), head(backbone.channels)
        layers = dict(backbone.network.get_submodule("encoder").named_modules())
        self._frozen = list[nn.Module]()
        for pattern in frozen:
            if not (names := fnmatch.filter(layers, pattern)):
                raise InputError(f"fine_tuning.frozen names no layer of the backbone: {pattern}")
            self._frozen += [layers[name].requires_grad_(False) for name in names]

    def forward(self, pictures: Tensor) -> Any:
        return self.head(self.backbone(pictures))

    def use_batch_statistics(self) -> None:
        """Let batch normalisation adapt. A backbone otherwise never leaves its eval mode."""
        self.backbone.network.train()
        for layer in self._frozen:
            layer.eval()


class _Averaged(nn.Module):
    """Holds a detector, and the moving average of its weights that is served in its place."""

    step: Tensor

    def __init__(self, detector: Detector, decay: float) -> None:
        super().__init__()
        self.detector, self.average = detector, deepcopy(detector).requires_grad_(False)
        self._decay = decay
        self.register_buffer("step", torch.tensor(0))

    @torch.no_grad()
    def update(self) -> None:
        self.step += 1
        share = max(1 - self._decay, 1 / int(self.step))
        pairs = zip(
            self.average.state_dict().values(), self.detector.state_dict().values(), strict=True
        )
        for average, latest in pairs:
            if average.is_floating_point():
                average.lerp_(latest, share)


class Objective(NamedTuple):
    """Says what a detector learns."""

    head: Callable[[int], nn.Module]
    """It builds the head, for a number of channels."""
    batches: Callable[[int], TorchDataset[tuple[Tensor, Any]]]
    """Given a seed, it gives each step's pictures, as bytes, and their named tuple of targets."""
    losses: Callable[[Any, Any], Losses]
    validate: Callable[[Detector], dict[str, float]] | None


def fine_tune(
    job: Job, settings: MedVCRSettings, pictures: MemmapCache, held_out: MemmapCache | None = None
) -> Detector:
    """Train a detector to outline the lesions of cached pictures."""
    plan, size = settings.fine_tuning, settings.backbone.size
    validate = partial(_validate, job, held_out, plan.batch) if held_out else None
    batches = partial(_Batches, pictures, plan, size)
    detector = train_detector(
        job, settings, Objective(LesionHead, batches, detection_losses, validate)
    )
    detector.backbone.fit_summary(_whole_pictures(pictures, size, job.device))
    return detector


def train_detector(job: Job, settings: MedVCRSettings, objective: Objective) -> Detector:
    """Train a backbone, its decoder and a head, and return their averaged weights, frozen."""
    plan = settings.fine_tuning
    job.seed(STAGE)
    if job.earlier and not job.earlier.record.has_decoder:
        raise InputError("The --from run has no decoder, so its backbone can't be fine-tuned here.")
    download = settings.backbone.pretrained and not (job.earlier or job.run.has(STAGE))
    backbone = starting_backbone(job.run, settings.backbone, blank=not download)
    assert isinstance(backbone, PyramidBackbone)
    detector = Detector(backbone, plan.frozen, objective.head)
    model = _Averaged(detector, 1 - 1 / (1 + plan.averaged * plan.steps))
    model.to(job.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    key = repr((settings.seed, accelerator().process_index)).encode()
    batches = objective.batches(zlib.crc32(key))
    if job.earlier and job.earlier.has(STAGE):
        job.warm_start(STAGE, model)
        model.step.zero_()
    elif job.earlier:  # A bundle holds only what it serves.
        job.warm_start(BACKBONE_NAME, model.detector.backbone)
        job.warm_start(HEAD_NAME, model.detector.head)
        views = (_as_input(batches[step][0], job.device) for step in range(STATISTICS_BATCHES))
        adopt_statistics(model.detector, views)
        model.average.load_state_dict(model.detector.state_dict())

    def remaining() -> Iterator[tuple[Tensor, Any]]:
        """Start the loader late, since only then does a resumed stage know its step."""
        yield from DataLoader(
            batches,
            batch_size=None,
            sampler=range(int(model.step), plan.steps),
            num_workers=loader_workers(job.device),
            worker_init_fn=_keep_to_one_thread,
            pin_memory=job.device.type == "cuda",
            generator=torch.Generator(),  # The loader would otherwise draw from the step's seed.
        )

    loader = remaining()

    def loss(_: np.random.Generator) -> Losses:
        views, targets = next(loader)
        model.update()
        model.detector.use_batch_statistics()
        with job.autocast():
            maps = model.detector(_as_input(views, job.device))
        return objective.losses(maps, targets._make(one.to(job.device) for one in targets))

    validate = partial(objective.validate, model.average) if objective.validate else None
    fit(job, STAGE, model, plan, loss, validate=validate)
    return model.average


def _as_input(views: Tensor, device: torch.device) -> Tensor:
    return views.to(device).permute(0, 3, 1, 2) / 255


def _validate(job: Job, held_out: MemmapCache, batch: int, detector: Detector) -> dict[str, float]:
    """Return the training losses of the served weights, on whole and unchanged pictures."""
    size, sums = detector.backbone.size, defaultdict[str, float](float)
    chosen = torch.tensor(sorted(evenly_spaced(len(held_out), VALIDATED)))
    for rows in chosen.split(batch):
        pictures, area = (
            F.interpolate(held_out.column(name)[rows] / 255, size, mode="area")
            for name in ("close_up", "area")
        )
        has_area, is_box, health = (
            held_out.column(name)[rows] for name in ("has_area", "is_box", "health")
        )
        # Frames with only their video's label share a bag, which is named by the video's end.
        ends = torch.from_numpy(np.searchsorted(held_out.starts, rows.numpy(), "right"))
        bags = torch.where(health == Health.UNKNOWN, -ends, rows)
        targets = (area, has_area, is_box, bags, health != Health.BENIGN)
        with job.autocast():
            maps = detector(pictures.to(job.device))
        losses = detection_losses(maps, LesionTargets(*(one.to(job.device) for one in targets)))
        for name, value in losses.items():
            sums[name] += value.item() * len(rows) / len(chosen)
    return {"loss": sum(sums.values()), **sums}


def _whole_pictures(pictures: MemmapCache, size: int, device: torch.device) -> Iterator[Tensor]:
    for row in sorted(evenly_spaced(len(pictures), SUMMARISED)):
        picture = pictures.column("close_up")[[row]][0].permute(1, 2, 0).contiguous().numpy()
        yield torch.from_numpy(model_input(picture, size)).to(device)


def loader_workers(device: torch.device) -> int:
    """Return how many processes draw views. On a CPU, the network has better use for the cores."""
    spare: int = usable_cores() // accelerator().num_processes - 1
    return 0 if device.type == "cpu" else min(max(spare, 0), MOST_WORKERS)


def _keep_to_one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


def fine_tuned_backbone(
    job: Job, settings: MedVCRSettings, read: PictureReader
) -> PyramidBackbone | None:
    """Fine-tune the backbone for a task that goes on with MedVCR's learner, if it has a decoder."""
    if not settings.backbone.decoder:
        return None
    sides = (cache_pictures(job, cases, read) for cases in (job.split.train, job.split.validation))
    return fine_tune(job, settings, *sides).backbone


def cache_pictures(
    job: Job, cases: list[Case], read: PictureReader, key: object = None, side: int | None = None
) -> MemmapCache:
    """Cache the cases' cropped pictures and labels. `key` holds what `read` depends on."""
    side = side or round(OVERSAMPLING * job.settings.backbone.size)

    def records(number: int) -> Iterator[Record]:
        for picture, health, area, is_box in read(cases[number]):
            known = NO_LESION if area is None else area
            yield {
                "close_up": packed(picture, side),
                "area": resize(255 * known.astype(np.uint8), side, side),
                "has_area": area is not None or health is Health.BENIGN,
                "is_box": is_box,
                "health": health,
            }

    layout = np.dtype(
        [
            ("close_up", np.uint8, (3, side, side)),
            ("area", np.uint8, (1, side, side)),
            ("has_area", np.bool_),
            ("is_box", np.bool_),
            ("health", np.int64),
        ]
    )
    keys = [(job.run.record.task, key, case.digest) for case in cases]
    return job.cached("Reading pictures", keys, layout, records)


class _Batches(TorchDataset[tuple[Tensor, LesionTargets]]):
    """Gives each step's batch, which depends on the seed and the step alone."""

    def __init__(self, cache: MemmapCache, plan: FineTuningSettings, size: int, seed: int) -> None:
        self._cache, self._plan, self._size, self._seed = cache, plan, size, seed
        health, lengths = cache.load("health").numpy(), np.diff(cache.starts)
        self._has_area, self._is_box = cache.load("has_area").numpy(), cache.load("is_box").numpy()
        self._health, self._case = health, np.repeat(np.arange(len(lengths)), lengths)
        # A video's frames are much alike, so together they count for less than as many stills.
        self._weights = np.repeat(np.maximum(lengths, 1) ** -0.25, lengths)
        self._clean = np.flatnonzero(health == Health.BENIGN)
        self._others = np.flatnonzero(health != Health.BENIGN)
        outlined = (health == Health.MALIGNANT) & self._has_area & ~self._is_box
        self._outlined = np.flatnonzero(outlined)
        if not len(self._others):
            raise InputError("No training picture with a lesion can be assessed.")

    def __getitem__(self, step: int) -> tuple[Tensor, LesionTargets]:
        rng, items = np.random.default_rng([self._seed, step]), list[tuple[int, int]]()
        while (first := len(items)) < self._plan.batch:
            is_clean = len(self._clean) and rng.random() < self._plan.clean_share
            row = self._draw(self._clean if is_clean else self._others, rng)
            rows = [row]
            if self._health[row] == Health.UNKNOWN:
                unknown = (self._case == self._case[row]) & (self._health == Health.UNKNOWN)
                rows = rng.choice(np.flatnonzero(unknown), BAG).tolist()
            items += [(one, first) for one in rows]
        chosen, bags = map(list, zip(*items, strict=True))
        views = [random_views.degraded(self._view(row, rng), rng) for row in chosen]
        pictures, masks = (torch.from_numpy(np.stack(part)) for part in zip(*views, strict=True))
        area, has_area = masks[:, None] / 255, torch.from_numpy(self._has_area[chosen])
        shows_one = area.mean((1, 2, 3)) >= LEAST_AREA
        return pictures, LesionTargets(
            area * shows_one[:, None, None, None],
            has_area,
            torch.from_numpy(self._is_box[chosen]),
            torch.tensor(bags),
            shows_one | ~has_area,
        )

    def _view(self, row: int, rng: np.random.Generator) -> MaskedPicture:
        source, plan, size = self._read(row), self._plan, self._size
        if not self._has_area[row]:  # A close view might lose a lesion whose place is unknown.
            return random_views.warped(source, size, random_views.WHOLE_SPANS, rng)
        if self._health[row] == Health.MALIGNANT and rng.random() < plan.clean_crop_share:
            view = random_views.warped_past_lesions(source, size, rng)
        else:
            view = random_views.warped(source, size, random_views.SPANS, rng)
        may_paste = len(self._outlined) and not view.mask.any() and not self._is_box[row]
        if may_paste and rng.random() < plan.paste_share:
            return random_views.pasted(view, self._read(self._draw(self._outlined, rng)), rng)
        return view

    def _draw(self, rows: np.ndarray, rng: np.random.Generator) -> int:
        return int(rng.choice(rows, p=self._weights[rows] / self._weights[rows].sum()))

    def _read(self, row: int) -> MaskedPicture:
        picture, area = (self._cache.column(name)[[row]][0] for name in ("close_up", "area"))
        return MaskedPicture(picture.permute(1, 2, 0).contiguous().numpy(), area[0].numpy())
