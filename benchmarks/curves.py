"""Time to quality: what sparrec reaches within a time limit, beside RePlay's SASRec trained to convergence."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import accuracy
from measure import Bench
from peers import python_of
from speed import LENGTHS
from tables import draw_races, duration, figure, section

PEER = "replay"
LIMITS = {"ml-1m": (0.05, 0.25, 0.5, 1, 3), "beauty": (0.03, 0.06, 0.12, 0.25)}  # in the peer's epochs

Curve = dict[float, float]  # NDCG@10 by seconds of training


@dataclass(frozen=True)
class Race:
    name: str
    epoch: float  # the peer's, in seconds
    limits: list[float | None]  # of our runs, in the peer's epochs
    ours: Curve
    theirs: Curve

    def cells(self) -> dict[str, str]:
        slow, best = max(self.theirs.items(), key=lambda point: point[1])
        cells = {"Data": self.name, "RePlay's epoch": duration(self.epoch), "Its best NDCG@10": f"{best:.4f}"}
        cells["After"] = f"{slow / self.epoch:.0f} epochs, {duration(slow)}"
        quick = min((seconds for seconds, ndcg in self.ours.items() if ndcg >= best), default=None)
        cells["sparrec passes that in"] = "never" if quick is None else duration(quick)
        return cells | ({} if quick is None else {"Times sooner": f"**{figure(slow / quick)}**"})

    def runs(self) -> list[dict[str, str]]:
        return [
            {"Data": self.name, "Time limit": "none" if limit is None else f"{limit:g}", "NDCG@10": f"{ndcg:.4f}"}
            | {"Training": duration(seconds), "In RePlay's epochs": figure(seconds / self.epoch)}
            for limit, (seconds, ndcg) in zip(self.limits, self.ours.items(), strict=True)
        ]


def measure(bench: Bench, folder: Path) -> Race:
    name, arguments = folder.name, {"events": str(folder / "events.parquet"), "length": LENGTHS[folder.name]}
    epoch = bench.take(PEER, f"epoch-{name}", "peers.replay_sasrec.epoch", **arguments)["seconds"]
    limited = [accuracy.measure(bench, folder, limit * epoch) for limit in LIMITS[name]]
    unlimited = accuracy.measure(bench, folder)
    points = (run["figures"]["sasrec"]["ndcg"] for run in (*limited, unlimited))
    ours = {point["seconds"]: point["value"] for point in points}

    root = Path(__file__).resolve().parents[1]  # the peer's untimed run borrows our softmax
    subprocess.run([python_of(PEER, bench.environments), "-m", "pip", "install", "-q", "--no-deps", root], check=True)
    arguments["precision"] = "bf16-mixed" if unlimited["precision"] == "bf16" else "32-true"
    kept = str(bench.folder.parent / f"{PEER}-curve-{name}")
    scores = bench.take(PEER, f"curve-{name}", "peers.replay_curve.curve", kept=kept, **arguments)["ndcg"]
    return Race(name, epoch, [*LIMITS[name], None], ours, {int(at) * epoch: ndcg for at, ndcg in scores.items()})


def report(races: list[Race]) -> str:
    of_peer = [
        "RePlay has the speed table's network and its own defaults otherwise. It is scored every 5 epochs, for 100 "
        "epochs or until its best is 15 epochs old. That best is picked on the test events, which flatters it.",
        "Its time is its epochs times the speed table's epoch, without set-up or validation. The long run itself is "
        "not timed: it takes the same loss without the padding, in bf16 where the processor has that.",
    ]
    of_ours = [
        "Each row is a run of its own, with default settings and the items file, which RePlay does not get. A time "
        "limit is in RePlay's epochs.",
        "Training is all of `fit` in a new process: late imports, counting, validation and the held-out events.",
    ]
    summary = section("Time to quality", [race.cells() for race in races], of_peer)
    return summary + "\n" + section("Within a time limit", [row for race in races for row in race.runs()], of_ours)


def draw(races: list[Race], path: Path) -> None:
    draw_races({race.name: {"sparrec": race.ours, "RePlay": race.theirs} for race in races}, "NDCG@10", path)
