"""The measurements of list models and simulators. Trained models and their visits are kept in the folder `runs`."""

import re
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from contest import one_thread
from logs import read
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

import sparrec
from sparrec.data.shown import Shown
from sparrec.evaluation.rollouts import Rollout, steps_of
from sparrec.models.registry import model_class
from sparrec.nn.lists import slot_by_slot
from sparrec.simulation.clickbait import clickbait_shop
from sparrec.simulation.fidelity import predictions
from sparrec.simulation.visits import Visits, World, at_random

SEEDS = {"shop": 3, "ml-100k": 1}  # each seed has a shop of its own
SHOP_VISITS, TRAINING_SHARE = 5_000, 0.7
SHOP_PLAYS, FILM_PLAYS, MEMORY_PLAYS, ADAPTING_PLAYS = 4000, 2000, 500, 20  # visits that judge a model
SHORT, LONG = 40, 80  # items in a visit on ml-100k; the paper's line is at 50

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Player:
    model: str  # or "random", or "greedy"
    settings: dict[str, Any] = field(default_factory=dict)
    neighbours: int = 1  # this and the test mode change no training, so they share a trained model
    adapt: bool = False


@dataclass(frozen=True)
class Runs:
    data: Path
    folder: Path

    def __post_init__(self) -> None:
        one_thread()  # more would round differently, and so change the figures

    def visits(self, player: Player, data_set: str, judge: dict[str, Any] | None = None) -> list[Rollout]:
        """For each seed. `judge` has the settings of a simulator; without it, the shop's own rules judge."""
        name = ("visits", data_set, player.model, player.settings, player.neighbours, player.adapt, judge)
        seeds = range(SEEDS[data_set])
        return [Rollout(**self.kept(name, seed, self._play, player, data_set, judge)) for seed in seeds]

    def kept(self, name: tuple[Any, ...], seed: int, measure: Callable[..., Arrays], *arguments: Any) -> Arrays:
        path = self._path(name, seed, "npz")
        if not path.exists():
            print(f"Measuring {path.stem}", file=sys.stderr, flush=True)
            with warnings.catch_warnings(action="ignore", category=sparrec.Notice):
                np.savez_compressed(path, **measure(*arguments, seed))
        return dict(np.load(path))

    def trained(self, player: Player, data_set: str, seed: int) -> Any:
        """In this seed's shop, or on the earlier users of ml-100k."""
        path = self._path((data_set, player.model, player.settings), seed, "sparrec")
        if not path.exists():
            log = shop(seed)[0] if data_set == "shop" else halves(self.data)[0]
            model_class(player.model)(**player.settings).fit(log, seed, device="cpu", progress=False).save(path)
        model = sparrec.load(path)
        if player.neighbours > 1:
            model.scorer.settings = model.settings.model_copy(update={"neighbours": player.neighbours})
        return model

    def training_operations(self, player: Player, seed: int) -> Arrays:
        """Of the agent's play on ml-100k."""
        model = self.trained(player, "ml-100k", seed)
        steps = len(model.record[-1].epochs) * model.settings.steps
        world = simulator_of(halves(self.data)[0], 0, preset="paper").world
        return {"steps": np.array(steps), "each": np.array(step_operations(model.scorer.learner(world)))}

    def _play(self, player: Player, data_set: str, judge: dict[str, Any] | None, seed: int) -> Arrays:
        in_shop = data_set == "shop"
        log, world = shop(seed) if in_shop else (halves(self.data)[1], None)
        if judge is not None:
            world = simulator_of(log, seed, **judge).world
        count = ADAPTING_PLAYS if player.adapt else SHOP_PLAYS if in_shop else MEMORY_PLAYS if judge else FILM_PLAYS
        visits = Visits(world, count, torch.Generator().manual_seed(seed), None if in_shop else LONG // world.slots)
        policy = {"random": at_random, "greedy": greedy}.get(player.model) or self.trained(player, data_set, seed)
        return Rollout.of(visits, steps_of(policy, visits, log, player.adapt), leaving=in_shop)._asdict()

    def _path(self, name: tuple[Any, ...], seed: int, suffix: str) -> Path:
        (folder := self.folder / "lird").mkdir(parents=True, exist_ok=True)
        words = re.findall(r"[\w.]+|{}", f"{name} seed {seed}")
        return folder / f"{'-'.join(words).replace('{}', 'default')}.{suffix}"


@cache
def shop(seed: int) -> tuple[Any, World]:
    return clickbait_shop(SHOP_VISITS, seed=seed)


@cache
def halves(data: Path) -> tuple[Any, Any]:
    """The users of ml-100k who came first, and the others."""
    log = read(data, "ml-100k")
    arrivals = log.times[log.offsets[:-1]]
    early = (arrivals <= np.quantile(arrivals, TRAINING_SHARE))[log.owners]
    return log.select(early), log.select(~early)


_simulators: dict[str, Any] = {}


def simulator_of(log: Any, seed: int, **settings: Any) -> Any:
    if (key := f"{id(log)} {seed} {settings}") not in _simulators:
        _simulators[key] = sparrec.Simulator(**settings).fit(log, seed, device="cpu", progress=False)
    return _simulators[key]


def greedy(visits: Visits) -> Tensor:
    """Knows the shop's rules, and gives each slot in turn the item with the highest expected reward there."""
    world, rules = visits.world, visits.world.responder
    # Items of one category that are all bait, or all not, differ only in their pull.
    kinds = torch.cat([rules.categories * rules.bait, rules.categories * (1 - rules.bait)], dim=1).T
    pulls = rules.pull.T.masked_fill(kinds == 0, -torch.inf).expand(len(visits.states), -1, -1)
    blocked, lists, states = visits.blocked(), visits.states[:, :0], visits.states.repeat_interleave(len(kinds), 0)
    for _ in range(world.slots):
        options = slot_by_slot(pulls, blocked)
        tried = torch.cat([lists.repeat_interleave(len(kinds), 0), options.view(-1, 1)], dim=1)
        worth = (rules.probabilities(states, tried)[:, -1] @ world.values).view_as(options) * (options >= 0)
        picks = options.gather(1, worth.argmax(1, keepdim=True))
        blocked, lists = blocked.scatter(1, picks, True), torch.cat([lists, picks], dim=1)
    return lists


def new_visitors(seed: int) -> Shown:
    """The lists of a second log of the same shop."""
    return Shown.of(clickbait_shop(SHOP_VISITS // 2, seed=seed)[0], shop(seed)[1].slots)


def log_losses(predictor: str | dict[str, Any], seed: int) -> Arrays:
    """Summed over each new visitor's lists. That of reactions is the mean of a list's slots."""
    held, taught = new_visitors(seed), Shown.of(shop(seed)[0], shop(seed)[1].slots)
    if isinstance(predictor, dict):
        probabilities, leaving = predictions(simulator_of(shop(seed)[0], seed, **predictor).world, held)
    elif predictor == "rules":
        probabilities, leaving = predictions(shop(seed)[1], held)
    else:
        shares = np.eye(len(taught.values))[taught.reactions].mean(0 if predictor == "slots" else (0, 1))
        probabilities = np.broadcast_to(shares, (*held.items.shape, len(taught.values)))
        leaving = np.full(len(held), taught.last.mean())
    reactions = -np.log(np.take_along_axis(probabilities, held.reactions[..., None], 2)).mean((1, 2))
    left, users = -np.log(np.where(held.last, leaving, 1 - leaving)), held.before.users
    return {
        "reactions": np.bincount(users, reactions),
        "leaving": np.bincount(users, left),
        "lists": np.bincount(users),
    }


def step_operations(learner: Any) -> int:
    """The floating-point operations in the matrix products of one training step, playing included."""
    with FlopCounterMode(display=False) as counter:
        for turn in learner.turns:
            learner(turn)["loss"].backward()
    return counter.get_total_flops()


def operations_with(player: Player, items: int, seed: int) -> Arrays:
    log = clickbait_shop(200, items, seed)[0]
    settings = player.settings | {"epochs": 1, "early_stopping": False}
    model = model_class(player.model)(**settings, steps=1).fit(log, device="cpu", progress=False)
    world = (
        sparrec.Simulator(preset=settings.get("preset"), epochs=1, early_stopping=False).fit(log, progress=False).world
    )
    return {"each": np.array(step_operations(model.scorer.learner(world)))}


def lists_a_second(visits: int, seed: int) -> Arrays:
    """Of processor time."""
    log, rates = clickbait_shop(visits, seed=seed)[0], {}
    for kind, visitors in (("records", 1), ("records", 1024), ("groups", 1024), ("response", 1024)):
        simulator = sparrec.Simulator(simulator=kind, epochs=1, early_stopping=False).fit(log, progress=False)
        environment, seconds = simulator.vector_env(visitors), []
        environment.reset(seed=seed)
        while len(seconds) < 3 or sum(seconds) < 1:
            action, began = environment.action_space.sample(), time.process_time()
            environment.step(action)
            seconds.append(time.process_time() - began)
        rates[f"{kind}, {visitors}"] = np.array(visitors / np.median(seconds))
    return {"lists": np.array(len(simulator.shown))} | rates
