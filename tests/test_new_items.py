"""New items and audiences, for every model in the registry and on the command line."""

import io
import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from test_contract import fit

import sparrec
from sparrec.cli import main
from sparrec.errors import InputError, Notice
from sparrec.models.baselines.als import ALSScorer
from sparrec.models.registry import MODELS, model_class
from sparrec.scorer.abilities import FindsAudience
from sparrec.scorer.base import Scorer

USERS, BRANDS = 80, ["Acme", "Bolt", "7", "Dune"]  # user u keeps to brand u % 4
CATALOG = pl.DataFrame(
    {
        "item_id": range(48),
        "brand": BRANDS * 12,
        "size": [1.0, 2.0, 3.0] * 16,
        "look": [[i % 4 / 2, 1.0] for i in range(48)],
    }
)
NEW = CATALOG.head(4).with_columns(pl.col("item_id") + 100)
# auto leaves new items to its members.
BY_EVENTS_ALONE = [
    name for name in MODELS if name != "auto" and model_class(name).scorer_type.add_items is Scorer.add_items
]


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    rows = [(u, 4 * i + u % 4) for u in range(USERS) for i in rng.permutation(12)[: 10 if u == 5 else 6]]
    events = pl.DataFrame(rows, ["user_id", "item_id"], orient="row")
    return sparrec.read(events.with_columns(timestamp=1_700_000_000 + 3600 * rng.permutation(len(rows))), CATALOG)


@pytest.fixture(scope="module", params=[name for name in MODELS if name not in BY_EVENTS_ALONE])
def model(request, log):
    return fit(request.param, log, epochs=1)


@pytest.fixture(scope="module")
def als(log):
    return sparrec.ALS(dim=4, l2=1).fit(log, progress=False)


def test_new_items_are_recommended_saved_and_given_an_audience(model, tmp_path):
    before = model.recommend([0, 1], 60)
    wider = model.with_items(NEW[:2]).with_items(NEW[1:])
    lists = wider.recommend([0, 1, "nobody"], 60)
    assert lists.filter(pl.col("item_id") >= 100).height == 3 * 4
    assert_frame_equal(model.recommend([0, 1], 60), before)
    wider.save(tmp_path / "wider")
    loaded = sparrec.load(tmp_path / "wider")
    assert_frame_equal(loaded.recommend([0, 1, "nobody"], 60), lists, rel_tol=1e-4)
    assert wider.recommend(history=pl.DataFrame({"user_id": [1], "item_id": [101]}))["fallback"].not_().all()

    if not model.scorer.part_with(FindsAudience):
        assert set(lists.filter(pl.col("user_id") == "0")["item_id"][-4:]) == set(NEW["item_id"])
        with pytest.raises(InputError, match=r"cannot find an audience.*cog4rec"):
            model.audience(NEW)
        return
    found = model.audience(NEW, 5)
    assert found.columns == ["item_id", "user_id", "rank", "score", "fallback"]
    assert found["item_id"].to_list() == np.repeat(NEW["item_id"], 5).tolist()
    assert found["score"].is_finite().all() and not found["fallback"].any()
    assert np.allclose(loaded.audience(NEW, 5)["score"], found["score"], atol=1e-4)
    assert np.allclose(model.audience(NEW[3:], 5)["score"], found["score"][-5:], atol=1e-4)


@pytest.mark.parametrize("name", ["cog4rec", "lsic", "bpr", "als", "fm"])
def test_a_new_item_finds_the_people_of_its_brand_and_they_find_it(name, log):
    model = fit(name, log, epochs=12)
    found = model.audience(NEW)
    assert (found["user_id"] % 4 == found["item_id"] % 4).mean() > 0.9
    firsts = model.with_items(NEW).recommend(k=1, block=range(48))
    assert (firsts["user_id"] % 4 == firsts["item_id"] % 4).mean() > 0.9


@pytest.mark.parametrize("name", BY_EVENTS_ALONE)
def test_a_model_that_cannot_place_an_item_says_so(name, log):
    with pytest.raises(InputError, match="by their events alone"):
        fit(name, log).with_items(NEW)


def test_new_items_leave_the_vectors_of_old_ones_alone(log):
    model = fit("mfgan", log, epochs=1)
    with pytest.warns(Notice, match="never seen"):
        wider = model.with_items(NEW.with_columns(brand=pl.lit("Zeta"), size=900.0, look=pl.lit([50.0, -9.0])))
    assert np.allclose(wider.scorer.item_embeddings()[:48], model.scorer.item_embeddings(), atol=1e-6)
    assert 100 in wider.explain([0], k=60)["item_id"]


def test_one_row_is_read_as_at_training(als, tmp_path):
    (tmp_path / "one.csv").write_text("Item ID,Brand,size,look\nsku-1,7,3,1|1\n")
    (tmp_path / "two.csv").write_text("item_id,brand,size,look\n101, BOLT ,2,0.5|1\n")
    found = als.audience(tmp_path / "one.csv", reasons=True)
    assert set(found["item_id"]) == {"sku-1"} and set(found["matched"]) == {"brand=7"}
    assert np.allclose(found["score"], als.audience(NEW[2:3])["score"])
    assert_frame_equal(als.audience(tmp_path / "two.csv"), als.audience(NEW[1:2]))


def test_unseen_values_are_counted_and_a_blank_item_gets_the_most_active(als):
    items = pl.DataFrame({"item_id": [1000, 1001], "brand": ["Zeta|Yew", "Acme|zeta"], "size": None, "look": None})
    with pytest.warns(Notice, match="2 in 'brand', such as 'Zeta'"):
        found = als.audience(items, 1, reasons=True)
    assert found["fallback"].to_list() == [True, False]
    assert found["user_id"][0] == 5 and found["user_id"][1] % 4 == 0
    assert found["matched"].to_list() == ["", "brand=Acme"]


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (NEW.drop("brand"), {}, "lacks the column.*brand"),
        (pl.concat([NEW, NEW[2:3].with_columns(brand=pl.lit("x"))]), {}, "102.*duplicate.*another 'brand'"),
        (NEW.with_columns(look=pl.lit([1.0, 2.0, 3.0])), {}, "no vector of 2 numbers"),
        (NEW.clear(), {}, "no items"),
        (NEW, {"cap": 0}, "cap must be"),
        (NEW, {"k": 0}, "k must be"),
        (NEW, {"images": "pictures"}, "trained without pictures"),
    ],
)
def test_a_mistake_is_named(als, items, options, message):
    with pytest.raises(InputError, match=message):
        als.audience(items, **options)


def test_an_old_item_needs_only_its_id_and_its_owners_are_left_out(als, log):
    owners = {int(log.users.keys[user]) for user in log.owners[log.items == log.catalog.ids.find(["3"])[0]]}
    old = pl.DataFrame({"item_id": [3]})
    assert set(als.audience(old, 500)["user_id"]) == set(range(USERS)) - owners
    assert als.audience(old, 500, seen="keep").height == USERS


def test_user_vectors_are_kept_until_the_next_training(log, monkeypatch):
    model, calls, solve = sparrec.ALS(dim=4, l2=1).fit(log, progress=False), [], ALSScorer.query_embeddings
    monkeypatch.setattr(ALSScorer, "query_embeddings", lambda *given: calls.append(1) or solve(*given))
    first = model.audience(NEW)
    model.audience(NEW[:1])
    assert len(calls) == 1
    assert not model.fit(log, seed=1, progress=False).audience(NEW).equals(first)


def test_the_commands(als, tmp_path, monkeypatch, capsys):
    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        return ended.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    als.save("shop")
    NEW.write_parquet("new.parquet")
    status, out, err = run("audience shop --items new.parquet -k 15 --cap 1 --reasons")
    assert status == 0 and "Different people reached: 60," in err
    assert pl.read_csv(io.StringIO(out))["user_id"].n_unique() == 60
    assert len(json.loads(run("audience shop --items new.parquet --json")[1])) == 40
    assert run("audience shop --items new.parquet --out new.parquet")[0] == 2
    assert "Items added: 4" in run("add-items shop --items new.parquet --out wider")[2]
    assert ",100," in run("recommend wider --user 0 -k 7")[1]
