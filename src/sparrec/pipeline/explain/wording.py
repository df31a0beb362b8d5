"""The words of a reason: items, verbs, counts and spans of time."""

from collections.abc import Sequence

from sparrec.data import Catalog, EventLog
from sparrec.data.clock import DAY, HOUR, SECOND

CITED = 2  # earlier items in one phrase

_CHOSEN = "chosen"  # where the log does not say what happened
_BY_STAGE = {"purchase": "bought", "rating": "rated", "click": "viewed", "cart": "added to the cart"}
_BY_WORD = {"click": "clicked", "play": "played", "watch": "watched", "listen": "played", "read": "read"}
_SAVED = ("fav", "wish")
_FILLERS = ("the", "and", "for", "with", "from")


def verbs_of(log: EventLog) -> list[str]:
    """The past participle for each of its event types."""

    def verb(name: str, stage: str) -> str:
        if stage == "click":
            own = (verb for word, verb in _BY_WORD.items() if word in name)
            return next(own, _BY_STAGE[stage]) if "event" in log.report.columns else _CHOSEN
        return "saved" if stage == "cart" and any(word in name for word in _SAVED) else _BY_STAGE.get(stage, _CHOSEN)

    return [verb(kind.name, kind.stage) for kind in log.event_types]


def title(catalog: Catalog, item: int, opening: bool = False) -> str:
    if (names := catalog.titles) and names[item]:
        return f'"{names[item]}"'
    return f"{'Item' if opening else 'item'} {catalog.ids.keys[item]}"


def titles(catalog: Catalog, items: Sequence[int]) -> str:
    return " and ".join(title(catalog, item) for item in items[:CITED])


def times(count: float) -> str:
    return "once" if count == 1 else "twice" if count == 2 else f"{count:,.10g} times"


def trend(verb: str, period: str, now: int, then: int) -> str:
    """From an item's events in the last period, and in the one before."""
    if not then:
        return f"was {verb} {times(now)} in the last {period}, and never in the one before"
    ratio, before = times(_rounded(now / then)), "the day before" if period == "day" else f"last {period}"
    return f"is selling {ratio} as fast as {before}" if verb == "bought" else f"is {verb} {ratio} as often as {before}"


def favoured(segment: str, ratio: float) -> str:
    return f"is chosen about {times(_rounded(ratio))} as often {segment} as overall"


def also(words: str) -> str:
    verb, rest = words.split(" ", 1)
    return f"{verb} also {rest}" if verb in ("is", "was") else f"also {words}"


def telling(word: str) -> bool:
    """Whether a word of a title is worth naming."""
    return len(word) > 2 and not word.isdigit() and word not in _FILLERS


def words(column: str, shared: Sequence[str]) -> str:
    return f"the {column} word{'s' * (len(shared) > 1)} {', '.join(shared)}"


def labels(column: str, names: Sequence[str]) -> str:
    """A label such as Comedy speaks for itself, while 1051, XL and true need their column's name."""
    plain = all(sum(map(str.isalpha, name)) > 2 and name.lower() not in ("true", "false", "yes") for name in names)
    return f"{column} " * (not plain) + ", ".join(names)


def span(length: float) -> str:
    """In the largest unit that makes at least two of it, to the nearest one."""
    for unit, size in (("days", DAY), ("hours", HOUR), ("minutes", 60 * SECOND)):
        if length >= 2 * size:
            return f"{round(length / size):,} {unit}"
    return "a minute" if length >= 30 * SECOND else "a moment"


def _rounded(ratio: float) -> float:
    return float(f"{ratio:.2g}")
