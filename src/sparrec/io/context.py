"""Reading the context columns of an events table, whole or in chunks."""

from collections.abc import Mapping, Sequence

import numpy as np

from sparrec.data import EventLog
from sparrec.data.context import MISSING, ContextColumn, normalised
from sparrec.errors import InputError, unknown
from sparrec.io.attributes import is_near_unique
from sparrec.io.columns import matching
from sparrec.io.from_store import StoreTable
from sparrec.io.ids import encode, group_column
from sparrec.io.table import Table
from sparrec.spelling import option


class ContextReader:
    """Numbers each column's values in the order met. Later events may lack a column that `like` has."""

    def __init__(self, table: Table, roles: Mapping[str, str], names: Sequence[str], like: EventLog | None) -> None:
        earlier = [column.name for column in like.context_columns] if like else []
        self._source, self._is_first = table.name, like is None
        self.headers: dict[str, str] = {}  # by the column's name
        for name in names:
            found, known = matching(name, table.frame.columns), matching(name, earlier)
            if len(found) == 1:
                _check_free(found[0], roles)
                self.headers[known[0] if known else found[0]] = found[0]
            elif not known:
                free = [header for header in table.frame.columns if header not in roles.values()]
                free += table.context_names if isinstance(table, StoreTable) else []
                raise InputError(f"{table.name}: {unknown('context column', name, free)}")
        self._codes: dict[str, dict[str, int]] = {name: {} for name in self.headers}
        self._values: dict[str, list[str]] = {name: [] for name in self.headers}
        self._filled = dict.fromkeys(self.headers, 0)

    def read(self, table: Table) -> dict[str, np.ndarray]:
        """Rows × columns under `context`, as `event_arrays` takes it. Nothing without any column."""
        columns = [self._numbered(table, name) for name in self.headers]
        return {"context": np.stack(columns, axis=1)} if columns else {}

    def columns(self) -> tuple[ContextColumn, ...]:
        """Once all rows are read."""
        columns = tuple(ContextColumn(name, values) for name, values in self._values.items())
        for column in columns if self._is_first else ():
            filled = self._filled[column.name]
            if not filled or (column.numbers is None and is_near_unique(len(column.values), filled)):
                fault = "has another value in almost every row" if filled else "is empty"
                raise InputError(
                    f"{self._source}: the column {column.name!r} {fault}, so nothing can be learned from it. "
                    f"Leave it out of {option('context')}, which is for values that many events share."
                )
        return columns

    def _numbered(self, table: Table, name: str) -> np.ndarray:
        cells, codes, values = encode(group_column(table, self.headers[name])), self._codes[name], self._values[name]
        numbers = []
        for value in cells.keys:
            numbers.append(codes.setdefault(normalised(value), len(codes)))
            if len(codes) > len(values):
                values.append(value.strip())
        self._filled[name] += int(np.count_nonzero(cells.codes >= 0))
        return np.array([*numbers, MISSING], dtype=np.int32)[cells.codes]


def _check_free(header: str, roles: Mapping[str, str]) -> None:
    for role in (role for role, taken in roles.items() if taken == header):
        remedy = {
            "timestamp": "Leave it out: the hour and the weekday count by themselves.",
            "user_id": f"Leave it out, and describe the users with {option('users')}.",
            "item_id": f"Leave it out, and describe the items with {option('items')}.",
        }.get(role, f"If it is not, say so with {option('columns', {role: ''})}.")
        raise InputError(f"The column {header!r} is the events' {role}, so it cannot be context too. {remedy}")
