"""`sparrec dataset`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sparrec.cli.options import AsJson
from sparrec.cli.output import on_terminal, print_csv, show, table, tell
from sparrec.errors import InputError
from sparrec.spelling import quoted

if TYPE_CHECKING:
    from sparrec.datasets import Dataset


def dataset(
    name: Annotated[str, Argument(metavar="NAME", help="A data set, or `list` for all of them.")] = "list",
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where to write events.parquet and items.parquet.")
    ] = None,
    source: Annotated[
        Path | None, Option(metavar="FILE_OR_FOLDER", help="The publisher's archive, or the folder with its files.")
    ] = None,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="A web folder to download the publisher's files from instead.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the papers' data sets, or get one ready to train on."""
    from sparrec.datasets import DATASETS, describe, prepare

    if out is None and source is None and mirror is None:
        _list(list(DATASETS.values()) if name == "list" else [describe(name)], as_json)
        return
    if name == "list" or out is None:
        raise InputError("Name a data set and a folder for it, as in: sparrec dataset ml-100k --out ml-100k")
    made = prepare(name, out, source, mirror=mirror)
    for note in made.notes:
        tell(note)
    tell(f"Wrote {made.event_count:,} events to {made.events} and {made.item_count:,} items to {made.items}.")
    tell(f"Publisher: {made.dataset.publisher}. Terms: {made.dataset.terms}.")
    tell(f"Next: sparrec train {quoted(str(made.events))} --items {quoted(str(made.items))} --out model.sparrec")
    if as_json:
        paths = {"name": made.dataset.name, "events": str(made.events), "items": str(made.items)}
        counts = {"event_count": made.event_count, "item_count": made.item_count}
        print(json.dumps({**paths, **counts, "notes": made.notes}, indent=2))


def _list(datasets: "list[Dataset]", as_json: bool) -> None:
    facts = [
        {
            "name": one.name,
            "papers": ", ".join(one.papers) or None,
            "access": one.access,
            "publisher": one.publisher,
            "terms": one.terms,
            "events": one.events,
            "get": one.get or None,
        }
        for one in datasets
    ]
    if as_json:
        print(json.dumps(facts, indent=2))
    elif not on_terminal():
        import polars as pl

        print_csv(pl.DataFrame(facts))
    elif len(facts) == 1:
        known = [(key, f"{fact:,}" if isinstance(fact, int) else fact) for key, fact in facts[0].items() if fact]
        show(table(datasets[0].name, [], known[1:]))
    else:
        headers = ["name", "papers", "access", "publisher", "terms"]
        show(
            table("Data sets", headers, [[fact[header] for header in headers] for fact in facts]),
            "`sparrec dataset NAME` says where to get one, and `sparrec dataset NAME --out FOLDER` prepares it.",
        )
