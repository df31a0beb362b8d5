"""Posted item columns reach filters and rules on every server, and nothing that is sent is ignored."""

import pytest
from serving import serving, until
from sqlalchemy import create_engine

import sparrec
from sparrec.server import service as service_module
from sparrec.simulation.grocer import demo_grocer
from sparrec.store import schema

LINES, ITEMS = demo_grocer(10)
NEW = ITEMS.row(0, named=True) | {"item_id": "N1"}


def train(path, items=ITEMS):
    sparrec.Popular().fit(sparrec.read(LINES.join(items, on="item_id", how="semi"), items)).save(path)
    return path


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grocer")
    with serving(train(folder / "grocer.sparrec"), f"sqlite:///{folder / 'events.db'}") as client:
        yield client


def cells(client, item):
    (entry,) = client.ok("recommend", candidates=[item], columns=["price", "on_promo", "stores", "title"])["items"]
    return entry["price"], entry["on_promo"], entry["stores"], entry["title"]


def test_updates_merge_and_hold_at_once_on_every_server_and_for_every_model(tmp_path, store_url, monkeypatch):
    monkeypatch.setattr(service_module, "LOOK_EVERY", 600)  # so only a request can make a server look
    path, cheap = train(tmp_path / "grocer.sparrec"), {"where": {"price": {"lt": 0.5}, "on_promo": True, "stores": 9}}
    with serving(path, store_url) as one, serving(path, store_url) as other:
        plain = one.ok("recommend", k=999)["items"]
        assert one.ids(**cheap) == other.ids(**cheap) == []
        one.ok("items", items=[{"item_id": "G004", "on_promo": True, "stores": [9, 367]}])
        other.ok("items", items=[{"item_id": "G004", "Price": 3, "name": "Sauce"}, {"item_id": "G004", "price": 0.25}])
        assert one.ids(**cheap) == other.ids(**cheap) == ["G004"]
        assert one.ok("recommend", k=999)["items"] == plain
        one.ok("items", items=[{"item_id": "G004", "stores": []}])
        assert other.ids(**cheap) == one.ids(**cheap) == []
        train(path)
        assert other.ok("reload")["models"][0]["version"] == 2
        with serving(path, store_url) as restarted:
            assert cells(one, "G004") == cells(other, "G004") == cells(restarted, "G004") == (0.25, True, [], "Sauce")


def test_an_added_item_takes_an_update_without_being_embedded_again(grocer, monkeypatch):
    grocer.ok("items", items=[NEW])
    monkeypatch.setattr(sparrec.Popular.scorer_type, "add_items", lambda *_: pytest.fail("It was embedded again."))
    grocer.ok("items", items=[{"item_id": "N1", "price": 0.75}])
    assert cells(grocer, "N1") == (0.75, NEW["on_promo"], NEW["stores"], NEW["title"])


def test_an_update_brings_back_no_item_that_the_next_model_lacks_and_a_restore_undoes_it(tmp_path, sqlite):
    with serving(path := train(tmp_path / "grocer.sparrec"), sqlite) as client:
        before = cells(client, "G002")
        client.ok("items", items=[ITEMS.row(0, named=True), {"item_id": "G002", "price": 0.5}])
        train(path, ITEMS[1:])
        client.ok("reload")
        assert "G001" not in client.ids(k=999)
        assert cells(client, "G002")[0] == 0.5
        with create_engine(sqlite).begin() as connection:
            connection.execute(schema.items.delete())
        until(lambda: cells(client, "G002") == before, 10)


@pytest.mark.parametrize(
    ("path", "item", "field", "said"),
    [
        ("items", {"available": False, "store_id": 367}, "items[1].store_id", '{"stores": [367, 368]}'),
        ("items", {"prise": 1}, "items[1].prise", "Did you mean 'price'"),
        ("items", {"availabel": False}, "items[1].availabel", "Did you mean 'available'"),
        ("items", {"margin": 1}, "items[1].margin", "add-items"),
        ("items", {"price": [1, 2]}, "items", "not plainly a number"),
        ("items", {"item_id": "G0055", "price": 1}, "items", "does not know the item 'G0055'"),
        ("audience", {"prise": 1}, "items[1].prise", "Did you mean 'price'"),
        ("audience", {"available": False}, "items[1].available", "/v1/items"),
    ],
)
def test_a_mistake_refuses_the_whole_batch(grocer, path, item, field, said):
    before = cells(grocer, "G005"), cells(grocer, "G006")
    response = grocer.post(
        f"/v1/{path}", json={"items": [{"item_id": "G006", "price": 99}, {"item_id": "G005"} | item]}
    )
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert said in response.json()["detail"]
    assert (cells(grocer, "G005"), cells(grocer, "G006")) == before


def test_a_flag_is_posted_and_asked_for_in_any_spelling(grocer):
    grocer.ok("items", items=[{"item_id": "G010", "on_promo": "yes"}, {"item_id": "G011", "on_promo": "N"}])
    assert cells(grocer, "G010")[1] is True
    assert grocer.ids(candidates=["G010", "G011"], where={"on_promo": "no"}) == ["G011"]


def test_a_switch_reaches_the_items_own_column_of_availability(tmp_path, sqlite):
    with serving(train(tmp_path / "grocer.sparrec", ITEMS.with_columns(available=False)), sqlite) as client:
        answer = client.ok("items", items=[{"item_id": "G001", "available": True}, NEW | {"available": True}])
        assert answer == {"described": 1, "switched": 2}
        assert set(client.ids(where={"available": True})) == {"G001", "N1"}
        (notice,) = client.ok("items", items=[{"item_id": "G01", "available": False}])["notices"]
        assert "'G01'" in notice
