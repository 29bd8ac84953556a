"""Chooses the keyframe of each stage of a colposcopy."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from scopewise_inference.reader import FrameReader
from scopewise_inference.tasks.colposcopy.scenes import Scene, SceneList, VideoScenes
from scopewise_inference.tasks.colposcopy.views import (
    KEPT,
    Appearance,
    BestViews,
    StageFeatures,
    View,
)
from scopewise_media.frame import Frame
from scopewise_schemas.base import Stage
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import Keyframe, Notice

STAGE_OPTIONS = ("stages", "stage_times_s", "centre", "centre_time_s", "rotation_deg", "mirrored")
CENTRE_ELSEWHERE = Notice(
    code="centre_elsewhere",
    message="The centre was set on another picture than the one that was judged. Check the dial.",
)
SAME_TIME_S = 0.01
_NEAR_S = 1.0
_SHORTEST_LAST_FRAME_S = 0.5
_CLEARLY_WHITER = 0.015
_PATCH_WHITENING = 0.12
"""In the log of green over red, a phantom's lesion gains 0.24 or more, and a retake up to 0.1."""
_PATCH = np.ones((5, 5), np.uint8)
_LARGEST_SHIFT = 8
"""These two are in a thumbnail's pixels."""
_GREEN_FILTER = Notice(
    code="green_filter",
    message="Views through a green filter were left out: add a white-light view after acetic acid.",
)


@dataclass(frozen=True)
class StageView:
    stage: Stage
    frame: Frame
    source: Literal["given", "found"]
    others: list[Frame]
    """These are other good views, best first, shrunk to at most 1280 pixels."""


@dataclass(frozen=True)
class Keyframes:
    views: dict[Stage, StageView]
    """They come in the order of the stages."""
    warnings: list[Notice]

    def listed(self, used: Collection[Stage]) -> list[Keyframe]:
        return [
            Keyframe(stage=stage, time_s=view.frame.time_s, source=view.source, used=stage in used)
            for stage, view in self.views.items()
        ]

    def unused(self, known: Collection[Stage]) -> list[Notice]:
        unused = ", ".join(stage for stage in self.views if stage not in known)
        message = f"This model was not trained on these stages, and did not look at them: {unused}."
        return [Notice(code="unused_stage", message=message)] if unused else []


def lacks_stage(needed: Iterable[Stage]) -> str:
    return f"This model needs a usable view of the {' or '.join(needed)} stage, and there is none."


def with_centre_checked(options: Options, judged_s: float) -> tuple[Options, list[Notice]]:
    """Drop a centre that was set on another picture than the one that is judged, and say so."""
    set_at_s = judged_s if options.centre_time_s is None else options.centre_time_s
    if options.centre and abs(judged_s - set_at_s) > SAME_TIME_S:
        return options.model_copy(update={"centre": None}), [CENTRE_ELSEWHERE]
    return options, []


def find_stages(reader: FrameReader, options: Options, most_acetic: int | None = None) -> Keyframes:
    frames = (frame for frame, _ in reader.frames())
    if reader.source.is_stills:
        return stage_stills(frames, options.stages, most_acetic)
    return stage_video(frames, options.stage_times_s or {})


def check_stage_options(options: Options, is_stills: bool, file_count: int) -> None:
    """Refuse stage options that don't fit the files."""
    if is_stills and options.stage_times_s:
        raise InputError(
            "`stage_times_s` is for a video: for stills, give `stages`.", code="needs_video"
        )
    if options.stages is None:
        return
    if not is_stills:
        raise InputError(
            "`stages` is for stills: for a video, give `stage_times_s`.", code="needs_stills"
        )
    if len(options.stages) != file_count:
        raise InputError(
            f"The number of `stages` ({len(options.stages)}) is not the number of files "
            f"({file_count}): give one stage for each file, in order.",
            code="stage_count",
        )


def stage_video(frames: Iterable[Frame], given: Mapping[Stage, float]) -> Keyframes:
    """Find the keyframes in one pass over about four frames a second, in constant memory."""
    scenes = VideoScenes()
    requests = [_RequestedKeyframe(stage, time_s) for stage, time_s in given.items()]
    last_s: float | None = None
    interval_s = 0.0
    for frame in frames:
        interval_s, last_s = (0 if last_s is None else frame.time_s - last_s), frame.time_s
        if frame.fault:
            scenes.skip(StageFeatures.at(frame.picture))
            continue
        view = View.of(frame)
        scenes.add(view)
        for request in requests:
            request.offer(view)
    if last_s is not None:
        _check_times(given, last_s, max(interval_s, _SHORTEST_LAST_FRAME_S))

    granted = {request.stage: choice for request in requests if (choice := request.choice())}
    found = {
        stage: _sharpest(stage, _views(_unclaimed(candidates, granted)), "found")
        for stage, candidates in scenes.finish().items()
    }
    warnings = [request.refusal() for request in requests if request.stage not in granted]
    if scenes.saw_green_filter() and not (granted.get(Stage.ACETIC) or found[Stage.ACETIC]):
        warnings.append(_GREEN_FILTER)
    return _staging({**found, **granted}, warnings)


def stage_stills(
    frames: Iterable[Frame], stages: Sequence[Stage] | None, most_acetic: int | None = None
) -> Keyframes:
    """Find the keyframes among stills. `stages` names each file's stage, if the user knows it.

    `most_acetic` is for a model that judges every acetic still. So many are kept, and none is
    guessed to be of another stage on weak evidence.
    """
    if stages is None:
        return _guess_stills((View.of(frame) for frame in frames if not frame.fault), most_acetic)
    plain = defaultdict(BestViews, {Stage.ACETIC: BestViews(most=most_acetic or KEPT)})
    filtered = defaultdict(BestViews, {Stage.ACETIC: BestViews(most=most_acetic or KEPT)})
    for frame, stage in zip(frames, stages, strict=True):
        if not frame.fault:
            view = View.of(frame)
            is_filtered = view.features.appearance in (
                Appearance.GREEN_FILTER,
                Appearance.MONOCHROME,
            )
            (filtered if is_filtered else plain)[stage].extend([view])
    best = {stage: plain[stage].views or filtered[stage].views for stage in Stage}
    return _staging({stage: _sharpest(stage, best[stage], "given") for stage in Stage}, [])


def _guess_stills(views: Iterable[View], most_acetic: int | None) -> Keyframes:
    unstained = SceneList()
    others: dict[Appearance, BestViews] = defaultdict(BestViews)
    if most_acetic:
        for appearance in (Appearance.UNSTAINED, Appearance.MONOCHROME):
            others[appearance] = BestViews(most=most_acetic)
    for view in views:
        if view.features.appearance is Appearance.UNSTAINED and not most_acetic:
            unstained.add(Scene(view))
        else:
            others[view.features.appearance].extend([view])
    if most_acetic:
        best = _acetic_unless_paired(others[Appearance.UNSTAINED].views)
    else:
        best = {stage: _views(scenes) for stage, scenes in unstained.stages().items()}
    best[Stage.ACETIC] = best[Stage.ACETIC] or others[Appearance.MONOCHROME].views
    best[Stage.IODINE] = others[Appearance.IODINE].views
    assumed = ", ".join(stage for stage in Stage if best[stage] and stage is not Stage.IODINE)
    message = f"The stills without iodine were taken to be {assumed}. Give `stages` to be sure."
    warnings = [Notice(code="assumed_stage", message=message)] if assumed else []
    if Appearance.GREEN_FILTER in others and not best[Stage.ACETIC]:
        warnings.append(_GREEN_FILTER)
    return _staging({stage: _sharpest(stage, best[stage], "found") for stage in Stage}, warnings)


def _acetic_unless_paired(best_first: Sequence[View]) -> dict[Stage, list[View]]:
    """Take a still for saline or alcohol only if a later or an earlier one shows it whitened."""
    staged: dict[Stage, list[View]] = {stage: [] for stage in Stage}
    for view in best_first:
        whiter = [one for one in best_first if _shows_whitening(view.features, one.features)]
        is_before = all(view.frame.time_s < one.frame.time_s for one in whiter)
        stage = Stage.SALINE if is_before else Stage.ALCOHOL
        staged[stage if whiter else Stage.ACETIC].append(view)
    return staged


def _shows_whitening(plain: StageFeatures, whiter: StageFeatures) -> bool:
    """Tell whether a patch of one view whitened. A change of light whitens all of it alike."""
    if whiter.whiteness - plain.whiteness <= _CLEARLY_WHITER or not whiter.is_same_view(plain):
        return False
    return _patch_whitening(plain, whiter) > _PATCH_WHITENING


def _patch_whitening(plain: StageFeatures, whiter: StageFeatures) -> float:
    """Return how much more the most changed patch whitened than the median place."""
    before, after = (np.log(one.thumbnail + np.float32(8)) for one in (plain, whiter))
    after = after[_LARGEST_SHIFT:-_LARGEST_SHIFT, _LARGEST_SHIFT:-_LARGEST_SHIFT]
    # Acid changes red the least, so red shows how the view has shifted.
    match = cv2.matchTemplate(before[..., 0], after[..., 0], cv2.TM_CCOEFF_NORMED)
    left, top = cv2.minMaxLoc(match)[3]
    change = after - before[top : top + len(after), left : left + len(after)]
    rise = change[..., 1] - change[..., 0]
    return float(cv2.erode(rise, _PATCH).max() - np.median(rise))


class _RequestedKeyframe:
    """Holds a time that the user gave for a stage, and the usable views near it."""

    def __init__(self, stage: Stage, time_s: float) -> None:
        self.stage = stage
        self._time_s = time_s
        self._nearest: View | None = None
        self._near: list[View] = []

    def offer(self, view: View) -> None:
        if self._distance_s(view) > _NEAR_S:
            return
        self._near.append(view.shrunk())
        if self._nearest is None or self._distance_s(view) < self._distance_s(self._nearest):
            self._nearest = view

    def choice(self) -> StageView | None:
        chosen = self._nearest
        if chosen is None:
            return None
        others = BestViews(
            view
            for view in self._near
            if view.frame.time_s != chosen.frame.time_s
            and view.is_nearly_as_sharp_as(chosen)
            and view.features.appearance is chosen.features.appearance
            and view.features.is_same_view(chosen.features)
        )
        return StageView(self.stage, chosen.frame, "given", [v.frame for v in others.views[:3]])

    def refusal(self) -> Notice:
        return Notice(
            code="unusable_stage_time",
            message=f"The time given for {self.stage}, {self._time_s:g} s, was not used: "
            f"no frame within {_NEAR_S:g} s of it can be assessed.",
        )

    def _distance_s(self, view: View) -> float:
        return abs(view.frame.time_s - self._time_s)


def _check_times(given: Mapping[Stage, float], last_s: float, last_lasts_s: float) -> None:
    for stage, time_s in given.items():
        if time_s > last_s + last_lasts_s:
            raise InputError(
                f"The time given for {stage}, {time_s:g} s, is past the end of the recording: "
                f"give one from 0 to {last_s:g} s."
            )


def _unclaimed(scenes: Iterable[Scene], granted: Mapping[Stage, StageView]) -> list[Scene]:
    """Leave out the scenes in which the user placed a stage, since they can't be another."""
    times_s = [view.frame.time_s for view in granted.values()]
    return [s for s in scenes if not any(s.start_s <= time_s <= s.end_s for time_s in times_s)]


def _views(scenes: Iterable[Scene]) -> list[View]:
    return BestViews(view for scene in scenes for view in scene.best.views).views


def _sharpest(
    stage: Stage, best_first: Sequence[View], source: Literal["given", "found"]
) -> StageView | None:
    frames = [view.frame for view in best_first]
    return StageView(stage, frames[0], source, frames[1:]) if frames else None


def _staging(choices: Mapping[Stage, StageView | None], warnings: list[Notice]) -> Keyframes:
    views = {stage: view for stage in Stage if (view := choices[stage])}
    if missing := ", ".join(stage for stage in Stage if stage not in views):
        message = f"No usable view was found of these stages: {missing}."
        warnings = [*warnings, Notice(code="missing_stage", message=message)]
    return Keyframes(views, warnings)
