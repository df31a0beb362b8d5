"""A MkDocs hook that writes the manual's reference, by looking at the public names as a program would find them."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, get_args, get_origin
from unittest.mock import Mock

import typer
from mkdocs.structure.files import File, Files

import sparrec
import sparrec.store
from sparrec.cli.app import app
from sparrec.models.base import Recommender
from sparrec.models.registry import MODELS, model_class
from sparrec.server.app import create_app

ROOT = Path(__file__).parent.parent
FOR_CONTRIBUTORS = ("architecture", "contributing")
IN_SUBMODULES = (
    "data.splits.Split",
    "datasets.prepare",
    "evaluation.fit_and_compare",
    "evaluation.protocols.top_n_exam",
    "features.content.encoded_like",
    "features.pictures.Pictures",
    "io.items.read_items",
    "settings.Among",
    "settings.Between",
    "settings.Settings",
    "spark.read",
    "spark.recommend",
)
# Public, though the manual never writes them after a dot or before a bracket.
ALSO_PUBLIC = {"sparrec.Comparison": {"failures", "notes", "ranking", "reference", "runs", "twins"}}
# The manual's `.study` is that of a search, and its `.json` a file's name.
NAMESAKES = {"study", "json"}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
LINE = 88  # characters of a signature, past which each parameter gets a line


def python() -> Iterator[str]:
    yield "# Python API"
    named, models = named_in_the_manual(), [model_class(name) for name in MODELS]
    shared = _members(Recommender, named)
    yield "## Every model"
    yield "A model's class takes `preset` and [its settings](settings.md) as keyword arguments."
    yield "After `fit`, `settings` holds them with those that fitting chose, and `record` has each epoch's figures."
    for member in shared:
        yield from _member("model", Recommender, member)
    yield "## Model classes"
    for name, kind in zip(MODELS, models, strict=True):
        yield f"### sparrec.{kind.__name__}"
        yield f"{_doc(kind)} See [its settings](settings.md#{name})."
        for member in _members(kind, named):
            if member not in shared:
                yield from _member(f"sparrec.{kind.__name__}", kind, member, level=4)
    parts = {
        "Functions, results and errors": [f"sparrec.{name}" for name in sorted(sparrec.__all__, key=str.lower)],
        "The event store": [f"sparrec.store.{name}" for name in sorted(sparrec.store.__all__, key=str.lower)],
        "In submodules": [f"sparrec.{name}" for name in IN_SUBMODULES],
    }
    for title, paths in parts.items():
        yield f"## {title}"
        for path in paths:
            if (thing := resolve_name(":".join(path.rsplit(".", 1)))) not in models:
                yield from _public(path, thing, named | ALSO_PUBLIC.get(path, set()))


def settings() -> Iterator[str]:
    yield "# Settings and presets"
    yield "Every model's hyperparameters. A default of `auto` is chosen from the log, or on validation."
    for name in MODELS:
        kind = model_class(name)
        yield f"## {name}"
        yield f"`sparrec.{kind.__name__}`. {_doc(kind)}"
        yield _settings_table(kind)


def options() -> Iterator[str]:
    yield "# Command-line options"
    root: Any = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        called = f"sparrec {name}".strip()
        context = command.context_class(command, info_name=called, terminal_width=110)
        yield f"## {called}"
        yield f"```text\n{command.get_help(context)}\n```"


def http() -> Iterator[str]:
    yield "# HTTP API"
    yield "[Serving](../serving.md) explains the routes, and lists their limits and error statuses."
    document = create_app(Mock()).openapi()
    schemas = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            status = min(route["responses"])  # that of success
            yield f"## {method.upper()} {path}"
            yield f"{route['description']} Success is status {status}."
            rows = [
                _field_row(f"`{given['name']}` (in the {given['in']})", given["schema"], given["required"], schemas)
                for given in route.get("parameters", [])
            ]
            yield _table(["Parameter", "Type", "Default", "Meaning"], rows)
            for side, body in (("Request", route.get("requestBody", {})), ("Response", route["responses"][status])):
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                rows = list(_field_rows("", schema, schemas, side == "Request"))
                yield _table([f"{side} field", "Type", "Default", "Meaning"], rows)


def on_files(files: Files, config: Any) -> Files:
    for page in (python, settings, options, http):
        content = "\n\n".join(filter(None, page()))
        files.append(File.generated(config, f"reference/{page.__name__}.md", content=content))
    return files


def named_in_the_manual() -> set[str]:
    """A class's member is public if the manual names it. The rest are hooks for writing a method."""
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.stem not in FOR_CONTRIBUTORS)]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    return {name for pair in re.findall(r"\w\.(\w+)|`(\w+)\(", text) for name in pair} - NAMESAKES | {"fit", "save"}


def _public(path: str, thing: Any, named: set[str]) -> Iterator[str]:
    yield f"### {_plain(path)}"
    if not callable(thing):
        yield f"`{thing!r}`"
    elif not inspect.isclass(thing):
        yield from (_signature(path, thing), _doc(thing))
    elif issubclass(thing, BaseException):
        yield f"{_doc(thing)} A subclass of {' and '.join(f'`{base.__name__}`' for base in thing.__bases__)}."
    else:
        members = _members(thing, named)
        # Logs and results are made by sparrec, and not by its users.
        yield from ("" if is_dataclass(thing) and members else _signature(path, thing), _doc(thing))
        for member in [] if issubclass(thing, tuple) else members:
            yield from _member(path, thing, member, level=4)
        if hasattr(thing, "settings_type"):
            yield _settings_table(thing)


def _members(kind: type, named: set[str]) -> list[str]:
    columns = [field.name for field in fields(kind)] if is_dataclass(kind) else []
    return [member for member in sorted({*dir(kind), *columns} & named) if not member.startswith("_")]


def _member(owner: str, kind: type, name: str, level: int = 3) -> Iterator[str]:
    yield f"{'#' * level} {owner}.{name}"
    member = getattr(kind, name, None)
    getter = getattr(member, "fget", None) or getattr(member, "func", None)
    if getter:
        yield f"A property, of type `{_type(inspect.signature(getter).return_annotation)}`. {_doc(getter)}"
    elif callable(member):
        yield from (_signature(name, member), _doc(member))
    else:
        declared = (inspect.get_annotations(base).get(name) for base in kind.__mro__)
        yield f"An attribute, of type `{_type(next(filter(None, declared), type(member)))}`."


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parts: list[str] = []
    for parameter in signature.parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if parameter.name != "self":
            bare = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
            typed = "" if parameter.annotation is parameter.empty else f": {_type(parameter.annotation)}"
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            parts.append(bare + typed + default)
    silent = inspect.isclass(function) or signature.return_annotation is signature.empty
    gives = "" if silent else f" -> {_type(signature.return_annotation)}"
    text = f"{name}({', '.join(parts)}){gives}"
    if len(text) > LINE:
        text = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){gives}"
    return f"```python\n{text}\n```"


def _type(annotation: Any) -> str:
    """Without the modules that define the types, which are not public."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", re.sub(r"ForwardRef\('(.*?)'\)", r"\1", text))


def _doc(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "") if inspect.isclass(thing) else inspect.getdoc(thing) or ""
    text, _, arguments = text.partition("\nArgs:\n")
    text += re.sub(r"^ {4}(\w+): ", r"- `\1`: ", f"\n{arguments}", flags=re.MULTILINE).rstrip()
    return "" if text.startswith(f"{thing.__name__}(") else text  # Python's own, for a record that has none


def _settings_table(kind: Any) -> str:
    rows = []
    for name, field in kind.settings_type.model_fields.items():
        bounds = [
            f"{sign} {getattr(mark, key):,}"
            for mark in field.metadata
            for key, sign in BOUNDS.items()
            if hasattr(mark, key)
        ]
        values = [f"`{option}`" for option in _literals(field.annotation)] + bounds
        presets = [_value(preset[name]) if name in preset else "" for preset in kind.presets.values()]
        rows.append([f"`{name}`", _value(field.default), *presets, ", ".join(values), field.description or ""])
    return _table(["Setting", "Default", *(f"Preset `{name}`" for name in kind.presets), "Values", "Meaning"], rows)


def _literals(annotation: Any) -> Sequence[Any]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [option for part in get_args(annotation) for option in _literals(part)]


def _value(value: Any) -> str:
    return f"`{'auto' if value is None else repr(value)}`"


def _field_rows(prefix: str, schema: dict[str, Any], schemas: dict[str, Any], request: bool) -> Iterator[list[str]]:
    """A field of a nested record is named by its path, as in `items.score`."""
    schema = _resolved(schema, schemas)
    for part in (*schema.get("anyOf", []), *schema.get("allOf", []), *filter(None, [schema.get("items")])):
        yield from _field_rows(prefix, part, schemas, request)
    for name, field in schema.get("properties", {}).items():
        yield _field_row(f"`{prefix}{name}`", field, request and name in schema.get("required", []), schemas)
        yield from _field_rows(f"{prefix}{name}.", field, schemas, request)


def _field_row(label: str, field: dict[str, Any], required: bool, schemas: dict[str, Any]) -> list[str]:
    default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
    return [label, _json_type(field, schemas), "Required" if required else default, field.get("description", "")]


def _json_type(schema: dict[str, Any], schemas: dict[str, Any]) -> str:
    schema = _resolved(schema, schemas)
    if "enum" in schema:
        return " or ".join(f"`{option}`" for option in schema["enum"])
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(_json_type(part, schemas) for part in schema["anyOf"]))
    if schema.get("items"):
        return f"array of ({_json_type(schema['items'], schemas)})"
    return schema.get("type", "any")


def _resolved(schema: dict[str, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _table(headers: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows] if rows else []
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(text: str) -> str:
    """A bar within backticks ends no cell."""
    return re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or "&#124;", " ".join(text.split()))


def _plain(text: str) -> str:
    return text.replace("__", r"\_\_")
