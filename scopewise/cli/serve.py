"""Defines `scopewise serve`, `scopewise worker` and `scopewise doctor`."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Option

from scopewise import SHIPPED_BUNDLES
from scopewise.cli.output import print_json
from scopewise_schemas.errors import InputError

Models = Annotated[Path | None, Option(help="A bundle, or a folder of bundles.")]
Data = Annotated[
    str | None, Option(help="A folder, or s3://BUCKET/PREFIX.", show_default="scopewise-data")
]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or tensorrt.", show_default="auto")]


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


def worker(models: Models = None, data: Data = None, device: Device = None) -> None:
    """Take exams from the Redis at SCOPEWISE_REDIS_URL."""
    from scopewise_service.lifecycle import Service
    from scopewise_service.logs import log_as_json
    from scopewise_service.server import check_can_work, work_until_stopped
    from scopewise_service.settings import load_settings

    settings = load_settings(models=models, data=data, device=device)
    check_can_work(settings)
    service = Service(settings, [SHIPPED_BUNDLES])
    log_as_json()
    asyncio.run(work_until_stopped(service))


def doctor(models: Models = None, data: Data = None, device: Device = None) -> None:
    """Check the device, bundles, storage and Redis, and say how to mend what is wrong."""
    from scopewise_service.doctor import run_checks
    from scopewise_service.settings import load_settings

    findings = list(
        run_checks(load_settings(models=models, data=data, device=device), [SHIPPED_BUNDLES])
    )
    faults = [finding for finding in findings if not finding.ok]
    print_json({"ok": not faults, "checks": findings})
    if faults:
        raise InputError(f"{faults[0].check}: {faults[0].detail}")
