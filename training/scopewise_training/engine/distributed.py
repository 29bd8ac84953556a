"""The processes of one training, their devices and their precision, through accelerate.

Gradients are averaged by hand, not by DistributedDataParallel: its hooks can't follow the meta
step's second-order gradient, nor losses that use other weights from one batch to the next.
"""

import os
from collections.abc import Iterable
from datetime import timedelta
from functools import cache

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from torch import Tensor, nn
from torch.backends import python_native

LONGEST_WAIT = timedelta(days=1)
"""A process waits this long for the others, which may be decoding or evaluating."""


@cache
def accelerator() -> Accelerator:
    """Return this process's one `Accelerator`."""
    if "TORCH_DISABLE_NATIVE_JIT" not in os.environ:
        # Triton would build a launcher for some CUDA products, with a C compiler and Python's
        # headers. Many machines lack them, and torch has kernels of its own for all of these.
        python_native.triton.enabled = False  # type: ignore[attr-defined]
    return Accelerator(
        # Without this, CPU processes would not join, and each would train alone.
        cpu=not torch.cuda.is_available(),
        mixed_precision="bf16" if _has_bf16() else "no",
        kwargs_handlers=[InitProcessGroupKwargs(timeout=LONGEST_WAIT)],
    )


def all_reduce_mean(values: Tensor) -> Tensor:
    mean: Tensor = accelerator().reduce(values, "mean")
    return mean


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    """Average gradients over processes. An unused weight gets zero, on one process as on many."""
    gradients = []
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
    if accelerator().num_processes > 1:
        means = all_reduce_mean(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, mean in zip(
            gradients, means.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(mean.view(gradient.shape))


def all_gather(values: Tensor) -> Tensor:
    """Stack each process's values along a new first axis."""
    stacked: Tensor = accelerator().gather(values[None].contiguous())
    return stacked


@torch.no_grad()
def require_same_weights(module: nn.Module) -> None:
    """Stop if the processes' copies of the module differ."""
    sums = all_gather(torch.stack([weight.double().sum() for weight in module.parameters()]))
    if not (sums == sums[0]).all():
        raise RuntimeError("The processes' weights have drifted apart.")


def _has_bf16() -> bool:
    """Say whether bf16 is native. Where it has to be emulated, it is slower than fp32."""
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)
