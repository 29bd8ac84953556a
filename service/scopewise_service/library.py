"""The models in service: new versions come in, and old ones stay for the streams that use them."""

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


class Library:
    """Every method blocks."""

    def __init__(self, settings: Settings, shipped: Sequence[Path], files: Files) -> None:
        self._own = [settings.models] if settings.models else []
        self._shipped = find_bundles(shipped)
        self._runtime = settings.runtime()
        self._registry = ModelRegistry([*shipped, *self._own], self._runtime)
        self._files = files
        self._earlier: WeakValueDictionary[str, Analyser] = WeakValueDictionary()
        self._refreshing = threading.Lock()
        self.complaints: list[str] = []
        """Why bundles in the models folder are not in service."""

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

    def version(self, model: Model) -> Analyser:
        """The very bundle that `model` describes, whatever has taken its name since."""
        if any(bundle.sha256 == model.sha256 for bundle in self._registry.bundles()):
            current = self._registry.analyser(model.task, model.name)
            if current.model.sha256 == model.sha256:
                return current
        if analyser := self._earlier.get(model.sha256):
            return analyser
        if not self._files.exists(f"bundles/{model.sha256}/{MANIFEST_FILE}"):
            raise InputError(
                f"The stream began with {model.name} {model.version}, which this server lacks."
            )
        with self._files.borrow(f"bundles/{model.sha256}") as folder:
            analyser = self._earlier[model.sha256] = open_analyser(folder, self._runtime)
        return analyser

    def refresh(self) -> None:
        """A bundle that is damaged or half copied leaves the one before it in service."""
        with self._refreshing:
            complaints: list[str] = []
            folders: list[Path] = []
            with noting(complaints):
                folders = bundle_folders(self._own)
            named = defaultdict(list)
            for folder in folders:
                with noting(complaints):
                    bundle = self._open(folder)
                    named[bundle.manifest.name].append(bundle)
            for name, bundles in named.items():
                with noting(complaints):
                    self._install(name, bundles)
            for complaint in set(complaints) - set(self.complaints):
                logger.warning("A new bundle was not loaded. %s", complaint)
            self.complaints = complaints

    def _open(self, folder: Path) -> Bundle:
        """A manifest is large and this runs every second, so an unchanged one is not parsed."""
        with suppress(OSError):  # `Bundle.open` says what is wrong.
            text = (folder / MANIFEST_FILE).read_bytes()
            for known in self._registry.bundles():
                if (known.folder, known.manifest_text) == (folder, text):
                    return known
        return Bundle.open(folder)

    def _install(self, name: str, namesakes: list[Bundle]) -> None:
        bundle = by_name([*namesakes, *self._shipped.values()])[name]
        if all(known.sha256 != bundle.sha256 for known in self._registry.bundles()):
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
