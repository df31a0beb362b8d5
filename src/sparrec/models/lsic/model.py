"""LSIC (Zhao et al. 2018): a generator of long and short term, a discriminator of the same shape, and their game.

In the paper's order: factors.py, timeline.py and networks.py make the score, examples.py and pretraining.py train it,
and adversarial.py is the game. generator.py is the scorer without a discriminator, and this file adds one.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sparrec.data import EventLog
from sparrec.models.lsic.adversarial import Adversarial
from sparrec.models.lsic.generator import LongShortScorer, TimeAware
from sparrec.models.lsic.pretraining import Supervised
from sparrec.models.lsic.settings import LSICSettings
from sparrec.models.neural import plays_game
from sparrec.scorer import Outcome, Validate
from sparrec.training import Turns

DISCRIMINATOR_EPOCHS, UNGUIDED_EPOCHS = 1, 2

# Adam is not the paper's choice, but under its SGD the LSTMs never leave their first weights. docs/lsic.md has figures.
PAPER: dict[str, Any] = {
    # The network
    "dim": 5,
    "inputs": 15,
    "hidden": 10,
    "windows": 4,
    "window_days": 7,
    "growth": 1,
    "keys": 0,
    "raters": True,
    "counts": False,
    "shortcut": False,
    "attributes": False,
    "initial_weights": "uniform",
    "candidates": 100,
    # Pretraining
    "factorise": True,
    "factor_ranking": "before",
    "lag": 0,
    "next_window": True,
    "loss": "hinge",
    "squash": True,
    "margin": 0.2,
    "optimizer": "adam",
    "dropout": 0.2,
    "weight_decay": 0.001,
    "clip": 0.2,
    "batch_size": 128,
    "averaging": False,
    # The game
    "samples": 64,
    "anchor": 0,
    "later_rate": 0.01,  # which gives the paper's 0.0001
    "must_gain": False,
    "rerank": False,
}


class LSICScorer(LongShortScorer[LSICSettings]):
    def settings_for(self, log: EventLog) -> LSICSettings:
        s = super().settings_for(log)
        return s.filled(adversarial=plays_game(s, PAPER))

    def refine(self, validate: Validate | None) -> None:
        """Pretrains the discriminator from a copy of the generator, and then sets the two against each other."""
        s = self.settings
        if s.adversarial is False or not (epochs := self.epochs(validate, UNGUIDED_EPOCHS, "adversarial")):
            return
        if s.adversarial_epochs and not self.refitting:
            epochs = s.adversarial_epochs
        phase = partial(self.phase, "adversarial", epochs, s.later_rate, validate=validate, must_gain=s.must_gain)
        if not s.partner:
            self.train(phase(self.objective()))
            return
        discriminator = Supervised(copy.deepcopy(self.network), self.keys, s, "hinge")
        # The copy of a generator that learned the hinge is as good as pre-trained.
        passes = DISCRIMINATOR_EPOCHS if s.early_stopping or s.loss == "hinge" else s.epochs
        self.train(self.phase("discriminator", passes, s.later_rate, discriminator))
        self.train(replace(phase(Adversarial(self.objective(), discriminator, s)), batches=self._turns))

    def _turns(self, rng: np.random.Generator) -> Turns:
        return Turns.by_step(self.batches()(rng), ("generator", "discriminator"))

    def outcomes(self) -> list[Outcome]:
        s = self.settings
        generator = f"the pre-trained {s.joining.upper()} generator" + " with recent popularity added" * s.shortcut
        lacks = "a discriminator" if not s.partner else "" if s.reward_weight else "a reward"
        stage = f"further training without {lacks}" if lacks else "the adversarial phase"
        pretrained, later = (self._best_validation(name) for name in ("training", "adversarial"))
        if s.must_gain or pretrained is None or later is None:
            outcomes = Outcome.of_phase(stage, self.record, "adversarial")
        else:
            outcomes = [Outcome.compared(stage, True, later, pretrained)]
        if outcomes and any(phase.name == "catching up" for phase in self.record):
            outcomes.append(Outcome("a last epoch of pretraining's loss on all events", remark="not validated"))
        return [Outcome(generator), *(outcomes or [Outcome("the adversarial phase", False, "not run")])]

    def _best_validation(self, name: str) -> float | None:
        epochs = (epoch for phase in self.record if phase.name == name for epoch in phase.epochs)
        return max((epoch["validation"] for epoch in epochs if "validation" in epoch), default=None)


class LSIC(TimeAware[LSICSettings]):
    """A top-N from lasting taste, current trends and pictures."""

    name = "lsic"
    scorer_type = LSICScorer
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
