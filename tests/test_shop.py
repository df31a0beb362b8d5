"""Stated preferences, similar items, items bought together, re-ranking and varied lists."""

import io
from collections import Counter

import numpy as np
import polars as pl
import pytest
from planted import planted

import sparrec
from sparrec import InputError
from sparrec.cli import main
from sparrec.models.registry import model_class

# Four sets of nine items, and each user keeps to one set.
ITEMS = pl.DataFrame(
    {
        "item_id": range(36),
        "brand": np.repeat(["Alder", "Brisk", "Cedar", "Dune"], 9),
        "genres": ["Comedy|War", "Comedy", "Drama"] * 12,
        "year": [1995, 2005] * 18,
    }
)
QUICK = {"epochs": 4, "early_stopping": False}
SETTINGS = {"lara": {"epochs": 1}, "sasrec": QUICK | {"dim": 16, "layers": 1}, "als": {"dim": 4}, "ease": {}}


@pytest.fixture(scope="module")
def log():
    return sparrec.read(planted("taste")[0], ITEMS)


@pytest.fixture(scope="module", params=SETTINGS)
def model(request, log):
    return model_class(request.param)(**SETTINGS[request.param]).fit(log, progress=False)


@pytest.fixture(scope="module")
def ease(log):
    return sparrec.EASE().fit(log, progress=False)


def ids(lists):
    return lists["item_id"].to_list()


def test_items_with_more_of_the_preferences_come_first(model):
    lists = model.recommend(preferences={"Genres": ["comedy", "War"], "year": 1995}, k=36)
    expected = [(2, 1, 0)[item % 3] + (item % 2 == 0) for item in ids(lists)]
    assert sorted(ids(lists)) == list(range(36))
    assert lists["matches"].to_list() == expected == sorted(expected, reverse=True)
    assert lists["score"].is_sorted(descending=True)


def test_the_model_continues_a_preference_beyond_its_matches():
    rare = ITEMS.with_columns(tag=pl.when(pl.col("item_id").is_between(18, 23)).then(pl.lit("rare")))
    model = sparrec.EASE().fit(sparrec.read(planted("taste")[0], rare), progress=False)
    found = ids(model.recommend(preferences={"tag": "rare"}, k=9))
    assert (set(found[:6]), set(found[6:])) == (set(range(18, 24)), {24, 25, 26})


def test_preferences_obey_filters_and_limits(ease):
    found = ids(ease.recommend(preferences={"brand": "Dune"}, where={"year": 1995}, block=[28], at_most={"brand": 3}))
    assert set(found[:3]) == {30, 32, 34}
    assert len(found) == 10
    assert max(Counter(item // 9 for item in found).values()) == 3


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"preferences": {"genre": "War"}}, "Did you mean 'genres'"),
        ({"preferences": {"genres": "Comdy"}}, "'Comdy' in the column 'genres'. The nearest is 'Comedy'"),
        ({"preferences": {"year": 1997}}, "The nearest is '1995'"),
        ({"preferences": {}}, "Give one"),
        ({"preferences": {"year": 1995}, "users": [0]}, "Leave out the users"),
        ({"at_most": {"brnad": 1}}, "Did you mean 'brand'"),
        ({"at_most": {"brand": 0}}, "1 or more"),
        ({"at_most": 2}, "at_most must be a dict, as in"),
        ({"where": "brand=Dune"}, "where must be a dict, as in"),
    ],
)
def test_mistakes_are_named(ease, request_, message):
    with pytest.raises(InputError, match=message):
        ease.recommend(**request_)


def test_similar_items_are_of_the_same_set(model):
    lists = model.similar([3, 20], 4)
    assert lists["for_item"].to_list() == [3] * 4 + [20] * 4
    assert [item // 9 for item in ids(lists)] == [0] * 4 + [2] * 4
    assert not {3, 20} & set(ids(lists))
    assert set(lists["basis"]) == {"vectors" if model.name in ("sasrec", "als") else "histories"}


def test_an_unknown_item_gets_the_fallback_and_others_are_unaffected(ease):
    lists = ease.similar([99, 3], 2, where={"year": 2005}, block=[1])
    assert lists["fallback"].to_list() == [True, True, False, False]
    assert lists[2:].equals(ease.similar(3, 2, where={"year": 2005}, block=[1]))
    assert set(ids(lists[2:])) == {5, 7}


def test_a_bestseller_is_not_everybodys_partner():
    orders = [["tent", "pegs", "bag"]] * 6 + [["tent", "bag"]] * 2 + [["bag", "mug"]] * 90 + [["map"]]
    rows = [(f"u{order}", item, order, "purchase") for order, items in enumerate(orders) for item in items]
    rows += [("u0", "stove", 999, "purchase"), ("u98", "compass", None, "view")]
    events = pl.DataFrame(rows, ["user_id", "item_id", "order_id", "event"], orient="row")
    model = sparrec.Popular().fit(sparrec.read(events), progress=False)
    lists = model.together(["tent", "map"])
    assert lists.select("item_id", "basis").rows() == [("pegs", "orders"), ("bag", "orders"), ("compass", "visits")]
    assert lists["score"].to_list() == pytest.approx([6 / (48**0.5 + 5), 8 / (28 + 5), 1 / 6])


def test_candidates_come_in_the_order_of_recommend_and_none_is_lost(model):
    whole = model.recommend([5], 36, seen="keep")
    lists = model.rerank([30, 77, 2, 11, "20", 2], [5])
    assert ids(lists) == [item for item in ids(whole) if item in (30, 2, 11, 20)] + [77]
    assert lists["score"].is_null().to_list() == [False] * 4 + [True]
    assert ids(model.rerank([30, 77, 2, 11, 20], [5], 2)) == ids(lists)[:2]


def test_candidates_for_a_history_and_for_a_stranger(ease):
    history = pl.DataFrame({"user_id": "new", "item_id": [9, 10, 11]})
    assert ids(ease.rerank(["nope", 1, 12, 9], history=history, seen="hide", block=[1])) == ["12", "nope"]
    assert ease.rerank([1, 2], ["stranger"])["fallback"].to_list() == [True, True]


def test_a_varied_list_is_the_full_ranking_without_what_exceeds_a_limit(model):
    for user in (5, "stranger"):
        used, expected = Counter(), []
        for item in ids(model.recommend([user], 36)):
            labels = [ITEMS["brand"][item], *ITEMS["genres"][item].split("|")]
            if all(used[label] < (2 if label == labels[0] else 3) for label in labels):
                used.update(labels)
                expected.append(item)
        assert ids(model.recommend([user, 6], 8, at_most={"brand": 2, "genres": 3})[: len(expected)]) == expected
        assert len(expected) == 6


def test_a_varied_list_looks_as_deep_as_it_must():
    items = pl.DataFrame({"item_id": range(600), "brand": ["big"] * 598 + ["small", None]})
    events = pl.DataFrame({"user_id": range(598), "item_id": range(598)})
    model = sparrec.Popular().fit(sparrec.read(events, items), progress=False)
    assert ids(model.recommend([0], 3, at_most={"brand": 1}))[1:] == [598, 599]


@pytest.mark.parametrize(
    ("command", "call"),
    [
        (
            "recommend --prefer genres=War --prefer year=1995 --at-most brand=1",
            lambda model: model.recommend(preferences={"genres": "War", "year": 1995}, at_most={"brand": 1}),
        ),
        ("similar --item 3 -k 2 --where year=1995", lambda model: model.similar([3], 2, where={"year": 1995})),
        ("together --at-most genres=1", lambda model: model.together(at_most={"genres": 1})),
        ("rerank --item 30 --item 2 --item 77 --user 5", lambda model: model.rerank([30, 2, 77], [5])),
    ],
)
def test_the_commands_give_the_same_lists(ease, tmp_path, capsys, command, call):
    ease.save(tmp_path / "model")
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), str(tmp_path / "model")])
    assert ids(pl.read_csv(io.StringIO(capsys.readouterr().out))) == ids(call(ease)) != []
