"""The life cycle of every method with weights: reset, pretrain and refine; then again on all events, or fine-tune."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, cast

import numpy as np
import torch
from pydantic import Field
from torch import nn
from torch.optim import Optimizer

from sparrec.data import Attribute, EventLog
from sparrec.data.holdout import Holdout
from sparrec.errors import InputError, notify
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures
from sparrec.scorer import ColdStart, Increment, Scorer, SettingsT, Validate
from sparrec.scorer.increment import LATEST
from sparrec.settings import Among, Between, Open, Settings, left_open
from sparrec.spelling import option
from sparrec.training import Batches, Phase, Run, inherit, load_weights, own_randomness, weights_of
from sparrec.training.checkpoint import fingerprint_of, resumed_settings
from sparrec.training.row_rates import with_row_rates

UNGUIDED_EPOCHS = 20  # for a log too small to hold anything out
LENGTH = {"epochs", "patience"}  # a resumed run may go on for longer
WEIGHT_BYTES = 12  # a weight and Adam's two moments
UPDATE_STEPS = 30  # of an update, at least
UPDATE_RATE, NEW_ITEM_RATE = 0.3, 3.0  # times the learning rate
FULL_RATE_FROM = 0.2  # the share of the log that is new
REPLAYED, LEAST_REPLAYED = 3, 2000  # other users' events in an epoch: for each new event, and in all


class NetworkSettings(Settings):
    dim: Annotated[int, Among((16, 32, 64, 128))] = Field(32, ge=1, le=4096)
    """The embedding dimension."""
    attributes: bool = True
    """Whether an item's embedding draws on its columns."""
    learning_rate: Annotated[float, Between(0.001, 0.05, log=True)] = Field(0.01, gt=0)
    weight_decay: Annotated[float, Between(0.001, 1, log=True)] = Field(0.0, ge=0)
    batch_size: Open[int] = left_open(ge=1, le=1_000_000)
    epochs: int = Field(100, ge=1)
    """The most passes of each phase."""
    early_stopping: bool = True
    """With false: exactly `epochs` passes over all events, and nothing is held out."""
    patience: int = Field(5, ge=1)
    """Training stops once this many epochs together gain under 0.5% on validation."""


def plays_game(settings: Any, preset: dict[str, Any] | None = None) -> bool:
    """Whether an adversarial phase is wanted: where no second stage stands in for it, or its own settings are set."""
    changed, beside_preset = (
        {name for name in settings.of_the_game if getattr(settings, name) != getattr(start, name)}
        for start in (settings.of({}), settings.of(preset or {}))
    )
    # A preset sets some of them itself, and may still be run without the phase.
    if settings.adversarial is False and (own := min(changed, beside_preset, key=len)):
        raise InputError(f"{min(own)} is a setting of the adversarial phase. Leave out either it or adversarial=false.")
    return bool(changed) or not (settings.rerank and settings.early_stopping)


class NeuralScorer(Scorer[SettingsT]):
    """A method writes `build`, `batches` and a way to score. Its settings have those of `NetworkSettings`."""

    has_weights = True
    mixed_precision: ClassVar[bool] = False  # small networks gain nothing from bf16
    network: Any
    _objective: nn.Module | None = None  # of pretraining
    refitting = False  # whether the phases are being repeated on all events

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.begin(run)
        with own_randomness(run.seed):
            self.train_from_scratch(validate)

    def refit(self, run: Run, holdout: Holdout) -> None:
        self._trainer.run = run  # which may have been given more time
        with own_randomness(run.seed):
            self.refitting = self.can_retrain(run, holdout)
            if self.refitting:
                self.train_from_scratch(None)
            else:
                self.fine_tune()
        self.refitting, self._objective = False, None
        del self._trainer

    def learn_increment(self, increment: Increment, run: Run) -> None:
        data, record = self.data, self.record
        with own_randomness(run.seed):
            self.carry_over(increment)
            if increment.events:
                self.data, self.record = increment.sample, list(record)
                self.begin(run)
                self.train_on_sample(increment)
                del self._trainer
        self.data, self.record, self._objective = data, record, None

    def train_from_scratch(self, validate: Validate | None) -> None:
        self.reset()
        self.pretrain(validate)
        self.refine(validate)

    # What a method may change

    def build(self, features: ItemFeatures) -> nn.Module:
        """The network, with fresh weights."""
        raise NotImplementedError

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        """What makes an epoch's batches."""
        raise NotImplementedError

    def settings_for(self, log: EventLog) -> SettingsT:
        return self.requested.filled(batch_size=int(np.clip(len(log) // 50, 64, 8192)))

    def objective(self) -> nn.Module:
        """Maps a batch to the "loss" of pretraining and fine-tuning. By default the network does that itself."""
        return self.network

    def columns(self) -> list[Attribute]:
        """What the network is told of the items."""
        return self.log.catalog.columns if self._training.attributes else []

    def optimizers(self, objective: nn.Module, rate: float) -> list[Optimizer]:
        """`rate` scales the learning rate."""
        rate, decay = rate * self._training.learning_rate, self._training.weight_decay
        return [torch.optim.AdamW(objective.parameters(), rate, weight_decay=decay, fused=True)]

    def reset(self) -> None:
        self.features = item_features(self.columns(), len(self.log.catalog))
        self.network = self.build(self.features)
        if self.previous is not None:
            self.inherit_weights()

    def inherit_weights(self) -> None:
        """For a warm start."""
        inherit(self.network, self.previous.network)

    def pretrain(self, validate: Validate | None, **options: Any) -> None:
        self._objective = self.objective()
        self.train(self.phase("training", self.epochs(validate), validate=validate, **options))

    def refine(self, validate: Validate | None) -> None:
        """A method's further phases, such as those against its partner."""

    def can_retrain(self, run: Run, holdout: Holdout) -> bool:
        """Whether there is time to repeat the epochs that were kept, with the held-out events in them."""
        seconds = sum(epoch["seconds"] for phase in self.record for epoch in phase.epochs[: phase.best_epoch])
        return 1.2 * seconds / (1 - holdout.split.held.mean()) < run.seconds_left()

    def fine_tune(self, epochs: int = 1, rate: float = 1.0) -> None:
        """Learns the held-out events briefly, in place of retraining."""
        self.train(self.phase("catching up", epochs, rate, average=False, anneal=True))

    def carry_over(self, increment: Increment) -> None:
        """A new network for all items, which answers as the earlier one did. New items start as in a cold start."""
        self.reset()
        drawn, guessed = weights_of(self.network), increment.cold_start.weights(self.network)
        for name in [name for name in guessed if name.endswith("ids.weight")]:  # those with events must not start alike
            guessed[name][increment.first_met] += drawn[name][increment.first_met]
        load_weights(self.network, guessed)
        self.network.eval()

    def train_on_sample(self, increment: Increment) -> None:
        """Experience replay. The new events get as many epochs as the old ones did, each beside other old ones."""
        self._objective, share = self.objective(), increment.events / len(increment.source)
        rate = float(np.clip(math.sqrt(share / FULL_RATE_FROM), UPDATE_RATE, 1))
        others = max(LEAST_REPLAYED, REPLAYED * increment.events)
        latest = min(LATEST, getattr(self.settings, "max_length", None) or LATEST)

        def batches(rng: np.random.Generator) -> Batches:
            self.data = increment.drawn(others, latest, rng)
            return self.batches()(rng)

        phase = replace(self.phase("updating", 1, rate, average=False, anneal=True), batches=batches)
        trained = max((own.best_epoch for own in self.record if own.name == "training"), default=0)
        epochs = max(trained, math.ceil(UPDATE_STEPS / max(1, len(batches(np.random.default_rng(0))))))
        # An item that has had few events so far has the furthest to go.
        factors = 1 + (NEW_ITEM_RATE / rate - 1) * increment.new_shares

        def optimizers() -> Sequence[Optimizer]:
            return with_row_rates(phase.optimizers(), phase.objective, factors)

        self.train(replace(phase, epochs=min(epochs, UNGUIDED_EPOCHS, self._training.epochs), optimizers=optimizers))

    # What its phases are made with

    def begin(self, run: Run) -> None:
        from sparrec.training.loop import Trainer  # Fabric takes a second to import, and inference needs none of it

        digest, requested = self._digest(run), self.requested.model_dump()
        if (stored := resumed_settings(run, digest)) is not None:  # whose release may have had other defaults
            chosen = {name: stored.get(name) for name in requested.keys() - LENGTH if requested[name] is None}
            # That release ran as today's default of a later setting does, whatever a preset now says of it.
            fields = type(self.settings).model_fields
            chosen |= {name: fields[name].default for name in fields.keys() - stored.keys() - LENGTH}
            own = self.settings.model_dump(mode="json")
            if kept := sorted(f"{name}={value}" for name, value in chosen.items() if value not in (None, own[name])):
                notify(
                    f"The run goes on with its checkpoint's settings, which are not the defaults: {', '.join(kept)}."
                )
            self.settings = self.settings.of(own | chosen)
        fingerprint = fingerprint_of(digest, self.settings.model_dump(mode="json", exclude=LENGTH))
        tasks = run.process_group.all_gather((fingerprint, requested, run.time_limit is None, run.checkpoint is None))
        if strays := [rank for rank, task in enumerate(tasks) if task != tasks[0]]:
            raise InputError(
                f"The process of rank {strays[0]} has other events, settings or seed than rank 0. Give all the same "
                f"files and options. For each to train a model of its own, use {option('devices', 1)}."
            )
        self._trainer = Trainer(run if self.mixed_precision else replace(run, precision="fp32"), fingerprint)

    def train(self, phase: Phase) -> None:
        self.record.append(self._trainer.train(phase))

    def phase(
        self,
        name: str,
        epochs: int,
        rate: float = 1.0,
        objective: nn.Module | None = None,
        validate: Validate | None = None,
        **options: Any,
    ) -> Phase:
        """By default with the objective of pretraining. `rate` scales the learning rate; `options` are a `Phase`'s."""
        s, module = self._training, objective or cast(nn.Module, self._objective)
        average, time_share = getattr(s, "averaging", True), 0.8 if validate else 1
        usual: dict[str, Any] = {"patience": s.patience, "average": average, "time_share": time_share}
        optimizers, name = partial(self.optimizers, module, rate), f"{name} on all events" if self.refitting else name
        return Phase(name, module, optimizers, self.batches(), epochs, validate, **usual | options)

    def epochs(self, validate: Validate | None, unguided: int = UNGUIDED_EPOCHS, phase: str = "training") -> int:
        """The most that a phase gets. When it is repeated, as many as validation kept of it, which may be none."""
        s = self._training
        if self.refitting:
            return next(record.best_epoch for record in self.record if record.name == phase)
        return min(s.epochs, unguided) if validate is None and s.early_stopping else s.epochs

    # The rest of a scorer

    @property
    def validates(self) -> bool:
        return self._training.early_stopping

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        dim = None if self.needs_attributes else getattr(self.settings, "dim", None)
        return {f"dim={dim}": len(log.catalog) * dim * WEIGHT_BYTES} if dim else {}

    def learned(self) -> dict[str, Any]:
        return {"features": self.features._asdict(), "weights": weights_of(self.network)}

    def restore(self, learned: dict[str, Any]) -> None:
        self.features = ItemFeatures(**learned["features"])
        with own_randomness(0):
            self.network = self.build(self.features).eval()
        load_weights(self.network, learned["weights"])

    def add_items(self, cold_start: ColdStart) -> None:
        self.restore(self.learned() | self.with_new_items(cold_start))

    def with_new_items(self, cold_start: ColdStart) -> dict[str, Any]:
        """The parts of `learned` that have a row for each item."""
        return {"features": cold_start.features(self.columns())._asdict(), "weights": cold_start.weights(self.network)}

    @property
    def _training(self) -> NetworkSettings:
        return cast(NetworkSettings, self.settings)

    def _digest(self, run: Run) -> str:
        """Of all that a resumed run must share with the first, besides its settings."""
        log = self.log
        digest = hashlib.sha256(f"{self.name} {run.seed} {log.event_types} {len(log.catalog)}".encode())
        digest.update(b"" if self.previous is None else f"after {self.previous.record}".encode())
        features = item_features(log.catalog.columns, len(log.catalog))
        for array in (log.offsets, log.items, log.kinds, log.visits, log.times, self.worth(log), *features):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()
