"""Train an agent from another library on the visitors of your own log.

    pip install stable-baselines3
    python examples/train_an_agent.py [EVENTS] [--steps N]

Without a log, it uses a small generated shop. PPO has an output for each item and slot, so it suits small catalogues.
`PPO("MlpPolicy", simulator.env())` works as it is. This script plays many visitors at once, which is far quicker.
"""

import argparse

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

import sparrec
from sparrec.simulation.clickbait import clickbait_shop


class Batched(VecEnv):
    """Stable-Baselines3 has an interface of its own for a batch. A visit begins with a step that earns nothing."""

    def __init__(self, envs):
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self):
        return self.envs.reset(seed=self._seeds[0])[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, left, cut, _ = self.envs.step(self.actions)
        return observations, rewards, left | cut, [{} for _ in rewards]

    def get_attr(self, name, indices=None):
        return [getattr(self.envs, name)] * self.num_envs

    def close(self):
        self.envs.close()

    set_attr = env_method = env_is_wrapped = None  # training calls none of these


def reward_per_visit(envs, choose) -> str:
    """Each call meets the same visitors."""
    observations, _ = envs.reset(seed=1)
    totals, present = np.zeros(envs.num_envs), np.ones(envs.num_envs, dtype=bool)
    while present.any():
        observations, rewards, left, cut, _ = envs.step(choose(observations))
        totals += rewards * present
        present &= ~(left | cut)
    return f"{totals.mean():.2f} ± {1.96 * totals.std() / len(totals) ** 0.5:.2f} per visit"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", nargs="?", help="an event log")
    parser.add_argument("--steps", type=int, default=250_000, help="lists to train on")
    options = parser.parse_args(arguments)

    log = sparrec.read(options.events) if options.events else clickbait_shop(2000)[0]
    simulator = sparrec.Simulator().fit(log)
    if simulator.fidelity:
        print(simulator.fidelity.verdict)

    visitors = Batched(simulator.vector_env(256))
    horizon = {"gamma": 0.5, "gae_lambda": 0.5}  # a longer one adds noise, and needs more steps
    agent = PPO("MlpPolicy", visitors, 0.01, n_steps=16, batch_size=1024, n_epochs=2, seed=0, device="cpu", **horizon)
    print(f"Training PPO on {options.steps:,} lists.", flush=True)
    agent.learn(options.steps)

    envs = simulator.vector_env(2000)
    envs.action_space.seed(0)
    print("random:", reward_per_visit(envs, lambda _: envs.action_space.sample()))
    print("PPO:", reward_per_visit(envs, lambda observations: agent.predict(observations)[0]))


if __name__ == "__main__":
    main()
