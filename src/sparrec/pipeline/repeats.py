"""The factor of a user's own past with an item: how often, how lately and how regularly."""

import numpy as np

from sparrec.data.ragged import run_starts
from sparrec.pipeline.factors import Factor, Histories, found

BASKET_MEMORIES, DAY_MEMORIES = np.array([1.0, 4.0, 16.0]), np.array([30.0, 120.0])  # half-lives


class Repeats(Factor):
    kind = "repeats"

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        keys = histories.rows << 32 | histories.items
        order = np.argsort(keys, kind="stable")
        keys, values, back = keys[order], histories.values[order], histories.baskets_back[order]
        new = run_starts(keys)
        firsts, days, events = np.flatnonzero(new), histories.days_back[order], histories.events[order]
        lasts, rows = np.append(firsts[1:], len(keys)) - 1, keys[firsts] >> 32

        once = (new | run_starts(back)) * (values > 0)  # an item on two lines of an order counts once
        gaps = np.where(new, 0, np.append(0, days[:-1] - days[1:]))
        log = histories.log
        quantities = np.ones(len(keys)) if log.quantities is None else np.fmax(log.quantities[events], 1)
        in_visit = log.visits[events] == log.visits[histories.events[histories.lasts]][keys >> 32]
        faded = np.hstack([0.5 ** (back[:, None] / BASKET_MEMORIES), 0.5 ** (days[:, None] / DAY_MEMORIES)])
        baskets = run_starts(log.baskets[histories.events]).cumsum()
        faded = np.column_stack([faded, faded[:, 2] / np.sqrt(np.bincount(baskets)[baskets[order]])])
        amounts = np.column_stack([once, gaps**2, values, in_visit, np.log(quantities), faded * once[:, None]])
        count, squares, worth, in_visit, bulk, *lately = np.add.reduceat(amounts, firsts).T

        intervals = np.maximum(count - 1, 1)
        interval = (days[firsts] - days[lasts]) / intervals
        spread = np.sqrt((squares / intervals - interval**2).clip(0))
        baskets = histories.baskets_back[histories.lasts + 1 - histories.lengths][rows] + 1
        columns = [
            *(count, worth, in_visit, bulk / (lasts + 1 - firsts), *lately),
            *(values[lasts], np.maximum.reduceat(values, firsts)),
            *(back[lasts], self.events_since(histories)[order[lasts]], back[firsts], days[lasts], 1440 * days[lasts]),
            *(interval, (interval > 0) * days[lasts] / (interval + 1), spread / (interval + 1)),
            *(10 * count / baskets, 10 * count / (back[firsts] + 2)),
        ]
        table = np.zeros((len(firsts) + 1, len(columns) + 1), dtype=np.float32)
        table[:-1, 0], table[:-1, 1:] = 1, np.log1p(np.array(columns).T)
        return table[found(keys[firsts], np.arange(len(items))[:, None] << 32 | items)]

    def events_since(self, histories: Histories) -> np.ndarray:
        return histories.events_back


class Reorders(Repeats):
    """For orders, all of whose lines are equally old."""

    kind = "reorders"

    def events_since(self, histories: Histories) -> np.ndarray:
        baskets = (run_starts(histories.baskets_back) | run_starts(histories.rows)).cumsum()
        return histories.events_back[baskets.searchsorted(baskets, "right") - 1]
