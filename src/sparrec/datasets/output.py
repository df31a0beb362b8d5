"""The output folder, and a Parquet file that is written block by block."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from sparrec.errors import InputError
from sparrec.spelling import option

ROW_GROUP = 1 << 20


@contextmanager
def making(folder: Path) -> Iterator[None]:
    """Makes the folder, and takes back all that it made if anything then fails."""
    new: list[Path] = []
    try:
        try:
            new = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make the folder {folder}: {error.strerror}. Give {option('out')} another name."
            ) from None
        yield
    except BaseException:
        for path in new:
            with suppress(OSError):
                path.rmdir()
        raise


class EventsFile:
    """Gathers small blocks, such as Netflix's one for each film, into row groups of a useful size."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = 0
        self._written = 0
        self._waiting: list[pl.DataFrame] = []
        self._writer: pq.ParquetWriter | None = None

    def write(self, block: pl.DataFrame) -> None:
        self._waiting.append(block)
        self.rows += len(block)
        if self.rows - self._written >= ROW_GROUP:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            table = pl.concat(self._waiting, rechunk=True).to_arrow()
            self._writer = self._writer or pq.ParquetWriter(self.path, table.schema, compression="zstd")
            self._writer.write_table(table)
            self._waiting, self._written = [], self.rows

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
