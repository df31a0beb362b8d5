"""`sparrec recommend` and `sparrec rerank`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sparrec.cli import options
from sparrec.cli.index import index_pays
from sparrec.cli.lists import ROWS_ON_TERMINAL, check_out, named_ids, show_lists
from sparrec.cli.options import Reading, context_of, grouped, reads_events
from sparrec.cli.output import deliver, deliver_batches, on_terminal, tell, tell_reading
from sparrec.cli.rules import RuleFlags, takes_rules, user_items
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    import polars as pl

    from sparrec.data import Catalog, EventLog

MANY_USERS = 1000


@reads_events
@takes_rules
def recommend(
    model: options.ModelFile,
    *,
    user: options.User = None,
    users: options.Users = None,
    history: options.History = None,
    cart: options.Cart = None,
    cart_item: options.CartItem = None,
    context: options.Context = None,
    prefer: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Cold start: a new user who likes this. Repeatable.")
    ] = None,
    k: options.Length = 10,
    seen: options.SeenInLists = "auto",
    rules: RuleFlags,
    item_column: options.ItemColumn = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Recommend as of this time, for lsic and rrn.")] = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    reading: Reading,
) -> None:
    """List the best items for some users, or for all of them."""
    from sparrec.recommender import KnowsTime

    check_out(out, as_json, model, users, history, cart, *rules.files)
    named, encoding = named_users(user, users, history, reading), reading.get("encoding")
    carts = user_items(cart_item, [cart], "carts", encoding)
    preferences = grouped("--prefer", prefer) or None

    recommender = load(model)
    if at is not None:
        if not isinstance(recommender, KnowsTime):
            raise InputError(f"This {recommender.name} model knows no trends. Leave --at out, or train lsic.")
        recommender = recommender.as_of(at)
    catalog = recommender.log.catalog
    log = read_history(history, recommender.log, reading)
    asked = rules.arguments(catalog, encoding)
    count = len(named or (carts.users or () if carts else (recommender.log if log is None else log).users))
    if count >= MANY_USERS and at is None and not preferences and index_pays(recommender):
        tell(f"An index would make these lists faster: sparrec index {model} --out {model}")
    asked |= {"history": log, "cart": carts, "context": context_of(context), "seen": seen, "columns": item_column}
    if preferences:
        batches = iter([recommender.recommend(named, k, preferences=preferences, **asked)])
    else:
        # On a terminal, a bar would be drawn across JSON as that is written.
        batches = recommender.recommend_batches(named, k, progress=not (as_json and on_terminal()), **asked)
    batches, title = _telling_fallbacks(batches), "Buy it again" if seen == "only" else "Recommendations"
    deliver_batches(batches, out, as_json, lambda: _show_first(title, batches, catalog))


@reads_events
@takes_rules
def rerank(
    model: options.ModelFile,
    *,
    item: options.Item = None,
    items: options.ItemIds = None,
    candidates: Annotated[
        Path | None, Option(metavar="FILE", help="Each user's own items to put in order: user_id and item_id.")
    ] = None,
    user: options.User = None,
    users: options.Users = None,
    history: options.History = None,
    cart: options.Cart = None,
    cart_item: options.CartItem = None,
    context: options.Context = None,
    k: Annotated[int | None, Option("-k", metavar="N", help="Keep only the first N of each list.")] = None,
    seen: options.SeenInLists = "keep",
    rules: RuleFlags,
    item_column: options.ItemColumn = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    reading: Reading,
) -> None:
    """Put given items, such as search results, in each user's order."""
    check_out(out, as_json, model, items, candidates, users, history, cart, *rules.files)
    encoding = reading.get("encoding")
    given = user_items(named_ids(item, items, "item_id", encoding), [candidates], "candidates", encoding)
    if given is None:
        raise InputError("Name the items to put in order, with --item ID, --items FILE or --candidates FILE.")
    named, carts = named_users(user, users, history, reading), user_items(cart_item, [cart], "carts", encoding)
    recommender = load(model)
    log = read_history(history, recommender.log, reading)
    asked = rules.arguments(recommender.log.catalog, encoding)
    asked |= {"history": log, "cart": carts, "context": context_of(context), "seen": seen, "columns": item_column}
    lists = recommender.rerank(given, named, k, progress=True, **asked)
    tell_fallbacks(lists["user_id"].n_unique(), lists.filter("fallback")["user_id"].n_unique())
    if unknown_items := lists.filter(lists["score"].is_null())["item_id"].n_unique():
        tell(f"Items that the model does not know, which come last with no score: {unknown_items:,}.")
    deliver(lists, out, as_json, lambda: show_lists("In order", lists, recommender.log.catalog))


def named_users(user: list[str] | None, users: Path | None, history: Path | None, reading: Reading) -> list[str] | None:
    if history is None and set(reading) - {"encoding"}:
        raise InputError("The options for reading events apply only to --history. Add that, or leave them out.")
    return named_ids(user, users, "user_id", reading.get("encoding"))


def read_history(history: Path | None, like: "EventLog", reading: Reading) -> "EventLog | None":
    from sparrec.io.events import read_like

    if history is None:
        return None
    log = read_like(history, like, **reading)
    if not len(log.users):
        raise InputError(f"{history} has no events, so there is nobody to recommend to.")
    tell_reading(log)
    return log


def tell_fallbacks(count: int, fallbacks: int) -> None:
    if not count:
        tell("No item is left to recommend. Loosen --where, --block or --seen.")
    if fallbacks:
        tell(f"Fallback lists of popular items, for users of whom nothing is known: {fallbacks:,} of {count:,}.")


def _telling_fallbacks(batches: Iterable["pl.DataFrame"]) -> Iterator["pl.DataFrame"]:
    count = fallbacks = 0
    for lists in batches:
        firsts = lists.filter(rank=1)["fallback"]
        count, fallbacks = count + len(firsts), fallbacks + int(firsts.sum())
        yield lists
    tell_fallbacks(count, fallbacks)


def _show_first(title: str, batches: Iterable["pl.DataFrame"], catalog: "Catalog") -> None:
    import polars as pl

    first, rows = [], 0
    for lists in batches:
        first += [lists] * (rows < ROWS_ON_TERMINAL)
        rows += len(lists)
    show_lists(title, pl.concat(first), catalog, rows)
