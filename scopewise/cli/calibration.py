"""The command that fits a bundle to a clinic."""

from pathlib import Path
from typing import Annotated

import typer

from scopewise.cli.evaluation import BundleName, Data, Layout, Phantoms, bundle_folder
from scopewise.cli.output import note, print_json, progress_bar
from scopewise_schemas.errors import InputError


def calibrate(
    bundle: BundleName,
    data: Data,
    out: Annotated[
        Path | None,
        typer.Option(help="A new folder for a calibrated copy. By default, the bundle changes."),
    ] = None,
    dataset: Layout = None,
    phantoms: Phantoms = 20,
) -> None:
    """Refit a bundle's probabilities, thresholds and familiar pictures on your own cases."""
    from scopewise_inference.bundle import Bundle
    from scopewise_service.settings import load_settings
    from scopewise_training.calibration.keeping import check_destination, keep_copy, keep_in_place
    from scopewise_training.calibration.refit import refit
    from scopewise_training.datasets.phantoms import CALIBRATION_SEEDS
    from scopewise_training.datasets.sources import open_dataset
    from scopewise_training.evaluation.unseen import of_new_patients

    folder = bundle_folder(bundle)
    opened = Bundle.open(folder)
    manifest, seeds = opened.manifest, range(CALIBRATION_SEEDS, CALIBRATION_SEEDS + phantoms)
    # A bundle that is only named is part of the installation, which an upgrade replaces.
    if out is None and folder != Path(bundle):
        out = Path(f"{manifest.name}-calibrated")
    if out:
        check_destination(out)
    found = open_dataset(manifest.task, data, manifest.fps, name=dataset, phantom_seeds=seeds)
    new = of_new_patients(manifest.provenance, found.sound().cases)
    cases = [case for case in new if case.part != "test"]
    if not cases:
        raise InputError(
            "Every patient in this data is a test patient, or one that the model has learned from."
        )
    with progress_bar() as progress:
        fitted = refit(opened, load_settings().runtime(), cases, found.name, progress)
    if out:
        keep_copy(opened, fitted.manifest, out)
    else:
        keep_in_place(opened, fitted.manifest)
    for line in (*found.notes, f"Used {len(cases)} of {len(found.cases)} cases."):
        note(line)
    print_json(
        {
            "bundle": out or folder,
            "calibrated_on": fitted.manifest.provenance.calibrated_on,
            "before": {"config": manifest.config, "scores": fitted.before.scores},
            "after": {"config": fitted.manifest.config, "scores": fitted.after.scores},
        }
    )
