"""A small grocer with synthetic households, whose orders have what carts and buy-it-again lists learn from."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import polars as pl

from sparrec.simulation.shop import OPENING_DAY

# The products of an occasion are bought together, and each occasion comes round after so many days.
OCCASIONS = {
    "Pasta": (14, ["spaghetti", "tomato sauce", "parmesan", "basil", "garlic bread", "olive oil"]),
    "Baby": (10, ["nappies", "baby wipes", "baby formula", "fruit purée", "baby shampoo", "nappy cream"]),
    "Breakfast": (7, ["milk", "muesli", "coffee", "orange juice", "yoghurt", "honey"]),
    "Tacos": (21, ["tortillas", "minced beef", "salsa", "avocados", "sour cream", "limes"]),
    "Baking": (35, ["flour", "sugar", "butter", "eggs", "baking powder", "vanilla"]),
    "Curry": (18, ["basmati rice", "curry paste", "coconut milk", "chicken", "naan", "mango chutney"]),
    "Barbecue": (28, ["sausages", "burger buns", "charcoal", "ketchup", "coleslaw", "beer"]),
    "Laundry": (30, ["detergent", "fabric softener", "stain remover", "bin bags", "sponges", "kitchen roll"]),
    "Cat": (12, ["cat food", "cat litter", "cat treats", "cat milk", "catnip", "flea drops"]),
    "Film night": (16, ["popcorn", "cola", "crisps", "ice cream", "chocolate", "pizza"]),
}
BRANDS = ["Own", "Meadow", "Harbour"]  # from the cheapest to the dearest
STORES = [367, 401, 429]
NEEDED = np.array([0.9, 0.8, 0.6, 0.5, 0.35, 0.25])  # the probability that an occasion takes each of its products
DAYS = 180


def demo_grocer(households: int = 400, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The order lines and the items of a grocer with 180 products. A household has about 120 lines."""
    rng = np.random.default_rng(seed)
    items, rows = _items(rng), []
    skus = items["item_id"].to_list()
    for number in range(1, households + 1):
        for day, bought in _orders(rng):
            moment = OPENING_DAY + timedelta(days=day, minutes=int(rng.integers(8 * 60, 21 * 60)))
            rows += [(f"household-{number}", f"order-{number}-{day}", skus[item], moment) for item in bought]
    lines = pl.DataFrame(rows, schema=["user_id", "order_id", "item_id", "timestamp"], orient="row")
    return lines.sort("timestamp", maintain_order=True), items


def _items(rng: np.random.Generator) -> pl.DataFrame:
    rows: list[dict[str, object]] = []
    for category, (_, products) in OCCASIONS.items():
        for product, price in zip(products, rng.uniform(1, 7, len(products)), strict=True):
            for tier, brand in enumerate(BRANDS):
                rows.append(
                    {"item_id": f"G{len(rows) + 1:03}", "title": f"{brand} {product}", "category": category}
                    | {"kind": product, "brand": brand, "price": round(round(price * (1 + 0.3 * tier), 1) - 0.01, 2)}
                    | {"on_promo": rng.random() < 0.2, "stores": [one for one in STORES if rng.random() < 0.85]}
                )
    return pl.DataFrame(rows)


def _orders(rng: np.random.Generator) -> Iterator[tuple[int, list[int]]]:
    """One household's days of shopping, with the items' rows. It has a few occasions, and mostly keeps to a brand."""
    interest, taste = rng.dirichlet(np.full(len(OCCASIONS), 0.5)), rng.dirichlet(np.ones(len(BRANDS)))
    own = np.argsort(-interest)[: rng.integers(2, 5)]
    intervals = np.array([days for days, _ in OCCASIONS.values()]) * rng.uniform(0.8, 1.3)
    usual, due = rng.choice(len(BRANDS), (len(OCCASIONS), len(NEEDED)), p=taste), intervals * rng.random(len(OCCASIONS))
    day = int(rng.integers(7))
    while day < DAYS:
        occasions = {*own[due[own] <= day + 2].tolist(), *[int(rng.integers(len(OCCASIONS)))] * (rng.random() < 0.25)}
        bought = []
        for occasion in sorted(occasions):
            due[occasion] = day + intervals[occasion]
            for product in np.flatnonzero(rng.random(len(NEEDED)) < NEEDED):
                brand = usual[occasion, product] if rng.random() < 0.85 else rng.integers(len(BRANDS))
                bought.append((occasion * len(NEEDED) + product) * len(BRANDS) + brand)
        if bought:
            yield day, rng.permutation(bought).tolist()
        day += int(rng.integers(4, 10))
