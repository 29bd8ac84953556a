"""The training task for mammography."""

from scopewise_training.tasks.ablations import MEDVCR_ABLATIONS
from scopewise_training.tasks.base import IndexReader, SheetReader, TrainingTask
from scopewise_training.tasks.mammography import data, scores

TASK = TrainingTask(
    recipe_class=f"{__name__}.recipe:MammographyRecipe",
    draw_phantoms=data.draw_phantoms,
    sheet=SheetReader(data.SHEET_SCHEMA, data.read_sheet),
    index=None,
    stills=IndexReader(data.STILLS_SCHEMA, data.read_stills),
    public_datasets=data.PUBLIC_DATASETS,
    observe=scores.observe,
    observe_also_live=None,
    observe_benchmark=None,
    score=scores.score,
    headline=scores.HEADLINE,
    baselines=scores.BASELINES,
    predictions=scores.predictions,
    labels=scores.labels,
    ablations=MEDVCR_ABLATIONS,
    ablation_scores=("auc",),
)
