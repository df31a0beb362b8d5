"""MovieLens, in each of its three layouts."""

import polars as pl

from sparrec.datasets.files import File, matching
from sparrec.datasets.lines import Write, encoding_of, rows
from sparrec.errors import InputError
from sparrec.io.columns import ITEM_ROLES, known_headers
from sparrec.io.dialect import Dialect
from sparrec.io.tables import read_table

_FIELDS = ("{user_id}", "{item_id}", r"(?P<rating>[0-5](?:\.[05])?)", "{timestamp}")
_SEPARATORS = {"u.data": "\t", "ratings.dat": "::", "ratings.csv": ","}


def convert(files: list[File], write: Write) -> pl.DataFrame:
    films = _films(matching(files, "u.item or movies.*")[0])  # first, as it is quick to fail
    for name, separator in _SEPARATORS.items():
        header = "userId,movieId,rating,timestamp" if separator == "," else None
        for file in matching(files, name):
            for block in rows(file, separator.join(_FIELDS), separator.join(["7", "42", "4", "900000000"]), header):
                when = (pl.col("timestamp") * 1000).cast(pl.Datetime("ms"))
                write(block.select("user_id", "item_id", when, pl.col("rating").cast(pl.Float32)))
    return films


def _films(file: File) -> pl.DataFrame:
    try:
        films = read_table(file.path, "items", known_headers(ITEM_ROLES, {}), Dialect(encoding_of(file))).frame
    except InputError as error:
        raise InputError(str(error).replace(str(file.path), file.place)) from None
    films = films.rename({"movieId": "item_id"}, strict=False)
    if not {"item_id", "title", "genres"} <= set(films.columns) or not films["item_id"].count():
        raise InputError(f"{file.place} is not MovieLens' list of films, with ids, titles and genres. Get it again.")
    # Where a series has a span of years, its first counts.
    year = pl.col("year") if "year" in films.columns else pl.col("title").str.extract(r"\(([0-9]{4})[-–0-9]*\)+$")
    return films.select(
        pl.col("item_id").cast(pl.Int64),
        "title",
        year=year.cast(pl.Int16),
        genres=pl.col("genres").replace("(no genres listed)", None).str.split("|"),
    )
