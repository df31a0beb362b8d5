import io
import struct
import sys
import zlib

import numpy as np
import polars as pl
import pytest
from pictures import as_bytes, draw, store
from PIL import Image

import sparrec
from sparrec.features import pictures as module
from sparrec.features.pictures import Pictures, UnusableError, decoded
from sparrec.io.items import read_items

DISCS = as_bytes(draw("discs"))


def found(place, **columns):
    """Each item's file, or why it has none."""
    catalog, answers = read_items(pl.DataFrame(columns)), []
    with Pictures(place) as pictures:
        for row in range(len(catalog)):
            try:
                answers.append(pictures.data(catalog, row))
            except UnusableError as reason:
                answers.append(str(reason))
    return answers


@pytest.mark.parametrize("place", ["folder", "posters.zip"])
def test_the_image_column_names_the_file_and_only_without_it_the_id(place, tmp_path):
    files = {"top/1.jpg": b"one", "top/2.PNG": b"two", "top/3.txt": b"notes", "__MACOSX/top/._1.jpg": b"junk"}
    place = store(tmp_path / place, files)
    before = set(tmp_path.rglob("*"))
    assert found(place, item_id=[1, 2, 3]) == [b"one", b"two", "missing"]
    assert found(place, item_id=[1, 2, 3], image=["2.png", None, "1"]) == [b"two", "missing", b"one"]
    assert set(tmp_path.rglob("*")) == before


def test_folders_tell_like_names_apart_and_nothing_outside_is_read(tmp_path):
    store(tmp_path, {"in/a/front.jpg": b"a", "in/b/front.jpg": b"b", "in/cafe\u0301.jpg": b"c", "out.jpg": b"out"})
    names = ["a/front.jpg", r"C:\shop\b\front.jpg", "front.jpg", "Café.JPG", "../out.jpg"]
    assert found(tmp_path / "in", item_id=range(5), image=names) == [b"a", b"b", "in several folders", b"c", "missing"]


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    picture = Image.new("RGB", (40, 20), "blue")
    picture.paste("red", (0, 0, 20, 20))
    return as_bytes(picture, "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("data", "corner"),
    [
        (as_bytes(Image.new("L", (20, 40), 90)), (90, 90, 90)),
        (as_bytes(Image.new("I;16", (20, 40), 90 * 256)), (90, 90, 90)),
        (as_bytes(Image.new("CMYK", (20, 40), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        (as_bytes(Image.new("RGBA", (20, 40), (0, 0, 0, 0))), (255, 255, 255)),
        (as_bytes(Image.new("P", (20, 40)), "GIF", transparency=0), (255, 255, 255)),
        (turned(), (255, 0, 0)),
    ],
    ids=["grey", "deep grey", "cmyk", "transparent", "palette", "rotated"],
)
def test_a_photograph_reads_as_it_looks(data, corner):
    picture = decoded(data, 100)
    assert (picture.mode, picture.size) == ("RGB", (20, 40))
    np.testing.assert_allclose(picture.getpixel((18, 1)), corner, atol=4)


@pytest.mark.parametrize("side", [9_000, 50_000])
def test_a_huge_picture_is_refused_by_its_header(side):
    header = b"IHDR" + struct.pack(">II", side, side) + DISCS[24:29]
    with pytest.raises(UnusableError, match="larger than 64 megapixels"):  # decoding would have found it cut short
        decoded(DISCS[:12] + header + struct.pack(">I", zlib.crc32(header)) + DISCS[33:], 100)


def test_a_huge_or_damaged_member_of_a_zip_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_BYTES", 10**6)
    place = store(tmp_path / "a.zip", {"1.png": DISCS, "2.png": bytes(10**6 + 1)})
    data = place.read_bytes()
    place.write_bytes(data[:60] + bytes(20) + data[80:])
    assert found(place, item_id=[1, 2]) == ["damaged or unreadable", "larger than 1 MB"]
    place.write_bytes(data[:-30])
    with pytest.raises(sparrec.InputError, match="nor a whole zip"):
        Pictures(place)
    with pytest.raises(sparrec.InputError, match="no folder or zip"):
        Pictures(tmp_path / "nowhere")


def test_a_thumbnail_is_a_small_jpeg_or_nothing(tmp_path, monkeypatch):
    catalog = read_items(pl.DataFrame({"item_id": [1, 2, 3]}))
    with Pictures(store(tmp_path / "a.zip", {"1.png": DISCS, "2.png": b"<html>"})) as pictures:
        first, *others = (pictures.thumbnail(catalog, row, side=32) for row in range(3))
        thumbnail = Image.open(io.BytesIO(first))
        assert (thumbnail.format, thumbnail.size, others) == ("JPEG", (32, 32), [None, None])
        monkeypatch.setitem(sys.modules, "PIL", None)
        with pytest.raises(sparrec.InputError, match=r"pip install 'sparrec\[images\]'"):
            pictures.thumbnail(catalog, 0)
