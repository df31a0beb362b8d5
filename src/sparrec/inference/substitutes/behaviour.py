"""What the events alone say of whether one item stands in for another."""

import numpy as np
from scipy import sparse

from sparrec.data import EventLog
from sparrec.data.placements import ORDERS_MATTER_FROM
from sparrec.data.ragged import offsets_of, run_starts
from sparrec.inference.sales import ages, bought, incidence, leading_axes, unit_rows

# Each signal's weight, in log-odds.
COMPANY, BUYERS, COMPARED, TOGETHER, PRICE = 4.5, 4.0, 4.0, 10.0, 1.2
WITHOUT_ORDERS = 1 / 4  # of the buyers' weight is left where a shared buyer may as well mean a complement
PRICES_APART = 1.5  # as the logarithm of their ratio; a wider gap counts no more
SMOOTHING = 5.0  # added to a count and to what chance would make it, so that a pair seen once gets little
COMPANIONS, RANK = 2048, 128  # the best sellers that describe an item's company, and the width of its embedding
HALF_LIFE = 0.2  # of a sale, as a share of the log's span, so that what is no longer sold fades
LONGEST = 200  # lines; a longer order is thinned, as its pairs grow with the square


class Overlap:
    """How many groups, such as orders or users, hold an item of `left` and another of `right`."""

    def __init__(self, left: sparse.csr_array, right: sparse.csr_array) -> None:
        self.groups, self.members = left.T.tocsr(), right
        self.counts, self.others = left.sum(axis=0), right.sum(axis=0)
        # Large groups hold more pairs than their share of the entries.
        self.chance = float(left.sum(axis=1) @ right.sum(axis=1).astype(float)) / max(1, left.nnz * right.nnz)

    def shared(self, items: np.ndarray) -> sparse.coo_array:
        return (self.groups[items] @ self.members).tocoo()

    def add_lifts(self, scores: np.ndarray, items: np.ndarray, weight: float) -> None:
        """The logarithm of how much more often than by chance, where that is more."""
        pairs = self.shared(items)
        expected = (self.chance * self.counts[items])[pairs.row] * self.others[pairs.col]
        scores[pairs.row, pairs.col] += weight * np.log((pairs.data + SMOOTHING) / (expected + SMOOTHING)).clip(0)


class Behaviour:
    """It covers the catalogue as it was when this was made. Later items have no events."""

    def __init__(self, log: EventLog) -> None:
        sold, self.width = bought(log), len(log.catalog)

        def members(groups: np.ndarray, counted: np.ndarray) -> sparse.csr_array:
            return incidence(groups[counted], log.items[counted], (int(groups.max(initial=0)) + 1, self.width))

        groups = _orders(log, sold)
        orders, users = members(log.owners if groups is None else groups, sold), members(log.owners, sold)
        self.orders = None if groups is None else Overlap(orders, orders)
        self.buyers = Overlap(users, users)
        faded = None if log.times is None else 0.5 ** (ages(log.times[sold], log.now) / HALF_LIFE)
        self.sales = np.bincount(log.items[sold], faded, self.width)
        self.present = np.bincount(log.items[log.valued], minlength=self.width) > 0
        self.company = _company(orders)
        self.prices = _log_prices(log, sold)

        # A visit's items are those that it bought, and those that it looked at and left.
        self.compared = []
        if (log.valued & ~sold).any():
            chosen = members(log.visits, sold)
            left = members(log.visits, log.valued) - chosen
            self.compared = [Overlap(chosen, left), Overlap(left, chosen)]

    def scores(self, items: np.ndarray) -> np.ndarray:
        """These items × all, but for their prices."""
        company = self.company[items] @ self.company.T
        scores = COMPANY * company
        self.buyers.add_lifts(scores, items, BUYERS if self.orders else BUYERS * WITHOUT_ORDERS)
        for overlap in self.compared:
            overlap.add_lifts(scores, items, COMPARED)
        if self.orders:
            # Flavours share orders too, but they keep the same company, and complements do not.
            pairs, counts = self.orders.shared(items), self.orders.counts
            own = counts[items][pairs.row] + SMOOTHING
            share = pairs.data / own + pairs.data / np.minimum(own, counts[pairs.col] + SMOOTHING)
            scores[pairs.row, pairs.col] -= TOGETHER * share * (1 - company[pairs.row, pairs.col])
        return scores

    def price_scores(self, items: np.ndarray) -> np.ndarray | float:
        """What a like price adds to `scores`. A missing one counts as far from any other."""
        if self.prices is None:
            return 0.0
        return PRICE * np.fmax(PRICES_APART - np.abs(self.prices[items, None] - self.prices), 0)


def _orders(log: EventLog, sold: np.ndarray) -> np.ndarray | None:
    """Each event's order or, failing orders, its visit. None where those hold one item each, or a whole history."""
    for groups in (log.baskets, log.visits):
        further = ~run_starts(groups[sold]) & run_starts(log.items[sold])
        whole_histories = groups is log.visits and log.times is None and groups[-1] < len(log.users)
        if further.mean() >= ORDERS_MATTER_FROM and not whole_histories:
            return groups
    return None


def _company(orders: sparse.csr_array) -> np.ndarray:
    """Unit embeddings of what each item is bought with: its positive pointwise mutual information, at a low rank."""
    sizes, orders = np.diff(orders.indptr), orders.copy()
    orders.data *= np.random.default_rng(0).random(orders.nnz) * np.repeat(sizes, sizes) < LONGEST
    orders.eliminate_zeros()
    best = np.argsort(-orders.sum(axis=0), kind="stable")[:COMPANIONS]
    pairs = (orders.T.tocsr() @ orders[:, best]).tocoo()
    pairs.data[pairs.row == best[pairs.col]] = 0
    own, others = (np.bincount(side, pairs.data) for side in pairs.coords)
    expected = own[pairs.row] * (others / max(1, others.sum()))[pairs.col]
    pairs.data = np.log((pairs.data + 2) / (expected + 2)).clip(0).astype(np.float32)
    pairs.eliminate_zeros()
    lifts = sparse.csr_array(
        (pairs.data, pairs.col, offsets_of(np.bincount(pairs.row, minlength=pairs.shape[0]))), pairs.shape
    )
    return unit_rows(lifts @ leading_axes(lifts[best].toarray(), RANK))


def _log_prices(log: EventLog, sold: np.ndarray) -> np.ndarray | None:
    """The mean logarithm of what each item has cost, or NaN."""
    if log.prices is None or not (priced := sold & (log.prices > 0)).any():
        return None
    items, count = log.items[priced], len(log.catalog)
    sales = np.bincount(items, minlength=count)
    return (np.bincount(items, np.log(log.prices[priced]), count) / np.where(sales, sales, np.nan)).astype(np.float32)
