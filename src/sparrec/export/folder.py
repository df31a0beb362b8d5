"""A folder of a model's embeddings and encoder, with a measure of how near each comes to the model's own lists."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from sparrec.arguments import checked
from sparrec.data import Queries
from sparrec.errors import InputError, require_extra
from sparrec.export.encoder import encoder_scores, write_encoder
from sparrec.inference.lists import top_items
from sparrec.io.ids import as_series
from sparrec.models.registry import MODELS, model_class
from sparrec.models.sequential.model import SequentialScorer
from sparrec.progress import showing
from sparrec.ranking import EMPTY, Mask, top_k
from sparrec.recommender import Recommender
from sparrec.scorer import SCORES_AT_ONCE, HasEmbeddings, Scorer
from sparrec.spelling import either
from sparrec.torch_defaults import inferring

ITEMS, USERS, ENCODER, ABOUT = "items.parquet", "users.parquet", "encoder.onnx", "export.json"
FILES = (ITEMS, USERS, ENCODER, f"{ENCODER}.data", ABOUT)  # weights above 2 GB lie beside their graph
USERS_AT_ONCE = 2**13
CHECKED_USERS, CHECKED_PLACES = 200, 10


@dataclass(frozen=True)
class Exported:
    """An agreement is the share of the items in the model's top 10 that the export also has there."""

    model: str
    left_out: list[str]  # the other models that `auto` chose
    files: list[str]
    events: list[str | None]  # the event type that each value of the encoder's `kinds` stands for
    hide_seen: bool  # what `seen="auto"` does
    beyond_vectors: list[str]  # the settings of a next-item model that the encoder follows, and embeddings cannot
    checked_users: int
    vectors_agreement: float | None
    encoder_agreement: float | None
    reranker: list[str] = field(default_factory=list)  # the factors of a second stage, which is never exported


@checked
@inferring()
def export_model(
    model: Recommender[Any], folder: str | os.PathLike[str], *, encoder: bool = True, progress: bool = False
) -> Exported:
    """Writes user and item embeddings as Parquet and, for a next-item model, its `encoder` as ONNX.

    The folder must be new, empty, or an earlier export, which is replaced only once all is written.
    """
    folder = Path(folder)
    scorer = model.scorer
    if (part := scorer.part_with(HasEmbeddings)) is None:
        able = ", ".join(name for name in MODELS if issubclass(model_class(name).scorer_type, HasEmbeddings))
        chosen = " and ".join(other.name for other in scorer.parts if other is not scorer)
        what = f"This {model.name} model" + f", which chose {chosen}," * bool(chosen)
        raise InputError(f"{what} has no vectors to export. Train one of: {able}.")
    sequential = part if encoder and isinstance(part, SequentialScorer) else None
    if sequential:
        require_extra(
            f"Writing ONNX (which {either(python='encoder=False', command='--no-encoder')} leaves out)",
            "export",
            "onnx",
            "onnxscript",
            "onnxruntime",
        )
    data, log = scorer.data, scorer.log
    _check_folder(folder)
    everyone = Queries.whole(log, np.flatnonzero(data.state.lengths))
    count = min(len(everyone), CHECKED_USERS, max(8, 4 * SCORES_AT_ONCE // len(log.catalog)))
    sample = np.random.default_rng(0).choice(len(everyone), count, replace=False)
    states, agreement = data.states(everyone), _agreement(scorer, everyone[sample])
    try:
        folder.mkdir(exist_ok=True)
        with TemporaryDirectory(prefix=".sparrec-", dir=folder) as name:
            draft, items = Path(name), part.item_embeddings().detach().cpu().float()
            users, rows = _user_vectors(part, states, progress), np.arange(len(items))
            ids = as_series("item_id", log.catalog.ids, rows)
            table = {"item_id": ids, "row": rows, "known": data.known, "vector": items.numpy()}
            pl.DataFrame(table).write_parquet(draft / ITEMS)
            table = {"user_id": as_series("user_id", log.users, everyone.users), "vector": users.numpy()}
            pl.DataFrame(table).write_parquet(draft / USERS)
            if sequential:
                write_encoder(sequential, draft / ENCODER)
            exported = Exported(
                part.name,
                [other.name for other in scorer.parts if other is not part],
                [*sorted(path.name for path in draft.iterdir()), ABOUT],
                [kind.name for kind in log.event_types],
                not data.repeats_matter,
                _beyond_vectors(part),
                count,
                agreement(users[sample] @ items.T),
                agreement(encoder_scores(draft / ENCODER, states[sample])) if sequential else None,
                scorer.reranker.features.names if scorer.reranker else [],
            )
            (draft / ABOUT).write_text(json.dumps(asdict(exported), indent=2) + "\n", encoding="utf-8")
            for file in FILES:
                if file in exported.files:
                    (draft / file).replace(folder / file)
                else:
                    (folder / file).unlink(missing_ok=True)
    except (OSError, pl.exceptions.ComputeError) as error:  # the second is how Polars reports a full disk
        raise InputError(f"Cannot write in {folder}: {error}.") from error
    return exported


def _check_folder(folder: Path) -> None:
    if folder.is_file() or not folder.parent.is_dir():
        raise InputError(f"Cannot make the folder {folder}. Name a new or an empty one, inside a folder that exists.")
    if folder.is_dir() and not (folder / ABOUT).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} has files in it, and is no earlier export. Name a new or an empty folder.")


def _user_vectors(scorer: HasEmbeddings, states: Queries, progress: bool) -> Tensor:
    parts = []
    with showing("Users' vectors", progress) as advance, torch.no_grad():
        for first in range(0, len(states), USERS_AT_ONCE):
            parts.append(scorer.query_embeddings(states[first : first + USERS_AT_ONCE]).cpu().float())
            advance(first / len(states), f"{first:,} of {len(states):,} users")
    return torch.cat(parts)


def _agreement(scorer: Scorer[Any], queries: Queries) -> Callable[[Tensor], float | None]:
    own = top_items(scorer, queries, CHECKED_PLACES)[0].items
    mask, filled = Mask(scorer.data.known, scorer.data.seen(queries, "auto")), own != EMPTY

    def of(scores: Tensor) -> float | None:
        found = (own[:, :, None] == top_k(scores, mask, own.shape[1]).items[:, None]).any(2)
        return float(found[filled].mean()) if filled.any() else None

    return of


def _beyond_vectors(scorer: Scorer[Any]) -> list[str]:
    if not isinstance(scorer, SequentialScorer):
        return []
    s = scorer.settings
    parts = {"repeats": s.repeats != "off", "neighbours": s.neighbours, "omit_seen": s.omit_seen}
    return [name for name, present in parts.items() if present]
