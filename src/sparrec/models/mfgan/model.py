"""MFGAN (Ren et al. 2020): a next-item generator, trained against one discriminator for each item attribute.

It has three phases: the generator alone, the discriminators alone, and then the two in turns. The generator is the
shared sequential policy. The discriminators are in networks.py, and the losses in objectives.py.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from sparrec.data import EventLog, Queries
from sparrec.data.splits import Cases
from sparrec.errors import InputError
from sparrec.models.mfgan.networks import (
    AGAINST_GENERATOR,
    AGAINST_POPULAR,
    Discriminators,
    choose_factors,
    factors_of,
    step_scores,
)
from sparrec.models.mfgan.objectives import AdversarialTraining, DiscriminatorTraining, shared_places
from sparrec.models.mfgan.settings import PAPER, MFGANSettings
from sparrec.models.neural import plays_game
from sparrec.models.registry import load
from sparrec.models.sequential.batches import Batching
from sparrec.models.sequential.model import FINE_TUNING_RATE, SequentialScorer
from sparrec.models.sequential.settings import events_of
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemTower
from sparrec.nn.windows import Windows
from sparrec.recommender import Recommender
from sparrec.scorer import ColdStart, Increment, Outcome, Validate
from sparrec.scorer.abilities import Factors
from sparrec.spelling import setting
from sparrec.training import Phase, Turns, inherit, load_weights, own_randomness, weights_of
from sparrec.training.turns import Side

DISCRIMINATOR_DIM, DISCRIMINATOR_HEADS = 32, 2
DISCRIMINATOR_STEPS = 300  # they sit at chance for a while, so validation may stop them only after so many
DISCRIMINATOR_PATIENCE, ADVERSARIAL_PATIENCE = 3, 2  # epochs
ADVERSARIAL_RATE = 0.3  # of the pretraining's learning rate
AUC_CASES = 4000


class MFGANScorer(SequentialScorer[MFGANSettings]):
    discriminators: Discriminators | None = None

    @property
    def later_phases(self) -> float:  # type: ignore[override]
        return 0 if self.settings.adversarial is False else 0.3

    @property
    def named_factors(self) -> tuple[str, ...] | None:
        return self.requested.factors and self.settings.factors

    @property
    def given_a_network(self) -> bool:
        return super().given_a_network or self.settings.generator is not None

    def settings_for(self, log: EventLog) -> MFGANSettings:
        requested = self.requested
        chosen = requested.model_dump() | {"factors": choose_factors(log.catalog, requested.factors)}
        if requested.discriminators is not None:  # a wrong file is refused before the generator's long training
            load_next_item(requested.discriminators, log, "discriminators")
        if requested.generator is not None:
            chosen |= requested.settled_by(load_next_item(requested.generator, log).settings)
        return requested.of(chosen).filled(adversarial=plays_game(requested, PAPER)).suited_to(log)

    def train_from_scratch(self, validate: Validate | None) -> None:
        if self.settings.generator is None:
            super().train_from_scratch(validate)
        else:
            generator = load_next_item(self.settings.generator, self.log)
            self.features, self.network = generator.features, generator.network
            self._objective = self.objective()
            self.refine(validate)

    def refine(self, validate: Validate | None) -> None:
        s = self.settings
        if s.adversarial is False:  # a checkpoint of release 0.1 leaves it open
            return
        held_out = validate and self._trainer.run.validation
        if s.partner and s.reward == "discriminators":
            self.discriminators = self._new_discriminators()
            if self.previous and self.previous.settings.factors == s.factors:
                inherit(self.discriminators, self.previous.discriminators)
            if s.discriminators is None:
                self._pretrain_discriminators(held_out)
            else:
                self._take_discriminators(s.discriminators)
        if s.rounds is not None:
            self._play("adversarial", s.rounds, None)
        elif rounds := self.epochs(validate, unguided=2, phase="adversarial"):
            self._play("adversarial", rounds, validate)
        if held_out and self.discriminators is not None and self._kept_rounds:
            self._record_aucs(self._aucs(held_out)())

    def _pretrain_discriminators(self, held_out: Cases | None) -> None:
        """Until they get no better at telling held-out events from the generator's draws."""
        s, batches = self.settings, self._discriminator_batches()
        least = math.ceil(DISCRIMINATOR_STEPS / max(1, len(batches(np.random.default_rng(0)))))
        aucs = self._aucs(held_out) if held_out else None
        epochs = s.epochs if aucs else self.epochs(None, unguided=least, phase="discriminators")
        share = 1 if self.refitting else (0.8 if aucs else 1) - self.later_phases / 2
        validate = (lambda: float(aucs().mean())) if aucs else None
        phase = self.phase("discriminators", epochs, 0, self._game(DiscriminatorTraining), validate, time_share=share)
        stopping: dict[str, Any] = {"least_epochs": least, "patience": DISCRIMINATOR_PATIENCE, "anneal": not aucs}
        self.train(replace(phase, batches=batches, average=False, **stopping))
        if aucs:
            for epoch in self.record[-1].epochs:  # elsewhere in the record, validation means the generator's lists
                if "validation" in epoch:
                    epoch["auc"] = epoch.pop("validation")
            self._record_aucs(aucs())

    def _take_discriminators(self, path: str) -> None:
        source, own = load_next_item(path, self.log, "discriminators"), cast(Discriminators, self.discriminators)
        theirs = list(source.factors()) if isinstance(source, MFGANScorer) else []
        if missing := [factor for factor in self.factors() if factor not in theirs]:
            raise InputError(
                f"{path} has none of the paper's discriminators for {missing[0]}. Train it with "
                f"{setting('adversarial', True)} and these factors, or leave out the setting discriminators."
            )
        given = cast(Discriminators, cast(MFGANScorer, source).discriminators)
        weights = given.weights_for([theirs.index(factor) for factor in self.factors()])
        if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in own.state_dict().items()}:
            raise InputError(
                f"The discriminators of {path} have another shape. Use its items and its settings, or leave out the "
                "setting discriminators."
            )
        own.load_state_dict(weights)
        own.eval()

    def _play(self, name: str, rounds: int, validate: Validate | None) -> None:
        s = self.settings
        rate = s.adversarial_learning_rate / s.learning_rate if s.adversarial_learning_rate else ADVERSARIAL_RATE
        phase = self.phase(name, rounds, rate, self._game(AdversarialTraining), validate, must_gain=True)
        if name == "adversarial" and self._trainer.run.refit_follows and not self.refitting:
            phase = replace(phase, time_share=0.8)  # fixed rounds too must leave time for the held-out events
        self.train(replace(phase, batches=self.turns, patience=self.requested.patience or ADVERSARIAL_PATIENCE))

    def turns(self, rng: np.random.Generator) -> Turns:
        """One adversarial epoch. The generator goes first."""
        s, own = self.settings, self.batches()
        passes: list[tuple[Side, Any]] = [
            ("generator", own(rng)) for _ in range(s.discriminator_every if s.turns == "pass" else 1)
        ]
        if self.discriminators is None:
            return Turns.by_pass(passes)
        theirs = self._discriminator_batches()(rng)
        if s.turns == "pass":
            return Turns.by_pass([*passes, ("discriminator", theirs)])
        schedule = []
        for side, batches, step in Turns.by_pass(passes).schedule:
            schedule.append((side, batches, step))
            if step % s.discriminator_every == 0:
                schedule.append(("discriminator", theirs, step % len(theirs)))
        return Turns(schedule)

    def fine_tune(self, epochs: int = 1, rate: float = FINE_TUNING_RATE) -> None:
        if self.discriminators is not None:  # they too have the held-out events and the longer windows to learn
            events = min(len(self.data.state), DISCRIMINATOR_STEPS * self.settings.batch_size / 2)
            objective = self._game(DiscriminatorTraining)
            phase = self.last_phase("discriminators on all events", events, 0, objective=objective, time_share=0.87)
            batches = replace(cast(Batching, phase.batches), size=self._discriminator_batches().size)
            self.train(replace(phase, batches=batches))
        super().fine_tune(epochs, rate)
        if self._kept_rounds:  # the likelihood alone has undone what they gained
            self._play("adversarial on all events", self._kept_rounds, None)

    def carry_over(self, increment: Increment) -> None:
        super().carry_over(increment)
        if self.discriminators is not None:
            self.discriminators = self._new_discriminators().eval()
            inherit(self.discriminators, self.previous.discriminators)
            load_weights(self.discriminators, increment.cold_start.weights(self.discriminators))

    def train_on_sample(self, increment: Increment) -> None:
        super().train_on_sample(increment)
        if self.discriminators is not None:
            phase = self.phase("discriminators", 1, 0, self._game(DiscriminatorTraining), average=False, anneal=True)
            self.train(replace(phase, batches=self._discriminator_batches()))
        if self._kept_rounds:
            self._play("adversarial on the sample", 1, None)

    def last_phase(self, name: str, events: float, rate: float, **options: Any) -> Phase:
        return super().last_phase(name, events, rate, **{"time_share": 0.94 if self._kept_rounds else 1} | options)

    @property
    def _kept_rounds(self) -> int:
        return next((phase.best_epoch for phase in self.record if phase.name == "adversarial"), 0)

    def _game(self, kind: type[DiscriminatorTraining]) -> DiscriminatorTraining:
        counts = self.data.counts if self.discriminators is None else self._counts
        return kind(self.policy, self.settings, self.discriminators, counts)

    def _discriminator_batches(self) -> Batching:
        batches, histories = self.batches(), self.settings.discriminator_batch_histories
        if histories is None:
            return batches
        return replace(batches, size=events_of(histories, self.data.state.lengths, self.settings.max_length))

    def _aucs(self, held_out: Cases) -> Callable[[], np.ndarray]:
        """Gives outputs × factors: how often a validation case's item outscores a draw of the generator as it is now.

        With `popular_fakes` there is a second row, against items drawn by popularity.
        """
        s, rng, random = self.settings, np.random.default_rng(0), torch.Generator().manual_seed(0)
        cases = held_out.sample(AUC_CASES, rng)
        before, true = self.data.states(cases.queries), cases.queries.log.items[cases.answers[cases.offsets[:-1]]]
        usable = np.flatnonzero((before.ends > before.starts) & self.data.knows(true))
        before, true, drawn = before[usable], true[usable], np.empty((len(usable), s.samples), dtype=np.int64)
        with torch.inference_mode():
            for rows, output in self._outputs(before):
                probs = self.log_probs(output, before[rows]).exp().cpu()
                drawn[rows] = torch.multinomial(probs, s.samples, replacement=True, generator=random).numpy()
        fakes = {AGAINST_GENERATOR: drawn}
        if s.popular_fakes:
            fakes[AGAINST_POPULAR] = rng.choice(len(self._counts), drawn.shape, p=self._counts / self._counts.sum())

        def aucs(output: int) -> np.ndarray:
            items = np.column_stack([true, fakes[output]])
            asked = before[np.arange(len(items)).repeat(items.shape[1])]
            return paired_auc(self._scores(asked, items.ravel(), output).reshape(*items.shape, len(self.factors())))

        return lambda: np.stack([aucs(output) for output in fakes])

    def _record_aucs(self, aucs: np.ndarray) -> None:
        """Beside the epoch that was kept."""
        if (phase := self.record[-1]).best_epoch:
            for factor, auc in zip(self.factors(), aucs[AGAINST_GENERATOR].tolist(), strict=True):
                phase.epochs[phase.best_epoch - 1][f"auc of {factor}"] = auc

    def outcomes(self) -> list[Outcome]:
        s, phases = self.settings, {phase.name: phase for phase in self.record}
        generator = "a generator trained by likelihood" if s.generator is None else "the given generator"
        outcomes = [Outcome(generator), *super().outcomes()]
        if (phase := phases.get("discriminators")) and phase.epochs:
            aucs = [auc for name, auc in phase.epochs[phase.best_epoch - 1].items() if name.startswith("auc of ")]
            remark = f"mean AUC {np.mean(aucs):.2f} against the generator's draws, on validation" if aucs else ""
            additions = " with sparrec's additions" * (s.matches or s.popular_fakes)
            outcomes.append(Outcome(f"the paper's discriminators{additions}", remark=remark))
        elif s.discriminators is not None and self.discriminators is not None:
            outcomes.append(Outcome("the given discriminators"))
        rewarded = "the policy gradient" + ("" if s.reward == "discriminators" else f" with reward={s.reward}")
        stage = rewarded if s.partner and s.reward_weight else "further epochs of the likelihood"
        return outcomes + Outcome.of_phase(stage, self.record, "adversarial")

    def partner_rate(self) -> float:
        return self.settings.discriminator_learning_rate

    def factors(self) -> Factors:
        return {} if self.discriminators is None else self._factors()

    def factor_scores(self, queries: Queries, items: np.ndarray, progress: bool = False) -> np.ndarray:
        return self._scores(
            queries, items, AGAINST_POPULAR if self.settings.popular_fakes else AGAINST_GENERATOR, progress
        )

    def _scores(self, queries: Queries, items: np.ndarray, output: int, progress: bool = False) -> np.ndarray:
        discriminators = cast(Discriminators, self.discriminators)
        device, places = discriminators.slopes.device, shared_places(self.policy)  # a GPU only during a phase

        def logits_of(used: Tensor, windows: Windows, columns: Tensor, candidates: Tensor) -> Tensor:
            windows = Windows(*(part.to(device) for part in windows))
            logits = discriminators(used.to(device), windows, columns.to(device), candidates.to(device), places)
            return logits[..., output].cpu()

        return step_scores(logits_of, len(self.factors()), self.settings.max_length, queries, items, progress)

    def learned(self) -> dict[str, Any]:
        if self.discriminators is None:
            return super().learned()
        return super().learned() | {"discriminators": weights_of(self.discriminators), "counts": self._counts}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        if "discriminators" in learned:
            with own_randomness(0):
                self.discriminators = self._new_discriminators(learned["counts"]).eval()
            load_weights(self.discriminators, learned["discriminators"])

    def with_new_items(self, cold_start: ColdStart) -> dict[str, Any]:
        if self.discriminators is None:
            return super().with_new_items(cold_start)
        own = {"discriminators": cold_start.weights(self.discriminators), "counts": cold_start.padded(self._counts)}
        return super().with_new_items(cold_start) | own

    def _factors(self) -> Factors:
        """Popularity is as the discriminators learned it."""
        factors = factors_of(self.log.catalog, self._counts)
        if not (own := {name: factors[name] for name in self.settings.factors if name in factors}):
            raise InputError("Only the re-ranker has those factors. For the adversarial phase, name item_id too.")
        return own

    def _new_discriminators(self, counts: np.ndarray | None = None) -> Discriminators:
        s, self._counts = self.settings, self.data.counts if counts is None else counts
        dim, heads = (
            (DISCRIMINATOR_DIM, DISCRIMINATOR_HEADS) if shared_places(self.policy) is None else (s.dim, s.heads)
        )
        sizes = len(self._counts), self.data.fitted_on
        towers = [
            ItemTower(item_features([c] if c else [], *sizes), dim, s.updates_few_rows(sizes[0]), ids=c is None)
            for c in self._factors().values()
        ]
        return Discriminators(towers, dim, heads, s.discriminator_dropout, s.matches)


class MFGAN(Recommender[MFGANSettings]):
    """The next item, and why."""

    name = "mfgan"
    scorer_type = MFGANScorer
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}


def paired_auc(scores: np.ndarray) -> np.ndarray:
    """For each factor, from cases × (the true item, then fakes) × factors. A tie counts half, and no cases give 0.5."""
    wins = np.sign(scores[:, :1] - scores[:, 1:])
    return 0.5 + 0.5 * wins.sum(axis=(0, 1)) / max(1, wins[..., 0].size)


def load_next_item(path: str, log: EventLog, role: str = "generator") -> SequentialScorer[Any]:
    """A saved next-item model, in place of pretraining. It must not know events that the result may be judged on."""
    model = load(path).scorer
    if not isinstance(model, SequentialScorer):
        raise InputError(f"The setting {role} needs a next-item model, such as mfgan. {path} holds {model.name}.")
    own = model.log
    same_ids = own.catalog.ids.keys == log.catalog.ids.keys and own.users.keys == log.users.keys
    if not same_ids or own.event_types != log.event_types:
        raise InputError(f"The model {path} has other items, users or event types. Train it on the same files.")
    if (own.lengths > log.lengths).any():
        raise InputError(
            f"The model {path} has learned from events that would be held out here. To train on all events, add "
            f"{setting('early_stopping', False)} and {setting('epochs')}. Otherwise leave out the setting {role}."
        )
    return model
