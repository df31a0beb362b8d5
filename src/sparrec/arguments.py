"""An argument of the wrong shape is refused at once, before it can be taken for something else."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from sparrec.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

_WORDS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path",
    Mapping: "a dict",
    Callable: "a function",
}
_NO_VALUES: Any = (Iterable, os.PathLike, Callable, slice)
_NO_VALUES_BY_NAME = ("Expr", "EventLog", "Ids", "Catalog")
_PLAIN_IDS = frozenset([int, str])
_EXAMPLES = {
    "where": {"brand": "Acme"},
    "context": {"store_id": 367},
    "at_most": {"brand": 2},
    "pin": {1: 42},
    "preferences": {"genres": ["Comedy", "War"]},
}
_OURS = {
    "EventLog": "an event log from sparrec.read(events)",
    "Recommender": "a model, such as sparrec.load(path) gives",
    "Comparison": "what sparrec.compare gives",
    "Simulator": "a sparrec.Simulator",
    "Cases": "ready Cases",
    "Split": "a ready Split",
}


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Holds each argument to its annotation. Tables and collections are left to the code that reads them."""
    parameters = inspect.signature(function).parameters
    shapes = {name: kinds for name, parameter in parameters.items() if (kinds := _kinds(parameter.annotation))}

    def fitted(name: str, value: Any) -> Any:
        default = parameters[name].default
        if value is None and default is not inspect.Parameter.empty:
            return False if default is True else default
        if name not in shapes or type(value) in shapes[name]:
            return value
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if any(_fits(value, kind) for kind in shapes[name]):
            return value
        if int in shapes[name] and _fits(value, float) and float(value).is_integer():
            return int(value)
        wanted = " or ".join(_WORDS.get(kind) or _OURS[kind.__name__] for kind in shapes[name])
        example = default if isinstance(default, str) else _EXAMPLES.get(name)
        if example and any(_fits(example, kind) for kind in shapes[name]):
            wanted += f", as in {example!r}"
        raise InputError(f"{name} must be {wanted}. It is {described(value)}.")

    @wraps(function)
    def checking(*arguments: Any, **options: Any) -> T:
        given = [fitted(name, value) for name, value in zip(parameters, arguments, strict=False)]
        named = {name: fitted(name, value) if name in parameters else value for name, value in options.items()}
        return function(*given, *arguments[len(given) :], **named)

    return checking


def several(values: Any, name: str) -> list[Any]:
    """One value, any flat collection of them, or a table of one column, as a list."""
    if hasattr(values, "collect_schema"):
        values = _only_column(values.lazy().collect().get_columns(), name)
    elif hasattr(values, "columns"):
        values = _only_column([own for _, own in values.items()] if hasattr(values, "iloc") else values.columns, name)
    elif getattr(values, "ndim", 1) == 0 and isinstance(values, Iterable):
        values = [values.item()]  # type: ignore[attr-defined]
    elif isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    elif isinstance(values, Mapping | bytes):
        raise InputError(f"{name} must be one value or a list of them. It is {described(values)}.")
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    values = values.tolist() if hasattr(values, "numpy") else list(values)  # or each would be a tensor of its own
    for kind in set(map(type, values)):
        if not issubclass(kind, str) and (issubclass(kind, _NO_VALUES) or kind.__name__ in _NO_VALUES_BY_NAME):
            raise InputError(f"{name} must be one value or a flat list of them. It holds the type {kind.__name__}.")
    return values


def several_ids(ids: Any, name: str) -> list[Any]:
    """`several`, where a dict stands for its keys, unless it holds lists of ids."""
    if type(ids) in (list, tuple) and _PLAIN_IDS.issuperset(map(type, ids)):
        return list(ids)
    if isinstance(ids, Mapping) and all(isinstance(own, str) or not isinstance(own, Iterable) for own in ids.values()):
        ids = ids.keys()
    ids = several(ids, name)
    if any(kind.__name__ == "bool" for kind in set(map(type, ids))):
        raise InputError(f"{name} takes ids, and not True or False. Select the ids with that mask first.")
    return ids


def described(value: object) -> str:
    return repr(value)[:80] if isinstance(value, str | Real | None) else f"of type {type(value).__name__}"


def _only_column(columns: Any, name: str) -> Any:
    if len(columns) != 1 or isinstance(columns[0], str):
        raise InputError(f"{name} takes a list of values, and not a whole table. Give one of its columns.")
    return columns[0]


def _kinds(annotation: Any) -> list[type]:
    """The types that an annotation allows, or none if it allows any that is not checked here."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    kinds = [get_origin(option) or option for option in options if option is not NoneType]
    return kinds if all(kind in _WORDS or getattr(kind, "__name__", "") in _OURS for kind in kinds) else []


def _fits(value: Any, kind: Any) -> bool:
    if kind is bool:
        return isinstance(value, Integral)
    if kind is Mapping and isinstance(value, list | tuple | str):
        return not value
    if kind in (int, float):
        return isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    return isinstance(value, kind)
