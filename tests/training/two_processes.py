"""Started by a launcher, twice: trains MetaDiff, and saves what each process ends with."""

import sys
from pathlib import Path

import torch
from rich.progress import Progress

from scopewise_schemas.base import Task
from scopewise_training.engine.distributed import accelerator, average_gradients
from scopewise_training.methods.metadiff import trainer
from scopewise_training.train import make_plan, train

folder, rank = Path(sys.argv[1]), accelerator().process_index
plan = make_plan(Task.SURGERY, "phantom", "tiny")
seen = {"own_gradients": []}
fit = trainer.fit


def train_as(name):
    train(plan, folder / name, Progress(disable=True), folder / "cache")


def note_then_average(parameters):
    parameters = list(parameters)
    seen["own_gradients"].append(torch.cat([p.grad.flatten() for p in parameters]))
    average_gradients(parameters)
    seen["last_gradient"] = torch.cat([p.grad.flatten() for p in parameters])


def fit_then_note(job, name, model, *arguments, **keywords):
    fit(job, name, model, *arguments, **keywords)
    for weight_net, _ in keywords.get("auxiliaries", ()):
        seen["weight_net"] = weight_net.state_dict()


def stop_in_the_third_step(parameters):
    calls.append(None)
    if len(calls) == 3:
        raise InterruptedError
    average_gradients(parameters)


trainer.average_gradients, trainer.fit = note_then_average, fit_then_note
train_as("whole")
trainer.fit = fit

calls, trainer.average_gradients = [], stop_in_the_third_step
try:
    train_as("resumed")
except InterruptedError:
    train_as("resumed")

trainer.average_gradients = lambda parameters: None
try:
    train_as("unaveraged")
except RuntimeError as error:
    seen["without_averaging"] = str(error)

torch.save(seen, folder / f"{rank}.pt")
