"""A PostgreSQL connection that gives up by itself. The server's own timeouts are no help while it is frozen."""

import time
from typing import Any

import psycopg


class TimeoutConnection(psycopg.Connection[Any]):
    patience: float | None = None  # seconds, for each answer

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        began = time.monotonic()
        options.setdefault("timeout", self.patience)
        try:
            return super().wait(gen, *arguments, **options)
        except Exception:
            if self.patience is None or time.monotonic() - began < self.patience:
                raise
        self.close()  # it is in the middle of a statement, so nothing else can be sent
        raise psycopg.OperationalError(f"It did not answer within {self.patience:g} seconds.")
