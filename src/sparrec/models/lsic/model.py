"""LSIC: a generator of long and short term, then a discriminator of the same shape, then the two against each other."""

import copy
from dataclasses import replace
from typing import Any, ClassVar

from torch import nn

from sparrec.models.base import Validate
from sparrec.models.lsic.base import LongShortModel
from sparrec.models.lsic.objective import Adversarial, Supervised
from sparrec.models.lsic.settings import PAPER, LSICSettings

DISCRIMINATOR_EPOCHS, UNGUIDED_EPOCHS = 1, 2
LATER_RATE = 0.3  # of the first phase's learning rate


class LSIC(LongShortModel[LSICSettings]):
    """A top-N from lasting taste, current trends and pictures."""

    name = "lsic"
    settings_type = LSICSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}

    def refine(self, generator: Supervised, validate: Validate | None, again: str) -> None:
        s = self.settings
        epochs = s.epochs if validate or not s.early_stopping else min(s.epochs, UNGUIDED_EPOCHS)
        if not (epochs := self.epochs_kept("adversarial") if again else epochs):
            return
        objective: nn.Module = generator
        if s.partner:
            discriminator = Supervised(copy.deepcopy(self.network), self.keys, s, "hinge")
            passes = DISCRIMINATOR_EPOCHS if s.early_stopping else s.epochs
            self.train(self.phase("discriminator" + again, passes, None, discriminator, LATER_RATE))
            objective = Adversarial(generator, discriminator, s)
        self.train(replace(self.phase("adversarial" + again, epochs, validate, objective, LATER_RATE), must_gain=True))
