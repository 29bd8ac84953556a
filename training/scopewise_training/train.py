"""From a plan to a finished run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from rich.progress import Progress

from scopewise_training.datasets.cases import refuse
from scopewise_training.job import Job
from scopewise_training.plan import Plan
from scopewise_training.run import Run
from scopewise_training.tasks import RECIPES
from scopewise_training.team import team


def train(
    plan: Plan,
    out: Path,
    progress: Progress,
    cache: Path | None = None,
    finished_stages: Mapping[str, Run] | None = None,
) -> Run:
    """Train, or resume the run in `out`.

    `finished_stages` names runs that have trained a stage just as this one would.
    """
    refuse(plan.problems())
    record = plan.record()
    with team().main_process_first():
        run = Run.start(out, record)
        for name, source in (finished_stages or {}).items():
            if source.has(name) and not run.has(name):
                run.write(name, source.read(name))
    if run.record.config is None:
        cache = cache or out / "cache"
        job = Job(run, plan.dataset, plan.split, plan.settings, cache, progress, plan.earlier)
        with _tiny_numbers_as_zero():
            trained = RECIPES[plan.task].train(job)
        run.finish(**vars(trained))
        if team().is_main_process:
            run.save()
    team().wait_for_everyone()
    return run


@contextmanager
def _tiny_numbers_as_zero() -> Iterator[None]:
    """Tiny gradients slow a CPU several times over. Left on, this would change served p-values."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
