"""The models that share the traffic, and their placements, kept in step with their files and the store's items."""

import hashlib
import math
import threading
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from sparrec.data import Queries
from sparrec.data.clock import present
from sparrec.errors import InputError, unknown
from sparrec.inference.lists import top_items
from sparrec.io.added_items import Row
from sparrec.models.registry import load
from sparrec.server import limits
from sparrec.server.errors import FieldError
from sparrec.server.item_updates import check_takes, with_descriptions, with_live_values
from sparrec.server.metrics import Metrics
from sparrec.server.placement_file import Placements, read_placements
from sparrec.server.served_model import ServedModel
from sparrec.server.watched_file import WatchedFile
from sparrec.server.workers import ANY_ERROR, logger
from sparrec.store import Item

MOST_REFUSALS = 64  # while looking for the added items that a model cannot take


class Misfit(InputError):
    """The placements and the models do not go together."""


class Arm:
    """One model file, under the name by which its lists are recorded."""

    def __init__(self, path: Path, share: float) -> None:
        self.file, self.name, self.share, self.version = WatchedFile(path), path.stem, share, 1
        self.items_problem: str | None = None
        self.served = self.base = self.open()  # with the added items, and without
        self.note_age()

    def note_age(self) -> None:
        times = self.base.model.log.times
        self.written, self.newest_event = self.file.modified, None if times is None else present(times)

    def open(self) -> ServedModel:
        """A model counts as whole once it has made a list."""
        model = load(path := self.file.path)
        busiest = Queries.whole(model.log, np.array([model.scorer.data.state.lengths.argmax()]))
        if not np.isfinite(top_items(model.scorer, busiest, 1, seen="keep")[0].scores).all():
            raise InputError(f"{path} gives no list, so its weights are damaged. Copy it again, or train anew.")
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
        self.placements: Placements = {}
        self.placements_file: WatchedFile | None = None
        self._state = object()  # another after each change of files or items
        self._notices: tuple[object, list[str]] = None, []
        self._misfits: set[WatchedFile] = set()

    def open_placements(self, path: Path) -> None:
        """Once the models have the store's items, which a rule may name."""
        self.placements_file = WatchedFile(path)
        self.placements = read_placements(path)
        for notice in self._check(self.placements, {}):
            logger.warning("%s: %s", path, notice)

    def placement_notices(self) -> list[str]:
        """The rules that have no effect on the items as they are now."""
        if (state := self._state) is not self._notices[0]:
            try:
                self._notices = state, self._check(self.placements, {})
            except Misfit as error:
                self._notices = state, [str(error)]
        return self._notices[1]

    def serving(self, user: str | None = None, name: str | None = None) -> ServedModel:
        """The named model, or else the same for one user on every server and after every restart, or else the first."""
        if name is not None:
            return self._named(name).served
        if user is None or len(self.arms) == 1:
            return self.arms[0].served
        digest = hashlib.sha256(f"{self._salt}/{user}".encode(errors="surrogatepass")).digest()
        return self._by_name[bisect_right(self._bounds, int.from_bytes(digest[:6]) / 2**48)].served

    def watch(self, at_once: bool = False) -> None:
        """Reloads each file that has changed: with the misfits that were refused, if they fit it, or else alone."""
        for file in filter(None, [*(arm.file for arm in self.arms), self.placements_file]):
            with self._changing:
                if file.is_due(at_once):
                    self._misfits.discard(file)
                    with suppress(*ANY_ERROR):
                        if self._misfits:
                            self._take_up({file, *self._misfits})
                            continue
                    self._try(file)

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
                    self._apply(arm, arm.served, changed, ())
                on_live()
            for arm in self.arms if afresh or added else ():
                self._apply(arm, arm.base if afresh else arm.served, changed, added)

    def _try(self, file: WatchedFile) -> None:
        try:
            self._take_up({file})
        except ANY_ERROR as error:  # whatever is wrong with the file, what is at work stays
            self._misfits |= {file} if isinstance(error, Misfit) else set()
            self._note(file, str(error) or repr(error))

    def _take_up(self, files: set[WatchedFile]) -> None:
        """All of them or none."""
        bases, items = {arm: arm.open() for arm in self.arms if arm.file in files}, list(self._items.values())
        stocked = {arm: self._with_items(base, items, items) for arm, base in bases.items()}
        placements = self.placements
        if self.placements_file and self.placements_file in files:
            placements = read_placements(self.placements_file.path)
        self._check(placements, {arm: served for arm, (served, _) in stocked.items()})
        self.placements = placements
        for arm, base in bases.items():
            arm.base, (arm.served, arm.items_problem), arm.version = base, stocked[arm], arm.version + 1
            arm.note_age()
        self._misfits, self._state = self._misfits - files, object()
        for file in files:
            self._note(file, None)

    def _note(self, file: WatchedFile, problem: str | None) -> None:
        file.problem = problem
        if problem:
            logger.warning("Refused the new %s, and kept the old one: %s", file.path, problem)
        else:
            logger.info("Took up the new %s.", file.path)
        if file is not self.placements_file:
            self._metrics.files.labels(file.path.stem, "refused" if problem else "taken").inc()

    def _check(self, placements: Placements, replaced: Mapping[Arm, ServedModel]) -> list[str]:
        """Every model that may answer for a placement must be able to follow its rules."""
        notices, sharing = [], [arm for arm in self.arms if arm.share or arm is self.arms[0]]
        for name, own in placements.items():
            try:
                arms = [self._named(own.model)] if own.model else sharing
                notices += [
                    f"{name}: {notice}" for notice in own.check([replaced.get(arm, arm.served) for arm in arms])
                ]
            except InputError as error:
                raise Misfit(
                    f"The placement {name!r} does not fit {'it' if replaced else 'the models'}. {error}"
                ) from None
        return notices[: limits.NOTICES]

    def _named(self, name: str) -> Arm:
        arm = next((arm for arm in self.arms if name in (arm.name, arm.file.path.name)), None)
        if arm is None:
            raise FieldError("model", f"{unknown('model', name, self.shares)} These are the files that are served.")
        return arm

    def _apply(self, arm: Arm, served: ServedModel, changed: Sequence[Item], added: Sequence[Item]) -> None:
        arm.served, problem = self._with_items(served, changed, added)
        arm.items_problem, self._state = problem or arm.items_problem, object()

    def _with_items(
        self, served: ServedModel, changed: Sequence[Item], added: Sequence[Item]
    ) -> tuple[ServedModel, str | None]:
        """An item that the model cannot take does not cost it the others. Also tells of such items."""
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
        if problem := f"It goes without some added items: {errors[-1]}" if errors else None:
            logger.warning("%s: %s", served.name, problem)
        served = with_live_values(served, [{"item_id": one.item_id} | one.changes for one in changed if one.changes])
        return replace(served, unavailable=self._unavailable), problem


def _extends(item: Item | None, earlier: Item) -> bool:
    """Whether it still says something of all that it did. After a restore from a backup it may not."""
    if item is None or (item.attributes is None and earlier.attributes is not None):
        return False
    return (item.changes or {}).keys() >= (earlier.changes or {}).keys()
