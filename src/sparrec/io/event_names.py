"""From the log's own words, ratings and quantities to event types."""

import math
import re
from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from sparrec.data import EventLog, EventType, Stage
from sparrec.data.event_types import STAGE_VALUES
from sparrec.errors import InputError
from sparrec.io.known_layouts import EVENT_LAYOUTS
from sparrec.spelling import option

_SYNONYMS: dict[Stage, str] = {
    "skip": "skip skipped impression impressions shown exposure removedfromcart cartremove",
    "click": "click clicks clicked view views viewed pv pageview detail detailview detailpageview browse visit open "
    "selectcontent viewcontent viewproduct productview itemview productclick play watch listen read",
    "cart": "cart carts carted addtocart addedtocart addcart cartadd atc basket addtobasket addtobag checkout "
    "initiatecheckout fav favorite favourite",
    "purchase": "purchase purchases purchased buy bought transaction order orders ordered sale conversion "
    "purchasecomplete ecommercepurchase",
    "return": "return returns returned refund refunded",
    "rating": "rate rated rating ratings review reviewed",
}
_WORDS = {
    word.replace("_", ""): stage
    for names in (_SYNONYMS, *(layout.events for layout in EVENT_LAYOUTS))
    for stage, words in names.items()
    for word in words.split()
}
_STAGES = {word: stage for word, stage in _WORDS.items() if stage != "rating"}
# These are no step towards a purchase, so they have a value and no stage.
_OPINIONS = dict.fromkeys(("like", "liked", "star", "thumbsup", "upvote", "up", "positive"), STAGE_VALUES["cart"])
_OPINIONS |= dict.fromkeys(("dislike", "disliked", "thumbsdown", "downvote", "down", "negative"), STAGE_VALUES["skip"])

RATING_WORDS = {word for word, stage in _WORDS.items() if stage == "rating"}
PURCHASE_WORDS = {word for word, stage in _WORDS.items() if stage == "purchase"}
TOP, LIKED, LOW = "top rating", "liked rating", "low rating"
UNTYPED = ""
_RATING_VALUES = {TOP: STAGE_VALUES["purchase"], LIKED: STAGE_VALUES["click"], LOW: STAGE_VALUES["skip"]}
_PLAIN_TYPES: WeakKeyDictionary[EventLog, EventType] = WeakKeyDictionary()


def word_of(name: str) -> str:
    """What `Add to cart`, `add-to-cart` and `addToCart` have in common. The code -1 stays apart from 1."""
    return re.sub(r"[\s_]|(?<=.)-", "", name.strip().casefold())


def check_values(values: Mapping[str, float | str]) -> dict[str, float | str]:
    """Each value as a number or the name of a stage."""
    return {str(name).strip().lower(): _check_value(name, value) for name, value in values.items()}


def _check_value(name: str, value: float | str) -> float | str:
    if isinstance(value, str) and word_of(value) in _STAGES:
        return _STAGES[word_of(value)]
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{option('values', {name: value})} needs a number from 0 upwards, or one of: {', '.join(STAGE_VALUES)}."
    )


def event_type(name: str, values: Mapping[str, float | str]) -> EventType | None:
    """None for a name that is neither a known word nor among `values`."""
    given = {word_of(other): value for other, value in values.items()}.get(word_of(name), _OPINIONS.get(word_of(name)))
    stage = _STAGES.get(given if isinstance(given, str) else word_of(name))
    if name in _RATING_VALUES and not isinstance(given, str):
        return EventType(name, "rating", _RATING_VALUES[name] if given is None else given)
    if given is not None and not isinstance(given, str):
        return EventType(name, stage or "other", given)
    if stage is None:
        return None
    return EventType("return" if stage == "return" else name, stage, STAGE_VALUES[stage])


def is_known_event(name: str) -> bool:
    return word_of(name) in _WORDS or word_of(name) in _OPINIONS


def type_like(name: str, values: Mapping[str, float | str], like: EventLog) -> EventType | None:
    """The type in `like` of the same name or else the same stage, and failing both a new one."""
    if name == UNTYPED:
        return _plain_type(like)
    if named := [kind for kind in like.event_types if word_of(kind.name) == word_of(name)]:
        return named[0]
    own = event_type(name, values)
    if own is None or own.stage in ("rating", "other"):
        return own
    staged = [kind for kind in like.event_types if kind.stage == own.stage]
    return min(staged, key=lambda kind: abs(kind.value - own.value), default=own)


def _plain_type(like: EventLog) -> EventType:
    """What an event without a name is taken for: the commonest click or else the commonest type that counts."""
    if like not in _PLAIN_TYPES:
        counts = dict(zip(like.event_types, np.bincount(like.kinds, minlength=len(like.event_types)), strict=True))
        _PLAIN_TYPES[like] = max(
            counts,
            key=lambda kind: (kind.in_state, kind.stage == "click", counts[kind]),
            default=EventType("click", "click", STAGE_VALUES["click"]),
        )
    return _PLAIN_TYPES[like]
