"""Which column says when an event happened, judged by its values as well as its name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from sparrec.data.clock import SECOND
from sparrec.io.columns import ambiguous, is_id_name, plain, words_of
from sparrec.io.numbers import present_text
from sparrec.io.table import Table, blank_out
from sparrec.io.times import CLOCK, possible_times

_HOUR, _DAY = 3600 * SECOND, 86_400 * SECOND
_MOSTLY = 0.8
_TIME_WORDS = re.compile(r"time|date|stamp|zeit|datum|fecha|hora|heure|created|epoch|unix|\b(ts|dt|t|at|on|when|day)\b")
_FACTS = re.compile(
    r"birth|\bdob\b|born|release|publish|launch|sign ?up|regist|join|since|expir|first|valid|last (login|active)|"
    r"export|import|extract|ingest|synced|emitted|\betl\b"  # these say when the row was copied
)
_SIDE_TIMES = re.compile(r"\bend|stop|finish|updat|modif|ship|deliver|paid|fulfil|receiv|sent|load|cancel|approv|local")
_CLOCK_WORDS = re.compile("timeofday|time|uhrzeit|zeit|hora|heure|clock")
_MOMENTS = re.compile("|event|order|purchase|trans(action)?|txn|sale|invoice|start|created?|log|utc|gmt")
_SEQUENCES = re.compile(r"(order|basket|event|visit)?(seq|sequence|step)(no|num|number|id)?|order(number|num|rank)")


def time_columns(
    sample: Table, named: Sequence[str], unused: Sequence[str], roles: Mapping[str, str], format: str | None
) -> list[str]:
    """The column of times, or one of dates and one of clock times, or none. `named` are those with a usual name."""
    if len(named) == 1 and not unused:
        return list(named)
    times = {header: readings for header in named if (readings := possible_times(sample, header, format))}
    pool = [header for header in times if not _are_days(times[header][0])]
    if not pool and (times or len(named) != 1 or _are_lengths(sample, named[0])):
        others = {h: readings for h in unused if (readings := _event_times(sample, h, roles, format))}
        finer = [header for header in others if not _are_days(others[header][0])]
        if times:
            finer = [h for h in finer if not _is_side_time(h) and any(_agree(own, others[h]) for own in times.values())]
        pool = finer or list(times) or list(others)
        pool, times = [header for header in pool if not _is_side_time(header)] or pool, times | others
    if not pool:
        if len(named) > 1:
            raise ambiguous(sample.name, "timestamp", named)
        return list(named)
    pool.sort(key=lambda header: (-times[header][0].count(), -times[header][0].n_unique()))
    if any(not times[header][0].equals(times[pool[0]][0]) for header in pool):
        raise ambiguous(sample.name, "timestamp", pool, optional=not named)
    clocks = [header for header in (*named, *unused) if _are_clocks(sample, header, pool[0])]
    return pool[:1] + clocks[:1] * _are_days(times[pool[0]][0])


def sequence_column(sample: Table, unused: Sequence[str], roles: Mapping[str, str]) -> str | None:
    """A number that rises within a user's history, where times are missing or only days."""
    named = [header for header in (*unused, roles.get("order_id", "")) if _SEQUENCES.fullmatch(plain(header))]
    if not named or sample.frame[named[0]].dtype.is_nested():
        return None
    if "timestamp" in roles and not any(map(_are_days, possible_times(sample, roles["timestamp"], None))):
        return None
    return named[0] if present_text(sample, named[0]).str.contains(r"^\d+(\.0)?$").fill_null(False).all() else None


def _event_times(sample: Table, header: str, roles: Mapping[str, str], format: str | None) -> list[pl.Series]:
    """Its possible times, unless they are a fact of the user or the item, or its numbers only look like times."""
    words = words_of(header)
    if _TIME_WORDS.search(words) and sample.frame[header].dtype == pl.String:  # a word in it is pointed at later
        cells = sample.frame[header]
        sample = replace(sample, frame=sample.frame.with_columns(blank_out(cells, ~cells.str.contains(r"\d"))))
    readings = [] if _FACTS.search(words) else possible_times(sample, header, format, bool(_TIME_WORDS.search(words)))
    filled = 0.5 if _TIME_WORDS.search(words) and not _is_side_time(header) else _MOSTLY  # the rest are left out
    if not readings or readings[0].count() < filled * len(sample):
        return []
    if not _TIME_WORDS.search(words) and _may_be_codes(sample, header, readings[0]):
        return []
    is_fact = not words.endswith((". timestamp", ". ts")) and _is_fact(sample, readings[0], roles)
    return [] if is_fact else readings


def _may_be_codes(sample: Table, header: str, times: pl.Series) -> bool:
    """Barcodes and telephone numbers fit Unix times too, but not those of a few years."""
    text = present_text(sample, header)
    if not text.str.contains(r"^\d+(\.\d+)?$").all():
        return not text.str.contains(r"\d{4}|:").any()  # such as the version 10.2.14
    years = 1970 + times.drop_nulls().to_numpy() / (365 * _DAY)
    return is_id_name(header) or years.min() < 2000 or years.max() > 2040 or not 0 < np.ptp(years) < 20


def _is_fact(sample: Table, times: pl.Series, roles: Mapping[str, str]) -> bool:
    """Whether each user, or each item, has one time however often it comes back."""
    if not {"user_id", "item_id"} <= set(roles) or times.n_unique() < 2:
        return False
    columns = {role: sample.frame[roles[role]] for role in ("user_id", "item_id", "order_id") if role in roles}
    rows = pl.DataFrame(columns | {"time": times})
    for owner, other in (("user_id", "order_id" if "order_id" in roles else "item_id"), ("item_id", "user_id")):
        owners = rows[owner].n_unique()
        if rows.n_unique([owner, "time"]) == owners and rows.n_unique([owner, other]) >= owners + 2:
            return True
    return False


def _is_side_time(header: str) -> bool:
    return bool(_SIDE_TIMES.search(words_of(header)))


def _are_days(times: pl.Series) -> bool:
    """Midnight may be that of another zone, in summer and in winter."""
    hours = times.drop_nulls() % _DAY
    return bool((hours == 0).all() or (len(hours) > 20 and hours.n_unique() <= 2 and (hours % _HOUR == 0).all()))


def _agree(days: Sequence[pl.Series], times: Sequence[pl.Series]) -> bool:
    """Whether the times fall on those days, in any zone."""
    near = (((time - day - _DAY // 2).abs() <= 26 * _HOUR).drop_nulls() for day in days for time in times)
    return any(len(rows) and rows.sum() >= 0.95 * len(rows) for rows in near)


def _are_clocks(sample: Table, header: str, days: str) -> bool:
    """Those of the same thing as `days`. A `prep_time` is written alike, but is a length."""
    of, count = _CLOCK_WORDS.subn("", plain(header))
    if sample.frame[header].dtype.is_nested() or not count or not (of in plain(days) or _MOMENTS.fullmatch(of)):
        return False
    text = present_text(sample, header)
    return text.count() > 0 and text.str.contains(CLOCK).all()


def _are_lengths(sample: Table, header: str) -> bool:
    """A column `time` may hold the seconds that an event lasted."""
    if plain(header) != "time" or sample.frame[header].dtype.is_nested():
        return False
    return present_text(sample, header).str.contains(rf"^\d{{1,7}}(\.\d+)?$|{CLOCK}").all()
