"""LARA's settings."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sparrec.models.trained import NetworkSettings
from sparrec.settings import Among, Between, Open, left_open

PAPER: dict[str, Any] = {
    "similarity": "cosine",
    "pairs": 0,
    "dim": 32,
    "anchor": 0,
    "partner_weight": 1,
    "learning_rate": 0.001,
    "patience": 10,
}


class LARASettings(NetworkSettings):
    similarity: Literal["whitened", "cosine"] = "whitened"
    """How an imagined user is matched: to counts, discounting what many items share, or by cosine to 0/1 profiles."""
    users: Literal["attributes", "interactions"] = "attributes"
    """Whether a user is described by the attributes of what they like, or by the items themselves."""
    pairs: Annotated[int, Among((0, 500, 2000, 4000))] = Field(2000, ge=0, le=10_000)
    """So many of the commonest pairs of values are values of their own, such as Western and the 1960s."""
    max_labels: int = Field(6000, ge=1, le=20_000)
    """The most values, pairs included, as memory grows with the square. The rarest are dropped."""
    l2: Annotated[Open[float], Between(0.5, 200, log=True)] = left_open(ge=0.001)
    """The higher, the less the whitening trusts a rare value. Left open, validation picks."""
    dim: int = Field(16, ge=1, le=1024)
    """Numbers that each attribute's generator gives."""
    hidden: int = Field(100, ge=1, le=4096)
    """Numbers in a layer of the merging network, and of the discriminator."""
    partner: bool = True
    """With false, the generator takes as many steps on the supervised loss alone."""
    uninterested: bool = True
    """Whether the discriminator also learns to reject real users who do not like the item."""
    partner_weight: Annotated[float, Between(0.001, 1, log=True)] = Field(0.01, ge=0)
    """The weight of fooling the discriminator, in the generator's loss."""
    anchor: float = Field(1.0, ge=0)
    """The weight of the supervised loss beside that."""
    samples: int = Field(8, ge=1, le=256)
    """Fans drawn for each item in a step, and as many uninterested users."""
    batch_size: Open[int] = Field(64, ge=1, le=4096)
    """Items in a step."""
    learning_rate: Annotated[float, Between(0.0003, 0.01, log=True)] = Field(0.003, gt=0)
    patience: int = Field(3, ge=1)
