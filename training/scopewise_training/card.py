"""A bundle's model card, which is written from its manifest and never edited."""

from pathlib import Path

from scopewise_schemas.manifest import MANIFEST_FILE, Manifest
from scopewise_training.files import write_atomically

CARD_FILE = "README.md"
MISUSE = """\
- Diagnosing or treating anyone, or choosing or ruling out a biopsy. It is no medical device.
- Other organs, operations, scopes or populations than those it was trained on. It will still
  answer. `unfamiliar_input` warns of many such pictures, but not of all.
- Treating a counterfactual picture as an observation, or as a forecast."""


def write_manifest_and_card(folder: Path, manifest: Manifest) -> None:
    """Write a bundle's card, and then its manifest."""
    write_atomically(folder / CARD_FILE, model_card(manifest).encode())
    write_atomically(folder / MANIFEST_FILE, f"{manifest.model_dump_json(indent=1)}\n".encode())


def model_card(manifest: Manifest) -> str:
    """Return the card as Markdown."""
    about = manifest.provenance
    uses = [about.intended_use, manifest.shortfall, *about.caveats.values()]
    sections = {
        "Intended use": "\n\n".join(filter(None, uses)),
        "It must not be used for": MISUSE,
        "Training data": f"{about.trained_on}.",
        "Calibration": about.calibrated_on and f"Fitted on {about.calibrated_on}.",
        "Where it fails": about.limits.strip(),
        "Licence": about.licence,
        "Credit": about.credit,
        "Scores on unseen patients": _scores(manifest),
    }
    title = (
        f"# {manifest.name}\n\nA scopewise model for {manifest.task}, version {manifest.version}."
    )
    parts = (f"## {head}\n\n{text}" for head, text in sections.items() if text)
    return "\n\n".join([title, *parts]) + "\n"


def _scores(manifest: Manifest) -> str:
    if not manifest.scores:
        return "Not measured. `scopewise evaluate BUNDLE DATA --record` writes them here."
    ends = {name: f"{low:g} to {high:g}" for name, (low, high) in manifest.score_intervals.items()}
    rows = "\n".join(
        f"| `{name}` | {value:g} | {ends.get(name, '')} |"
        for name, value in manifest.scores.items()
    )
    return f"{manifest.score_method}\n\n| Score | Value | 95% interval |\n|---|---|---|\n{rows}"
