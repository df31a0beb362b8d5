"""The event store: what visitors did and were shown, in SQLite or PostgreSQL."""

from sparrec.data.reading import fingerprint
from sparrec.store.connection import StoreUnavailable
from sparrec.store.records import LONGEST_TEXT, ABTest, Erasure, Event, Item, ServedList, Shares, now, storable
from sparrec.store.store import Store

__all__ = [
    "LONGEST_TEXT",
    "ABTest",
    "Erasure",
    "Event",
    "Item",
    "ServedList",
    "Shares",
    "Store",
    "StoreUnavailable",
    "fingerprint",
    "now",
    "storable",
]
