"""`sparrec train` with no options on a shop's raw export, and how well it keeps to a time limit.

DATA_FOLDER holds online-retail/ and ml-1m/. Finished runs are kept, so a run that was stopped goes on.
"""

import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl
from contest import arguments
from measure import machine
from tables import duration, section

import sparrec

CUT, AHEAD, K = datetime(2011, 11, 1), timedelta(days=14), 10
LIMITS = (20, 60)


def train(*options: object) -> float:
    """The seconds of the whole command."""
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "sparrec", "train", *map(str, options)], check=True, stdout=subprocess.PIPE)
    return time.monotonic() - began


def precision(lists: pl.DataFrame, orders: pl.DataFrame) -> float:
    return len(lists.join(orders, on=["user_id", "item_id"])) / (K * orders["user_id"].n_unique())


def shop(options: Any, cut: datetime = CUT) -> str:
    """The customers who order in the two weeks after the cut, and had ordered before it."""
    lines = pl.read_csv(options.data / "online-retail" / "online_retail.csv.gz", infer_schema=False)
    when = pl.col("InvoiceDate").str.to_datetime()
    export, path = (Path(options.runs) / f"retail-{cut:%m}.{ending}" for ending in ("csv", "sparrec"))
    if not path.exists():
        lines.filter(when < cut).write_csv(export)
        train(export, "--out", path)
    model = sparrec.load(path)

    bought = lines.filter(pl.col("Quantity").cast(pl.Int64) > 0, pl.col("CustomerID").is_not_null())
    bought = bought.select(user_id="CustomerID", item_id="StockCode", when=when)
    before, orders = (
        bought.filter(pl.col("when").is_between(*span, "left")) for span in ((datetime.min, cut), (cut, cut + AHEAD))
    )
    orders = orders.join(before, on="user_id", how="semi").unique(["user_id", "item_id"])
    baselines = {
        "most often bought": sparrec.Repeat(order="frequent"),
        "recent popularity": sparrec.Popular(recent_days=28),
    }
    models = {"auto": model} | {label: rule.fit(model.log, progress=False) for label, rule in baselines.items()}
    users, text = orders["user_id"].unique(), pl.col("user_id", "item_id").cast(pl.String)
    rows = [
        {"Model": label, "P@10": f"{precision(fitted.recommend(users, K).select(text), orders):.4f}"}
        for label, fitted in models.items()
    ]
    return section("Online Retail", rows, [f"{len(users):,} customers.", model.choice])


def limits(options: Any) -> str:
    folder, rows = options.data / "ml-1m", []
    for limit in LIMITS:
        out = options.runs / "limit.sparrec"
        seconds = train(folder / "events.parquet", "--items", folder / "items.csv", "--time-limit", limit, "--out", out)
        ratio = f"{seconds / limit:.2f}×"
        rows.append({"Time limit": f"{limit} s", "The whole command": duration(seconds), "Ratio": ratio})
    return section("Time limits, on MovieLens 1M", rows, [])


def main() -> None:
    parts = {"shop": shop, "limits": limits}
    options = arguments(__doc__, list(parts))
    options.runs.mkdir(parents=True, exist_ok=True)
    print(f"Measured on {machine()}.", flush=True)
    for name in options.only:
        print(parts[name](options), flush=True)


if __name__ == "__main__":
    main()
