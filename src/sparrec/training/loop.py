"""The training loop."""

import math
import time
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from sparrec.errors import TrainingError
from sparrec.progress import Advance, showing
from sparrec.spelling import option, setting
from sparrec.training.checkpoint import Checkpoint
from sparrec.training.devices import choose_device, choose_precision
from sparrec.training.memory import reuse_freed_memory
from sparrec.training.phase import Divisible, Phase
from sparrec.training.randomness import kept_randomness, reseed, turn_passed
from sparrec.training.run import PhaseRecord, Run
from sparrec.training.weights import (
    RunningAverage,
    buffers_of,
    load_moments,
    load_weights,
    moments_fit,
    moments_of,
    weights_of,
)

WARM_UP_STEPS = 20
FADING_SHARE = 0.7  # of a phase's time; one that ends before this last part never depends on the clock
READ_EVERY = 32  # steps between looks at the losses: each look makes a GPU wait
SAVE_EVERY_SECONDS = 300  # within a long epoch
MIN_GAIN = 0.005  # over `patience` epochs; a smaller relative gain on validation is kept, but not waited for


class Trainer:
    """Takes a model through its phases. `fingerprint` stands for its data and settings, to check a resumed run."""

    def __init__(self, run: Run, fingerprint: str = "") -> None:
        self.run = run
        reuse_freed_memory()
        device = choose_device(run.device)
        # Fabric's own mixed precision would also round a batch's values, and search every batch for them.
        self.autocast = torch.autocast(device, torch.bfloat16, choose_precision(run.precision, device) == "bf16")
        self.fabric = run.process_group.fabric(device)
        self.checkpoint = Checkpoint(run, fingerprint)

    def train(self, phase: Phase) -> PhaseRecord:
        saved = self.checkpoint.take(phase.name)
        if saved and "under_way" not in saved:
            _load_own(phase.objective, saved["weights"])
            _restore_randomness(saved)
            phase.objective.eval()
            self.checkpoint.finished.append(saved)
            return PhaseRecord(**saved["record"])
        try:
            loop = _PhaseLoop(self, phase)
            if saved:
                loop.restore(saved)
            with kept_randomness(self.fabric.device), showing(phase.name, self.run.progress) as advance:
                record = loop.complete(advance)
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                f"The GPU ran out of memory in phase {phase.name!r}, so training stopped. "
                f"Use {option('device', 'cpu')}, or try less with {setting('batch_size')} or {setting('dim')}"
            ) from error
        if record.stopped_by == "time":
            self.checkpoint.close()  # a resumed run goes on with this phase, not with a later one
        elif self.checkpoint.path is not None:
            weights = {name: array.copy() for name, array in weights_of(phase.objective).items()}
            self.checkpoint.finished.append({"record": asdict(record), "weights": weights, "random": _randomness()})
            self.checkpoint.save()
        return record


def _load_own(objective: torch.nn.Module, weights: dict[str, np.ndarray]) -> None:
    """In an earlier release's checkpoint, a phase may hold networks or counters that it no longer has."""
    own = objective.state_dict()
    load_weights(objective, {name: array for name, array in weights.items() if name in own})


def _randomness() -> np.ndarray:
    """The first weights of the next phase's networks are drawn from wherever this phase's last step left off."""
    return torch.get_rng_state().numpy()


def _restore_randomness(saved: dict[str, Any]) -> None:
    if "random" in saved:  # the first release's checkpoints lack it
        torch.set_rng_state(torch.tensor(saved["random"]))


class _PhaseLoop:
    def __init__(self, trainer: Trainer, phase: Phase) -> None:
        self.run, self.fabric, self.checkpoint, self.phase = trainer.run, trainer.fabric, trainer.checkpoint, phase
        self.autocast, self.group = trainer.autocast, trainer.run.process_group
        self.objective = self.fabric.to_device(phase.objective)
        self.group.broadcast_tensors(self.objective.state_dict().values())
        self.parameters = list(self.objective.parameters())
        self.optimizers = phase.optimizers()
        self.rates = [(group, group["lr"]) for optimizer in self.optimizers for group in optimizer.param_groups]
        self.average = RunningAverage(phase.objective) if phase.average else None
        self.record = PhaseRecord(phase.name)
        self.best: dict[str, np.ndarray] | None = None
        self.step = 0  # within the epoch
        self.idle = True  # however short the time, a phase takes one step
        self.seconds = self.run.seconds_left(phase.time_share)  # that the phase has
        self.sums: dict[str, float] = {}  # of the epoch's figures
        self.counts: dict[str, float] = {}  # of the steps that gave each, as sides that take turns have their own
        self.unread: list[dict[str, torch.Tensor]] = []

    def complete(self, advance: Advance) -> PhaseRecord:
        phase, record = self.phase, self.record
        if phase.must_gain and phase.validate and record.before is None:
            phase.objective.eval()
            record.before = self._validated(phase.validate)
            self._keep_weights()
        while len(record.epochs) < phase.epochs:
            if len(record.epochs) >= phase.least_epochs and self._stalled():
                record.stopped_by = "validation"
                break
            if not self._train_epoch(advance):
                self._save()
                record.stopped_by = "time"
                if self.step:
                    self._end_epoch()
                break
            self._end_epoch()
            if self.checkpoint.due:
                self._save()
        if self.best is not None:
            _load_own(phase.objective, self.best)
        elif self.average:
            self.average.swap()
        self._check_weights()
        # From here on the processes are alike again, in what each played and in what each will draw.
        self.group.broadcast_tensors(phase.objective.state_dict().values())
        _restore_randomness({"random": self.group.broadcast(_randomness())})
        phase.objective.zero_grad()
        phase.objective.eval().cpu()
        return record

    def _train_epoch(self, advance: Advance) -> bool:
        """False if time ran out first."""
        phase, record = self.phase, self.record
        # Every random number follows from the seed and the place in the run, so resuming changes none of them.
        rng = np.random.default_rng([self.run.seed, zlib.crc32(phase.name.encode()), len(record.epochs)])
        batches = phase.batches(rng)
        worker = self.group.worker
        seeds = (rng.integers(2**62, size=len(batches)) + worker.rank).tolist()
        batch = partial(batches.part, worker=worker) if isinstance(batches, Divisible) else batches.__getitem__
        status = self._status()
        phase.objective.train()
        began = saved = time.monotonic()
        while self.step < len(batches) and (time_left := self._time_left()) > 0:
            reseed(seeds[self.step], self.fabric.device)
            self._update(batch(self.step), self._rate(self.step / len(batches), time_left))
            if self.average:
                self.average.update(record.steps, self.step == len(batches))
            if len(self.unread) == READ_EVERY:
                self._read_figures()
                if self.step < len(batches) and self.group.broadcast(time.monotonic() - saved > SAVE_EVERY_SECONDS):
                    self._save()
                    saved = time.monotonic()
            advance(self.step / len(batches), status)
        self._read_figures()
        self.sums["seconds"] = self.sums.get("seconds", 0.0) + self.group.broadcast(time.monotonic() - began)
        return self.step >= len(batches)

    def _time_left(self) -> float:
        """As a share of the phase's."""
        if self.idle or self.run.time_limit is None:
            return 1.0
        return max(0, self.run.seconds_left(self.phase.time_share)) / max(self.seconds, 1e-9)

    def _rate(self, of_epoch: float, time_left: float) -> float:
        """The next step's share of the full learning rate. It rises at first, and falls towards a known end."""
        phase, faded = self.phase, min(1.0, time_left / FADING_SHARE)
        warmth = min(1.0, (self.record.steps + 1) / WARM_UP_STEPS)
        if phase.anneal:
            return warmth * min(faded, 1 - (len(self.record.epochs) + of_epoch) / phase.epochs)
        return warmth * (1 - (1 - faded) * (1 - phase.fade_to))

    def _update(self, batch: Any, factor: float) -> None:
        self.step, self.idle = self.step + 1, False
        self.record.steps += 1
        for parameters, rate in self.rates:
            parameters["lr"] = rate * factor
        with self.autocast:
            figures = self.objective(self.fabric.to_device(batch))
        self.fabric.backward(figures["loss"])
        self.group.average_gradients(self.parameters)
        with self.autocast:  # for Muon's matrix products
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
        self.unread.append({name: figure.detach() for name, figure in figures.items()})

    def _read_figures(self) -> None:
        own = [{name: float(figure) for name, figure in figures.items()} for figures in self.unread]
        for step, parts in enumerate(zip(*self.group.all_gather(own), strict=True), self.record.steps - len(own) + 1):
            for figures in parts:
                if not math.isfinite(figures["loss"]):
                    raise self._diverged(f"The loss became {figures['loss']}", step)
                for name, figure in figures.items():
                    self.sums[name] = self.sums.get(name, 0.0) + figure / len(parts)
                    self.counts[name] = self.counts.get(name, 0.0) + 1 / len(parts)
        self.unread = []

    def _validated(self, validate: Callable[[], float]) -> float:
        """All run it, as it may leave the model ready to answer. Rank 0's score counts."""
        return self.group.broadcast(validate())

    def _end_epoch(self) -> None:
        record = self.record
        seconds = self.sums.pop("seconds")
        figures = {name: total / self.counts[name] for name, total in self.sums.items()} | {"seconds": seconds}
        self.step, self.sums, self.counts = 0, {}, {}
        record.epochs.append(figures)
        if self.phase.validate is None:
            record.best_epoch = len(record.epochs)
            return
        self.phase.objective.eval()
        with self.average.applied() if self.average else nullcontext():
            figures["validation"] = self._validated(self.phase.validate)
            # Of equal scores the later wins, as a small validation set cannot see a model grow surer.
            if len(record.epochs) <= self.phase.burn_in or figures["validation"] == max(self._scores()):
                record.best_epoch = len(record.epochs)
                self._keep_weights()
        if self.run.on_epoch:
            with turn_passed():  # it may wait for another thread
                self.run.on_epoch(self.phase.name, figures["validation"])

    def _keep_weights(self) -> None:
        self.best = {name: array.copy() for name, array in weights_of(self.phase.objective).items()}

    def _scores(self) -> list[float]:
        before = [] if self.record.before is None else [self.record.before]
        epochs = self.record.epochs[self.phase.burn_in :]
        return before + [epoch["validation"] for epoch in epochs if "validation" in epoch]

    def _stalled(self) -> bool:
        scores = self._scores()
        earlier, recent = scores[: -self.phase.patience], scores[-self.phase.patience :]
        return bool(earlier) and max(recent) <= max(earlier) + abs(max(earlier)) * MIN_GAIN

    def _status(self) -> str:
        epochs = self.record.epochs
        words = [f"epoch {len(epochs) + 1}" + ("" if self.phase.validate else f" of {self.phase.epochs}")]
        words += [f"{name} {epochs[-1][name]:.4f}" for name in ("loss", "validation") if epochs and name in epochs[-1]]
        return ", ".join(words)

    def _check_weights(self) -> None:
        if not all(weights.isfinite().all() for weights in self.phase.objective.parameters()):
            raise self._diverged("A weight stopped being a number", self.record.steps)

    def _diverged(self, what: str, step: int) -> TrainingError:
        path = self.checkpoint.path
        kept = f" The last good checkpoint is {path}." if path is not None and path.exists() else ""
        return TrainingError(
            f"{what} in phase {self.phase.name!r} at step {step}, so training stopped. "
            f"Try a lower rate, with {setting('learning_rate')}{kept}"
        )

    def _save(self) -> None:
        if self.checkpoint.path is None:
            return
        self._read_figures()
        self._check_weights()
        under_way = {
            "step": self.step,
            "cases": self.run.cases,
            "sums": self.sums,
            "counts": self.counts,
            "best": self.best,
            "moments": [moments_of(optimizer) for optimizer in self.optimizers],
            "average": [mean.cpu().numpy() for mean in self.average.means] if self.average else [],
            "ranks": self.group.all_gather({} if self.group.is_rank_zero else buffers_of(self.objective)),
            "random": _randomness(),
        }
        weights = weights_of(self.phase.objective)
        self.checkpoint.save({"record": asdict(self.record), "weights": weights, "under_way": under_way})

    def restore(self, saved: dict[str, Any]) -> None:
        state = saved.pop("under_way")
        self.record = PhaseRecord(**saved["record"])
        self.step, self.sums, self.best = state["step"], state["sums"], state["best"]
        self.counts = state.get("counts", dict.fromkeys(self.sums, self.step))  # the first release's lack them
        if state.get("cases", self.run.cases) != self.run.cases:  # scores on other cases are no bar for the new ones
            self.record.before = None
            for epoch in self.record.epochs:
                epoch.pop("validation", None)
        ranks = state.get("ranks", [{}])  # there may now be more of them, or fewer
        _load_own(self.phase.objective, saved.pop("weights") | ranks[self.group.worker.rank % len(ranks)])
        _restore_randomness(state)
        if moments_fit(self.optimizers, state["moments"]):  # an earlier release may have had other optimisers
            for optimizer, moments in zip(self.optimizers, state["moments"], strict=True):
                load_moments(optimizer, moments)
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        self.rates = [(group, rate) for group, (_, rate) in zip(groups, self.rates, strict=True)]
        for mean, array in zip(self.average.means if self.average else [], state["average"], strict=True):
            mean.copy_(torch.from_numpy(array))
