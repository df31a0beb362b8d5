"""The wanted members of a zip, tar or 7z archive, unpacked into a temporary folder."""

import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import IO

from sparrec.datasets.files import File, damaged, refusing_damage
from sparrec.errors import InputError
from sparrec.io.limits import check_unpacked
from sparrec.spelling import option

_ZIP, _SEVEN_ZIP = b"PK", b"7z\xbc\xaf\x27\x1c"
_CHUNK = 1 << 20


def unpack(archive: File, patterns: Sequence[str], scratch: Path) -> list[File] | None:
    """None for a file that is no archive. Its content, not its name, says which kind it is."""
    folder = Path(mkdtemp(dir=scratch))
    with archive.open() as stream:
        head = stream.read(tarfile.BLOCKSIZE)
    if head.startswith(_SEVEN_ZIP):
        return _unpack_seven_zip(archive, patterns, folder)
    if not head.startswith(_ZIP) and head[257:262] != b"ustar":
        return None
    members = _zip_members if head.startswith(_ZIP) else _tar_members
    found: list[File] = []
    unpacked, packed = 0, archive.path.stat().st_size
    with refusing_damage(archive):
        for name, content in members(archive):
            # Copies are numbered, so that no name in an archive decides where anything is written.
            file = File(f"{archive.place}/{name}", folder / str(len(found)))
            if file.fits(*patterns):
                with file.path.open("wb") as copy:
                    while chunk := content.read(_CHUNK):
                        check_unpacked(archive.place, unpacked := unpacked + len(chunk), packed)
                        copy.write(chunk)
                found.append(file)
    return found


def _zip_members(archive: File) -> Iterator[tuple[str, IO[bytes]]]:
    try:
        with zipfile.ZipFile(archive.path) as opened:
            for member in opened.infolist():
                if not member.is_dir():
                    with opened.open(member) as content:
                        yield member.filename, content
    except (RuntimeError, ValueError) as error:  # a password, a rare compression or a garbled name
        raise InputError(
            f"{archive.place} cannot be unpacked here ({error}). "
            f"Unpack it yourself, and give {option('source')} the folder."
        ) from None


def _tar_members(archive: File) -> Iterator[tuple[str, IO[bytes]]]:
    with archive.open() as stream, tarfile.open(fileobj=stream, mode="r:") as opened:
        for member in opened:
            if member.isfile() and (content := opened.extractfile(member)):
                yield member.name, content
        # tarfile ends quietly at a missing or broken header, and stops before gzip's checksum.
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise damaged(archive, "its end marker is missing")
        while stream.read(_CHUNK):
            pass


def _unpack_seven_zip(archive: File, patterns: Sequence[str], folder: Path) -> list[File]:
    try:
        import py7zr  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        raise InputError(
            f"{archive.place} is a 7z archive. "
            f"Unpack it and give {option('source')} the folder, or run: pip install py7zr"
        ) from None
    with refusing_damage(archive):
        try:
            with py7zr.SevenZipFile(archive.path) as opened:
                members = {name: File(f"{archive.place}/{name}", folder / name) for name in opened.getnames()}
                wanted = {name: file for name, file in members.items() if file.fits(*patterns)}
                unpacked = sum(member.uncompressed for member in opened.list())
                check_unpacked(archive.place, unpacked, archive.path.stat().st_size)
                opened.extract(folder, list(wanted))
        except (InputError, OSError, MemoryError):
            raise
        except Exception as error:  # each of its codecs has errors of its own
            raise damaged(archive, error) from None
    return list(wanted.values())
