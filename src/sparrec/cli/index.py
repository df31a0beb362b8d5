"""`sparrec index`, and the index that `sparrec train` adds."""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from sparrec.cli.options import ModelFile
from sparrec.cli.output import tell
from sparrec.errors import SparrecError
from sparrec.models.registry import load
from sparrec.progress import watching

if TYPE_CHECKING:
    from sparrec.recommender import Recommender

PAYS_FROM = 200_000  # items; at half this, one request gains little and many are only twice as fast
SECONDS_AN_ITEM = 6e-5  # to build an index on one slow core


def index(
    model: ModelFile,
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write. It may be the same one.")],
    recall: Annotated[float, Option(metavar="SHARE", help="How much of the exact top 10 it must find.")] = 0.98,
) -> None:
    """Add an approximate nearest-neighbour index to a model, for low latency on a very large catalogue."""
    from sparrec.io.atomic import check_writable

    check_writable(out)
    _save(load(model).with_index(recall=recall, progress=True), out)


def index_pays(model: "Recommender[Any]") -> bool:
    """Whether it has no index, and would answer faster with one."""
    parts = model.scorer.parts
    return len(model.log.catalog) >= PAYS_FROM and any(part.indexable and not part.index for part in parts)


def add_index(model: "Recommender[Any]", path: Path, required: bool, deadline: float = math.inf) -> None:
    """Writes a model that is saved at `path` again, with an index. Whatever goes wrong, that file stays whole."""

    def keep_time() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError("the time limit is reached")

    way_on = f"The model in {path} is whole. To index it: sparrec index {path} --out {path}"
    tell(f"Indexing its {len(model.log.catalog):,} items, for faster lists. --no-index leaves this out.")
    try:
        with watching(keep_time):
            indexed = model.with_index(progress=True)
        _save(indexed, path)
    except KeyboardInterrupt:
        tell(f"Interrupted. {way_on}")
        raise Exit(130) from None
    except Exception as error:  # training has succeeded, and its model answers without an index
        message = f"Indexing stopped: {str(error).rstrip('.') or type(error).__name__}. {way_on}"
        if required:
            raise SparrecError(message) from error
        tell(message)


def _save(indexed: "Recommender[Any]", out: Path) -> None:
    indexed.save(out)
    tell(f"Wrote {out}, with an index of {len(indexed.log.catalog):,} items.")
    for part in indexed.scorer.parts:
        if part.index is None:
            tell(f"{part.name}, a part of this model, has no index and answers as before.")
        elif not part.index.lists.exact:
            tell(
                f"On a sample, the index of {part.name} finds {part.index.lists.recall:.1%} of the exact top 10 for "
                f"users, and {part.index.similar.recall:.1%} for similar items."
            )
