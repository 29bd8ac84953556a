"""Runs real processes on loopback: servers, workers, Redis and S3."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

import httpx
from redis import Redis

SCOPEWISE = [sys.executable, "-m", "scopewise"]
MINIO = shutil.which("minio") or shutil.which(Path(sys.prefix, "minio/bin/minio"))
"""`make test` installs it under .venv where it can."""
_REDIS = ["redis-server", "--bind", "127.0.0.1", "--save", ""]
Seen = TypeVar("Seen")


def eventually(
    look: Callable[[], Seen | None], timeout_s: float = 60, every_s: float = 0.02
) -> Seen:
    """Return the first true value that `look` gives."""
    deadline = time.monotonic() + timeout_s
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise TimeoutError("It never happened.")
        time.sleep(every_s)
    return seen


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Process:
    """Runs a command that can be killed and restarted. It logs `sign` once it is ready."""

    def __init__(
        self, command: Sequence[str], env: dict[str, str], log: Path, sign: str, url: str
    ) -> None:
        self.log, self.url = log, url
        self._command, self._env, self._sign = command, env, sign
        log.touch()
        self.start()

    def start(self) -> None:
        self._starts = self.log.read_text().count(self._sign)
        with self.log.open("a") as log:
            self.running = subprocess.Popen(
                self._command, env=self._env, stdout=log, stderr=log, cwd=self.log.parent
            )

    def ready(self) -> Self:
        def look() -> bool:
            if self.running.poll() is not None:
                raise RuntimeError(f"{self.log.stem} has stopped: {self.log.read_text()[-2000:]}")
            return self.log.read_text().count(self._sign) > self._starts

        eventually(look, 120)
        return self

    def kill(self) -> None:
        self.running.kill()
        self.running.wait()

    def restart(self) -> Self:
        self.kill()
        self.start()
        return self


class Cluster:
    def __init__(self, folder: Path, **settings: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.data = folder, folder / "data"
        self.processes: list[Process] = []
        inherited = os.environ.items()
        self.env = {k: v for k, v in inherited if not k.startswith(("SCOPEWISE_", "AWS_"))}
        self.env |= {"TMPDIR": str(folder), "no_proxy": "127.0.0.1"}
        self.set(data=self.data, device="cpu", **settings)

    @classmethod
    @contextmanager
    def temporary(cls, parent: Path, **settings: object) -> Iterator[Self]:
        with (
            tempfile.TemporaryDirectory(dir=parent) as name,
            cls(Path(name), **settings) as cluster,
        ):
            yield cluster

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()

    def set(self, **settings: object) -> None:
        self.env |= {f"SCOPEWISE_{name.upper()}": str(value) for name, value in settings.items()}

    def redis(self) -> Process:
        """Start a Redis that saves nothing, and so always comes back empty."""
        port = str(free_port())
        self.set(redis_url=(url := f"redis://127.0.0.1:{port}"))
        return self._start("redis", [*_REDIS, "--port", port], "Ready to accept", url).ready()

    def sentinel(self) -> tuple[Process, Process, Process]:
        """Start a master, its replica, and a Sentinel that soon fails over. Return all three."""
        master, port = self.redis(), str(free_port())
        address = master.url.removeprefix("redis://").split(":")
        Redis.from_url(master.url).config_set("repl-diskless-sync-delay", 0)
        command = [*_REDIS, "--port", port, "--replicaof", *address, "--dbfilename", "replica.rdb"]
        url = f"redis://127.0.0.1:{port}"
        replica = self._start("redis", command, "Finished with success", url).ready()
        (settings := self.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {(port := str(free_port()))}\n"
            f"sentinel monitor scopewise {' '.join(address)} 1\n"
            "sentinel down-after-milliseconds scopewise 1000\n"
            "sentinel failover-timeout scopewise 3000\n"
        )
        self.set(redis_url=(url := f"redis+sentinel://127.0.0.1:{port}/scopewise"))
        command = ["redis-server", str(settings), "--sentinel"]
        return master, replica, self._start("sentinel", command, "+slave", url).ready()

    def redis_cluster(self) -> Process:
        """Start a Redis Cluster of one node, which has every slot."""
        port = free_port()
        self.set(redis_url=(url := f"redis+cluster://127.0.0.1:{port}"))
        command = [*_REDIS, "--port", str(port), "--cluster-enabled", "yes"]
        command += ["--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.1"]
        process = self._start("redis", command, "Ready to accept", url).ready()
        with Redis("127.0.0.1", port) as node:
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: "Cluster state changed: ok" in process.log.read_text())
        return process

    def minio(self) -> Process:
        """Start a MinIO that has no console, and calls nobody. It keeps its data over a restart."""
        if not MINIO:
            raise RuntimeError("MinIO is not installed. `make test` installs it.")
        url = f"http://{(address := f'127.0.0.1:{free_port()}')}"
        self.env |= (variables := s3_variables(url))
        self.env |= {
            "MINIO_ROOT_USER": variables["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": variables["AWS_SECRET_ACCESS_KEY"],
            **dict.fromkeys(("MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"), "off"),
        }
        (disk := self.folder / "minio").joinpath("clinic").mkdir(parents=True)
        command = [MINIO, "server", str(disk), "--address", address]
        command += ["--certs-dir", str(self.folder / "minio-certificates")]
        self.set(data="s3://clinic/scopewise")
        return self._start("minio", command, "API:", url).ready()

    def s3(self) -> Process:
        url = f"http://127.0.0.1:{(port := free_port())}"
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        process = self._start("s3", command, "Running on", url).ready()
        httpx.put(f"{url}/clinic", trust_env=False).raise_for_status()
        self.set(data="s3://clinic/scopewise")
        self.env |= s3_variables(url)
        return process

    def server(self, *arguments: str) -> Process:
        command = [*SCOPEWISE, "serve", "--port", str(port := free_port()), *arguments]
        return self._start("server", command, "Ready at", f"http://127.0.0.1:{port}")

    def worker(self) -> Process:
        return self._start("worker", [*SCOPEWISE, "worker"], "Ready to work", "")

    def logs(self) -> str:
        ours = (p for p in self.processes if p.log.name.startswith(("server", "worker")))
        return "".join(process.log.read_text() for process in ours)

    def _start(self, kind: str, command: Sequence[str], sign: str, url: str) -> Process:
        log = self.folder / f"{kind}-{len(self.processes)}.log"
        self.processes.append(Process(command, dict(self.env), log, sign, url))
        return self.processes[-1]


def s3_variables(url: str) -> dict[str, str]:
    """With all of these set, the AWS library looks nowhere else for credentials."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "drill",
        "AWS_SECRET_ACCESS_KEY": "drill-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
