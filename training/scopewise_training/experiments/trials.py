"""Trains, exports and evaluates. Each step leaves files, so a repeated command goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rich.progress import Progress

from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_schemas.manifest import MANIFEST_FILE
from scopewise_schemas.options import Options
from scopewise_training.evaluation import Observations, observe, unseen_cases
from scopewise_training.export import export
from scopewise_training.files import write_atomically
from scopewise_training.plan import Plan
from scopewise_training.run import Run
from scopewise_training.team import team
from scopewise_training.train import train

NO_TEST_PATIENTS = "An experiment needs test patients. Set split.test_share, or use folds."


@dataclass(frozen=True)
class Bench:
    """What the trials of one experiment share."""

    cache: Path
    progress: Progress
    runtime: Runtime = field(default_factory=Runtime)
    """It evaluates."""
    benchmark: bool = False

    def try_out(
        self, plan: Plan, folder: Path, options: Options, stages: Mapping[str, Run] | None = None
    ) -> Observations:
        """What the plan's bundle answers on its test patients."""
        run = train(plan, folder / "run", self.progress, self.cache, stages)
        chosen = [f"{name}-{n}" for name, n in options.model_dump(exclude_defaults=True).items()]
        kept = folder / f"{'.'.join(['observed', *chosen, *['benchmark'] * self.benchmark])}.json"
        if team().is_main_process and not kept.exists():
            observed = self._observe(plan, run, folder / "bundle", options)
            write_atomically(kept, observed.model_dump_json().encode())
        team().wait_for_everyone()
        return Observations.model_validate_json(kept.read_bytes())

    def _observe(self, plan: Plan, run: Run, bundle: Path, options: Options) -> Observations:
        if not (bundle / MANIFEST_FILE).exists():
            export(run, bundle, f"{plan.task}-{bundle.parent.name}")
        analyser = open_analyser(bundle, self.runtime)
        # A run that was fine-tuned from another may have met a test patient there.
        seen_before = plan.earlier is not None
        cases = unseen_cases(analyser.manifest, plan.split.test) if seen_before else plan.split.test
        tracked = self.progress.track(cases, description="Evaluating")
        return observe(analyser, tracked, plan.dataset.name, options, benchmark=self.benchmark)


def in_folds(plan: Plan, folds: int | None) -> list[Plan]:
    """A plan for each fold, or without folds the one split that the plan has."""
    if folds is None:
        return [plan]
    return [plan.changed({"split": {"folds": folds, "fold": n + 1}}) for n in range(folds)]


def problems_of(plans: list[Plan]) -> list[str]:
    """Found before the first training, not hours later."""
    found = [problem for plan in plans for problem in plan.problems()]
    if not all(plan.split.test for plan in plans):
        found.append(NO_TEST_PATIENTS)
    return list(dict.fromkeys(found))
