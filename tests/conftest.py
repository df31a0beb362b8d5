"""Fixtures for all tests."""

from databases import postgres, store_url  # noqa: F401
