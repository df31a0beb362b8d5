"""Nested records as columns. A path such as `items.item_id` names a field, and a list's records become rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from sparrec.io.columns import plain
from sparrec.io.table import Table, distinct_headers

Paths = dict[str, tuple[str, ...]]  # each field's path → the lists that it lies in, from the outermost


def paths(schema: pl.Schema) -> Paths:
    def below(path: str, dtype: pl.DataType, lists: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
        if isinstance(dtype, pl.List | pl.Array):
            yield from below(path, dtype.inner, (*lists, path))  # type: ignore[arg-type]
        elif isinstance(dtype, pl.Struct):
            for field in dtype.fields:
                yield from below(f"{path}.{field.name}", field.dtype, lists)  # type: ignore[arg-type]
        else:
            yield path, lists

    return dict(pair for header, dtype in schema.items() for pair in below(header, dtype, ()))


def leaf_names(path: str) -> set[str]:
    """The plain names that a field may go by: `line_items.sku` is a sku, and `products.id` a product's id."""
    *above, last = map(plain, path.split("."))
    return {last, last.removesuffix("s"), plain(path), *(parent.removesuffix("s") + last for parent in above[-1:])}


def flattened(table: Table, only: Collection[str] | None = None) -> Table:
    """With a column for each field of a record outside any list. `only` are the paths whose records are opened."""

    def opens(column: pl.Series) -> bool:
        return column.dtype == pl.Struct and (only is None or any(p.startswith(f"{column.name}.") for p in only))

    def fields(column: pl.Series) -> Iterator[pl.Series]:
        if not opens(column):
            yield column
            return
        for field in column.struct.unnest():
            yield from fields(field.alias(f"{column.name}.{field.name}"))

    if not any(map(opens, table.frame)):
        return table
    columns = [field for column in table.frame for field in fields(column)]
    headers = distinct_headers(column.name for column in columns)
    return replace(table, frame=pl.DataFrame([c.alias(header) for c, header in zip(columns, headers, strict=True)]))


def exploded(table: Table, lists: Sequence[str]) -> Table:
    """A row for each place in these lists, which are of one length. An empty list keeps its row, to be counted."""
    frame = table.frame.with_columns(_as_list(table.frame[header]) for header in lists)
    lengths = [frame[header].list.len().fill_null(0) for header in lists]
    for header, own in zip(lists, lengths, strict=True):
        if (wrong := own != lengths[0]).any():
            raise table.error(header, wrong, f"is not as long as the list in {lists[0]!r}. Make them one length.")
    origins = np.arange(len(table)) if table.origins is None else table.origins
    origins = np.repeat(origins, lengths[0].clip(1).to_numpy())
    return replace(table, frame=frame.explode(list(lists), empty_as_null=True), origins=origins)


def lifted(table: Table, wanted: Collection[str]) -> Table:
    """With the `wanted` paths as columns, beside the other fields of their records. The rest stays as it is."""
    fields = paths(table.frame.schema)
    for header in max((fields[path] for path in wanted), key=len, default=()):
        table = exploded(flattened(table, wanted), [header])
    return flattened(table, wanted)


def keyed_value(table: Table, path: str) -> pl.Series | None:
    """For `event_params.page_title`, that key's value in a map, or in a list of records with a key and a value."""
    header, _, key = path.rpartition(".")
    if header not in table.frame.columns:
        return None
    pairs = table.frame[header].map.entries() if table.frame[header].dtype == pl.Map else table.frame[header]
    inner = pairs.dtype.inner if isinstance(pairs.dtype, pl.List) else None
    if not isinstance(inner, pl.Struct) or [field.name for field in inner.fields] != ["key", "value"]:
        return None
    pair = pl.element().filter(pl.element().struct["key"].cast(pl.String) == key)
    values = pairs.list.eval(pair.struct["value"]).list.first()
    if values.dtype == pl.Struct:  # one field for each type, as Google Analytics has them
        values = values.struct.unnest().select(pl.coalesce(pl.all().cast(pl.String))).to_series()
    return values.alias(path)


def _as_list(column: pl.Series) -> pl.Series:
    return column.arr.to_list() if isinstance(column.dtype, pl.Array) else column


def with_all_fields(dtypes: Sequence[pl.DataType]) -> pl.DataType:
    """A nested type that holds each of these. As in a column, a field whose type differs becomes text."""
    dtypes = [dtype for dtype in dict.fromkeys(dtypes) if dtype != pl.Null] or [pl.Null()]
    dtypes = [dtype for dtype in dtypes if dtype != pl.List(pl.Null) or pl.Struct not in dtypes]  # PHP's empty map
    if any(isinstance(dtype, pl.List) for dtype in dtypes):
        inner = [dtype.inner if isinstance(dtype, pl.List) else dtype for dtype in dtypes]
        return pl.List(with_all_fields(inner))  # type: ignore[arg-type]
    if records := [dtype.to_schema() for dtype in dtypes if isinstance(dtype, pl.Struct)]:
        names = dict.fromkeys(name for record in records for name in record)
        return pl.Struct({name: with_all_fields([r[name] for r in records if name in r]) for name in names})  # type: ignore[misc]
    if all(dtype.is_numeric() for dtype in dtypes) and len({dtype.is_float() for dtype in dtypes}) == 1:
        return dtypes[0] if len(dtypes) == 1 else pl.Float64() if dtypes[0].is_float() else pl.Int128()
    return dtypes[0] if len(dtypes) == 1 or dtypes[0].is_nested() else pl.String()


def conformed(cells: pl.Expr, own: Any, dtype: Any) -> pl.Expr:
    """Field by field. A single value becomes a list of one, and what fits in no way becomes null."""
    if isinstance(own, pl.Struct) and isinstance(dtype, pl.Struct) and own.fields:
        types = own.to_schema()
        fields = (
            (conformed(cells.struct[n], types[n], t) if n in types else pl.lit(None, t)).alias(n)
            for n, t in dtype.to_schema().items()
        )
        return pl.when(cells.is_not_null()).then(pl.struct(fields))
    if isinstance(own, pl.List) and isinstance(dtype, pl.List):
        return cells.list.eval(conformed(pl.element(), own.inner, dtype.inner))
    if isinstance(dtype, pl.List) and own != pl.Null:
        return pl.when(cells.is_not_null()).then(pl.concat_list(conformed(cells, own, dtype.inner)))
    if dtype.is_nested() and own != dtype:
        return pl.when(cells.is_null()).then(pl.lit(None, dtype))  # as long as the column
    return cells.cast(dtype, strict=False)
