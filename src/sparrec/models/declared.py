"""Holds the sizes that a model file declares to what it contains."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sparrec.data import Queries
from sparrec.errors import InputError
from sparrec.models.answering import Answering

NUMBERS_PER_BYTE, FREE_NUMBERS = 1, 2**24  # a stored weight takes four bytes, so there is room to spare
_ALLOCATING = (torch.empty, torch.randn)  # what layers make their weights with


class WeightsWithin(TorchFunctionMode):
    """In this thread, refuses to build more weights than a file of this size can fill.

    Settings that are each within their range still multiply to a network of many gigabytes.
    """

    def __init__(self, file_bytes: int) -> None:
        super().__init__()
        self.left = FREE_NUMBERS + NUMBERS_PER_BYTE * file_bytes

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _ALLOCATING and args:
            self.left -= math.prod(args[0] if isinstance(args[0], Sequence) else args)
            if self.left < 0:
                raise InputError("its settings declare more weights than it holds")
        return func(*args, **(kwargs or {}))


def check_answers(model: Answering) -> None:
    """Arrays that disagree with each other fail on any question, so one is asked before a user's can be."""
    model.answer(Queries.whole(model.log, np.argmax(model.knowledge.state.lengths > 0, keepdims=True)), 1, seen="keep")
