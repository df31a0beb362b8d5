import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from simulation.worlds import certain_world, clickbait_simulator

import sparrec
from sparrec.simulation.environment import ListEnv, VectorListEnv


@pytest.mark.filterwarnings("error::UserWarning:gymnasium")
def test_it_passes_the_checker_of_gymnasium():
    check_env(clickbait_simulator().env(), skip_render_check=True)


def test_a_visit_by_hand():
    env = ListEnv(certain_world(), torch.eye(8))
    assert env.reset(seed=0)[1]["state"].tolist() == [-1, -1, 7]
    observation, *outcome, info = env.step([1, 4])
    assert outcome == [1, False, False]
    assert info["values"].tolist() == [1, 0]
    assert observation == pytest.approx([*(np.eye(8)[[7, 1]].sum(0) / 3**0.5), 0, 1, 0, 0, 0, 0, 0, 0.5, 1 / 3])
    assert env.step([1, 0])[1:4] == (5, True, False)  # item 1 earns nothing a second time


def test_a_visit_at_its_limit_is_truncated():
    env = ListEnv(certain_world(leaves_after=9, longest=1), torch.eye(8))
    env.reset()
    assert env.step([0, 0])[1:4] == (5, False, True)


def test_the_step_after_the_end_starts_a_new_visit_and_earns_nothing():
    envs = RecordEpisodeStatistics(VectorListEnv(certain_world(), torch.eye(8), 2))
    first, _ = envs.reset(seed=0)
    envs.step([[0, 3], [3, 4]])
    *_, left, _, info = envs.step([[4, 5], [1, 5]])
    assert left.all()
    assert info["episode"]["r"].tolist() == [5, 1]
    observations, rewards, left, cut, info = envs.step([[2, 6], [0, 2]])
    assert np.array_equal(observations, first)
    assert not any(part.any() for part in (rewards, left, cut, info["values"]))
    assert envs.step([[0, 2], [0, 1]])[1].tolist() == [6, 6]


def test_its_info_splits_into_one_for_each_visitor():
    envs = DictInfoToList(VectorListEnv(certain_world(), torch.eye(8), 2))
    envs.reset()
    assert [info["values"].tolist() for info in envs.step([[0, 3], [3, 1]])[4]] == [[5, 0], [0, 1]]


def test_a_seed_fixes_the_visitors_and_their_reactions():
    envs = clickbait_simulator().vector_env(16)

    def played(seed):
        envs.reset(seed=seed)
        envs.action_space.seed(0)
        steps = [envs.step(envs.action_space.sample()) for _ in range(30)]
        assert all(step[0] in envs.observation_space for step in steps)
        return np.array([np.column_stack(step[:4]) for step in steps])

    first = played(1)
    assert np.array_equal(first, played(1))
    assert not np.array_equal(first, played(2))
    assert any(0 < ended.sum() < 16 for ended in first[..., -2])  # each leaves in their own time


@pytest.mark.parametrize("action", [[0], [0, 1, 2], [0, 8], [-1, 0], [0.5, 1], ["a", "b"]])
def test_a_wrong_action_is_named(action):
    env = ListEnv(certain_world(), torch.eye(8))
    env.reset()
    with pytest.raises(sparrec.InputError, match="2 item rows from 0 to 7"):
        env.step(action)


def test_steps_out_of_order_are_named():
    with pytest.raises(sparrec.InputError, match="not fitted"):
        sparrec.Simulator().env()
    with pytest.raises(sparrec.InputError, match="1 visitor or more"):
        VectorListEnv(certain_world(), torch.eye(8), 0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        ListEnv(certain_world(), torch.eye(8)).step([0, 1])
