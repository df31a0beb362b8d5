"""The items that a sampled softmax runs over."""

import numpy as np

ROUND_TO = 256  # a softmax comes in few sizes, as a kernel is compiled and kept for each


class NegativeSampler:
    """A step's softmax holds its own targets, which follow popularity, and at least `count` others drawn uniformly.

    Subtracting each item's log-probability of being there from its logit makes the sampled loss learn the same
    distribution as the full one (the logQ correction, Bengio and Senécal 2008).
    """

    def __init__(self, counts: np.ndarray, count: int) -> None:
        self.shares = counts / max(1, counts.sum())
        self.count = count

    def narrow(
        self, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Numbers a step's items anew, the softmax's first. Returns inputs, targets, items and those corrections."""
        catalogue = len(self.shares)
        own = np.unique(targets)
        size = min(catalogue, len(own) + self.count + -(len(own) + self.count) % min(ROUND_TO, self.count))
        drawn = rng.choice(catalogue, size, replace=False)
        drawn = drawn[~np.isin(drawn, own)][: size - len(own)]
        ranked = np.union1d(own, drawn)
        items = np.concatenate([ranked, np.setdiff1d(inputs, ranked)])
        order = np.argsort(items)
        inputs, targets = (order[np.searchsorted(items, wanted, sorter=order)] for wanted in (inputs, targets))
        absent = (1 - self.shares[ranked]) ** len(targets) * (1 - len(drawn) / max(1, catalogue - len(own)))
        return inputs, targets, items, np.log1p(-absent).astype(np.float32)
