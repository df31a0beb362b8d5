"""The options of `read`, checked and in their standard form."""

import math
from collections.abc import Mapping
from dataclasses import fields
from numbers import Real
from typing import Any

from sparrec.arguments import several, several_ids
from sparrec.data import ReadOptions
from sparrec.errors import InputError, unknown
from sparrec.io.columns import check_roles
from sparrec.io.event_names import check_values
from sparrec.io.ids import keys_of
from sparrec.spelling import option


def check_options(**given: Any) -> dict[str, Any]:
    """Fields for `ReadOptions`. An option that is None is left to its default."""
    checks = {
        "columns": lambda columns: check_roles(_mapping("columns", columns)),
        "values": lambda values: check_values(_mapping("values", values)),
        "liked": lambda liked: _number("liked", liked, -math.inf),
        "visit_gap": lambda minutes: _number("visit_gap", minutes, 0),
        "ignore_events": lambda names: [name.strip().lower() for name in keys_of(several_ids(names, "ignore_events"))],
        "ignore_items": lambda ids: keys_of(several_ids(ids, "ignore_items")),
        "context": lambda headers: list(dict.fromkeys(keys_of(several(headers, "context")))),
    }
    names = [option.name for option in fields(ReadOptions)]
    for name in given:
        if name not in names:
            raise unknown("reading option", name, names)
    return {name: checks.get(name, str)(value) for name, value in given.items() if value is not None}


def _mapping(name: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"`{name}` must be a dict, not {type(value).__name__}.")
    return value


def _number(name: str, value: object, least: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) < math.inf:
        raise InputError(f"{option(name)} must be a number{' from 0 upwards' * (least == 0)}. It is {value!r}.")
    return float(value)
