"""What a task supplies to be trained and evaluated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scopewise_training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class TrainingTask:
    make_recipe: Callable[[], "Recipe"]
    """It is called on first use, so that reading data and scoring need not import torch."""

    @cached_property
    def recipe(self) -> "Recipe":
        return self.make_recipe()
