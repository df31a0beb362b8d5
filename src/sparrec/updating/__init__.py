"""Incremental updates: a fitted scorer learns later events, at a cost that follows them and not its history."""
