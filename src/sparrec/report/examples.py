"""A few held-out users: what they had done, what they did next, and what they would have been shown."""

from base64 import b64encode
from collections.abc import Iterable
from html import escape

import numpy as np

from sparrec.data import Catalog
from sparrec.evaluation.results import Results
from sparrec.features.pictures import Pictures
from sparrec.ranking import EMPTY
from sparrec.report.charts import noted, section

USERS, LENGTH = 4, 5
LONGEST_TITLE = 90
PICTURE_SIDE = 88  # twice as drawn, for sharp screens


def examples(result: Results, chosen: str, pictures: Pictures | None) -> str:
    cases = result.evaluator.cases
    log, queries = cases.queries.log, cases.queries
    shown = [*[label for label in result.ranking if label != result.reference][:1], result.reference]
    if chosen != result.reference:
        shown[0] = chosen

    def column(title: str, entries: Iterable[tuple[int, str, bool]]) -> str:
        items = "".join(_item(log.catalog, pictures, *entry) for entry in entries)
        return f"<div><h4>{escape(title)}</h4><ol>{items}</ol></div>"

    def events(positions: np.ndarray) -> list[tuple[int, str, bool]]:
        return [(int(log.items[at]), log.event_types[log.kinds[at]].name, False) for at in positions]

    body = ""
    for case in _drawn(result):
        answers = cases.answers[cases.offsets[case] : cases.offsets[case + 1]]
        past = np.arange(queries.starts[case], queries.ends[case])
        more = f" ({LENGTH} of {len(answers):,})" if len(answers) > LENGTH else ""
        columns = column("Had done, oldest first", events(past[log.in_state[past]][-LENGTH:]))
        columns += column(f"Did next{more}", events(answers[:LENGTH]))
        for label in shown:
            items = [int(item) for item in result.runs[label][0].lists[case, :LENGTH] if item != EMPTY]
            hits = np.isin(items, log.items[answers]).tolist()
            notes = ["✓ chosen next" * hit for hit in hits]
            columns += column(f"{label} offered", zip(items, notes, hits, strict=True))
        body += f'<h3>User {escape(log.users.keys[queries.users[case]])}</h3><div class="user">{columns}</div>'
    return section("What users would have seen", "These users were drawn at random, whatever the result.", body)


def _drawn(result: Results) -> np.ndarray:
    """One case each of a few users, with a history to show where there are such."""
    queries, rng = result.evaluator.cases.queries, np.random.default_rng(0)
    telling = queries.ends - queries.starts >= 3
    order = rng.permutation(np.flatnonzero(telling | (len(np.unique(queries.users[telling])) < USERS)))
    return rng.permutation(order[np.unique(queries.users[order], return_index=True)[1]])[:USERS]


def _item(catalog: Catalog, pictures: Pictures | None, row: int, note: str, hit: bool) -> str:
    title, picture = "An item that the model does not know", ""
    if row < len(catalog):
        title = (catalog.titles[row] if catalog.titles else None) or catalog.ids.keys[row]
        if jpeg := pictures and pictures.thumbnail(catalog, row, PICTURE_SIDE):
            picture = f'<img alt="" src="data:image/jpeg;base64,{b64encode(jpeg).decode()}">'
    title = title if len(title) <= LONGEST_TITLE else f"{title[:LONGEST_TITLE]}…"
    return f'<li class="{"hit" * hit}">{picture}<span>{noted(title, note)}</span>'
