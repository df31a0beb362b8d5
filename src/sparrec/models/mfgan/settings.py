"""MFGAN's settings, and those of the paper."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from sparrec.models.sequential.settings import PLAIN_SASREC, PlainSettings
from sparrec.settings import Between, Open, left_open


class MFGANSettings(PlainSettings):
    partner: bool = True
    """With false, the last phase goes on with the likelihood alone, and nothing can be explained."""
    factors: Open[tuple[str, ...]] = left_open(min_length=1)
    """Columns of the items, `item_id` and `popularity`, as a list or joined by commas. Left open, all usable ones."""
    reward_mix: float = 0.0
    """λ: the reward is the discriminators' mean at 0, and nears their maximum above and their minimum below."""
    reward_weight: Annotated[float, Between(0.5, 16, log=True)] = Field(4.0, ge=0)
    """Of the policy gradient in the generator's loss."""
    likelihood_weight: float = Field(1.0, ge=0)
    """Of the likelihood in the generator's loss, after pre-training."""
    samples: int = Field(3, ge=2, le=64)
    """Items that the generator draws at a state."""
    discriminator_every: int = Field(1, ge=1)
    """The generator's steps for each step of the discriminators."""
    discriminator_learning_rate: float = Field(0.005, gt=0)
    popular_fakes: bool = True
    """Whether the discriminators also learn to tell the truth from popular items, and explain by that."""
    matches: bool = True
    """Whether a discriminator is told how well a candidate's value matches the history's."""
    generator: str | None = None
    """A saved next-item model of the same log, to start from in place of pre-training."""

    @field_validator("factors", mode="before")
    @classmethod
    def _split_at_commas(cls, names: object) -> object:
        return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


PAPER: dict[str, Any] = {
    **PLAIN_SASREC,
    "dim": 50,
    "layers": 2,
    "heads": 2,
    "max_length": 50,
    "dropout": 0.2,
    "reward_weight": 1,
    "likelihood_weight": 0,
    "popular_fakes": False,
    "matches": False,
}
