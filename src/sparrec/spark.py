"""Apache Spark on both sides of training: events from a DataFrame, and everyone's lists as one."""

import atexit
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache, partial
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from sparrec.arguments import checked, several, several_ids
from sparrec.data import EventLog
from sparrec.errors import InputError, require_extra
from sparrec.io import events as local
from sparrec.io.columns import assign_roles, listing
from sparrec.io.tables import Source
from sparrec.models.registry import load
from sparrec.recommender import Recommender

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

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
    context: Mapping[str, object] | None = None,
    seen: str = "auto",
    where: Mapping[str, object] | None = None,
    block: Iterable[object] = (),
    at_most: Mapping[str, int] | None = None,
) -> "DataFrame":
    """`model.recommend` on the executors, for all of the model's users or for those in the DataFrame `users`.

    `model` is a fitted model or its file. Each executor gets a copy, so the lazy result outlasts a change to either.
    """
    require_extra("Spark", "spark", "pyspark")
    from pyspark.sql import SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

    if not isinstance(session, SparkSession) or not hasattr(session, "sparkContext"):
        raise InputError("recommend needs a SparkSession first, and then the model. Spark Connect is not supported.")
    model = model if isinstance(model, Recommender) else load(model)
    if isinstance(where, Mapping):  # the model refuses any other shape
        where = {column: several(values, f"where[{column!r}]") for column, values in where.items()}
    request: dict[str, Any] = {
        "k": k,
        "context": context,
        "seen": seen,
        "where": where,
        "block": several_ids(block, "block"),
        "at_most": at_most,
    }
    # One list is made here, so that a mistake is raised at once and not by every task.
    example = model.recommend(model.log.users.keys[:1], **request)
    schema = example.cast(_SIGNED).to_arrow(compat_level=pl.CompatLevel.oldest()).schema  # type: ignore[arg-type]
    if users is None:
        count = len(model.log.users)
        asked = session.range(count, numPartitions=max(session.sparkContext.defaultParallelism, count // USERS_A_TASK))
    else:
        # A named count keeps Spark from merging the partitions, which are small in bytes but long in work.
        asked = _user_ids(users).repartition(4 * session.sparkContext.defaultParallelism, "user_id").distinct()
        schema = schema.set(0, pa.field("user_id", to_arrow_type(asked.schema[0].dataType)))
    schema = pa.schema(field.with_type(pa.string()) if field.type == pa.large_string() else field for field in schema)
    return asked.mapInArrow(partial(_lists, _shipped(session, model), request, schema), from_arrow_schema(schema))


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


def _lists(
    name: str, request: dict[str, Any], schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """One task. Its batches hold either the users' ids, or their row numbers in the model."""
    for batch in batches:
        model, asked = _received(name), batch.column(0).to_pylist()
        users = asked if batch.schema.names == ["user_id"] else [model.log.users.keys[row] for row in asked]
        yield from model.recommend(users, **request).to_arrow().cast(schema).to_batches()
