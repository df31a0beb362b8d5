"""An argument of any shape either works or is refused, and a message names it as its reader would type it."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import sparrec
from sparrec.cli.app import app

EVENTS = pl.DataFrame({"user_id": [900, 900, 901, 901, 902, 902], "item_id": [1, 2, 2, 3, 4, 5]})
ITEMS = pl.DataFrame({"item_id": [1, 2, 3, 4, 5], "kind": list("xxyyz"), "sale": [True, False, True, False, True]})
COLUMNS = [
    lambda ids: pl.DataFrame({"id": ids}),
    lambda ids: pl.LazyFrame({"id": ids}),
    lambda ids: pd.DataFrame({"id": ids}),
    lambda ids: pa.table({"id": ids}),
    *(pl.Series, pd.Series, pd.Index, pa.array, np.array, torch.tensor, iter),
]
MISSHAPEN = [{900: [5]}, [[1, 2]], [(900, 5)], np.ones((2, 2)), b"12", ITEMS]
MISSHAPEN += [pl.col("item_id") > 2, lambda item: item > 2, sparrec.read(EVENTS)]
TABLES = [EVENTS, EVENTS.to_pandas(), EVENTS.to_arrow(), Path("ids.csv"), [{"item_id": 1}]]
TAKE_TABLES = ("block", "candidates", "cart")
DOORS = {
    "users": lambda model, ids: model.recommend(ids),
    "block": lambda model, ids: model.recommend(block=ids),
    "cart": lambda model, ids: model.recommend(cart=ids),
    "candidates": lambda model, ids: model.rerank(ids),
    "items": lambda model, ids: model.similar(ids),
    "where": lambda model, ids: model.recommend(where={"kind": ids}),
    "ignore_items": lambda _, ids: pl.DataFrame({"events": [len(sparrec.read(EVENTS, ignore_items=ids))]}),
}


@pytest.fixture(scope="module")
def model():
    return sparrec.Popular().fit(sparrec.read(EVENTS, ITEMS))


@pytest.mark.parametrize("name", DOORS)
def test_ids_come_in_any_single_column_and_in_nothing_else(model, name):
    ids = [900, 902] if name == "users" else [2, 5]
    for column in COLUMNS:
        assert_frame_equal(DOORS[name](model, column(ids)), DOORS[name](model, ids))
    for wrong in MISSHAPEN if name in TAKE_TABLES else MISSHAPEN + TABLES:
        with pytest.raises(sparrec.InputError, match=name):
            DOORS[name](model, wrong)


@pytest.mark.parametrize(("value", "items"), [(True, {1, 3, 5}), (np.False_, {2, 4}), ("TRUE", {1, 3, 5})])
@pytest.mark.parametrize("dtype", [pl.Boolean, pl.String])
def test_where_takes_a_boolean_for_a_boolean_column(value, items, dtype):
    model = sparrec.Popular().fit(sparrec.read(EVENTS, ITEMS.cast({"sale": dtype})))
    assert set(model.recommend([900], seen="keep", where={"sale": value})["item_id"]) == items


@pytest.mark.parametrize("where", [{"kind": True}, {"kind": slice(2)}, {"kind": {"is": "x"}}, "kind=x"])
def test_a_filter_that_could_only_find_nothing_is_refused(model, where):
    with pytest.raises(sparrec.InputError):
        model.recommend(where=where)


def test_a_flat_dict_stands_for_its_keys_and_a_mask_for_nothing(model):
    assert_frame_equal(model.rerank({3: 0.9, 5: 0.2}, {900: "Ann"}, block={}, where=[]), model.rerank([3, 5], [900]))
    for wrong in ({900: 5}, ITEMS["sale"], ITEMS["sale"].to_numpy()):
        with pytest.raises(sparrec.InputError, match="block takes"):
            model.recommend(block=wrong)


def test_none_finds_the_items_without_a_value():
    model = sparrec.Popular().fit(sparrec.read(EVENTS, ITEMS.with_columns(kind=pl.Series(["x", None, "y", "y", None]))))
    assert set(model.recommend([900], seen="keep", where={"kind": ["x", None]})["item_id"]) == {1, 2, 5}


def test_every_public_argument_refuses_what_it_cannot_be(model, tmp_path):
    log = model.log
    needed = {"log": log, "events": EVENTS, "model": model, "models": {"one": model}, "candidates": [1]}
    needed |= {"items": ITEMS, "triples": EVENTS, "column": "kind", "simulator": sparrec.Simulator()}
    needed |= dict.fromkeys(["path", "folder", "images", "url"], str(tmp_path / "none"))
    needed["result"] = sparrec.compare(["popular"], log, progress=False)
    doors = [door for name in sparrec.__all__ if inspect.isfunction(door := getattr(sparrec, name))]
    doors += [model.fit, model.save, model.recommend, model.recommend_batches, model.rerank, model.similar]
    doors += [model.together, model.with_items, model.with_index, model.audience, sparrec.Simulator().fit]
    for door in doors:
        parameters = inspect.signature(door).parameters
        given = {name: needed[name] for name, own in parameters.items() if own.default is own.empty}
        for name in parameters:
            with pytest.raises(sparrec.InputError):
                door(**given | {name: [[object()]]})
    for wrong in ({"progress": "no"}, {"seed": 1.5}, {"time_limit": "60"}, {"resume": "false"}):
        with pytest.raises(sparrec.InputError, match=f"{next(iter(wrong))} must be"):
            sparrec.Popular().fit(log, **wrong)


@pytest.mark.parametrize(
    ("options", "flags", "in_python", "in_a_shell"),
    [
        (
            {"columns": {"user_id": "Ein Kunde"}},
            ["--column", "user_id=Ein Kunde"],
            "columns={'user_id': 'Ein Kunde'}",
            '--column "user_id=Ein Kunde"',
        ),
        ({"visit_gap": -1}, ["--visit-gap", "-1"], "`visit_gap` must", "--visit-gap must"),
        ({"encoding": "klingon"}, ["--encoding", "klingon"], "Unknown `encoding`", "Unknown --encoding"),
    ],
)
def test_a_message_names_the_argument_in_python_and_the_flag_in_a_shell(
    options, flags, in_python, in_a_shell, tmp_path
):
    EVENTS.write_csv(tmp_path / "events.csv")
    assert in_a_shell in CliRunner().invoke(app, ["inspect", str(tmp_path / "events.csv"), *flags]).output
    with pytest.raises(sparrec.InputError) as raised:
        sparrec.read(tmp_path / "events.csv", **options)
    assert in_python in str(raised.value)
    assert "--" not in str(raised.value)
