"""Sends requests generated from the OpenAPI document, and generated WebSocket messages."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from websockets.sync.client import connect

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster

_HANG_S = 30
_RESUME = object()
_CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"

_FRAMES = st.integers(0, 63).map(material.frame)
_TIMES = st.one_of(st.floats(0, 20), st.floats(), st.integers(), st.none(), st.text(max_size=3))
_MESSAGES = st.one_of(
    _FRAMES,
    _FRAMES.flatmap(lambda file: st.integers(0, len(file)).map(lambda cut: file[:cut])),
    st.binary(max_size=30),
    _TIMES.map(lambda time_s: json.dumps({"type": "frame", "time_s": time_s})),
    st.text(max_size=20) | st.sampled_from(["[" * 5000, "{}", "null", '{"type": "ready"}']),
    st.just(_RESUME),
)


def run(folder: Path, examples: int = 500) -> dict[str, Any]:
    with Cluster(folder, api_keys="drill", max_streams=64) as cluster:
        url = cluster.server().ready().url
        command = [
            *(str(Path(sys.executable).with_name("schemathesis")), "run", f"{url}/openapi.json"),
            *("--header", "Authorization: Bearer drill", "--checks", _CHECKS, "--seed", "0"),
            *("--max-examples", str(examples), "--request-timeout", str(_HANG_S)),
        ]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=folder, env=cluster.env, timeout=900
        )
        talks = _check_protocol(url, examples)
        entries = [json.loads(line) for line in cluster.logs().splitlines()]
    faults = {
        "schemathesis": done.returncode and (done.stdout + done.stderr)[-4000:],
        "errors logged": [entry for entry in entries if entry["level"] == "ERROR"][:3],
    }
    generated = re.search(r"(\d+) generated", done.stdout)
    return {
        "requests": int(generated[1]) if generated else 0,
        "talks": talks,
        "faults": {name: fault for name, fault in faults.items() if fault},
    }


def _check_protocol(url: str, examples: int) -> int:
    talks = 0

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.sampled_from(["", "&fps=1", "&fps=25", "&fps=1e-9", "&fps=1e300"]),
        st.lists(_MESSAGES, max_size=25),
    )
    def each_frame_gets_one_reply_in_order(rate: str, messages: list[Any]) -> None:
        nonlocal talks
        talks += 1
        _talk(
            f"{url.replace('http', 'ws')}/v1/streams?task=surgery&model=surgery-phantom{rate}",
            messages,
        )

    each_frame_gets_one_reply_in_order()
    return talks


def _talk(url: str, messages: list[Any], resuming: str = "", sent: int = 0) -> None:
    """Send without reading. At `_RESUME`, open another connection while this one is still busy."""
    key = {"Authorization": "Bearer drill"}
    with connect(url + resuming, additional_headers=key, proxy=None, max_queue=None) as socket:
        ready = json.loads(socket.recv(_HANG_S))
        assert ready["type"] == "ready", ready
        seq = ready["next_seq"]
        assert seq <= sent
        for position, message in enumerate(messages):
            if message is _RESUME:
                return _talk(url, messages[position + 1 :], f"&stream_id={ready['stream_id']}", seq)
            socket.send(message)
            seq += isinstance(message, bytes)
        socket.send('{"type": "end"}')
        numbers = []
        while (reply := json.loads(socket.recv(_HANG_S)))["type"] != "summary":
            numbers += [] if reply["seq"] is None else [reply["seq"]]
        assert numbers == list(range(ready["next_seq"], seq))
        assert reply["frames"] == seq
        return None
