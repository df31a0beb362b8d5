"""From a data set's name to its events and items on disk."""

import os
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from sparrec.datasets.download import fetch
from sparrec.datasets.files import File, matching
from sparrec.datasets.registry import Dataset, describe
from sparrec.datasets.source import gather
from sparrec.errors import InputError
from sparrec.progress import Advance, showing
from sparrec.spelling import option

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    events: Path
    items: Path
    event_count: int
    item_count: int
    notes: list[str]


def prepare(
    name: str,
    out: str | os.PathLike[str],
    source: str | os.PathLike[str] | None = None,
    *,
    mirror: str | None = None,
    progress: bool = True,
) -> Prepared:
    """Writes a data set as events.parquet and items.parquet. A failure raises `InputError` and changes nothing.

    Args:
        name: One of `DATASETS`.
        out: The folder to write to. It is made if need be.
        source: The publisher's archive, or the folder with its files. Without it, the set is downloaded.
        mirror: A web folder with the publisher's files, to download from instead. The same checksums apply.
        progress: Whether to show progress on standard error.
    """
    dataset = describe(name)
    origin = None if source is None else Path(source).expanduser()
    _check_origin(dataset, origin, mirror)

    from sparrec.datasets.output import making
    from sparrec.io.atomic import atomic_write

    folder = Path(out).expanduser()
    events, items = folder / "events.parquet", folder / "items.parquet"
    with (
        making(folder),
        atomic_write(items) as new_items,
        atomic_write(events) as new_events,
        # Not in the system's temporary folder, which is often too small for these sets.
        TemporaryDirectory(prefix=".sparrec-", dir=folder) as scratch,
        showing(dataset.name, progress) as advance,
    ):
        given = [] if origin is None else [File(origin.as_posix(), origin)]
        given = given or [fetch(download, mirror, Path(scratch), advance) for download in dataset.downloads]
        advance(0.0, "unpacking")
        files = gather(dataset, given, Path(scratch))
        counts = _convert(dataset, files, new_events, new_items, advance)
    return Prepared(dataset, events, items, *counts, _notes(dataset, files, counts[0]))


def _check_origin(dataset: Dataset, source: Path | None, mirror: str | None) -> None:
    if dataset.access == "private":
        raise InputError(
            f"{dataset.name}, the data of {' and '.join(dataset.papers)}, is private: there is nothing to get. "
            "`sparrec dataset` lists the public sets."
        )
    if source is None and not dataset.downloads:
        raise InputError(
            f"{dataset.name} cannot be downloaded for you. Fetch {dataset.get}. "
            f"Then give {option('source')} the archive, "
            f"or the folder with {', '.join(dataset.needed)}. Terms: {dataset.terms}."
        )
    if source is not None and mirror is not None:
        raise InputError(
            f"{option('source')} names files that you have, and {option('mirror')} a place to download them. "
            "Give only one."
        )
    if source is not None and not os.path.exists(source):  # noqa: PTH110 (unlike Path.exists, it never raises)
        raise InputError(f"{source} does not exist. Check the path.")
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise InputError(
            f"{option('mirror')} needs an http:// or https:// address, not {mirror!r}. "
            f"For a folder, use {option('source')}."
        )


def _convert(dataset: Dataset, files: list[File], events: Path, items: Path, advance: Advance) -> tuple[int, int]:
    """Each converter hands over its events block by block, and then returns the items."""
    import pyarrow.parquet as pq
    from polars.exceptions import InvalidOperationError

    from sparrec.datasets.output import EventsFile

    with closing(EventsFile(events)) as output:

        def write(block: "pl.DataFrame") -> None:
            output.write(block)
            advance(output.rows / dataset.events if dataset.events else 0.0, f"{output.rows:,} events")

        try:
            catalog = import_module(f"sparrec.datasets.{dataset.converter}").convert(files, write)
        except InvalidOperationError as error:  # a value of the right shape that cannot be, such as 30 February
            reason = str(error).partition("\n")[0][:200]
            raise InputError(f"The {dataset.name} files hold an impossible value ({reason}). Get them again.") from None
        output.flush()
    if not output.rows:
        raise InputError(f"{matching(files, dataset.needed[0])[0].place} has no events. Get it again.")
    catalog = catalog.unique("item_id", keep="first").sort("item_id")
    pq.write_table(catalog.to_arrow(), items, compression="zstd")  # Polars would hide a full disk's OSError
    return output.rows, len(catalog)


def _notes(dataset: Dataset, files: list[File], events: int) -> list[str]:
    notes = []
    if missing := [pattern for pattern in dataset.optional if not matching(files, pattern)]:
        notes.append(f"Not found, and done without: {', '.join(missing)}.")
    if dataset.events not in (None, events):  # the only sign of a plain file that is cut short between two lines
        notes.append(
            f"The whole set has {dataset.events:,} events, and these files have {events:,}. "
            "They may be a part of it, cut short, or of another release."
        )
    return notes
