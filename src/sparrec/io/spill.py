"""A spill file: frames that wait on disk between the passes over a large log."""

from collections import defaultdict
from collections.abc import Hashable
from io import SEEK_END, BytesIO
from tempfile import TemporaryFile

import polars as pl

from sparrec.data.memmap import temporary_file_errors


class SpillFile:
    """Each frame has a label, which several may share. The file has no name, so even a crash leaves nothing behind."""

    def __init__(self) -> None:
        self._extents: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        with temporary_file_errors():
            self._file = TemporaryFile(prefix="sparrec-")  # noqa: SIM115 (closed by `close`)

    def close(self) -> None:
        with temporary_file_errors():  # closing tries once more to write what did not fit
            self._file.close()

    def put(self, label: Hashable, frame: pl.DataFrame) -> None:
        frame.write_ipc(content := BytesIO(), compression="lz4")
        with temporary_file_errors():
            self._extents[label].append((self._file.seek(0, SEEK_END), self._file.write(content.getbuffer())))
            self._file.flush()

    def get(self, label: Hashable) -> pl.DataFrame:
        """All frames with this label, one below the other."""
        frames = []
        for start, size in self._extents[label]:
            self._file.seek(start)
            frames.append(pl.read_ipc(BytesIO(self._file.read(size))))
        return pl.concat(frames)
