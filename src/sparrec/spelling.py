"""Options as their reader would type them: a message names an argument in Python, and a flag on the command line."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Any other argument's flag is its name with dashes.
FLAGS = {
    "columns": "--column",
    "values": "--value",
    "ignore_events": "--ignore-event",
    "ignore_items": "--ignore-item",
    "ignore_users": "--ignore-user",
    "guests": "--guest",
    "start_from": "--from",
}

_command_line = False  # for the whole process, as a command's threads write messages too


@contextmanager
def on_command_line() -> Iterator[None]:
    global _command_line
    before, _command_line = _command_line, True
    try:
        yield
    finally:
        _command_line = before


def either(*, python: str, command: str) -> str:
    """For advice that differs by more than an option's spelling."""
    return command if _command_line else python


def option(name: str, value: object = None) -> str:
    """An argument, with a value if there is one: `columns={'user_id': 'Kunde'}`, or `--column user_id=Kunde`."""
    if not _command_line:
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        value = [f"{key}={entry}" for key, entry in value.items()]
    return " ".join(f"{flag} {quoted(str(entry))}" for entry in (value if isinstance(value, list) else [value]))


def setting(name: str, value: object = ...) -> str:
    """A model's setting, with a value or with dots: `early_stopping=False`, or `--set early_stopping=false`."""
    if value is ...:
        return either(python=f"{name}=...", command=f"--set {name}=...")
    typed = str(value).lower() if isinstance(value, bool) else value
    return either(python=f"{name}={value!r}", command=option("set", {name: typed}))


def quoted(argument: str) -> str:
    """An argument as any shell takes it."""
    return argument if re.fullmatch(r"[\w=.,:/%+-]+", argument) else f'"{argument}"'
