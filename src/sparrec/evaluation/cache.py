"""A folder of finished runs, from which a long comparison resumes."""

import hashlib
import json
import os
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from sparrec.data import EventLog
from sparrec.data.splits import NewItems
from sparrec.errors import InputError
from sparrec.evaluation.evaluator import Evaluator
from sparrec.evaluation.results import RunResult
from sparrec.io.archive import read_archive, write_archive
from sparrec.io.atomic import check_writable
from sparrec.io.stored_log import log_to_tree
from sparrec.recommender import Recommender
from sparrec.training import PhaseRecord


class Cache:
    """A run is used again only for the same events, test cases, settings, seed, fit options and release."""

    def __init__(
        self, folder: str | os.PathLike[str], evaluator: Evaluator | NewItems, options: dict[str, Any]
    ) -> None:
        self.folder = Path(folder)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot keep a cache in {folder}: {error.strerror}. Choose another folder.") from error
        check_writable(self.folder / "run")
        events, test_cases = _inputs(evaluator)
        # Where a file lay and how it was spelled make no difference to a run.
        logs = [log_to_tree(log) | {"report": None, "options": None} for log in events]
        self._shared = _digest([version("sparrec"), logs, test_cases, options])

    def get(self, model: Recommender[Any], seed: int) -> RunResult | None:
        try:
            tree = read_archive(self._path(model, seed), "run")
        except InputError:  # missing or damaged: either way it is run anew
            return None
        tree["record"] = [PhaseRecord(**phase) for phase in tree["record"]]
        return RunResult(**tree)

    def put(self, model: Recommender[Any], seed: int, run: RunResult) -> None:
        write_archive(self._path(model, seed), "run", asdict(run))

    def _path(self, model: Recommender[Any], seed: int) -> Path:
        key = _digest([self._shared, type(model).__qualname__, model.requested.model_dump()])
        return self.folder / f"{model.name}-{key}-{seed}.run"


def _inputs(evaluator: Evaluator | NewItems) -> tuple[list[EventLog], list[object]]:
    if isinstance(evaluator, NewItems):
        return [evaluator.log], [evaluator.items]
    queries, validation = evaluator.cases.queries, [evaluator.validation.answers] if evaluator.validation else []
    cases, protocol = [queries.users, queries.ends, evaluator.cases.answers], [evaluator.seen, evaluator.negatives]
    return [evaluator.split.train, queries.log], [*cases, max(evaluator.ks), *protocol, *validation]


def _digest(tree: object) -> str:
    def of_array(array: np.ndarray) -> list[object]:
        return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(tree, default=of_array, sort_keys=True).encode()).hexdigest()[:20]
