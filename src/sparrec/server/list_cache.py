"""The lists that a model made lately, so that a visitor with no new event costs it no pass."""

from collections import OrderedDict
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from sparrec.server import limits
from sparrec.server.histories import UserHistory
from sparrec.server.requests import Visitor


class TopItems(NamedTuple):
    items: np.ndarray
    scores: np.ndarray
    fallback: bool


def cache_key(past: UserHistory, request: Visitor) -> bytes:
    """A digest of all that a list depends on. So no entry is ever stale: another history has another key."""
    return blake2b(to_json((past, request.filters)), digest_size=16).digest()


class ListCache:
    """An LRU cache, for one thread."""

    def __init__(self) -> None:
        self._lists: OrderedDict[bytes, TopItems] = OrderedDict()

    def get(self, key: bytes) -> TopItems | None:
        if top := self._lists.get(key):
            self._lists.move_to_end(key)
        return top

    def put(self, key: bytes, top: TopItems) -> None:
        if len(top.items) <= limits.LONGEST_CACHED:
            self._lists[key] = top
        if len(self._lists) > limits.CACHED_LISTS:
            self._lists.popitem(last=False)
