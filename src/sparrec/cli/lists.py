"""What the commands that give lists share: reading their options, and the table on a terminal."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sparrec.cli.options import refuse_overwriting
from sparrec.cli.output import show, table, tell
from sparrec.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from sparrec.data import Catalog

ROWS_ON_TERMINAL = 200


def check_out(out: Path | None, as_json: bool, *inputs: Path | None, is_page: bool = False) -> None:
    from sparrec.io.atomic import check_writable
    from sparrec.io.write import check_table_path

    if out is not None:
        refuse_overwriting(out, *inputs)
        (check_writable if is_page else check_table_path)(out)
        if as_json:
            raise InputError("Choose either --json or --out. For JSON Lines in a file, name it .jsonl.")


def named_ids(given: list[str] | None, file: Path | None, role: str, encoding: str | None = None) -> list[str] | None:
    from sparrec.io.id_files import read_ids

    return (given or []) + (read_ids(file, role, encoding) if file else []) or None


def with_titles(frame: "pl.DataFrame", catalog: "Catalog") -> "pl.DataFrame":
    """Puts each item's title, where the catalogue has titles, after its id."""
    import polars as pl

    from sparrec.io.ids import keys_of

    if (titles := catalog.titles) is None or "title" in frame.columns:
        return frame
    rows = catalog.ids.find(keys_of(frame["item_id"]))
    column = pl.Series("title", [titles[row] if row >= 0 else None for row in rows], dtype=pl.String)
    return frame.clone().insert_column(frame.get_column_index("item_id") + 1, column)


def show_lists(title: str, lists: "pl.DataFrame", catalog: "Catalog | None" = None, total: int = 0) -> None:
    """`total` is the number of rows, where `lists` has only the first."""
    shown, total = lists.head(ROWS_ON_TERMINAL), max(total, len(lists))
    shown = shown if catalog is None else with_titles(shown, catalog)
    headers = [name for name in shown.columns if name != "fallback" or shown["fallback"].any()]
    show(table(title, headers, ([*map(_cell, headers, row)] for row in shown.select(headers).iter_rows())))
    if len(shown) < total:
        tell(f"These are the first {len(shown):,} of {total:,} rows. For all of them, add --out FILE or a pipe.")


def _cell(header: str, value: object) -> object:
    match value:
        case bool() if header == "fallback":
            return "yes" * value
        case float() if header == "score":
            return f"{value:.4g}"
        case float() if header == "interval_days":
            return f"{value:.1f}"
        case datetime():
            return value.date()
        case list():
            return "|".join(map(str, value))
    return value
