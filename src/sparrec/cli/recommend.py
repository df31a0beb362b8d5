"""`sparrec recommend`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sparrec.cli.options import AsJson, ModelFile, Reading, Seen, pairs, reads_events, refuse_overwriting
from sparrec.cli.output import deliver_batches, on_terminal, show, table, tell, tell_reading
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    import polars as pl

    from sparrec.data import Catalog, EventLog

ROWS_ON_TERMINAL = 200

User = Annotated[list[str] | None, Option(metavar="ID", help="Recommend to this user. Repeatable.")]
Users = Annotated[Path | None, Option(metavar="FILE", help="Recommend to the users in this file.")]
History = Annotated[
    Path | None, Option(metavar="EVENTS", help="Recommend to everyone in these events, from them alone.")
]
Length = Annotated[int, Option("-k", metavar="N", help="The length of each list.")]
Where = Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Only items with this value. Repeatable.")]
Block = Annotated[list[str] | None, Option(metavar="ID", help="Never this item. Repeatable.")]
AtMost = Annotated[
    list[str] | None, Option(metavar="COLUMN=N", help="At most N items in a list for each value. Repeatable.")
]
Out = Annotated[Path | None, Option(metavar="FILE", help="Write a .csv, .parquet or .jsonl file.")]


@reads_events
def recommend(
    model: ModelFile,
    *,
    user: User = None,
    users: Users = None,
    history: History = None,
    prefer: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Recommend to a newcomer who likes this. Repeatable.")
    ] = None,
    k: Length = 10,
    seen: Seen = "auto",
    where: Where = None,
    block: Block = None,
    at_most: AtMost = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Recommend as of this time, for lsic and rrn.")] = None,
    out: Out = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """List the best items for some users, or for all of them."""
    from sparrec.models.abilities import KnowsTime

    check_out(out, as_json, model, users, history)
    named, filters = named_users(user, users, history, reading), filters_of(where, block, at_most)
    preferences = _grouped("--prefer", prefer) or None

    recommender = load(model)
    if at is not None:
        if not isinstance(recommender, KnowsTime):
            raise InputError(f"A {recommender.name} model knows no trends. Leave --at out, or train with --model lsic.")
        recommender = recommender.as_of(at)
    catalog = recommender.log.catalog
    log = read_history(history, recommender.log, reading)
    tell_unknown_blocks(block, catalog)
    asked = {"history": log, "seen": seen, **filters}
    if preferences:
        batches = iter([recommender.recommend(named, k, preferences=preferences, **asked)])
    else:
        # On a terminal, a bar would be drawn across JSON as that is written.
        batches = recommender.recommend_batches(named, k, progress=not (as_json and on_terminal()), **asked)
    batches = _telling_fallbacks(batches)
    deliver_batches(batches, out, as_json, lambda: _show_first(batches, catalog))


def _telling_fallbacks(batches: Iterable["pl.DataFrame"]) -> Iterator["pl.DataFrame"]:
    count = fallbacks = 0
    for lists in batches:
        firsts = lists.filter(rank=1)["fallback"]
        count, fallbacks = count + len(firsts), fallbacks + int(firsts.sum())
        yield lists
    _tell_counts(count, fallbacks)


def _show_first(batches: Iterable["pl.DataFrame"], catalog: "Catalog") -> None:
    import polars as pl

    first, rows = [], 0
    for lists in batches:
        first += [lists] * (rows < ROWS_ON_TERMINAL)
        rows += len(lists)
    show_lists("Recommendations", pl.concat(first), catalog, rows)


def check_out(out: Path | None, as_json: bool, *inputs: Path | None) -> None:
    from sparrec.io.write import check_table_path

    if out is not None:
        refuse_overwriting(out, *inputs)
        check_table_path(out)
        if as_json:
            raise InputError("Choose either --json or --out. For JSON Lines in a file, name it .jsonl.")


def named_users(user: list[str] | None, users: Path | None, history: Path | None, reading: Reading) -> list[str] | None:
    from sparrec.io.ids import read_ids

    if history is None and set(reading) - {"encoding"}:
        raise InputError("The options for reading events apply only to --history. Add that, or leave them out.")
    return (user or []) + (read_ids(users, encoding=reading.get("encoding")) if users else []) or None


def filters_of(where: list[str] | None, block: list[str] | None, at_most: list[str] | None) -> dict[str, Any]:
    """The options as the model's keyword arguments."""
    limits = dict(pairs("--at-most", at_most))
    for column, count in limits.items():
        if not count.strip().isdecimal():
            raise InputError(f"--at-most takes a column and a count, as in {column}=2. It was given {count!r}.")
    counts = {column: int(count) for column, count in limits.items()}
    return {"where": _grouped("--where", where), "block": block or (), "at_most": counts}


def _grouped(option: str, texts: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for column, value in pairs(option, texts):
        values.setdefault(column, []).append(value)
    return values


def read_history(history: Path | None, like: "EventLog", reading: Reading) -> "EventLog | None":
    from sparrec.io.events import read_like

    if history is None:
        return None
    log = read_like(history, like, **reading)
    if not len(log.users):
        raise InputError(f"{history} has no events, so there is nobody to recommend to.")
    tell_reading(log)
    return log


def tell_unknown_blocks(block: list[str] | None, catalog: "Catalog") -> None:
    for item, row in zip(block or [], catalog.ids.find(block or []), strict=True):
        if row < 0:
            tell(f"The model has no item {item!r}, so blocking it changes nothing.")


def tell_fallbacks(lists: "pl.DataFrame") -> None:
    _tell_counts(lists["user_id"].n_unique(), lists.filter("fallback")["user_id"].n_unique())


def _tell_counts(count: int, fallbacks: int) -> None:
    if not count:
        tell("No item is left to recommend. Loosen --where, --block or --seen.")
    if fallbacks:
        tell(f"Fallback lists of popular items, for users of whom nothing is known: {fallbacks:,} of {count:,}.")


def with_titles(frame: "pl.DataFrame", catalog: "Catalog") -> "pl.DataFrame":
    """Puts each item's title, where the catalogue has titles, after its id."""
    import polars as pl

    from sparrec.io.ids import keys_of

    if (titles := catalog.titles) is None:
        return frame
    rows = catalog.ids.find(keys_of(frame["item_id"]))
    column = pl.Series("title", [titles[row] if row >= 0 else None for row in rows], dtype=pl.String)
    return frame.clone().insert_column(frame.get_column_index("item_id") + 1, column)


def show_lists(title: str, lists: "pl.DataFrame", catalog: "Catalog | None" = None, total: int = 0) -> None:
    """`total` is the number of rows, where `lists` has only the first."""
    shown, total = lists.head(ROWS_ON_TERMINAL), max(total, len(lists))
    shown = shown if catalog is None else with_titles(shown, catalog)
    rows = [
        row | {"score": "" if row["score"] is None else f"{row['score']:.4g}", "fallback": "yes" * row["fallback"]}
        for row in shown.iter_rows(named=True)
    ]
    headers = [name for name in shown.columns if name != "fallback" or shown["fallback"].any()]
    show(table(title, headers, ([row[name] for name in headers] for row in rows)))
    if len(shown) < total:
        tell(f"These are the first {len(shown):,} of {total:,} rows. For all of them, add --out FILE or a pipe.")
