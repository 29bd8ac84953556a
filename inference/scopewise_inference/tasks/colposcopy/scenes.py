"""Divides an exam into scenes, one for each state of the cervix, and names their stages."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from scopewise_inference.tasks.colposcopy.views import (
    KEPT,
    Appearance,
    BestViews,
    StageFeatures,
    View,
)
from scopewise_schemas.base import Stage

_STEADY_CHANGE = 0.04
_STEADY_FOR_S = 0.7
_WHITENING = 0.015
"""A change of whiteness from this size up is put down to a reagent."""
_APPLICATION_VIEWS = 2
"""Swabbing puts at least this many fleeting views between two steady ones. A cut puts none."""
_MAX_SCENES = 8
_FEWEST_FALLBACK_FRAMES = 8


class Scene:
    """Holds views of the cervix in one state."""

    def __init__(self, view: View, most: int = KEPT) -> None:
        self.appearance = view.features.appearance
        self.start_s = self.end_s = view.frame.time_s
        self.last = view.features
        self.frames = 1
        self.whiteness = view.features.whiteness
        self.best = BestViews([view], most)

    def absorb(self, later: "Scene") -> None:
        self.frames += later.frames
        self.whiteness += (later.whiteness - self.whiteness) * later.frames / self.frames
        self.end_s, self.last = later.end_s, later.last
        self.best.extend(later.best.views)


class SceneList:
    """Holds the scenes of an exam, in order. Past a handful, the briefest is dropped."""

    def __init__(self) -> None:
        self.scenes: list[Scene] = []

    def add(self, scene: Scene, after_application: bool = False) -> None:
        if self.scenes and not _is_new_state(self.scenes[-1], scene, after_application):
            self.scenes[-1].absorb(scene)
            return
        if len(self.scenes) == _MAX_SCENES:
            self.scenes.remove(min(self.scenes, key=lambda kept: kept.frames))
        self.scenes.append(scene)

    def stages(self) -> dict[Stage, list[Scene]]:
        stained = [scene for scene in self.scenes if scene.appearance is Appearance.IODINE]
        unstained = [scene for scene in self.scenes if scene.appearance is Appearance.UNSTAINED]
        if stained:
            # Iodine stays on: pink after it is the wall or blood, and brown long before it is skin.
            start_s = max(stained, key=lambda scene: scene.frames).start_s
            stained = [scene for scene in stained if scene.start_s >= start_s]
            unstained = [scene for scene in unstained if scene.start_s < start_s] or unstained
        return {**_before_iodine(unstained), Stage.IODINE: stained}


class VideoScenes:
    """Finds the steady stretches of a video as its frames go by."""

    def __init__(self) -> None:
        self._scenes = SceneList()
        self._run: Scene | None = None
        self._skipped: StageFeatures | None = None
        self._fleeting_views = 0
        self._unsteady: dict[Appearance, BestViews] = defaultdict(BestViews)
        self._unsteady_frames: Counter[Appearance] = Counter()

    def add(self, view: View) -> None:
        self._skipped = None
        if self._run and _is_steady(self._run.last, view.features):
            self._run.absorb(Scene(view))
        else:
            self._close_run()
            self._run = Scene(view)

    def skip(self, features: StageFeatures) -> None:
        """Pass over an unusable frame, which may still show that a swab went by."""
        self._close_run()
        self._fleeting_views += not (self._skipped and _is_steady(self._skipped, features))
        self._skipped = features

    def finish(self) -> dict[Stage, list[Scene]]:
        """Return each stage's scenes. Unsteady views are used where a stage has no steady one."""
        self._close_run()
        stages = self._scenes.stages()
        stages[Stage.IODINE] = stages[Stage.IODINE] or self._fallback_scenes(Appearance.IODINE)
        stages[Stage.ACETIC] = (
            stages[Stage.ACETIC]
            or self._fallback_scenes(Appearance.UNSTAINED)
            or self._fallback_scenes(Appearance.MONOCHROME)
        )
        return stages

    def saw_green_filter(self) -> bool:
        return Appearance.GREEN_FILTER in self._unsteady

    def _close_run(self) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        run.best.drop_blurred()
        is_held = run.end_s - run.start_s >= _STEADY_FOR_S
        if is_held and run.appearance in (Appearance.UNSTAINED, Appearance.IODINE):
            self._scenes.add(run, self._fleeting_views >= _APPLICATION_VIEWS)
            self._fleeting_views = 0
        else:
            self._fleeting_views += not is_held
            self._unsteady[run.appearance].extend(run.best.views)
            self._unsteady_frames[run.appearance] += run.frames

    def _fallback_scenes(self, appearance: Appearance) -> list[Scene]:
        """Return the unsteady views of one appearance, unless a steady video has only a few."""
        if self._scenes.scenes and self._unsteady_frames[appearance] < _FEWEST_FALLBACK_FRAMES:
            return []
        return [Scene(view) for view in self._unsteady[appearance].views]


def _is_steady(before: StageFeatures, after: StageFeatures) -> bool:
    return (
        after.appearance is before.appearance
        and after.change_from(before) < _STEADY_CHANGE
        and not (
            after.appearance is Appearance.UNSTAINED and _differ(before.whiteness, after.whiteness)
        )
    )


def _is_new_state(before: Scene, after: Scene, after_application: bool) -> bool:
    if after.appearance is not before.appearance:
        return True
    if after.appearance is not Appearance.UNSTAINED or not _differ(
        before.whiteness, after.whiteness
    ):
        return False
    # Whiteness also changes with the viewpoint, so alone it is no evidence of a reagent.
    now = after.best.views[0].features
    return after_application or any(
        _differ(earlier.features.whiteness, now.whiteness) and now.is_same_view(earlier.features)
        for earlier in before.best.views
    )


def _differ(before: float, after: float) -> bool:
    return abs(after - before) > _WHITENING


def _before_iodine(scenes: Sequence[Scene]) -> dict[Stage, list[Scene]]:
    """Acetic runs from the steepest rise before the whitest scene to the steepest fall after."""
    whiteness = np.array([scene.whiteness for scene in scenes])
    start, end = 0, len(scenes)
    if scenes:
        peak = int(whiteness.argmax())
        rises, falls = np.diff(whiteness[: peak + 1]), -np.diff(whiteness[peak:])
        if rises.max(initial=0) > _WHITENING:
            start = 1 + int(rises.argmax())
        if falls.max(initial=0) > _WHITENING:
            end = peak + 1 + int(falls.argmax())
    return {
        Stage.SALINE: list(scenes[:start]),
        Stage.ACETIC: list(scenes[start:end]),
        Stage.ALCOHOL: list(scenes[end:]),
    }
