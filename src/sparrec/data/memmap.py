"""Memory-mapped arrays. The system keeps in memory what there is room for."""

import math
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile, gettempdir

import numpy as np

from sparrec.data.ragged import blocks
from sparrec.errors import InputError

MAPPED_FROM = 2_000_000  # entries


class MemmapWriter:
    """An array that is written in parts. Its file has no name, so it goes with the array, even after a crash."""

    def __init__(self, dtype: np.dtype, row_shape: tuple[int, ...] = ()) -> None:
        self.dtype, self.row_shape = dtype, row_shape
        with temporary_file_errors():
            self._file = TemporaryFile(prefix="sparrec-", buffering=0)  # noqa: SIM115 (closed by `array`)

    def add(self, part: np.ndarray) -> None:
        rest = np.ascontiguousarray(part, self.dtype).ravel().view(np.uint8)
        with temporary_file_errors():
            while len(rest):
                rest = rest[self._file.write(rest.data) :]

    def array(self) -> np.ndarray:
        with self._file as file:
            shape = (file.tell() // (self.dtype.itemsize * math.prod(self.row_shape)), *self.row_shape)
            return (
                np.asarray(np.memmap(file, self.dtype, "r+", shape=shape)) if shape[0] else np.zeros(shape, self.dtype)
            )

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


def selected(array: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`array[keep]`, on disk if it is long."""
    if len(array) < MAPPED_FROM or np.count_nonzero(keep) < MAPPED_FROM:
        return array[keep]
    writer = MemmapWriter(array.dtype, array.shape[1:])
    for block in blocks(len(array)):
        writer.add(array[block][keep[block]])
    _release(array)
    return writer.array()


def _release(array: np.ndarray) -> None:
    """Hands a mapped array's pages back to the system, as work goes on with its copy. The file keeps their content."""
    is_ours = isinstance(array.base, np.memmap) and array.base.mode == "r+"
    if is_ours and isinstance(pages := getattr(array.base, "base", None), mmap.mmap) and sys.platform != "win32":
        pages.madvise(mmap.MADV_DONTNEED)


@contextmanager
def temporary_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"A large log needs temporary files, and {gettempdir()} cannot take them: {error.strerror or error}. "
            "Set the environment variable TMPDIR to a folder with about 100 bytes of room for each event."
        ) from error
