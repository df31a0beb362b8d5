"""Reading a log that need not fit in memory. It gives what reading it whole would give.

1. The files are cut into pieces, and `Stash` finds how their columns are written.
2. Each piece is parsed as a whole table is, and its users, items and event names are numbered.
3. The rows are dealt into blocks of users.
4. Each block is put in order, and added to arrays on disk.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import polars as pl

from sparrec.data import EventLog, EventType, ReadOptions
from sparrec.data.mapped import Spool
from sparrec.data.memory import require_memory
from sparrec.data.ragged import offsets_of, row_blocks
from sparrec.io.assemble import check_rows, checked_roles, event_arrays, finished
from sparrec.io.files import File
from sparrec.io.items import count_titles
from sparrec.io.keys import encode, group_column
from sparrec.io.kinds import Names, resolve
from sparrec.io.pieces import joined
from sparrec.io.rows import GROUP_ROLES, Rows
from sparrec.io.shelf import Numbering, Shelf, shelf
from sparrec.io.stash import Stash
from sparrec.io.table import Table
from sparrec.io.tables import Source
from sparrec.progress import showing
from sparrec.spelling import option

LARGE_FROM = 2_000_000  # rows
ID_BYTES = 200  # of memory for a user or an item, while reading


def read_large(
    pieces: Iterable[tuple[File, Table]],
    items: Source | None,
    options: ReadOptions,
    columns_of: Callable[[Table], Mapping[str, str]],
    like: EventLog | None,
) -> EventLog:
    with shelf() as dealt:
        with shelf() as parsed:
            with shelf() as raw:
                stash = Stash(raw, pieces, options)
                roles = checked_roles(stash.shape, columns_of(stash.shape), stash.rows)
                gathered = _Gathered(parsed)
                with showing("Parsing") as advance:
                    for number, rows in enumerate(stash.parsed(roles, like)):
                        gathered.add(rows)
                        advance(number / len(stash), f"piece {number + 1:,} of {len(stash):,}")
            rows = gathered.summary
            check_rows(rows, int(gathered.lengths.sum()))
            offsets = offsets_of(gathered.lengths)
            blocks = _deal(parsed, len(stash), offsets, dealt)

        def arrays() -> tuple[list[EventType], dict[str, np.ndarray]]:
            names = Names(list(gathered.names), np.arange(len(gathered.names)))
            types, kinds = resolve(joined(gathered.examples), roles.get("event", ""), names, options, None)
            return types, _arrange(dealt, blocks, types, kinds, options.visit_gap)

        users, met = gathered.users.keys, gathered.items.keys
        return finished(rows, users, offsets, met, lambda: gathered.titles, items, arrays, options, like)


class _Gathered:
    """Puts parsed pieces on a shelf, with ids and names numbered across them."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self.users, self.items = shelf, Numbering(), Numbering()
        self.lengths = np.zeros(0, dtype=np.int64)  # of each user
        self.names: dict[str, int] = {}
        self.examples: list[Table] = []  # the first row with each name, for a message to point at
        self._pieces = 0
        self.titles = pl.DataFrame(schema={"item": pl.Int32, "title": pl.String, "events": pl.Int64})

    def add(self, rows: Rows) -> None:
        users, items = self.users.number(rows.users), self.items.number(rows.items)
        require_memory(
            (len(self.users) + len(self.items)) * ID_BYTES,
            f"Reading the first {len(self.users):,} users and {len(self.items):,} items of {rows.table.name}",
            f"Check that {option('columns', {'user_id': 'HEADER'})} names the users, or name fewer files.",
        )
        self.lengths = np.pad(self.lengths, (0, len(self.users) - len(self.lengths)))
        np.add.at(self.lengths, users, 1)
        columns: dict[str, np.ndarray | pl.Series] = {"user": users, "item": items, "name": self._name(rows)}
        columns |= rows.numbers
        # The numbers of sessions, orders and lists hold within a piece only.
        columns |= {role: group_column(rows.table, rows.roles[role]) for role in GROUP_ROLES if role in rows.roles}
        self.shelf.put(self._pieces, pl.DataFrame(columns | ({} if rows.times is None else {"time": rows.times})))
        header = rows.roles.get("title")
        if header and not rows.table.frame[header].dtype.is_nested():
            self.titles = count_titles(rows, items, self.titles)
        if not self._pieces:
            self.summary = rows.without_rows()  # the notes and counts of all pieces
        else:
            self.summary.take_note_of(rows)
        self._pieces += 1

    def _name(self, rows: Rows) -> np.ndarray:
        numbers = np.zeros(len(rows.names.names), dtype=np.int32)
        for code in np.flatnonzero(np.bincount(rows.names.codes)):
            if (name := rows.names.names[code]) not in self.names:
                self.names[name] = len(self.names)
                self.examples.append(rows.table.row(int(np.argmax(rows.names.codes == code))))
            numbers[code] = self.names[name]
        return numbers[rows.names.codes]


def _deal(parsed: Shelf, pieces: int, offsets: np.ndarray, dealt: Shelf) -> int:
    """Files each row under its user's block. Gives the number of blocks."""
    sizes = [end - first for first, end in row_blocks(offsets)]
    block_of = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    with showing("Grouping") as advance:
        for number in range(pieces):
            frame = parsed.get(number)
            frame = frame.with_columns(block=block_of[frame["user"].to_numpy()])
            for (block,), part in frame.partition_by("block", as_dict=True, include_key=False).items():
                dealt.put(block, part)
            advance(number / pieces, f"piece {number + 1:,} of {pieces:,}")
    return len(sizes)


def _arrange(
    dealt: Shelf, blocks: int, types: list[EventType], kinds: np.ndarray, visit_gap: float
) -> dict[str, np.ndarray]:
    spools: dict[str, Spool] = {}
    numbered = {"visits": 0, "baskets": 0, "lists": 0}  # how many the earlier blocks had
    with showing("Sorting") as advance:
        for block in range(blocks):
            columns = {
                column.name: encode(column).codes if column.name in GROUP_ROLES else column.to_numpy()
                for column in dealt.get(block)
            }
            users, items, names = columns.pop("user"), columns.pop("item"), columns.pop("name")
            arrays = event_arrays(users, items, types, kinds[names], columns.pop("time", None), columns, visit_gap)
            for name, array in arrays.items():
                if name in numbered:
                    array[array >= 0] += numbered[name]
                    numbered[name] = max(numbered[name], int(array.max()) + 1)
                if name not in spools:
                    spools[name] = Spool(array.dtype)
                spools[name].add(array)
            advance(block / blocks, f"block {block + 1:,} of {blocks:,}")
    return {name: spool.array() for name, spool in spools.items()}
