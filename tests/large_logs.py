"""Small limits make a small log take every step of a large one."""

from contextlib import contextmanager
from dataclasses import fields

import numpy as np
import pytest

from sparrec.data import memmap, ragged
from sparrec.io import chunks, out_of_core


@contextmanager
def as_large(chunk_rows=130):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(out_of_core, "LARGE_FROM", 0)
        patch.setattr(chunks, "CHUNK_ROWS", chunk_rows)
        patch.setattr(ragged, "BLOCK", 70)
        patch.setattr(memmap, "MAPPED_FROM", 50)
        yield


def assert_same(log, expected):
    for field in fields(log):
        own, other = getattr(log, field.name), getattr(expected, field.name)
        if isinstance(other, np.ndarray):
            np.testing.assert_array_equal(own, other, strict=True, err_msg=field.name)
        elif field.name not in ("users", "catalog"):
            assert own == other, field.name
    assert (log.users.keys, log.users.dtype) == (expected.users.keys, expected.users.dtype)
    assert (log.catalog.ids.keys, log.catalog.ids.dtype) == (expected.catalog.ids.keys, expected.catalog.ids.dtype)
    assert log.catalog.titles == expected.catalog.titles
