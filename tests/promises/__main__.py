"""Makes this release's folder of promises, from generated data. From the folder `tests`, run `python -m promises`."""

import argparse
import json
import re
import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from pipeline.shops import full_shop, successors
from promises.answers import TRAINING, log_in, model_answers, reranked_answers, store_answers
from promises.interface import interface

import sparrec
from sparrec.io.archive import FORMAT_VERSION
from sparrec.models.registry import MODELS, model_class
from sparrec.simulation.grocer import demo_grocer
from sparrec.store import Event, ServedList, Store

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
FOR_CONTRIBUTORS = ("architecture", "contributing")
ITEMS, START = 16, 1_700_000_000
TINY = {"dim": 4, "hidden": 4, "inputs": 4, "layers": 1, "max_length": 5, "epochs": 3, "early_stopping": False}
OTHERWISE = {
    "auto": {"models": "popular,itemknn,ease"},
    "mfgan": {"early_stopping": True},
    "sasrec": {"early_stopping": True, "neighbours": 0.3, "repeats": "items"},
}
# One step an epoch, so that the checkpoint ends one, and a random start, so that its loss has far to fall.
RESUMED = TINY | {"batch_size": 4096, "dropout": 0, "item_dropout": 0, "initialisation": "random"}


def write_shop(folder):
    rng, count = np.random.default_rng(0), 150
    users = np.array(["anna", "007", "Zoë", *(f"visitor-{number}" for number in range(9))])
    owners = rng.integers(len(users), size=count)
    events = {
        "user_id": users[owners],
        "item_id": (owners + rng.geometric(0.2, size=count)) % (ITEMS - 1),  # the last item has no events
        "event": rng.choice(["skip", "view", "cart", "purchase"], size=count, p=[0.2, 0.5, 0.15, 0.15]),
        "timestamp": START + np.cumsum(rng.integers(60, 9000, size=count)),
    }
    items = {
        "item_id": range(ITEMS),
        "title": [f"Item № {number}" for number in range(ITEMS)],
        "colour": rng.choice(["red", "green", "blue"], ITEMS),
        "tags": rng.choice(["new", "soft", "new|soft"], ITEMS),
        "price": rng.uniform(1, 20, ITEMS).round(2),
        "look": rng.normal(size=(ITEMS, 2)).round(2).tolist(),
    }
    pl.DataFrame(events).write_ndjson(folder / "events.jsonl")
    pl.DataFrame(items).write_ndjson(folder / "items.jsonl")


def tiny(name, wanted, preset=None):
    kind = model_class(name)
    return kind(
        preset=preset, **{key: value for key, value in wanted.items() if key in kind.settings_type.model_fields}
    )


def write_models(folder, log):
    write_fitted(folder / "models", {name: tiny(name, TINY | OTHERWISE.get(name, {})) for name in MODELS}, log)
    presets = {name: tiny(name, TINY, "paper") for name in MODELS if model_class(name).presets}
    write_fitted(folder / "presets", presets, log)


def write_fitted(folder, models, log):
    folder.mkdir()
    expected = {}
    for name, model in models.items():
        model.fit(log, **TRAINING).save(folder / f"{name}.sparrec")
        expected[name] = {"settings": model.settings.model_dump(mode="json"), "answers": model_answers(model)}
    write_json(folder.with_suffix(".json"), expected)


def write_rerankers(folder):
    """The shop is too small for a second stage. These have one, with every kind of factor between them."""
    events, items = full_shop(users=100, items=45)
    users = pl.DataFrame({"user_id": range(100), "age": ["young", "old"] * 50})
    events = events.with_columns(store=pl.col("item_id") % 3)
    logs = {
        "orders": sparrec.read(events, items, users=users, context=["store"]),
        "visits": sparrec.read(events.drop("order_id"), items),
        "grocer": sparrec.read(*demo_grocer(25)),
        "untimed": sparrec.read(successors()[0]),
    }
    (folder / "rerankers").mkdir()
    expected = {}
    for name, log in logs.items():
        model = sparrec.Auto(models="popular").fit(log, **TRAINING)
        assert model.scorer.reranker is not None
        model.save(folder / "rerankers" / f"{name}.sparrec")
        expected[name] = reranked_answers(model)
    write_json(folder / "rerankers.json", expected)


def write_checkpoint(folder, log):
    stopped = tiny("sasrec", RESUMED).fit(log, time_limit=1e-9, checkpoint=folder / "sasrec.checkpoint", **TRAINING)
    expected = {
        "settings": stopped.settings.model_dump(mode="json"),
        "epochs": stopped.record[0].epochs,
    }
    write_json(folder / "checkpoint.json", expected)


def write_store(folder):
    time = START * 10**6
    with Store(f"sqlite:///{folder / 'store.db'}") as store:
        store.set_shares({"old": 1, "new": 3})
        store.add_lists([ServedList("list-1", "anna", "new", time, ["3", "8"], [0.9, 0.05])])
        store.add_events(
            [
                Event("anna", "8", "click", time + 1, session_id="visit-1", list_id="list-1", position=2),
                Event("anna", "8", "purchase", time + 2, order_id="order-1", quantity=2, price=9.5, event_id="once"),
                Event("007", "3", "view", time + 3, rating=4.5),
                Event("Zoë", "5", "cart", time + 4),
                Event("leaver", "5", "view", time + 5),
            ]
        )
        store.add_items([{"item_id": 99, "colour": "red", "look": [0.5, -0.5]}])
        store.set_available({5: False})
        store.erase("leaver")
    write_json(folder / "store.json", store_answers(folder / "store.db"))


def write_interface(folder):
    """A member of a class is public if the manual names it. The rest are hooks for writing a method."""
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.stem not in FOR_CONTRIBUTORS)]
    named = set(re.findall(r"\w\.(\w+)|`(\w+)\(", "\n".join(page.read_text(encoding="utf-8") for page in pages)))
    public = {name for pair in named for name in pair} | {"fit", "save", "load"}
    write_json(folder / "interface.json", interface(public.__contains__))


def write_json(path, entries):
    """One entry a line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="only for a version that is not yet released")
    target = HERE / f"format-{FORMAT_VERSION}" / sparrec.__version__
    if not parser.parse_args().replace and target.exists():
        parser.error(f"{target} exists, and a released version's folder never changes. Raise the version first.")
    warnings.simplefilter("ignore", sparrec.Notice)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_shop(folder)
        write_models(folder, log_in(folder))
        write_rerankers(folder)
        write_checkpoint(folder, log_in(folder))
        write_store(folder)
        write_interface(folder)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(folder, target)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
