"""`sparrec similar`, `sparrec together` and `sparrec rerank`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sparrec.cli.lists import (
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
    named_ids,
    named_users,
    read_history,
    show_lists,
    tell_fallbacks,
    tell_unknown_blocks,
)
from sparrec.cli.options import AsJson, ModelFile, Reading, Seen, reads_events
from sparrec.cli.output import deliver, tell
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    from sparrec.inference.similar import Kind

Item = Annotated[list[str] | None, Option(metavar="ID", help="An item. Repeatable.")]
ItemIds = Annotated[Path | None, Option(metavar="FILE", help="The items in this file.")]


def _command(kind: "Kind", title: str, summary: str) -> Callable[..., None]:
    """`similar` and `together` differ only in the model's method that they call."""

    def command(
        model: ModelFile,
        *,
        item: Item = None,
        items: ItemIds = None,
        k: Length = 10,
        where: Where = None,
        block: Block = None,
        at_most: AtMost = None,
        out: Out = None,
        as_json: AsJson = False,
    ) -> None:
        check_out(out, as_json, model, items)
        named, filters = named_ids(item, items, "item_id"), filters_of(where, block, at_most)
        recommender = load(model)
        catalog = recommender.log.catalog
        tell_unknown_blocks(filters["block"], catalog)
        lists = getattr(recommender, kind)(named, k, progress=True, **filters)
        if not len(lists):
            tell("No item is left to list. Loosen --where or --block.")
        if fallbacks := lists.filter("fallback")["for_item"].n_unique():
            tell(f"Fallback lists of popular items, for items that are unknown or related to none: {fallbacks:,}.")
        deliver(lists, out, as_json, lambda: show_lists(title, lists, catalog))

    command.__name__, command.__doc__ = kind, summary
    return command


similar = _command("similar", "Similar items", "List the items most like some items, or like each one.")
together = _command("together", "Bought together", "List what is bought together with some items, or with each one.")


@reads_events
def rerank(
    model: ModelFile,
    *,
    item: Item = None,
    items: ItemIds = None,
    user: User = None,
    users: Users = None,
    history: History = None,
    k: Annotated[int | None, Option("-k", metavar="N", help="Keep only the first N of each list.")] = None,
    seen: Seen = "keep",
    where: Where = None,
    block: Block = None,
    at_most: AtMost = None,
    out: Out = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Put given items, such as search results, in each user's order."""
    check_out(out, as_json, model, items, users, history)
    candidates = named_ids(item, items, "item_id", reading.get("encoding"))
    if candidates is None:
        raise InputError("Name the items to put in order, with --item ID or --items FILE.")
    named, filters = named_users(user, users, history, reading), filters_of(where, block, at_most)
    recommender = load(model)
    log = read_history(history, recommender.log, reading)
    lists = recommender.rerank(candidates, named, k, history=log, seen=seen, progress=True, **filters)
    tell_fallbacks(lists["user_id"].n_unique(), lists.filter("fallback")["user_id"].n_unique())
    if unknown_items := lists.filter(lists["score"].is_null())["item_id"].n_unique():
        tell(f"Items that the model does not know, which come last with no score: {unknown_items:,}.")
    deliver(lists, out, as_json, lambda: show_lists("In order", lists, recommender.log.catalog))
