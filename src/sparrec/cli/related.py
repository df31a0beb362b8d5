"""`sparrec similar`, `sparrec together` and `sparrec substitutes`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from sparrec.cli import options
from sparrec.cli.lists import check_out, named_ids, show_lists
from sparrec.cli.output import deliver, tell
from sparrec.cli.rules import RuleFlags, takes_rules
from sparrec.models.registry import load

if TYPE_CHECKING:
    from sparrec.inference.relations import Kind


def _command(kind: "Kind", title: str, summary: str) -> Callable[..., None]:
    """These commands differ only in the model's method that they call."""

    @takes_rules
    def command(
        model: options.ModelFile,
        *,
        item: options.Item = None,
        items: options.ItemIds = None,
        k: options.Length = 10,
        rules: RuleFlags,
        item_column: options.ItemColumn = None,
        out: options.Out = None,
        as_json: options.AsJson = False,
    ) -> None:
        check_out(out, as_json, model, items, *rules.files)
        named = named_ids(item, items, "item_id")
        recommender = load(model)
        catalog = recommender.log.catalog
        lists = getattr(recommender, kind)(named, k, columns=item_column, progress=True, **rules.arguments(catalog))
        if not len(lists):
            tell("No item is left to list. Loosen --where or --block.")
        if fallbacks := lists.filter("fallback")["for_item"].n_unique():
            tell(f"Fallback lists of popular items, for items that are unknown or related to none: {fallbacks:,}.")
        deliver(lists, out, as_json, lambda: show_lists(title, lists, catalog))

    command.__name__, command.__doc__ = kind, summary
    return command


similar = _command("similar", "Similar items", "List the items most like some items, or like each one.")
together = _command("together", "Bought together", "List what is bought together with some items, or with each one.")
substitutes = _command("substitutes", "Substitutes", "List what is bought instead of some items, or of each one.")
