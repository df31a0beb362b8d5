"""LIRD's learners in both simulators by their true reward, the paper's comparison and sweeps, and what they cost.

DATA_FOLDER holds ml-100k/. Finished runs are kept, so a run that was stopped goes on. It takes one run at a time.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from claims import Scores
from contest import arguments
from lists import (
    LONG,
    SEEDS,
    SHORT,
    Player,
    Runs,
    lists_a_second,
    log_losses,
    new_visitors,
    operations_with,
    shop as shop_of,
    simulator_of,
)
from measure import machine
from tables import figure, section

from sparrec.evaluation.rollouts import Rollout, list_metrics
from sparrec.report.calibration import calibration_svg
from sparrec.simulation.fidelity import Fidelity

PAPER, MEMORY = {"preset": "paper"}, {"simulator": "groups"}
BRIEF = {"epochs": 4}  # of each phase, for the sweeps and for learners that have nothing to bootstrap
NOW = {"discount": 0} | BRIEF
DDPG = {"learner": "ddpg"}
TOP_VALUE = 5  # of a purchase, and of a rating of five

MYOPIC = {
    "itemknn": Player("itemknn"),
    "fm": Player("fm"),
    "dnn": Player("dnn"),
    "gru4rec": Player("gru4rec", {"dim": 64, "max_length": 10}),
}
SIMPLE = {"random": Player("random"), "popular": Player("popular")}
PRESETS = {"lird, paper preset": Player("lird", PAPER), "dqn, paper preset": Player("dqn", PAPER)}
LEARNERS = {"lookahead": Player("lird"), "ddpg": Player("lird", DDPG), "dqn": Player("dqn")}
IN_THE_MEMORY = {"ddpg": Player("lird", DDPG | MEMORY), "dqn": Player("dqn", MEMORY)}
IN_THE_SHOP = {
    **SIMPLE,
    "greedy, knowing the rules": Player("greedy"),
    **MYOPIC,
    "lird, partner=false": Player("lird", {"partner": False}),
    "lird": Player("lird"),
    "lird, learner=ddpg": Player("lird", DDPG),
    **{f"lird, learner=ddpg, neighbours={count}": Player("lird", DDPG, count) for count in (8, 32)},
    "dqn": Player("dqn"),
    "lird, paper preset": Player("lird", PAPER),
    "lird, paper preset, partner=false": Player("lird", PAPER | {"partner": False}),
}
ON_FILMS = SIMPLE | MYOPIC | PRESETS | {"lird, paper preset, test mode": Player("lird", PAPER, adapt=True)}
DEFAULT_ON_FILMS = SIMPLE | {
    "itemknn": MYOPIC["itemknn"],
    "lird": Player("lird"),
    "lird, discount=0": Player("lird", {"discount": 0}),
}
SWEEPS = {"slots": (1, 8), "alpha": (0, 0.8)}  # the preset has 4 and 0.2
PREDICTORS = {
    "The shop's own rules": "rules",
    "The response model": {},
    "The paper's memory": PAPER,
    "The same with offset=0": PAPER | {"offset": 0},
    "A constant for each slot": "slots",
    "One constant": "constant",
}


def rewards(label: str, seeds: list[Rollout], lists: int | None = None) -> Scores:
    """Of each visit, or of its first lists."""
    return Scores(label, np.stack([played.rewards[:, :lists].sum(1) for played in seeds]))


def ranking(label: str, seeds: list[Rollout], items: int, metric: str = "ndcg") -> Scores:
    """Of each visit's first items."""
    each = [[list_metrics(visit[None, :items], TOP_VALUE)[metric] for visit in played.values] for played in seeds]
    return Scores(label, np.array(each))


def swept(runs: Runs, model: str, changes: dict[str, Any]) -> list[Rollout]:
    """The preset, briefly and with these changes, or random lists, in the later users' memory set likewise."""
    return runs.visits(Player(model, PAPER | BRIEF | changes if model == "lird" else {}), "ml-100k", PAPER | changes)


def losses(runs: Runs, label: str, part: str = "reactions") -> Scores:
    """The three shops' new visitors, end to end."""
    seeds = [
        runs.kept(("log-loss", PREDICTORS[label]), seed, log_losses, PREDICTORS[label]) for seed in range(SEEDS["shop"])
    ]
    return Scores(
        label, np.concatenate([own[part] for own in seeds])[None], np.concatenate([s["lists"] for s in seeds])
    )


def training_cost(runs: Runs, label: str) -> Scores:
    """In 10⁹ operations."""
    player = PRESETS[label]
    seeds = [runs.kept(("cost", label), seed, runs.training_operations, player) for seed in range(SEEDS["ml-100k"])]
    return Scores(label, np.array([[own["steps"] * own["each"] / 1e9] for own in seeds]))


def interval(scores: Scores, digits: int = 1) -> str:
    low, high = np.quantile(scores.resampled(), [0.025, 0.975])
    return f"{scores.mean:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def grid(runs: Runs) -> str:
    def cell(player: Player, changes: dict[str, Any]) -> str:
        if player == LEARNERS["lookahead"] and "simulator" in changes:
            return ""  # it asks the response model about lists that it does not show
        return interval(rewards("", runs.visits(replace(player, settings=player.settings | changes), "shop")))

    columns = {"Response model": {}, "The same, γ = 0": NOW, "Memory": MEMORY, "Memory, γ = 0": MEMORY | NOW}
    rows = [
        {"Learner": label} | {title: cell(player, changes) for title, changes in columns.items()}
        for label, player in LEARNERS.items()
    ]
    return section("Learner against simulator", rows, ["True reward of a visit, with a 95% interval."])


def shop(runs: Runs) -> str:
    rows = []
    for label, player in IN_THE_SHOP.items():
        seeds = runs.visits(player, "shop")
        row = {"Model": label, "True reward": interval(rewards(label, seeds))}
        row |= {"Lists in a visit": f"{np.mean([played.lengths for played in seeds]):.1f}"}
        if player in LEARNERS.values():
            row |= {"In the response model": f"{rewards(label, runs.visits(player, 'shop', {})).mean:.1f}"}
        rows.append(row)
    return section("Generated shops with known rules", rows, [f"Means for each visit, over {SEEDS['shop']} shops."])


def fidelity(runs: Runs) -> str:
    rows = [
        {"Predictor": label}
        | {part.title(): f"{losses(runs, label, part).mean:.4f}" for part in ("reactions", "leaving")}
        for label in PREDICTORS
    ]
    picture = runs.folder / "lird" / "calibration.svg"
    if not picture.exists():
        fitted = {
            "response model": simulator_of(shop_of(0)[0], 0),
            "the paper's memory": simulator_of(shop_of(0)[0], 0, **PAPER),
        }
        fits = {label: Fidelity.of(own.world, new_visitors(0), own.shown) for label, own in fitted.items()}
        picture.write_text(calibration_svg(fits))
    return section("Their simulators", rows, ["Log-losses on new visitors.", f"The first shop's plot is {picture}."])


def comparison(runs: Runs) -> str:
    rows = []
    for label, player in ON_FILMS.items():
        seeds = runs.visits(player, "ml-100k", PAPER)
        row = {"Model": label, "Short NDCG": f"{ranking(label, seeds, SHORT).mean:.3f}"}
        row |= {"Long NDCG": interval(ranking(label, seeds, LONG), 3)}
        row |= {"Long MAP": f"{ranking(label, seeds, LONG, 'map').mean:.3f}"}
        rows.append(row)
    notes = ["Models learn from the first 70% of the users, and play in the paper's memory of the others."]
    return section(f"ml-100k: visits of {SHORT} and of {LONG} items", rows, notes)


def films(runs: Runs) -> str:
    rows = [
        {"Model": label} | {f"Long {m.upper()}": f"{ranking(label, seeds, LONG, m).mean:.3f}" for m in ("map", "ndcg")}
        for label, player in DEFAULT_ON_FILMS.items()
        for seeds in [runs.visits(player, "ml-100k", {})]
    ]
    return section("ml-100k: the default", rows, ["Likewise, in a response model of the later users."])


def sweeps(runs: Runs) -> str:
    changes = [{}, *({setting: option} for setting, options in SWEEPS.items() for option in options)]
    rows = [
        {"Setting": "".join(f"{name}={value}" for name, value in own.items()) or "slots=4, alpha=0.2"}
        | {model: interval(ranking(model, swept(runs, model, own), LONG), 3) for model in ("lird", "random")}
        for own in changes
    ]
    notes = ["NDCG of long visits. The paper preset plays in the paper's memory of the later users, set likewise."]
    return section("ml-100k: K and α", rows, notes)


def speed(runs: Runs) -> str:
    players = {"lird": Player("lird"), **PRESETS}
    costs = [
        {"Model": label}
        | {
            f"{items:,} items": figure(
                runs.kept(("step", label, items), 0, operations_with, player, items)["each"] / 1e6
            )
            for items in (200, 10_000)
        }
        for label, player in players.items()
    ]
    return section("A training step", costs, ["Millions of floating-point operations in matrix products."])


def throughput(runs: Runs) -> str:
    logs = [runs.kept(("rate", visits), 0, lists_a_second, visits) for visits in (5_000, 50_000)]
    rows = [
        {"Simulator, visitors at once": label} | {f"{log['lists']:,} logged lists": figure(log[label]) for log in logs}
        for label in logs[0]
        if label != "lists"
    ]
    return section("Lists in a second of processor time", rows, [])


def main() -> None:
    parts = {part.__name__: part for part in (grid, shop, fidelity, comparison, films, sweeps, speed, throughput)}
    options = arguments(__doc__, list(parts))
    print(f"Measured on {machine()}.", flush=True)
    for name in options.only:
        print(parts[name](Runs(options.data, options.runs)), flush=True)


if __name__ == "__main__":
    main()
