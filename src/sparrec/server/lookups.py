"""What the page looks up: users, items and pictures."""

from itertools import islice

from sparrec.data import Labels
from sparrec.server.recommendations import Answer
from sparrec.server.served_model import typed
from sparrec.server.service import Service


def users(service: Service, text: str, limit: int) -> Answer:
    ids = service.pool.serving().model.log.users
    found = (key for key in ids.keys if key.startswith(text) and service.store_client.may_use_history(key))
    return {"users": [typed(key, ids.dtype) for key in islice(found, limit)]}


def catalogue(service: Service, keys: list[str], text: str, limit: int) -> Answer:
    """The items with these ids, or else the most popular ones whose title or id holds the text."""
    served = service.pool.serving()
    catalog, data, wanted = served.model.log.catalog, served.model.scorer.data, text.casefold()
    titles = catalog.titles or [None] * len(catalog)
    order = data.fallback.order[data.known[data.fallback.order]]
    found = (row for row in order if wanted in f"{titles[row] or ''}\n{catalog.ids.keys[row]}".casefold())
    rows = [row for row in catalog.ids.find(keys) if row >= 0] if keys else islice(found, limit)
    columns = {name: column for name, column in catalog.current.items() if isinstance(column, Labels)}
    items = [
        {
            "item_id": served.item_id(catalog.ids.keys[row]),
            "title": titles[row],
            "labels": {name: _labels(column, row) for name, column in columns.items()},
            "available": bool(served.available[row]),
        }
        for row in rows
    ]
    return {"items": items}


def picture(service: Service, item: str) -> bytes | None:
    catalog = service.pool.serving().model.log.catalog
    row = int(catalog.ids.find([item])[0])
    return service.pictures.thumbnail(catalog, row, 320) if service.pictures and row >= 0 else None


def _labels(column: Labels, row: int) -> list[str]:
    return [column.names[code] for code in column.codes[column.offsets[row] : column.offsets[row + 1]]]
