"""Embeddings that were computed before, by encoder and content."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sparrec.errors import notify

_RECIPE = 1  # raise it when the same network would give other embeddings, as after a change in cropping or pooling


class VectorCache:
    """One SQLite file, which several runs may share. If it fails, work goes on without it."""

    def __init__(self, encoder: str, folder: str | os.PathLike[str] | None = None) -> None:
        self._encoder = f"{_RECIPE} {encoder}\0".encode()
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        self.path = Path(folder or home / "sparrec") / "vectors.sqlite"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._use(self.path)
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def key(self, content: bytes) -> bytes:
        return hashlib.sha256(self._encoder + content).digest()

    def get(self, key: bytes) -> np.ndarray | None:
        try:
            found = self._store.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()
        except sqlite3.Error as error:
            self._give_up(error)
            return None
        return np.frombuffer(found[0], "<f4") if found else None

    def put(self, keys: Iterable[bytes], vectors: np.ndarray) -> None:
        rows = [(key, vector.astype("<f4").tobytes()) for key, vector in zip(keys, vectors, strict=True)]
        try:
            with self._store:
                self._store.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            self._give_up(error)

    def close(self) -> None:
        self._store.close()

    def _use(self, place: Path | str) -> None:
        self._store = sqlite3.connect(place, timeout=30)
        self._store.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")

    def _give_up(self, error: Exception) -> None:
        notify(f"The cache {self.path} cannot be used ({error}), so vectors are not kept. Delete it, or make room.")
        self._use(":memory:")
