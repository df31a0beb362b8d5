"""What is posted about items, in the terms of a served model: descriptions of new ones, and live values of any."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from sparrec.data import Labels
from sparrec.errors import InputError
from sparrec.inference.new_items import with_data
from sparrec.io.added_items import Row, needed_columns
from sparrec.io.columns import listing
from sparrec.io.live_items import with_changes
from sparrec.server.errors import FieldError
from sparrec.server.requests import NewItem
from sparrec.server.served_model import ServedModel


def checked_rows(items: Sequence[NewItem], models: Sequence[ServedModel]) -> list[Row]:
    """Each item's id and cells, under the columns' own names. A column must be one that a served model has."""
    rows: list[Row] = []
    for at, item in enumerate(items):
        row: dict[str, object] = {"item_id": item.item_id}
        for key, cell in (item.model_extra or {}).items():
            if (name := next(filter(None, (served.column_named(key) for served in models)), None)) is None:
                raise FieldError(f"items[{at}].{key}", _no_such_column(key, models[0], item.available is not None))
            row[name] = cell
        for served in models if item.available is not None else ():
            # Where the items have such a flag themselves, filters read it, and a new item needs it.
            if (name := served.availability_column) and (item.is_described or served.has_item(item.item_id)):
                row[name] = item.available
        rows.append(row)
    return rows


def describes(served: ServedModel, row: Row) -> bool:
    """Whether the model would embed the item by this row: it did not learn the item, and no column is missing."""
    needed = needed_columns(served.model.log.catalog)
    return not served.has_learned(row["item_id"]) and served.own_row(row).keys() >= set(needed)


def check_takes(served: ServedModel, rows: Sequence[Row], images: Path | None) -> None:
    with_changes(served.model.log.catalog, list(map(served.own_row, rows)))
    lacking = served.items.find(row["item_id"] for row in rows) < 0
    for row in (row for row, lacks in zip(rows, lacking, strict=True) if lacks and not describes(served, row)):
        missing = [name for name in needed_columns(served.model.log.catalog) if name not in served.own_row(row)]
        raise InputError(
            f"The model does not know the item {row['item_id']!r}. Check the id, or add it with the columns "
            f"{listing(missing)} too. Any of them may be null."
        )
    if new := [row for row in rows if describes(served, row)]:
        with_descriptions(served, new, images, lenient=False)


def with_descriptions(served: ServedModel, rows: Sequence[Row], images: Path | None, *, lenient: bool) -> ServedModel:
    learned = {"item_id", *served.model.log.catalog.attributes}
    rows = [{name: cell for name, cell in served.own_row(row).items() if name in learned} for row in rows]
    model = served.model.with_items(served.table(rows, lenient=lenient), images=images)
    return replace(served, model=model, scorer=model.scorer)


def with_live_values(served: ServedModel, rows: Sequence[Row]) -> ServedModel:
    scorer = served.model.scorer
    catalog = with_changes(scorer.log.catalog, list(map(served.own_row, rows)), lenient=True)
    if catalog is scorer.log.catalog:
        return served
    model = copy.copy(served.model)
    model.scorer = with_data(scorer, scorer.data.with_catalog(catalog))
    return replace(served, model=model)


def _no_such_column(key: str, served: ServedModel, switches: bool) -> str:
    columns = served.model.log.catalog.current
    near = next(iter(get_close_matches(key.lower(), [*columns, "available", "item_id"], n=1)), "")
    is_list = isinstance(column := columns.get(near), Labels) and np.diff(column.offsets).max() > 1
    words = [f"Unknown field {key!r}.", f"Did you mean {near!r}?" * bool(near)]
    if switches and near != "available":
        name = near if is_list else "stores"
        words.append(
            f'"available" holds everywhere. For stock by store, send the list column, as in {{"{name}": [367, 368]}}, '
            f'and ask with "where": {{"{name}": 367}}.'
        )
    words.append("To give a model a further column, run: sparrec add-items MODEL --items FILE --out MODEL2.")
    words.append(f"The items' columns are {listing(list(columns))}." if columns else "Its items have none.")
    return " ".join(filter(None, words))
