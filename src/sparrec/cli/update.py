"""`sparrec update`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sparrec.cli import options
from sparrec.cli.options import reads_events, refuse_overwriting
from sparrec.cli.output import tell, tell_reading
from sparrec.models.registry import load

if TYPE_CHECKING:
    from sparrec.training import UpdateRecord


@reads_events
def update(
    model: options.ModelFile,
    events: options.Events,
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write. It may be the same one.")],
    items: options.Items = None,
    users: options.UserTable = None,
    images: options.Images = None,
    force: Annotated[bool, Option("--force", help="Keep the update even if it validates clearly worse.")] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    reading: options.Reading,
) -> None:
    """Teach a model the events that came since, in a fraction of the time of training.

    They are read as the model's own were. From a store, only the rows after the last one that it has are read.
    """
    from sparrec.io.atomic import check_writable
    from sparrec.io.later import read_later
    from sparrec.model_file import write_model
    from sparrec.training import Run
    from sparrec.training.devices import choose_device
    from sparrec.updating.update import updated

    check_writable(out)
    refuse_overwriting(out, events, items, users, images)
    run, earlier = Run(seed, choose_device(device)), load(model).scorer
    later = read_later(events, earlier.log, items, users, earlier.builds_lists, **reading)
    if len(later):
        tell_reading(later)
    scorer = updated(earlier, later, run, force, images)
    record = scorer.updates[-1] if len(scorer.updates) > len(earlier.updates) else None
    if record:
        tell(in_words(record))
    # A file that would stay the same is not written, so that no server loads it again.
    if record or scorer.log is not earlier.log or not (out.exists() and out.samefile(model)):
        write_model(scorer, out)
        tell(f"Saved {scorer.name} to {out}.")
    if as_json:
        print(json.dumps(record and asdict(record), indent=2))


def in_words(update: "UpdateRecord") -> str:
    added = f"Learned {update.events:,} new events, with {update.users:,} new users and {update.items:,} new items."
    added += f" Erased users who were taken out: {update.erased:,}." * bool(update.erased)
    if update.before is None or update.after is None:
        return f"{added} No history was long enough to validate on."
    scores = (
        f"On the latest events of {update.cases:,} users, NDCG@10 went from {update.before:.3f} to {update.after:.3f}"
    )
    return f"{added} {scores}{', which only --force let through' * update.forced}."
