"""The models that share the traffic, kept in step with their files and with the store's items."""

import hashlib
import math
import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from sparrec.data import Queries
from sparrec.errors import InputError
from sparrec.inference.lists import top_items
from sparrec.io.added_items import Row
from sparrec.models.registry import load
from sparrec.server.item_updates import check_takes, with_descriptions, with_live_values
from sparrec.server.metrics import Metrics
from sparrec.server.served_model import ServedModel
from sparrec.server.workers import ANY_ERROR, logger
from sparrec.store import Item

Stamp = tuple[int, ...] | None
MOST_REFUSALS = 64  # while looking for the added items that a model cannot take


class Arm:
    """One model file, under the name by which its lists are recorded."""

    def __init__(self, path: Path, share: float) -> None:
        self.path, self.name, self.share, self.version = path, path.stem, share, 1
        self.file_problem: str | None = None
        self.items_problem: str | None = None
        self.tried = self.noticed = self.stamp()
        self.served = self.base = self.open()  # with the added items, and without

    def stamp(self) -> Stamp:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def open(self) -> ServedModel:
        """A model counts as whole once it has made a list."""
        model = load(self.path)
        busiest = Queries.whole(model.log, np.array([model.scorer.data.state.lengths.argmax()]))
        if not np.isfinite(top_items(model.scorer, busiest, 1, seen="keep")[0].scores).all():
            raise InputError(f"{self.path} gives no list, so its weights are damaged. Copy it again, or train anew.")
        if model.log.user_table or model.log.context_columns:
            _ = model.scorer.data.segment_popularity  # counted now, and not while a visitor waits
        return ServedModel(self.name, model, model.scorer, model.log.catalog.ids.dtype)


class ModelPool:
    def __init__(self, paths: Sequence[Path], shares: Sequence[float], images: Path | None, metrics: Metrics) -> None:
        shares = shares or [1.0] * len(paths)
        if len(shares) != len(paths) or not all(0 <= share < math.inf for share in shares) or not sum(shares):
            raise InputError(f"Give one --share for each of the {len(paths)} models, from 0 upwards and not all 0.")
        names = [path.stem for path in paths]
        if len(set(names)) < len(names):
            raise InputError("Lists are recorded under their model's file name. Give each file a name of its own.")
        self.arms = [Arm(path, share / sum(shares)) for path, share in zip(paths, shares, strict=True)]
        self.shares = {arm.name: arm.share for arm in self.arms}
        self._by_name = sorted(self.arms, key=lambda arm: arm.name)
        self._bounds = list(accumulate(arm.share for arm in self._by_name))[:-1]
        self._salt = "/".join(sorted(names))  # so that another test divides the users anew
        self._images, self._metrics = images, metrics
        self._items: dict[str, Item] = {}  # all that the store has
        self._unavailable: frozenset[str] = frozenset()
        self._changing = threading.Lock()

    def serving(self, user: str | None = None) -> ServedModel:
        """The same model for one user, on every server and after every restart. Without a user, the first."""
        if user is None or len(self.arms) == 1:
            return self.arms[0].served
        digest = hashlib.sha256(f"{self._salt}/{user}".encode(errors="surrogatepass")).digest()
        return self._by_name[bisect_right(self._bounds, int.from_bytes(digest[:6]) / 2**48)].served

    def watch(self, at_once: bool = False) -> None:
        """Reloads each file that has changed, and has then stayed as it is since the last call."""
        for arm in self.arms:
            with self._changing:
                stamp, before = arm.stamp(), arm.noticed
                arm.noticed = stamp
                if stamp != arm.tried and (at_once or stamp == before):
                    arm.tried = stamp
                    self._reload(arm)

    def check_items(self, rows: Sequence[Row]) -> None:
        """Refuses items that none of the models can take."""
        errors = []
        for arm in self.arms:
            try:
                return check_takes(arm.served, rows, self._images)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def change_items(self, items: Sequence[Item], whole: bool, on_live: Callable[[], None]) -> None:
        """`on_live` is called once filters and rules follow, and before new items are embedded, which takes longer."""
        with self._changing:
            told = {item.item_id: item for item in items}
            afresh = whole and not all(_extends(told.get(key), item) for key, item in self._items.items())
            held = {} if afresh else self._items
            changed = [item for item in items if item != held.get(item.item_id)]
            added = [item for item in changed if item.attributes != getattr(held.get(item.item_id), "attributes", None)]
            self._unavailable = frozenset() if whole else self._unavailable - told.keys()
            self._unavailable |= {item.item_id for item in items if not item.available}
            held.update(told)
            self._items = held
            if not afresh:
                for arm in self.arms:
                    arm.served = self._with_items(arm, arm.served, changed, ())
                on_live()
            for arm in self.arms if afresh or added else ():
                arm.served = self._with_items(arm, arm.base if afresh else arm.served, changed, added)

    def _reload(self, arm: Arm) -> None:
        try:
            served = arm.open()
        except ANY_ERROR as error:  # whatever is wrong with the file, the model at work stays
            arm.file_problem = str(error) or repr(error)
            logger.warning("Refused the new %s, and kept the old one: %s", arm.path, arm.file_problem)
        else:
            arm.file_problem = arm.items_problem = None
            items = list(self._items.values())
            arm.served, arm.base = self._with_items(arm, served, items, items), served
            arm.version += 1
            logger.info("Took up the new %s.", arm.path)
        self._metrics.files.labels(arm.name, "refused" if arm.file_problem else "taken").inc()

    def _with_items(self, arm: Arm, served: ServedModel, changed: Sequence[Item], added: Sequence[Item]) -> ServedModel:
        """An item that the model cannot take does not cost it the others."""
        new = [item for item in added if item.attributes is not None and not served.has_learned(item.item_id)]
        rows: list[Row] = [{"item_id": item.item_id} | (item.attributes or {}) for item in new]
        waiting, errors = [rows] if rows else [], list[InputError]()
        while waiting:
            part = waiting.pop()
            try:
                served = with_descriptions(served, part, self._images, lenient=True)
            except InputError as error:
                errors.append(error)
                if len(part) > 1 and len(errors) < MOST_REFUSALS:
                    waiting += [part[len(part) // 2 :], part[: len(part) // 2]]
        if errors:
            arm.items_problem = f"It goes without some added items: {errors[-1]}"
            logger.warning("%s: %s", arm.name, arm.items_problem)
        served = with_live_values(served, [{"item_id": one.item_id} | one.changes for one in changed if one.changes])
        return replace(served, unavailable=self._unavailable)


def _extends(item: Item | None, earlier: Item) -> bool:
    """Whether it still says something of all that it did. After a restore from a backup it may not."""
    if item is None or (item.attributes is None and earlier.attributes is not None):
        return False
    return (item.changes or {}).keys() >= (earlier.changes or {}).keys()
