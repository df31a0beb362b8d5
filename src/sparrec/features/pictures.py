"""The items' pictures in a folder or a zip. A zip is read in place, and never unpacked."""

import io
import os
import unicodedata
import warnings
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Self

import numpy as np

from sparrec.data import Catalog, Texts
from sparrec.errors import InputError
from sparrec.features.extras import require

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES, MAX_PIXELS = 50_000_000, 64_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".tif", *(f".{name.lower()}" for name in FORMATS)}

Place = str | os.PathLike[str]


class UnusableError(Exception):
    """Why one picture cannot be used, in words that follow "the file is"."""


class Pictures:
    """Finds, reads and shrinks the files of one folder or zip. Only a file that is listed there is ever opened."""

    def __init__(self, place: Place) -> None:
        self.path = Path(place)
        self._zip = None if self.path.is_dir() else _open_zip(self.path)
        if self._zip:
            names = [member.filename for member in self._zip.infolist() if not member.is_dir()]
        else:
            names = [file.relative_to(self.path).as_posix() for file in self.path.rglob("*") if file.is_file()]
        self._by_name, self._by_stem = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for name in sorted(names):
            path = PurePosixPath(_folded(name))
            if not path.name.startswith("._"):  # what macOS adds beside each file
                self._by_name[path.name].append(name)
                if path.suffix in _SUFFIXES:
                    self._by_stem[path.stem].append(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._zip:
            self._zip.close()

    def data(self, catalog: Catalog, row: int) -> bytes:
        """The file of the item in this row of the catalogue, as it is. Raises `UnusableError`."""
        name = self._find(catalog, row)
        try:
            with self._zip.open(name) if self._zip else (self.path / name).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except RuntimeError as error:
            raise UnusableError("locked by a password, or packed in an unusual way") from error
        except Exception as error:  # each of a zip's codecs has errors of its own
            raise UnusableError("damaged or unreadable") from error
        if len(data) > MAX_BYTES:
            raise UnusableError(f"larger than {MAX_BYTES // 10**6} MB")
        return data

    def thumbnail(self, catalog: Catalog, row: int, side: int = 160) -> bytes | None:
        """A fresh JPEG that fits in a square of `side` pixels, or None if the item has no usable picture."""
        require("picture", "PIL")
        try:
            picture = decoded(self.data(catalog, row), side)
        except UnusableError:
            return None
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        return jpeg.getvalue()

    def _find(self, catalog: Catalog, row: int) -> str:
        wanted = wanted_name(catalog, row) or ""
        parts = PurePosixPath(_folded(wanted)).parts
        last = parts[-1] if parts else ""
        if isinstance(catalog.attributes.get("image"), Texts):
            found = self._by_name.get(last) or self._by_stem.get(last)
        else:
            found = self._by_stem.get(_folded(wanted))
        if not found:
            raise UnusableError("missing")

        def likeness(name: str) -> tuple[int, bool, int]:
            """Of files with one name: the one whose folders agree furthest, then in letter case, then the topmost."""
            folders = PurePosixPath(_folded(name)).parts[:-1]
            agreeing = sum(ours == theirs for ours, theirs in zip(folders[::-1], parts[-2::-1], strict=False))
            return agreeing, wanted in name, -len(folders)

        scores = [likeness(name) for name in found]
        best = [name for name, score in zip(found, scores, strict=True) if score == max(scores)]
        if len({PurePosixPath(name).parent for name in best}) > 1:
            raise UnusableError("in several folders")
        return best[0]


def check_place(place: Path) -> None:
    """Refuses what is neither a folder nor a zip, before any long work is done."""
    if not place.is_dir():
        _open_zip(place).close()


def wanted_name(catalog: Catalog, row: int) -> str | None:
    """What the `image` column says. Only without that column does the item's id name its picture."""
    names = catalog.attributes.get("image")
    return names.values[row] if isinstance(names, Texts) else catalog.ids.keys[row]


def decoded(data: bytes, side: int) -> "Image":
    """Upright, in RGB, on white where it was transparent, and no larger than `side`. Raises `UnusableError`."""
    from PIL import Image, ImageOps

    too_large = UnusableError(f"larger than {MAX_PIXELS // 10**6} megapixels")
    try:
        with warnings.catch_warnings(action="ignore"):  # about sizes and odd metadata
            Image.init()
            opened = Image.open(io.BytesIO(data), formats=[name for name in FORMATS if name in Image.OPEN])
            if opened.width * opened.height > MAX_PIXELS:  # only the header has been read
                raise too_large
            opened.draft(None, (side, side))
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I;16"):  # Pillow would clip these greys to white
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            picture = picture.convert("RGBA")
    except UnusableError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        raise UnusableError("not a picture") from error
    except Exception as error:  # each decoder has errors of its own
        raise UnusableError("cut short or damaged") from error
    picture.thumbnail((side, side))
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except FileNotFoundError as error:
        raise InputError(f"There is no folder or zip of pictures at {path}. Check the name.") from error
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{path} is neither a folder nor a whole zip file ({error}). Copy it again, or unpack it into a folder."
        ) from error


def _folded(name: str) -> str:
    """Spreadsheets, Windows and macOS disagree on slashes, letter case and accents."""
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).casefold()
