"""What the page looks up: users, items and pictures."""

from itertools import islice

import numpy as np

from sparrec.data import Labels
from sparrec.server.recommendations import Answer
from sparrec.server.search import search
from sparrec.server.served_model import ServedModel, typed
from sparrec.server.service import Service


def users(service: Service, text: str, limit: int) -> Answer:
    ids = service.pool.serving().model.log.users
    found = (key for key in ids.keys if key.startswith(text) and service.store_client.may_use_history(key))
    return {"users": [typed(key, ids.dtype) for key in islice(found, limit)]}


def catalogue(service: Service, keys: list[str], text: str, limit: int) -> Answer:
    """The items with these ids, or else those of the first model that match the text best."""
    if keys:
        return {"items": [_described(*found) for key in keys if (found := _find(service, key))]}
    served = service.pool.serving()
    rows = search(served.model.log.catalog, by_popularity(served), text, limit)
    return {"items": [_described(served, row) for row in rows]}


def picture(service: Service, item: str) -> bytes | None:
    if not (service.pictures and (found := _find(service, item))):
        return None
    served, row = found
    return service.pictures.thumbnail(served.model.log.catalog, row, 320)


def by_popularity(served: ServedModel) -> np.ndarray:
    """The rows of the items that the model knows."""
    data = served.model.scorer.data
    return data.fallback.order[data.known[data.fallback.order]]


def labels(column: Labels, row: int) -> list[str]:
    return [column.names[code] for code in column.codes[column.offsets[row] : column.offsets[row + 1]]]


def _find(service: Service, item: str) -> tuple[ServedModel, int] | None:
    """The first model that has the item, and its row there."""
    rows = ((served, int(served.items.find([item])[0])) for served in (arm.served for arm in service.pool.arms))
    return next(((served, row) for served, row in rows if row >= 0), None)


def _described(served: ServedModel, row: int) -> Answer:
    catalog = served.model.log.catalog
    return {
        "item_id": served.item_id(catalog.ids.keys[row]),
        "title": catalog.titles[row] if catalog.titles else None,
        "labels": {name: labels(column, row) for name, column in catalog.current.items() if isinstance(column, Labels)},
        "available": bool(served.available[row]),
    }
