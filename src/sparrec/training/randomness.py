"""Random numbers that leave the caller's own alone. PyTorch has one stream for the process, so threads take turns."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

_TURN, _WAITING = threading.Lock(), threading.Lock()  # with the second, a thread that passes cannot jump the queue
_holder = threading.local()  # `found` is the stream as it was before the turn


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """On the CPU. `torch.manual_seed` would seed every GPU too."""
    with _turn(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def kept_randomness(device: torch.device) -> AbstractContextManager[None]:
    """Puts a GPU's stream back, after steps that `reseed` it."""
    if device.type == "cpu":
        return nullcontext()
    return torch.random.fork_rng([device.index or 0], device_type=device.type)


def reseed(seed: int, device: torch.device) -> None:
    """Before a training step. A thread that is waiting has its turn first."""
    if _WAITING.locked():
        with turn_passed():
            pass
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def turn_passed() -> Iterator[None]:
    """Lets other threads draw, and then goes on where this one was."""
    if not hasattr(_holder, "found"):
        yield
        return
    own = torch.get_rng_state()
    _give_turn()
    try:
        yield
    finally:
        _take_turn()
        torch.set_rng_state(own)


@contextmanager
def _turn() -> Iterator[None]:
    if hasattr(_holder, "found"):
        yield
        return
    _take_turn()
    try:
        yield
    finally:
        if hasattr(_holder, "found"):  # unless it was interrupted while it waited
            _give_turn()


def _take_turn() -> None:
    with _WAITING:
        _TURN.acquire()
    _holder.found = torch.get_rng_state()


def _give_turn() -> None:
    torch.set_rng_state(_holder.found)
    del _holder.found
    _TURN.release()


def _forget_other_threads() -> None:
    global _TURN, _WAITING
    _TURN, _WAITING = threading.Lock(), threading.Lock()
    if hasattr(_holder, "found"):
        _TURN.acquire()


if hasattr(os, "register_at_fork"):  # a forked process has only the thread that forked
    os.register_at_fork(after_in_child=_forget_other_threads)
