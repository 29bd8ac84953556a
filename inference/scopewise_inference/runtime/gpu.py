"""Finds the GPU and loads NVIDIA's libraries, or says why they can't be used.

ONNX Runtime lists the providers that it was built with, whether or not they can start.
"""

import ctypes
import importlib
import importlib.util
import io
import re
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from importlib import metadata

import onnxruntime

from scopewise_schemas.errors import InputError

_IS_WINDOWS = sys.platform == "win32"
DRIVER = "nvcuda.dll" if _IS_WINDOWS else "libcuda.so.1"
CUDNN = "cudnn64_9.dll" if _IS_WINDOWS else "libcudnn.so.9"
NVINFER = "nvinfer_10.dll" if _IS_WINDOWS else "libnvinfer.so.10"

_CUDA_MAJOR = 13
_OLDEST_CAPABILITY = (7, 5)
"""CUDA 13 has no code for GPUs before Turing."""
_CAPABILITY_ATTRIBUTES = (75, 76)
"""These are CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR."""
_WHEELS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino")
_OR_THE_CPU = "SCOPEWISE_DEVICE=cpu runs without a GPU."


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    newest_cuda: tuple[int, int]
    """The driver runs programs of this CUDA version and of earlier ones."""

    def __str__(self) -> str:
        return f"{self.name}, of compute capability {_dotted(self.capability)}"


def find_gpu() -> Gpu:
    """Ask the driver for the first visible GPU, which is the one that ONNX Runtime uses."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        raise InputError(
            "There is no NVIDIA driver. Install r580 or later, and start a container with "
            f"`--gpus all`. {_OR_THE_CPU}"
        ) from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            error = ctypes.c_char_p()
            driver.cuGetErrorName(status, ctypes.byref(error))
            raise InputError(
                f"The NVIDIA driver has no GPU to give: {(error.value or b'').decode() or status}. "
                f"Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. {_OR_THE_CPU}"
            )

    def number(function: str, *arguments: int) -> int:
        call(function, ctypes.byref(found := ctypes.c_int()), *arguments)
        return found.value

    call("cuInit", 0)
    device, version = number("cuDeviceGet", 0), number("cuDriverGetVersion")
    call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), device)
    major, minor = (number("cuDeviceGetAttribute", one, device) for one in _CAPABILITY_ATTRIBUTES)
    return Gpu(name.value.decode(), (major, minor), (version // 1000, version % 1000 // 10))


def start_cuda() -> Gpu:
    """Check the GPU, and load the libraries, which their wheels put where no loader looks."""
    gpu = find_gpu()
    needed = int((onnxruntime.cuda_version or str(_CUDA_MAJOR)).partition(".")[0])
    if needed >= _CUDA_MAJOR and gpu.capability < _OLDEST_CAPABILITY:
        oldest = _dotted(_OLDEST_CAPABILITY)
        raise InputError(f"The GPU is {gpu}, and CUDA {needed} needs {oldest}. {_OR_THE_CPU}")
    if gpu.newest_cuda[0] < needed:
        raise InputError(
            f"The NVIDIA driver runs CUDA up to {_dotted(gpu.newest_cuda)}, and ONNX Runtime "
            f"needs {needed}. Install r580 or later. {_OR_THE_CPU}"
        )
    if missing := load_cuda_libraries():
        raise InputError(
            f"These libraries can't be loaded: {', '.join(missing)}. "
            "Install scopewise with its gpu extra, which brings them."
        )
    return gpu


def load_cuda_libraries() -> list[str]:
    """Load what the CUDA provider needs besides the driver, and name what is missing."""
    # The runtime reports its failures only by printing them, where a command prints its JSON.
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    missing = re.findall(r"^Failed to load (?:.*[/\\])?([\w.]+): ", printed.getvalue(), re.M)
    try:
        ctypes.CDLL(CUDNN)  # The runtime passes over this one, and fails at the first convolution.
    except OSError:
        missing.append(CUDNN)
    return list(dict.fromkeys(missing))


def load_tensorrt() -> str | None:
    """Load TensorRT from its wheel or from the system, and return its version if it is there."""
    with suppress(OSError):
        if importlib.util.find_spec("tensorrt_libs"):
            importlib.import_module("tensorrt_libs")
        version = ctypes.CDLL(NVINFER).getInferLibVersion()
        return _dotted((version // 10_000, version // 100 % 100, version % 100))
    return None


def wheel_conflict() -> str | None:
    """Say how to mend an environment in which wheels of ONNX Runtime overwrite each other."""
    installed = [name for name in _WHEELS if any(metadata.distributions(name=name))]
    if len(installed) < 2:
        return None
    return (
        f"{' and '.join(installed)} are installed together, and overwrite each other's files. "
        f"Run `pip uninstall -y {' '.join(installed)}`, and install scopewise again with either "
        "the cpu or the gpu extra."
    )


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
