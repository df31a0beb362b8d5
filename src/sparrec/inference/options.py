"""What every kind of list takes, whoever or whatever it is for."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

from sparrec.data import Catalog
from sparrec.errors import InputError, notify
from sparrec.inference.answer_columns import AnswerColumns
from sparrec.inference.filters import check_count
from sparrec.inference.rules import Rules
from sparrec.io.tables import Source
from sparrec.io.user_items import UserItems
from sparrec.scorer import Scorer

Items = Iterable[object] | Source | UserItems  # some ids, or a table of user_id and item_id


KEPT_RULES, LONGEST_KEPT = 8, 10_000  # for each catalogue; characters
_RULES: WeakKeyDictionary[Catalog, dict[str, Rules]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Options:
    k: int
    rules: Rules
    blocked: UserItems
    columns: AnswerColumns

    @classmethod
    def of(
        cls,
        scorer: Scorer[Any],
        k: int,
        where: Mapping[str, object] | None,
        block: Items,
        at_most: Mapping[str, int] | None,
        boost: object,
        pin: object,
        columns: object = None,
    ) -> Self:
        catalog = scorer.log.catalog
        check_count("k", k)
        blocked = UserItems.of(block, "block", catalog.ids)
        rules = _rules(catalog, where=where, block=blocked.shared, at_most=at_most, boost=boost, pin=pin)
        carried = AnswerColumns.of(catalog, columns)
        for notice in rules.notices(k):
            notify(notice)
        return cls(int(k), rules, blocked, carried)

    def without_users(self, lists: str) -> Self:
        if self.blocked.table is not None:
            raise InputError(f"{lists} for no user, so block takes a list of items here, and not a table of users.")
        return self


def _rules(catalog: Catalog, **given: Any) -> Rules:
    """A program asks with the same few again and again. A column that changes makes a new catalogue."""
    try:
        key = json.dumps(given)
    except (TypeError, ValueError, RecursionError):  # not plain data
        return Rules.of(catalog, **given)
    kept = _RULES.setdefault(catalog, {})
    if (rules := kept.get(key)) is None:
        rules = Rules.of(catalog, **given)
        if len(kept) >= KEPT_RULES:
            kept.clear()
        if len(key) <= LONGEST_KEPT:
            kept[key] = rules
    return rules
