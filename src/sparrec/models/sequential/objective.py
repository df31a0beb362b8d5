"""The objective that every sequential method starts from."""

from typing import Generic

from torch import Tensor, nn
from torch.nn import functional

from sparrec.models.sequential.settings import SettingsT
from sparrec.nn.likelihood import likelihood_loss
from sparrec.nn.policy import Policy, PolicyOutput
from sparrec.nn.products import full_precision
from sparrec.nn.windows import Batch


class Likelihood(nn.Module, Generic[SettingsT]):
    """Makes the logged next item likely. A method adds its own networks, and overrides `losses`."""

    def __init__(self, policy: Policy, settings: SettingsT) -> None:
        super().__init__()
        self.policy, self.settings = policy, settings
        self.length = nn.Linear(settings.dim, 1) if settings.length_weight else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        output = self.policy(batch)
        figures = self.losses(output, batch)
        if self.length is not None:
            with full_precision(output.states):
                error = functional.mse_loss(self.length(output.states)[:, 0], batch.positions.float().log1p())
            figures |= {"loss": figures["loss"] + self.settings.length_weight * error, "length": error}
        return figures

    def losses(self, output: PolicyOutput, batch: Batch) -> dict[str, Tensor]:
        """The "loss" to minimise, and any other figures for the record."""
        return {"loss": self.likelihood(output, batch)}

    def likelihood(self, output: PolicyOutput, batch: Batch, weights: Tensor | None = None) -> Tensor:
        if self.settings.value_weighted:
            worth = batch.values / batch.values.mean().clamp_min(1e-6)
            weights = worth if weights is None else weights * worth
        return likelihood_loss(output, batch, weights)
