"""A MkDocs hook that writes the manual's reference from the code."""

from typing import Any

import typer
from mkdocs.structure.files import File, Files

import sparrec
from sparrec.cli.app import app
from sparrec.models.registry import MODELS, model_class


def options() -> str:
    root: Any = typer.main.get_command(app)
    pages = ["# Every option"]
    for name, command in root.commands.items():
        context = command.context_class(command, info_name=f"sparrec {name}", terminal_width=110)
        pages.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(pages)


def python() -> str:
    """Models share their methods, so those are given once."""
    models = {model_class(name) for name in MODELS}
    others = [getattr(sparrec, name) for name in sorted(sparrec.__all__) if not name.startswith("_")]
    shared = "fit, recommend, rerank, similar, together, audience, with_items, with_index, save"
    pages = [
        "# The Python library",
        f"::: sparrec.models.base.Recommender\n    options: {{inherited_members: true, members: [{shared}]}}",
    ]
    pages += [f"::: {thing.__module__}.{thing.__name__}" for thing in others if thing not in models]
    pages.append("::: sparrec.spark\n    options: {members: [read, recommend]}")
    return "\n\n".join(pages)


def settings() -> str:
    pages = ["# Every setting", "A default of `auto` is chosen from the log, or on validation."]
    for name in MODELS:
        kind = model_class(name)
        rows = [
            f"| `{key}` | `{'auto' if field.default is None else repr(field.default)}` | {_line(field.description)} |"
            for key, field in kind.settings_type.model_fields.items()
        ]
        table = "\n".join(["| Setting | Default | Meaning |", "| --- | --- | --- |", *rows]) if rows else ""
        pages.append(f"## {name}\n\n`sparrec.{kind.__name__}`. {_line(kind.__doc__)}\n\n{table}")
    return "\n\n".join(pages)


def _line(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "&#124;")


def on_files(files: Files, config: Any) -> Files:
    for page in (options, python, settings):
        files.append(File.generated(config, f"reference/{page.__name__}.md", content=page()))
    return files
