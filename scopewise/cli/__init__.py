"""Defines the `scopewise` command. Each subcommand imports what it needs only when it runs."""

from collections.abc import Sequence
from typing import Annotated

import typer

import scopewise
from scopewise.cli import (
    analyze,
    dataset,
    evaluation,
    exams,
    media,
    move,
    serve,
    storage,
    stream,
    training,
)
from scopewise.cli.output import note
from scopewise_schemas.errors import InputError

_EXTRA_OF = {
    "onnxruntime": "cpu",
    **dict.fromkeys(("aiohttp", "botocore", "s3fs"), "s3"),
    **dict.fromkeys(("accelerate", "onnxscript", "safetensors", "tensorboard"), "train"),
    **dict.fromkeys(("defusedxml", "matplotlib", "openpyxl", "sklearn"), "train"),
    **dict.fromkeys(("timm", "torch", "torchvision", "huggingface_hub"), "train"),
}

_app = typer.Typer(
    help="Clinical decision support on scope video. Research software, not a medical device.",
    add_completion=False,
    # Its tracebacks can show local variables, and so a patient's file name.
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"scopewise {scopewise.__version__}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


for _command in (
    serve.serve,
    serve.worker,
    serve.warm,
    serve.doctor,
    storage.check,
    storage.reindex,
    move.move,
    analyze.analyze,
    stream.stream,
    exams.search,
    exams.erase,
    media.frames,
    media.sample,
    dataset.dataset,
    training.train,
    training.export,
    training.crossvalidate,
    training.ablate,
    evaluation.evaluate,
    evaluation.score,
    evaluation.compare,
    evaluation.calibrate,
):
    _app.command()(_command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit 0 with a result, or 2 with one line that names the cause."""
    try:
        return _app(arguments, prog_name="scopewise", standalone_mode=False) or 0
    except typer.TyperException as error:
        cause = f"{error.format_message().rstrip('.')}. See --help."
    except InputError as error:
        cause = str(error)
    except OSError as error:
        cause = f"A file or folder can't be used: {error.strerror or error}."
    except ModuleNotFoundError as error:
        if not (extra := _EXTRA_OF.get((error.name or "").partition(".")[0])):
            raise
        cause = f"This needs {error.name}. Install scopewise with its `{extra}` extra."
    note(f"scopewise: {' '.join(cause.split())}")
    return 2
