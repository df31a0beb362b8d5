"""The handlers of requests that are answered one at a time, without batching."""

import warnings
from typing import Any

import numpy as np
import polars as pl

from sparrec.errors import Notice
from sparrec.evaluation.ab import ab, chosen_test
from sparrec.evaluation.ab_readout import readout
from sparrec.inference.relations import Kind
from sparrec.inference.similar import related
from sparrec.inference.stages import placed
from sparrec.io.added_items import Row
from sparrec.io.ids import key_of
from sparrec.pipeline.explain import tables
from sparrec.pipeline.explain.attribution import attribution_of
from sparrec.ranking import EMPTY
from sparrec.scorer import FindsAudience
from sparrec.server import limits
from sparrec.server.errors import FieldError, about
from sparrec.server.histories import UserHistory
from sparrec.server.item_updates import checked_rows
from sparrec.server.listed_items import entries
from sparrec.server.recommendations import Answer, notices_for
from sparrec.server.requests import Audience, Explain, Filters, NewItem, Related, Visitor
from sparrec.server.responses import naming_unknown, noticing
from sparrec.server.served_model import ServedModel
from sparrec.server.service import Service
from sparrec.store import StoreUnavailable, ab_tests, counting


def related_items(service: Service, kind: Kind, request: Related) -> Answer:
    served = service.pool.serving(request.user_id, request.model)
    asked, rules, columns = (
        served.items.find([request.item_id]),
        served.rules.of(request),
        served.columns(request.columns),
    )
    ranked, (basis,) = related(served.scorer, kind, asked, request.k, rules=rules)
    filled = ranked.items != EMPTY
    items = entries(
        served, [served.items.keys[at] for at in ranked.items[filled]], ranked.scores[filled].tolist(), columns
    )
    answer = _from(served, service.store_client.degraded, items=items, fallback=basis == "popularity", basis=basis)
    return answer | noticing([*naming_unknown("item_id", served.unknown([request.item_id])), *rules.notices(request.k)])


def audience(service: Service, request: Audience) -> Answer:
    """From the histories in a model's file: the first model that can embed new items, or else the first."""
    if not service.store_client.was_reached:
        raise StoreUnavailable
    models = [arm.served for arm in service.pool.arms]
    served = next((one for one in models if one.model.scorer.part_with(FindsAudience)), models[0])
    served = service.pool.serving(None, request.model) if request.model else served
    options, notices = request.model_dump(include={"cap", "reasons", "seen"}), list[str]()
    if request.items:
        field, options["items"], options["images"] = (
            "items",
            _asked_items(served, request.items, models),
            service.images,
        )
    else:
        field, options["where"] = "where", request.where
        notices = served.rules.of(Filters.model_construct(where=request.where)).notices(request.k)
    depth = request.k
    while True:  # until the erased have been made up for
        with about(field):
            frame = served.model.audience(k=depth, **options)
        usable = [service.store_client.may_use_history(key_of(user)) for user in frame["user_id"]]
        kept = frame.filter(pl.Series(usable, dtype=pl.Boolean))
        erased = frame["user_id"].n_unique() - kept["user_id"].n_unique()
        if request.k + erased <= depth:
            break
        depth = request.k + 2 * erased
    kept = kept.with_columns(rank=pl.int_range(1, pl.len() + 1).over("item_id")).filter(pl.col("rank") <= request.k)
    people = kept.to_dicts()
    for person in people if request.items else ():
        person["item_id"] = served.item_id(person["item_id"])
    return _from(served, service.store_client.degraded, users=people) | noticing(notices)


def explanation(service: Service, request: Explain) -> Answer:
    served, past, degraded = _visitor(service, request)
    model = served.model
    log, rules = served.histories.joined([past]), served.rules.of(request)
    if not past.cart and not (log.in_state & model.scorer.data.knows(log.items)).any():
        raise FieldError("history", "No event of this visitor is on an item that the model knows. Give one, or a user.")
    queries = served.histories.queries([past])
    options: dict[str, Any] = {"latest": request.steps, "seen": request.seen or "auto"}
    frame = tables.explanation(model.scorer, queries, pl.Series("user_id", [0]), request.k, rules=rules, **options)
    parts: dict[str, list[Answer]] = {"history": [], "items": []}
    for step in frame.group_by("step", "item_id", "rank", "reason", maintain_order=True).all().iter_rows(named=True):
        parts["history" if step["rank"] is None else "items"].append(
            {
                "item_id": served.item_id(step["item_id"]),
                "step": step["step"],
                "factor": step["factor"][step["dominant"].index(True)] if any(step["dominant"]) else None,
                "scores": dict(zip(step["factor"], step["score"], strict=True)),
                "reason": step["reason"],
            }
        )
    basis = attribution_of(placed(model.scorer, options["seen"], bool(past.cart))).basis
    answer = _from(served, degraded, basis=basis, **parts)
    return answer | notices_for(served, request, past, rules.notices(request.k))


def history(service: Service, user: str, limit: int, model: str | None) -> Answer:
    """The latest events that the user's next list will be based on."""
    served, past, degraded = _visitor(service, Visitor(user_id=user, model=model))
    log = served.histories.joined([past])
    events = [
        {"item_id": served.item_id(served.items.keys[log.items[at]]), "event": log.event_types[log.kinds[at]].name}
        for at in np.flatnonzero(log.in_state & served.model.scorer.data.knows(log.items))[-limit:]
    ]
    return _from(served, degraded, events=events)


def models(service: Service) -> Answer:
    rows = [
        {
            "name": arm.name,
            "method": arm.served.model.name,
            "share": arm.share,
            "version": arm.version,
            "items": int((arm.served.model.scorer.data.known & arm.served.available).sum()),
            "explains": True,
            "problem": arm.file.problem or arm.items_problem,
        }
        for arm in service.pool.arms
    ]
    listed, file = service.pool.placements, service.pool.placements_file
    return {
        "models": rows,
        "placements": [
            {"name": name, "kind": own.kind, "seen": own.seen, "model": own.model} for name, own in listed.items()
        ],
        "placements_file": file
        and {
            "name": file.path.name,
            "placements": len(listed),
            "problem": file.problem,
            "notices": service.pool.placement_notices(),
        },
        "pictures": service.pictures is not None,
    }


def ab_results(service: Service, test: int | None) -> Answer:
    service.store_client.flush()
    store = service.store_client.store
    service.bookkeeper.catch_up()
    if (chosen := chosen_test(store, test)).compares and store.read(counting.uncounted) < limits.BATCH:
        found = readout(chosen.shares, store.read(ab_tests.outcomes_of, chosen))  # with no pass over all events
        if any(row["users"] for row in found.rows):
            return {"rows": found.rows, "warnings": found.warnings}
    values = service.pool.serving().model.log.options.values
    with warnings.catch_warnings(record=True, action="always", category=Notice) as caught:
        rows = ab(service.store_client.url, test=test, values=values).to_dicts()
    own = [notice for notice in caught if notice.filename == ab.__code__.co_filename]  # other threads warn too
    return {"rows": rows, "warnings": [str(notice.message) for notice in own]}


def _asked_items(served: ServedModel, items: list[NewItem], models: list[ServedModel]) -> list[Row]:
    """Each with only the columns that it came with, as a known item needs none."""
    for at, item in enumerate(items):
        if item.available is not None:
            raise FieldError(f"items[{at}].available", "This route changes no item. Send it to /v1/items.")
    rows = list(map(served.own_row, checked_rows(items, models)))
    with about("items"):
        read = served.table(rows).iter_rows(named=True)
    return [{name: cells[name] for name in row} for row, cells in zip(rows, read, strict=True)]


def _visitor(service: Service, visitor: Visitor) -> tuple[ServedModel, UserHistory, bool]:
    served = service.pool.serving(visitor.user_id, visitor.model)
    stored = service.lists.stored([visitor.user_id] if visitor.user_id else [])
    return served, service.lists.past(served, visitor, stored), stored.degraded


def _from(served: ServedModel, degraded: bool, **parts: Any) -> Answer:
    return parts | {"model": served.name, "degraded": degraded}
