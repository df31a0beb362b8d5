"""Whether cells hold several values, such as `Action, Comedy`, and not one with a comma, such as `Acme, Inc.`."""

import polars as pl

_GROUPED_DIGITS = r"^\d{1,3}([, ]\d{3})+$"
_MEASURE = r"^\d+,\d+ ?\pL+$"  # such as 0,5 l
_RECURRING = 0.3


def parts_recur(text: pl.Series, separator: str) -> bool:
    """In lists, what follows the separator in one cell leads another. A firm's `Inc.` or a town's state never does."""
    cells = text.drop_nulls().unique()
    joined = cells.filter(cells.str.contains(separator, literal=True))
    are_grouped = joined.str.contains(_GROUPED_DIGITS).all() and joined.str.contains(r"^\d\d?\D").any()
    if are_grouped or joined.str.contains(_MEASURE).all():
        return False
    leading = cells.str.split(separator).list.first().str.strip_chars()
    following = joined.str.split(separator).list.slice(1).explode().str.strip_chars()
    return following.is_in(leading.implode()).sum() >= _RECURRING * len(following)


def several_ids(keys: pl.Series) -> pl.Series:
    """Marks the cells that plainly hold several ids. Few among many are ids with a space or a comma in them."""
    bare = keys.str.replace_all(r"""^[\[{]|[\]}]$|["']""", "")
    for separator in ",;| ":
        joined = bare.str.contains(separator, literal=True).fill_null(False)
        if 10 * joined.sum() <= bare.count():
            continue
        parts = bare.filter(joined).str.split(separator).explode().str.strip_chars()
        shapes = parts.str.replace_all(r"\d+", "0")
        are_alike = shapes.n_unique() == 1 and shapes.str.contains("0").all()
        are_codes = are_alike and shapes.str.contains(r"\pL").all()
        lengths = bare.drop_nulls().str.count_matches(separator, literal=True).n_unique()  # one, in ids such as `12|3`
        are_runs = are_alike and lengths > 2 and not bare.filter(joined).str.contains(_GROUPED_DIGITS).all()
        if (
            are_codes
            or (are_runs and separator != " ")
            or (lengths > 1 and (are_alike or separator != " ") and parts_recur(bare, separator))
        ):
            return joined
    return pl.repeat(False, len(keys), eager=True)
