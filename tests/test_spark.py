"""Real PySpark, with two workers on loopback."""

import os
import shutil
import sys
from importlib.util import find_spec

import polars as pl
import pytest
import segmented
from polars.testing import assert_frame_equal

import sparrec
from sparrec import InputError, spark as door
from sparrec.simulation.shop import demo_shop

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("pyspark"), reason="PySpark is missing: pip install 'sparrec[spark]'"),
    pytest.mark.skipif(not (shutil.which("java") or os.getenv("JAVA_HOME")), reason="Java 17 or later is missing"),
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "Asia/Tokyo",  # a time must stay the same instant
        "spark.sql.execution.arrow.maxRecordsPerBatch": "16",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def shop():
    return demo_shop(80)


@pytest.fixture(scope="module")
def model(shop):
    sasrec = sparrec.SASRec(dim=16, layers=1, max_length=20, epochs=2, early_stopping=False)
    return sasrec.fit(sparrec.read(*shop), device="cpu", precision="fp32", progress=False)


@pytest.fixture
def uncollected(session, monkeypatch):
    """No DataFrame may be brought to the driver."""
    frame = type(session.range(1))
    for way in ("collect", "toPandas", "toArrow", "toLocalIterator", "_collect_as_arrow", "__arrow_c_stream__"):
        monkeypatch.setattr(frame, way, lambda *_, way=way, **__: pytest.fail(f"{way} was called"), raising=False)


def in_spark(session, frame):
    return session.createDataFrame(frame.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC")).to_arrow())


def assert_same_lists(lists, expected):
    found = lists if isinstance(lists, pl.DataFrame) else pl.DataFrame(lists.toArrow())
    assert len(expected)
    assert_frame_equal(found.sort("user_id", "rank"), expected.sort("user_id", "rank"), rel_tol=1e-4)


def test_a_dataframe_gives_the_log_of_the_same_table(session, shop, uncollected, tmp_path):
    staging = tmp_path / "a 100% shared folder"
    staging.mkdir()
    events, items = (in_spark(session, table) for table in shop)
    assert events.rdd.getNumPartitions() > 1
    log, expected = door.read(events, items, staging=staging, visit_gap=5), sparrec.read(*shop, visit_gap=5)
    assert (log.users.keys, log.catalog.ids.keys) == (expected.users.keys, expected.catalog.ids.keys)
    assert list(log.catalog.attributes) == list(expected.catalog.attributes)
    for name in ("offsets", "items", "times", "values", "visits"):
        assert (getattr(log, name) == getattr(expected, name)).all(), name
    assert not list(staging.iterdir())


def test_without_times_the_order_of_rows_holds_across_partitions(session):
    log = door.read(session.range(60, numPartitions=12).selectExpr("id % 2 as user_id", "100 - id as item_id"))
    first = [int(log.catalog.ids.keys[row]) for row in log.items[: log.offsets[1]]]
    assert first == list(range(100, 40, -2))


def test_rows_that_never_reach_the_driver_are_noticed(session, monkeypatch, tmp_path):
    events = session.range(10, numPartitions=2).selectExpr("id as user_id", "id as item_id")
    write = type(events.write).parquet

    def write_one_part_elsewhere(writer, path):
        write(writer, path)
        next(tmp_path.glob("*/events/part-*")).unlink()

    monkeypatch.setattr(type(events.write), "parquet", write_one_part_elsewhere)
    with pytest.raises(InputError, match="wrote 10 rows of events, but 5 are"):
        door.read(events, staging=tmp_path)
    assert not list(tmp_path.iterdir())


def test_all_users_get_the_librarys_lists_from_the_executors(session, model, uncollected, tmp_path):
    model.save(tmp_path / "shop.sparrec")
    lists = door.recommend(session, tmp_path / "shop.sparrec", k=7)
    (tmp_path / "shop.sparrec").unlink()
    lists.write.parquet(str(tmp_path / "lists"))
    parts = [pl.read_parquet(part) for part in tmp_path.glob("lists/part-*")]
    assert [len(part) for part in parts] == [len(model.log.users) // 2 * 7] * 2
    assert_same_lists(pl.concat(parts), model.recommend(k=7))


def test_named_users_are_answered_once_with_the_filters(session, model, shop):
    named = [*model.log.users.keys[:5], model.log.users.keys[0], "stranger"]
    users = session.createDataFrame([(1, user) for user in [*named, None]], "age int, userId string")
    brands, blocked = shop[1]["brand"].unique().sort()[:4], shop[1]["item_id"][::2]
    request = {"k": 5, "seen": "hide", "at_most": {"brand": 2}}
    lists = door.recommend(session, model, users, where={"brand": iter(brands)}, block=iter(blocked), **request)
    assert_same_lists(lists, model.recommend(named, where={"brand": brands}, block=blocked, **request))


def test_rules_and_item_columns_reach_the_executors(session, model, shop):
    brands, pinned = shop[1]["brand"].unique().sort()[:2].to_list(), shop[1].sort("price")["item_id"][-1]

    def rules(several):
        where = {"price": {"ge": 20}, "brand": {"not": several(brands[:1])}}
        boost = several([{"where": {"brand": several(brands[1:])}, "by": 3}, {"by": "price"}])
        return {"where": where, "boost": boost, "pin": {2: pinned}, "columns": several(["title", "price"])}

    expected = model.recommend(k=4, seen="keep", **rules(list))
    assert_same_lists(door.recommend(session, model, k=4, seen="keep", **rules(iter)), expected)
    assert_same_lists(door.recommend(session, model, seen="only"), model.recommend(seen="only"))


def test_each_users_cart_and_exclusions_are_joined_and_never_collected(session, model, request, tmp_path):
    sent = model.recommend(model.log.users.keys[:30], 3)
    carts = model.recommend([*model.log.users.keys[20:40], "stranger"], 5).filter(pl.col("rank") > 3)
    expected = model.recommend(k=3, cart=carts, block=sent)
    assert_same_lists(door.recommend(session, model, k=3, cart=carts, block=sent), expected)
    request.getfixturevalue("uncollected")
    lazy = {
        "carts": door.recommend(session, model, k=3, cart=in_spark(session, carts), block=in_spark(session, sent)),
        "all": door.recommend(session, model, k=3, block=in_spark(session, sent)),
    }
    for name, lists in lazy.items():
        lists.write.parquet(str(tmp_path / name))
    assert_same_lists(pl.read_parquet(tmp_path / "carts/part-*"), expected)
    assert_same_lists(pl.read_parquet(tmp_path / "all/part-*"), model.recommend(k=3, block=sent))


def test_an_index_goes_along(session, model):
    indexed = model.with_index()
    assert_same_lists(door.recommend(session, indexed), indexed.recommend())


def test_numbers_stay_numbers(session):
    events = pl.DataFrame(
        {"user_id": [1, 1, 2], "item_id": [2**64 - 1, 5, 5]}, {"user_id": pl.UInt32, "item_id": pl.UInt64}
    )
    popular = sparrec.Popular().fit(sparrec.read(events))
    lists = door.recommend(session, popular, seen="hide")
    assert [(row.user_id, row.item_id) for row in lists.collect()] == [(2, 2**64 - 1)]
    lists = door.recommend(session, popular, session.createDataFrame([(2,), (-7,)], "id int"), k=1, seen="hide")
    assert sorted((row.user_id, row.item_id) for row in lists.collect()) == [(-7, 5), (2, 2**64 - 1)]
    sent = session.createDataFrame([(1.0, 5.0)], "user_id double, item_id double")
    lists = door.recommend(session, popular, k=1, seen="keep", block=sent)
    assert sorted((row.user_id, row.item_id) for row in lists.collect()) == [(1, 2**64 - 1), (2, 5)]


def test_mistakes_are_raised_on_the_driver(session, model, shop, tmp_path):
    pairs = session.range(1).selectExpr("id as left", "id as right")
    mistakes = {
        "must be a Spark DataFrame, not polars.DataFrame": lambda: door.read(shop[0]),
        "staging must be a folder": lambda: door.read(pairs, staging=tmp_path / "absent"),
        "user_id": lambda: door.read(pairs),
        "stream": lambda: door.read(session.readStream.format("rate").load()),
        "SparkSession first": lambda: door.recommend(model, session),
        "no user_id column": lambda: door.recommend(session, model, pairs),
        "where must be a dict": lambda: door.recommend(session, model, where="brand"),
        "path must be": lambda: door.recommend(session, pairs),
        "whose cart this is": lambda: door.recommend(session, model, cart=["P001"]),
        "no user_id and no item_id column": lambda: door.recommend(session, model, block=pairs),
        "k must": lambda: door.recommend(session, model, k=0),
        "'brand'": lambda: door.recommend(session, model, where={"brnd": "x"}),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()


def test_users_and_context_reach_the_log_and_the_executors(session):
    events, users = (session.createDataFrame(frame.to_arrow()) for frame in segmented.shop())
    model = sparrec.Popular().fit(door.read(events, users=users, context=["store_id"]), progress=False)
    asked = {"context": {"store_id": 58}, "seen": "keep"}
    lists = door.recommend(session, model, session.createDataFrame([(5,), (9002,)], "user_id long"), **asked)
    found = pl.DataFrame(lists.toArrow()).sort("user_id", "rank")
    assert found["item_id"].to_list() == model.recommend([5, 9002], **asked)["item_id"].to_list()
    assert {*segmented.HITS[58], *segmented.HITS["old"]} <= set(found.filter(user_id=9002)["item_id"])
