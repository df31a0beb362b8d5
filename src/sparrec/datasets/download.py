"""Fetching a file, and refusing it unless it is whole."""

import hashlib
from collections.abc import Iterator
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.request import Request, urlopen

from sparrec.datasets.files import File
from sparrec.datasets.registry import Download
from sparrec.errors import InputError
from sparrec.progress import Advance
from sparrec.spelling import option

PATIENCE = 60.0  # seconds of silence from the server
_CHUNK = 1 << 18


def fetch(download: Download, mirror: str | None, folder: Path, advance: Advance) -> File:
    """A file with no published checksum is checked by its length here, and by its archive's CRC as it is read."""
    url = download.url if mirror is None else f"{mirror.rstrip('/')}/{download.name}"
    file = File(download.name, folder / download.name)
    digest = hashlib.md5(usedforsecurity=False)
    with file.path.open("wb") as copy:
        for chunk, length in _chunks(url):
            copy.write(chunk)
            digest.update(chunk)
            advance(copy.tell() / length if length else 0.0, f"{copy.tell() / 1e6:,.0f} MB of {download.name}")
    if download.md5 not in (None, digest.hexdigest()):
        raise InputError(
            f"The download of {url} fails its checksum: its MD5 is {digest.hexdigest()}, "
            f"and the publisher's is {download.md5}. {_remedy()}"
        )
    return file


def _chunks(url: str) -> Iterator[tuple[bytes, int | None]]:
    """Each with the length of the whole, if the server tells it."""
    try:
        with urlopen(Request(url, headers={"User-Agent": "sparrec"}), timeout=PATIENCE) as response:
            length, received = response.length, 0
            while chunk := response.read(_CHUNK):
                received += len(chunk)
                yield chunk, length
    except IncompleteRead:
        raise InputError(f"The download of {url} was cut short. {_remedy()}") from None
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"Cannot download {url} ({getattr(error, 'reason', error)}). {_remedy()}") from None
    if length is not None and received < length:  # urllib takes that for the end
        raise InputError(f"The download of {url} was cut short at {received:,} of {length:,} bytes. {_remedy()}")


def _remedy() -> str:
    return f"Nothing was kept. Try again, or fetch it yourself and give it to {option('source')}."
