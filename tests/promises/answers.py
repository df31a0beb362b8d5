"""What is asked of the stored files, both when a release makes them and whenever a later one opens them."""

import json
from contextlib import suppress

import polars as pl

import sparrec
from sparrec.models.abilities import Explains, FindsAudience
from sparrec.store import Store

USERS = ["anna", "007", "nobody"]
EVERYTHING = 100  # as k: near ties may change places on another CPU, but not the set of all items
TRAINING = {"seed": 0, "device": "cpu", "precision": "fp32", "progress": False}


def log_in(folder):
    """From tables, as a log remembers the path of a file."""
    return sparrec.read(*(pl.read_ndjson(folder / f"{name}.jsonl") for name in ("events", "items")))


def scores(frame, *keys):
    """`keys` joined by spaces → score."""
    return {" ".join(map(str, row[:-1])): round(row[-1], 6) for row in frame.select(*keys, "score").iter_rows()}


def model_answers(model):
    history = [{"item_id": 3, "event": "view"}, {"item_id": 8, "event": "purchase"}]
    answers = {
        "recommend": scores(model.recommend(USERS, EVERYTHING), "user_id", "item_id"),
        "history": scores(model.recommend(history=history, k=EVERYTHING, where={"colour": "red"}), "item_id"),
    }
    if isinstance(model, FindsAudience):
        new = [{"item_id": 99, "colour": "red", "tags": "new|soft", "price": 7.0, "look": [0.5, -0.5]}]
        with suppress(sparrec.InputError):  # some know items by their events alone
            answers["audience"] = scores(model.audience(new, EVERYTHING), "user_id")
    if isinstance(model, Explains):
        answers["explain"] = scores(model.explain(USERS[:1], 1), "step", "factor")
    return answers


def reranked_answers(model):
    contexts = [None, {"store": 1, "timestamp": "2021-01-05 10:00"}] if model.log.context_columns else [None]
    requests = [{"context": own} for own in contexts]
    if model.scorer.placements:
        requests += [{"seen": "hide"}, {"cart": model.log.catalog.ids.keys[:2]}]
    users = [1, 2] if model.log.users.dtype == "Int64" else model.log.users.keys[:2]
    return [scores(model.recommend(users, EVERYTHING, **own), "user_id", "item_id") for own in requests]


def store_answers(path):
    with Store(f"sqlite:///{path}", create=False) as store:
        parts = {
            "events": store.events_after(),
            "lists": store.lists(),
            "shares": store.shares(),
            "items": store.items_after(),
            "erasures": store.erasures_after(),
        }
        return json.loads(json.dumps({name: [row._asdict() for row in rows] for name, rows in parts.items()}))
