"""Each task's recipe, data and scores. The module named after a task defines its `TASK`."""

from scopewise_schemas.tasks import task_table
from scopewise_training.tasks.base import TrainingTask

TASKS = task_table(__name__, TrainingTask)
