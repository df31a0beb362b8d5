"""What a column of the items table holds: labels, numbers, vectors or text."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from sparrec.data import Attribute, Labels, Numbers, Texts, Vectors
from sparrec.data.catalog import take
from sparrec.data.ragged import offsets_of
from sparrec.io.cell_lists import parts_recur
from sparrec.io.columns import plain, words_of
from sparrec.io.ids import encode, fold, key_column
from sparrec.io.numbers import try_numbers
from sparrec.io.table import Table

_CATEGORY_WORDS = {
    "id", "code", "category", "categories", "brand", "genre", "genres", "tag", "tags", "class", "type", "group",
    "department", "token", "categoryid", "brandid",
}  # fmt: skip
_LIST_WORDS = {
    "tags", "genre", "genres", "categories", "labels", "keywords", "topics", "authors", "actors", "cast", "colors",
    "colours", "sizes", "collections",
}  # fmt: skip
_PROSE_HEADERS = {"description", "summary", "overview", "text", "url", "link"}
_FEW_ITEMS = 20  # among so few, every category may well differ
_NEAR_UNIQUE = 0.9
_PROSE_WORDS = 8
_FLOAT = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PLAINLY_A_LIST = r"""^\[(?:\s*(?:\d+|'[^']*'|"[^"]*")\s*,?)*\s*\]$"""
_PLAINLY_CODES = r"^(?:\{[\d,\s]*\}|\d+(?:(?:;|,\s)\s*\d+)+)$"  # as databases and spreadsheets join them
_CODES = r"^\{?[\d,;|\s]*\}?$"
_MAYBE_CODES = r"^[1-9]\d\d(?:,[1-9]\d\d)*$"  # or amounts with a thousands separator
_FLAGS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))


def attribute_name(header: str) -> str:
    return re.sub(r":(token|float)(_seq)?$", "", header)


def is_named(header: str) -> bool:
    return bool(plain(header)) and not re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", header)


def read_attribute(table: Table, header: str) -> Attribute | None:
    """None for a column that says nothing: an empty one, a row counter without a header, nested records."""
    column = table.frame[header]
    if not column.count() or not is_named(header):
        return None
    if isinstance(column.dtype, pl.List | pl.Array):
        inner = column.dtype.inner
        if inner.is_nested() or inner in (pl.Binary, pl.Object):
            return None
        lists = column.cast(pl.List(inner))
        is_vector = inner.is_float() and lists.list.len().max()
        return _vectors(table, header, lists) if is_vector else _labels(lists.cast(pl.List(pl.String)))
    if column.dtype in (pl.Struct, pl.Binary, pl.Duration):
        return None
    text = key_column(table, header).str.strip_chars()
    if not text.count():
        return None
    if header.endswith(":token_seq"):
        return _labels(_split(header, text))
    if header.endswith(":float_seq") or _looks_like_vectors(text):
        return _vectors(table, header, text.str.extract_all(_FLOAT))
    is_category = _names_a_category(header) or isinstance(column.dtype, pl.Categorical | pl.Enum)
    if not is_category and not holds_lists(text) and (numbers := _numbers(table, header, text)):
        return replace(numbers, boolean=column.dtype == pl.Boolean)
    if text.str.contains(rf"{_PLAINLY_CODES}|^\d+(?:,\d+){{2,}}$").any() and text.str.contains(_CODES).all():
        return _labels(text.str.extract_all(r"\d+"))
    return _labels_or_texts(header, text)


def read_attribute_like(table: Table, header: str, like: Attribute) -> Attribute:
    """The column as the kind that `like` is, whatever its few cells look like."""
    column, lists = table.frame[header], None
    if not column.count():
        return take(like, np.full(len(table), -1))
    table = _with_flags_like(table, header, like)
    flat_lists = isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested()
    if flat_lists and isinstance(like, Labels | Vectors):
        lists = column.cast(pl.List(pl.String))
        if isinstance(like, Labels) and column.dtype.inner.is_float():  # type: ignore[attr-defined]
            lists = lists.list.eval(pl.element().replace("NaN", None).str.strip_suffix(".0"))  # as pandas makes codes
    if lists is None and column.dtype.is_nested():
        raise table.error(header, column.is_not_null(), "is nested, unlike this column at training. Give plain values.")
    if isinstance(like, Numbers):
        return _numbers_only(table, header, *try_numbers(table, header))
    if isinstance(like, Texts):
        return Texts(table.text(header).to_list())
    if lists is None:
        text = key_column(table, header).str.strip_chars()
        lists = _split_like(header, text, like) if isinstance(like, Labels) else text.str.extract_all(_FLOAT)
    if isinstance(like, Labels):
        return _labels(lists)
    lengths, width = lists.list.len().fill_null(0), like.values.shape[1]
    if (wrong := (lengths > 0) & (lengths != width)).any():
        raise table.error(
            header, wrong, f"is no vector of {width} numbers, as at training. Correct it, or leave it empty."
        )
    return _vectors(table, header, lists) or take(like, np.full(len(table), -1))


def holds_lists(column: pl.Series) -> bool:
    """Whether any cell is plainly a list of words or codes, such as `367|368`, though the others may be numbers."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return not (column.dtype.inner.is_float() or column.dtype.inner.is_nested())
    plainly = rf"^\d+(?:\s*\|\s*\d+)+$|{_PLAINLY_A_LIST}|{_PLAINLY_CODES}"
    return column.dtype == pl.String and column.str.contains(plainly).any()


def flag_words(column: Attribute | None) -> dict[str, str]:
    """If it is a flag: its own spelling of each word for yes and no, in lower case."""
    if isinstance(column, Labels) and 0 < len(column.names) <= 2:
        own = next((pair for pair in _FLAGS if {name.lower() for name in column.names} <= set(pair)), None)
    else:
        is_flag = isinstance(column, Numbers) and np.isin(np.nan_to_num(column.values), (0, 1)).all()
        own = _FLAGS[-1] if is_flag else None
    return {word: own[on] for pair in _FLAGS for on, word in enumerate(pair)} if own else {}


def as_flags(text: pl.Series, words: dict[str, str]) -> pl.Series:
    """With those `flag_words`, and any other cell as it is."""
    if not words:
        return text
    return text.str.strip_chars().str.to_lowercase().replace_strict(words, default=None).fill_null(text)


def is_near_unique(different: int, cells: int) -> bool:
    return cells > _FEW_ITEMS and different > _NEAR_UNIQUE * cells


def _with_flags_like(table: Table, header: str, like: Attribute) -> Table:
    """Where `like` is a flag, `true`, `yes` and 1 are one value, in its own spelling."""
    if not (words := flag_words(like)) or table.frame[header].dtype.is_nested():
        return table
    return replace(table, frame=table.frame.with_columns(as_flags(key_column(table, header), words)))


def _names_a_category(header: str) -> bool:
    """Whether numbers under this header are codes, as in `brand_id`, and not amounts."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", header)
    return bool(words) and words[-1].lower() in _CATEGORY_WORDS


def _looks_like_vectors(text: pl.Series) -> bool:
    bracketed, piped = rf"\[\s*{_FLOAT}(?:[\s,]+{_FLOAT})*\s*\]", rf"{_FLOAT}(?:\|{_FLOAT})+"
    return text.str.contains(f"^(?:{bracketed}|{piped})$").all() and text.str.contains(".", literal=True).any()


def _vectors(table: Table, header: str, lists: pl.Series) -> Vectors | None:
    lengths = lists.list.len().fill_null(0).to_numpy()
    filled = lengths > 0
    if not filled.any():
        return None
    width = int(lengths[filled][0])
    if (wrong := filled & (lengths != width)).any():
        found = lengths[wrong][0]
        raise table.error(
            header, wrong, f"has {found} numbers, but the first vector has {width}. Make them one length."
        )
    values = np.full((len(lists), width), np.nan, dtype=np.float32)
    values[filled] = lists.filter(filled).explode().cast(pl.Float32).to_numpy().reshape(-1, width)
    values[~np.isfinite(values).all(axis=1)] = np.nan
    return Vectors(values)


def _labels_or_texts(header: str, text: pl.Series) -> Labels | Texts:
    labels = _labels(_split(header, text, _list_mark(header, text)))
    if not _names_a_category(header) and not _bracketed(text):
        words = np.mean([len(name.split()) for name in labels.names] or [0])
        near_unique = text.count() > _FEW_ITEMS and len(labels.names) > _NEAR_UNIQUE * len(labels.codes)
        if near_unique or words > _PROSE_WORDS or plain(header) in _PROSE_HEADERS:
            return Texts(text.to_list())
    return labels


def _bracketed(text: pl.Series) -> bool:
    """Whether each cell is a list as Python or JSON writes it."""
    return text.str.contains(r"^\[.*\]$").all()


def _list_mark(header: str, text: pl.Series) -> str:
    """What joins the labels of a cell. A comma or a semicolon may as well be part of one, as in `Acme, Inc.`."""
    if not text.str.contains("|", literal=True).any():
        for mark in ";" if re.search("(location|address|city|place)$", plain(header)) else ";,":
            if text.str.contains(mark, literal=True).any() and (_names_a_list(header) or parts_recur(text, mark)):
                return mark
    return "|"


def _names_a_list(header: str) -> bool:
    return words_of(header).rpartition(" ")[2] in _LIST_WORDS


def _parts(text: pl.Series, mark: str) -> pl.Series:
    if mark == "|":
        return text.str.split(mark)
    # WooCommerce writes a comma within a label as `\,`.
    parts = text.str.extract_all(rf"(?:\\{mark}|[^{mark}])+")
    return parts.list.eval(pl.element().str.replace_all(f"\\{mark}", mark, literal=True))


def _split(header: str, text: pl.Series, mark: str = "|") -> pl.Series:
    if header.endswith(":token_seq"):
        return text.str.split(" ")
    is_list = text.is_not_null() if _bracketed(text) else text.str.contains(_PLAINLY_A_LIST).fill_null(False)
    if not is_list.any():
        return _parts(text, mark)
    parts = text.str.extract_all(r""""[^"]*"|'[^']*'|[^\[\],\s][^\[\],]*""")
    return parts.list.eval(pl.element().str.strip_chars("\"'")).zip_with(is_list, _parts(text, mark))


def _split_like(header: str, text: pl.Series, like: Labels) -> pl.Series:
    """Where items have lists of codes, `367,401` is two of them and no number."""
    if not all(name.isdecimal() for name in like.names):
        return _split_words_like(header, text, like)
    are_codes = text.str.contains(_CODES if np.diff(like.offsets).max(initial=0) > 1 else _PLAINLY_CODES)
    return text.str.extract_all(r"\d+").zip_with(are_codes.fill_null(False), _split(header, text))


def _split_words_like(header: str, text: pl.Series, like: Labels) -> pl.Series:
    """A comma joins labels only where the known ones show that it did."""
    lists, known = _split(header, text), fold(pl.Series(like.names, dtype=pl.String))
    has_several = np.diff(like.offsets).max(initial=0) > 1
    for mark in ";,":
        joined = (text.str.contains(mark, literal=True) & ~text.str.contains("|", literal=True)).fill_null(False)
        with_mark = known.str.contains(mark, literal=True)
        if joined.any() and (has_several or not with_mark.any()):
            parts = _split(header, text, mark)
            is_known = parts.list.eval(fold(pl.element()).is_in(known.implode()))
            is_list = is_known.list.any() if has_several and not with_mark.any() else is_known.list.all()
            is_list |= _names_a_list(header) and not with_mark.any()
            lists = parts.zip_with(joined & is_list & ~fold(text).is_in(known.implode()), lists)
    return lists


def _labels(lists: pl.Series) -> Labels:
    """`Acme` and `ACME` are one label, under its first spelling."""
    name = pl.col("name").str.strip_chars()
    pairs = lists.to_frame("name").with_row_index("item").explode("name").with_columns(name).filter(name != "")
    pairs = pairs.with_columns(word=fold(pairs["name"])).unique(["item", "word"], keep="first", maintain_order=True)
    names = pairs["name"].filter(pairs["word"].is_first_distinct()).to_list()
    counts = np.bincount(pairs["item"].to_numpy(), minlength=len(lists))
    return Labels(names, offsets_of(counts), encode(pairs["word"]).codes)


def _numbers(table: Table, header: str, text: pl.Series) -> Numbers | None:
    """A few cells that hold something else do not turn a column of numbers into labels."""
    numbers, wrong = try_numbers(table, header)
    bad, count = int(wrong.sum()), int(np.isfinite(numbers).sum())
    if (bad > max(1, count // 20)) or count <= 2 * bad or text.str.contains(r"^0\d+$").any():  # 007 is a code
        return None
    if (joined := text.str.contains(",", literal=True)).any() and text.str.contains(_MAYBE_CODES).all():
        problem = "is read as one number. If it is a list of codes, join them with | instead."
        table.notes.append(str(table.error(header, joined, problem)))
    return _numbers_only(table, header, numbers, wrong)


def _numbers_only(table: Table, header: str, numbers: np.ndarray, wrong: np.ndarray) -> Numbers:
    if bad := int(wrong.sum()):
        table.notes.append(str(table.error(header, wrong, f"is not a number. Such cells ({bad:,}) count as empty.")))
    return Numbers(np.where(wrong, np.nan, numbers))
