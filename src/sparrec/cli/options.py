"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sparrec.errors import InputError, unknown
from sparrec.io.files import files_of
from sparrec.io.urls import file_of

if TYPE_CHECKING:
    from sparrec.data import EventLog

Events = Annotated[
    str,  # a Path would drop a slash of a URL
    Argument(
        metavar="EVENTS",
        help="The event log: CSV or other text, Parquet, JSON, Excel, a folder or pattern, or a store's URL.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `sparrec train` wrote.")]
Items = Annotated[Path | None, Option(metavar="FILE", help="One row for each item, with any columns that describe it.")]
UserTable = Annotated[
    Path | None, Option("--users", metavar="FILE", help="One row for each user, with any columns that describe them.")
]
ContextColumns = Annotated[
    list[str] | None,
    Option("--context", metavar="COLUMN", help="A column of the events, such as the store or device. Repeatable."),
]
Seen = Annotated[
    str,
    Option(metavar="hide|keep|auto", help="What to do with items in the history. auto keeps them if the log repeats."),
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same model.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where to train.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A hyperparameter, as in dim=128. Repeatable.")
]
Preset = Annotated[str | None, Option(metavar="paper", help="The method as it was published.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Images = Annotated[
    Path | None, Option(metavar="FOLDER_OR_ZIP", help="The items' pictures, named in their image column or by id.")
]
ImageModel = Annotated[
    str | None, Option(metavar="NAME_OR_FOLDER", help="What encodes pictures. By default, DINOv2 small.")
]
Text = Annotated[list[str] | None, Option(metavar="COLUMN", help="An items column to read for meaning. Repeatable.")]
TextModel = Annotated[
    str | None, Option(metavar="NAME_OR_FOLDER", help="What encodes text. By default, MiniLM, which reads English.")
]

# Of the commands that give lists.
User = Annotated[list[str] | None, Option(metavar="ID", help="Recommend to this user. Repeatable.")]
Users = Annotated[Path | None, Option(metavar="FILE", help="Recommend to the users in this file.")]
History = Annotated[
    Path | None, Option(metavar="EVENTS", help="Recommend to everyone in these events, from them alone.")
]
Context = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="The request's store, device or timestamp, as in store_id=367. Repeatable."),
]
Length = Annotated[int, Option("-k", metavar="N", help="The length of each list.")]
SeenInLists = Annotated[
    str,
    Option(
        metavar="hide|keep|only|auto",
        help="What to do with items in the history. only is buy it again. auto keeps them if the log repeats.",
    ),
]
Cart = Annotated[
    Path | None, Option(metavar="FILE", help="Complete these carts: user_id and item_id, or one cart's item ids alone.")
]
CartItem = Annotated[
    list[str] | None, Option(metavar="ID", help="An item in the cart. Without a user, it is a guest's. Repeatable.")
]
ItemColumn = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Add this item column, such as the title or price. Repeatable.")
]
Out = Annotated[Path | None, Option(metavar="FILE", help="Write a .csv, .parquet or .jsonl file.")]
Item = Annotated[list[str] | None, Option(metavar="ID", help="An item. Repeatable.")]
ItemIds = Annotated[Path | None, Option(metavar="FILE", help="The items in this file.")]

Reading = dict[str, Any]  # those options of `sparrec.read` that were given


def _reading(
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=HEADER", help="Name a column, as in user_id=Kunde. Repeatable.")
    ] = None,
    value: Annotated[
        list[str] | None, Option(metavar="EVENT=VALUE", help="Say what an event is worth, as in wish=2. Repeatable.")
    ] = None,
    liked: Annotated[float | None, Option(metavar="RATING", help="The lowest liked rating.  [default: 4]")] = None,
    visit_gap: Annotated[
        float | None, Option(metavar="MINUTES", help="The idle time that ends a visit.  [default: 30]")
    ] = None,
    ignore_event: Annotated[list[str] | None, Option(metavar="EVENT", help="Drop these events. Repeatable.")] = None,
    ignore_item: Annotated[list[str] | None, Option(metavar="ID", help="Drop this item's events. Repeatable.")] = None,
    ignore_user: Annotated[list[str] | None, Option(metavar="ID", help="Drop this user's events. Repeatable.")] = None,
    guest: Annotated[
        list[str] | None, Option(metavar="ID|none", help="A user id that stands for all guests. Repeatable.")
    ] = None,
    unrated: Annotated[
        list[str] | None, Option(metavar="RATING|none", help="A rating that means none, such as 0. Repeatable.")
    ] = None,
    header: Annotated[str | None, Option(metavar="A,B,C", help="Name the columns of events without a header.")] = None,
    separator: Annotated[
        str | None, Option(metavar="TEXT", help="What stands between two values, such as ^, tab or space.")
    ] = None,
    time_format: Annotated[
        str | None, Option(metavar="FORMAT", help="How times are written, as in %d/%m/%Y or milliseconds.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="That of text files, if it is not UTF-8.")] = None,
    query: Annotated[
        str | None, Option(metavar="SQL", help="Select the events from the database whose URL is EVENTS.")
    ] = None,
) -> Reading:
    given = {
        "columns": dict(pairs("--column", column)) or None,
        "values": dict(pairs("--value", value)) or None,
        "liked": liked,
        "visit_gap": visit_gap,
        "ignore_events": ignore_event or None,
        "ignore_items": ignore_item or None,
        "ignore_users": ignore_user or None,
        "guests": guest or None,
        "unrated": unrated or None,
        "header": header,
        "separator": separator,
        "time_format": time_format,
        "encoding": encoding,
        "query": query,
    }
    return {name: option for name, option in given.items() if option is not None}


def sharing(name: str, gather: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command all the options of `gather`. It receives what that makes of them, as its parameter `name`."""
    shared = inspect.signature(gather).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        parameters = list(inspect.signature(command).parameters.values())
        at = [parameter.name for parameter in parameters].index(name)
        parameters[at : at + 1] = shared.values()

        @functools.wraps(command)
        def gathering(**arguments: Any) -> None:
            gathered = gather(**{option: arguments.pop(option) for option in shared})
            command(**arguments, **{name: gathered})

        vars(gathering)["__signature__"] = inspect.Signature([own.replace(kind=own.KEYWORD_ONLY) for own in parameters])
        return gathering

    return decorate


reads_events = sharing("reading", _reading)


def content_adder(
    images: Path | None, image_model: str | None, text: list[str] | None, text_model: str | None, device: str = "auto"
) -> Callable[["EventLog"], "EventLog"]:
    """Checks the options for pictures and text at once, and gives the function that adds their embeddings to a log."""
    from sparrec.features.content import with_images, with_text
    from sparrec.features.extras import require
    from sparrec.features.pictures import check_place
    from sparrec.training.devices import choose_device

    if image_model and not images:
        raise InputError("--image-model encodes pictures. Say where they are, with --images FOLDER_OR_ZIP.")
    if text_model and not text:
        raise InputError("--text-model encodes a column of the items. Name it, with --text COLUMN.")
    if images:
        require("picture")
        check_place(images)
    if text:
        require("text")
    device = choose_device(device)

    def add(log: "EventLog") -> "EventLog":
        for column in dict.fromkeys(text or ()):
            log = with_text(log, column, model=text_model, device=device, progress=True)
        return with_images(log, images, model=image_model, device=device, progress=True) if images else log

    return add


def pairs(option: str, texts: Iterable[str] | None) -> list[tuple[str, str]]:
    """Splits each NAME=VALUE."""
    found = []
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not name.strip() or not equals:
            raise InputError(f"{option} takes a name and a value, joined by '='. It was given {text!r}.")
        found.append((name.strip(), value))
    return found


def grouped(option: str, texts: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for column, value in pairs(option, texts):
        values.setdefault(column, []).append(value)
    return values


def context_of(texts: list[str] | None) -> dict[str, str]:
    """A request's `--context`, as the model's argument."""
    context = grouped("--context", texts)
    for column, values in context.items():
        if len(values) > 1:
            raise InputError(f"--context names {column} twice, but a request has one value for it. Keep one.")
    return {column: value for column, (value,) in context.items()}


def check_setting_names(settings: Iterable[str], known: Collection[str]) -> None:
    """Before they become keyword arguments, where a name such as `preset` would clash."""
    for name in settings:
        if name not in known:
            raise unknown("setting", name, known)


def refuse_overwriting(out: Path, *inputs: Path | str | None, option: str = "--out") -> None:
    """An input that is a folder or a pattern stands for each of its files."""
    if not out.exists():
        return
    for source in filter(None, map(file_of, filter(None, inputs))):
        for path in _files_in(source):
            if path.exists() and out.samefile(path):
                raise InputError(f"Writing {out} would replace the input file {path}. Give {option} another name.")


def _files_in(source: Path) -> list[Path]:
    try:
        return [source, *(Path(file.path).expanduser() for file in files_of(source))]
    except InputError:  # a folder of pictures, or a mistake that its reader will name
        return [source]
