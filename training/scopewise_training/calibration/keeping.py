"""Writes a calibrated bundle, and loses nothing of the one that it came from."""

from pathlib import Path

from scopewise_inference.bundle import Bundle
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import Manifest
from scopewise_training.card import write_manifest_and_card
from scopewise_training.export import check_name
from scopewise_training.files import write_atomically


def check_destination(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out.name} exists already. Name a new or empty folder with --out.")
    check_name(out.resolve().name, "--out")


def keep_copy(source: Bundle, manifest: Manifest, out: Path) -> None:
    """A whole bundle, named after its folder, so that it can be served beside its source."""
    out.mkdir(parents=True, exist_ok=True)
    for role, graph in manifest.graphs.items():
        write_atomically(out / graph.file, source.read_graph(role))
    write_manifest_and_card(out, manifest.model_copy(update={"name": out.resolve().name}))


def keep_in_place(source: Bundle, manifest: Manifest) -> None:
    """Renaming the earlier manifest undoes the calibration."""
    write_atomically(source.folder / f"manifest.{source.sha256[:12]}.json", source.manifest_text)
    write_manifest_and_card(source.folder, manifest)
