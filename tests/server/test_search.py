"""Searching the catalogue, with GET /v1/items?q=."""

import polars as pl
import pytest
from serving import serving

import sparrec

FILMS = {  # the most popular first
    12: "Matrix Reloaded, The (2003)",
    120: "Animatrix, The (2003)",
    3: "Matrix, The (1999)",
    4: "Star Wars: Episode IV - A New Hope (1977)",
    5: "Empire of the Sun (1987)",
    6: "Star Wars: Episode V - The Empire Strikes Back (1980)",
    7: "Amélie (2001)",
    8: "Spider-Man (2002)",
    9: "Ocean's Eleven (2001)",
    10: "Die Straße (1923)",
    11: "千と千尋の神隠し",
    2: None,
}


def model_of(titles, path):
    watched = [item for place, item in enumerate(titles) for _ in range(len(titles) - place)]
    events = pl.DataFrame({"user_id": range(len(watched)), "item_id": watched})
    items = pl.DataFrame({"item_id": list(titles), "title": list(titles.values())})
    sparrec.Popular().fit(sparrec.read(events, items)).save(path)
    return path


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    models = [model_of(FILMS, folder / "films.sparrec"), model_of({3: "Matrix", 99: "Up"}, folder / "other.sparrec")]
    with serving(models, f"sqlite:///{folder / 'events.db'}") as client:
        yield client


def found(client, query, **more):
    return [item["item_id"] for item in client.get("/v1/items", params={"q": query, **more}).json()["items"]]


@pytest.mark.parametrize(
    ("query", "items"),
    [
        ("The Matrix", [3, 12, 120]),  # all of a title, then whole words, then a part of one
        ("matr", [12, 3, 120]),
        ("star wars empire", [6]),
        ("  EMPIRE,   star ", [6]),
        ("empire ", [5, 6]),
        ("amelie", [7]),
        ("spiderman", [8]),
        ("spíder man", [8]),
        ("oceans eleven", [9]),
        ("ocean\N{RIGHT SINGLE QUOTATION MARK}s", [9]),
        ("strasse", [10]),
        ("神隠し", [11]),
        ("12", [12, 120]),
        ("matrix sun", []),
        (".*", []),
        (" ", list(FILMS)),
    ],
)
def test_each_word_matches_on_its_own_and_the_best_match_comes_first(films, query, items):
    assert found(films, query) == items


def test_the_limit_keeps_the_best_and_an_id_comes_before_any_title(films):
    assert found(films, "the matrix", limit=1) == [3]
    assert found(films, "2", limit=2) == [2, 12]


def test_an_item_is_described_by_the_first_model_that_has_it(films):
    items = films.get("/v1/items", params={"item_id": [99, 404, 3]}).json()["items"]
    assert [item["title"] for item in items] == ["Up", FILMS[3]]


def test_the_search_follows_new_titles_and_new_items(client):
    assert found(client, "alder tent") == ["P051"]
    new = {"item_id": "N1", "title": "Fjell tarp", "category": "Camping", "kind": "tent", "brand": "Fjell", "price": 59}
    client.ok("items", items=[{"item_id": "P051", "title": "Blue tarp"}, new])
    assert (found(client, "alder tent"), found(client, "tarp")) == ([], ["P051", "N1"])


def test_items_without_titles_are_found_by_their_ids(tmp_path, sqlite):
    events = pl.DataFrame({"user_id": range(6), "item_id": ["AB-12", "AB-12", "AB-12", "ab-1", "ab-1", "++"]})
    sparrec.Popular().fit(sparrec.read(events)).save(tmp_path / "m.sparrec")
    with serving(tmp_path / "m.sparrec", sqlite) as client:
        assert [found(client, query) for query in ("ab", "AB 1", "++")] == [
            ["AB-12", "ab-1"],
            ["ab-1", "AB-12"],
            ["++"],
        ]
