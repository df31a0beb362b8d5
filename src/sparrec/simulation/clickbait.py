"""A shop of lists with known rules, in which the best list for now is not the best for the visit.

Half of its items are bait: much clicked and seldom bought, and a visitor who has fallen for them is soon gone.
A visitor likes the categories that they have clicked, and tires of seeing one twice in a list.
"""

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

from sparrec.data import EventLog
from sparrec.io.events import read
from sparrec.nn.lists import look_up, slot_by_slot
from sparrec.simulation.visits import Responder, Visits, World

CATEGORIES, SLOTS, LONGEST, LENGTH = 5, 4, 12, 10
EVENTS = np.array(["skip", "click", "purchase"])


class Clickbait(Responder):
    def __init__(self, items: int, random: torch.Generator) -> None:
        super().__init__()
        self.categories = functional.one_hot(torch.arange(items) % CATEGORIES).float()
        self.bait = (torch.rand(items, 1, generator=random) < 0.5).float()
        self.pull = 1.4 * self.bait + 0.4 * torch.randn(items, 1, generator=random) - 2.2

    def probabilities(self, states: Tensor, lists: Tensor) -> Tensor:
        taste, offered = look_up(self.categories, states).sum(1), look_up(self.categories, lists)
        liking = (offered * (taste.log1p()[:, None] - 0.6 * (offered.cumsum(1) - offered))).sum(2)
        clicks = (look_up(self.pull, lists)[..., 0] + liking - 0.2 * torch.arange(lists.shape[1])).sigmoid()
        buys = 0.2 - 0.1 * look_up(self.bait, lists)[..., 0]
        return torch.stack([1 - clicks, clicks * (1 - buys), clicks * buys], dim=2)

    def leaving(self, states: Tensor, steps: Tensor, reactions: Tensor) -> Tensor:
        return (look_up(self.bait, states[:, -5:]).sum((1, 2)) - 3.8).sigmoid()


def clickbait_shop(visits: int, items: int = 200, seed: int = 0) -> tuple[EventLog, World]:
    """The log of a noisy policy that goes for clicks, and the true world. An item's id is its row in both."""
    random = torch.Generator().manual_seed(seed)
    shop = Clickbait(items, random)
    openings = functional.pad(torch.randint(items, (visits, 1), generator=random), (LENGTH - 1, 0), value=-1)
    known = torch.ones(items, dtype=torch.bool)
    world = World(shop, torch.tensor([0.0, 1, 5]), openings, known, slots=SLOTS, longest=LONGEST)
    playing, users = Visits(world, visits, random), np.arange(visits)
    frames = [pl.DataFrame({"user_id": users, "item_id": playing.states[:, -1].numpy(), "event": "click"})]
    for number in range(LONGEST):
        noise = -torch.empty(visits, 1, items).exponential_(generator=random).log()
        step = playing.show(slot_by_slot((0.4 * shop.pull.T + noise).expand(-1, SLOTS, -1), playing.blocked()))
        rows = {
            "user_id": users.repeat(SLOTS),
            "item_id": step.lists[users].numpy().ravel(),
            "event": EVENTS[step.reactions[users].numpy().ravel()],
            "list_id": np.full(len(users) * SLOTS, number),
            "position": np.tile(np.arange(1, SLOTS + 1), len(users)),
        }
        frames.append(pl.DataFrame(rows).filter(pl.col("item_id") >= 0))
        users = users[~step.left[users].numpy()]
    catalog = pl.DataFrame({"item_id": range(items), "category": np.arange(items) % CATEGORIES})
    log = read(pl.concat(frames, how="diagonal"), catalog)
    return log.in_order(log.catalog.ids.find(map(str, range(items)))), world
