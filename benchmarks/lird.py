"""LIRD beside its baselines and itself without its partner, the paper's sweeps, and the simulators' cost.

DATA_FOLDER holds ml-100k/. Finished runs are kept, so a run that was stopped goes on.
"""

import re
from pathlib import Path
from typing import Any

from contest import arguments
from measure import OURS, Bench, machine
from tables import duration, figure, memory, section

Entries = dict[str, tuple[str, dict[str, Any]]]

ENTRIES: Entries = {
    "popular": ("popular", {}),
    "itemknn": ("itemknn", {}),
    "fm": ("fm", {}),
    "dnn": ("dnn", {}),
    "gru4rec": ("gru4rec", {"dim": 64, "max_length": 10}),
    "dqn": ("dqn", {}),
    "lird": ("lird", {}),
    "lird, discount=0": ("lird", {"discount": 0}),
    "lird, partner=false": ("lird", {"partner": False}),
    "lird, paper preset": ("lird", {"preset": "paper"}),
}
SWEEPS = {"slots": [1, 4, 8], "alpha": [0, 0.8]}  # the preset has 4 and 0.2
ITEMS, EPOCHS = 10_000, 8


def trained(bench: Bench, data: str | None, entries: Entries) -> tuple[dict[str, str], dict[str, float]]:
    """Each model's file, and its seconds."""
    files, seconds = {}, {}
    for label, (model, settings) in entries.items():
        name = re.sub(r"\W+", "-", f"lists {'ml-100k' if data else 'shop'} {label}")
        files[label] = str(bench.folder / f"{name}.sparrec")
        job = {"data": data, "model": model, "settings": settings, "file": files[label]}
        seconds[label] = bench.take(OURS, name, "lists.train", **job)["seconds"]
    return files, seconds


def reward(row: dict[str, Any]) -> str:
    return f"{row['reward']:.1f} ± {row['high'] - row['reward']:.1f}"


def shop(bench: Bench, _: str) -> str:
    files, seconds = trained(bench, None, ENTRIES)
    picture = bench.folder / "calibration.svg"
    played = bench.take(OURS, "lists-shop", "lists.in_the_shop", files=files, picture=str(picture))
    rows = [
        {"Model": true["model"], "True reward": reward(true), "Lists": f"{true['lists']:.1f}"}
        | {"Simulated reward": reward(simulated)}
        | ({"Training": duration(seconds[true["model"]])} if true["model"] in seconds else {})
        for true, simulated in zip(played["true"], played["simulated"], strict=True)
    ]
    fits = [
        {"Simulator": label}
        | {part.title(): "{simulator:.4f} ({constant:.4f})".format(**fit[part]) for part in ("reactions", "leaving")}
        | {"Calibration error": f"{fit['off']:.4f}"}
        | {"Lists in a visit": f"{fit['predicted_length']:.2f} (observed {fit['visit_length']:.2f})"}
        for label, fit in played["fidelity"].items()
    ]
    notes = ["Log-losses on held-out users, with the constant predictor's in brackets.", f"The plot is {picture}."]
    rewards = section("A generated shop with known rules", rows, ["Means for each visit, with 95% intervals."])
    return rewards + "\n" + section("Its simulators", fits, notes)


def comparison(bench: Bench, data: str) -> str:
    files, _ = trained(bench, data, ENTRIES)
    played = bench.take(OURS, "lists-ml-100k", "lists.among_later_users", data=data, files=files, simulator={})
    rows = [
        {"Model": short["model"]}
        | {f"{length} {m.upper()}": f"{row[m]:.3f}" for length, row in both.items() for m in ("map", "ndcg")}
        | {"Long reward": reward(long)}
        for short, long in zip(played["short"], played["long"], strict=True)
        for both in [{"Short": short, "Long": long}]
    ]
    notes = ["Models learn from the first 70% of the users, and play in a simulator of the others.", played["verdict"]]
    return section("ml-100k: visits of 40 and of 80 items", rows, notes)


def sweeps(bench: Bench, data: str) -> str:
    rows = []
    for setting, options in SWEEPS.items():
        for option in options:
            label, simulator = f"{setting}={option}", {"preset": "paper", setting: option}
            files, _ = trained(bench, data, {label: ("lird", simulator)})
            job = {"data": data, "files": files, "simulator": simulator}
            own, random = bench.take(OURS, f"lists-{label}", "lists.among_later_users", **job)["long"]
            rows.append({"Setting": label, "lird": f"{own['ndcg']:.3f}", "Random lists": f"{random['ndcg']:.3f}"})
    notes = ["NDCG of long visits. The paper preset plays in the paper's memory of the later users, set likewise."]
    return section("ml-100k: K and α", rows, notes)


def speed(bench: Bench, _: str) -> str:
    logs = [bench.take(OURS, f"lists-rate-{n}", "lists.lists_a_second", visits=n) for n in (5_000, 50_000)]
    rates = [
        {"Simulator, visitors at once": label}
        | {
            f"{log['lists']:,} logged lists": f"{figure(rate)} ({figure(rate / log['rates']['records, 1'])}×)"
            for log in logs
            for rate in [log["rates"][label]]
        }
        for label in logs[0]["rates"]
    ]
    runs = {
        model: bench.take(
            OURS, f"lists-large-{model}", "lists.large_catalogue", model=model, items=ITEMS, epochs=EPOCHS
        )
        for model in ("lird", "dqn")
    }
    costs = [
        {"Model": model, "Steps": f"{run['steps']:,}", "Training": duration(run["seconds"])}
        | {"Peak memory": memory(run["peak"])}
        for model, run in runs.items()
    ]
    ratio = runs["dqn"]["seconds"] / runs["lird"]["seconds"]
    notes = [f"LIRD is {figure(ratio)} times as fast, with the simulator's fit counted in."]
    return section("Lists a second", rates, []) + "\n" + section(f"{ITEMS:,} items", costs, notes)


def main() -> None:
    parts = {"shop": shop, "comparison": comparison, "sweeps": sweeps, "speed": speed}
    options = arguments(__doc__, list(parts))
    print(f"Measured on {machine()}.", flush=True)
    bench = Bench(options.runs, options.runs)
    for name in options.only:
        print(parts[name](bench, str(Path(options.data).resolve())), flush=True)


if __name__ == "__main__":
    main()
