"""A small shop with synthetic visitors, for trying sparrec without any data."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np
import polars as pl

# In each category, buying one product leads to wanting the next.
PRODUCTS = {
    "Photo": ["camera", "zoom lens", "lens filter", "tripod", "camera bag"],
    "Camping": ["tent", "sleeping bag", "sleeping mat", "camp stove", "lantern"],
    "Coffee": ["espresso machine", "coffee grinder", "coffee beans", "milk jug", "espresso cups"],
    "Cycling": ["road bike", "helmet", "bike lock", "bike lights", "floor pump"],
    "Running": ["running shoes", "running socks", "rain jacket", "sports watch", "water bottle"],
    "Music": ["turntable", "amplifier", "speakers", "speaker stands", "headphones"],
}
BRANDS = ["Alder", "Brisk", "Corvo", "Dunlin", "Ember", "Fjell", "Gannet", "Halden", "Isola", "Juniper"]
CHAIN = 5  # products in a category
KINDS = len(PRODUCTS) * CHAIN
OPENING_DAY = datetime(2025, 1, 1)
DAYS = 180


def demo_shop(visitors: int = 1750, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The events and the items of a shop with 300 products. A visitor makes about 23 events."""
    rng = np.random.default_rng(seed)
    items = _items(rng)
    appeal = rng.lognormal(sigma=0.7, size=(KINDS, len(BRANDS)))
    skus, rows = items["item_id"].to_list(), []
    for number in range(1, visitors + 1):
        visitor = _Visitor(appeal, rng)
        for day in np.sort(rng.choice(DAYS, min(DAYS, 2 + rng.poisson(3)), replace=False)):
            moment = OPENING_DAY + timedelta(days=int(day), hours=int(rng.integers(7, 22)))
            for event, kind, brand in visitor.visit():
                moment += timedelta(seconds=int(rng.integers(10, 240)))
                rows.append((f"visitor-{number}", skus[kind * len(BRANDS) + brand], event, moment))
    events = pl.DataFrame(rows, schema=["user_id", "item_id", "event", "timestamp"], orient="row")
    return events.sort("timestamp", maintain_order=True), items


def _items(rng: np.random.Generator) -> pl.DataFrame:
    rows = [
        (f"{brand} {product}", category, product, brand, round(400 / (1 + 2 * place) * rng.uniform(0.6, 1.4)) - 0.01)
        for category, products in PRODUCTS.items()
        for place, product in enumerate(products)
        for brand in BRANDS
    ]
    items = pl.DataFrame(rows, schema=["title", "category", "kind", "brand", "price"], orient="row")
    return items.insert_column(0, pl.Series("item_id", [f"P{number:03}" for number in range(1, len(rows) + 1)]))


class _Visitor:
    """Has a few favourite categories and brands, and after a purchase wants what goes with it."""

    def __init__(self, appeal: np.ndarray, rng: np.random.Generator) -> None:
        self.rng = rng
        self.interest = np.repeat(rng.dirichlet(np.full(len(PRODUCTS), 0.3)), CHAIN) / (1 + np.arange(KINDS) % CHAIN)
        self.liking = appeal * (rng.dirichlet(np.full(len(BRANDS), 0.4)) + 0.02)
        self.follow_up: tuple[int, int] | None = None

    def visit(self) -> Iterator[tuple[str, int, int]]:
        """Each event, with the product's kind and brand."""
        yield from self._shop_for_one()
        while self.rng.random() < (0.5 if self.follow_up else 0.2):
            yield from self._shop_for_one()

    def _shop_for_one(self) -> Iterator[tuple[str, int, int]]:
        rng = self.rng
        if self.follow_up and rng.random() < 0.85:
            kind, brand = self.follow_up
        else:
            kind = self._pick(self.interest)
            brand = self._pick(self.liking[kind])
        self.follow_up = None
        unseen = self.liking[kind].copy()
        viewed: list[int] = []
        for _ in range(min(len(BRANDS), 1 + rng.poisson(1.3))):
            brand = self._pick(unseen) if viewed else brand
            unseen[brand] = 0
            viewed.append(brand)
            yield "view", kind, brand
        if rng.random() < 0.55:
            brand = viewed[self._pick(self.liking[kind, viewed])]
            yield "cart", kind, brand
            if rng.random() < 0.7:
                yield "purchase", kind, brand
                self.interest[kind] /= 10
                self.follow_up = (kind + 1, brand) if (kind + 1) % CHAIN else None

    def _pick(self, weights: np.ndarray) -> int:
        totals = weights.cumsum()
        return int(np.searchsorted(totals, self.rng.random() * totals[-1], side="right"))
