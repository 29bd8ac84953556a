"""Observations written by hand."""

from scopewise_schemas.base import Task
from scopewise_training.evaluation import summarise
from scopewise_training.metrics.observations import Observations
from scopewise_training.tasks.surgery.observations import SurgeryObservation


def operation(truth, predicted, patient="a", **more):
    """A letter is a phase, and `?` a frame that was not assessed."""
    answers = [None if phase == "?" else phase for phase in predicted]
    more = {"times_s": list(range(len(truth))), **more}
    return SurgeryObservation(patient=patient, truth=list(truth), predicted=answers, **more)


def observed(task, *items, **more):
    return Observations(task=Task(task), items=list(items), **{"dataset": "made", **more})


def report(task, *items, **more):
    return summarise(observed(task, *items, **more))


def picked(found, expected):
    return {name: found.scores.get(name) for name in expected}
