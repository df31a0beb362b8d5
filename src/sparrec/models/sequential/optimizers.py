"""Which optimiser updates which of an objective's weights."""

import torch
from torch import nn
from torch.optim import Optimizer

from sparrec.models.sequential.settings import SequentialSettings
from sparrec.nn.policy import Policy
from sparrec.training.muon import Muon, made_of_squares

GAIN_RATE = 6.0  # a network that starts from counts begins with small states, which must be able to grow soon
MUON_RATE = 6.0  # times AdamW's, whose step of the same rate is about that much larger


def optimizers_for(
    objective: nn.Module, policy: Policy, s: SequentialSettings, rate: float, partner_rate: float, from_counts: bool
) -> list[Optimizer]:
    """`rate` scales the policy's learning rate. All other networks learn at `partner_rate`."""
    rate *= s.learning_rate
    tables = {part.weight for part in objective.modules() if isinstance(part, nn.Embedding) and part.sparse}
    encoder = policy.encoder.named_parameters() if s.optimizer == "muon" and rate else ()
    matrices = [weights for name, weights in encoder if "weight" in name and made_of_squares(weights, s.dim)]
    gains = [policy.encoder.norm.weight] if from_counts and s.encoder != "fpmc" and rate else []
    dense, sparse, taken = [], [], {*tables, *matrices, *gains}
    for own, lr, decay in ((True, rate, s.weight_decay), (False, partner_rate, 0.0)):
        weights = [w for name, w in objective.named_parameters() if name.startswith("policy.") == own and lr]
        dense.append({"params": [w for w in weights if w not in taken], "lr": lr, "weight_decay": decay})
        sparse.append({"params": [w for w in weights if w in tables], "lr": lr})
    dense.append({"params": gains, "lr": GAIN_RATE * rate, "weight_decay": s.weight_decay / GAIN_RATE})
    optimizers: list[Optimizer] = [torch.optim.AdamW(dense, betas=(0.9, 0.98), fused=True)]
    if tables:
        optimizers.append(torch.optim.SparseAdam(sparse))
    if matrices:
        optimizers.append(Muon(matrices, s.dim, MUON_RATE * rate, s.weight_decay / MUON_RATE))
    return optimizers
