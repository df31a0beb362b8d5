"""A model's settings are declared once, in a frozen class. The command line and the model file derive from it."""

from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sparrec.errors import InputError, unknown

T = TypeVar("T")
if TYPE_CHECKING:
    Open = Annotated[T, "filled in before it is used"]
else:
    Open = T | None


def left_open(**limits: Any) -> Any:
    """The default of a setting that is chosen when the model is fitted."""
    return Field(None, **limits)


@dataclass(frozen=True)
class Between:
    """Marks a setting as worth tuning within this range, as in `Annotated[float, Between(0, 1)]`."""

    low: float
    high: float
    log: bool = False  # whether ratios matter, and not differences


@dataclass(frozen=True)
class Among:
    """Marks a setting as worth tuning among these options."""

    options: tuple[int | float | str, ...]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        """Checks the values, which may be text. "auto" leaves a setting to be chosen from the log."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields)
        try:
            return cls(**{name: value for name, value in values.items() if value != "auto"})
        except ValidationError as error:
            first = error.errors()[0]
            which = (
                f"The setting {first['loc'][0]}={first['input']!r} is not valid" if first["loc"] else "Settings clash"
            )
            raise InputError(f"{which}: {first['msg'].removeprefix('Value error, ')}.") from None

    @classmethod
    def search_space(cls) -> dict[str, Between | Among]:
        marks = ((name, mark) for name, field in cls.model_fields.items() for mark in field.metadata)
        return {name: mark for name, mark in marks if isinstance(mark, Between | Among)}

    @classmethod
    def constructor_signature(cls) -> Signature:
        """Of a class that takes a `preset` and these settings."""
        named = [Parameter("preset", Parameter.KEYWORD_ONLY, default=None, annotation=str | None)]
        named += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=field.get_default(), annotation=field.annotation)
            for name, field in cls.model_fields.items()
        ]
        return Signature([*named, Parameter("settings", Parameter.VAR_KEYWORD)])

    def filled(self, **chosen: Any) -> Self:
        """With these values for the settings that were left open."""
        return self.of(self.model_dump() | {name: v for name, v in chosen.items() if getattr(self, name) is None})
