"""What every kind of list takes, whoever or whatever it is for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from sparrec.errors import InputError, notify
from sparrec.inference.answer_columns import AnswerColumns
from sparrec.inference.filters import check_count
from sparrec.inference.rules import Rules
from sparrec.io.tables import Source
from sparrec.io.user_items import UserItems
from sparrec.scorer import Scorer

Items = Iterable[object] | Source | UserItems  # some ids, or a table of user_id and item_id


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
        rules = Rules.of(catalog, where=where, block=blocked.shared, at_most=at_most, boost=boost, pin=pin)
        carried = AnswerColumns.of(catalog, columns)
        for notice in rules.notices(k):
            notify(notice)
        return cls(int(k), rules, blocked, carried)

    def without_users(self, lists: str) -> Self:
        if self.blocked.table is not None:
            raise InputError(f"{lists} for no user, so block takes a list of items here, and not a table of users.")
        return self
