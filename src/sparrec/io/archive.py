"""One file that holds a tree of plain values and arrays: safetensors, with JSON for the rest. Nothing is pickled."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from sparrec.errors import InputError
from sparrec.io.atomic import atomic_write

FORMAT_VERSION = 2
_TREE = "tree"  # kept as an array of bytes, as safetensors limits the size of its header
_ARRAY = "\0array"  # no header or id holds a NUL, so none is mistaken for this key


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    """Against damage, not forgery. It covers types and shapes too, as one wrong bit can turn a type into another."""
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def write_archive(path: str | os.PathLike[str], kind: str, tree: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}
    names: dict[int, str] = {}

    def set_aside(array: object) -> dict[str, str]:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"An archive cannot hold a {type(array).__name__}.")
        if id(array) not in names:  # one that several parts share is stored once
            names[id(array)] = str(len(arrays))
            arrays[names[id(array)]] = np.asarray(array, order="C")
        return {_ARRAY: names[id(array)]}

    text = json.dumps(tree, default=set_aside)
    arrays[_TREE] = np.frombuffer(text.encode(), dtype=np.uint8)
    with atomic_write(path) as temporary:
        save_file(arrays, temporary, metadata={"sparrec": f"{kind} {FORMAT_VERSION}", "crc32": _checksum(arrays)})


def is_archive(path: str | os.PathLike[str]) -> bool:
    """By its first bytes, so that a damaged one still counts."""
    if not os.access(path, os.R_OK) or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(24)[8:] == b'{"__metadata__":'


def read_archive(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise InputError(f"There is no {kind} file at {path}. Check the name, or make one with `sparrec train`.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            found, _, version = metadata.get("sparrec", "").rpartition(" ")
            if found != kind:
                raise InputError(f"{path} is not a sparrec {kind}. Give a file that `sparrec train` wrote as one.")
            if int(version) > FORMAT_VERSION:
                raise InputError(
                    f"{path} is in format {version}, and this sparrec reads formats up to {FORMAT_VERSION}. "
                    "It comes from a newer release: upgrade sparrec to open it."
                )
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if "crc32" in metadata and metadata["crc32"] != _checksum(arrays):  # the first files have none
            raise ValueError("its checksum does not match")
        return json.loads(
            arrays[_TREE].tobytes(), object_hook=lambda node: arrays[node[_ARRAY]] if _ARRAY in node else node
        )
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is cut short, damaged or not a sparrec {kind} ({error}). Copy it again, or train anew."
        ) from error
