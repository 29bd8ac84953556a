"""The training machinery that knows no task and no method."""
