"""`sparrec recommend`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sparrec.cli.lists import (
    ROWS_ON_TERMINAL,
    AtMost,
    Block,
    History,
    Length,
    Out,
    User,
    Users,
    Where,
    check_out,
    filters_of,
    grouped,
    named_users,
    read_history,
    show_lists,
    tell_fallbacks,
    tell_unknown_blocks,
)
from sparrec.cli.options import AsJson, ModelFile, Reading, Seen, reads_events
from sparrec.cli.output import deliver_batches, on_terminal
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    import polars as pl

    from sparrec.data import Catalog


@reads_events
def recommend(
    model: ModelFile,
    *,
    user: User = None,
    users: Users = None,
    history: History = None,
    prefer: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Cold start: a new user who likes this. Repeatable.")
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
    from sparrec.recommender import KnowsTime

    check_out(out, as_json, model, users, history)
    named, filters = named_users(user, users, history, reading), filters_of(where, block, at_most)
    preferences = grouped("--prefer", prefer) or None

    recommender = load(model)
    if at is not None:
        if not isinstance(recommender, KnowsTime):
            raise InputError(f"This {recommender.name} model knows no trends. Leave --at out, or train lsic.")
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
    tell_fallbacks(count, fallbacks)


def _show_first(batches: Iterable["pl.DataFrame"], catalog: "Catalog") -> None:
    import polars as pl

    first, rows = [], 0
    for lists in batches:
        first += [lists] * (rows < ROWS_ON_TERMINAL)
        rows += len(lists)
    show_lists("Recommendations", pl.concat(first), catalog, rows)
