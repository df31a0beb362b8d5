"""IRGAN (Wang et al. 2017), for recommending items."""

from dataclasses import replace

from pydantic import Field
from torch import nn

from sparrec.models.base import Validate
from sparrec.models.baselines.pairwise import CandidateSettings, FactorModel
from sparrec.nn.factors import Factors, Minimax, Pairwise
from sparrec.nn.tower import ItemFeatures

DISCRIMINATOR_EPOCHS = 3
ADVERSARIAL_RATE = 0.1  # times the learning rate


class IRGANSettings(CandidateSettings):
    temperature: float = Field(0.2, ge=0.001)
    """Of the generator's softmax, when it makes the discriminator's negatives."""
    liked_share: float = Field(0.2, ge=0, lt=1)
    """How often the generator's own draw is replaced by the liked item, so that it meets some rewards."""


class IRGAN(FactorModel[IRGANSettings]):
    """Two factorisations. The generator recommends, and is rewarded for items that the other takes for real likes."""

    name = "irgan"
    settings_type = IRGANSettings
    network: Minimax

    def build(self, features: ItemFeatures) -> nn.Module:
        s = self.settings
        return Minimax(Factors(features, s.dim), Factors(features, s.dim), s.temperature, s.liked_share)

    def teach(self, validate: Validate | None, epochs: int, again: str) -> None:
        game = self.network
        self.train(self.phase("training" + again, epochs, validate, Pairwise(game.factors, rho=self.settings.rho)))
        if again and not (epochs := self.epochs_kept("adversarial")):
            return
        game.discriminator.load_state_dict(game.factors.state_dict())
        game.generator_learns = False
        self.train(self.phase("discriminator" + again, DISCRIMINATOR_EPOCHS, None))
        game.generator_learns = True
        self.train(replace(self.phase("adversarial" + again, epochs, validate, rate=ADVERSARIAL_RATE), must_gain=True))

    def catch_up(self) -> None:
        pairwise = Pairwise(self.network.factors, rho=self.settings.rho)
        self.train(replace(self.phase("catching up", 1, None, pairwise), average=False, anneal=True))
