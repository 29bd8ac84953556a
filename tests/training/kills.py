"""Interrupts a training, as a kill does."""

from scopewise_training.engine.checkpoints import Run


class KilledError(Exception):
    pass


def kill_in_every_stage(monkeypatch):
    """Return a list that gets the name of each stage as it is killed."""
    write, kills = Run.write, []

    def write_then_die(run, name, tensors):
        write(run, name, tensors)
        if name.endswith(".unfinished") and tensors["next_step"] == 2:
            kills.append(name)
            raise KilledError

    monkeypatch.setattr(Run, "write", write_then_die)
    return kills
