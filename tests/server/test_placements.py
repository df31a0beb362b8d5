"""Named placements, and the file that gives them a kind, rules and a model."""

import json
import re
from pathlib import Path

import pytest
from serving import serving, until

import sparrec
from sparrec.server import limits
from sparrec.server.placement_file import read_placements
from sparrec.server.service import Service
from sparrec.store import Store

USER, ITEM, CART = "visitor-1", "P001", ["P051", "P052"]
FILE = """
[plain]

[home]
kind = "new"
k = 4
where = { price = { lt = 100 } }
block = ["P003"]
at_most = { brand = 2 }
columns = ["price"]

[again]
kind = "again"

["for you"]
kind = "recommend"

[cart]
kind = "cart"
seen = "hide"

[product]
kind = "together"
model = "popular"
pin = { 1 = "P200" }

[mail]
kind = "audience"
k = 3

[sale]
block = ["P002"]
boost = [{ where = { brand = "Corvo" }, by = 50 }]
"""


@pytest.fixture(scope="module")
def placed(saved, shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("placed")
    (folder / "placements.toml").write_text(FILE)
    sparrec.Popular().fit(sparrec.read(*shop)).save(folder / "popular.sparrec")
    models, store = [saved, folder / "popular.sparrec"], f"sqlite:///{folder / 'events.db'}"
    with serving(models, store, shares=[1, 0], placements=folder / "placements.toml") as client:
        yield client


def recorded(client, answer):
    client.service.store_client.flush()
    with Store(client.service.store_client.url) as store:
        return next(served for served in store.lists() if served.list_id == answer["list_id"])


def refusal(client, route, **body):
    response = client.post(f"/v1/{route}", json=body)
    assert response.status_code == 422, response.text
    return response.json()["detail"]


@pytest.mark.parametrize("route", ["recommend", "similar", "together", "substitutes"])
def test_every_list_is_recorded_under_its_placement(reader, route):
    answer = reader.ok(route, item_id=ITEM, user_id=USER, placement="side bar ", k=3)
    served = recorded(reader, answer)
    assert served[1:3] + served[4:10] == (
        *(USER, "shop", [item["item_id"] for item in answer["items"]], [1, 1, 1]),
        *("side bar", route, True, answer["fallback"]),
    )
    assert served.milliseconds > 0 and ITEM not in served.items and "notices" not in answer
    assert recorded(reader, reader.ok(route, item_id=ITEM)).placement is None
    assert reader.ok(route, item_id=ITEM, record=False)["list_id"] is None


HOME = {"seen": "hide", "k": 4, "where": {"price": {"lt": 100}}, "at_most": {"brand": 2}, "columns": ["price"]}


@pytest.mark.parametrize(
    ("name", "route", "same"),
    [
        ("plain", "recommend", {"cart": CART, "block": [ITEM]}),
        ("home", "recommend", HOME | {"block": ["P003", ITEM, *CART]}),
        ("again", "recommend", {"seen": "only", "block": [ITEM, *CART]}),
        ("for you", "recommend", {"block": [ITEM, *CART]}),
        ("cart", "recommend", {"cart": [*CART, ITEM], "seen": "hide"}),
        ("product", "together", {"item_id": ITEM, "model": "popular", "pin": {"1": "P200"}, "block": CART}),
    ],
)
def test_the_shop_sends_all_that_it_knows_and_the_kind_takes_what_it_needs(placed, name, route, same):
    answer, expected = (
        placed.ok("recommend", placement=name, user_id=USER, item_id=ITEM, cart=CART),
        placed.ok(route, user_id=USER, **same),
    )
    assert answer["items"] and answer | {"list_id": None} == expected | {"list_id": None}
    assert recorded(placed, answer)[6:9] == (name, route, "model" not in same)


def test_the_kind_holds_on_the_routes_of_related_items_too(placed):
    asked = {"user_id": USER, "item_id": ITEM}
    for name in ("cart", "home", "product"):
        answer = placed.ok("similar", placement=name, **asked)
        assert answer["items"] == placed.ok("recommend", placement=name, **asked)["items"] and "basis" in answer
    assert placed.ok("similar", placement="plain", **asked)["items"] == placed.ok("similar", **asked)["items"]


def test_the_files_rules_and_the_requests_both_hold(placed):
    first = placed.ids(placement="home", user_id=USER, where={"price": {"gt": 50}})[0]
    own = {"where": {"price": {"gt": 50}}, "block": [first], "at_most": {"brand": 9}, "columns": ["brand"], "k": 50}
    items = placed.ok("recommend", placement="home", user_id=USER, **own)["items"]
    brands = [item["brand"] for item in items]
    assert len(items) > 4 and all(50 < item["price"] < 100 and item["item_id"] != first for item in items)
    assert max(map(brands.count, brands)) == 2
    pins = {"1": "P100", "2": "P200", "3": "P101"}
    pinned = placed.ids(placement="product", item_id=ITEM, pin=pins)
    assert (pinned[0], pinned[2], pinned.count("P200")) == ("P200", "P101", 1)
    assert placed.ok("recommend", placement="product", item_id=ITEM, model="shop.sparrec")["model"] == "shop"


def test_the_files_blocks_and_boosts_join_the_requests(placed):
    theirs, ours = ({"where": {"brand": brand}, "by": 50} for brand in ("Corvo", "Fjell"))
    listed = placed.ids(placement="sale", user_id=USER, k=300, block=["P004"], boost=[ours])
    assert listed == placed.ids(user_id=USER, k=300, block=["P002", "P004"], boost=[theirs, ours])
    assert listed != placed.ids(user_id=USER, k=300, block=["P002", "P004"], boost=[ours])
    assert listed != placed.ids(user_id=USER, k=300, block=["P004"], boost=[theirs, ours])


def test_explanations_and_audiences_follow_a_placement(placed):
    explained = placed.ok("explain", placement="home", user_id=USER, steps=0)["items"]
    assert [item["item_id"] for item in explained] == placed.ids(placement="home", user_id=USER)
    answer = placed.ok("audience", placement="mail", items=[ITEM])
    assert answer["users"] == placed.ok("audience", items=[ITEM], k=3)["users"]
    assert recorded(placed, answer)[6:8] == ("mail", "audience")


def test_a_request_that_its_placement_cannot_serve_says_why(placed):
    assert "needs the item on the page" in refusal(placed, "recommend", placement="product", user_id=USER)
    assert "no candidates" in refusal(placed, "recommend", placement="product", item_id=ITEM, candidates=CART)
    assert "Ask /v1/audience" in refusal(placed, "similar", placement="mail", item_id=ITEM)
    assert "Ask /v1/recommend" in refusal(placed, "audience", placement="home", items=[ITEM])
    assert "no explanation" in refusal(placed, "explain", placement="product", user_id=USER)
    assert "Did you mean 'popular'?" in refusal(placed, "recommend", model="poplar")
    assert "Did you mean 'home'?" in placed.ok("recommend", placement="Home")["notices"][0]
    assert placed.get(f"/v1/users/{USER}", params={"model": "popular"}).json()["model"] == "popular"


def test_names_without_end_do_not_fill_the_figures(placed, monkeypatch):
    placed.ok("recommend", placement="Home")
    monkeypatch.setattr(limits, "PLACEMENTS", 1)
    answers = [placed.ok("recommend", placement=name) for name in ("/product/1", "Home", "home")]
    assert [recorded(placed, answer).placement for answer in answers] == [None, "Home", "home"]
    assert "counts under none" in answers[0]["notices"][-1]


def test_answers_name_unknown_items(reader):
    assert reader.ok("similar", item_id="X1")["notices"] == ["item_id: The model does not know 'X1'."]
    history = [{"item_id": item} for item in ("X1", ITEM, "X2", "X1")]
    assert reader.ok("recommend", history=history)["notices"] == ["history: The model does not know 'X1', 'X2'."]
    many = reader.ok("recommend", candidates=[ITEM, *range(25)])["notices"]
    assert many[0].startswith("candidates: The model does not know '0', ") and many[0].endswith("'19' and 5 more.")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "names no placement"),
        ('kind = "new"', "'kind' is not a placement"),
        ("[[home]]", "'home' is not a placement"),
        ("[home]\nkind = “new”", "line 2, column 8.*straight quotes"),
        ("[home]\n[home]", "twice"),
        ('[home]\nKind = "new"', "home.Kind: Unknown field 'Kind'. Did you mean 'kind'"),
        ('[home]\nkind = "fresh"', "home.kind: Input should be 'recommend', 'new'"),
        ("[home]\nk = 0", "home.k: "),
        ("[home]\nwhere.price.under = 5", "home.where.price: .*under"),
        ("[home]\nwhere.price.lt = nan", "home.where.price: "),
        ('[home]\nkind = "again"\nseen = "hide"', "seen does not go with the kind 'again'"),
        ('[mail]\nkind = "audience"\nblock = [1]', "only a model and k"),
        ('[a]\n[" a"]', "'a' twice"),
        ('[" "]', "1 to 256 characters"),
        ("".join(f"[p{number}]\n" for number in range(201)), "at most 200 placements"),
        ("#" * 2**21, "at most 1,048,576 bytes"),
        ("[home]".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda text: ascii(text)[:30],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, said):
    (path := tmp_path / "p.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(sparrec.InputError, match=f"p.toml.*{said}"):
        read_placements(path)


def test_a_file_as_windows_saves_it_with_a_date(tmp_path):
    (path := tmp_path / "p.toml").write_bytes('\ufeff["café"]\r\nwhere.added.ge = 2026-01-31\r\nkind = "New"'.encode())
    own = read_placements(path)["café"]
    assert (own.where, own.kind) == ({"added": {"ge": "2026-01-31"}}, "new")


def test_a_server_does_not_start_on_a_bad_file(popular, sqlite, tmp_path):
    with pytest.raises(sparrec.InputError, match="Cannot read"):
        Service([popular], sqlite, placements=tmp_path / "p.toml")
    for line, said in (('model = "best"', "Unknown model 'best'"), ('columns = ["colour"]', "colour")):
        (tmp_path / "p.toml").write_text(f"[home]\n{line}")
        with pytest.raises(sparrec.InputError, match=f"'home' does not fit.*{said}"):
            Service([popular], sqlite, placements=tmp_path / "p.toml")


def test_the_file_is_reloaded_and_neither_it_nor_a_model_can_break_a_placement(popular, shop, sqlite, tmp_path):
    def replace(text):
        (tmp_path / "next.toml").write_text(text)
        (tmp_path / "next.toml").replace(path)

    def state():
        found = client.post("/v1/reload").json()
        return found["placements_file"]["problem"], found["models"][0]["problem"], len(client.ids(placement="home"))

    path = tmp_path / "p.toml"
    replace("[home]\nk = 2")
    with serving(popular, sqlite, placements=path) as client:
        replace('[home]\nk = 3\nwhere.brand.not = "Nobody"')
        until(lambda: len(client.ids(placement="home")) == 3)
        assert "Nobody" in client.get("/v1/models").json()["placements_file"]["notices"][0]
        replace("[home]\nk = ")
        assert "not valid TOML" in state()[0] and state()[1:] == (None, 3)
        path.unlink()
        assert "Cannot read" in state()[0] and state()[1:] == (None, 3)

        sparrec.Popular().fit(sparrec.read(shop[0], shop[1].rename({"brand": "maker"}))).save(popular)
        assert "'home' does not fit it" in state()[1] and state()[2] == 3
        replace("[home]\nk = 4")
        assert state() == (None, None, 4)  # the model that waited is taken up with it

        replace("[home]\nk = 5\nat_most.brand = 5")
        assert "does not fit the models" in state()[0]
        sparrec.Popular().fit(sparrec.read(*shop)).save(popular)
        assert state() == (None, None, 5)


def test_a_model_and_placements_that_need_each_other_are_taken_together(popular, shop, sqlite, tmp_path):
    (path := tmp_path / "p.toml").write_text('[home]\ncolumns = ["brand"]')
    with serving(popular, sqlite, placements=path) as client:
        sparrec.Popular().fit(sparrec.read(shop[0], shop[1].rename({"brand": "maker"}))).save(popular)
        assert client.post("/v1/reload").json()["models"][0]["problem"]
        path.write_text('[home]\ncolumns = ["maker"]')
        found = client.post("/v1/reload").json()
        assert (found["placements_file"]["problem"], found["models"][0]["problem"]) == (None, None)
        assert "maker" in client.ok("recommend", placement="home")["items"][0]


def test_lists_of_related_items_are_no_impressions_of_the_policy(client, sqlite):
    client.ok("similar", item_id=ITEM, user_id=USER, k=5)
    client.ok("recommend", user_id=USER, k=2)
    client.ok("events", events=[{"user_id": USER, "item_id": ITEM}])
    client.service.store_client.flush()
    assert len(sparrec.read(sqlite, impressions=True)) == 3


def test_the_notices_of_the_file_follow_the_items(popular, sqlite, tmp_path):
    def notices():
        return " ".join(client.get("/v1/models").json()["placements_file"]["notices"])

    (path := tmp_path / "p.toml").write_text('[a]\nwhere.price.lt = 0\n[b]\nblock = ["X"]\npin.1 = "P042"\nk = 500')
    with serving(popular, sqlite, placements=path) as client:
        assert "a: No available item passes" in notices() and "b: block: The model does not know 'X'" in notices()
        assert len(client.ok("explain", placement="b", user_id=USER, steps=0)["items"]) == limits.EXPLAINED
        client.ok("items", items=[{"item_id": "P001", "price": -1}, {"item_id": "P042", "available": False}])
        assert "a: " not in notices() and "'P042' is not pinned" in notices()


def test_an_empty_list_is_no_fallback(placed):
    assert recorded(placed, placed.ok("recommend", placement="again", user_id="stranger")).fallback is False


def test_the_manuals_file_is_served(model_file, sqlite, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "day-to-day.md").read_text()
    (path := tmp_path / "p.toml").write_text(re.search("```toml(.*?)```", page, re.DOTALL)[1])
    with serving(model_file, sqlite, placements=path) as client:
        answers = [client.ok(route, **json.loads(body)) for route, body in re.findall(r"v1/(\w+) --json '(.*)'", page)]
    assert [answer.get("stored") for answer in answers] == [None, 1, 1] and "price" in answers[0]["items"][0]
