"""Substitutes, and audiences for known items and categories, judged on two shops' held-out orders.

DATA_FOLDER holds complete-journey/ and online-retail/. Finished runs are kept, so a run that was stopped goes on.
"""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from contest import arguments, difference, one_thread
from measure import machine
from shops import SHOPS
from tables import duration, section

import sparrec
from sparrec.evaluation.bootstrap import paired_difference, resampled_means
from sparrec.inference.audience import top_users

BEST_SELLERS, K, CATEGORIES = 300, 5, 50
REGULAR = 3  # orders with an item, from which someone is its regular buyer
PEOPLE = 50
BY_CATEGORY, SORT = "Best sellers of the category", "Sorted by past orders"
ALS, UNTIMED = "The scores of als", "audience, without times"
AUDIENCES = {  # the items or categories, the people in each list, and `seen`
    f"{BEST_SELLERS} best sellers": (slice(BEST_SELLERS), PEOPLE, "keep"),
    "100 best sellers, 200 people": (slice(100), 200, "keep"),
    f"The next {BEST_SELLERS} items": (slice(BEST_SELLERS, 2 * BEST_SELLERS), PEOPLE, "keep"),
    f"{BEST_SELLERS} best sellers, first-time buyers": (slice(BEST_SELLERS), PEOPLE, "hide"),
    f"{CATEGORIES} categories": (None, PEOPLE, "keep"),
    f"{CATEGORIES} categories, first-time buyers": (None, PEOPLE, "hide"),
}


@dataclass(frozen=True, eq=False)
class Shop:
    name: str
    past: pl.DataFrame
    later: pl.DataFrame
    items: pl.DataFrame
    groups: pl.DataFrame  # item_id, group, and the `value` that selects the item in `column`
    column: str
    runs: Path

    @cached_property
    def orders(self) -> pl.DataFrame:
        return self.past.select("user_id", "item_id", "order_id").unique()

    @cached_property
    def sales(self) -> pl.DataFrame:
        return self.orders.group_by("item_id").len().sort("len", "item_id", descending=[True, False])

    def kept(self, label: str, make: Callable[[], Any]) -> Any:
        if not (path := self.runs / "related" / f"{self.name}-{label.replace(' ', '-')}.json").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(make()))
        return json.loads(path.read_text())


def shop_of(data: Path, name: str, runs: Path) -> Shop:
    """Where there are no categories, the words of the titles stand in for them."""
    lines, items, later = SHOPS[name](data / name)
    column = "title" if "title" in items.columns else "product_category"
    groups = items.select("item_id", group=column, value=column)
    if column == "title":
        groups = groups.with_columns(pl.col("group").str.extract_all("[A-Z]{3,}")).explode("group")
    held = lines.filter(later).select("user_id", "item_id", "order_id").unique()
    return Shop(name, lines.filter(~later), held, items, groups.drop_nulls().unique(), column, runs)


@cache
def fitted(shop: Shop, name: str = "Popular", with_items: bool = True, with_times: bool = True) -> Any:
    log = sparrec.read(shop.past if with_times else shop.past.drop("timestamp"), shop.items if with_items else None)
    return getattr(sparrec, name)().fit(log, device="cpu", progress=False)


def gain(values: np.ndarray, reference: np.ndarray) -> str:
    """With a paired bootstrap over the lists."""
    gaps = values - reference
    draws = resampled_means(gaps[None, :, None], np.ones((len(gaps), 1)))[0, :, 0]
    return difference(paired_difference(gaps.mean(), draws, True))


def related_lists(shop: Shop) -> Iterator[tuple[str, pl.DataFrame]]:
    asked = shop.sales["item_id"][:BEST_SELLERS]
    for method, with_items in (("substitutes", True), ("substitutes", False), ("similar", True), ("together", True)):

        def make(method: str = method, with_items: bool = with_items) -> list[tuple[int, int]]:
            return getattr(fitted(shop, with_items=with_items), method)(asked, K).select("for_item", "item_id").rows()

        label = method + " without the items file" * (not with_items)
        yield label, pl.DataFrame(shop.kept(label, make), ["for_item", "item_id"], orient="row")
    if shop.column != "title":
        sold = shop.sales.join(shop.groups, "item_id")
        pairs = (
            sold.filter(pl.col("item_id").is_in(asked.implode()))
            .select("group", for_item="item_id")
            .join(sold, "group")
        )
        pairs = pairs.filter(pl.col("item_id") != pl.col("for_item")).sort("len", "item_id", descending=[True, False])
        yield BY_CATEGORY, pairs.group_by("for_item").head(K).select("for_item", "item_id")


def replacements(shop: Shop, alike: pl.DataFrame) -> pl.DataFrame:
    """What an item's regular buyers took from its category in held-out orders without it. Each order counts 1."""
    regulars = shop.orders.group_by("user_id", for_item="item_id").len().filter(pl.col("len") >= REGULAR)
    taken = regulars.join(alike.select("for_item").unique(), "for_item").join(shop.later, "user_id")
    order = "for_item", "order_id"
    taken = taken.filter((pl.col("item_id") != pl.col("for_item")).all().over(order)).join(
        alike, ["for_item", "item_id"]
    )
    return taken.select("for_item", "item_id", share=1 / pl.len().over(order))


def substitutes(shop: Shop) -> str:
    pair, asked = ["for_item", "item_id"], shop.sales[:BEST_SELLERS].select(for_item="item_id")
    alike = asked.join(shop.groups, left_on="for_item", right_on="item_id").select("for_item", "group")
    alike = alike.join(shop.groups, "group").select(pair).unique()
    later = asked.join(shop.later, left_on="for_item", right_on="item_id").select("for_item", "order_id")
    shared = later.with_columns(share=1 / pl.len().over("for_item")).join(shop.later, "order_id")
    taken, rows, recalls = replacements(shop, alike), {}, {}
    for label, lists in related_lists(shop):
        rows[label] = {
            "List": label,
            "Same category": f"{len(lists.join(alike, pair)) / (K * BEST_SELLERS):.3f}",
            "In the same order": f"{shared.join(lists, pair)['share'].sum() / (K * later['for_item'].n_unique()):.3f}",
        }
        found = taken.join(lists.with_columns(listed=1), pair, "left").group_by("for_item")
        recall = (pl.col("share") * pl.col("listed")).sum() / pl.col("share").sum()
        recalls[label] = found.agg(recall).sort("for_item")["share"].to_numpy()
    for label in rows if BY_CATEGORY in rows else ():
        rows[label]["Holds the replacement"] = f"{recalls[label].mean():.3f}"
        if label != BY_CATEGORY:
            rows[label]["Against the last row (95% interval)"] = gain(recalls[label], recalls[BY_CATEGORY])
    notes = [f"Orders with a replacement: {taken['share'].sum():,.0f}."] if BY_CATEGORY in rows else []
    return section(f"{shop.name}: the top {K} of {BEST_SELLERS} best sellers", list(rows.values()), notes)


def sets_of(shop: Shop, items: slice | None) -> list[pl.DataFrame]:
    if items is not None:
        return list(shop.sales[items].iter_slices(1))
    sold = shop.groups.join(shop.sales, "item_id").group_by("group").agg(pl.col("len").sum())
    return [shop.groups.filter(group=name) for name in sold.sort("len", "group", descending=True)["group"][:CATEGORIES]]


def audience_lists(shop: Shop, label: str, items: slice | None, k: int, seen: str) -> list[list[int]]:
    sets = sets_of(shop, items)
    if label == SORT:  # ties, and so all who have yet to buy, go by their orders of anything
        everyone, lists = shop.orders.group_by("user_id").agg(all=pl.col("order_id").n_unique()), []
        for own in sets:
            counts = shop.orders.join(own, "item_id", "semi").group_by("user_id").agg(own=pl.col("order_id").n_unique())
            users = everyone.join(counts, "user_id", "left").fill_null(0).sort("own", "all", "user_id", descending=True)
            lists.append((users.filter(own=0) if seen == "hide" else users)["user_id"][:k].to_list())
        return lists
    model = fitted(shop, "ALS") if label == ALS else fitted(shop, with_times=label != UNTIMED)
    if items is None:
        wheres = [{shop.column: own["value"].unique().to_list()} for own in sets]
        return [model.audience(k=k, where=where, seen=seen)["user_id"].to_list() for where in wheres]
    ids = shop.sales["item_id"][items]
    if label != ALS:
        return model.audience(ids, k, seen=seen)["user_id"].reshape((-1, k)).to_list()
    log = model.log
    people = top_users(model.scorer, log.catalog.ids.find(ids.cast(str)), k, seen=seen)[0].items
    return np.array(log.users.keys, dtype=int)[people].tolist()


def audiences(shop: Shop) -> str:
    rows = []
    for title, (items, k, seen) in AUDIENCES.items():
        buyers, found = [set(shop.later.join(own, "item_id")["user_id"]) for own in sets_of(shop, items)], {}
        for label in [ALS] * (items is not None) + [SORT, "audience", UNTIMED]:
            lists = shop.kept(f"{label} {title}", partial(audience_lists, shop, label, items, k, seen))
            found[label] = np.array([len(own & set(people)) / k for own, people in zip(buyers, lists, strict=True)])
        cells = {label: f"{precisions.mean():.3f}" for label, precisions in found.items() if label != UNTIMED}
        cells["Gain over the sort (95% interval)"] = gain(found["audience"], found[SORT])
        cells["Gain without times"] = gain(found[UNTIMED], found[SORT])
        rows.append({"For": title, **cells})
    return section(
        f"{shop.name}: the share of an audience who buy", rows, [f"{PEOPLE} people, unless a row says more."]
    )


def latency(shop: Shop) -> str:
    model, ids = sparrec.Popular().fit(fitted(shop).log, progress=False), shop.sales["item_id"]
    drawn = shop.items["item_id"].sample(1000, seed=0)

    def seconds(method: str, items: Any) -> float:
        began, _ = time.process_time(), getattr(model, method)(items)
        return time.process_time() - began

    rows = [
        {
            "Call": method,
            "The first": duration(seconds(method, ids[:1])),
            "A best seller (median)": duration(float(np.median([seconds(method, [item]) for item in ids[:50]]))),
            "1,000 items drawn at random": duration(seconds(method, drawn)),
        }
        for method in ("similar", "substitutes", "audience")
    ]
    return section(f"{shop.name}: CPU time", rows, [f"{model.log!r}"])


def main() -> None:
    parts = {part.__name__: part for part in (substitutes, audiences, latency)}
    options = arguments(__doc__, list(parts))
    one_thread()
    print(f"Measured on {machine()}.", flush=True)
    for shop in (shop_of(options.data, name, options.runs) for name in SHOPS):
        for name in options.only:
            print(parts[name](shop), flush=True)


if __name__ == "__main__":
    main()
