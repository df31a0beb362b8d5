"""Known users' scores, kept from one request to the next. Filters and k apply afterwards, so they may differ."""

import operator
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

import numpy as np

CACHE_BYTES = 2**25  # for each model
ENTRY_BYTES = 512  # beside the scores


class ScoreCache:
    """Gives up the least recently used. It holds for the very objects in `sources`, which the scores follow from."""

    def __init__(self, sources: tuple[object, ...]) -> None:
        self.sources = sources
        self._scores: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, owner: object, sources: tuple[object, ...]) -> "ScoreCache":
        """The owner's, or an empty one once any source has been replaced. A copy of the owner starts without."""
        cache = _CACHES.get(owner)
        if cache is None or not all(map(operator.is_, cache.sources, sources)):
            cache = _CACHES[owner] = cls(sources)
        return cache

    def get(self, key: Hashable, make: Callable[[], np.ndarray]) -> np.ndarray:
        """A copy, which the caller may overwrite."""
        with self._lock:
            if (scores := self._scores.get(key)) is not None:
                self._scores.move_to_end(key)
                return scores.copy()
        scores = make()
        with self._lock:
            self._scores[key] = scores
            while len(self._scores) * (scores.nbytes + ENTRY_BYTES) > CACHE_BYTES:
                self._scores.popitem(last=False)
        return scores.copy()


_CACHES: WeakKeyDictionary[object, ScoreCache] = WeakKeyDictionary()
