"""Results go to standard output, and everything else to standard error. Users' text is only ever shown as text."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl
    from rich.console import RenderableType
    from rich.table import Table

    from sparrec.data import EventLog

# Control characters, which can steer a terminal, and the marks that turn text around.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[-+]?[\d,.]*(e[-+]\d+)?%?")


def harmless(text: object) -> str:
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], str(text))


def tell(message: str) -> None:
    print("\n".join(map(harmless, message.split("\n"))), file=sys.stderr, flush=True)


def tell_reading(log: "EventLog") -> None:
    report = log.report
    tell(f"Read {len(log):,} events of {len(log.users):,} users from {report.source}.")
    tell("Columns: " + ", ".join(f"{role}={header}" for role, header in report.columns.items()) + ".")
    if report.unused:
        tell(f"Columns left unused: {', '.join(report.unused)}.")
    if "users.user_id" in report.columns and log.user_table:
        tell(f"Attributes of {len(log.user_table):,} users: {', '.join(log.user_table.attributes)}.")
    if log.context is not None:
        tell(f"Context: {', '.join(column.name for column in log.context_columns)}.")
    for reason, rows in report.left_out.items():
        tell(f"Rows left out for {reason}: {rows:,}.")
    for note in report.notes:
        tell(note)


def on_terminal() -> bool:
    return sys.stdout.isatty()


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """Columns of numbers stand to the right. Without headers there is no header line."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    cells = [["" if cell is None else harmless(cell) for cell in row] for row in rows]
    drawn = Table(
        title=Text(harmless(title), style="bold"),
        title_justify="left",
        min_width=len(title),
        box=box.SIMPLE_HEAD,
        show_header=bool(headers),
        show_edge=False,
        header_style="",
    )
    for at, header in enumerate(headers or [""] * max(map(len, cells), default=0)):
        numbers = all(_NUMBER.fullmatch(row[at]) for row in cells)
        drawn.add_column(Text(harmless(header)), justify="right" if numbers else "left", overflow="fold")
    for row in cells:
        drawn.add_row(*map(Text, row))
    return drawn


def show(*parts: "RenderableType") -> None:
    """Prints tables and paragraphs, with a blank line before each."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    with console.capture() as captured:  # so that a closed pipe fails here, and not inside Rich
        for part in parts:
            console.print()
            console.print("\n".join(map(harmless, part.split("\n"))) if isinstance(part, str) else part)
    sys.stdout.write(captured.get())


def deliver(frame: "pl.DataFrame", out: Path | None, as_json: bool, draw: Callable[[], None]) -> None:
    """To a file, as JSON, drawn on a terminal, or as CSV in a pipe."""
    deliver_batches([frame], out, as_json, draw)


def deliver_batches(
    frames: Iterable["pl.DataFrame"], out: Path | None, as_json: bool, draw: Callable[[], None]
) -> None:
    """Likewise for one table in several frames, each of which is written before the next is made."""
    from sparrec.io.write import csv_text, write_batches

    if out is not None:
        tell(f"Wrote {write_batches(frames, out):,} rows to {out}.")
    elif as_json:
        opened = False
        for frame in filter(len, frames):
            sys.stdout.write(("," if opened else "[") + frame.write_json()[1:-1])
            opened = True
        print("]" if opened else "[]")
    elif on_terminal():
        draw()
    else:
        for number, frame in enumerate(frames):
            sys.stdout.write(csv_text(frame, header=not number))


def print_csv(frame: "pl.DataFrame") -> None:
    from sparrec.io.write import csv_text

    sys.stdout.write(csv_text(frame))
