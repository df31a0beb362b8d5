"""A generator of the user who would like an item, and the discriminator of such pairs."""

import torch
from torch import Tensor, nn


def _layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, outputs)
    )


class UserGenerator(nn.Module):
    """u = G(g₁(a₁), …, gₖ(aₖ)). An item's row ends in its attributes, which have these `widths`."""

    def __init__(self, widths: list[int], outputs: int, dim: int, hidden: int, binary: bool, mirror: bool) -> None:
        """With `mirror`, it starts from the user who likes just what the item is, and learns a change to that."""
        super().__init__()
        self.widths, self.binary, self.mirror = widths, binary, mirror
        self.own = nn.ModuleList(nn.Linear(width, dim) for width in widths)
        self.merge = _layers(dim * len(widths), hidden, outputs)
        self.scale = 1.0 if binary else 1 / hidden  # a change must be slow beside profiles of length 1
        if not binary:
            for weights in self.merge[-1].parameters():
                nn.init.zeros_(weights)

    def forward(self, items: Tensor) -> Tensor:
        attributes = items[:, -sum(self.widths) :].split(self.widths, dim=1)
        parts = [generator(attribute).tanh() for generator, attribute in zip(self.own, attributes, strict=True)]
        user = self.scale * self.merge(torch.cat(parts, dim=1))
        return user.sigmoid() if self.binary else user + items if self.mirror else user


class PairDiscriminator(nn.Module):
    def __init__(self, item_width: int, user_width: int, hidden: int) -> None:
        super().__init__()
        self.item, self.user = nn.Linear(item_width, hidden), nn.Linear(user_width, hidden)
        self.judge = _layers(2 * hidden, hidden, 1)

    def forward(self, items: Tensor, users: Tensor) -> Tensor:
        """The logit that each of items × users × width is a true fan of its item."""
        item, user = self.item(items)[:, None], self.user(users)
        return self.judge(torch.cat([item + user, item * user], dim=2))[..., 0]
