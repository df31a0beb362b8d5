"""Matrix factorisation for top-N lists, and the ways to train it on pairs of a liked item and another."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparrec.nn.tower import ItemFeatures, ItemTower


class Likes(NamedTuple):
    """Some users' liked items, user after user, and for each of those a row of items that are drawn at random."""

    users: Tensor  # the row of each like's user
    items: Tensor
    counts: Tensor  # of each user's likes
    others: Tensor
    usable: Tensor  # marks the others that their user does not like


class Factors(nn.Module):
    """A user's vector is the sum of vectors of their liked items, over the root of their number (Kabbur et al. 2013).

    So any history has one. An item's last number is its bias.
    """

    def __init__(self, features: ItemFeatures, dim: int, bias: bool = True) -> None:
        super().__init__()
        self.history, self.target = ItemTower(features, dim), ItemTower(features, dim + 1)
        self.bias = float(bias)

    def of_users(self, items: Tensor, counts: Tensor) -> Tensor:
        places = torch.arange(len(items), device=items.device)  # only these items' vectors are made
        return self._scaled(self._sums(self.history(items), places, counts), counts)

    def of_likes(self, likes: Likes) -> Tensor:
        """For each like, its user's vector without it, or the item would give itself away."""
        table = self.history()
        sums = self._sums(table, likes.items, likes.counts)
        rest = functional.embedding(likes.users, sums) - functional.embedding(likes.items, table)
        return self._scaled(rest, likes.counts[likes.users] - 1)

    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        """Of a row of items for each user's vector."""
        return (functional.embedding(items, self.target()) * users[:, None]).sum(2)

    def _sums(self, table: Tensor, items: Tensor, counts: Tensor) -> Tensor:
        return functional.embedding_bag(items, table, counts.cumsum(0) - counts, mode="sum")

    def _scaled(self, sums: Tensor, counts: Tensor) -> Tensor:
        return functional.pad(sums / counts.clamp_min(1).sqrt()[:, None], (0, 1), value=self.bias)


class Pairwise(nn.Module):
    """Ranks each like above one of its others. The r-th best of m is picked in proportion to exp(−r / (m·rho))."""

    def __init__(self, factors: Factors, hinge: bool = False, rho: float = 1.0) -> None:
        super().__init__()
        self.factors, self.hinge, self.rho = factors, hinge, rho

    def forward(self, likes: Likes) -> dict[str, Tensor]:
        users = self.factors.of_likes(likes)
        places = self.pick(users, likes)
        scores = self.factors.scores(users, torch.cat([likes.items[:, None], likes.others.gather(1, places)], 1))
        gaps = scores[:, 0] - scores[:, 1]
        losses = (1 - gaps).relu() if self.hinge else functional.softplus(-gaps)
        return {"loss": (losses * likes.usable.gather(1, places)[:, 0]).mean()}

    @torch.no_grad()
    def pick(self, users: Tensor, likes: Likes) -> Tensor:
        count = likes.others.shape[1]
        if count == 1:
            return torch.zeros_like(likes.others)
        order = self.factors.scores(users, likes.others).masked_fill(~likes.usable, -torch.inf).argsort(1, True)
        chances = (-torch.arange(count, device=users.device) / (count * self.rho)).exp()
        return order.gather(1, torch.multinomial(chances, len(order), replacement=True)[:, None])


class Minimax(nn.Module):
    """IRGAN's game. The generator's softmax is over each like and its others, not over the whole catalogue."""

    def __init__(self, generator: Factors, discriminator: Factors, temperature: float, liked_share: float) -> None:
        super().__init__()
        self.factors, self.discriminator = generator, discriminator
        self.temperature, self.liked_share = temperature, liked_share
        self.generator_learns = True

    def forward(self, likes: Likes) -> dict[str, Tensor]:
        items = torch.cat([likes.items[:, None], likes.others], 1)
        logits = self.factors.scores(self.factors.of_likes(likes), items)
        verdicts = self.discriminator.scores(self.discriminator.of_likes(likes), items)
        fakes = torch.multinomial((logits.detach()[:, 1:] / self.temperature).softmax(1), 1) + 1
        judged = discriminator_loss(verdicts[:, :1], verdicts.gather(1, fakes))
        if not self.generator_learns:
            return {"loss": judged}
        proposal = (1 - self.liked_share) * logits.detach().softmax(1)
        proposal[:, 0] += self.liked_share
        drawn = torch.multinomial(proposal, 2, replacement=True)
        generated = generator_loss(logits, verdicts.detach(), proposal, drawn)
        return {"loss": judged + generated, "discriminator": judged, "generator": generated}


def discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    return (functional.softplus(-real) + functional.softplus(fake)).mean()


def generator_loss(logits: Tensor, verdicts: Tensor, proposal: Tensor, drawn: Tensor) -> Tensor:
    """REINFORCE with the reward 2σ(verdict) − 1, for items `drawn` from `proposal` and not from the generator."""
    logs = logits.log_softmax(1).gather(1, drawn)
    weights = logs.detach().exp() / proposal.gather(1, drawn)
    return -(logs * weights * (2 * verdicts.gather(1, drawn).sigmoid() - 1)).mean()
