"""Loads new versions of models, and keeps old ones for the streams that use them."""

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from scopewise_inference.analyser import Analyser
from scopewise_inference.bundle import Bundle
from scopewise_inference.registry import (
    ModelRegistry,
    bundle_folders,
    by_name,
    check_servable,
    find_bundles,
    open_analyser,
)
from scopewise_inference.tasks import TASKS
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError, noting
from scopewise_schemas.manifest import MANIFEST_FILE
from scopewise_schemas.results import Model
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files

logger = logging.getLogger(__name__)


class ModelManager:
    """Holds the models in service. Every method blocks."""

    def __init__(self, settings: Settings, shipped: Sequence[Path], files: Files) -> None:
        self._own = [settings.models] if settings.models else []
        self._shipped = find_bundles(shipped)
        self._runtime = settings.runtime()
        self._only = settings.only_models
        self._registry = ModelRegistry(settings.model_folders(shipped), self._runtime, self._only)
        for bundle in self._registry.bundles():
            check_servable(bundle)
        self._files = files
        self._earlier: WeakValueDictionary[str, Analyser] = WeakValueDictionary()
        self._refreshing = threading.Lock()
        self.load_errors: list[str] = []
        """These say why bundles in the models folder are not in service."""

    @property
    def provider(self) -> str:
        return self._runtime.provider

    def models(self) -> list[Model]:
        return self._registry.models()

    def warm_up(self) -> None:
        self._registry.warm_up()
        for bundle in self._registry.bundles():
            self._archive(bundle)

    def analyser(self, task: Task, name: str | None) -> Analyser:
        try:
            return self._registry.analyser(task, name)
        except InputError:
            self.refresh()  # Another process may have seen a new bundle first.
            return self._registry.analyser(task, name)

    def version(self, model: Model) -> Analyser | None:
        """Return the very bundle that `model` describes, whatever has taken its name since.

        A shipped bundle has no copy in storage, so it is gone once an upgrade has replaced it.
        """
        if any(bundle.sha256 == model.sha256 for bundle in self._registry.bundles()):
            current = self._registry.analyser(model.task, model.name)
            if current.model.sha256 == model.sha256:
                return current
        if analyser := self._earlier.get(model.sha256):
            return analyser
        if not self._files.exists(f"bundles/{model.sha256}/{MANIFEST_FILE}"):
            return None
        with self._files.local_folder(f"bundles/{model.sha256}") as folder:
            analyser = self._earlier[model.sha256] = open_analyser(folder, self._runtime)
        return analyser

    def refresh(self) -> None:
        """Load new bundles. A damaged or half-copied one leaves the one before it in service."""
        with self._refreshing:
            load_errors: list[str] = []
            folders: list[Path] = []
            with noting(load_errors):
                folders = bundle_folders(self._own)
            named = defaultdict(list)
            for folder in folders:
                with noting(load_errors):
                    bundle = self._open(folder)
                    if not self._only or bundle.manifest.name in self._only:
                        named[bundle.manifest.name].append(bundle)
            for name, bundles in named.items():
                with noting(load_errors):
                    self._install(name, bundles)
            for load_error in set(load_errors) - set(self.load_errors):
                logger.warning("A new bundle was not loaded. %s", load_error)
            self.load_errors = load_errors

    def _open(self, folder: Path) -> Bundle:
        """Open a bundle. This runs every second, so an unchanged manifest is not parsed again."""
        with suppress(OSError):  # `Bundle.open` says what is wrong.
            text = (folder / MANIFEST_FILE).read_bytes()
            for known in self._registry.bundles():
                if (known.folder, known.manifest_text) == (folder, text):
                    return known
        return Bundle.open(folder)

    def _install(self, name: str, candidates: list[Bundle]) -> None:
        bundle = by_name([*candidates, *self._shipped.values()])[name]
        if all(known.sha256 != bundle.sha256 for known in self._registry.bundles()):
            check_servable(bundle)
            self._archive(bundle)
            self._registry.install(bundle)
            logger.info("Now serving %s %s", name, bundle.manifest.version)

    def _archive(self, bundle: Bundle) -> None:
        """Copy a bundle that streams can use to storage, before its folder can be overwritten."""
        manifest, folder = bundle.manifest, f"bundles/{bundle.sha256}"
        if not TASKS[manifest.task].live or manifest.name in self._shipped:
            return
        if not self._files.exists(f"{folder}/{MANIFEST_FILE}"):
            for role, graph in manifest.graphs.items():
                self._files.write(f"{folder}/{graph.file}", bundle.read_graph(role))
            self._files.write(f"{folder}/{MANIFEST_FILE}", bundle.manifest_text)
