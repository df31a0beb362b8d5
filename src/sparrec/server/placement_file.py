"""The placements file: for each name, a kind of list, its rules and its model."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter, ValidationError, field_validator, model_validator

from sparrec.errors import InputError
from sparrec.server import limits
from sparrec.server.errors import first_mistake
from sparrec.server.fields import Name, PlacementName, Seen
from sparrec.server.requests import Listing
from sparrec.server.responses import naming_unknown
from sparrec.server.served_model import ServedModel

RELATIONS = ("similar", "together", "substitutes")
EXAMPLE = 'a line such as [home], with settings such as kind = "new" below it'


class NamedPlacement(Listing):
    kind: Literal["recommend", "new", "again", "cart", "similar", "together", "substitutes", "audience"] | None = None
    model: Name | None = None
    seen: Seen | None = None

    @field_validator("kind", "seen", mode="before")
    @classmethod
    def _in_any_case(cls, word: object) -> object:
        return word.strip().lower() if isinstance(word, str) else word

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.seen and self.kind not in (None, "recommend", "cart"):
            raise ValueError(f"seen does not go with the kind {self.kind!r}. Take it out")
        if self.kind == "audience" and not self.suits_audiences:
            raise ValueError("An audience takes only a model and k")
        return self

    @property
    def suits_audiences(self) -> bool:
        return self.kind in (None, "audience") and self.model_fields_set <= {"kind", "model", "k"}

    def check(self, models: Sequence[ServedModel]) -> list[str]:
        """Refuses rules that one of these models cannot follow. Gives notices of those that have no effect."""
        notices, k = [], self.k if "k" in self.model_fields_set else limits.K
        for served in models:
            served.columns(self.columns)
            rules = served.rules.of(self)
            notices += [*rules.notices(k), *naming_unknown("block", served.unknown(self.block))]
            if not served.scorer.data.known_of(rules.allowed).any():
                notices.append("No available item passes its filters, so its lists are empty.")
        return list(dict.fromkeys(notices))


Placements = Mapping[str, NamedPlacement]
_PLACEMENTS = TypeAdapter(dict[PlacementName, NamedPlacement])


def read_placements(path: Path) -> Placements:
    tables = _tables(path)
    if not tables:  # as after a copy that failed, which must not drop every rule
        raise InputError(f"{path.name} names no placement. Begin each with {EXAMPLE}.")
    if len(tables) > limits.PLACEMENTS:
        raise InputError(f"{path.name} may have at most {limits.PLACEMENTS} placements. It has {len(tables):,}.")
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{path.name}: {name[:80]!r} is not a placement. Begin each with {EXAMPLE}.")
        if name != name.strip() and name.strip() in tables:
            raise InputError(f"{path.name} has {name.strip()[:80]!r} twice, once with spaces around it. Keep one.")
    try:
        return _PLACEMENTS.validate_python(json.loads(json.dumps(tables, default=str)))  # dates become text
    except ValidationError as error:
        first = error.errors()[0]
        field, message = first_mistake(first, [step for step in first["loc"] if step != "[key]"])
        raise InputError(f"{path.name}: {field}: {message}.") from None


def _tables(path: Path) -> dict[str, object]:
    try:
        if path.stat().st_size > limits.BODY_BYTES:
            raise InputError(f"{path.name} may have at most {limits.BODY_BYTES:,} bytes. Is it the placements file?")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check --placements.") from None
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as plain text, in UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path.name} is not valid TOML: {error}. Put text, and names with spaces or accents, in straight quotes, "
            'as in ["front page"] and kind = "new".'
        ) from None
