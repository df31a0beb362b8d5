"""Where to train, and in which precision."""

import os
from collections.abc import Callable

import torch

from sparrec.errors import InputError, unknown

_PRESENT: dict[str, Callable[[], bool]] = {
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": lambda: True,
}


def choose_device(name: str) -> str:
    if name == "auto":
        return next(device for device, present in _PRESENT.items() if present())
    if name not in _PRESENT:
        raise unknown("device", name, ["auto", *_PRESENT])
    if not _PRESENT[name]():
        raise InputError(
            f"PyTorch {torch.__version__} finds no {name} device on this machine. "
            f"Use --device cpu, or install a build of PyTorch and a driver with {name} support."
        )
    return name


def check_count(device: str, count: int) -> None:
    """Refuses more processes on this machine than it has devices for."""
    most = {"cuda": torch.cuda.device_count, "mps": lambda: 1, "cpu": lambda: max(2, os.cpu_count() or 1)}[device]()
    if not 1 <= count <= most:
        raise InputError(f"On this machine's {device}, --devices must be from 1 to {most}. It is {count}.")


def choose_precision(name: str, device: str) -> str:
    """bf16 where the hardware multiplies it natively. Emulated, it is slower than fp32."""
    if name in ("bf16", "fp32"):
        return name
    if name != "auto":
        raise unknown("precision", name, ["auto", "bf16", "fp32"])
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    processor = torch.cpu.get_capabilities()
    return "bf16" if device == "cpu" and (processor.get("avx512_bf16") or processor.get("amx_bf16")) else "fp32"
