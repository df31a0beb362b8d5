"""A command that runs in several processes, of which only rank 0 prints."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from typing import Any

from sparrec.cli.output import tell
from sparrec.spelling import on_command_line


def in_processes(command: Callable[..., None], arguments: dict[str, Any], count: int) -> None:
    """Runs a command that `reads_events` in `count` new processes, on the arguments that its body was given."""
    from sparrec.training.launch import launch

    launch(partial(_run, command, arguments), count)


def _run(command: Any, arguments: dict[str, Any]) -> None:
    warnings.showwarning = lambda message, *_, **__: tell(str(message))
    with on_command_line():
        command.__wrapped__(**arguments)


@contextmanager
def rank_zero_output() -> Iterator[None]:
    """An error leaves this block, and is therefore still reported by whichever process met it."""
    from sparrec.training.process_group import launched

    if launched().rank == 0:
        yield
        return
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield
