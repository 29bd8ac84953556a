"""The commands that make models: train, export, and the experiments that repeat them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from scopewise.cli.output import print_json, progress_bar
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError

if TYPE_CHECKING:
    from scopewise_training.experiments.trials import Bench
    from scopewise_training.plan import Plan

Data = Annotated[
    str, typer.Argument(help="A dataset's folder, a sheet or index file, or the word phantom.")
]
Layout = Annotated[
    str | None,
    typer.Option("--dataset", help="The data's layout, such as cholec80. By default, detected."),
]
Preset = Annotated[
    str | None,
    typer.Option(help="starter, paper, phantom or tiny. By default starter, or phantom."),
]
Config = Annotated[Path | None, typer.Option(help="A TOML file that changes the preset.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", help="One more change, such as seed=1.")
]
Earlier = Annotated[Path | None, typer.Option("--from", help="A finished run to fine-tune.")]
Cache = Annotated[Path | None, typer.Option(help="Where to keep frames. By default, in --out.")]
ExperimentOut = Annotated[Path, typer.Option(help="Its folder. An unfinished one is resumed.")]
Benchmark = Annotated[
    bool, typer.Option("--benchmark", help="Test a colonoscopy as 32 snippets, as papers do.")
]


def train(
    task: Task,
    data: Data,
    out: Annotated[Path, typer.Option(help="The run's folder. An unfinished run is resumed.")],
    dataset: Layout = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    earlier: Earlier = None,
    cache: Cache = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the settings, split and problems, and stop.")
    ] = False,
) -> None:
    """Train a model, on CUDA if there is a GPU."""
    from scopewise_training import train as training

    plan = _plan(task, data, dataset, preset, config, assignments, earlier)
    if dry_run:
        problems = plan.problems()
        _print_once({**plan.summary(), "patients": plan.patients(), "problems": problems})
        if problems:
            raise InputError(f"{problems[0]} The output lists all problems: {len(problems)}.")
        return
    with _progress() as progress:
        run = training.train(plan, out, progress, cache)
    found = {"config": run.record.config, "held_out_scores": run.record.held_out_scores}
    _print_once({"run": out, **plan.summary(), **found})


def export(
    run: Annotated[Path, typer.Argument(help="The folder of a finished run.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder.")],
    name: Annotated[str | None, typer.Option(help="By default, that of the folder.")] = None,
    int8: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Round the trunk, if DATA then scores as well."),
    ] = None,
    dataset: Layout = None,
) -> None:
    """Write a run as an ONNX bundle, and compare each graph with torch."""
    from scopewise_training import export as exporting
    from scopewise_training.int8 import validation_cases
    from scopewise_training.run import Run

    finished = Run.open(run).finished()
    cases = validation_cases(finished, int8, dataset) if int8 else []
    print_json(exporting.export(finished, out, name, cases))


def crossvalidate(
    task: Task,
    data: Data,
    out: ExperimentOut,
    folds: Annotated[int, typer.Option(min=2)] = 5,
    dataset: Layout = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    earlier: Earlier = None,
    cache: Cache = None,
    benchmark: Benchmark = False,
    record: Annotated[
        Path | None, typer.Option(help="A bundle of the same recipe, to write the scores into.")
    ] = None,
) -> None:
    """Train, export and evaluate once for each fold of the patients."""
    from scopewise_inference.bundle import Bundle
    from scopewise_training.experiments import crossvalidation

    if record and benchmark:
        raise InputError("--record keeps the scores as served: leave out --benchmark.")
    bundle = Bundle.open(record) if record else None
    plan = _plan(task, data, dataset, preset, config, assignments, earlier)
    with _bench(task, cache or out / "cache", benchmark) as bench:
        scores = crossvalidation.crossvalidate(plan, folds, out, bench, bundle)
    _print_once(scores)


def ablate(
    task: Task,
    data: Data,
    out: ExperimentOut,
    table: Annotated[str, typer.Option(help="Which table to make.")] = "components",
    seeds: Annotated[int, typer.Option(min=1, help="How often to train each row.")] = 3,
    folds: Annotated[int | None, typer.Option(min=2, help="Cross-validate each row.")] = None,
    dataset: Layout = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    cache: Cache = None,
    benchmark: Benchmark = False,
) -> None:
    """Train, export and evaluate every row of one of the papers' ablation tables."""
    from scopewise_training.experiments import ablation
    from scopewise_training.experiments.tables import ablation_for

    rows = ablation_for(task, table)
    plan = _plan(task, data, dataset, preset, config, assignments, None)
    with _bench(task, cache or out / "cache", benchmark) as bench:
        outcome = ablation.ablate(plan, rows, seeds, folds, out, bench)
    _print_once(outcome)


def _plan(
    task: Task,
    data: str,
    layout: str | None,
    preset: str | None,
    config: Path | None,
    assignments: list[str] | None,
    earlier: Path | None,
) -> "Plan":
    from scopewise_training.plan import make_plan
    from scopewise_training.run import Run
    from scopewise_training.settings import read_overrides

    overrides = read_overrides(config, assignments or [])
    run = Run.open(earlier) if earlier else None
    return make_plan(task, data, preset, overrides, layout=layout, earlier=run)


@contextmanager
def _bench(task: Task, cache: Path, benchmark: bool) -> Iterator["Bench"]:
    from scopewise_service.settings import load_settings
    from scopewise_training.evaluation.tasks import METHODS
    from scopewise_training.experiments.trials import Bench

    if benchmark and METHODS[task].observe_benchmark is None:
        raise InputError(f"There is no benchmark protocol for {task}.")
    with _progress() as progress:
        yield Bench(cache, progress, load_settings().runtime(), benchmark)


def _progress() -> Progress:
    """Of several processes, only the first reports."""
    from scopewise_training.team import team

    silent = Progress(console=Console(quiet=True), disable=True)
    return progress_bar() if team().is_main_process else silent


def _print_once(result: object) -> None:
    from scopewise_training.team import team

    if team().is_main_process:
        print_json(result)
