"""`sparrec index`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sparrec.cli.options import ModelFile
from sparrec.cli.output import tell
from sparrec.models.registry import load


def index(
    model: ModelFile,
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write. It may be the same one.")],
    recall: Annotated[float, Option(metavar="SHARE", help="How much of the exact top 10 it must find.")] = 0.98,
) -> None:
    """Add an approximate nearest-neighbour index to a model, for low latency on a very large catalogue."""
    from sparrec.io.atomic import check_writable

    check_writable(out)
    indexed = load(model).with_index(recall=recall, progress=True)
    indexed.save(out)
    tell(f"Wrote {out}, with an index of {len(indexed.log.catalog):,} items.")
    for part in indexed.scorer.parts:
        if part.index is None:
            tell(f"{part.name}, a part of this blend, has no index and answers as before.")
        else:
            tell(
                f"On a sample, the index of {part.name} finds {part.index.lists.recall:.1%} of the exact top 10 for "
                f"users, and {part.index.similar.recall:.1%} for similar items."
            )
