"""Turns a request into the one that its placement stands for. The file's rules and the request's own both hold."""

from typing import Any, TypeVar

from sparrec.server import limits
from sparrec.server.errors import FieldError
from sparrec.server.placement_file import RELATIONS, NamedPlacement
from sparrec.server.requests import Audience, Explain, Filters, Recommend, Related, Visitor

F = TypeVar("F", bound=Filters)
V = TypeVar("V", bound=Visitor)
SEEN = {"new": "hide", "again": "only"}
_SHARED = Recommend.model_fields.keys() & Related.model_fields.keys()


def placed_list(
    route: str, request: Recommend | Related, own: NamedPlacement | None
) -> tuple[str, Recommend | Related]:
    """The route that answers, which the placement's kind may change, and what it is asked."""
    if own is None:
        return route, _beside_its_item(request, None) if isinstance(request, Recommend) else request
    if own.kind == "audience":
        raise FieldError("placement", f"{request.placement!r} is an audience. Ask /v1/audience for it.")
    kind = own.kind or route
    if kind not in RELATIONS:
        asked = request if isinstance(request, Recommend) else Recommend.model_construct(**_shared(request))
        return "recommend", _with_rules(_beside_its_item(asked, own), own)
    if own.seen:
        raise FieldError("placement", f"{request.placement!r} sets seen, which /v1/{route} lacks. Give it a kind.")
    return kind, _with_rules(request if isinstance(request, Related) else _as_related(request, kind), own)


def placed_explanation(request: Explain, own: NamedPlacement | None) -> Explain:
    if own is None:
        return _beside_its_item(request, None)
    if own.kind in (*RELATIONS, "audience"):
        raise FieldError("placement", f"{request.placement!r} is of the kind {own.kind}, which has no explanation.")
    placed = _with_rules(_beside_its_item(request, own), own)
    return placed.model_copy(update={"k": min(placed.k, limits.EXPLAINED)})


def placed_audience(request: Audience, own: NamedPlacement | None) -> Audience:
    if own is None:
        return request
    if not own.suits_audiences:
        raise FieldError("placement", f"{request.placement!r} is a list of items. Ask /v1/recommend for it.")
    return request.model_copy(update=_defaults(request, own))


def _shared(request: Recommend | Related) -> dict[str, Any]:
    return {name: getattr(request, name) for name in request.model_fields_set & _SHARED}


def _as_related(request: Recommend, kind: str) -> Related:
    what = f"The placement {request.placement!r} is of the kind {kind}"
    if request.item_id is None:
        raise FieldError("item_id", f"{what}, so it needs the item on the page.")
    if request.candidates:
        raise FieldError("candidates", f"{what}, which puts no candidates in order.")
    fields: dict[str, Any] = _shared(request) | {"block": [*request.block, *request.cart]}
    return Related.model_construct(**fields)


def _beside_its_item(request: V, own: NamedPlacement | None) -> V:
    """A shop sends all that it knows, and the kind takes what it needs. The item and the cart stay out of any list."""
    item, kind = [] if request.item_id is None else [request.item_id], own and own.kind
    changes: dict[str, Any] = {}
    if kind == "cart":
        changes["cart"] = list(dict.fromkeys([*request.cart, *item]))
    elif kind:
        changes |= {"cart": [], "block": [*request.block, *request.cart, *item]}
    elif item:
        changes["block"] = [*request.block, *item]
    if own and (seen := own.seen or SEEN.get(own.kind or "")):
        changes["seen"] = seen
    return request.model_copy(update=changes) if changes else request


def _with_rules(request: F, own: NamedPlacement) -> F:
    limited = (*own.at_most, *request.at_most)
    changes = _defaults(request, own) | {
        "where": own.where | request.where,
        "block": [*own.block, *request.block],
        "at_most": {
            name: min(both.at_most[name] for both in (own, request) if name in both.at_most) for name in limited
        },
        "boost": [*own.boost, *request.boost],
        "pin": {at: item for at, item in request.pin.items() if item not in own.pin.values()} | own.pin,
    }
    if hasattr(request, "columns"):
        changes["columns"] = list(dict.fromkeys([*request.columns, *own.columns]))
    placed = request.model_copy(update=changes)
    placed.require({name: condition for name, condition in own.where.items() if name in request.where})
    return placed


def _defaults(request: Filters | Audience, own: NamedPlacement) -> dict[str, Any]:
    """The request's own length and model go first: the shop knows how much room its page has."""
    return {name: getattr(own, name) for name in own.model_fields_set & {"k", "model"} - request.model_fields_set}
