import re
import runpy
from pathlib import Path

import pytest
from simulation.worlds import lists_of

from sparrec.simulation.catchy import catchy_shop
from sparrec.simulation.clickbait import clickbait_shop

EXAMPLE = Path(__file__).parents[2] / "examples/train_an_agent.py"


def rewards(capsys, *arguments):
    runpy.run_path(str(EXAMPLE))["main"](list(arguments))
    found = re.findall(r"^(\w+): (\S+) ± (\S+)", capsys.readouterr().out, re.MULTILINE)
    return {name: (float(mean), float(margin)) for name, mean, margin in found}


def test_ppo_trains_on_a_file_of_lists(tmp_path, capsys):
    lists_of(anna="a1 b2- | c1- d2$", ben="b1- a2").write_csv(tmp_path / "events.csv")
    found = rewards(capsys, str(tmp_path / "events.csv"), "--steps", "1")
    assert found["PPO"][0] > 0
    assert found["random"][0] > 0


def test_the_first_releases_example_still_finds_its_shop():
    assert catchy_shop is clickbait_shop


@pytest.mark.slow
def test_ppo_beats_random_lists_in_the_generated_shop(capsys):
    found = rewards(capsys)
    assert found["PPO"][0] - found["PPO"][1] > sum(found["random"])
