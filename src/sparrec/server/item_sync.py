"""Keeps a server's items in step with the store, whichever server changed them.

No answer rests on a look at the store that is older than `FRESH_SECONDS`, and a change is acknowledged only that long
after it was stored. So a request that is sent after the acknowledgement follows the change, on every server.
"""

import math
import threading
import time
from contextlib import suppress

from sparrec.server import limits
from sparrec.server.errors import Overloaded
from sparrec.server.model_pool import ModelPool
from sparrec.server.store_client import StoreClient
from sparrec.server.workers import WorkerPool


class ItemSync:
    def __init__(self, store_client: StoreClient, pool: ModelPool) -> None:
        self._store_client, self._pool, self._worker = store_client, pool, WorkerPool("sync")
        self._syncing, self._progress = threading.Lock(), threading.Condition()
        self._followed = 0  # the store's revision that filters and rules have reached
        self._looked = -math.inf
        self._is_late = False  # whether a request has waited in vain, so that the next ones need not

    def sync(self) -> None:
        with self._syncing:
            if any(changes := self._store_client.sync()):
                self._pool.change_items(*changes, on_live=self._note_progress)
            self._note_progress()

    def catch_up(self) -> None:
        """Before an answer. It waits for live values and availability, but never for new items to be embedded."""
        if (now := time.monotonic()) - self._looked < limits.FRESH_SECONDS or self._is_late:
            return
        if (revision := self._store_client.items_revision()) > self._followed:
            with suppress(Overloaded):  # then one is about to run anyway
                self._worker.submit(self.sync)
            with self._progress:
                self._is_late = not self._progress.wait_for(lambda: self._followed >= revision, limits.CATCH_UP_SECONDS)
        self._looked = now

    def close(self) -> None:
        self._worker.close()

    def _note_progress(self) -> None:
        with self._progress:
            self._followed, self._is_late = self._store_client.synced_revision, False
            self._progress.notify_all()
