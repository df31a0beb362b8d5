"""Apache Spark on both sides of training: events from a DataFrame, and everyone's lists as one."""

import atexit
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, KeysView, Mapping, ValuesView
from functools import cache, lru_cache, partial
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from sparrec.arguments import checked
from sparrec.data import EventLog
from sparrec.errors import InputError, require_extra
from sparrec.inference.frames import typed_ids
from sparrec.inference.options import Items
from sparrec.io import events as local
from sparrec.io.columns import assign_roles, listing
from sparrec.io.tables import Source
from sparrec.io.user_items import UserItems, role_headers
from sparrec.models.registry import load
from sparrec.recommender import Recommender

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

USERS_A_TASK = 50_000  # at most, so that a lost task costs little and a slow executor holds nobody up
_SIGNED = {pl.UInt8: pl.Int16, pl.UInt16: pl.Int32, pl.UInt32: pl.Int64, pl.UInt64: pl.Decimal(20, 0)}


@checked
def read(
    events: "DataFrame",
    items: "DataFrame | Source | None" = None,
    *,
    users: "DataFrame | Source | None" = None,
    staging: str | os.PathLike[str] | None = None,
    **options: Any,
) -> EventLog:
    """`sparrec.read` for a Spark DataFrame, which is never collected.

    The executors write it as Parquet below `staging`, a folder that they and the driver have under the same path.
    The parts are read as any folder is, and then removed. With a local master, the temporary folder will do.
    """
    _check_frame(events, "events")
    master = events.sparkSession.conf.get("spark.master", None) or ""
    if staging is None and master.partition("[")[0] != "local":
        raise InputError(
            "On a cluster, name a folder that the driver and all executors share: staging='/mnt/shared/tmp'."
        )
    if staging is not None and not os.path.isdir(staging):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
        raise InputError(f"staging must be a folder on this machine, and {staging} is none. Create or mount it first.")
    with TemporaryDirectory(prefix="sparrec-spark-", dir=staging, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        if staging is not None:  # executors may run as another user, whom the staging folder lets in
            shutil.copymode(staging, folder)
        if _is_frame(items):
            items = pq.read_table(_staged(items, folder / "items"))
        if _is_frame(users):
            users = pq.read_table(_staged(users, folder / "users"))
        return local.read(_staged(events, folder / "events"), items, users=users, **options)


def recommend(
    session: "SparkSession",
    model: Recommender[Any] | str | os.PathLike[str],
    users: "DataFrame | None" = None,
    k: int = 10,
    *,
    cart: "DataFrame | Items | None" = None,
    context: Mapping[str, object] | None = None,
    seen: str = "auto",
    where: Mapping[str, object] | None = None,
    block: "DataFrame | Items" = (),
    at_most: Mapping[str, int] | None = None,
    boost: Iterable[Mapping[str, object]] = (),
    pin: Mapping[int, object] | None = None,
    columns: Iterable[str] = (),
) -> "DataFrame":
    """`model.recommend` on the executors: for the DataFrame `users`, or those with a `cart`, or all of the model's.

    `model` is a fitted model or its file. Each executor gets a copy, so the lazy result outlasts a change to either.
    `cart` and `block` may be DataFrames of `user_id` and `item_id`, which are never collected.
    """
    require_extra("Spark", "spark", "pyspark")
    from pyspark.sql import SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema, to_arrow_type

    if not isinstance(session, SparkSession) or not hasattr(session, "sparkContext"):
        raise InputError("recommend needs a SparkSession first, and then the model. Spark Connect is not supported.")
    model = model if isinstance(model, Recommender) else load(model)
    request: dict[str, Any] = {
        "k": k,
        "context": context,
        "seen": seen,
        "where": where,
        "at_most": at_most,
        "boost": boost,
        "pin": pin,
    }
    request, frames = _plain(request | {"columns": columns}), {}
    for name, items in (("cart", cart), ("block", block)):
        if _is_frame(items):
            frames[name] = _user_items(items, name)
        elif items is not None:
            request[name] = UserItems.of(items, name, model.log.catalog.ids)
    listed = request["cart"].users if "cart" in request and users is None else None
    users = frames.get("cart") if users is None else users
    if cart is not None and users is None and listed is None:
        raise InputError("Name the users whose cart this is, or give a table of user_id and item_id.")
    # One list is made here, so that a mistake is raised at once and not by every task.
    example = model.recommend((listed or model.log.users.keys)[:1], **request)
    if listed:
        ids = typed_ids("user_id", model.log.users, listed, model.log.users.find(listed))
        example = example.clear().with_columns(ids.clear())
    schema = example.cast(_SIGNED).to_arrow(compat_level=pl.CompatLevel.oldest()).schema  # type: ignore[arg-type]
    shipped, workers = _shipped(session, model), session.sparkContext.defaultParallelism
    if users is None:
        count = len(model.log.users if listed is None else listed)
        asked = session.range(count, numPartitions=max(workers, count // USERS_A_TASK))
        if frames:  # a join needs the ids themselves
            asked = asked.mapInArrow(partial(_named, shipped, listed), "user_id string")
    else:
        # A named count keeps Spark from merging the partitions, which are small in bytes but long in work.
        asked = _user_ids(users).repartition(4 * workers, "user_id").distinct()
        schema = schema.set(0, pa.field("user_id", to_arrow_type(asked.schema[0].dataType)))
    for name, frame in frames.items():
        asked = _joined(asked, frame, name).repartition(4 * workers, "user_id")
    spark_schema = from_arrow_schema(schema, prefer_timestamp_ntz=True)
    return asked.mapInArrow(partial(_lists, shipped, listed, request, to_arrow_schema(spark_schema)), spark_schema)


def _plain(given: Any) -> Any:
    """Every task reads the request, so no part of it may be an iterator."""
    if isinstance(given, Mapping):
        return {name: _plain(value) for name, value in given.items()}
    return [*map(_plain, given)] if isinstance(given, Iterator | KeysView | ValuesView | list | tuple) else given


def _is_frame(table: object) -> bool:
    from pyspark.sql import DataFrame

    return isinstance(table, DataFrame)


def _check_frame(table: Any, what: str) -> None:
    require_extra("Spark", "spark", "pyspark")
    if not _is_frame(table):
        kind = f"{type(table).__module__.partition('.')[0]}.{type(table).__name__}"
        raise InputError(
            f"The {what} must be a Spark DataFrame, not {kind}. For other tables, do without sparrec.spark."
        )
    if table.isStreaming:
        raise InputError(f"The {what} are a stream, which has no end. Read them with spark.read, not readStream.")


def hadoop_path(folder: PurePath) -> str:
    """Hadoop takes no escapes, so `as_uri` will not do. A drive's letter needs a slash before it."""
    return f"file:/{folder.as_posix().removeprefix('/')}"


def _staged(frame: Any, folder: Path) -> Path:
    from pyspark.sql import Observation, functions

    sent = Observation()
    # Without its scheme, the path would be one of the cluster's default file system.
    frame.observe(sent, functions.count("*").alias("rows")).write.parquet(hadoop_path(folder))
    # Where the folder is not shared, each executor writes to its own disk, and Spark reports no fault.
    arrived = sum(pq.read_metadata(part).num_rows for part in folder.glob("part-*"))
    if arrived != sent.get["rows"]:
        raise InputError(
            f"Spark wrote {sent.get['rows']:,} rows of {folder.name}, but {arrived:,} are in {folder}. "
            "Name a staging folder that the driver and all executors have under the same path."
        )
    return folder


def _user_ids(users: "DataFrame") -> "DataFrame":
    _check_frame(users, "users")
    headers = users.columns
    header = headers[0] if len(headers) == 1 else assign_roles("the users", headers, ["user_id"], {}).get("user_id")
    if header is None:
        raise InputError(f"The users have no user_id column, only {listing(headers)}. Select the one with their ids.")
    return users.select(users[headers.index(header)].alias("user_id")).dropna()


def _user_items(table: Any, name: str) -> "DataFrame":
    _check_frame(table, f"rows of {name}")
    user, item = (table[table.columns.index(header)] for header in role_headers(f"The {name} table", table.columns))
    return table.select(user.alias("user_id"), item.alias("item_id"))


def _joined(asked: "DataFrame", table: "DataFrame", name: str) -> "DataFrame":
    """With each user's items of the table in the list column `name`."""
    from pyspark.sql import functions

    own = table.groupBy(_user_key(table).alias("key")).agg(functions.collect_set("item_id").alias(name))
    return asked.withColumn("key", _user_key(asked)).join(own, "key", "left").drop("key")


def _user_key(table: "DataFrame") -> "Column":
    """As ids are matched everywhere: 42, 42.0 and "42" are one."""
    from pyspark.sql import functions, types

    ids = table["user_id"]
    if not isinstance(table.schema["user_id"].dataType, types.FractionalType):
        return ids.cast("string")
    return functions.when(ids == functions.floor(ids), functions.floor(ids).cast("string")).otherwise(
        ids.cast("string")
    )


@cache
def _outbox() -> Path:
    """An executor may join at any time and fetch a file from the driver, so the files stay for as long as it runs."""
    folder = mkdtemp(prefix="sparrec-spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _shipped(session: "SparkSession", model: Recommender[Any]) -> str:
    """The name by which executors find the model. Spark never replaces a file that it has sent, so each is new."""
    path = _outbox() / f"{uuid.uuid4().hex}.sparrec"
    model.save(path)
    session.sparkContext.addFile(str(path))
    return path.name


@lru_cache(maxsize=1)
def _received(name: str) -> Recommender[Any]:
    """Spark keeps its Python workers between tasks, so each loads the model once."""
    from pyspark import SparkFiles

    return load(SparkFiles.get(name))


def _named(name: str, listed: list[str] | None, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Where users are given by their row numbers, among those `listed` or else in the model, they get their ids."""
    for batch in batches:
        if batch.schema.names[0] == "user_id":
            yield batch
            continue
        keys = _received(name).log.users.keys if listed is None else listed
        yield pa.record_batch([pa.array([keys[row] for row in batch.column(0).to_pylist()], pa.string())], ["user_id"])


def _lists(
    name: str, listed: list[str] | None, request: dict[str, Any], schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """One task. Its batches hold the users, and then their own items for each argument that has some."""
    for batch in _named(name, listed, batches):
        asked = pl.DataFrame(batch)
        own: dict[str, Any] = {
            items: asked.select("user_id", item_id=items).explode("item_id") for items in asked.columns[1:]
        }
        lists = _received(name).recommend(asked["user_id"], **request | own)
        yield from lists.to_arrow().cast(schema).to_batches()
