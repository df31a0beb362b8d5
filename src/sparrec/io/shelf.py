"""What reading a large log keeps between its pieces."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from io import SEEK_END, BytesIO
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import polars as pl

from sparrec.data.mapped import temporary_space


class Shelf:
    """Frames in one temporary file, each under a label that several may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)

    def put(self, label: Hashable, frame: pl.DataFrame) -> None:
        frame.write_ipc(content := BytesIO(), compression="lz4")
        with temporary_space():
            self._places[label].append((self._file.seek(0, SEEK_END), self._file.write(content.getbuffer())))
            self._file.flush()

    def get(self, label: Hashable) -> pl.DataFrame:
        """All frames with this label, one below the other."""
        frames = []
        for start, size in self._places[label]:
            self._file.seek(start)
            frames.append(pl.read_ipc(BytesIO(self._file.read(size))))
        return pl.concat(frames)


@contextmanager
def shelf() -> Iterator[Shelf]:
    """Its file has no name, so that nothing is left behind, even after a crash."""
    with temporary_space():
        file = TemporaryFile(prefix="sparrec-")  # noqa: SIM115
    try:
        yield Shelf(file)
    finally:
        with temporary_space():  # closing tries once more to write what did not fit
            file.close()


class Numbering:
    """Numbers ids by their first appearance, as `encode` does for a whole column."""

    def __init__(self) -> None:
        self._type = pl.Categorical(pl.Categories.random())
        self._met = pl.Series(dtype=self._type)  # Polars keeps its table of ids for as long as this lives
        self._numbers = np.zeros(0, dtype=np.int32)  # by Polars' own, which follow no order

    def __len__(self) -> int:
        return len(self._met)

    @property
    def keys(self) -> pl.Series:
        return self._met.cast(pl.String).rechunk()

    def number(self, keys: pl.Series) -> np.ndarray:
        coded = keys.cast(self._type)
        own = coded.to_physical().to_numpy()
        if (needed := int(own.max(initial=0)) + 1) > len(self._numbers):
            self._numbers = np.pad(self._numbers, (0, 2 * needed - len(self._numbers)), constant_values=-1)
        new = coded.filter(self._numbers[own] < 0).unique(maintain_order=True)
        self._numbers[new.to_physical().to_numpy()] = len(self) + np.arange(len(new))
        self._met = pl.concat([self._met, new.alias("")])
        return self._numbers[own]
