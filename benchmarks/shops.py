"""The two logs of orders, each with the day from which its orders are held out."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import polars as pl


class Orders(NamedTuple):
    lines: pl.DataFrame  # in order of time
    items: pl.DataFrame
    later: pl.Expr


def journey(folder: Path) -> Orders:
    lines = pl.read_parquet(folder / "transactions.parquet").filter(pl.col("quantity") > 0)
    names = {"user_id": "household_id", "item_id": "product_id", "order_id": "basket_id"}
    price = pl.col("sales_value") / pl.col("quantity")
    lines = lines.select("quantity", **names, timestamp="transaction_timestamp", price=price)
    items = pl.read_parquet(folder / "products.parquet").rename({"product_id": "item_id"})
    return Orders(_in_order(lines), items, pl.col("timestamp") >= datetime(2017, 12, 4))


def retail(folder: Path) -> Orders:
    """Titles and prices are those from before the cut."""
    lines, later = retail_lines(folder), pl.col("timestamp") >= datetime(2011, 11, 1)
    return Orders(lines.drop("title"), items_in(lines.filter(~later)), later)


def retail_lines(folder: Path) -> pl.DataFrame:
    """The purchases of known customers."""
    lines = pl.read_csv(folder / "online_retail.csv.gz", infer_schema=False)
    lines = lines.filter(pl.col("Quantity").cast(int) > 0, pl.col("CustomerID").is_not_null()).select(
        user_id=pl.col("CustomerID").cast(int),
        item_id=pl.col("StockCode").rank("dense").cast(int),
        order_id="InvoiceNo",
        timestamp=pl.col("InvoiceDate").str.to_datetime(time_zone="UTC").dt.replace_time_zone(None),
        quantity=pl.col("Quantity").cast(int),
        price=pl.col("UnitPrice").cast(float),
        title=pl.col("Description").str.strip_chars(),
    )
    return _in_order(lines)


def items_in(lines: pl.DataFrame) -> pl.DataFrame:
    return lines.group_by("item_id").agg(pl.col("title").last(), pl.col("price").median()).sort("item_id")


def _in_order(lines: pl.DataFrame) -> pl.DataFrame:
    return lines.sort("timestamp", "order_id", maintain_order=True)


SHOPS = {"online-retail": retail, "complete-journey": journey}
