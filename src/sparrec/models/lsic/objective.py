"""LSIC's losses."""

from typing import NamedTuple

import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor, nn
from torch.nn import functional

from sparrec.models.lsic.batches import Batch
from sparrec.models.lsic.settings import LongShortSettings, LSICSettings
from sparrec.nn.long_short import Histories, LongShort
from sparrec.nn.policy import NEVER

UNLIKED = 4  # items drawn at random for each liked one, in the losses on pairs


class Keys(NamedTuple):
    """The users and the items whose factors V4 attends to."""

    users: Histories
    items: Tensor


class Scores(NamedTuple):
    whole: Tensor  # examples × items
    long: Tensor  # the factors' part of it


def hinge(better: Tensor, worse: Tensor, settings: LongShortSettings) -> Tensor:
    """max(0, ε − g(m₊) + g(m₋)): how far a pair is from the right order."""
    better, worse = (better.sigmoid(), worse.sigmoid()) if settings.squash else (better, worse)
    return (settings.margin - better + worse).relu()


def rewards(drawn: Tensor, liked: Tensor, settings: LongShortSettings) -> Tensor:
    """log σ(g(drawn) − g(m₊)), standardised within the batch."""
    lead = drawn.sigmoid() - liked.sigmoid() if settings.squash else drawn - liked
    raw = functional.logsigmoid(lead)
    return (raw - raw.mean()) / (raw.std(correction=0) + 1e-6)


def supervised_loss(scores: Tensor, batch: Batch, settings: LongShortSettings, loss: str) -> Tensor:
    if loss == "softmax":
        logs = (scores - batch.drawn).masked_fill(batch.hidden, NEVER).log_softmax(1)
        return -logs[batch.rows, batch.targets] @ batch.weights
    rows = batch.rows[:, None]
    others = torch.randint(scores.shape[1], (len(rows), UNLIKED), device=scores.device)
    unliked = ~batch.hidden.index_put((batch.rows, batch.targets), batch.hidden.new_ones(()))[rows, others]
    liked, other = scores[batch.rows, batch.targets], scores[rows, others]
    if loss == "hinge":
        return (hinge(liked[:, None], other, settings) * unliked).mean(1) @ batch.weights
    return ((liked.sigmoid() - batch.ratings).square() + (other.sigmoid().square() * unliked).sum(1)) @ batch.weights


class Supervised(nn.Module):
    """Pre-trains a generator or a discriminator."""

    def __init__(self, network: LongShort, keys: Keys, settings: LongShortSettings, loss: str) -> None:
        super().__init__()
        self.network, self.keys, self.settings, self.kind = network, keys, settings, loss

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.loss(self.scores(batch), batch)}

    def scores(self, batch: Batch) -> Scores:
        self.keys = move_data_to_device(self.keys, batch.rows.device)
        with torch.no_grad():
            everyone = self.network.user_factors(self.keys.users)
        users = self.network.of_users(batch.histories, everyone)
        items = self.network.of_items(batch.trends, self.keys.items)
        long = users.long @ items.long.T
        return Scores(long.addmm(users.short, items.short.T), long)

    def loss(self, scores: Scores, batch: Batch) -> Tensor:
        """Factors that propose the candidates must also rank well by themselves."""
        parts = scores if self.settings.candidates else scores[:1]
        return torch.stack([supervised_loss(part, batch, self.settings, self.kind) for part in parts]).sum()


class Adversarial(nn.Module):
    """The discriminator puts liked items above drawn ones, and the generator draws what it ranks high."""

    def __init__(self, generator: Supervised, discriminator: Supervised, settings: LSICSettings) -> None:
        super().__init__()
        self.generator, self.discriminator, self.settings = generator, discriminator, settings

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        s, own, judged = self.settings, self.generator.scores(batch), self.discriminator.scores(batch)
        barred = batch.hidden
        if 0 < s.candidates < barred.shape[1]:
            proposed = own.long.masked_fill(barred, NEVER).topk(s.candidates).indices
            barred = barred | torch.ones_like(barred).scatter(1, proposed, False)
        logs = (own.whole - batch.drawn).masked_fill(barred, NEVER).log_softmax(1)
        draws = torch.multinomial(logs.detach().clamp_min(-30).exp(), s.samples, replacement=True)

        # Each draw is set against one of its user's liked items.
        likes = torch.zeros_like(logs).index_put_((batch.rows, batch.targets), logs.new_ones(()))
        liked = judged.whole.gather(1, torch.multinomial(likes, s.samples, replacement=True))
        drawn = judged.whole.gather(1, draws)
        fakes = (hinge(liked, drawn, s) * (1 - likes.gather(1, draws))).mean()
        discriminator = supervised_loss(judged.whole, batch, s, "hinge") + fakes
        policy = -(rewards(drawn.detach(), liked.detach(), s) * logs.gather(1, draws)).mean()
        generator = s.reward_weight * policy + (s.anchor * self.generator.loss(own, batch) if s.anchor else 0)
        figures = {"generator": generator, "discriminator": discriminator, "fooled": (drawn > liked).float().mean()}
        return {"loss": generator + discriminator} | figures
