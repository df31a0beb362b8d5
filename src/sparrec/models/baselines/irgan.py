"""IRGAN (Wang et al. 2017), for recommending items."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from sparrec.models.baselines.factorisation import CandidateSettings, Factors, FactorScorer, Likes, Pairwise
from sparrec.nn.tower import ItemFeatures
from sparrec.recommender import Recommender
from sparrec.scorer import Validate

DISCRIMINATOR_EPOCHS = 3
ADVERSARIAL_RATE = 0.1  # times the learning rate


class IRGANSettings(CandidateSettings):
    temperature: float = Field(0.2, ge=0.001)
    """Of the generator's softmax, when it makes the discriminator's negatives."""
    liked_share: float = Field(0.2, ge=0, lt=1)
    """How often the generator's own draw is replaced by the liked item, so that it meets some rewards."""


def discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    return (functional.softplus(-real) + functional.softplus(fake)).mean()


def generator_loss(logits: Tensor, judgements: Tensor, proposal: Tensor, drawn: Tensor) -> Tensor:
    """REINFORCE with the reward 2σ(judgement) − 1, for items `drawn` from `proposal` and not from the generator."""
    logs = logits.log_softmax(1).gather(1, drawn)
    weights = logs.detach().exp() / proposal.gather(1, drawn)
    return -(logs * weights * (2 * judgements.gather(1, drawn).sigmoid() - 1)).mean()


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
        judgements = self.discriminator.scores(self.discriminator.of_likes(likes), items)
        fakes = torch.multinomial((logits.detach()[:, 1:] / self.temperature).softmax(1), 1) + 1
        judged = discriminator_loss(judgements[:, :1], judgements.gather(1, fakes))
        if not self.generator_learns:
            return {"loss": judged}
        proposal = (1 - self.liked_share) * logits.detach().softmax(1)
        proposal[:, 0] += self.liked_share
        drawn = torch.multinomial(proposal, 2, replacement=True)
        generated = generator_loss(logits, judgements.detach(), proposal, drawn)
        return {"loss": judged + generated, "discriminator": judged, "generator": generated}


class IRGANScorer(FactorScorer[IRGANSettings]):
    network: Minimax

    def build(self, features: ItemFeatures) -> nn.Module:
        s = self.settings
        return Minimax(Factors(features, s.dim), Factors(features, s.dim), s.temperature, s.liked_share)

    def objective(self) -> nn.Module:
        return Pairwise(self.network.factors, rho=self.settings.rho)

    def refine(self, validate: Validate | None) -> None:
        game = self.network
        if not (epochs := self.epochs(validate, phase="adversarial")):
            return
        game.discriminator.load_state_dict(game.factors.state_dict())
        game.generator_learns = False
        self.train(self.phase("discriminator", DISCRIMINATOR_EPOCHS, objective=game))
        game.generator_learns = True
        self.train(self.phase("adversarial", epochs, ADVERSARIAL_RATE, game, validate, must_gain=True))


class IRGAN(Recommender[IRGANSettings]):
    """Two factorisations. The generator recommends, and is rewarded for items that the other takes for real likes."""

    name = "irgan"
    scorer_type = IRGANScorer
