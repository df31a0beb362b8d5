"""A folder for a file that is being written. What a killed writer leaves behind, the next one clears away."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

PREFIX, LOCK = ".sparrec-writing-", "lock"
STARTING_SECONDS = 60  # a younger folder with nothing written in it may be about to be locked


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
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
