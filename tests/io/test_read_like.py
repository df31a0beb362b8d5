import polars as pl
import pytest

from sparrec.errors import InputError
from sparrec.io.events import read, read_like


@pytest.fixture(scope="module")
def shop():
    table = pl.DataFrame(
        {
            "Kunde": ["a", "a", "b"],
            "sku": [1, 2, 3],
            "action": ["view", "addtocart", "wish"],
            "date": ["13/04/2024", "14/04/2024", "15/04/2024"],
        }
    )
    return read(table, columns={"user_id": "Kunde"}, values={"wish": 2, "share": 4}, ignore_events=["ping"])


def test_later_events_share_the_catalogue_and_the_types(shop, told):
    table = pl.DataFrame({"user_id": [9, 8, 9], "item_id": ["3", "1", "2"], "event": ["cart", "Wish", "click"]})
    log = read_like(table, shop)
    assert told(log) == [("9", "3", "addtocart"), ("9", "2", "view"), ("8", "1", "wish")]
    assert log.catalog is shop.catalog
    assert (log.event_types, log.users.dtype) == (shop.event_types, "Int64")


def test_new_items_and_types_come_after_the_known_ones(shop):
    log = read_like([{"item_id": 7, "event": "buy"}, {"item_id": "x", "event": "share"}, {"item_id": "7"}], shop)
    assert (log.users.keys, log.items.tolist(), log.values.tolist()) == (["anonymous"], [3, 4, 3], [5, 4, 1])
    assert log.event_types[:3] == shop.event_types


def test_an_unknown_event_is_refused_unless_an_override_values_it(shop):
    history = [{"item_id": 1, "event": "gift"}]
    with pytest.raises(InputError, match=r"values={'gift':"):
        read_like(history, shop)
    assert read_like(history, shop, values={"gift": 9}, liked=None).values.tolist() == [9]
    with pytest.raises(InputError, match="Did you mean 'values'"):
        read_like(history, shop, value={})


@pytest.mark.parametrize("time", ["03/04/2024", "3/4/2024 00:00", "2024-04-03", 1712102400, 1712102400000])
def test_the_earlier_time_format_settles_only_what_is_open(shop, time):
    log = read_like([{"Kunde": "z", "sku": 1, "date": time}], shop)
    assert (log.users.keys, log.times.tolist()) == (["z"], [1712102400_000000])


def test_an_event_without_a_time_stays_after_the_one_before_it(shop):
    history = [{"item_id": 2, "timestamp": 1712102460}, {"item_id": 3}, {"item_id": 1, "timestamp": 1712102400}]
    assert read_like(history, shop).items.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("history", "users"),
    [
        ([], ["anonymous"]),
        (pl.DataFrame(), ["anonymous"]),
        (pl.DataFrame({"item_id": [], "timestamp": [], "event": [], "rating": []}), ["anonymous"]),
        (pl.DataFrame({"user_id": [], "item_id": []}), []),
        ([{"user_id": "z", "item_id": 1, "event": "ping"}, {"user_id": "y", "item_id": None}], ["z", "y"]),
    ],
)
def test_a_history_may_have_no_events(shop, history, users):
    log = read_like(history, shop)
    assert (len(log), log.users.keys, log.offsets.tolist()) == (0, users, [0] * (len(users) + 1))


def test_ratings_keep_their_scale_and_no_name_means_the_commonest_type(told):
    films = read(pl.DataFrame({"user_id": 1, "item_id": [1, 2, 3], "rating": [5, 4, 4]}))
    log = read_like([{"item_id": 1, "rating": 4}, {"item_id": 2}, {"item_id": 3, "rating": 1}], films)
    assert [name for _, _, name in told(log)] == ["liked rating", "liked rating", "low rating"]
