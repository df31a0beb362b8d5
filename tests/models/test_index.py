"""The approximate index, against exact search."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from serving import serving

import sparrec
from sparrec import InputError, Notice
from sparrec.cli import main
from sparrec.io.archive import read_archive, write_archive
from sparrec.models.registry import MODELS, model_class
from sparrec.ranking import Mask, Search
from sparrec.ranking.cells import Cells

ITEMS, USERS, SHELF = 3000, 900, 30
ASKED = range(60)
# A model that release 0.1.0 indexed with a graph, and that release's answers from it.
WITH_GRAPH, GRAPH_LISTS = (Path(__file__).with_name(f"graph_index.{ending}") for ending in ("sparrec", "csv"))
SMALL = {"dim": 16, "layers": 1, "max_length": 10, "epochs": 2, "early_stopping": False, "learning_rate": 0.01}
CASES = {
    "als": ("als", {"l2": 1.0}),
    "repeats": (
        "sasrec",
        {"repeats": "items", "neighbours": 0.2, "omit_seen": False, "cosine": 0, "initialisation": "random"},
    ),
    "omitted": ("sasrec", {"repeats": "off", "neighbours": 0.2, "omit_seen": True, "cosine": 10}),
}


def fit(name, log, **settings):
    kind = model_class(name)
    settings = {key: value for key, value in SMALL.items() if key in kind.settings_type.model_fields} | settings
    return kind(**settings).fit(log, device="cpu", precision="fp32", progress=False)


def recall(found, exact):
    assert len(found) == len(exact) > 0
    return len(found.join(exact, on=found.columns[:2])) / len(exact)


def shop(items, users):
    """Each user keeps to one shelf."""
    rng, ids = np.random.default_rng(0), np.arange(items)
    met = rng.integers(items // SHELF, size=(users, 1)) * SHELF + rng.integers(SHELF, size=(users, 10))
    catalog = pl.DataFrame({"item_id": ids, "half": ids % 2, "lot": ids % 250, "shelf": ids // SHELF})
    catalog = catalog.with_columns(pl.format("n{}", name).alias(name) for name in ("half", "lot", "shelf"))
    return sparrec.read(pl.DataFrame({"user_id": np.repeat(range(users), 10), "item_id": met.ravel()}), catalog)


@pytest.fixture(scope="module")
def log():
    return shop(ITEMS, USERS)


@pytest.fixture(scope="module", params=CASES)
def exact(request, log):
    name, settings = CASES[request.param]
    return fit(name, log, **settings)


@pytest.fixture(scope="module")
def indexed(exact):
    return exact.with_index()


@pytest.fixture
def saved(indexed, tmp_path):
    indexed.save(tmp_path / "shop.sparrec")
    return tmp_path / "shop.sparrec"


@pytest.fixture
def searches(monkeypatch):
    """The effort of each query's search of the cells."""
    counts, nearest = [], Cells.nearest
    monkeypatch.setattr(Cells, "nearest", lambda cells, at, n: counts.extend([n] * len(at)) or nearest(cells, at, n))
    return counts


only_one = pytest.mark.parametrize("exact", ["omitted"], indirect=True)


@pytest.mark.parametrize("seen", ["hide", "keep"])
def test_lists_and_scores_are_nearly_the_exact_ones(exact, indexed, seen, searches):
    wanted = exact.recommend(ASKED, seen=seen)
    assert not searches
    found = indexed.recommend(ASKED, seen=seen)
    assert len(searches) >= len(ASKED) and max(searches) < ITEMS / 4
    assert recall(found, wanted) >= 0.95
    both = found.join(wanted, on=["user_id", "item_id"])
    np.testing.assert_allclose(both["score"], both["score_right"], rtol=1e-2, atol=1e-5)


def test_similar_items_are_nearly_the_exact_ones(exact, indexed, searches):
    assert recall(indexed.similar(ASKED), exact.similar(ASKED)) >= 0.95
    assert searches


@pytest.mark.parametrize(
    "request_",
    [
        {"where": {"half": "n1"}},
        {"where": {"lot": "n7"}},  # twelve items, far from most users
        {"where": {"lot": "n7"}, "k": 20},
        {"block": range(ITEMS - 300)},
        {"at_most": {"shelf": 1}},
        {"k": 500},
    ],
    ids=str,
)
def test_filters_give_as_many_items_as_exact_search(exact, indexed, request_):
    found = indexed.recommend(ASKED[:20], seen="hide", **request_)
    assert recall(found, exact.recommend(ASKED[:20], seen="hide", **request_)) >= 0.9
    assert not found.select("user_id", "item_id").is_duplicated().any()
    allowed = exact.recommend(
        ASKED[:20], ITEMS, seen="hide", where=request_.get("where"), block=request_.get("block", ())
    )
    assert found.join(allowed, on=["user_id", "item_id"], how="anti").is_empty()


def test_a_filter_that_leaves_nothing_gives_no_rows(indexed):
    assert indexed.recommend(ASKED, block=range(ITEMS)).is_empty()
    assert indexed.similar(ASKED, block=range(ITEMS)).is_empty()


@pytest.mark.parametrize("name", ["als", "sasrec"])
def test_a_catalogue_shorter_than_a_list_is_indexed(name):
    exact = fit(name, sparrec.read(pl.DataFrame({"user_id": [1, 1, 1, 2, 2], "item_id": [1, 2, 3, 2, 3]})))
    for seen in ("keep", "hide"):
        assert recall(exact.with_index().recommend(seen=seen), exact.recommend(seen=seen)) == 1


def test_an_answer_depends_on_no_other_user_or_thread(indexed):
    with ThreadPoolExecutor(4) as pool:
        alone = pl.concat(pool.map(lambda user: indexed.recommend([user]), ASKED))
    assert_frame_equal(alone, indexed.recommend(ASKED), rel_tol=1e-3)


def test_the_file_holds_the_index(indexed, saved, searches):
    lists = sparrec.load(saved).recommend(ASKED)
    assert len(searches) >= len(ASKED)
    assert_frame_equal(lists, indexed.recommend(ASKED))


def test_items_added_later_are_found(exact, indexed):
    new = pl.DataFrame({"item_id": range(ITEMS, ITEMS + 100), "half": "n0", "lot": "n0"})
    new = new.with_columns(shelf=pl.format("n{}", pl.row_index()))
    found, wanted = (model.with_items(new).recommend(ASKED, 30) for model in (indexed, exact))
    late = pl.col("item_id") >= ITEMS
    assert recall(found, wanted) >= 0.95
    assert len(found.filter(late)) >= len(wanted.filter(late)) > 0


@only_one
def test_the_server_searches_the_saved_index(indexed, saved, searches, tmp_path):
    wanted = indexed.recommend([3])["item_id"].to_list()
    with serving(saved, f"sqlite:///{tmp_path / 'events.db'}") as client:
        searches.clear()
        assert client.ids(user_id=3) == wanted
        assert searches
        assert len(client.ids(user_id=3, where={"lot": "n7"})) == 10


@only_one
def test_an_index_needs_no_extra(exact, saved, searches, monkeypatch):
    monkeypatch.setitem(sys.modules, "usearch", None)
    assert_frame_equal(sparrec.load(saved).recommend(ASKED), exact.with_index().recommend(ASKED))
    assert searches


@pytest.mark.parametrize("users", [range(40), [7]], ids=["many", "one"])
def test_a_file_with_a_graph_gives_its_released_lists(users, searches, tmp_path):
    wanted = pl.read_csv(GRAPH_LISTS).filter(pl.col("user_id").is_in(users))
    sparrec.load(WITH_GRAPH).save(tmp_path / "again.sparrec")
    for path in (WITH_GRAPH, tmp_path / "again.sparrec"):
        assert_frame_equal(sparrec.load(path).recommend(users), wanted, check_dtypes=False, rel_tol=1e-4)
    assert len(searches) >= 2 * len(users)


def test_without_the_extra_a_file_with_a_graph_is_searched_exactly(searches, monkeypatch):
    monkeypatch.setitem(sys.modules, "usearch", None)
    with pytest.warns(Notice, match=r"sparrec\[index\]"):
        assert recall(sparrec.load(WITH_GRAPH).recommend(range(40)), pl.read_csv(GRAPH_LISTS)) >= 0.95
    assert not searches


def test_a_damaged_graph_is_refused(tmp_path):
    tree = read_archive(WITH_GRAPH, "model")
    tree["indexes"][0]["graphs"][0]["content"][-100:] ^= 255
    write_archive(saved := tmp_path / "shop.sparrec", "model", tree)
    with pytest.raises(InputError, match="damaged"):
        sparrec.load(saved)


@only_one
def test_training_on_drops_the_index(indexed):
    later = sparrec.read(pl.DataFrame({"user_id": [1, 1], "item_id": [5, 6]}))
    with pytest.warns(Notice, match="no index"):
        assert sparrec.SASRec(epochs=1).fit(later, start_from=indexed, progress=False).scorer.index is None


@only_one
def test_the_command_indexes_a_file_in_place(exact, tmp_path, capsys):
    exact.save(path := str(tmp_path / "shop.sparrec"))
    with pytest.raises(SystemExit) as ended:
        main(["index", path, "--out", path, "--recall", "0.99"])
    assert ended.value.code == 0
    assert "3,000 items" in capsys.readouterr().err
    assert sparrec.load(path).scorer.index.lists.recall >= 0.99


@only_one
@pytest.mark.parametrize("share", [0, 1.5, float("nan"), "high", True])
def test_recall_is_a_share(exact, share):
    with pytest.raises(InputError, match=r"recall must be a (share|number)"):
        exact.with_index(recall=share)


@pytest.mark.parametrize("spread", [0.3, 0])
def test_clumps_of_like_items_are_found_whole(spread):
    rng = np.random.default_rng(0)
    middles = rng.normal(size=(12, 32))
    vectors = (middles.repeat(400, 0) + spread * rng.normal(size=(4800, 32))).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for clump, found in enumerate(Cells.of_units(vectors, lambda *_: None).nearest(vectors[::400], 128)):
        assert np.count_nonzero(found // 400 == clump) == 400
        assert len(set(found)) == len(found) < 2400


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_popularity_in_one_coordinate_is_searched_at_the_least_effort(scale):
    """Most items are noise about their category, as after little training."""
    rng = np.random.default_rng(0)
    categories, asked = rng.normal(size=(80, 32)), rng.integers(80, size=400)
    vectors = 0.1 * categories.repeat(250, 0) + 0.02 * rng.normal(size=(20_000, 32))
    queries = categories[asked] + 0.3 * rng.normal(size=(400, 32))
    vectors[:, -1], queries[:, -1] = scale * np.log(1 + 2000 / (1 + rng.permutation(20_000))), 1 / scale
    vectors, queries = vectors.astype(np.float32), queries.astype(np.float32)
    search = Search(Cells.build(vectors, queries[100:], lambda *_: None), vectors)
    found, wanted = search.top(queries[:100], Mask(np.ones(20_000, bool)), 10), np.argsort(-queries[:100] @ vectors.T)
    assert (found.items[:, :, None] == wanted[:, None, :10]).any(2).mean() >= 0.98


@only_one
def test_lists_stay_exact_where_the_index_finds_too_little(exact, searches, monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.warns(Notice, match="lists stay exact"):
        patch.setattr("sparrec.ranking.search.FEW_CANDIDATES", 0)
        patch.setattr(Cells, "nearest", lambda _, at, effort: [np.arange(0)] * len(at))
        patch.setattr("sparrec.ranking.search.MARGIN", 0)  # or each search would widen until it is exact
        exact.with_index().save(tmp_path / "shop.sparrec")
    indexed = sparrec.load(tmp_path / "shop.sparrec")
    assert_frame_equal(indexed.recommend(ASKED), exact.recommend(ASKED))
    assert_frame_equal(indexed.similar(ASKED), exact.similar(ASKED))
    assert not searches


def test_a_blend_indexes_the_members_that_can_be(tmp_path):
    exact = fit("auto", shop(300, 100), models="als")
    exact.with_index().save(tmp_path / "auto.sparrec")
    indexed = sparrec.load(tmp_path / "auto.sparrec")
    assert indexed.scorer.parts[0].index and not exact.scorer.parts[0].index
    assert recall(indexed.recommend(), exact.recommend()) >= 0.95


def test_a_model_without_vectors_is_refused(log):
    with pytest.raises(InputError, match="an index cannot serve it"):
        fit("popular", log).with_index()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sparrec.Notice")
@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_its_lists_or_refuses(name):
    exact = fit(name, shop(600, 200))
    if any(part.indexable for part in exact.scorer.parts):
        assert recall(exact.with_index().recommend(), exact.recommend()) >= 0.95
    else:
        with pytest.raises(InputError, match="an index cannot serve it"):
            exact.with_index()
