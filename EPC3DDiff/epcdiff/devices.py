"""Where to compute, and in which precision."""

import warnings
from contextlib import AbstractContextManager, nullcontext

import torch

from epcdiff.errors import EpcdiffWarning, InputError

CPU = torch.device("cpu")


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA if there is one. A GPU that is there but cannot run a kernel gives way to the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name not in ("cpu", "cuda", "mps") and not (kind == "cuda" and index.isdecimal()):
        raise InputError(f"The device is {name!r}; use auto, cpu, cuda, cuda:N or mps.")
    if kind == "cpu":
        return CPU
    if not (int(index or 0) < torch.cuda.device_count() if kind == "cuda" else torch.backends.mps.is_available()):
        raise InputError(f"torch finds no device {name} on this computer; use auto or cpu.")
    device = torch.device(name)
    try:
        _run_a_kernel(device)
    except RuntimeError as error:
        warn_of_gpu_failure(error)
        return CPU
    return device


def warn_of_gpu_failure(error: RuntimeError) -> None:
    cause = str(error).partition("\n")[0]
    warnings.warn(f"The GPU failed ({cause}), so the CPU is used.", EpcdiffWarning, stacklevel=3)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without hardware for it, bfloat16 is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Older torch cannot tell, and stays in float32.
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def mixed_precision(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, torch.bfloat16) if has_fast_bfloat16(device) else nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager:
    """Suspends `mixed_precision`."""
    return torch.autocast(device.type, enabled=False) if device.type in ("cpu", "cuda") else nullcontext()


def _run_a_kernel(device: torch.device) -> None:
    ones = torch.ones(1, 1, 3, 3, 3, device=device)
    torch.nn.functional.conv3d(ones, ones).item()
