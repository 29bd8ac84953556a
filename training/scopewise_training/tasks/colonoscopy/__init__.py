"""The training task for colonoscopy."""

from typing import TYPE_CHECKING

from scopewise_training.tasks.base import TrainingTask

if TYPE_CHECKING:
    from scopewise_training.recipe import Recipe


def _recipe() -> "Recipe":
    # The recipe imports torch, which reading data and scoring do without.
    from scopewise_training.medvcr.colonoscopy import ColonoscopyRecipe

    return ColonoscopyRecipe()


TASK = TrainingTask(make_recipe=_recipe)
