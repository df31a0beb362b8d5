"""Queries for users' latest events. They read as many rows as they give, however many a user has."""

from sqlalchemy import ARRAY, Text, bindparam, func, select, true

from sparrec.store.records import Event
from sparrec.store.schema import events

COLUMNS = [events.c["id" if name == "cursor" else name] for name in Event._fields]
TIES = 1000  # rows past the limit that are read, to find the latest of those that share a time

# SQLite's index ends with the row's number, so it has the whole order. The users are a JSON array.
_named, _own = func.json_each(bindparam("users")).table_valued("value"), events.alias()
_numbers = (
    select(_own.c.id)
    .where(_own.c.user_id == _named.c.value)
    .correlate(_named)
    .order_by(_own.c.timestamp.desc(), _own.c.id.desc())
    .limit(bindparam("limit"))
)
IN_SQLITE = (
    select(*COLUMNS)
    .select_from(_named.join(events, events.c.id.in_(_numbers)))
    .order_by(events.c.timestamp.desc(), events.c.id.desc())
)

# PostgreSQL's ends with the time, and to ask it for the whole order would sort all events that share one.
_asked = func.unnest(bindparam("users", type_=ARRAY(Text))).table_valued("user_id").render_derived("asked")
_late = (
    select(*COLUMNS)
    .where(events.c.user_id == _asked.c.user_id)
    .correlate(_asked)
    .order_by(events.c.timestamp.desc())
    .limit(bindparam("limit") + TIES)
    .subquery()
)
_latest = select(_late).order_by(_late.c.timestamp.desc(), _late.c.id.desc()).limit(bindparam("limit")).lateral()
IN_POSTGRES = (
    select(_latest).select_from(_asked.join(_latest, true())).order_by(_latest.c.timestamp.desc(), _latest.c.id.desc())
)
