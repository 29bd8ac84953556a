"""The training task for surgery."""

from typing import TYPE_CHECKING

from scopewise_training.tasks.base import TrainingTask

if TYPE_CHECKING:
    from scopewise_training.recipe import Recipe


def _recipe() -> "Recipe":
    # The recipe imports torch, which reading data and scoring do without.
    from scopewise_training.metadiff.surgery import SurgeryRecipe

    return SurgeryRecipe()


TASK = TrainingTask(make_recipe=_recipe)
