"""Reading a table of users and context columns, and keeping them through all that is done to a log."""

import numpy as np
import polars as pl
import pytest

import sparrec
from sparrec.data import Labels, Numbers, Queries
from sparrec.data.queries import NO_TIME, with_request
from sparrec.errors import InputError
from sparrec.inference.frames import queries_for
from sparrec.io.events import read_after, read_like
from sparrec.io.merge import merged
from sparrec.io.stored_log import log_from_tree, log_to_tree

EVENTS = """user_id,item_id,Order Date,store_id,device
b,x,2024-01-03,7,Mobile
a,y,2024-01-02,007,
a,x,2024-01-01,7.0,mobile
b,z,2024-01-04,NULL,till
"""
USERS = """Customer ID;age;likes;region
new;31;tea|jazz;north
b;45;;South
a;;tea;south
"""


@pytest.fixture
def log(file):
    return sparrec.read(file(EVENTS), users=file(USERS, "users.csv"), context=["store_id", "Device"])


def context_of(log):
    columns = [[*column.values, None] for column in log.context_columns]
    return [tuple(values[code] for values, code in zip(columns, row, strict=True)) for row in log.context]


def labels_of(table, name):
    column = table.attributes[name]
    rows = zip(table.ids.keys, column.offsets[:-1], column.offsets[1:], strict=True)
    return {key: [column.names[code] for code in column.codes[start:end]] for key, start, end in rows}


def test_context_follows_its_events_into_their_order(log):
    assert [column.name for column in log.context_columns] == ["store_id", "device"]
    assert context_of(log) == [("7", "Mobile"), (None, "till"), ("7", "Mobile"), ("007", None)]
    assert context_of(log.select(log.items == 0)) == [("7", "Mobile")] * 2
    assert log.report.unused == []


def test_users_are_read_as_items_are_and_need_no_events(log):
    table = log.user_table
    assert (log.users.keys, table.ids.keys, log.profiles.tolist()) == (["b", "a"], ["new", "b", "a"], [1, 2])
    assert [type(column) for column in table.columns] == [Numbers, Labels, Labels]
    np.testing.assert_array_equal(table.attributes["age"].values, [31, 45, np.nan])
    assert labels_of(table, "likes") == {"new": ["tea", "jazz"], "b": [], "a": ["tea"]}
    assert labels_of(table, "region") == {"new": ["north"], "b": ["South"], "a": ["South"]}


def test_the_header_that_is_named_for_the_events_serves_the_users_too():
    events, users = pl.DataFrame({"Kunde": [1], "item_id": [2]}), pl.DataFrame({"plan": ["pro"], "Kunde": [1]})
    assert sparrec.read(events, users=users, columns={"user_id": "Kunde"}).profiles.tolist() == [0]


def test_a_column_that_no_users_share_is_left_out_and_said():
    ids = [f"u{number}" for number in range(40)]
    users = pl.DataFrame({"user_id": ids, "email": [f"{key}@example.org" for key in ids], "crm_id": range(40)})
    log = sparrec.read(pl.DataFrame({"user_id": ids, "item_id": 1}), users=users.with_columns(plan=pl.lit("pro")))
    assert list(log.user_table.attributes) == ["plan"]
    assert any("'email', 'crm_id'" in note for note in log.report.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": ["store"]}, "Unknown context column 'store'. Did you mean 'store_id'"),
        ({"context": "Order Date"}, "hour and the weekday count by themselves"),
        ({"context": ["item_id"]}, "is the events' item_id"),
        ({"context": {"store_id": 7}}, "context must be one value or a list"),
        ({"users": pl.DataFrame({"user_id": ["a"]})}, "has no column to learn from"),
        ({"users": pl.DataFrame({"user_id": ["A"], "age": [3]})}, "names none of the users in the events"),
        ({"users": pl.DataFrame({"user_id": ["a", "a"], "age": [3, 4]})}, "Keep one row for each user"),
        ({"users": pl.DataFrame({"who": ["z"], "age": [3]})}, "has no user_id column.*'users.user_id'"),
    ],
)
def test_mistakes(file, options, message):
    with pytest.raises(InputError, match=message):
        sparrec.read(file(EVENTS), **options)


def test_a_context_column_needs_shared_values_or_measurements():
    rows = np.arange(100)
    events = pl.DataFrame({"user_id": rows % 9, "item_id": rows % 7, "request": rows, "warmth": rows / 3, "none": None})
    with pytest.raises(InputError, match="'request' has another value in almost every row"):
        sparrec.read(events, context=["request"])
    with pytest.raises(InputError, match="'none' is empty"):
        sparrec.read(events, context=["none"])
    (warmth,) = sparrec.read(events, context=["warmth"]).context_columns
    assert warmth.find(["0.3333", "10.1", "500", "warm"]).tolist() == [1, 30, 99, -1]


def test_a_stored_log_keeps_both(log):
    again = log_from_tree(log_to_tree(log))
    assert context_of(again) == context_of(log)
    assert labels_of(again.user_table, "likes") == labels_of(log.user_table, "likes")
    with pytest.raises(InputError, match="context values disagree"):
        log_from_tree(log_to_tree(log) | {"context": log.context + 5})


def test_a_history_is_numbered_like_the_log_and_may_lack_context(log):
    rows = {"user_id": ["new", "c"], "item_id": ["x", "y"]}
    history = read_like(pl.DataFrame(rows | {"device": ["TILL", "watch"]}), log)
    assert (context_of(history), history.profiles.tolist()) == ([(None, "till"), (None, None)], [0, -1])
    assert read_like(pl.DataFrame(rows), log).context is None


def test_later_events_and_users_join_the_earlier_ones(log):
    events = pl.DataFrame(
        {"user_id": ["a", "c"], "item_id": "z", "timestamp": "2024-02-01", "device": ["watch", "till"], "app": "v2"}
    )
    users = pl.DataFrame({"user_id": ["c", "b"], "region": ["east", "north"]})
    later = read_after(events, None, log, users=users, context=["app"])
    assert any("lacks the context 'store_id'" in note for note in later.report.notes)
    both = merged(log, later)[0]
    earlier = [(*row, None) for row in context_of(log)]
    assert context_of(both) == [*earlier, (None, "watch", "v2"), (None, "till", "v2")]
    assert labels_of(both.user_table, "region") == {"new": ["north"], "b": ["north"], "a": ["South"], "c": ["east"]}
    assert both.options.context == ["store_id", "device", "app"]

    bare = merged(log, sparrec.read(events))[0]
    assert context_of(bare) == [*context_of(log), (None, None), (None, None)]
    assert bare.user_table is log.user_table


def test_a_request_finds_attributes_by_id_whoever_is_asked_for(log):
    rows = [{"user_id": user, "item_id": "x"} for user in ("new", "nobody", "a")]
    for users, history in ((["new", "nobody", "a"], None), (None, rows), (None, sparrec.read(rows))):
        queries = queries_for(log, users, history)[0]
        assert queries.profiles.tolist() == [0, -1, 2]
        assert queries.log.user_table is log.user_table


@pytest.mark.parametrize("key", ["timestamp", "time", "Order Date"])
def test_a_request_gives_context_and_time_in_one_mapping(log, key):
    queries = queries_for(log, ["a", "b"], None, context={"device": "TILL", "store_id": 7, key: "2024-01-04"})[0]
    assert queries.context.tolist() == [[0, 1]] * 2
    assert queries.times.tolist() == [log.times.max()] * 2
    assert NO_TIME not in queries.times


def test_a_value_that_was_never_seen_is_missing(log):
    with pytest.warns(sparrec.Notice, match="never seen store_id '8'"):
        queries = queries_for(log, ["a"], None, context={"store_id": 8, "device": None})[0]
    assert (queries.context.tolist(), queries.times) == ([[-1, -1]], None)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"stor_id": 7}, "Did you mean 'store_id'"),
        ({"store_id": [7, 8]}, "must be one value"),
        ({"time": "teatime"}, "not clear as a time"),
        ({"time": "2024-01-01", "timestamp": "2024-01-02"}, "twice"),
    ],
)
def test_mistakes_in_a_request(log, context, message):
    with pytest.raises(InputError, match=message):
        queries_for(log, ["a"], None, context=context)


def test_a_held_out_query_has_the_context_of_its_answer_but_not_its_time(log):
    queries = with_request(Queries(log, np.array([0, 0, 1]), np.array([1, 2, 3])), log)
    assert queries.context.tolist() == [[-1, 1], [-1, -1], [1, -1]]
    assert (queries.profiles.tolist(), queries.times) == ([1, 1, 2], None)
