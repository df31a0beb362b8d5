"""Which column plays which role."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from itertools import product

from sparrec.errors import InputError, unknown
from sparrec.spelling import option


@dataclass(frozen=True)
class Spellings:
    usual: frozenset[str]
    vague: frozenset[str]  # these count only where no usual one is there


def _spellings(usual: str, vague: str = "") -> Spellings:
    return Spellings(frozenset(usual.split()), frozenset(vague.split()))


def _compounds(starts: str, ends: str) -> str:
    return " ".join(map("".join, product(starts.split(), ends.split())))


def _ids(nouns: str) -> str:
    return f"{nouns} {_compounds(nouns, 'id no nr number code key idx')} "


_MOMENTS = _compounds(
    "event visit order invoice purchase transaction click view created occurred rated rating review interaction action",
    "time date datetime timestamp ts at",
)
_ITEMS = _ids("item product movie article sku") + "stockcode asin isbn"
_OTHER_ITEMS = _ids("book song track video film game content news business") + "iid parentasin variantid"

EVENT_ROLES = {
    "user_id": _spellings(
        _ids("user customer visitor client") + "uid userpseudoid",
        _ids("member account reviewer shopper buyer person cust") + "username",
    ),
    "item_id": _spellings(_ITEMS, _OTHER_ITEMS),
    "timestamp": _spellings(f"timestamp datetime ts unixtime unixreviewtime timestampms {_MOMENTS}", "time date"),
    "event": _spellings(
        "event eventtype eventname action actiontype behavior behaviour behaviortype behaviourtype interactiontype",
        "type interaction activity",
    ),
    "rating": _spellings("rating ratings stars starrating", "overall bookrating"),
    "session_id": _spellings(_ids("session") + "visitid usersession gasessionid", "visit"),
    "order_id": _spellings(
        "orderid orderno ordernr invoice invoiceid invoiceno invoicenumber transactionid basketid",
        "order ordernumber basket receiptid",
    ),
    "quantity": _spellings("quantity qty", "units itemquantity"),
    "price": _spellings("price unitprice itemprice"),
    "list_id": _spellings("listid slateid", "impressionid"),
    "position": _spellings("position", "slot"),
    "propensity": _spellings("propensity propensityscore pscore"),
    "click": _spellings("click clicked isclick"),
    "title": _spellings("", "description title productname itemname"),
    # These go by no name: an option, a known layout or their values give them a column.
    **dict.fromkeys(("sequence", "line_total", "status", "returned", "cancelled", "parent_line"), _spellings("")),
}
ITEM_ROLES = {
    "items.item_id": _spellings(_ITEMS, f"id {_OTHER_ITEMS}"),
    "items.title": _spellings("title", "name " + _compounds("item product movie book article", "title name")),
    "items.image": _spellings("image", "picture photo poster img " + _compounds("image picture", "file name path url")),
}
USER_ROLES = {
    "users.user_id": Spellings(
        EVENT_ROLES["user_id"].usual, EVENT_ROLES["user_id"].vague | _spellings("id " + _ids("household")).usual
    )
}
_ROLES = EVENT_ROLES | ITEM_ROLES | USER_ROLES
_SHAREABLE = ("session_id", "order_id", "list_id")  # such a column may stand in for the user too


@lru_cache(2**16)
def plain(header: str) -> str:
    """What `User ID`, `userId` and RecBole's `user_id:token` have in common. A unit in brackets is no part of it."""
    return re.sub(r":(token|float)(_seq)?$|\(.*\)|\[.*\]|[\W_]", "", header.strip().casefold())


def words_of(header: str) -> str:
    """In lower case with spaces, as `order Id` for `orderID`. The dots of a path stay."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header.replace(".", " . "))
    return " ".join(re.findall(r"[^\W_]+|\.", spaced.casefold()))


def is_id_name(header: str) -> bool:
    return bool(re.search(r"(\b(no|nr|num|ref|uri|url)|id|key|code|sku|number|nummer|isbn|handle)$", words_of(header)))


def is_quantity_name(header: str) -> bool:
    return bool(re.search(r"qty|quantit|menge|anzahl|cantidad|aantal|\bunits\b", words_of(header)))


def known_headers(roles: Iterable[str], given: Mapping[str, str]) -> set[str]:
    """The plain names by which a header row is told from a title."""
    spellings = (_ROLES[role].usual | _ROLES[role].vague for role in roles)
    return {plain(header) for header in given.values()}.union(*spellings) - {""}


def check_roles(columns: Mapping[str, str]) -> dict[str, str]:
    """The user's choice of columns, under the roles' own names."""
    names = {plain(role): role for role in _ROLES} | {"user": "user_id", "item": "item_id", "image": "items.image"}
    for role in columns:
        if plain(str(role)) not in names:
            raise unknown(f"{option('columns')} role", str(role), _ROLES)
    return {names[plain(role)]: "" if header is None else str(header) for role, header in columns.items()}


def matching(header: str, headers: Sequence[str]) -> list[str]:
    """The columns that the user may mean by `header`."""
    return [header] if header in headers else [other for other in headers if plain(other) == plain(header) != ""]


def first_of(names: str, headers: Sequence[str]) -> str | None:
    """For `a|b`, the column `a`, or else `b`."""
    return next((found for name in names.split("|") for found in matching(name, headers)), None)


def named_for(
    role: str, headers: Sequence[str], names: Callable[[str], set[str]] | None = None, vague: bool = True
) -> list[str]:
    """Those with a usual name for the role or, failing that, a vague one. `names` gives the plain names of each."""
    spellings, own = _ROLES[role], {header: names(header) if names else {plain(header)} for header in headers}
    usual = [header for header in headers if own[header] & spellings.usual]
    return usual or [header for header in headers if vague and own[header] & spellings.vague]


def assign_roles(
    source: str, headers: Sequence[str], roles: Iterable[str], given: Mapping[str, str], hidden: Collection[str] = ()
) -> dict[str, str]:
    """The header for each role that has one. One that is given "" stays unfilled. A `hidden` header must be given."""
    roles = list(roles)
    chosen = {role: _given_header(source, headers, role, given[role]) for role in roles if given.get(role)}
    for role in roles:
        if role in given:
            continue
        taken = {header for other, header in chosen.items() if not (other == "user_id" and role in _SHAREABLE)}
        candidates = named_for(role, [header for header in headers if header not in taken and header not in hidden])
        own = role.partition(".")[2]
        if own.endswith("_id") and own in candidates:  # beside `item_id`, a sku is just another attribute
            candidates = [own]
        if len(candidates) > 1 and not role.endswith(("title", "image")):  # those two are only for show
            raise ambiguous(source, role, candidates)
        if candidates:
            chosen[role] = candidates[0]
    return {role: chosen[role] for role in roles if role in chosen}


def ambiguous(source: str, role: str, candidates: Sequence[str], optional: bool = False) -> InputError:
    """The first candidate is the one that is suggested."""
    without = f", or do without one: {option('columns', {role: ''})}" if optional else ""
    return InputError(
        f"{source}: the columns {' and '.join(map(repr, candidates))} could each be the {role}. "
        f"Choose one, as in {option('columns', {role: candidates[0]})}{without}."
    )


def _given_header(source: str, headers: Sequence[str], role: str, header: str) -> str:
    if len(found := matching(header, headers)) != 1:
        raise no_such_column(source, headers, role, header, found)
    return found[0]


def no_such_column(source: str, headers: Sequence[str], role: str, header: str, meant: Sequence[str]) -> InputError:
    near = meant or get_close_matches(header, headers, n=1)
    return InputError(
        f"{source} has no column {header!r}, which {option('columns', {role: header})} names. "
        + "".join(f"Did you mean {option('columns', {role: other})}? " for other in near[:1])
        + f"Its columns are {listing(headers)}."
    )


def listing(names: Sequence[str], limit: int = 20) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
