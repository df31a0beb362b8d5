"""A simulator as a Gymnasium environment.

An action is a list: the catalogue rows of its items. An observation is the embeddings of the visitor's latest liked
items, summed evenly and with the newest favoured, and then the share of the longest visit that has passed.
"""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from sparrec.errors import InputError
from sparrec.nn.lists import pooled
from sparrec.simulation.visits import Visits, World


class VectorListEnv(VectorEnv):
    """As Gymnasium's own, it starts a new visit on the step after one has ended, and ignores that step's action."""

    def __init__(self, world: World, embeddings: Tensor, visitors: int) -> None:
        if visitors < 1:
            raise InputError(f"An environment needs 1 visitor or more. It was given {visitors}.")
        self.world, self.embeddings, self.num_envs = world, embeddings, visitors
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        limit = np.float32(max(1.0, float(embeddings.abs().max()) * max(2, world.length**0.5)) * 1.001)
        self.single_observation_space = spaces.Box(-limit, limit, (2 * embeddings.shape[1] + 1,))
        self.single_action_space = spaces.MultiDiscrete([len(embeddings)] * world.slots)
        self.observation_space = batch_space(self.single_observation_space, visitors)
        self.action_space = batch_space(self.single_action_space, visitors)
        self.visits: Visits | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        random = torch.Generator().manual_seed(int(self.np_random.integers(2**62)))
        self.visits = Visits(self.world, self.num_envs, random)
        self._ended = torch.zeros(self.num_envs, dtype=torch.bool)
        return self._observe(self.visits)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """An item that the visit has shown before is skipped."""
        if self.visits is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        lists = np.asarray(actions)
        if lists not in self.action_space:
            raise InputError(f"An action is {self.world.slots} item rows from 0 to {len(self.embeddings) - 1}.")
        step, playing = self.visits.show(torch.tensor(lists, dtype=torch.int64)), ~self._ended
        self.visits.restart(self._ended)
        left, cut = step.left & playing, step.cut & ~step.left & playing
        self._ended = left | cut
        observations, info = self._observe(self.visits)
        info["values"] = (self.world.values[step.reactions] * playing[:, None]).numpy()
        return observations, (step.rewards * playing).numpy(), left.numpy(), cut.numpy(), info

    def _observe(self, visits: Visits) -> tuple[np.ndarray, dict[str, Any]]:
        passed = visits.steps[:, None] / visits.longest
        observations = torch.cat([pooled(self.embeddings, visits.states), passed], dim=1).numpy()
        return observations, {"state": visits.states.numpy().copy(), "shown": visits.shown.numpy().copy()}


class ListEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    def __init__(self, world: World, embeddings: Tensor) -> None:
        self._batch = VectorListEnv(world, embeddings, 1)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, info = self._batch.reset(seed=int(self.np_random.integers(2**62)))
        return observations[0], {name: rows[0] for name, rows in info.items()}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, left, cut, info = self._batch.step([action])
        return observations[0], float(rewards[0]), bool(left[0]), bool(cut[0]), {k: v[0] for k, v in info.items()}
