"""A request's filters and rules in row numbers. A shop sends the same few again and again, so they are kept."""

import json
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from sparrec.data import Catalog
from sparrec.inference.filters import allowed_items
from sparrec.inference.rules import RuleError, Rules
from sparrec.server import limits
from sparrec.server.errors import FieldError
from sparrec.server.requests import Filters


class RequestRules:
    """For one state of the items."""

    def __init__(self, catalog: Catalog, available: np.ndarray) -> None:
        largest = len(catalog) * (1 + limits.BOOSTS)  # bytes of one entry
        size = int(np.clip(limits.CACHED_RULES_BYTES // largest, 4, limits.CACHED_RULES))
        self._catalog, self._shared = catalog, lru_cache(size)(partial(_of_json, catalog, available))

    def of(self, request: Filters) -> Rules:
        """A mistake is laid to its field."""
        rules = self._shared(request.rules)
        if not request.block:
            return rules
        return _within(self._catalog, rules, allowed_items(self._catalog, {}, request.block), "it is blocked")


def _of_json(catalog: Catalog, available: np.ndarray, given: bytes) -> Rules:
    try:
        arguments = json.loads(given)
        also = arguments.pop("also", None)
        rules = Rules.of(catalog, **arguments)
        if also:
            rules = _within(
                catalog, rules, Rules.of(catalog, where=also).allowed, "the placement's filter leaves it out"
            )
        return _within(catalog, rules, available, "it is not available")
    except RuleError as error:
        raise FieldError(error.argument, str(error)) from None


def _within(catalog: Catalog, rules: Rules, allowed: np.ndarray, reason: str) -> Rules:
    kept, rules = allowed[rules.pins.items], rules.within(allowed)
    rules.allowed.flags.writeable = False
    lost = zip(rules.pins.places[~kept].tolist(), rules.pins.items[~kept].tolist(), strict=True)
    remarks = [
        f"The item {catalog.ids.keys[item]!r} is not pinned at position {at + 1}, as {reason}." for at, item in lost
    ]
    return replace(rules, pins=rules.pins[kept], remarks=(*rules.remarks, *remarks))
