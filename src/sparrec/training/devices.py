"""Where to train, and in which precision."""

import os
from collections.abc import Callable
from functools import cache

import torch

from sparrec.errors import InputError, notify, unknown
from sparrec.nn.softmax_loss import softmax_loss
from sparrec.spelling import option
from sparrec.torch_defaults import learning

_PRESENT: dict[str, Callable[[], bool]] = {
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": lambda: True,
}


def choose_device(name: str) -> str:
    if name == "auto":
        return next(device for device, present in _PRESENT.items() if present() and _works(device))
    if name not in _PRESENT:
        raise unknown("device", name, ["auto", *_PRESENT])
    if not _PRESENT[name]():
        raise InputError(
            f"PyTorch {torch.__version__} finds no {name} device on this machine. "
            f"Use {option('device', 'cpu')}, or install a build of PyTorch and a driver with {name} support."
        )
    return name


@cache
def _works(device: str) -> bool:
    """PyTorch also reports a card that is too old for its build, or that lacks a kernel."""
    try:
        if device != "cpu":
            take_a_step(device)
    except Exception as error:  # drivers raise all sorts
        reason = str(error).strip().partition("\n")[0][:200]
        notify(f"A trial step failed on the {device} device, so the CPU is used ({reason}).")
        return False
    return True


@learning()
def take_a_step(device: str) -> None:
    if device == "cuda":  # each process of a job keeps to its own card
        rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
        device = f"cuda:{rank % max(1, torch.cuda.device_count())}"
    table, items = torch.eye(8, device=device, requires_grad=True), torch.arange(8, device=device)

    def loss() -> torch.Tensor:
        return softmax_loss(torch.nn.functional.embedding(items, table), table, items.roll(1), omitted=9 * items)

    (gradient,) = torch.autograd.grad(before := loss(), table)
    with torch.no_grad():
        table -= 0.1 * gradient
        if not loss() < before:
            raise ArithmeticError("it did not lower the loss")


def check_count(device: str, count: int) -> None:
    """Refuses more processes on this machine than it has devices for."""
    most = {"cuda": torch.cuda.device_count, "mps": lambda: 1, "cpu": lambda: max(2, os.cpu_count() or 1)}[device]()
    if not 1 <= count <= most:
        raise InputError(f"On this machine's {device}, {option('devices')} must be from 1 to {most}. It is {count}.")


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
