"""`sparrec inspect`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from sparrec.cli.options import AsJson, ContextColumns, Events, Items, Reading, UserTable, reads_events
from sparrec.cli.output import on_terminal, print_csv, show, table
from sparrec.cli.update import in_words
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    from sparrec.io.profile import Profile

BAR_WIDTH, SHOWN_UPDATES = 30, 10


@reads_events
def inspect(
    events: Events,
    *,
    items: Items = None,
    users: UserTable = None,
    context: ContextColumns = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """See how a log is understood, and what it is like. Of a model file, see its events and its updates."""
    from sparrec.io.archive import is_archive
    from sparrec.io.events import read
    from sparrec.io.profile import profile

    if is_archive(events):
        if items or users or context or reading:
            raise InputError(f"{events} is a model, whose events are read already. Leave out the reading options.")
        _inspect_model(events, as_json)
        return
    found = profile(read(events, items, users=users, context=context or (), **reading))
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    elif on_terminal():
        _show(found)
    else:
        _print_rows(_sections(found))


def _inspect_model(path: str, as_json: bool) -> None:
    from sparrec.io.profile import profile

    model = load(path)
    found = replace(profile(model.log), rows=len(model.log), left_out={}, notes=[])  # not those of its last file alone
    updates = [asdict(update) for update in model.updates]
    summary = {"name": model.name, "updates": len(updates), "last update": updates[-1]["time"] if updates else "none"}
    if as_json:
        print(json.dumps(asdict(found) | {"model": model.name, "updates": updates}, indent=2))
    elif on_terminal():
        _show(found)
        rows = [(update.time, update.source, in_words(update)) for update in model.updates[-SHOWN_UPDATES:]]
        show(table("Model", [], summary.items()), *[table("Latest updates", ["time", "from", ""], rows)] * bool(rows))
    else:
        _print_rows({"model": summary} | _sections(found) | {f"update {at}": own for at, own in enumerate(updates, 1)})


def _print_rows(sections: Mapping[str, Mapping[str, object]]) -> None:
    import polars as pl

    rows = [(section, name, str(value)) for section, part in sections.items() for name, value in part.items()]
    print_csv(pl.DataFrame(rows, schema=["section", "name", "value"], orient="row"))


def _sections(found: "Profile") -> dict[str, dict[str, object]]:
    summary = {
        "rows": found.rows,
        "events": found.events,
        "users": found.users,
        "items": found.items,
        "items with events": found.items_with_events,
        "visits": found.visits,
        "orders": found.baskets or None,
        "returns": found.returns or None,
        "first event": found.first_time,
        "last event": found.last_time,
        "days": None if found.days is None else round(found.days, 1),
        "median history": found.history_lengths["median"],
        "longest history": found.history_lengths["max"],
        "share of repeats": round(found.repeat_share, 3),
    }
    return {
        "columns": dict(found.columns),
        "item columns": {c.name: f"{c.kind} ({c.detail}) for {c.filled:,} items" for c in found.item_columns},
        "user columns": {c.name: f"{c.kind} ({c.detail}) for {c.filled:,} users" for c in found.user_columns},
        "context columns": {c.name: f"{c.kind} ({c.detail}) for {c.filled:,} events" for c in found.context_columns},
        "unused columns": {str(number): header for number, header in enumerate(found.unused, start=1)},
        "rows left out": dict(found.left_out),
        "summary": {name: value for name, value in summary.items() if value is not None},
        "event types": {kind.name: kind.count for kind in found.event_types},
        "event values": {kind.name: kind.value for kind in found.event_types},
        "users by history length": dict(found.history_histogram),
        "notes": {str(number): note for number, note in enumerate(found.notes, start=1)},
    }


def _show(found: "Profile") -> None:
    sections = _sections(found)
    if found.unused:
        sections["columns"]["(not used)"] = ", ".join(found.unused)
    facts = [
        table(title.capitalize(), [], [(name, f"{v:,}" if isinstance(v, int) else v) for name, v in part.items()])
        for title in ("columns", "item columns", "user columns", "context columns", "rows left out", "summary")
        if (part := sections[title])
    ]
    most = max(kind.count for kind in found.event_types)
    types = [(t.name, t.stage, f"{t.value:g}", f"{t.count:,}", _bar(t.count, most)) for t in found.event_types]
    most = max(found.history_histogram.values())
    lengths = [(span, f"{users:,}", _bar(users, most)) for span, users in found.history_histogram.items()]
    show(
        *facts,
        table("Event types", ["event", "counts as", "value", "events", ""], types),
        table("History lengths", ["events", "users", ""], lengths),
        *found.notes,
    )


def _bar(count: int, most: int) -> str:
    whole, eighths = divmod(-(-8 * BAR_WIDTH * count // most), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
