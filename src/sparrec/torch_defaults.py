"""PyTorch as it starts out, whatever the caller has switched for their own work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_COUNTING = threading.Lock()
_found: list[torch.dtype] = []  # by each call under way, as the default type is the whole process's


@contextmanager
def _in_float32() -> Iterator[None]:
    if not _found and torch.get_default_dtype() == torch.float32:
        yield
        return
    with _COUNTING:
        _found.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        with _COUNTING:
            torch.set_default_dtype(_found.pop())


@contextmanager
def learning() -> Iterator[None]:
    with _in_float32(), torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def inferring() -> Iterator[None]:
    with _in_float32(), torch.no_grad():
        yield
