"""Finds the bundles that a process can serve, by name and by task."""

import threading
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from scopewise_inference.analyser import Analyser, describe
from scopewise_inference.bundle import Bundle, BundleError
from scopewise_inference.runtime import Runtime
from scopewise_inference.tasks import TASKS
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import MANIFEST_FILE
from scopewise_schemas.results import Model


def analyser_for(bundle: Bundle, runtime: Runtime) -> Analyser:
    task, outlines = TASKS[bundle.manifest.task], getattr(bundle.manifest.config, "outlines", False)
    return (task.outlining if outlines and task.outlining else task.analyser)(bundle, runtime)


def check_servable(bundle: Bundle) -> None:
    if bundle.manifest.preprocessing.feature_channels is not None:
        raise BundleError(
            f"The model {bundle.manifest.name!r} was trained on precomputed features, and can't "
            "read pictures, so it can't be served. Move its bundle out of the models folder. "
            "`scopewise evaluate` runs it on features."
        )


def _for_pictures(bundle: Bundle, runtime: Runtime) -> Analyser:
    check_servable(bundle)
    return analyser_for(bundle, runtime)


def open_analyser(folder: Path, runtime: Runtime) -> Analyser:
    return analyser_for(Bundle.open(folder), runtime)


class ModelRegistry:
    """Holds the bundles that are, or lie in, some folders. Each is loaded when first needed.

    If `only` names any, the others are left out.
    """

    def __init__(
        self, folders: Sequence[Path], runtime: Runtime, only: Collection[str] = ()
    ) -> None:
        self.runtime, self._only = runtime, only
        self._bundles = find_bundles(folders, only)
        self._analysers: dict[str, Analyser] = {}
        self._lock = threading.Lock()

    def bundles(self) -> list[Bundle]:
        return list(self._bundles.values())

    def install(self, bundle: Bundle) -> None:
        """Serve a bundle in place of any of its name, but only once it has loaded and run."""
        name, analyser = bundle.manifest.name, _for_pictures(bundle, self.runtime)
        with self._lock:
            self._analysers[name] = analyser
            self._bundles = {**self._bundles, name: bundle}

    def models(self) -> list[Model]:
        return [describe(bundle, self.runtime) for bundle in self._bundles.values()]

    def warm_up(self) -> None:
        for name, bundle in self._bundles.items():
            self.analyser(bundle.manifest.task, name)

    def analyser(self, task: Task | None, name: str | None = None) -> Analyser:
        """Return the named model, or else the task's starter. With no task, any model fits."""
        chosen = name or f"{task}-starter"
        bundle = self._bundles.get(chosen)
        if bundle is None or task not in (None, bundle.manifest.task):
            raise InputError(self._why_not(task, name), code="no_such_model")
        # Loading one bundle must not hold up the callers of those that are loaded.
        if chosen not in self._analysers:
            with self._lock:
                if chosen not in self._analysers:
                    self._analysers[chosen] = _for_pictures(bundle, self.runtime)
        return self._analysers[chosen]

    def _why_not(self, task: Task | None, name: str | None) -> str:
        if task is None:
            return f"Unknown model {(name or '')[:64]!r}. Models: {', '.join(self._bundles)}."
        names = ", ".join(n for n, bundle in self._bundles.items() if bundle.manifest.task == task)
        choices = f"Models for {task}: {names}." if names else f"No model for {task} is installed."
        if self._only and (name or f"{task}-starter") not in self._only:
            asked = f"The model {name[:64]!r}" if name else f"The default model for {task}"
            served = ", ".join(self._bundles)
            return f"{asked} is not among those that SCOPEWISE_ONLY_MODELS names: {served}."
        if name is None:
            return (
                f"The task {task} has no default model. Train one with `scopewise train {task} "
                "DATA --out RUN`, write it with `scopewise export RUN --out BUNDLE`, and name it "
                "in `scopewise analyze --model BUNDLE` or serve it with `--models BUNDLE`. "
                f"A phantom model knows only drawings, and is used only when named. {choices}"
            )
        if name in self._bundles:
            return f"The model {name!r} is for {self._bundles[name].manifest.task}. {choices}"
        return f"Unknown model {name[:64]!r}. {choices}"


def find_bundles(folders: Sequence[Path], only: Collection[str] = ()) -> dict[str, Bundle]:
    found = [Bundle.open(folder) for folder in bundle_folders(folders)]
    names = dict.fromkeys(bundle.manifest.name for bundle in found)
    if unknown := [name for name in only if name not in names]:
        raise BundleError(
            f"--only or SCOPEWISE_ONLY_MODELS names the unknown model {unknown[0][:64]!r}. "
            f"Models: {', '.join(names)}."
        )
    return by_name(bundle for bundle in found if not only or bundle.manifest.name in only)


def by_name(found: Iterable[Bundle]) -> dict[str, Bundle]:
    bundles: dict[str, Bundle] = {}
    for bundle in found:
        name = bundle.manifest.name
        if bundles.setdefault(name, bundle).sha256 != bundle.sha256:
            raise BundleError(f"Two bundles are named {name!r}. Export one with another --name.")
    return bundles


def bundle_folders(folders: Sequence[Path]) -> list[Path]:
    return [found for folder in folders for found in _bundles_in(folder)]


def _bundles_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise BundleError(f"There is no folder of models named {folder.name!r}.")
    if (folder / MANIFEST_FILE).exists() or (folder / "trunk.onnx").exists():
        return [folder]
    # A folder that has lost its manifest is still a bundle, and must not vanish in silence.
    signs = (*folder.glob(f"*/{MANIFEST_FILE}"), *folder.glob("*/trunk.onnx"))
    return sorted({sign.parent for sign in signs if not sign.parent.name.startswith(".")})
