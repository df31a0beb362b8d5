"""Small networks over a visitor's latest items, and over whole lists. An item of -1 stands for none."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data.queries import NO_ITEM

FADE = 0.5  # of an item's weight in the recent pool, with each newer one
PAIRS_AT_ONCE = 2**13  # of a state and an item, so that the hidden layers stay in the cache


def layers(*widths: int) -> nn.Sequential:
    parts = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*parts[:-1])


def look_up(table: Tensor, items: Tensor) -> Tensor:
    return functional.embedding(items.clamp_min(0), table).mul_((items >= 0).to(table.dtype)[..., None])


def bag_sums(table: Tensor, items: Tensor, counts: Tensor) -> Tensor:
    """The sum of each user's rows of the table. `items` has so many of them, user after user."""
    return functional.embedding_bag(items, table, counts.cumsum(0) - counts, mode="sum")


def pooled(table: Tensor, states: Tensor) -> Tensor:
    """Two sums of each state's item embeddings, side by side: an even one, and one that favours the newest."""
    bags = [
        functional.embedding_bag(states.clamp_min(0), table, mode="sum", per_sample_weights=weights * (states >= 0))
        for weights in _pool_weights(states)
    ]
    return torch.cat(bags, dim=1)


def pooled_after(table: Tensor, states: Tensor, items: Tensor) -> Tensor:
    """`pooled`, had each state moved on by one of its row of `items`: states × items × width."""
    older = pooled(table, functional.pad(states[:, 1:], (0, 1), value=NO_ITEM))
    newest = _pool_weights(states)[:, -1:] * look_up(table, items)[:, :, None]
    return older[:, None] + newest.flatten(2)


def moved(states: Tensor, lists: Tensor, reactions: Tensor) -> Tensor:
    """Each item that was clicked or bought pushes the oldest out of the state."""
    length = states.shape[1]
    kept = torch.cat([torch.ones_like(states), (reactions > 0).long()], dim=1)
    return torch.cat([states, lists], dim=1).gather(1, kept.argsort(dim=1, stable=True)[:, -length:])


def slot_by_slot(scores: Tensor, blocked: Tensor) -> Tensor:
    """From visitors × slots × items. Each slot takes its best item that is neither blocked nor in an earlier slot."""
    picks = []
    for slot in scores.unbind(1):
        best, pick = slot.masked_fill(blocked, -torch.inf).max(1, keepdim=True)
        blocked = blocked.scatter(1, pick, True)
        picks.append(torch.where(best > -torch.inf, pick, NO_ITEM))
    return torch.cat(picks, dim=1)


class Critic(nn.Module):
    """The worth of showing some items in a state. Its first layer is split, so that both parts can be shared."""

    def __init__(self, state: int, action: int, hidden: int) -> None:
        super().__init__()
        self.state, self.action = nn.Linear(state, hidden), nn.Linear(action, hidden, bias=False)
        self.rest = layers(hidden, hidden // 2, 1)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.rest((self.state(states) + self.action(actions)).relu())[..., 0]


def every_pair(critic: Critic, states: Tensor, table: Tensor) -> Tensor:
    """States × items. Only for use where no gradient is recorded."""
    actions, step = critic.action(table), max(1, PAIRS_AT_ONCE // len(table))
    return torch.cat(
        [critic.rest((part[:, None] + actions).relu_())[..., 0] for part in critic.state(states).split(step)]
    )


def _pool_weights(states: Tensor) -> Tensor:
    ages = torch.arange(states.shape[1] - 1, -1, -1, device=states.device)
    return torch.stack([torch.full_like(ages, states.shape[1]) ** -0.5, FADE**ages])
