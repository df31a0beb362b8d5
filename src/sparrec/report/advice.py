"""What a reader needs beside the verdict: what the baseline is, and how to train the model that it names."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sparrec.evaluation.results import Recipe, Results
from sparrec.io.urls import file_of
from sparrec.spelling import FLAGS, either, quoted

Inputs = Mapping[str, Any]  # a command's `events`, and its options for reading them, by their names in Python

_RULES = {
    "popular": "offers the most popular items",
    "repeat": "offers each user's own items again, and then popular ones",
}
# Of a database URL's query. Any other part may hold a secret.
_PUBLIC = {"host", "port", "dbname", "user", "service", "sslmode", "sslrootcert", "sslcert", "sslkey", "charset"}


class Training(NamedTuple):
    words: str
    code: str


def about_baseline(result: Results) -> str:
    reference = result.reference
    if reference not in result.baselines:
        return f"The baseline is {reference}: every other model is measured against it."
    name = result.recipes[reference].kind.name if reference in result.recipes else reference
    words = f"The baseline is {reference}, a simple rule that {_RULES.get(name, 'counts events')}."
    best = next(label for label in result.ranking if label in result.baselines)
    return words + " No other simple rule did better." * (reference == best and len(result.baselines) > 1)


def training(result: Results, label: str, inputs: Inputs | None = None) -> Training | None:
    """A command if the comparison was one, or else Python. There is none for a model that came fitted."""
    if label not in result.recipes:
        return None
    recipe, seed = result.recipes[label], result.runs[label][0].seed
    words = f"The comparison saved no model. To train {label}"
    if inputs is None:
        demo = _command(recipe, seed, {"events": "events.csv"})  # the one command whose log is no file
        return Training(
            words + either(python=" on the whole log:", command=" on your own log:"),
            either(python=_python(recipe, seed), command=demo),
        )
    events, withheld = _without_secrets(inputs["events"])
    caveat = " Put back what is left out of the URL, such as its password, or set PGPASSWORD." * withheld
    command = _command(recipe, seed, {**inputs, "events": events})
    return Training(f"{words} on the whole log, run this in the folder where it ran.{caveat}", command)


def _python(recipe: Recipe, seed: int | None) -> str:
    kind = recipe.kind
    name = "sparrec." * kind.__module__.startswith("sparrec.") + kind.__name__
    settings = ", ".join(f"{setting}={value!r}" for setting, value in recipe.settings.items())
    return f"model = {name}({settings}).fit(log{f', seed={seed}' * bool(seed)})\nmodel.save({kind.name + '.sparrec'!r})"


def _command(recipe: Recipe, seed: int | None, inputs: Inputs) -> str:
    name, options = recipe.kind.name, dict(inputs)
    events = options.pop("events")
    options |= {"model": name, "set": recipe.settings, "seed": seed or None, "out": f"{name}.sparrec"}
    arguments = ["sparrec", "train", "./" * events.startswith("-") + events, *_flags(options)]
    if os.name == "nt":  # its command prompt knows no single quotes
        return " ".join(quoted(argument.replace('"', '""')) for argument in arguments)
    return shlex.join(arguments)


def _flags(options: Inputs) -> Iterator[str]:
    for name, given in options.items():
        if isinstance(given, Mapping):
            given = [
                f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in given.items()
            ]
        for value in given if isinstance(given, list) else [given]:
            if value is not None:
                yield from (FLAGS.get(name, f"--{name.replace('_', '-')}"), str(value))


def _without_secrets(events: str) -> tuple[str, bool]:
    """A path as it is, or a URL that still connects where the password comes from elsewhere. Also, if it lost any."""
    if file_of(events):
        return events, False
    from sqlalchemy import URL, make_url

    url = make_url(events)
    query = {key: value for key, value in url.query.items() if key in _PUBLIC}
    public = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    return public.render_as_string(), public != url
