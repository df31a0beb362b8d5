"""Simple drawn pictures, for tests that plant a taste which only pictures reveal."""

import io
import random
import zipfile

from PIL import Image, ImageDraw

LOOKS = ("discs", "stripes", "checks", "triangles")
_COLOURS = dict(zip(LOOKS, ("red", "blue", "black", "green"), strict=True))


def draw(look, seed=0, side=96):
    """Pictures of one look are alike, and each seed gives another."""
    rng = random.Random(seed)
    picture = Image.new("RGB", (side, side), tuple(rng.randint(225, 255) for _ in range(3)))
    pen, colour, step = ImageDraw.Draw(picture), _COLOURS[look], rng.randint(side // 5, side // 3)
    shift, half = rng.randrange(step), step // 2
    for x in range(-shift, side, step):
        for y in range(-shift, side, step):
            if look == "discs":
                pen.circle((x, y), step / 3, colour)
            elif look == "stripes":
                pen.rectangle((x, y, x + half, y + step), colour)
            elif look == "checks":
                pen.rectangle((x, y, x + half, y + half), colour)
                pen.rectangle((x + half, y + half, x + step, y + step), colour)
            else:
                pen.regular_polygon((x, y, half), 3, fill=colour)
    return picture


def as_bytes(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def store(place, files):
    """Writes {name: bytes} into a folder, or into a zip if `place` is named like one."""
    if place.suffix == ".zip":
        with zipfile.ZipFile(place, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        for name, data in files.items():
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (place / name).write_bytes(data)
    return place


def gallery(place, looks):
    """A folder or zip with a picture of its own, named by id, for each of {item id: look}."""
    return store(place, {f"{item}.png": as_bytes(draw(look, seed)) for seed, (item, look) in enumerate(looks.items())})
