"""The training task for surgery."""

from typing import TYPE_CHECKING, Any

from scopewise_training.tasks.ablations import METADIFF_ABLATIONS
from scopewise_training.tasks.base import IndexReader, SheetReader, TrainingTask
from scopewise_training.tasks.surgery import data, observations, public, scores

if TYPE_CHECKING:
    from scopewise_training.engine.recipe import Recipe


def _recipe() -> "Recipe[Any]":
    # The recipe imports torch, which reading data and scoring do without.
    from scopewise_training.tasks.surgery.recipe import SurgeryRecipe

    return SurgeryRecipe()


TASK = TrainingTask(
    make_recipe=_recipe,
    draw_phantoms=data.draw_phantoms,
    sheet=SheetReader(data.SHEET_SCHEMA, data.read_sheet),
    index=IndexReader(data.INDEX_SCHEMA, data.read_index),
    public_datasets=public.PUBLIC_DATASETS,
    observe=observations.observe,
    observe_also_live=None,
    observe_benchmark=None,
    score=scores.score,
    headline=scores.HEADLINE,
    baselines=scores.BASELINES,
    ablations=METADIFF_ABLATIONS,
    ablation_scores=("video_accuracy", "precision", "recall", "jaccard", "balanced_accuracy"),
)
