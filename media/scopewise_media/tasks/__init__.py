"""Holds each task's phantom and crop. The module named after a task defines its `TASK`."""

from scopewise_media.tasks.base import MediaTask
from scopewise_schemas.tasks import task_table

TASKS = task_table(__name__, MediaTask)
