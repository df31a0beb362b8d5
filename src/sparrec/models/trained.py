"""What the models with weights share."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import nn
from torch.optim import Optimizer

from sparrec.data import Attribute, EventLog
from sparrec.data.holdout import Holdout
from sparrec.errors import InputError
from sparrec.models.base import Recommender, SettingsT, Validate
from sparrec.models.new_items import Placing
from sparrec.models.warm import inherit
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures
from sparrec.settings import Among, Between, Open, Settings, left_open
from sparrec.spelling import option
from sparrec.training.phase import Batches, Phase
from sparrec.training.randomness import own_randomness
from sparrec.training.run import Run
from sparrec.training.weights import load_weights, weights_of

UNGUIDED_EPOCHS = 20  # for a log too small to hold anything out
WEIGHT_BYTES = 12  # a weight and Adam's two moments


class Trained(Recommender[SettingsT]):
    """Goes through phases of the shared loop."""

    has_weights = True

    def begin(self, run: Run) -> None:
        from sparrec.training.loop import Trainer  # Fabric takes a second to import, and answering needs none of it

        fingerprint = self._fingerprint(run)
        tasks = run.team.gathered((fingerprint, repr(self), run.time_limit is None, run.checkpoint is None))
        if strays := [rank for rank, task in enumerate(tasks) if task != tasks[0]]:
            raise InputError(
                f"The process of rank {strays[0]} has other events, settings or seed than rank 0. Give all the same "
                f"files and options. For each to train a model of its own, use {option('devices', 1)}."
            )
        self._trainer = Trainer(run, fingerprint)

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        dim = None if self.needs_attributes else getattr(self.settings, "dim", None)
        return {f"dim={dim}": len(log.catalog) * dim * WEIGHT_BYTES} if dim else {}

    def train(self, phase: Phase) -> None:
        self.record.append(self._trainer.train(phase))

    def choose(self, setting: str, options: Iterable[object], validate: Validate | None) -> None:
        super().choose(setting, options, validate and (lambda: self._trainer.run.team.agreed(validate())))

    def can_start_again(self, run: Run, holdout: Holdout) -> bool:
        """Whether there is time to repeat the epochs that were kept, with the held-out events in them."""
        seconds = sum(epoch["seconds"] for phase in self.record for epoch in phase.epochs[: phase.best_epoch])
        return 1.2 * seconds / (1 - holdout.split.held.mean()) < run.seconds_left()

    def _fingerprint(self, run: Run) -> str:
        """Of all that a resumed run must share with the first. It may go on for longer."""
        log = self.log
        digest = hashlib.sha256(f"{self.name} {run.seed} {log.event_types} {len(log.catalog)}".encode())
        digest.update(b"" if self.earlier is None else f"after {self.earlier.record}".encode())
        features = item_features(list(log.catalog.attributes.values()), len(log.catalog))
        for array in (log.offsets, log.items, log.kinds, log.visits, log.times, self.worth(log), *features):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        settings = self.settings.model_dump(mode="json", exclude={"epochs", "patience"})
        return "\n".join([digest.hexdigest(), *(f"{name}={value!r}" for name, value in settings.items())])


class NetworkSettings(Settings):
    dim: Annotated[int, Among((16, 32, 64, 128))] = Field(32, ge=1, le=4096)
    """Numbers in an item's vector."""
    attributes: bool = True
    """Whether an item's vector draws on its columns."""
    learning_rate: Annotated[float, Between(0.001, 0.05, log=True)] = Field(0.01, gt=0)
    weight_decay: Annotated[float, Between(0.001, 1, log=True)] = Field(0.0, ge=0)
    batch_size: Open[int] = left_open(ge=1, le=1_000_000)
    epochs: int = Field(100, ge=1)
    """The most passes of each phase."""
    early_stopping: bool = True
    """With false: exactly `epochs` passes over all events, and nothing is held out."""
    patience: int = Field(5, ge=1)
    """Training stops once this many epochs together gain under 0.5% on validation."""


NetworkSettingsT = TypeVar("NetworkSettingsT", bound=NetworkSettings)


class OneNetwork(Trained[NetworkSettingsT]):
    """A small network that maps a batch to its loss. A method supplies `build`, `batches` and `scores`."""

    finds: ClassVar[str] = "taste"
    network: Any

    @abstractmethod
    def build(self, features: ItemFeatures) -> nn.Module: ...

    @abstractmethod
    def batches(self) -> Callable[[np.random.Generator], Batches]: ...

    def teach(self, validate: Validate | None, epochs: int, again: str) -> None:
        """All phases, from fresh weights. `again` ends their names."""
        self.train(self.phase("training" + again, epochs, validate))

    def columns(self) -> list[Attribute]:
        """What the network is told of the items."""
        return list(self.log.catalog.attributes.values()) if self.settings.attributes else []

    @property
    def validates(self) -> bool:
        return self.settings.early_stopping

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.begin(replace(run, precision="fp32"))  # these networks are too small to gain from bf16
        unguided = validate is None and self.settings.early_stopping
        with own_randomness(run.seed):
            self._start()
            self.teach(validate, min(self.settings.epochs, UNGUIDED_EPOCHS) if unguided else self.settings.epochs, "")

    def learn_rest(self, run: Run, holdout: Holdout) -> None:
        with own_randomness(run.seed):
            if self.can_start_again(run, holdout):
                self._start()
                self.teach(None, self.epochs_kept("training"), " on all events")
            else:
                self.catch_up()

    def catch_up(self) -> None:
        """Learns the held-out events briefly, where there is no time to start again."""
        self.train(replace(self.phase("catching up", 1, None), average=False, anneal=True))

    def epochs_kept(self, name: str) -> int:
        return next(phase.best_epoch for phase in self.record if phase.name == name)

    def phase(
        self, name: str, epochs: int, validate: Validate | None, objective: nn.Module | None = None, rate: float = 1.0
    ) -> Phase:
        """`rate` scales the learning rate."""
        s, module = self.settings, objective or self.network
        rate *= s.learning_rate

        def optimizers() -> list[Optimizer]:
            return [torch.optim.AdamW(module.parameters(), rate, weight_decay=s.weight_decay, fused=True)]

        phase = Phase(name, module, optimizers, self.batches(), epochs, validate, s.patience, average=True)
        return replace(phase, time_share=0.8) if validate else phase

    def learned(self) -> dict[str, Any]:
        return {"features": self.features._asdict(), "weights": weights_of(self.network)}

    def restore(self, learned: dict[str, Any]) -> None:
        self.features = ItemFeatures(**learned["features"])
        with own_randomness(0):
            self.network = self.build(self.features).eval()
        load_weights(self.network, learned["weights"])

    def take_in(self, placing: Placing) -> None:
        self.restore(self.learned() | self.widened(placing))

    def widened(self, placing: Placing) -> dict[str, Any]:
        """The parts of `learned` that have a row for each item."""
        return {"features": placing.features(self.columns())._asdict(), "weights": placing.weights(self.network)}

    def warm_up(self) -> None:
        """Gives a new network the weights of the model that this one goes on from, if there is one."""
        inherit(self.network, self.earlier and self.earlier.network)

    def _start(self) -> None:
        self.features = item_features(self.columns(), len(self.log.catalog))
        self.network = self.build(self.features)
        self.warm_up()
