"""Against CSV injection: text is kept from running as a spreadsheet formula, in a way that reading undoes."""

import polars as pl

# Leading apostrophes are part of the pattern, so that text which looks escaped already gets one more.
_FORMULA = r"['\s]*[=+\-@]"
_NUMBER = r"^[+-]\d+(\.\d+)?$"


def escape(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(_NUMBER)).then(text).otherwise(text.str.replace(f"^({_FORMULA})", "'$1"))


def unescape(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(f"^'{_FORMULA}")).then(text.str.slice(1)).otherwise(text)
