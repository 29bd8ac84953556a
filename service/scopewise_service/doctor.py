"""Checks an installation. Each failure says how to mend it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from redis import AuthenticationError, RedisError, ResponseError

from scopewise_inference.bundle import Bundle
from scopewise_inference.ddim import NOISY_INPUT, Sampler
from scopewise_inference.registry import check_servable, find_bundles, open_analyser
from scopewise_inference.runtime.gpu import find_gpu, wheel_conflict
from scopewise_inference.runtime.providers import CPU, Runtime
from scopewise_inference.runtime.sessions import Floats, Inputs
from scopewise_inference.tasks import TASKS
from scopewise_inference.tasks.base import Tracker
from scopewise_media.frame import Box, Frame
from scopewise_schemas.base import Schema
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_service.auth.keys import callers_by_key, check_exposure, hidden_exams_notice
from scopewise_service.exams.store import ExamStore
from scopewise_service.redis_client import check_writable, connect_redis
from scopewise_service.settings import Settings
from scopewise_service.storage import check_exclusive_writes, open_storage

TOLERANCE = 0.02
"""This is a share of an output's largest value. fp16, and a GPU's default TF32, have ten bits."""


class CheckResult(Schema):
    check: str
    ok: bool
    detail: str


def run_checks(settings: Settings, shipped: Sequence[Path]) -> Iterator[CheckResult]:
    yield _run("access", partial(_access, settings))
    yield _run("storage", partial(_storage, settings))
    yield _run("redis", partial(_redis, settings))
    check = "device"
    try:
        if conflict := wheel_conflict():
            raise InputError(conflict)
        runtime = settings.runtime()
        yield CheckResult(check=check, ok=True, detail=_device(runtime))
        check = "bundles"
        bundles = find_bundles(settings.model_folders(shipped), settings.only_models)
    except InputError as error:
        yield CheckResult(check=check, ok=False, detail=str(error))
        return
    for name, bundle in bundles.items():
        yield _run(f"bundle {name}", partial(_bundle, bundle, runtime))


def largest_difference(bundle: Bundle, runtime: Runtime, reference: Runtime) -> float:
    return float(np.max([0, *graph_differences(bundle, runtime, reference).values()]))


def graph_differences(bundle: Bundle, runtime: Runtime, reference: Runtime) -> dict[str, float]:
    """Compare two runtimes on each graph, as a share of each output's largest value."""
    random, differences = np.random.default_rng(0), {}
    for role, graph in bundle.manifest.graphs.items():
        inputs = {name: random.random(shapes.usual) for name, shapes in graph.inputs.items()}
        outputs = [_outputs(each, bundle, role, inputs) for each in (runtime, reference)]
        shares = [
            np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-6)
            for found, expected in zip(*outputs, strict=True)
        ]
        differences[role] = float(np.max(shares))
    return differences


def _outputs(runtime: Runtime, bundle: Bundle, role: str, inputs: Inputs) -> list[Floats]:
    """Run a graph as the service does, where a denoiser runs all its steps on the device."""
    if role not in NOISY_INPUT:
        return runtime.session(bundle, role)(**inputs)
    conditions = {name: inputs[name] for name in inputs.keys() - {NOISY_INPUT[role], "step"}}
    return [Sampler(bundle, role, runtime).sample(inputs[NOISY_INPUT[role]], None, **conditions)]


def _run(check: str, inspect: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(check=check, ok=True, detail=inspect())
    except InputError as error:
        return CheckResult(check=check, ok=False, detail=str(error))
    except OSError as error:
        return CheckResult(check=check, ok=False, detail=f"{error.strerror or error}.")


def _access(settings: Settings) -> str:
    check_exposure(settings)
    if not settings.checks_callers:
        return f"No keys, on {settings.host}."
    owners = ", ".join(str(caller.key_id) for _, caller in callers_by_key(settings))
    said = [f"The keys' owner ids, in order: {owners}."] if owners else []
    if settings.oidc_issuer:
        from scopewise_service.auth.oidc import check_provider

        said.append(check_provider(settings))
    return " ".join(said)


def _storage(settings: Settings) -> str:
    files, scratch = open_storage(settings)
    with closing(scratch):
        if settings.data_folder:  # A bucket is checked as it is opened.
            check_exclusive_writes(files)
        if (room := scratch.room()) <= 0:
            raise InputError("The disk is full. Delete exams, or give it more room.")
        notice = hidden_exams_notice(settings, ExamStore(files)) or ""
    return f"Writable, with {room / 1e9:.1f} GB of room for uploads. {notice}".rstrip()


def _redis(settings: Settings) -> str:
    if not settings.redis_url:
        return "Not used. One process does everything."
    try:
        with connect_redis(settings.redis_url.get_secret_value()) as redis:
            redis.eval("return 1", 0)
            check_writable(redis)
            version = redis.info("server")["redis_version"]
    except AuthenticationError:
        raise InputError("Redis refuses the password in SCOPEWISE_REDIS_URL.") from None
    except ResponseError as error:
        raise InputError(f"Redis refuses a command that the service needs: {error}") from None
    except RedisError as error:
        raise InputError(f"{error} Start Redis, or correct SCOPEWISE_REDIS_URL.") from None
    if tuple(map(int, version.split(".")[:2])) < (6, 2):
        raise InputError(f"Redis {version} is too old for the queue. Install 6.2 or later.")
    return f"Redis {version} answers."


def _device(runtime: Runtime) -> str:
    installed = ", ".join(onnxruntime.get_available_providers())
    said = [f"{runtime.provider}. ONNX Runtime {onnxruntime.__version__} has {installed}."]
    if runtime.gpu is None:
        with suppress(InputError):
            said.append(f"The GPU, {find_gpu()}, is not used.")
    else:
        said.append(f"The GPU is {runtime.gpu}.")
    if runtime.tensorrt_version:
        cache = runtime.engine_cache
        kept = f"keeps its engines in {cache.folder}" if cache else "has no SCOPEWISE_CACHE"
        said.append(f"TensorRT {runtime.tensorrt_version} {kept}.")
    return " ".join(said)


def _bundle(bundle: Bundle, runtime: Runtime) -> str:
    check_servable(bundle)
    analyser = open_analyser(bundle.folder, runtime)
    detail = f"Version {bundle.manifest.version} is whole, and runs."
    if runtime.provider != CPU:
        difference = largest_difference(bundle, runtime, Runtime("cpu", precision="fp32"))
        if not difference <= TOLERANCE:
            raise InputError(
                f"On {runtime.provider} it differs from the CPU by {difference:.1%}. "
                "Empty SCOPEWISE_CACHE, set SCOPEWISE_PRECISION=fp32, or choose another device."
            )
        detail += f" It differs from the CPU by {difference:.2%}."
    if live := TASKS[bundle.manifest.task].live:
        frame_ms = 1000 * _frame_time_s(live.tracker(analyser, Options()))
        detail += f" A live frame takes {frame_ms:.0f} ms in the model."
    return detail


def _frame_time_s(tracker: Tracker) -> float:
    picture, times = np.zeros((480, 640, 3), np.uint8), []
    for second in range(5):
        started_at = time.perf_counter()
        tracker.assess(Frame(second, picture, Box(0, 0, 640, 480), None))
        times.append(time.perf_counter() - started_at)
    return float(np.median(times))
