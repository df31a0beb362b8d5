"""Users' attributes and context over HTTP, and back out of the store."""

import shutil

import polars as pl
import pytest
from segmented import HITS, place_of, shop
from serving import serving, until

import sparrec
from sparrec.server.requests import Recommend
from sparrec.store import Store

ASKED = {"k": 20, "seen": "keep"}


@pytest.fixture(scope="module")
def model():
    events, users = shop()
    return sparrec.Popular().fit(sparrec.read(events, users=users, context=["store_id", "device"]), progress=False)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model") / "shop.sparrec")
    return path


@pytest.fixture(scope="module")
def reader(saved, tmp_path_factory):
    with serving(saved, f"sqlite:///{tmp_path_factory.mktemp('store') / 'events.db'}") as client:
        yield client


def age_of(found):
    young, old = place_of("young", found), place_of("old", found)
    return "young" if young + 8 < old else "old" if old + 8 < young else None


@pytest.mark.parametrize("user", [5, 9001, "guest"])
def test_each_context_gets_the_list_of_the_library_whatever_is_cached(reader, model, user):
    contexts = [{}, {"store_id": 367}, {"store_id": "401", "device": None}, {"device": "App", "time": 1_709_541_000}]
    contexts += [{"timestamp": "2024-03-04T20:10:00Z"}]
    expected = [model.recommend([user], context=context, **ASKED)["item_id"].to_list() for context in contexts]
    assert len(set(map(tuple, expected))) == len(contexts)
    assert [reader.ids(user_id=user, context=context, **ASKED) for context in contexts * 2] == expected * 2


def test_a_batch_keeps_each_requests_context_and_attributes(reader):
    bodies = [
        {"user_id": 6, "context": {"store_id": 12}},
        {"user_id": 7},
        {"context": {"device": "web", "timestamp": "2024-03-04 08:00"}, "attributes": {"age": "old"}},
        {"user_id": 9001},
        {"user_id": 8, "attributes": {"shoe": 40}, "history": [{"item_id": 3}]},
        {"context": {"shop": 1}},
    ]
    *answers, refusal = reader.service.lists.answer([Recommend(**body, k=13, record=False) for body in bodies])
    assert refusal.field == "context"
    for body, answer in zip(bodies, answers, strict=False):
        assert [item["item_id"] for item in answer["items"]] == reader.ids(**body, k=14)[:13]


def test_attributes_of_a_request_count_for_a_guest_a_history_and_a_known_user(reader):
    for age in ("young", "old"):
        for who in ({}, {"history": [{"item_id": 7}]}, {"user_id": 5}, {"user_id": 9001}):
            assert age_of(reader.ids(**who, attributes={"Age": age.upper()}, **ASKED)) == age
        found = reader.ids(candidates=[*HITS["young"], *HITS["old"]], attributes={"age": age})
        assert set(found[:3]) == set(HITS[age])
    assert reader.ok("recommend", attributes={"age": "old"})["fallback"]


def test_candidates_are_ordered_in_their_context_and_for_their_own_user(reader):
    candidates = [*HITS[12], *HITS[58], *HITS["young"], *HITS["old"]]
    found = reader.ids(user_id=9002, candidates=candidates, context={"store_id": 58, "time": "2024-03-04"})
    assert set(found[:6]) == {*HITS[58], *HITS["old"]}


def test_a_value_that_was_never_seen_is_missing_and_said(reader):
    answer = reader.ok("recommend", context={"store_id": 5}, attributes={"age": "ancient"}, **ASKED)
    assert [item["item_id"] for item in answer["items"]] == reader.ids(**ASKED)
    assert ["store_id '5'" in answer["notices"][0], "age 'ancient'" in answer["notices"][1]] == [True, True]
    assert "notices" not in reader.ok("recommend", context={"store_id": 12})


@pytest.mark.parametrize(
    ("path", "body", "field", "message"),
    [
        ("recommend", {"context": {"store": 1}}, "context", "Did you mean 'store_id'"),
        ("recommend", {"context": {"store_id": [1]}}, "context.store_id", "must be a number, or text"),
        ("recommend", {"context": {"time": "teatime"}}, "context", "not clear as a time"),
        ("recommend", {"attributes": {"aeg": "old"}}, "attributes", "Did you mean 'age'"),
        ("recommend", {"attributes": {"shoe": "big"}}, "attributes", "not plainly a number"),
        ("users", {"users": [{"user_id": 1}, {"user_id": 2, "shoe": "big"}]}, "users[1]", "not plainly a number"),
        ("users", {"users": [{"user_id": "null", "age": "old"}]}, "users[0].user_id", "stands for a missing id"),
    ],
)
def test_mistakes_name_their_field(reader, path, body, field, message):
    response = reader.post(f"/v1/{path}", json=body)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert message in response.json()["detail"]


def test_stored_attributes_count_at_once_on_every_server_until_the_user_is_erased(saved, store_url):
    with serving(saved, store_url) as client, serving(saved, store_url) as other:
        stranger = client.ids(**ASKED)
        assert client.ids(user_id="anna", **ASKED) == stranger
        for age in ("old", "young"):
            answer = client.ok("users", users=[{"user_id": "anna", "age": age, "plan": "pro"}])
            assert answer["stored"] == len(answer["notices"]) == 1 and "'plan'" in answer["notices"][0]
            assert age_of(other.ids(user_id="anna", **ASKED)) == age
        client.ok("events", events=[{"user_id": "anna", "item_id": 7}])
        assert age_of(client.ids(user_id="anna", **ASKED)) == "young"
        assert age_of(client.ids(user_id="anna", attributes={"age": "old"}, **ASKED)) == "old"
        for user in ("anna", 9001):
            assert client.delete(f"/v1/users/{user}").status_code == 200
            assert client.ids(user_id=user, **ASKED) == stranger
        until(lambda: other.ids(user_id=9001, **ASKED) == stranger)
    with Store(store_url) as store:
        assert store.user_attributes() == {}


def test_a_model_without_the_column_still_answers_in_a_test_with_one_that_has_it(saved, sqlite, tmp_path):
    sparrec.Popular().fit(sparrec.read(shop()[0]), progress=False).save(tmp_path / "plain.sparrec")
    with serving([tmp_path / "plain.sparrec", shutil.copyfile(saved, tmp_path / saved.name)], sqlite) as client:
        asked = {"context": {"store_id": 12}, "attributes": {"age": "old"}}
        assert {client.ok("recommend", user_id=user, **asked)["model"] for user in range(20)} == {"plain", "shop"}


def test_what_was_posted_is_read_back_for_training(model, saved, store_url):
    events = [
        {"user_id": "anna", "item_id": 1, "context": {"store_id": 367, "member": True}},
        {"user_id": "anna", "item_id": 2},
        {"user_id": "ben", "item_id": 3, "context": {"storeId": "007", "device": None}},
    ]
    with serving(saved, store_url) as client:
        client.ok("events", events=events)
        client.ok("users", users=[{"user_id": "anna", "age": "old", "shoe": 38}, {"user_id": 3, "tags": ["a", "b"]}])
        client.delete("/v1/users/4")
    log = sparrec.read(store_url, context=["store_id", "member"])
    assert [column.values for column in log.context_columns] == [["367", "007"], ["true"]]
    assert log.context.tolist() == [[0, 0], [-1, -1], [1, -1]]
    assert (log.user_table.ids.keys, set(log.user_table.attributes)) == (["3", "anna"], {"age", "shoe", "tags"})
    assert sparrec.read(store_url).context is None
    with pytest.raises(sparrec.InputError, match="Did you mean 'member'"):
        sparrec.read(store_url, context=["members"])

    listed = pl.DataFrame({"user_id": ["anna", "ben", "4"], "age": "young"})
    table = sparrec.read(store_url, users=listed).user_table
    assert table.ids.keys == ["anna", "ben", "3"]
    assert [table.attributes["age"].names[code] for code in table.attributes["age"].codes] == ["old", "young"]

    again = sparrec.Popular().fit(log, start_from=model, progress=False)
    assert (again.log.user_table.ids.find(["4", "5", "anna"]) >= 0).tolist() == [False, True, True]
    assert age_of(again.recommend(["anna"], **ASKED)["item_id"]) == "old"


def test_reasons_are_those_of_the_requests_context(reader, model):
    told = reader.ok("explain", user_id=5, context={"store_id": 367}, **ASKED)
    frame = model.explain([5], context={"store_id": 367}, **ASKED).filter(factor="store_id")
    assert [step["reason"] for step in told["history"] + told["items"]] == frame["reason"].to_list()
    assert any("with store_id 367" in item["reason"] for item in told["items"])
