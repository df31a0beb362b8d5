"""Known items' columns change without training: filters follow, and scores stay."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from polars.testing import assert_frame_equal

import sparrec
from sparrec.cli import main
from sparrec.data import Labels, Texts
from sparrec.errors import InputError, Notice
from sparrec.pipeline.reranker import Reranker

COUNT = 30
ITEMS = pl.DataFrame(
    {
        "item_id": range(COUNT),
        "title": [f"Thing {item}" for item in range(COUNT)],
        "brand": ["Acme", "Bolt", "Cord"] * 10,
        "price": [10.5 + item for item in range(COUNT)],
        "on_promo": [item < 2 for item in range(COUNT)],
        "stores": [[367, 368], [368], [401]] * 10,
    }
)


def events(users=60, start=1_700_000_000):
    rng = np.random.default_rng(0)
    rows = [(user, 3 * item + user % 3) for user in range(users) for item in rng.permutation(10)[:6]]
    frame = pl.DataFrame(rows, ["user_id", "item_id"], orient="row")
    return frame.with_columns(timestamp=start + 3600 * rng.permutation(len(rows)))


@pytest.fixture(scope="module")
def log():
    return sparrec.read(events(), ITEMS)


@pytest.fixture(scope="module")
def model(log):
    return sparrec.Popular().fit(log)


def passing(model, **where):
    return sorted(model.recommend(["guest"], 99, where=where)["item_id"])


def cell(model, name, item):
    column, row = model.log.catalog.current[name], model.log.catalog.ids.find([str(item)])[0]
    if isinstance(column, Labels):
        return [column.names[code] for code in column.codes[column.offsets[row] : column.offsets[row + 1]]]
    return column.values[row] if isinstance(column, Texts) or not np.isnan(column.values[row]) else None


def file(tmp_path, text):
    (tmp_path / "today.csv").write_text(text)
    return tmp_path / "today.csv"


def test_filters_follow_and_scores_stay_with_an_index_and_in_a_file(log, tmp_path, monkeypatch):
    model = sparrec.ALS(dim=4, l2=1).fit(log, progress=False).with_index()
    model = model.with_items(ITEMS[:1].with_columns(item_id=100))
    monkeypatch.setattr(type(model.scorer), "add_items", lambda *_: pytest.fail("The embeddings were made anew."))
    today = model.with_items(file(tmp_path, "item_id,Price,brand,margin\n4,1.5,Dune,0.3\n100,1.5,Dune,\n"))
    today = today.with_items(ITEMS[:1].with_columns(item_id=100)).with_items([{"item_id": 100, "price": 1.5}])
    today.save(tmp_path / "today")
    for changed in (today, sparrec.load(tmp_path / "today")):
        assert passing(changed, price=1.5) == [4, 100]
        assert passing(changed, brand="dune") == passing(changed, margin=0.3) == [4]
        assert_frame_equal(changed.recommend(k=40), model.recommend(k=40), rel_tol=1e-4)
    assert passing(model, price=14.5) == [4]


def test_a_second_stage_is_not_rebuilt(monkeypatch, request):
    model = sparrec.load(request.config.rootpath / "tests/promises/format-2/0.2.0/rerankers/orders.sparrec")
    item = model.recommend([1])["item_id"][3]
    monkeypatch.setattr(Reranker, "from_tree", lambda *_: pytest.fail("It was rebuilt."))
    today = model.with_items([{"item_id": item, "on_promo": True}])
    assert today.recommend([1], where={"on_promo": True})["item_id"].to_list() == [item]
    assert_frame_equal(today.recommend([1, 2]), model.recommend([1, 2]))


def test_a_model_that_takes_no_new_items_takes_new_values(log):
    model = sparrec.ItemKNN().fit(log, progress=False)
    assert passing(model.with_items([{"item_id": 7, "on_promo": True}]), on_promo=True) == [0, 1, 7]


def test_an_empty_cell_takes_a_value_away_and_a_missing_key_keeps_it(model, tmp_path):
    today = model.with_items(file(tmp_path, "item_id,stores\n0,\n2,367|401\n"))
    assert passing(today, stores=367) == [2, *range(3, COUNT, 3)]
    assert cell(today, "stores", 0) == []
    today = model.with_items([{"item_id": 0, "price": 3}, {"item_id": 1, "stores": []}, {"item_id": 2, "stores": 9}])
    assert [cell(today, "stores", item) for item in range(3)] == [["367", "368"], [], ["9"]]
    assert [cell(today, "price", item) for item in range(3)] == [3, 11.5, 12.5]
    with pytest.warns(Notice, match=r"lose their 'price'.*: 1"):
        assert cell(model.with_items([{"item_id": 0, "price": None}]), "price", 0) is None


@pytest.mark.parametrize("trained", [(True, False), ("True", "False"), ("yes", "no"), (1, 0)])
@pytest.mark.parametrize("cells", ["0,false\n5,true", "0,0\n5,1", "0,N\n5,Y"])
def test_a_flag_is_read_in_any_spelling(trained, cells, tmp_path):
    items = ITEMS.with_columns(pl.Series("on_promo", [trained[item >= 2] for item in range(COUNT)]))
    model = sparrec.Popular().fit(sparrec.read(events(), items))
    assert passing(model.with_items(file(tmp_path, f"item_id,on_promo\n{cells}\n")), on_promo=trained[0]) == [1, 5]


def test_a_column_becomes_a_list_when_an_item_gets_a_second_value(model, tmp_path):
    single = "".join(f"{item},7\n" for item in range(1, COUNT))
    assert passing(model.with_items(file(tmp_path, f"item_id,depots\n0,7|8\n{single}")), depots=8) == [0]
    today = model.with_items([{"item_id": 0, "depots": 7}]).with_items([{"item_id": 1, "depots": [7, 8]}])
    assert passing(today, depots=7) == [0, 1]
    assert passing(model.with_items([{"item_id": 0, "sale": None}]).with_items([{"item_id": 0, "sale": 2.5}]), sale=2.5)


def test_a_title_changes_under_any_of_its_names(model):
    today = model.with_items([{"item_id": 3, "product_name": "A | B"}])
    assert today.log.catalog.titles[today.log.catalog.ids.find(["3"])[0]] == "A | B"
    assert list(today.log.catalog.current) == list(model.log.catalog.current)


def test_mistakes_are_named(model):
    with pytest.raises(InputError, match=r"'prcie'.*Did you mean 'price'"):
        model.with_items([{"item_id": 0, "prcie": 3}])
    with pytest.raises(InputError, match=r"'brand'.*new item such as '99'"):
        model.with_items([{"item_id": 0, "price": 3}, {"item_id": 99, "price": 3}])
    with pytest.warns(Notice, match=r"'look'.*left out"):
        model.with_items([{"item_id": 0, "look": [0.5, 0.25]}])


def test_a_warm_start_keeps_live_values_unless_its_items_file_has_newer_ones(model):
    today = model.with_items([{"item_id": 0, "stores": [], "price": 1, "margin": 0.5}, {"item_id": 1, "price": 2}])
    later = events(9, 1_800_000_000)
    kept = sparrec.Popular().fit(sparrec.read(later), start_from=today)
    assert [cell(kept, name, 0) for name in ("stores", "price", "margin")] == [[], 1, 0.5]
    newer = sparrec.Popular().fit(sparrec.read(later, ITEMS[1:].select("item_id", "price")), start_from=today)
    assert [cell(newer, "price", item) for item in (0, 1)] == [1, 11.5]


CELLS = {
    "brand": st.sampled_from(["Acme", "Zeta", None]),
    "price": st.sampled_from([1.0, 2.5]),
    "stores": st.lists(st.sampled_from([367, 368, 9]), unique=True),
}
UPDATES = st.dictionaries(st.integers(0, 3), st.fixed_dictionaries({}, optional=CELLS), min_size=1)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(UPDATES, max_size=3))
def test_each_cell_is_the_last_that_was_given(model, updates):
    expected = ITEMS.to_dicts()
    for update in updates:
        model = model.with_items([{"item_id": item} | cells for item, cells in update.items()])
        for item, cells in update.items():
            expected[item] |= cells
    for item, row in enumerate(expected[:5]):
        assert cell(model, "brand", item) == [row["brand"]] * bool(row["brand"])
        assert cell(model, "price", item) == row["price"]
        assert cell(model, "stores", item) == list(map(str, row["stores"]))


def test_the_command_says_what_changed(model, tmp_path, capsys):
    model.save(tmp_path / "shop")
    today = file(tmp_path, "item_id,brand,price,margin\n0,Acme,3,0.2\n")
    with pytest.raises(SystemExit):
        main(["add-items", str(tmp_path / "shop"), "--items", str(today), "--out", str(tmp_path / "today")])
    said = " ".join(capsys.readouterr().err.split())
    assert "updated, for filters and rules: price. New columns, for filters and rules: margin." in said
    assert passing(sparrec.load(tmp_path / "today"), margin=0.2) == [0]
