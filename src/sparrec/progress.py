"""Progress on standard error: a bar on a terminal, and a line now and then anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LINE_SECONDS = 10.0

Advance = Callable[[float, str], None]  # the share that is done, and a few words on where things stand

_watcher: ContextVar[Callable[[], None]] = ContextVar("watcher", default=lambda: None)


@contextmanager
def watching(watcher: Callable[[], None]) -> Iterator[None]:
    """Calls `watcher` at each step of long work, whether shown or not. It may raise an error to end the work."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def showing(title: str, enabled: bool = True) -> Iterator[Advance]:
    with _display(title, enabled) as display:

        def advance(done: float, status: str) -> None:
            _watcher.get()()
            display(done, status)

        yield advance


@contextmanager
def _display(title: str, enabled: bool) -> Iterator[Advance]:
    if not enabled:
        yield lambda done, status: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}", markup=False),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(title, total=1.0, status="")
            yield lambda done, status: bar.update(task, completed=min(done, 0.999), status=status)
    else:
        shown = time.monotonic()

        def advance(done: float, status: str) -> None:
            nonlocal shown
            if time.monotonic() - shown >= LINE_SECONDS:
                shown = time.monotonic()
                print(f"{title}: {status}", file=sys.stderr, flush=True)

        yield advance
