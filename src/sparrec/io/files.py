"""The files that a folder or a pattern stands for."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from sparrec.errors import InputError

ENDINGS = tuple(
    ending + packed for ending in (".parquet", ".pq", ".csv", ".tsv", ".jsonl", ".ndjson") for packed in ("", ".gz")
)
_JSON_ENDINGS = (".json", ".gz")  # Segment's files have no other ending
_LAKES = {
    "_delta_log": ("a Delta Lake", "polars.read_delta(folder)"),
    "metadata/*.metadata.json": ("an Iceberg", "polars.scan_iceberg(table)"),
    ".hoodie": ("a Hudi", "them with sparrec.spark.read"),
}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    path: str
    label: str = ""  # its path within the folder; empty for a file that was named itself

    @property
    def is_json(self) -> bool:
        return Path(self.path.lower().removesuffix(".gz")).suffix not in (".parquet", ".pq", ".csv", ".tsv", ".txt")

    @property
    def partitions(self) -> dict[str, str | None]:
        """Spark and its like keep a column in the names of folders, as in `event=click/part-0.parquet`."""
        pairs = (folder.partition("=") for folder in Path(self.label).parts[:-1] if "=" in folder[1:])
        return {unquote(name): None if value == _NO_VALUE else unquote(value) for name, _, value in pairs}


def files_of(source: str | os.PathLike[str]) -> list[File]:
    """In the order of their paths, which is the order of their rows. A path that exists is never a pattern."""
    name = os.fspath(source)
    path = os.path.expanduser(name)  # noqa: PTH111 (unlike those of Path, these functions never raise)
    if os.path.isdir(path):  # noqa: PTH112
        root = Path(path)
        below = _below(root)
        found = [file for file in below if file.name.lower().endswith(ENDINGS)]
        # Beside other data, a .json file is a manifest or a schema.
        found = found or [file for file in below if file.name.lower().endswith(_JSON_ENDINGS)]
        if not found:
            raise InputError(
                f"{name} is a folder with no .parquet, .csv, .tsv, .jsonl or .json file. Name a file in it."
            )
    elif glob.escape(path) != path and not os.path.lexists(path) and ":/" not in name[2:]:
        root = next(folder for folder in Path(path).parents if glob.escape(str(folder)) == str(folder))
        matches = map(Path, glob.glob(path, recursive=True))  # noqa: PTH207
        found = [file for file in matches if file.is_file() and not _is_hidden(file.relative_to(root))]
        if not found:
            raise InputError(f"{name} does not exist, and no file fits it as a pattern. Check the path.")
    else:
        return [File(name)]
    _refuse_lakes(name, found)
    return [File(str(file), str(file.relative_to(root))) for file in sorted(set(found))]


def _refuse_lakes(name: str, files: list[Path]) -> None:
    """Such a table keeps the files that it has replaced or deleted, and only its own log says which count."""
    for folder in {above for own in {file.parent for file in files} for above in (own.resolve() / "_").parents}:
        for mark, (kind, remedy) in _LAKES.items():
            if glob.glob(mark, root_dir=folder):  # noqa: PTH207
                raise InputError(
                    f"{name} holds files of {kind} table, among which are rows that it has deleted or replaced. "
                    f"Export the table's current rows as Parquet, or in Python read {remedy}."
                )


def _below(root: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be opened: {error.strerror}.")

    found = []
    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = [name for name in folders if not _is_hidden(Path(name))]
        found += [Path(folder, name) for name in names if not _is_hidden(Path(name))]
    return found


def _is_hidden(path: Path) -> bool:
    """Such as `_SUCCESS`, `_temporary` and `.part-0.crc`, which writers leave beside the data."""
    return any(part.startswith((".", "_")) and "=" not in part and part != ".." for part in path.parts)
