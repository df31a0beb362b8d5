"""A file that the server takes up again whenever it is replaced."""

import time
from pathlib import Path

Stamp = tuple[int, ...] | None


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None  # why its newest version was refused
        self._tried = self._noticed = self._stamp()

    def is_due(self, at_once: bool) -> bool:
        """Whether it has changed, and has then stayed as it is since the last call. Each version is due once."""
        stamp, before = self._stamp(), self._noticed
        self._noticed = stamp
        if due := stamp != self._tried and (at_once or stamp == before):
            self._tried = stamp
        return due

    @property
    def modified(self) -> float:
        """When the version that was last due was written, in Unix seconds."""
        return self._tried[2] / 1e9 if self._tried else time.time()

    def _stamp(self) -> Stamp:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
