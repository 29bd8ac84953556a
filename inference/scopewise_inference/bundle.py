"""Opens a bundle on disk: a manifest, and graphs that are checked against its hashes."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from scopewise_schemas.errors import InputError, explain
from scopewise_schemas.manifest import MANIFEST_FILE, NEWEST_BUNDLE_FORMAT, Manifest

COMMON_FOLDER = "common"
"""This folder beside the bundles holds graphs that several of them use, each named by its hash."""


class BundleError(InputError):
    """A bundle is missing, damaged or from a later release."""


class _ManifestFormat(BaseModel):
    format: int


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    manifest_text: bytes

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.manifest_text).hexdigest()

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        subject = f"The bundle {folder.name!r}"
        try:
            text = (folder / MANIFEST_FILE).read_bytes()
            found = _ManifestFormat.model_validate_json(text).format
            if found > NEWEST_BUNDLE_FORMAT:
                raise BundleError(
                    f"{subject} has format {found}, and this release reads up to "
                    f"{NEWEST_BUNDLE_FORMAT}. Upgrade scopewise."
                )
            manifest = Manifest.model_validate_json(text)
        except OSError as error:
            raise BundleError(
                f"{subject} has no readable {MANIFEST_FILE}. `scopewise export` writes bundles."
            ) from error
        except ValidationError as error:
            raise BundleError(f"{subject} has a damaged manifest: {explain(error)}") from error
        return cls(folder, manifest, text)

    def read_graph(self, role: str) -> bytes:
        graph = self.manifest.graphs.get(role)
        if graph is None:
            raise self.damaged(f"its manifest lists no {role} graph")
        path = self.folder / graph.file
        if not path.exists():
            path = self.folder.parent / COMMON_FOLDER / f"{graph.sha256}.onnx"
        try:
            content = path.read_bytes()
        except OSError as error:
            raise self.damaged(f"{graph.file} is missing or unreadable") from error
        if hashlib.sha256(content).hexdigest() != graph.sha256:
            raise self.damaged(f"{graph.file} does not match its SHA-256")
        return content

    def require_input(self, role: str, name: str, *trailing: int) -> None:
        """Check the manifest's settings against the last sides of a graph's input."""
        shapes = self.manifest.graphs[role].inputs.get(name)
        if shapes is None or tuple(shapes.largest[-len(trailing) :]) != trailing:
            raise self.damaged(f"its manifest does not fit the {role} graph")

    def damaged(self, cause: str) -> BundleError:
        return BundleError(
            f"The bundle {self.manifest.name!r} is damaged: {cause}. Copy or export it again."
        )
