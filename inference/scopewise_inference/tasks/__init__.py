"""Collects each task's analyser and tracker, from `TASK` in the module of that name."""

from scopewise_inference.tasks.base import InferenceTask, LiveTask
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.tasks import task_table

TASKS = task_table(__name__, InferenceTask)


def live_task(task: Task) -> LiveTask:
    """Return how a task is streamed, or refuse one that can't be."""
    if live := TASKS[task].live:
        return live
    streamed = " and ".join(other for other in reversed(Task) if TASKS[other].live)
    raise InputError(f"Only {streamed} can be streamed. Upload a {task} recording.")
