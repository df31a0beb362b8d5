"""`sparrec recommend`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sparrec.cli.options import AsJson, ModelFile, Reading, Seen, pairs, reads_events, refuse_overwriting
from sparrec.cli.output import deliver, show, table, tell, tell_reading
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    import polars as pl

    from sparrec.data import Catalog

ROWS_ON_TERMINAL = 200


@reads_events
def recommend(
    model: ModelFile,
    *,
    user: Annotated[list[str] | None, Option(metavar="ID", help="Recommend to this user. Repeatable.")] = None,
    users: Annotated[Path | None, Option(metavar="FILE", help="Recommend to the users in this file.")] = None,
    history: Annotated[
        Path | None, Option(metavar="EVENTS", help="Recommend to everyone in these events, from them alone.")
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="The length of each list.")] = 10,
    seen: Seen = "auto",
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Only items with this value. Repeatable.")
    ] = None,
    block: Annotated[list[str] | None, Option(metavar="ID", help="Never this item. Repeatable.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Recommend as of this time, for lsic and rrn.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write a .csv, .parquet or .jsonl file.")] = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """List the best items for some users, or for all of them."""
    from sparrec.io.events import read_like
    from sparrec.io.ids import read_ids
    from sparrec.io.write import check_table_path
    from sparrec.models.abilities import KnowsTime

    if out is not None:
        refuse_overwriting(out, model, users, history)
        check_table_path(out)
        if as_json:
            raise InputError("Choose either --json or --out. For JSON Lines in a file, name it .jsonl.")
    if history is None and set(reading) - {"encoding"}:
        raise InputError("The options for reading events apply only to --history. Add that, or leave them out.")
    wanted: dict[str, list[str]] = {}
    for column, value in pairs("--where", where):
        wanted.setdefault(column, []).append(value)
    named = (user or []) + (read_ids(users, encoding=reading.get("encoding")) if users else [])

    recommender = load(model)
    if at is not None:
        if not isinstance(recommender, KnowsTime):
            raise InputError(f"A {recommender.name} model knows no trends. Leave --at out, or train with --model lsic.")
        recommender = recommender.as_of(at)
    catalog = recommender.log.catalog
    log = None if history is None else read_like(history, recommender.log, **reading)
    if log is not None:
        if not len(log.users):
            raise InputError(f"{history} has no events, so there is nobody to recommend to.")
        tell_reading(log)
    for item, row in zip(block or [], catalog.ids.find(block or []), strict=True):
        if row < 0:
            tell(f"The model has no item {item!r}, so blocking it changes nothing.")
    lists = recommender.recommend(
        named or None, k, history=log, seen=seen, where=wanted, block=block or (), progress=True
    )

    count, fallbacks = lists["user_id"].n_unique(), lists.filter("fallback")["user_id"].n_unique()
    if not count:
        tell("No item is left to recommend. Loosen --where, --block or --seen.")
    if fallbacks:
        tell(f"Fallback lists of popular items, for users of whom nothing is known: {fallbacks:,} of {count:,}.")
    deliver(lists, out, as_json, lambda: show_lists("Recommendations", lists, catalog))


def with_titles(frame: "pl.DataFrame", catalog: "Catalog") -> "pl.DataFrame":
    """Puts each item's title, where the catalogue has titles, after its id."""
    import polars as pl

    from sparrec.io.ids import keys_of

    if (titles := catalog.titles) is None:
        return frame
    column = pl.Series("title", [titles[row] for row in catalog.ids.find(keys_of(frame["item_id"]))], dtype=pl.String)
    return frame.clone().insert_column(frame.get_column_index("item_id") + 1, column)


def show_lists(title: str, lists: "pl.DataFrame", catalog: "Catalog | None" = None) -> None:
    shown = lists.head(ROWS_ON_TERMINAL)
    shown = shown if catalog is None else with_titles(shown, catalog)
    rows = [
        row | {"score": f"{row['score']:.4g}", "fallback": "yes" * row["fallback"]}
        for row in shown.iter_rows(named=True)
    ]
    headers = [name for name in shown.columns if name != "fallback" or shown["fallback"].any()]
    show(table(title, headers, ([row[name] for name in headers] for row in rows)))
    if len(shown) < len(lists):
        tell(f"These are the first {len(shown):,} of {len(lists):,} rows. For all of them, add --out FILE or a pipe.")
