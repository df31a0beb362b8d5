"""`sparrec export`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from sparrec.cli.options import AsJson, ModelFile
from sparrec.cli.output import tell
from sparrec.models.registry import load

PARTS = {
    "repeats": "the repeat head, which scores a return to an item of the history",
    "neighbours": "the neighbours, which are counts of what occurred near the latest events",
    "omit_seen": "the rule that puts the items of the history last",
}


def export(
    model: ModelFile,
    *,
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder, or an earlier export.")],
    no_encoder: Annotated[bool, Option("--no-encoder", help="Write the embeddings alone.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write user and item embeddings as Parquet, and a next-item model as ONNX, to serve them elsewhere."""
    from sparrec.export.folder import ENCODER, export_model

    done = export_model(load(model), out, encoder=not no_encoder, progress=True)
    tell(f"Wrote {', '.join(done.files)} to {out}.")
    if done.left_out:
        tell(f"Only {done.model} is exported, of a model that also has {', '.join(done.left_out)}.")
    if done.reranker:
        tell(f"The export lacks the re-ranker ({', '.join(done.reranker)}), and so gives the first stage's lists.")
    for source, share in (
        ("The vectors alone give", done.vectors_agreement),
        (f"{ENCODER} gives", done.encoder_agreement),
    ):
        if share is not None:
            tell(f"{source} {share:.1%} of the items in the model's top 10, for {done.checked_users:,} users.")
    for part in done.beyond_vectors:
        tell(f"The vectors lack {PARTS[part]}." + ("" if no_encoder else f" {ENCODER} has that part."))
    if as_json:
        print(json.dumps(asdict(done)))
