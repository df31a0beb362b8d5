"""Item embeddings from pictures and from text, by pretrained networks."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from sparrec.arguments import checked
from sparrec.data import Catalog, EventLog, Labels, Numbers, Origin, Texts, Vectors
from sparrec.data.catalog import take
from sparrec.errors import InputError, notify, unknown
from sparrec.features.cache import VectorCache
from sparrec.features.columns import check_free, with_column
from sparrec.features.encoders import Encoder, PictureEncoder, TextEncoder
from sparrec.features.pictures import Pictures, Place, UnusableError, wanted_name
from sparrec.progress import showing
from sparrec.spelling import option

MAX_CHARACTERS = 10_000  # far more than an encoder reads


@dataclass(frozen=True)
class _Encoded:
    vectors: dict[int, np.ndarray]  # by the item's row
    notes: list[str]  # on what could not be used

    def column(self, count: int, origin: Origin, width: int | None = None) -> Vectors:
        values = np.full((count, width or len(next(iter(self.vectors.values())))), np.nan, dtype=np.float32)
        for row, vector in self.vectors.items():
            values[row] = vector
        return Vectors(values, origin)


@checked
def with_images(
    log: EventLog,
    images: Place,
    *,
    model: Place | None = None,
    name: str = "picture",
    device: str = "cpu",
    cache: Place | None = None,
    progress: bool = False,
) -> EventLog:
    """The log with one more item column, `name`: an embedding for each item's picture in the folder or zip `images`.

    The items' `image` column names the files. Without that column, a file is named by its item's id.
    `model` is a name on the Hugging Face hub or a folder. `cache` is a folder, by default ~/.cache/sparrec.
    """
    check_free(log, name)
    catalog = log.catalog
    column = "image" if isinstance(catalog.attributes.get("image"), Texts) else "item_id"
    with Pictures(images) as pictures:
        encoder = PictureEncoder(model, device)
        encoded = _encode_pictures(catalog, pictures, encoder, cache, progress)
    if not encoded.vectors:
        remedy = "Name each item's file in an `image` column of the items, or, without one, each file by its item's id."
        raise InputError(" ".join([f"{images} has no usable picture of any item.", *encoded.notes, remedy]))
    return _with_encoded(log, name, encoded, encoder, column)


@checked
def with_text(
    log: EventLog,
    column: str,
    *,
    model: Place | None = None,
    name: str | None = None,
    device: str = "cpu",
    cache: Place | None = None,
    progress: bool = False,
) -> EventLog:
    """The log with one more item column, by default `{column}_meaning`: embeddings of the texts in `column`."""
    name = name or f"{column}_meaning"
    check_free(log, name)
    worded = [header for header, values in log.catalog.attributes.items() if isinstance(values, Texts | Labels)]
    if column not in worded:
        raise unknown("text column of the items", column, worded)
    encoder = TextEncoder(model, device)
    encoded = _encode_texts(log.catalog, column, encoder, cache, progress)
    if not encoded.vectors:
        raise InputError(f"The items' column {column!r} is empty. Name one that holds text.")
    return _with_encoded(log, name, encoded, encoder, column)


def encoded_like(
    new: Catalog,
    trained: Catalog,
    images: Place | None = None,
    *,
    device: str = "cpu",
    cache: Place | None = None,
    progress: bool = False,
) -> Catalog:
    """`new` with each column that a network made for `trained`, from the same network and source column.

    An item without its picture or text gets a row of NaN, and a `Notice` says so.
    """
    made = {n: (c, c.origin) for n, c in trained.attributes.items() if isinstance(c, Vectors) and c.origin}
    if images is not None and not any(origin.medium == "picture" for _, origin in made.values()):
        raise InputError(
            f"The model was trained without pictures. Leave out {option('images')}, or train it with them."
        )
    columns = {}
    for name, (known, origin) in made.items():
        if isinstance(new.attributes.get(name), Vectors):
            continue
        if origin.medium == "picture" and images is not None:
            with Pictures(images) as pictures:
                encoder = PictureEncoder(origin.encoder, device, origin.revision)
                encoded = _encode_pictures(new, pictures, encoder, cache, progress)
        elif origin.medium == "picture":
            encoded = _Encoded(
                {}, [f"The model knows pictures, but the new items have none. Give them with {option('images')}."]
            )
        elif isinstance(new.attributes.get(origin.column), Texts | Labels | Numbers):
            reader = TextEncoder(origin.encoder, device, origin.revision)
            encoded = _encode_texts(new, origin.column, reader, cache, progress)
        else:
            encoded = _Encoded({}, [f"The model reads the column {origin.column!r}, which the new items lack."])
        for note in encoded.notes:
            notify(note)
        columns[name] = encoded.column(len(new), origin, known.values.shape[1])
    return replace(new, attributes=new.attributes | columns)


def encoded_for_new(later: Catalog, trained: Catalog, images: Place | None, progress: bool = False) -> Catalog:
    """`later` with the columns of `encoded_like`, for just the items that `trained` has no embedding of."""
    made = {name: own for name, own in trained.attributes.items() if isinstance(own, Vectors) and own.origin}
    rows, lacking = trained.ids.find(later.ids.keys), np.zeros(len(later), dtype=bool)
    for name in made.keys() - later.attributes.keys():
        lacking |= (rows < 0) | np.isnan(made[name].values[rows, 0])
    if not (lacking & later.listed).any() and images is None:
        return later
    encoded = encoded_like(later[np.flatnonzero(lacking)], trained, images, progress=progress).attributes
    places = np.where(lacking, lacking.cumsum() - 1, -1)
    return replace(later, attributes={name: take(encoded[name], places) for name in made} | later.attributes)


def _with_encoded(log: EventLog, name: str, encoded: _Encoded, encoder: Encoder, column: str) -> EventLog:
    count = len(log.catalog)
    what = "picture" if encoder.medium == "picture" else column
    summary = f"{encoder.name} encoded the {what} of {len(encoded.vectors):,} of {count:,} items."
    origin = Origin(encoder.medium, encoder.name, encoder.revision, column)
    return with_column(log, name, encoded.column(count, origin), [summary, *encoded.notes])


def _encode_pictures(
    catalog: Catalog, pictures: Pictures, encoder: Encoder, cache: Place | None, progress: bool
) -> _Encoded:
    names = {row: name for row in range(len(catalog)) if (name := wanted_name(catalog, row))}
    vectors, failures = _encode(list(names), lambda row: pictures.data(catalog, row), encoder, cache, progress)
    notes = [
        f"Items that go without a picture, as the file is {reason}: {len(rows):,}, such as {names[rows[0]]!r}."
        for reason, rows in failures.items()
    ]
    return _Encoded(vectors, notes)


def _encode_texts(catalog: Catalog, column: str, encoder: Encoder, cache: Place | None, progress: bool) -> _Encoded:
    texts = [(text or "").strip()[:MAX_CHARACTERS].encode() for text in _texts(catalog, column)]
    rows = sorted((row for row, text in enumerate(texts) if text), key=lambda row: len(texts[row]))  # less padding
    return _Encoded(_encode(rows, texts.__getitem__, encoder, cache, progress)[0], [])


def _texts(catalog: Catalog, column: str) -> list[str | None]:
    """Among a few items, a column of text may have been read as labels, or even as numbers."""
    match catalog.attributes[column]:
        case Labels(names, offsets, codes):
            return ["|".join(names[code] for code in codes[start:end]) for start, end in pairwise(offsets)]
        case Texts(texts):
            return texts
        case numbers:
            return [f"{number:.15g}" if np.isfinite(number) else None for number in numbers.values]


def _encode(
    rows: list[int], read: Callable[[int], bytes], encoder: Encoder, folder: Place | None, progress: bool
) -> tuple[dict[int, np.ndarray], dict[str, list[int]]]:
    """Each row's embedding, and by reason the rows that got none. Equal content is encoded once."""
    keys: dict[int, bytes] = {}
    done: dict[bytes, np.ndarray] = {}
    waiting: dict[bytes, Any] = {}
    failures = defaultdict[str, list[int]](list)
    with (
        closing(VectorCache(f"{encoder.medium} {encoder.revision}", folder)) as cache,
        showing(f"Encoding {encoder.medium}s", progress) as advance,
    ):
        for count, row in enumerate(rows, 1):
            try:
                key = cache.key(content := read(row))
                if key not in done and key not in waiting:
                    if (vector := cache.get(key)) is None:
                        waiting[key] = encoder.prepare(content)
                    else:
                        done[key] = vector
                keys[row] = key
            except UnusableError as reason:
                failures[str(reason)].append(row)
            if waiting and (len(waiting) == encoder.batch or count == len(rows)):
                vectors = encoder(list(waiting.values()))
                cache.put(waiting, vectors)
                done.update(zip(waiting, vectors, strict=True))
                waiting.clear()
            advance(count / len(rows), f"{count:,} of {len(rows):,}")
    return {row: done[key] for row, key in keys.items()}, failures
