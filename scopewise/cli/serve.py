"""Defines `scopewise serve`, `worker`, `warm` and `doctor`."""

import asyncio
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from scopewise import SHIPPED_BUNDLES
from scopewise.cli.output import note, print_json
from scopewise_schemas.errors import InputError

Models = Annotated[Path | None, Option(help="A bundle, or a folder of bundles.")]
Data = Annotated[
    str | None, Option(help="A folder, or s3://BUCKET/PREFIX.", show_default="scopewise-data")
]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or tensorrt.", show_default="auto")]
Only = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Load only this model. May be repeated.", show_default="all"),
]


def serve(
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="0 takes a free one.", show_default="8000")] = None,
    models: Models = None,
    data: Data = None,
    device: Device = None,
    allow_no_keys: Annotated[
        bool, Option("--allow-no-keys", help="Listen beyond loopback without API keys.")
    ] = False,
    no_worker: Annotated[
        bool, Option("--no-worker", help="Leave exams to `scopewise worker`.")
    ] = False,
    only: Only = None,
) -> None:
    """Serve the shipped bundles, and those in --models, over REST and WebSocket."""
    from scopewise_service.app import create_app
    from scopewise_service.auth import check_exposure
    from scopewise_service.logs import log_as_json
    from scopewise_service.server import Server, listen
    from scopewise_service.settings import load_settings

    settings = load_settings(
        host=host,
        port=port,
        models=models,
        data=data,
        device=device,
        only_models=only or None,
        allow_no_keys=allow_no_keys or None,
        concurrent_exams=0 if no_worker else None,
    )
    if not settings.concurrent_exams and not settings.redis_url:
        raise InputError("Without SCOPEWISE_REDIS_URL, no worker could take this server's exams.")
    check_exposure(settings)
    with listen(settings.host, settings.port) as listener:
        server = Server(create_app(settings, [SHIPPED_BUNDLES]), listener)
        log_as_json()
        server.run_until_stopped()


def worker(
    models: Models = None, data: Data = None, device: Device = None, only: Only = None
) -> None:
    """Take exams from the Redis at SCOPEWISE_REDIS_URL."""
    from scopewise_service.lifecycle import Service
    from scopewise_service.logs import log_as_json
    from scopewise_service.server import check_can_work, work_until_stopped
    from scopewise_service.settings import load_settings

    settings = load_settings(models=models, data=data, device=device, only_models=only or None)
    check_can_work(settings)
    service = Service(settings, [SHIPPED_BUNDLES])
    log_as_json()
    asyncio.run(work_until_stopped(service))


def warm(
    models: Models = None,
    device: Device = None,
    only: Only = None,
    cache: Annotated[Path | None, Option(help="The folder that keeps the engines.")] = None,
) -> None:
    """Load and run each model once, so that TensorRT's engines are built before a server starts."""
    from scopewise_inference.registry import ModelRegistry
    from scopewise_service.settings import load_settings

    settings = load_settings(models=models, device=device, only_models=only or None, cache=cache)
    runtime = settings.runtime()
    if runtime.tensorrt_version and not runtime.engine_cache:
        raise InputError("Name a folder for the engines, with --cache or SCOPEWISE_CACHE.")
    folders = settings.model_folders([SHIPPED_BUNDLES])
    registry, warmed = ModelRegistry(folders, runtime, settings.only_models), []
    for model in registry.models():
        started_at = time.perf_counter()
        registry.analyser(model.task, model.name)
        warmed.append({"name": model.name, "seconds": round(time.perf_counter() - started_at, 2)})
        note(f"{model.name} is ready.")
    engines = runtime.engine_cache.folder if runtime.engine_cache else None
    print_json({"provider": runtime.provider, "engines": engines, "models": warmed})


def doctor(
    models: Models = None, data: Data = None, device: Device = None, only: Only = None
) -> None:
    """Check the device, bundles, storage and Redis, and say how to mend what is wrong."""
    from scopewise_service.doctor import run_checks
    from scopewise_service.settings import load_settings

    settings = load_settings(models=models, data=data, device=device, only_models=only or None)
    findings = list(run_checks(settings, [SHIPPED_BUNDLES]))
    faults = [finding for finding in findings if not finding.ok]
    print_json({"ok": not faults, "checks": findings})
    if faults:
        raise InputError(f"{faults[0].check}: {faults[0].detail}")
