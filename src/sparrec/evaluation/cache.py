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
from sparrec.data.new_items import NewItems
from sparrec.errors import InputError
from sparrec.evaluation.comparison import Attempt
from sparrec.evaluation.exam import Exam
from sparrec.io.archive import read_archive, write_archive
from sparrec.io.atomic import check_writable
from sparrec.io.stored_log import log_to_tree
from sparrec.models.base import Recommender
from sparrec.training.run import PhaseRecord


class Cache:
    """A run is used again only for the same events, questions, settings, seed, fit options and release."""

    def __init__(self, folder: str | os.PathLike[str], exam: Exam | NewItems, fit_options: dict[str, Any]) -> None:
        self.folder = Path(folder)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot keep a cache in {folder}: {error.strerror}. Choose another folder.") from error
        check_writable(self.folder / "run")
        events, questions = _asked(exam)
        # Where a file lay and how it was spelled make no difference to a run.
        logs = [log_to_tree(log) | {"report": None, "options": None} for log in events]
        self._shared = _digest([version("sparrec"), logs, questions, fit_options])

    def get(self, model: Recommender[Any], seed: int) -> Attempt | None:
        try:
            tree = read_archive(self._path(model, seed), "run")
        except InputError:  # missing or damaged: either way it is run anew
            return None
        tree["record"] = [PhaseRecord(**phase) for phase in tree["record"]]
        return Attempt(**tree)

    def put(self, model: Recommender[Any], seed: int, attempt: Attempt) -> None:
        write_archive(self._path(model, seed), "run", asdict(attempt))

    def _path(self, model: Recommender[Any], seed: int) -> Path:
        key = _digest([self._shared, type(model).__qualname__, model.requested.model_dump()])
        return self.folder / f"{model.name}-{key}-{seed}.run"


def _asked(exam: Exam | NewItems) -> tuple[list[EventLog], list[object]]:
    if isinstance(exam, NewItems):
        return [exam.log], [exam.items]
    cases = exam.cases
    questions = [cases.queries.users, cases.queries.ends, cases.answers, max(exam.ks), exam.seen, exam.negatives]
    return [exam.split.train, cases.queries.log], questions + ([exam.validation.answers] if exam.validation else [])


def _digest(tree: object) -> str:
    def of_array(array: np.ndarray) -> list[object]:
        return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(tree, default=of_array, sort_keys=True).encode()).hexdigest()[:20]
