"""What a model file holds. `io.archive` has the container."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sparrec.data import Queries
from sparrec.errors import InputError
from sparrec.inference.lists import top_items
from sparrec.io.archive import write_archive
from sparrec.io.stored_log import log_from_tree, log_to_tree
from sparrec.pipeline.reranker import Reranker
from sparrec.ranking.index import Index
from sparrec.scorer import HasEmbeddings, Scorer, TrainingData
from sparrec.torch_defaults import inferring
from sparrec.training import PhaseRecord, UpdateRecord

NUMBERS_PER_BYTE, FREE_NUMBERS = 1, 2**24  # a stored weight takes four bytes, so there is room to spare
_ALLOCATING = (torch.empty, torch.randn)  # what layers make their weights with


def write_model(scorer: Scorer[Any], path: str | os.PathLike[str]) -> None:
    log = scorer.log  # first, as an untrained model says so
    tree = scorer_to_tree(scorer) | {
        "record": [asdict(phase) for phase in scorer.record],
        "updates": [asdict(update) for update in scorer.updates],
        "log": log_to_tree(log),
        "repeat_share": log.repeat_share,
        "fitted_on": scorer.data.fitted_on,
        "reranker": scorer.reranker and scorer.reranker.to_tree(),
        "audiences_by_sales": scorer.audiences_by_sales,
        "indexes": [part.index and part.index.to_tree() for part in scorer.parts],
    }
    write_archive(path, "model", tree)


@inferring()
def restore_model(scorer: Scorer[Any], tree: dict[str, Any], file_bytes: int) -> None:
    """Fills a new scorer from a file's tree, and holds the sizes that it declares to what it contains."""
    with _WeightsWithin(file_bytes):
        scorer.record = [PhaseRecord(**phase) for phase in tree["record"]]
        scorer.updates = [UpdateRecord(**update) for update in tree.get("updates", ())]
        log = log_from_tree(tree["log"])
        vars(log)["repeat_share"] = float(tree["repeat_share"])  # which would take a sort of all events
        data = TrainingData(log, None, tree.get("fitted_on"))
        restore_scorer(scorer, tree, data)
        scorer.audiences_by_sales = bool(tree.get("audiences_by_sales"))
        for part, index in zip(scorer.parts, tree.get("indexes", ()), strict=False):
            part.index = None if index is None else Index.from_tree(index, cast(HasEmbeddings, part).item_embeddings())
        scorer.reranker = tree.get("reranker") and Reranker.from_tree(tree["reranker"], data)
    # Arrays that disagree with each other fail on any query, so one is asked before a user's can be.
    top_items(scorer, Queries.whole(data.log, np.argmax(data.state.lengths > 0, keepdims=True)), 1, seen="keep")


def scorer_to_tree(scorer: Scorer[Any]) -> dict[str, Any]:
    return {
        "model": scorer.name,
        "requested": scorer.requested.model_dump(),
        "settings": scorer.settings.model_dump(),
        "learned": scorer.learned(),
    }


def restore_scorer(scorer: Scorer[Any], tree: dict[str, Any], data: TrainingData) -> None:
    scorer.settings, scorer.data = scorer.requested.of(tree["settings"]), data
    scorer.restore(tree["learned"])


class _WeightsWithin(TorchFunctionMode):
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
