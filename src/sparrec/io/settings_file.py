"""A model's name and settings as JSON, which `tune` writes and `train` reads."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from sparrec.errors import InputError, unknown
from sparrec.io.atomic import atomic_write

MAX_BYTES = 2**16
EXAMPLE = '{"model": "cog4rec", "settings": {"dim": 64}}'


class Chosen(NamedTuple):
    model: str
    preset: str | None
    settings: dict[str, Any]


def write_settings(path: str | os.PathLike[str], chosen: Chosen) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(chosen._asdict(), indent=2) + "\n", encoding="utf-8")


def read_settings(path: str | os.PathLike[str]) -> Chosen:
    wrong = f"{path} is not a settings file. One looks like {EXAMPLE}, and `sparrec tune` writes it."
    try:
        with Path(path).open("rb") as file:
            tree = json.loads(file.read(MAX_BYTES))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(wrong) from None
    match tree:
        case {"model": str(model), "settings": dict(settings)} if isinstance(tree.get("preset"), str | None):
            if extra := [key for key in tree if key not in Chosen._fields]:
                raise unknown(f"key in {path},", extra[0], Chosen._fields)
            return Chosen(model, tree.get("preset"), settings)
    raise InputError(wrong)
