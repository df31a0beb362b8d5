"""Which column plays which role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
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


def plain(header: str) -> str:
    """What `User ID`, `userId` and RecBole's `user_id:token` have in common. A unit in brackets is no part of it."""
    return re.sub(r":(token|float)(_seq)?$|\(.*\)|\[.*\]|[\W_]", "", header.strip().casefold())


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


def assign_roles(source: str, headers: Sequence[str], roles: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """The header for each role that has one. A role that is given an empty header stays unfilled."""
    roles = list(roles)
    chosen = {role: _given_header(source, headers, role, given[role]) for role in roles if given.get(role)}
    plains = {header: plain(header) for header in headers}
    for role in roles:
        if role in given:
            continue
        taken = {header for other, header in chosen.items() if not (other == "user_id" and role in _SHAREABLE)}
        free = [header for header in headers if header not in taken]
        usual = [header for header in free if plains[header] in _ROLES[role].usual]
        candidates = usual or [header for header in free if plains[header] in _ROLES[role].vague]
        own = role.partition(".")[2]
        if own.endswith("_id") and own in candidates:  # beside `item_id`, a sku is just another attribute
            candidates = [own]
        if len(candidates) > 1 and not role.endswith(("title", "image")):  # those two are only for show
            raise InputError(
                f"{source}: the columns {' and '.join(map(repr, candidates))} could each be the {role}. "
                f"Choose one, as in {option('columns', {role: candidates[0]})}."
            )
        if candidates:
            chosen[role] = candidates[0]
    return {role: chosen[role] for role in roles if role in chosen}


def _given_header(source: str, headers: Sequence[str], role: str, header: str) -> str:
    found = matching(header, headers)
    if len(found) != 1:
        raise InputError(
            f"{source} has no column {header!r}, which {option('columns', {role: header})} names. "
            f"Its columns are {listing(headers)}."
        )
    return found[0]


def missing_column(source: str, headers: Sequence[str], roles: Sequence[str]) -> InputError:
    names = " and no ".join(role.rpartition(".")[2] for role in roles)
    if any(re.fullmatch(r"\d+([-.,/: ]\d+)*", header) for header in headers):
        remedy = (
            "That looks like data: if the header is missing, add a first line that names the columns. Otherwise use"
        )
    else:
        remedy = "Say which to use with"
    options = option("columns", dict.fromkeys(roles, "HEADER"))
    return InputError(f"{source} has no {names} column. Its columns are {listing(headers)}. {remedy} {options}.")


def listing(names: Sequence[str], limit: int = 20) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
