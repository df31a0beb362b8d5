"""LARA's losses."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import softplus

from sparrec.models.lara.profiles import Batch
from sparrec.models.lara.settings import LARASettings
from sparrec.nn.imagined import PairDiscriminator, UserGenerator


def whitened(users: Tensor, root: Tensor | None) -> Tensor:
    """u(ΦᵀΦ + λ)⁻¹, given that matrix's Cholesky factor."""
    return users if root is None else torch.cholesky_solve(users.T, root).T


def discriminator_loss(true: Tensor, generated: Tensor, other: Tensor, uninterested: Tensor) -> Tensor:
    """−log σ(d(u⁺)) − log(1 − σ(d(uᶜ))) − log(1 − σ(d(u⁻))), from the logits."""
    rejecting = (softplus(other) * uninterested).sum() / uninterested.sum().clamp_min(1)
    return softplus(-true).mean() + softplus(generated).mean() + rejecting


def squared_error(matching: Tensor, batch: Batch) -> Tensor:
    """An estimate of Σ (score − liked)² over all users, for each like. Scoring everybody 0 gives 1."""
    crowd = matching @ batch.crowd.T - batch.crowd_likes * (matching * batch.own).sum(1, keepdim=True)
    fans = (batch.fans * matching[:, None]).sum(2).mean(1)
    return 1 + (batch.users * crowd.square().mean(1).sum() - 2 * fans @ batch.fan_counts) / batch.fan_counts.sum()


class Sparring(nn.Module):
    """One step of both networks. Without a discriminator, the generator has the supervised loss alone."""

    root: Tensor | None

    def __init__(
        self, generator: UserGenerator, judge: PairDiscriminator | None, root: Tensor | None, settings: LARASettings
    ) -> None:
        super().__init__()
        self.generator, self.discriminator, self.settings = generator, judge, settings
        self.register_buffer("root", root, persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        s, judge, imagined = self.settings, self.discriminator, self.generator(batch.items)
        if s.similarity == "cosine":
            real = batch.fans, batch.others
            supervised = (imagined[:, None] - batch.fans).square().mean()
        else:
            # As means, real profiles have the scale of an imagined one.
            sizes = batch.sizes.clamp_min(1)[..., None]
            real = batch.fans / sizes[0], batch.others / sizes[1]
            supervised = squared_error(whitened(imagined, self.root), batch)
        if judge is None:
            return {"loss": supervised, "supervised": supervised}

        true, other, generated = (judge(batch.items, users) for users in (*real, imagined.detach()[:, None]))
        judging = discriminator_loss(true, generated, other, batch.uninterested & s.uninterested)
        frozen = {name: weights.detach() for name, weights in judge.named_parameters()}
        fooling = softplus(-functional_call(judge, frozen, (batch.items, imagined[:, None]))).mean()
        generator = s.partner_weight * fooling + s.anchor * supervised
        return {"loss": generator + judging, "supervised": supervised, "generator": fooling, "discriminator": judging}
