"""Reading a log that need not fit in memory. It gives what reading it whole would give.

1. The files are cut into chunks, and `ChunkParser` finds how their columns are written.
2. Each chunk is parsed as a whole table is, and its users, items and event names are encoded.
3. The rows are partitioned by user. The users' lengths are known by then, so each partition fits in memory.
4. Each partition is sorted, and added to memory-mapped arrays.

DuckDB's external sort could do step 3, but needs more code, memory and disk, and leaves its files behind after a kill.
"""

from collections.abc import Iterable
from contextlib import closing

import numpy as np
import polars as pl

from sparrec.data import EventLog, EventType
from sparrec.data.memmap import MemmapWriter
from sparrec.data.memory import require_memory
from sparrec.data.ragged import offsets_of, row_blocks
from sparrec.io.assemble import EventArrays, build_log, check_rows, event_arrays
from sparrec.io.chunk_parser import ChunkParser
from sparrec.io.chunks import concat_tables
from sparrec.io.context import ContextReader
from sparrec.io.event_types import Names, resolve
from sparrec.io.files import File
from sparrec.io.ids import IncrementalEncoder, encode
from sparrec.io.items import count_titles
from sparrec.io.options import Reading
from sparrec.io.rows import GROUP_ROLES, Rows
from sparrec.io.spill import SpillFile
from sparrec.io.table import Table
from sparrec.io.tables import Source
from sparrec.progress import showing
from sparrec.spelling import option

LARGE_FROM = 2_000_000  # rows
ID_BYTES = 200  # of memory for a user or an item, while reading


def read_large(chunks: Iterable[tuple[File, Table]], items: Source | None, reading: Reading) -> EventLog:
    with closing(SpillFile()) as partitions:
        with closing(SpillFile()) as by_chunk:
            with closing(SpillFile()) as raw:
                parser = ChunkParser(raw, chunks, reading)
                roles, options, like = parser.plan.roles, parser.plan.options, reading.like
                parsed = _ParsedChunks(by_chunk, ContextReader(parser.template, roles, options.context, like))
                with showing("Parsing") as advance:
                    for number, rows in enumerate(parser.parsed()):
                        parsed.add(rows)
                        advance(number / len(parser), f"piece {number + 1:,} of {len(parser):,}")
            check_rows(parsed.summary, int(parsed.lengths.sum()))
            parsed.summary.context_columns = parsed.context.columns()
            offsets = offsets_of(parsed.lengths)
            blocks = _partition(by_chunk, len(parser), offsets, partitions)

        def arrays() -> EventArrays:
            names = Names(list(parsed.names), np.arange(len(parsed.names)))
            types, kinds = resolve(concat_tables(parsed.examples), roles.get("event", ""), names, options, None)
            return types, _sort_partitions(partitions, blocks, types, kinds, options.visit_gap)

        rows, users, event_items = parsed.summary, parsed.users.keys, parsed.items.keys
        return build_log(rows, users, offsets, event_items, lambda: parsed.titles, items, arrays, parser.plan, like)


class _ParsedChunks:
    """Spills parsed chunks, with ids and event names encoded across them."""

    def __init__(self, spill: SpillFile, context: ContextReader) -> None:
        self.context = context
        self.spill, self.users, self.items = spill, IncrementalEncoder(), IncrementalEncoder()
        self.lengths = np.zeros(0, dtype=np.int64)  # of each user
        self.names: dict[str, int] = {}
        self.examples: list[Table] = []  # the first row with each name, for a message to point at
        self._chunks = 0
        self.titles = pl.DataFrame(schema={"item": pl.Int32, "title": pl.String, "events": pl.Int64})

    def add(self, rows: Rows) -> None:
        users, items = self.users.encode(rows.users), self.items.encode(rows.items)
        require_memory(
            (len(self.users) + len(self.items)) * ID_BYTES,
            f"Reading the first {len(self.users):,} users and {len(self.items):,} items of {rows.table.name}",
            f"Check that {option('columns', {'user_id': 'HEADER'})} names the users, or name fewer files.",
        )
        self.lengths = np.pad(self.lengths, (0, len(self.users) - len(self.lengths)))
        np.add.at(self.lengths, users, 1)
        columns: dict[str, np.ndarray | pl.Series] = {"user": users, "item": items, "name": self._name_codes(rows)}
        columns |= rows.numbers | self.context.read(rows.table)
        # The numbers of sessions, orders and lists hold within a chunk only.
        columns |= {role: rows.groups(role) for role in GROUP_ROLES if role in rows.roles}
        self.spill.put(self._chunks, pl.DataFrame(columns | ({} if rows.times is None else {"time": rows.times})))
        header = rows.roles.get("title")
        if header and not rows.table.frame[header].dtype.is_nested():
            self.titles = count_titles(rows, items, self.titles)
        if not self._chunks:
            self.summary = rows.without_rows()  # the notes and counts of all chunks
        else:
            self.summary.add_notes_of(rows)
        self._chunks += 1

    def _name_codes(self, rows: Rows) -> np.ndarray:
        numbers = np.zeros(len(rows.names.names), dtype=np.int32)
        for code in np.flatnonzero(np.bincount(rows.names.codes)):
            if (name := rows.names.names[code]) not in self.names:
                self.names[name] = len(self.names)
                self.examples.append(rows.table.take(np.flatnonzero(rows.names.codes == code)[:1]).copied())
            numbers[code] = self.names[name]
        return numbers[rows.names.codes]


def _partition(by_chunk: SpillFile, chunks: int, offsets: np.ndarray, partitions: SpillFile) -> int:
    """Spills each row to its partition, which is a block of consecutive users. Gives the number of blocks."""
    sizes = [end - first for first, end in row_blocks(offsets)]
    block_of = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    with showing("Grouping") as advance:
        for number in range(chunks):
            frame = by_chunk.get(number)
            frame = frame.with_columns(block=block_of[frame["user"].to_numpy()])
            for (block,), part in frame.partition_by("block", as_dict=True, include_key=False).items():
                partitions.put(block, part)
            advance(number / chunks, f"piece {number + 1:,} of {chunks:,}")
    return len(sizes)


def _sort_partitions(
    partitions: SpillFile, blocks: int, types: list[EventType], kinds: np.ndarray, visit_gap: float
) -> dict[str, np.ndarray]:
    writers: dict[str, MemmapWriter] = {}
    numbered = {"visits": 0, "baskets": 0, "lists": 0}  # how many the earlier blocks had
    with showing("Sorting") as advance:
        for block in range(blocks):
            columns = {
                column.name: encode(column).codes if column.name in GROUP_ROLES else column.to_numpy()
                for column in partitions.get(block)
            }
            users, items, names = columns.pop("user"), columns.pop("item"), columns.pop("name")
            arrays = event_arrays(users, items, types, kinds[names], columns.pop("time", None), columns, visit_gap)
            for name, array in arrays.items():
                if name in numbered:
                    array[array >= 0] += numbered[name]
                    numbered[name] = max(numbered[name], int(array.max()) + 1)
                if name not in writers:
                    writers[name] = MemmapWriter(array.dtype, array.shape[1:])
                writers[name].add(array)
            advance(block / blocks, f"block {block + 1:,} of {blocks:,}")
    return {name: writer.array() for name, writer in writers.items()}
