"""The pieces of a large log, parsed one by one as if they were one table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sparrec.data import EventLog, ReadOptions
from sparrec.errors import InputError
from sparrec.io.assemble import users_of, with_time
from sparrec.io.files import File
from sparrec.io.keys import has_words, key_column
from sparrec.io.numbers import mark_of, point_lead
from sparrec.io.pieces import common_shape, conformed, joined
from sparrec.io.rows import GROUP_ROLES, NUMBER_ROLES, Rows, parse_rows
from sparrec.io.shelf import Shelf
from sparrec.io.table import Habits, Table
from sparrec.progress import showing
from sparrec.spelling import option

MOST_ROWS = 2**31 - 1  # visits and baskets are numbered in 32 bits


class Stash:
    def __init__(self, shelf: Shelf, pieces: Iterable[tuple[File, Table]], options: ReadOptions) -> None:
        self._shelf, self._options, self._habits = shelf, options, Habits()
        self._pieces: list[Table] = []  # without their rows, which are on the shelf
        self._starts, shapes = [0], []
        with showing("Reading") as advance:
            for file, piece in pieces:
                shapes.append((file, piece.without_rows()))
                if len(piece):
                    shelf.put(len(self), piece.frame)
                    self._pieces.append(shapes[-1][1])
                    self._starts.append(self.rows + len(piece))
                if self.rows > MOST_ROWS:
                    raise InputError(f"{piece.name} has more than {MOST_ROWS:,} rows. Name fewer files.")
                advance(0, f"{self.rows:,} rows")
        self._written = common_shape(shapes)
        self.shape = self._read(0).without_rows() if self.rows else with_time(self._written, options)

    def __len__(self) -> int:
        return len(self._pieces)

    @property
    def rows(self) -> int:
        return self._starts[-1]

    def parsed(self, roles: dict[str, str], like: EventLog | None) -> Iterator[Rows]:
        def parse(*numbers: int) -> Rows:
            table = joined([self._piece(number) for number in numbers])
            return parse_rows(table, roles, users_of(table, roles, self._starts[numbers[0]]), self._options, like)

        habits = self._habits
        self._survey_text(roles)
        if "timestamp" in roles:
            for number in range(len(self)):
                try:
                    rows = parse(number)
                except InputError:  # a later piece may say whether the day comes first; other mistakes come again
                    continue
                if rows.times is not None:
                    habits.timed = True
                    if not rows.time_notes:  # it was no guess
                        habits.time_format = rows.time_format
                        break
            habits.spellings.clear()
        if "rating" in roles and like is None:
            tops = [parse(number).top_rating for number in range(len(self))]
            habits.top_rating = max((top for top in tops if top is not None), default=None)

        formats: dict[str, int] = {}  # a piece for each format of times
        for number in range(len(self)):
            rows = parse(number)
            if rows.time_format and rows.time_format not in formats:
                for other in formats.values():  # formats that cannot stand in one column get their usual message
                    parse(other, number)
                formats[rows.time_format] = number
            yield rows

    def _survey_text(self, roles: dict[str, str]) -> None:
        """Finds the columns of ids that are not all numbers, and each column's decimal mark."""
        schema = self.shape.frame.schema
        texts = {role: header for role, header in roles.items() if not schema[header].is_numeric()}
        ids = {header for role, header in texts.items() if role in ("user_id", *GROUP_ROLES)}
        numbers = {header for role, header in texts.items() if role in NUMBER_ROLES}
        leads: Counter[str] = Counter()
        for number in range(len(self)):
            if not (undecided := ids - self._habits.worded) and not numbers:
                break
            piece = self._piece(number)
            self._habits.worded |= {header for header in undecided if has_words(key_column(piece, header))}
            leads.update({header: point_lead(piece, header) for header in numbers})
        self._habits.marks = {header: mark for header, lead in leads.items() if (mark := mark_of(lead))}

    def _read(self, number: int) -> Table:
        piece = replace(self._pieces[number], frame=self._shelf.get(number), habits=self._habits)
        return with_time(conformed(piece, self._written), self._options)

    def _piece(self, number: int) -> Table:
        piece = self._read(number)
        if piece.frame.columns != self.shape.frame.columns:
            raise InputError(
                f"{piece.name}: only some rows have a clock time beside their date; see those from {piece.place(0)} "
                f"on. Write them all alike, or name one column with {option('columns', {'timestamp': 'HEADER'})}."
            )
        return piece
