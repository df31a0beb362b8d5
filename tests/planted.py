"""Logs with a planted pattern, one for each kind of thing that a model finds. Each gives every user's next item."""

import numpy as np
import polars as pl

USERS, ITEMS, LENGTH = 300, 40, 8


def popularity(rng):
    """A third of all events are on one item, whoever the user is."""
    return np.where(rng.random((USERS, LENGTH)) < 1 / 3, 17, rng.integers(ITEMS, size=(USERS, LENGTH))), [17] * USERS


def repeats(rng):
    """After two stray events, a user keeps to an item of their own."""
    histories = rng.integers(ITEMS, size=(USERS, LENGTH))
    histories[:, 2:] = histories[:, 2:3]
    return histories, histories[:, -1]


def sequence(rng):
    """Each item leads to one other, and nothing comes twice."""
    walks = (rng.integers(ITEMS, size=(USERS, 1)) + 7 * np.arange(LENGTH + 1)) % ITEMS
    return walks[:, :-1], walks[:, -1]


def taste(rng):
    """Items come in sets of nine. Each user has met eight of one set, and will meet the ninth."""
    sets = rng.permuted(rng.integers(4, size=(USERS, 1)) * 9 + np.arange(LENGTH + 1), axis=1)
    return sets[:, :-1], sets[:, -1]


def attributes(rng):
    """As in `taste`, but nobody has met the ninth item of any set. Only its brand tells whom it is for."""
    firsts = rng.integers(4, size=(USERS, 1)) * 9
    return rng.permuted(firsts + np.arange(LENGTH), axis=1), firsts[:, 0] + LENGTH


PATTERNS = {pattern.__name__: pattern for pattern in (taste, popularity, repeats, sequence, attributes)}
_FOUND_BY = {
    "taste": "auto lsic lird rrn bpr prfm lambdafm irgan als ease itemknn pairs puresvd fm dnn dqn",
    "popularity": "popular userpop",
    "repeats": "habit repeat",
    "sequence": "cog4rec mfgan sasrec gru4rec caser fpmc sqn sac vpq cql uwac",
    "attributes": "lara attribute-counts ridge lce bprknn nfm attribute-dnn",
}
FINDS = {name: kind for kind, names in _FOUND_BY.items() for name in names.split()}
CATALOGS = {"attributes": pl.DataFrame({"item_id": range(36), "brand": np.repeat(list("abcd"), 9)})}


def planted(kind):
    """The events, and a frame of each user's next item."""
    histories, following = PATTERNS[kind](np.random.default_rng(0))
    events = pl.DataFrame({"user_id": np.repeat(np.arange(USERS), LENGTH), "item_id": histories.ravel()})
    return events, pl.DataFrame({"user_id": np.arange(USERS), "item_id": following})
