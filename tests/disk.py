"""A full disk, within this process."""

from contextlib import contextmanager

import pytest


@contextmanager
def files_of_at_most(size):
    """A longer write fails, as it would on a full disk."""
    resource = pytest.importorskip("resource")
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)
