"""`sparrec audience`, and `sparrec add-items` for items that came after training."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sparrec.cli.lists import check_out, named_ids, show_lists
from sparrec.cli.options import AsJson, Images, Item, ModelFile, Out, refuse_overwriting
from sparrec.cli.output import deliver, tell
from sparrec.cli.rules import conditions_of
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    from sparrec.scorer import TrainingData

NewItems = Annotated[Path, Option(metavar="FILE", help="One row for each item, with the columns that training had.")]


def audience(
    model: ModelFile,
    *,
    item: Item = None,
    items: Annotated[
        Path | None, Option(metavar="FILE", help="The items in this file. New ones need the columns that training had.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="One audience for all items that meet this. Repeatable.")
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="The people for each item.")] = 10,
    cap: Annotated[int | None, Option(metavar="N", help="The most items for one person.")] = None,
    reasons: Annotated[bool, Option("--reasons", help="Say which of the item's labels each person has liked.")] = False,
    seen: Annotated[
        str, Option(metavar="hide|keep|auto", help="What to do with people who have met the item already.")
    ] = "auto",
    images: Images = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """List the people to tell about an item, a whole category, or a cold-start item that nobody has seen."""
    check_out(out, as_json, model, items, images)
    trained = load(model)
    conditions = conditions_of("--where", where, trained.log.catalog.current)
    asked = items if images and not item else _asked(item, items, trained.scorer.data)
    found = trained.audience(
        asked, k, where=conditions, cap=cap, reasons=reasons, images=images, seen=seen, progress=True
    )

    count, fallbacks = found["item_id"].n_unique(), found.filter("fallback")["item_id"].n_unique()
    rows = "" if conditions else f", in {len(found):,} rows for {count:,} items"
    tell(f"Different people reached: {found['user_id'].n_unique():,}{rows}.")
    if fallbacks:
        tell(f"Fallback audiences of the most active people, for items with no usable attribute: {fallbacks:,}.")
    deliver(found, out, as_json, lambda: show_lists("Audiences", found.drop("item_id") if conditions else found))


def _asked(item: list[str] | None, file: Path | None, data: "TrainingData") -> list[str] | Path | None:
    """A file of items that the model learned may be a bare list of ids. Any other is a table that describes them."""
    if item or file is None:
        return named_ids(item, file, "item_id")
    with suppress(InputError):
        if file.is_file() and (ids := named_ids(None, file, "item_id")):  # a pipe can be read just once
            rows = data.log.catalog.ids.find(ids)
            if ((rows >= 0) & (rows < data.fitted_on) & data.knows(rows)).all():
                return ids
    return file


def add_items(
    model: ModelFile,
    *,
    items: Annotated[
        Path, Option(metavar="FILE", help="A row for each item. A new one needs the columns that training had.")
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    images: Images = None,
) -> None:
    """Add new (cold-start) items to a model, and update known items' columns for filters and rules. No training."""
    import numpy as np

    from sparrec.data.catalog import same, take
    from sparrec.io.atomic import check_writable

    refuse_overwriting(out, model, items, images)
    check_writable(out)
    trained = load(model)
    wider = trained.with_items(items, images=images, progress=True)
    wider.save(out)
    before, after = trained.log.catalog, wider.log.catalog
    tell(f"Wrote {out}. Items added: {len(after) - len(before):,}, which makes {len(after):,}.")
    old_rows = np.arange(len(before))
    further = [name for name in after.live if name not in before.current]
    kept = (name for name in after.live if name in before.current)
    changed = [name for name in kept if not same(take(after.live[name], old_rows), before.current[name])]
    for what, names in (("Columns updated", changed), ("New columns", further)):
        if names:
            tell(f"{what}, for filters and rules: {', '.join(names)}.")
