"""A shop in which the store, the device, the age and the hour each favour three items that are rare elsewhere."""

import numpy as np
import polars as pl

STORES, DEVICES, AGES, HOURS = [367, 401, 12, 58], ["app", "web"], ["young", "old"], [8, 20]
HITS = {value: [100 + 3 * at + n for n in range(3)] for at, value in enumerate([*STORES, *DEVICES, *AGES, *HOURS])}
BEST_SELLERS = [0, 1, 2]


def shop(users=300, length=14, planted=0.6, seed=0):
    """Events, and a table of users. That also has a `shoe` size, which says nothing, and two users without events."""
    rng, count = np.random.default_rng(seed), users * length
    ages = rng.choice(AGES, users)
    drawn = [rng.choice(STORES, count), rng.choice(DEVICES, count), ages.repeat(length), rng.choice(HOURS, count)]
    shares = 1 / np.arange(2, 102)
    items = rng.choice(100, count, p=shares / shares.sum())
    for event in np.flatnonzero(rng.random(count) < planted):
        items[event] = rng.choice(HITS[drawn[rng.integers(4)][event]])
    days = np.tile(np.arange(length), users) * 3 + rng.integers(3, size=count)
    events = {
        "user_id": np.arange(users).repeat(length),
        "item_id": items,
        "timestamp": 1_704_067_200 + days * 86_400 + drawn[3] * 3600 + rng.integers(3600, size=count),
        "store_id": drawn[0],
        "device": drawn[1],
    }
    people = {
        "user_id": [*range(users), 9001, 9002],
        "age": [*ages.tolist(), *AGES],
        "shoe": rng.normal(42, 3, users + 2).round(1),
    }
    return pl.DataFrame(events), pl.DataFrame(people)


def place_of(value, items):
    """The mean place in a list of that value's hits. One that is absent counts as just past the end."""
    items = list(items)
    return np.mean([items.index(hit) if hit in items else len(items) for hit in HITS[value]])
