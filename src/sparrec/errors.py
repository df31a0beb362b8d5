"""The errors that sparrec raises on purpose."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class SparrecError(Exception):
    """A failure whose message is written for the user."""


class InputError(SparrecError, ValueError):
    """A mistake in a file, a table or an argument. The message names the place and the remedy."""


class NoEvents(InputError):
    """A source of events holds none. That stops training, but not an update."""

    def __init__(self, message: str, source: str = "") -> None:
        super().__init__(message)
        self.source = source


class UpdateRefused(SparrecError):
    """An update validated clearly worse than the model that it began from. `before` and `after` are their scores."""

    def __init__(self, message: str, before: float = 0.0, after: float = 0.0) -> None:
        super().__init__(message)
        self.before, self.after = before, after


class TrainingError(SparrecError, RuntimeError):
    """Training could not go on."""


class Notice(UserWarning):
    """Work goes on, but not quite as the user may expect."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def require_extra(work: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{work} needs the extra {extra!r}. Run: pip install 'sparrec[{extra}]'")


def unknown(what: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    choices = sorted(choices)
    spellings = {choice.lower(): choice for choice in choices}
    hint = "".join(f" Did you mean {spellings[near]!r}?" for near in get_close_matches(name.lower(), spellings, n=1))
    offer = f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."
    return InputError(f"Unknown {what} {name!r}.{hint} {offer}")
