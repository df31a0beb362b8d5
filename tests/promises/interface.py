"""The public interface as plain facts: for each function, model, command and route, what it offers and requires."""

import inspect
from collections import defaultdict
from dataclasses import fields, is_dataclass
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin
from unittest.mock import Mock

import typer

import sparrec
import sparrec.store
from sparrec.cli.app import app
from sparrec.models.base import Recommender
from sparrec.models.registry import MODELS, model_class
from sparrec.server.app import create_app

REQUIRES = "requires "
ALSO_IN_THE_MANUAL = (
    "data.splits.Split",
    "evaluation.fit_and_compare",
    "evaluation.protocols.top_n_exam",
    "features.content.encoded_like",
    "features.pictures.Pictures",
    "io.items.read_items",
    "settings.Among",
    "settings.Between",
    "settings.Settings",
)


def interface(is_public=lambda member: True):
    """Owner → facts. `is_public` chooses among the members of classes."""
    facts = defaultdict(list)
    for owner, fact in (*_python(is_public), *_settings(), *_commands(), *_routes()):
        facts[owner] += [fact] * (fact not in facts[owner])
    return dict(facts)


def broken(promised, now):
    """What would stop a program that was written against `promised`: an offer that is gone, or a new requirement."""
    found = []
    for owner, facts in promised.items():
        if owner not in now:
            found.append(f"{owner} is gone")
            continue
        found += [f"{owner} lost: {fact}" for fact in facts if fact not in now[owner] and not fact.startswith(REQUIRES)]
        found += [f"{owner} now {fact}" for fact in now[owner] if fact not in facts and fact.startswith(REQUIRES)]
    return found


def call_facts(function):
    yield "call"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        name, default = parameter.name, parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield parameter.kind.description
        elif name != "self":
            yield name
            if parameter.kind != parameter.KEYWORD_ONLY:
                yield f"{name} at {place}"
            if default is parameter.empty:
                yield REQUIRES + name
            elif isinstance(default, str | int | float):
                yield f"{name}={default!r}"


def _python(is_public):
    exported = [f"{module.__name__}.{name}" for module in (sparrec, sparrec.store) for name in sorted(module.__all__)]
    for owner in (*exported, *(f"sparrec.{name}" for name in ALSO_IN_THE_MANUAL)):
        thing = resolve_name(":".join(owner.rsplit(".", 1)))
        yield owner, "import"
        if inspect.isfunction(thing):
            yield from ((owner, fact) for fact in call_facts(thing))
        elif inspect.isclass(thing):
            yield from _class(owner, thing, is_public)


def _class(owner, kind, is_public):
    if issubclass(kind, BaseException):
        yield from ((owner, f"is {base.__name__}") for base in kind.__mro__)
        return
    columns = [field.name for field in fields(kind)] if is_dataclass(kind) else []
    if not columns:  # results and logs are made by sparrec, not by its users
        settings = kind.settings_type.model_fields if issubclass(kind, Recommender) and hasattr(kind, "name") else ()
        facts = (fact for fact in call_facts(kind) if fact.partition("=")[0] not in settings)  # see `_settings`
        yield from ((owner, fact) for fact in facts)
    # The manual's `.study` is that of a search, and its `.json` a file's name.
    namesakes = {"study"} if issubclass(kind, Recommender) else {"json"}
    for member in sorted({*dir(kind), *columns} - namesakes):
        if not member.startswith("_") and is_public(member):
            yield owner, f".{member}"
            if inspect.isfunction(method := getattr(kind, member, None)) or inspect.ismethod(method):
                yield from ((f"{owner}.{member}", fact) for fact in call_facts(method))


def _settings():
    """Their defaults are not promised: a later release may find better ones."""
    for name in MODELS:
        kind, owner = model_class(name), f"model {name}"
        yield owner, kind.__name__
        yield from ((owner, f"preset {preset}") for preset in kind.presets)
        for setting, field in kind.settings_type.model_fields.items():
            yield owner, setting
            yield from ((owner, f"{setting}={option}") for option in _options(field.annotation))
            if field.is_required():
                yield owner, REQUIRES + setting


def _options(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [option for part in get_args(annotation) for option in _options(part)]


def _commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        owner = f"command sparrec {name}".strip()
        yield owner, "run"
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        for parameter in command.params:
            if parameter in arguments:
                spellings = [f"argument {arguments.index(parameter) + 1}"]
            else:
                value = "" if parameter.is_flag else " VALUE"
                spellings = [flag + value for flag in (*parameter.opts, *parameter.secondary_opts)]
            for spelling in spellings:
                yield owner, spelling
                if parameter.multiple:
                    yield owner, f"{spelling} repeats"
            if parameter.required:
                yield owner, REQUIRES + spellings[0]


def _routes():
    document = create_app(Mock()).openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            owner = f"route {method.upper()} {path}"
            yield owner, "answer"
            for parameter in route.get("parameters", []):
                yield owner, f"{parameter['in']} {parameter['name']}"
                if parameter["required"]:
                    yield owner, REQUIRES + parameter["name"]
            status = min(route["responses"])  # that of success
            yield owner, f"status {status}"
            for side, body in (("request", route.get("requestBody", {})), ("response", route["responses"][status])):
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from _fields(f"{owner} {side}", schema, document["components"]["schemas"], side == "request")


def _fields(owner, schema, named, is_request):
    """A nested record is an owner of its own, so a new optional one may have required fields."""
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]]
    for part in (*schema.get("anyOf", []), *schema.get("allOf", []), *filter(None, [schema.get("items")])):
        yield from _fields(owner, part, named, is_request)
    for name, field in schema.get("properties", {}).items():
        yield owner, name
        yield from ((owner, f"{name}={option}") for option in field.get("enum", []))
        if is_request and name in schema.get("required", []):
            yield owner, REQUIRES + name
        yield from _fields(f"{owner}.{name}", field, named, is_request)
