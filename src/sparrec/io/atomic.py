"""Atomic writes: a file appears whole or not at all. What a killed writer leaves behind, the next one clears away."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError

from sparrec.errors import InputError

PREFIX, LOCK = ".sparrec-writing-", "lock"
STARTING_SECONDS = 60  # a younger folder with nothing written in it may be about to be locked


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuses a place that cannot take a file, before any long work is done for it."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: you may not write in {path.parent}. Choose another folder.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to. It replaces `path` in one step, and only if all went well."""
    check_writable(path)
    target = Path(path).resolve()
    try:
        with _temporary_folder(target.parent) as folder:
            temporary = folder / f"new{target.suffix}"
            temporary.touch()
            mode = (target if target.exists() else temporary).stat().st_mode
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            temporary.chmod(mode)
            temporary.replace(target)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot write {path}: {error}. Any earlier file is unchanged.") from error


@contextmanager
def _temporary_folder(parent: Path) -> Iterator[Path]:
    """A whole folder, as safetensors makes a temporary file of its own beside the one that it is given."""
    from filelock import FileLock  # slow to import, and reading needs none of it

    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # its writer is alive, or it is another user's
            written = any(path.name != LOCK for path in folder.iterdir())
            if not folder.is_symlink() and (written or time.time() - folder.stat().st_mtime > STARTING_SECONDS):
                with FileLock(folder / LOCK, timeout=0):  # the system frees a lock however its holder ends
                    pass
                shutil.rmtree(folder)
    with TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as name, FileLock(Path(name, LOCK)):
        yield Path(name)
