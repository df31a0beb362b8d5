"""The chunks of a large log, parsed one by one as if they were one table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from sparrec.errors import InputError
from sparrec.io.chunks import cast_to_schema, common_schema, concat_tables
from sparrec.io.columns import matching
from sparrec.io.files import File
from sparrec.io.ids import has_non_numeric, key_column
from sparrec.io.numbers import decimal_point_votes, mark_of
from sparrec.io.options import Reading
from sparrec.io.plan import plan_of, sample_rows
from sparrec.io.rows import GROUP_ROLES, NUMBER_ROLES, Rows, parse_rows, users_of
from sparrec.io.spill import SpillFile
from sparrec.io.table import ParseHints, Table
from sparrec.progress import showing

MAX_ROWS = 2**31 - 1  # visits and baskets are numbered in 32 bits


class ChunkParser:
    def __init__(self, spill: SpillFile, chunks: Iterable[tuple[File, Table]], reading: Reading) -> None:
        self._spill, self._like, self._hints = spill, reading.like, ParseHints()
        self._chunks: list[Table] = []  # without their rows, which are in the spill file
        starts, templates = [0], []
        with showing("Reading") as advance:
            for file, chunk in chunks:
                templates.append((file, chunk.without_rows()))
                if len(chunk):
                    spill.put(len(self), chunk.frame)
                    self._chunks.append(templates[-1][1])
                    starts.append(starts[-1] + len(chunk))
                _check_size(chunk.name, starts[-1])
                advance(0, f"{starts[-1]:,} rows")
        self._template = common_schema(templates)
        self.plan = plan_of(self._sample(starts), reading)
        self.template = self.plan.shape.applied(self._template)
        if not self._chunks:
            raise InputError(f"{self.template.name} has a header but no events.")

    def __len__(self) -> int:
        return len(self._chunks)

    def parsed(self) -> Iterator[Rows]:
        roles, like, shape, done = self.plan.roles, self._like, self.plan.shape, 0

        def parse(*numbers: int) -> Rows:
            table = concat_tables([self._chunk(number) for number in numbers])
            return parse_rows(table, self.plan, users_of(table, self.plan, done), like)

        if shape.layout.filled:
            self._hints.lookups = shape.lookups(map(self._written, range(len(self))))
        hints = self._hints
        self._scan_text_columns(roles)
        if "timestamp" in roles:
            for number in range(len(self)):
                try:
                    rows = parse(number)
                except InputError:  # a later chunk may say whether the day comes first; other mistakes come again
                    continue
                if rows.times is not None:
                    hints.has_times = True
                    if not rows.time_notes:  # it was no guess
                        hints.time_format = rows.time_format
                        break
            hints.spellings.clear()
        if "rating" in roles and like is None:
            tops = [parse(number).top_rating for number in range(len(self))]
            hints.top_rating = max((top for top in tops if top is not None), default=None)

        formats: dict[str, int] = {}  # a chunk for each format of times
        for number in range(len(self)):
            rows = parse(number)
            if rows.time_format and rows.time_format not in formats:
                for other in formats.values():  # formats that cannot stand in one column get their usual message
                    parse(other, number)
                formats[rows.time_format] = number
            done += len(rows.table) + sum(rows.left_out.values())
            _check_size(rows.table.name, done)
            yield rows

    def _scan_text_columns(self, roles: dict[str, str]) -> None:
        """Finds the columns of ids that are not all numbers, and each column's decimal mark."""
        schema = self.template.frame.schema
        texts = {role: header for role, header in roles.items() if not schema[header].is_numeric()}
        ids = {header for role, header in texts.items() if role in ("user_id", *GROUP_ROLES)}
        context = (header for name in self.plan.options.context for header in matching(name, schema.names()))
        ids |= {header for header in context if not schema[header].is_numeric()}
        numbers = {header for role, header in texts.items() if role in NUMBER_ROLES}
        votes: Counter[str] = Counter()
        for number in range(len(self)):
            if not (undecided := ids - self._hints.non_numeric) and not numbers:
                break
            chunk = self._chunk(number)
            self._hints.non_numeric |= {header for header in undecided if has_non_numeric(key_column(chunk, header))}
            votes.update({header: decimal_point_votes(chunk, header) for header in numbers})
        self._hints.decimal_marks = {header: mark for header, net in votes.items() if (mark := mark_of(net))}

    def _sample(self, starts: list[int]) -> Table:
        """The rows that would be the sample of the whole table."""
        rows, parts = sample_rows(starts[-1]), []
        for number, (first, end) in enumerate(pairwise(starts)):
            if len(own := rows[(first <= rows) & (rows < end)]):
                parts.append(self._written(number).take(own - first).copied())
        return concat_tables(parts) if parts else self._template

    def _written(self, number: int) -> Table:
        chunk = replace(self._chunks[number], frame=self._spill.get(number), hints=self._hints)
        return cast_to_schema(chunk, self._template)

    def _chunk(self, number: int) -> Table:
        return self.plan.shape.applied(self._written(number))


def _check_size(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name} has more than {MAX_ROWS:,} rows. Name fewer files.")
