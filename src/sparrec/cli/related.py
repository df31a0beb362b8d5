"""`sparrec similar` and `sparrec together`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from sparrec.cli import options
from sparrec.cli.lists import check_out, filters_of, named_ids, show_lists, tell_unknown_blocks
from sparrec.cli.output import deliver, tell
from sparrec.models.registry import load

if TYPE_CHECKING:
    from sparrec.inference.relations import Kind


def _command(kind: "Kind", title: str, summary: str) -> Callable[..., None]:
    """`similar` and `together` differ only in the model's method that they call."""

    def command(
        model: options.ModelFile,
        *,
        item: options.Item = None,
        items: options.ItemIds = None,
        k: options.Length = 10,
        where: options.Where = None,
        block: options.Block = None,
        at_most: options.AtMost = None,
        out: options.Out = None,
        as_json: options.AsJson = False,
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
