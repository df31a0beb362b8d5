"""`sparrec audience` and `sparrec add-items`: the two things to do with items that came after training."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sparrec.cli.lists import check_out, show_lists
from sparrec.cli.options import AsJson, Images, ModelFile, Out, refuse_overwriting
from sparrec.cli.output import deliver, tell
from sparrec.models.registry import load

NewItems = Annotated[Path, Option(metavar="FILE", help="One row for each item, with the columns that training had.")]


def audience(
    model: ModelFile,
    *,
    items: NewItems,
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
    """List the people to tell about each item, even a cold-start one that nobody has seen."""
    check_out(out, as_json, model, items, images)
    found = load(model).audience(items, k, cap=cap, reasons=reasons, images=images, seen=seen, progress=True)

    count, fallbacks = found["item_id"].n_unique(), found.filter("fallback")["item_id"].n_unique()
    tell(f"Different people reached: {found['user_id'].n_unique():,}, in {len(found):,} rows for {count:,} items.")
    if fallbacks:
        tell(f"Fallback audiences of the most active people, for items with no usable attribute: {fallbacks:,}.")
    deliver(found, out, as_json, lambda: show_lists("Audiences", found))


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
