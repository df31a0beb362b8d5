"""Carts and rules on a shop whose ranking is known: the item 1 is the most popular, then 2, and so on."""

import io
import warnings
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import sparrec
from sparrec import InputError, Notice
from sparrec.cli import output
from sparrec.cli.app import app
from sparrec.data.carts import LARGEST_CART
from sparrec.inference import lists, requests
from sparrec.inference.rules import RuleError, Rules

EVENTS = pl.DataFrame(
    [(user, item, f"2024-01-{10 + item}") for item in range(1, 9) for user in range(900, 910 - item)],
    ["user_id", "item_id", "timestamp"],
    orient="row",
)
ITEMS = pl.DataFrame(
    {
        "item_id": range(1, 9),
        "title": [f"Thing {item}" for item in range(1, 9)],
        "department": ["FUEL", "GROCERY", "GROCERY", None, "DELI", "GROCERY", "DELI", "FUEL"],
        "price": [30.0, 5.0, 19.5, 20.0, None, 2.5, 8.0, 40.0],
        "margin": [0, 0, 0, 0, 0, 9, 0, 0],
        "stores": ["367|368", "367", "368", None, "367|401", "401", "367", "368"],
        "on_promo": ["true", "false"] * 4,
        "added": [None, *(date(2024, month, 1) for month in range(2, 9))],
        "score": range(8),
        "size>1": list("ynynynyy"),
    }
)
CARTS = pl.DataFrame({"user_id": [908, 5, 908, 5, 908], "item_id": [2, 1, 3, 4, 2]})


@pytest.fixture(scope="module")
def model():
    return sparrec.Popular(period="all").fit(sparrec.read(EVENTS, ITEMS))


@pytest.fixture(autouse=True)
def no_other_notices():
    with warnings.catch_warnings():
        warnings.simplefilter("error", Notice)
        warnings.filterwarnings("ignore", "This popular model does not relate one item to another")
        yield


def ids(frame):
    return frame["item_id"].to_list()


def listed(model, k=8, **rules):
    return ids(model.recommend([900], k, seen="keep", **rules))


def by_user(frame):
    return dict(frame.group_by("user_id", maintain_order=True).agg("item_id").rows())


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ({"price": {"lt": 20}}, [2, 3, 6, 7]),
        ({"price": {"ge": 5, "le": "20"}}, [2, 3, 4, 7]),
        ({"PRICE": {"gt": 20, "not": 40}}, [1]),
        ({"department": {"not": "fuel"}}, [2, 3, 4, 5, 6, 7]),
        ({"department": {"not": ["FUEL", None]}}, [2, 3, 5, 6, 7]),
        ({"stores": {"in": 367, "not": 368}}, [2, 5, 7]),
        ({"stores": {"gt": 400}}, [5, 6]),
        ({"added": {"ge": "2024-03-01T00:00Z", "lt": date(2024, 5, 1)}}, [3, 4]),
        ({"on_promo": True, "department": {"not": []}}, [1, 3, 5, 7]),
    ],
)
def test_conditions(model, where, items):
    assert listed(model, where=where) == items


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": {"prise": {"lt": 20}}}, "Did you mean 'price'"),
        ({"where": {"price": {"lte": 20}}}, "Did you mean 'l[te]'"),
        ({"where": {"price": {}}}, "no comparison"),
        ({"where": {"price": {"lt": "__import__('os')"}}}, "one number"),
        ({"where": {"price": {"lt": None}}}, "one number"),
        ({"where": {"department": {"lt": 3}}}, "no range"),
        ({"where": {"added": {"lt": 2024}}}, "dates with a date"),
        ({"where": {"department": {"not": ["DELI", "FEUL"]}}}, "'FEUL'.*nearest is 'FUEL'"),
        ({"boost": [{"where": {"department": "GROCERI"}, "by": 2}]}, "nearest is 'GROCERY'"),
        ({"boost": [{"were": {"department": "DELI"}, "by": 2}]}, "Did you mean 'where'"),
        ({"boost": [{"by": "margn"}]}, "Did you mean 'margin'"),
        ({"boost": [{"by": "department"}]}, "no amounts"),
        ({"boost": [{"by": 2}]}, "would move none"),
        ({"boost": [{"by": "margin"}] * 101}, "at most 100"),
        *(({"boost": [{"where": {"on_promo": True}, "by": by}]}, "above 0") for by in (0, -1, None, True, np.inf)),
        ({"boost": [{"where": {"on_promo": True}, "by": 2, "up_to": 3}]}, "Leave it out"),
        ({"pin": {0: 3}}, "count from 1"),
        ({"pin": {1: [3, 4]}}, "one item"),
        ({"pin": {1: 3, 2: "3"}}, "twice"),
        ({"at_most": {"departement": 1}}, "Did you mean 'department'"),
    ],
)
def test_a_mistake_is_refused_and_laid_to_its_argument(model, rules, message):
    with pytest.raises(InputError, match=message):
        model.recommend(**rules)
    with pytest.raises(RuleError) as raised:
        Rules.of(model.log.catalog, **rules)
    assert [raised.value.argument] == list(rules)


@pytest.mark.parametrize(
    ("rules", "message", "items"),
    [
        ({"where": {"department": ["DELI", "GROCERI"]}}, "nearest is 'GROCERY'", [5, 7]),
        ({"where": {"price": 21}}, "nearest is '20'", []),
        ({"where": {"department": {"not": "TOBACCO"}}}, "No item has the value 'TOBACCO'", [1, 2, 3]),
        ({"where": {"stores": {"not": 3671}}}, "nearest is '367'", [1, 2, 3]),
        ({"pin": {1: 99}}, "no such item", [1, 2, 3]),
        ({"pin": {1: 8}, "block": [8]}, "filters leave it out", [1, 2, 3]),
        ({"pin": {4: 2}}, "past the end of a list of 3", [1, 2, 3]),
        ({"cart": [1, 99]}, "does not know.*'99'", [2, 3, 4]),
    ],
)
def test_what_may_be_meant_gets_a_notice(model, rules, message, items):
    with pytest.warns(Notice, match=message):
        assert listed(model, 3, **rules) == items


def test_the_nearest_of_many_values_is_found_whichever_end_is_wrong():
    brands = ["".join(word) for word in np.random.default_rng(0).choice(list("abcdefghij"), (500, 8))]
    items = pl.DataFrame({"item_id": range(500), "brand": brands})
    catalog = sparrec.read(EVENTS, items).catalog
    for slip in ("z" + brands[7][1:], brands[7][:-1] + "z"):
        with pytest.raises(InputError, match=f"nearest is '{brands[7]}'"):
            Rules.of(catalog, where={"brand": {"not": slip}})


def test_a_boost_divides_the_rank(model):
    deli = {"department": "DELI"}
    assert listed(model, boost=[{"where": deli, "by": 2}]) == [1, 2, 5, 3, 7, 4, 6, 8]
    assert listed(model, 3, boost=[{"where": deli, "by": 1e9}]) == [5, 7, 1]
    assert listed(model, 3, boost={"where": {"price": {"gt": 10}}, "by": 0.01}) == [2, 5, 6]
    assert listed(model, 4, boost=[{"by": "margin"}]) == [1, 2, 3, 6]
    assert listed(model, 2, boost=[{"by": "margin", "up_to": 4}, {"where": {"stores": 401}, "by": 2}]) == [6, 1]
    assert_frame_equal(model.recommend(boost=[{"where": deli, "by": 1}]), model.recommend())


def test_a_mild_boost_ranks_once_and_no_deeper_than_it_must(model, monkeypatch):
    depths, rank = [], lists.rank
    monkeypatch.setattr(lists, "rank", lambda *asked: depths.append(asked[-1]) or rank(*asked))
    listed(model, 2, boost=[{"where": {"department": "DELI"}, "by": 1.5}], pin={1: 8})
    assert depths == [3]


def test_pins_yield_to_filters_and_count_first_towards_limits(model):
    assert listed(model, 4, pin={"1": 8, 3: 2}) == [8, 1, 2, 3]
    assert listed(model, 3, pin={2: 8}, at_most={"department": 1}) == [2, 8, 4]
    assert listed(model, 3, pin={1: 8}, cart=[8]) == [1, 2, 3]
    assert listed(model, pin={8: 5}, where={"department": "DELI"}) == [7, 5]
    assert by_user(model.recommend([900, 908], 2, seen="hide", pin={1: 7})) == {908: [7, 2]}
    scores = model.recommend([900], seen="keep", pin={1: 8, 8: 1}, boost=[{"by": "margin"}])["score"]
    assert scores.is_sorted(descending=True) and scores.is_finite().all()


def test_rules_that_are_asked_for_again_follow_a_column_that_changed(model):
    cheaper = model.with_items([{"item_id": 8, "price": 5.0, "margin": 10}])
    rules = {"where": {"price": [5, 2.5]}, "boost": [{"by": "margin", "up_to": 100}], "columns": "price"}
    for own, rows in [(model, [(6, 2.5), (2, 5)]), (cheaper, [(8, 5), (6, 2.5), (2, 5)])] * 2:
        assert own.recommend([900], seen="keep", **rules).select("item_id", "price").rows() == rows


def test_a_cart_is_a_guests_or_each_named_users_and_never_comes_back(model):
    guest = model.recommend(k=2, cart=[1, 3], seen="keep")
    assert guest.select("user_id", "item_id", "fallback").rows() == [(None, 2, False), (None, 4, False)]
    assert model.recommend(k=1, cart=[]).select("user_id", "fallback").rows() == [(None, True)]
    assert by_user(model.recommend([908, 5], 2, cart=[2], seen="hide")) == {908: [3, 4], 5: [1, 3]}
    with pytest.raises(InputError, match="at most 1,000"):
        model.recommend(cart=range(LARGEST_CART + 1))
    with pytest.raises(InputError, match="Leave out"):
        model.recommend(cart=[1], preferences={"department": "DELI"})


def test_a_carts_order_and_repeats_make_no_difference_but_its_items_do():
    model = sparrec.ItemKNN().fit(sparrec.read(EVENTS))
    assert_frame_equal(model.recommend([908], cart=[2, 7]), model.recommend([908], cart=[7, 2, 7]))
    assert not model.recommend([908], cart=[2, 7]).equals(model.recommend([908], block=[2, 7]))


def test_a_table_gives_each_user_a_cart(model, tmp_path, monkeypatch):
    CARTS.write_csv(path := tmp_path / "carts.csv")
    renamed = pd.DataFrame({"Customer ID": CARTS["user_id"].to_numpy() * 1.0, "sku": CARTS["item_id"].to_list()})
    for carts in (CARTS, CARTS.lazy(), CARTS.to_dicts(), renamed, path, str(path)):
        assert by_user(model.recommend(k=2, cart=carts, seen="hide")) == {908: [4, 5], 5: [2, 3]}
    assert by_user(model.recommend([907, 5], 1, cart=CARTS, seen="hide")) == {907: [3], 5: [2]}
    history = [{"user_id": 5, "item_id": 2}, {"user_id": 6, "item_id": 1}]
    assert by_user(model.recommend(k=1, history=history, cart=CARTS, seen="hide")) == {5: [3], 6: [2], 908: [1]}
    assert model.recommend(cart=CARTS.clear()).is_empty()
    monkeypatch.setattr(requests, "BATCH_USERS", 1)
    for seen in ("keep", "only"):
        asked = {"users": [900, 908, 5], "cart": CARTS, "block": model.recommend(k=1, seen="keep"), "seen": seen}
        assert_frame_equal(pl.concat(model.recommend_batches(**asked)), model.recommend(**asked))
    with pytest.raises(InputError, match=r"row 2.*no user"):
        model.recommend(cart=CARTS.with_columns(pl.col("user_id").replace(5, None)))


def test_a_file_of_items_holds_for_everyone_unless_its_users_column_seems_misnamed(model, tmp_path):
    ITEMS[:2].write_csv(tmp_path / "recalled.csv")
    with pytest.warns(Notice, match="hold for everyone"):
        assert listed(model, 2, block=tmp_path / "recalled.csv") == [3, 4]
    CARTS.rename({"user_id": "Kunde"}).write_csv(tmp_path / "sent.csv")
    with pytest.raises(InputError, match="no user_id column"):
        listed(model, block=tmp_path / "sent.csv")


def test_a_table_of_exclusions_needs_users(model):
    assert by_user(model.recommend([908, 5, 6], 1, seen="keep", block=CARTS)) == {908: [1], 5: [2], 6: [1]}
    for asked in ({"cart": [1]}, {"preferences": {"department": "DELI"}}):
        with pytest.raises(InputError, match="no user"):
            model.recommend(block=CARTS, **asked)
    with pytest.raises(InputError, match="no user"):
        model.similar([1], block=CARTS)


def test_each_user_has_their_own_candidates_and_unknown_ones_come_last(model):
    offers = pl.DataFrame({"user_id": [908] * 5 + [5] * 3, "item_id": [98, 7, 99, 2, 97, 99, 8, 1]})
    assert by_user(model.rerank(offers)) == {908: [2, 7, 98, 99, 97], 5: [1, 8, 99]}
    blocked = pl.DataFrame({"user_id": [908, 908], "item_id": [98, 2]})
    found = model.rerank(offers, [5, 6, 908], 2, block=blocked, columns=["price"])
    assert found.select("user_id", "item_id", "price").rows() == [(5, 1, 30), (5, 8, 40), (908, 7, 8), (908, 99, None)]
    assert found["score"].is_null().to_list() == [False, False, False, True]
    assert by_user(model.rerank([98, 99, 97], [908, 5], 1, block=blocked)) == {908: [99], 5: [98]}
    assert ids(model.rerank([1, 2, 99], [908], seen="only")) == [1]


def test_answers_carry_item_columns_in_their_own_types(model):
    names = ["title", "department", "price", "margin", "stores", "on_promo", "score"]
    found = model.recommend([900], seen="keep", columns=names)
    expected = ITEMS.select(names).rename({"score": "item_score"})
    expected = expected.with_columns(
        pl.col("stores").str.split("|").cast(pl.List(pl.Int64)).fill_null([]), pl.col("on_promo") == "true"
    )
    assert_frame_equal(found[:, 5:], expected)
    for lists_ in (model.similar([1], columns="title"), model.recommend(preferences={"margin": 9}, columns="TITLE")):
        assert lists_["title"].to_list() == [f"Thing {item}" for item in ids(lists_)] != []
    looks = sparrec.Popular().fit(sparrec.read(EVENTS, pl.DataFrame({"item_id": [1], "look": [[0.5, 1.5]]})))
    assert looks.rerank([1, 2], [5], columns="look")["look"].to_list() == [[0.5, 1.5], None]


def test_a_wrong_seen_is_told_of_only(model):
    with pytest.raises(InputError, match="Did you mean 'only'"):
        model.recommend_batches(seen="onyl")


@pytest.fixture
def command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.sparrec")
    CARTS.write_csv("carts.csv")
    (tmp_path / "cart.txt").write_text("1\n3\n")
    return lambda name, *flags: CliRunner().invoke(app, [name, "model.sparrec", *flags])


@pytest.mark.parametrize(
    ("line", "call"),
    [
        (
            "recommend --where price<20 --where price>=5 --where department!=DELI --where department!=FUEL",
            lambda model: model.recommend(where={"price": {"lt": 20, "ge": 5}, "department": "GROCERY"}),
        ),
        ("recommend --where size>1=n --where price<=20", lambda model: model.recommend(block=[1, 3, 5, 7, 8])),
        ("recommend --cart carts.csv", lambda model: model.recommend(cart=CARTS)),
        ("recommend --cart cart.txt --cart-item 4", lambda model: model.recommend(cart=[1, 3, 4])),
        (
            "recommend --boost department=DELI:3 --boost margin:4 --pin 2=8 --item-column title",
            lambda model: model.recommend(
                boost=[{"where": {"department": "DELI"}, "by": 3}, {"by": "margin", "up_to": 4}],
                pin={2: 8},
                columns=["title"],
            ),
        ),
        (
            'recommend --boost {"by":"margin"} --boost margin',
            lambda model: model.recommend(boost=[{"by": "margin"}] * 2),
        ),
        ("rerank --candidates carts.csv", lambda model: model.rerank(CARTS)),
        ("substitutes --item 2 --exclude cart.txt", lambda model: model.substitutes([2], block=[1, 3])),
        ("explain --cart-item 2 -k 1", lambda model: model.explain(k=1, cart=[2]).select("user_id", "item_id", "rank")),
    ],
)
def test_the_commands_give_the_librarys_lists(model, command, line, call):
    expected = call(model)
    found = pl.read_csv(io.StringIO(command(*line.split()).stdout), schema_overrides=expected.schema)
    assert len(found)
    assert_frame_equal(found.select(expected.columns), expected)


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_an_earlier_output_is_a_file_of_exclusions(command, ending):
    asked = ["--seen", "keep", "-k", "2", "--item-column", "stores", "--item-column", "title"]
    command("recommend", *asked, "--user", "900", "--out", f"sent.{ending}")
    again = [*asked, "--user", "900", "--user", "901", "--exclude", f"sent.{ending}", "--block", "3"]
    assert by_user(pl.read_csv(io.StringIO(command("recommend", *again).stdout))) == {900: [4, 5], 901: [1, 2]}
    assert "would replace the input" in command("recommend", *again, "--out", f"sent.{ending}").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--where price", "quotes"),
        ("--where price<5 --where price<6", "two bounds"),
        ("--boost department=DELI", "a condition and a factor"),
        ("--boost {by", "JSON"),
        ("--pin 1=2 --pin 1=3", "twice"),
    ],
)
def test_a_wrong_flag_is_refused(command, flags, message):
    ended = command("recommend", *flags.split())
    assert ended.exit_code == 2 and message in ended.stderr


def test_an_explanation_is_of_the_list_under_the_rules(command, tmp_path):
    asked = ["explain", "--cart-item", "2", "-k", "2", "--steps", "0", "--where", "price<20", "--pin", "1=7"]
    assert pl.read_csv(io.StringIO(command(*asked).stdout))["item_id"].unique(maintain_order=True).to_list() == [7, 3]
    assert command(*asked, "--out", "page.html").exit_code == 0
    assert "Say whose" in command("explain", "--pin", "1=7").stderr


def test_a_terminal_shows_when_items_are_due(command, monkeypatch):
    monkeypatch.setattr(output, "on_terminal", lambda: True)
    monkeypatch.setenv("COLUMNS", "160")
    shown = command("recommend", "--user", "908", "--seen", "only", "--item-column", "title").stdout
    assert "Buy it again" in shown and shown.count("Thing 1") == 1
    assert "2024-01-11" in shown and "00:00" not in shown
