"""What the events up to some point say of a user and a set of items. A single item is a set of one."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from sparrec.data import Catalog, EventLog, Labels
from sparrec.data.ragged import run_starts
from sparrec.inference.sales import ages, incidence, leading_axes, unit_rows

HALF_LIVES = (1 / 64, 1 / 16, 1 / 4, np.inf)  # as shares of the log's span
LATELY, EVER = 1, 3  # which of those measures the demand for a set, and which does not fade
TASTES, RANK = (1 / 2, 1 / 16), 96  # the half-lives of a user's lasting and present taste, and their width
MOST_COLUMNS = 32  # of labels
FEW = 0.2  # added to a faded count before its logarithm is taken
# Weights for a log that is too small to teach them, in the order of `Features.of`.
PRIOR = (-3.0, 0.5, 0.3, 1.0, 1.0)
PRIOR_OF_ORDERS, PRIOR_OF_LOOKS, PRIOR_OF_LABELS = (0.0, 0.0, 0.3, 0.1, 0.3, 0.1, 0.5, 0.0), (0.2, 0.0) * 4, (0.2,)


def order_ages(log: EventLog, counted: np.ndarray, phases: np.ndarray | float = 0.5) -> np.ndarray:
    """For each of the counted events, from 0 to about 1. Without times, a user's orders are taken as evenly spread."""
    if log.times is not None:
        times = log.times[counted]
        return ages(times, min(log.now, times.max()))
    owners, orders = log.owners[counted], run_starts(log.baskets[counted])
    counts = np.bincount(owners[orders], minlength=len(log.users))
    return (counts.cumsum()[owners] - orders.cumsum() + np.broadcast_to(phases, len(counts))[owners]) / counts[owners]


def label_matrices(catalog: Catalog) -> dict[str, sparse.csr_array]:
    """Items × labels, for each of the first columns that hold labels."""
    columns = [(name, own) for name, own in catalog.attributes.items() if isinstance(own, Labels)][:MOST_COLUMNS]
    return {
        name: sparse.csr_array((np.ones(len(own.codes), "f"), own.codes, own.offsets), (len(catalog), len(own.names)))
        for name, own in columns
    }


class History:
    """The events that are marked in `counted`. Items and labels that come later have none."""

    def __init__(self, log: EventLog, counted: np.ndarray, sold: np.ndarray) -> None:
        items, owners, age = log.items[counted], log.owners[counted], order_ages(log, counted)
        starts, shape = run_starts(log.baskets[counted]) | run_starts(sold[counted]), (len(log.catalog), len(log.users))
        self.orders = incidence(items, starts.cumsum() - 1, (shape[0], int(starts.sum())))  # items × orders
        self.owners = owners[starts]
        fading, ordered = (0.5 ** (age[starts] / np.array(HALF_LIVES)[:, None])).astype("f"), sold[counted][starts]
        self.has_looks = bool((log.valued & ~sold).any())  # views and carts, each of which is an order of one here
        self.fading = np.vstack([fading * ordered, fading * ~ordered]) if self.has_looks else fading
        self.activity = np.array([np.bincount(self.owners, own, shape[1]) for own in self.fading], np.float32)

        faded = [sparse.csr_array((0.5 ** (age / own), (owners, items)), shape[::-1], "f") for own in TASTES]
        lines = faded[0]
        self.sales, self.lines = lines.sum(axis=0), lines.sum(axis=1)
        self.item_tastes, self.user_tastes = _tastes(faded)
        self.labels = {name: lines @ labels for name, labels in label_matrices(log.catalog).items()}  # users × labels
        self.shares = {name: own.sum(axis=0) / self.sales.sum() for name, own in self.labels.items()}

    @property
    def prior(self) -> np.ndarray:
        return np.array(PRIOR + PRIOR_OF_ORDERS + PRIOR_OF_LOOKS * self.has_looks + PRIOR_OF_LABELS * len(self.labels))


class Features:
    """Of some sets, which are the rows of a matrix over the catalogue, with any user."""

    def __init__(self, history: History, labels: dict[str, sparse.csr_array], sets: sparse.csr_array) -> None:
        self.history, sold = history, sets[:, : len(history.sales)]
        orders = (sold @ history.orders).tocoo()
        pairs, shape = (orders.row, history.owners[orders.col]), (sets.shape[0], len(history.lines))
        self.counts = [sparse.csr_array((fading[orders.col], pairs), shape) for fading in history.fading]
        self.demand = (self.counts[LATELY].sum(axis=1) + FEW) / (history.activity[LATELY].sum() + 1)
        self.tastes = unit_rows(sold @ history.item_tastes)

        # A set's labels are its items', in proportion to their sales.
        weights = sets.copy()
        weights.data += np.append(history.sales, 0).take(sets.indices, mode="clip")
        weights.data /= np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
        self.labels = {name: (weights @ labels[name])[:, : len(own)] for name, own in history.shares.items()}

    def bought(self, users: slice | np.ndarray) -> np.ndarray:
        return self.counts[EVER][:, users].toarray() > 0

    def of(self, users: slice | np.ndarray) -> Iterator[np.ndarray]:
        """Each feature in turn, in a shape that broadcasts to sets × users."""
        history, lines = self.history, self.history.lines[users]
        yield np.ones(1, np.float32)
        yield np.log(self.demand)[:, None]
        yield np.log1p(lines)
        for tastes in history.user_tastes:
            yield self.tastes @ tastes[users].T
        for counts, activity in zip(self.counts, history.activity, strict=True):
            yield np.log1p(counts[:, users].toarray() / FEW)
            yield np.log1p(activity[users] / FEW)
        for name, labels in self.labels.items():  # the user's lines with these labels, against what chance would give
            own = (history.labels[name][users] @ labels.T).toarray().T
            yield np.log((own + 1) / ((labels @ history.shares[name])[:, None] * lines + 1))


def _tastes(faded: list[sparse.csr_array]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Embeddings of the items, from a low-rank form of who bought what, and of the users for each of these matrices."""
    damped = [lines.log1p() for lines in faded]
    of_items, of_users = ((damped[0].sum(axis=axis)[:, None] + 1) ** -0.5 for axis in (0, 1))
    scaled = sparse.csr_array(damped[0].T * of_items * of_users.T)
    # The first axis says only how much a user buys, and would make all tastes look alike.
    axes, size = leading_axes(scaled, RANK), unit_rows(1 / of_users.T)
    items = scaled @ (axes - size.T @ (size @ axes))
    return items / of_items, [unit_rows(lines @ (items * of_items)) for lines in damped]
