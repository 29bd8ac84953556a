"""Times a graph on one thread. As a script it runs in OpenVINO's environment, without scopewise."""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import onnxruntime

RUNS = 9


def cpu_ms(work: Callable[[], object]) -> float:
    work()
    times_ms = []
    for _ in range(RUNS):
        started_at = time.process_time()
        work()
        times_ms.append(1000 * (time.process_time() - started_at))
    return median(times_ms)


def main(graph: str, pictures: str, tokens: str, precision: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # OpenVINO does best on a graph that ONNX Runtime has left as it is.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    config = {"CPU": {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": "1"}}
    openvino = "OpenVINOExecutionProvider"
    provider = openvino, {"device_type": "CPU", "load_config": json.dumps(config)}
    session = onnxruntime.InferenceSession(graph, options, [provider], enable_fallback=False)
    if session.get_providers()[0] != openvino:
        raise SystemExit("OpenVINO's provider did not start.")
    inputs = {"pictures": np.load(pictures)}
    np.save(tokens, session.run(None, inputs)[0])
    print(cpu_ms(lambda: session.run(None, inputs)))


if __name__ == "__main__":
    main(*sys.argv[1:])
