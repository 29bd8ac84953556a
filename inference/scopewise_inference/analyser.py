"""Defines `Analyser`, the base class that turns a recording into a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import Any, ClassVar, TypeVar

import numpy as np
import PIL.Image

from scopewise_inference.bundle import Bundle
from scopewise_inference.ood import FOREIGN_REASON, OodDetector, all_foreign
from scopewise_inference.reader import FrameReader, FrameSource, Progress, decoding_resources
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.runtime.batching import Batcher
from scopewise_inference.runtime.providers import CPU
from scopewise_media.frame import Picture, is_features, resize
from scopewise_media.recording import Recording
from scopewise_media.stills import encode_png
from scopewise_media.withholding import find_withheld, is_withheld_in, placeholder
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import Image, ImageKind, Model, Notice, Result, Stretch

LEAST_SIDE = 448
"""A frame keeps sides this long, for finding its field of view and faults, and for a preview."""
_ORDINARY_EFFORT = 4

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Analysis:
    result: Result
    pictures: dict[str, bytes] = field(default_factory=dict)
    """These are PNG files by name. Each image's `url` in the result is one of these names."""
    faults: Mapping[str, int] = field(default_factory=dict)
    """This counts how many frames were not assessed, by reason."""
    unfamiliar_frames: int = 0


class ResultImages:
    """Collects the pictures of one analysis."""

    def __init__(self) -> None:
        self.images: list[Image] = []
        self.pictures: dict[str, bytes] = {}

    def add(
        self,
        kind: ImageKind,
        picture: Picture,
        time_s: float,
        side: Side | None = None,
        **text: str,
    ) -> None:
        self._add_png(kind, encode_png(picture, **text), time_s, side)

    def extend(self, other: "ResultImages") -> None:
        for image in other.images:
            self._add_png(image.kind, other.pictures[image.url], image.time_s, image.side)

    def _add_png(
        self, kind: ImageKind, png: bytes, time_s: float | None, side: Side | None
    ) -> None:
        name = f"{kind}-{side or sum(image.kind == kind for image in self.images) + 1}.png"
        self.images.append(Image(kind=kind, url=name, time_s=time_s, side=side))
        self.pictures[name] = png


def model_input(picture: Picture, size: int) -> Floats:
    """Preprocess a picture as training and serving both do: 1 × RGB × size × size, in 0…1."""
    planes = resize(picture, size, size).transpose(2, 0, 1)[None]
    return np.asarray(np.divide(planes, np.float32(255), order="C"))


def batches_streams(runtime: Runtime) -> bool:
    """Tell whether batches pay here. They would also tie a CPU's dynamic int8 to the neighbours."""
    return runtime.provider != CPU


def describe(bundle: Bundle, runtime: Runtime) -> Model:
    manifest = bundle.manifest
    backbone = manifest.graphs.get("trunk")
    precision: str = runtime.precision_of("trunk", backbone) if backbone else "fp32"
    if backbone and backbone.weights == "int8" and precision != "int8":
        precision += " with int8 weights"
    return Model(
        name=manifest.name,
        task=manifest.task,
        version=manifest.version,
        sha256=bundle.sha256,
        provider=runtime.provider,
        precision=precision,
        trained_on=manifest.provenance.trained_on,
        intended_use=f"{manifest.provenance.intended_use} {manifest.shortfall}".rstrip(),
        threshold=getattr(manifest.config, "threshold", None),
        outlines=getattr(manifest.config, "outlines", False),
    )


class Analyser(ABC):
    """Answers one task with one bundle. It keeps no state, so threads can share it."""

    option_names: ClassVar[frozenset[str]] = frozenset({"seed", "steps", "samples"})

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self.manifest = bundle.manifest
        self.model = describe(bundle, runtime)
        self.threads, self._decoding = runtime.threads, decoding_resources(runtime)
        self.least_side = max(2 * self.manifest.preprocessing.size, LEAST_SIDE)
        """A frame may be reduced to this side before it is cropped to the scope's field of view."""
        caveats = self.manifest.provenance.caveats.items()
        self.caveats = [Notice(code=code, message=message) for code, message in caveats]
        self.reads_features = self.manifest.preprocessing.feature_channels is not None
        """A model that was trained on precomputed features has no backbone."""
        self._batches_streams = batches_streams(runtime)
        self._backbone_batcher: Batcher | None = None
        if not self.reads_features:
            self._backbone = runtime.session(bundle, "trunk")
            bundle.require_input("trunk", "pictures", self.manifest.preprocessing.size)
            most = self.manifest.graphs["trunk"].inputs["pictures"].largest[0]
            # A video backbone's first axis holds the frames of one clip.
            if self._batches_streams and most > 1 and self.manifest.preprocessing.clip == 1:
                self._backbone_batcher = Batcher(most)
        self.ood_detector = OodDetector(self.manifest.familiarity)

    def check(self, recording: FrameSource, options: Options) -> None:
        """Refuse options that don't fit the task or the files, before any work is done."""
        if isinstance(recording, Recording):
            self.require_input(features=False)
        self.check_options(options)

    def require_input(self, *, features: bool) -> None:
        """Refuse pictures if the model reads precomputed features, and the other way round."""
        if self.reads_features and not features:
            raise InputError(
                f"The model {self.model.name!r} was trained on precomputed features, and can't "
                "read pictures. `scopewise evaluate` runs it on features."
            )
        if features and not self.reads_features:
            raise InputError(f"The model {self.model.name!r} reads pictures, and not features.")

    def check_options(self, options: Options) -> None:
        """Refuse options that this model doesn't take, whatever the files or the stream."""
        foreign = options.model_dump(exclude_defaults=True).keys() - self.option_names
        if foreign:
            raise InputError(
                f"The task {self.model.task} has no option {min(foreign)}.", code="bad_options"
            )

    def effort(self, options: Options) -> float:
        """Return how many times the bundle's own amount of sampling these options ask for."""
        usual = self.manifest.schedule
        asked = (options.steps or usual.steps) * (options.samples or usual.samples)
        return asked / (usual.steps * usual.samples)

    def map_sampling(
        self, work: Callable[[Item], Value], items: Iterable[Item], options: Options
    ) -> Iterator[tuple[Item, Value]]:
        """Sample side by side, unless the jobs are so long that other exams would wait for them."""
        if self.effort(options) > _ORDINARY_EFFORT:
            return ((item, work(item)) for item in items)
        return self.threads.prefetch_map(work, items)

    def model_for(self, options: Options) -> Model:
        """Describe the model as it answers under these options, which may move its threshold."""
        changes = {"threshold": options.threshold} if options.threshold else {}
        return self.model.model_copy(update=changes)

    def analyse(
        self, recording: FrameSource, options: Options, progress: Progress = lambda share: None
    ) -> Analysis:
        self.check(recording, options)
        reader = FrameReader(recording, options.fps or self.manifest.fps, progress, self._decoding)
        analysis = self._analyse(reader, options)
        if reader.ood_counter.is_foreign:
            fields = self._common_fields(reader, options, reason=FOREIGN_REASON)
            fields["not_assessed"] = all_foreign(reader.length_s)
            analysis = Analysis(type(analysis.result)(**fields))
        analysis = _withholding(analysis, options.fps or self.manifest.fps)
        if (timeline := self.draw_timeline(analysis.result)) is not None:
            image = Image(kind="timeline", url="timeline.png")
            result = analysis.result.model_copy(update={"images": [*analysis.result.images, image]})
            analysis = Analysis(result, analysis.pictures | {image.url: encode_png(timeline)})
        unfamiliar = reader.ood_counter.unfamiliar
        return replace(analysis, faults=reader.faults, unfamiliar_frames=unfamiliar)

    @staticmethod
    def draw_timeline(result: Result) -> Picture | None:
        """Chart a result's findings over time. It returns None if there are no such findings."""
        return None

    def encode(self, *clip: Picture) -> Floats:
        """Return the backbone's tokens for one picture or clip."""
        self.require_input(features=is_features(clip[0]))
        if self.reads_features:
            return self._as_tokens(clip[0])
        size = self.manifest.preprocessing.size
        inputs = [model_input(one, size) for one in clip]
        pictures = np.concatenate(inputs) if inputs[1:] else inputs[0]
        if self._backbone_batcher and self.threads.is_live:
            return self._backbone_batcher(self._tokens_of, pictures)
        return self._tokens_of(pictures)

    def _tokens_of(self, pictures: Floats) -> Floats:
        return self._backbone(pictures=pictures)[0]

    def as_judged(self, picture: Picture) -> Floats:
        """Return the tokens by which a cropped picture is found familiar or not."""
        return self.encode(picture)

    def _as_tokens(self, features: Picture) -> Floats:
        known = self.manifest.preprocessing
        if features.shape != (shape := (1 + known.grid**2, known.feature_channels)):
            raise InputError(
                f"The model reads {shape[0]} tokens of {shape[1]} channels, and these features "
                f"give {len(features)} of {features.shape[1]}."
            )
        return np.asarray(features[None], np.float32)

    def _encode_and_count(self, picture: Picture, reader: FrameReader) -> Floats:
        """Return the tokens of a picture that is judged, and count it if it is unfamiliar."""
        tokens = self.encode(picture)
        reader.ood_counter.note(self.ood_detector.warnings(tokens))
        return tokens

    @abstractmethod
    def _analyse(self, reader: FrameReader, options: Options) -> Analysis: ...

    def _common_fields(
        self, reader: FrameReader, options: Options, *notices: Notice, reason: str | None = None
    ) -> dict[str, Any]:
        """Return the fields that every result holds. A `reason` means that there are no
        findings."""
        return {
            "assessed": reason is None,
            "reason": reason,
            "warnings": [
                *reader.ood_counter.notices(),
                *reader.source.warnings,
                *notices,
                *self.caveats,
            ],
            "model": self.model_for(options),
            "input": reader.source.input,
            "seed": options.seed,
            "not_assessed": reader.not_assessed(),
            "length_s": reader.length_s,
        }


def _withholding(analysis: Analysis, fps: float) -> Analysis:
    """Note the times that may show faces, and put a placeholder for each picture from them."""
    result = analysis.result.model_copy(update={"withheld": find_withheld(analysis.result, fps)})
    pictures, is_withheld = dict(analysis.pictures), is_withheld_in(result)
    for image in result.images:
        if image.time_s is not None and is_withheld(image.time_s):
            size = PIL.Image.open(BytesIO(pictures[image.url])).size
            pictures[image.url] = encode_png(placeholder(*size))
    return replace(analysis, result=result, pictures=pictures)


def nothing_usable(stretches: Sequence[Stretch]) -> str:
    faults = sorted({stretch.reason.replace("_", " ") for stretch in stretches})
    return f"No frame shows tissue that can be assessed ({', '.join(faults) or 'none was read'})."


def sequence_notices(reader: FrameReader) -> list[Notice]:
    """Warn that stills were read as a video, in a task whose frames depend on their neighbours."""
    message = "The stills were read as consecutive frames of one recording, a second apart."
    several = reader.source.file_count > 1
    return [Notice(code="stills_as_sequence", message=message)] if several else []
