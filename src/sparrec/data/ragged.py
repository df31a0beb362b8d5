"""Rows of different lengths, kept as one flat array. Row i is `flat[offsets[i]:offsets[i + 1]]`."""

from itertools import pairwise

import numpy as np

BLOCK = 2**20  # entries that are worked on at once


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position from `starts[i]` up to `ends[i]`, for each i in turn. Returns the i and the position."""
    if len(starts) == 1:
        places = np.arange(starts[0], ends[0], dtype=np.int64)
        return np.zeros(len(places), dtype=np.int64), places
    lengths = ends - starts
    rows = np.repeat(np.arange(len(starts)), lengths)
    return rows, np.arange(len(rows)) + (ends - np.cumsum(lengths))[rows]


def run_starts(values: np.ndarray) -> np.ndarray:
    """Marks each entry that differs from the one before it."""
    starts = np.ones(len(values), dtype=bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def blocks(length: int) -> list[slice]:
    """Parts of a long array, so that what is worked out along the way stays small."""
    return [slice(start, start + BLOCK) for start in range(0, max(1, length), BLOCK)]


def row_blocks(offsets: np.ndarray) -> list[tuple[int, int]]:
    """Likewise in whole rows: the first of each block, and the one after its last."""
    cuts = np.unique(np.searchsorted(offsets, np.arange(BLOCK, offsets[-1], BLOCK)))
    return list(pairwise([0, *cuts[cuts < len(offsets) - 1].tolist(), len(offsets) - 1]))


def marks_before(marks: np.ndarray) -> np.ndarray:
    """`offsets_of(marks)` in 32 bits, and without the copy of all marks that `np.cumsum` would make."""
    counts = np.zeros(len(marks) + 1, dtype=np.int32)
    for block in blocks(len(marks)):
        counts[1:][block] = counts[block.start] + np.cumsum(marks[block], dtype=np.int32)
    return counts


def looked_up(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]`, with the table's last entry for any row past its end. `take` would copy `rows` at 8 bytes each."""
    found = np.empty(rows.shape, dtype=table.dtype)
    for block in blocks(len(rows)):
        found[block] = table.take(rows[block], mode="clip")
    return found


def tally(rows: np.ndarray, size: int, marks: np.ndarray | None = None) -> np.ndarray:
    """How often each of `size` rows is named, or named and marked. `np.bincount` would copy `rows` at 8 bytes each."""
    counts = np.zeros(size, dtype=np.int64)
    for block in blocks(len(rows)):
        counts += np.bincount(rows[block] if marks is None else rows[block][marks[block]], minlength=size)
    return counts
