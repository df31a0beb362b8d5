"""Finds items by the words of their titles and ids.

Polars does all the work on text, as it lets go of the interpreter's lock, which the lists need.
"""

from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from sparrec.data import Catalog

_PLAIN_LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "ς": "σ"}
_WORD, _NO_WORD = r"[\p{L}\p{N}]+", r"[^\p{L}\p{N}]+"
_RANKED_WORDS = 8  # of a query. Further ones must match too, but change no order.
_indexes: WeakKeyDictionary[object, pl.DataFrame] = WeakKeyDictionary()


def search(catalog: Catalog, popular: np.ndarray, query: str, limit: int) -> list[int]:
    """Of the rows in `popular`, those that hold every word of the query: the best match first, and else in that order.

    Case, accents, punctuation and the order of the words do not count.
    """
    if not (query := query.strip()):
        return popular[:limit].tolist()
    words = pl.select(_plain(pl.lit(query)).str.extract_all(_WORD)).item().to_list()
    places = np.full(len(catalog), -1)
    places[popular] = np.arange(len(popular))
    exact = [row for row in catalog.ids.find([query]).tolist() if row >= 0 and places[row] >= 0]
    found = _matches(_index(catalog).with_columns(place=places), words, limit) if words else []
    return list(dict.fromkeys([*exact, *found]))[:limit]


def _matches(index: pl.DataFrame, words: list[str], limit: int) -> list[int]:
    text, distinct = pl.col("text"), sorted(dict.fromkeys(words), key=len, reverse=True)
    for word in distinct:  # the longest leaves the fewest to look at
        index = index.filter(text.str.contains(word, literal=True))
    ranked = distinct[:_RANKED_WORDS]
    begun = pl.sum_horizontal(text.str.contains(f" {word}", literal=True) for word in ranked)
    whole = pl.sum_horizontal(text.str.contains(f" {word} ", literal=True) for word in ranked)
    is_all_of_it = (whole == len(ranked)) & (pl.col("length") <= len(words))
    fit = (begun + whole) * 2 + is_all_of_it
    order = index.filter(pl.col("place") >= 0).select("row", key=pl.col("place") - fit.cast(pl.Int64) * 2**32)
    return order.bottom_k(limit, by="key").sort("key")["row"].to_list()


def _index(catalog: Catalog) -> pl.DataFrame:
    """Each item's words between spaces, and its title's `length` in words. It is kept until titles or items change."""
    source = catalog.current["title"] if catalog.titles else catalog.ids
    if source not in _indexes:
        items = pl.DataFrame({"id": catalog.ids.keys}).with_columns(
            title=pl.Series(catalog.titles, dtype=pl.String) if catalog.titles else pl.lit("")
        )
        title, text = pl.col("title").fill_null(""), pl.col("text")
        items = items.select(
            text=_plain(pl.concat_str(pl.lit(" "), title, pl.lit(" "), "id", pl.lit(" "))),
            length=title.str.replace_all(r"\(.*?\)", "").str.count_matches(_WORD),  # without a film's year
        )
        # Spider-Man is "spider man", and also "spiderman".
        joined = text.str.extract_all(rf"{_WORD}(?:[^\p{{L}}\p{{N}}\s]{_WORD})+").list.join(" ")
        words = text.str.replace_all(_NO_WORD, " ") + joined.str.replace_all(r"[^\p{L}\p{N} ]", "") + " "
        _indexes[source] = items.with_columns(text=words).with_row_index("row")
    return _indexes[source]


def _plain(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"\p{M}", "").str.replace_many(_PLAIN_LETTERS)
