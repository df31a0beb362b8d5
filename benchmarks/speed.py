"""The speed table: the same events and network in sparrec and in its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measure import OURS, Bench, Result
from peers import ALLOCATOR, PEERS, NotInstalled
from tables import draw_durations, duration, figure, memory, section
from timing import BLOCKS, DIM, HEADS, LONE_USERS, PEER_BATCH, PEER_SECONDS, K

LENGTHS = {"ml-1m": 200, "beauty": 50}
LISTS_ON = "ml-1m"


@dataclass(frozen=True)
class Row:
    task: str
    ours: Result
    peers: dict[str, Result]

    def cells(self, rate: float) -> dict[str, str]:
        cells = {"Task": self.task, "sparrec": _cost(self.ours)}
        cells |= {peer.title: "does not install" for peer in PEERS.values()}
        ratios = {name: result["seconds"] / self.ours["seconds"] for name, result in self.peers.items()}
        cells |= {PEERS[name].title: f"{_cost(self.peers[name])} ({figure(ratios[name])}×)" for name in ratios}
        if not ratios:
            return cells
        fastest, ratio = min(ratios.items(), key=lambda pair: pair[1])
        cells["Times faster than the fastest"] = f"**{figure(ratio)}** ({PEERS[fastest].title})"
        if "operations" in self.ours:
            cells["Ceiling"] = figure(self.peers[fastest]["seconds"] * rate / self.ours["operations"])
        return cells


def measure(bench: Bench, folders: list[Path]) -> list[Row]:
    epochs, lists = [], []
    for folder in folders:
        name, events = folder.name, str(folder / "events.parquet")
        model_file = str(bench.folder / f"{OURS}-epoch-{name}.sparrec")
        ours = bench.take(
            OURS, f"epoch-{name}", "ours.epoch", events=events, length=LENGTHS[name], model_file=model_file
        )
        peers = _of_peers(bench, bench.take, "epoch", folder)
        epochs.append(Row(f"Training epoch, {name}, length {LENGTHS[name]}", ours, peers))
        if name == LISTS_ON:
            ours = bench.take(OURS, f"lists-{name}", "ours.lists", events=events, model_file=model_file)
            peers = _of_peers(bench, bench.take, "lists", folder)
            for who in ("every", "one"):
                theirs = {peer: result[who] for peer, result in peers.items()}
                lists.append(Row(f"Top {K} for {who} user, {name}", ours[who], theirs))
    return epochs + lists


def fastest_epoch(bench: Bench, folder: Path) -> float | None:
    """The seconds of the fastest peer that has been measured already."""
    return min((result["seconds"] for result in _of_peers(bench, bench.kept, "epoch", folder).values()), default=None)


def report(bench: Bench, rows: list[Row]) -> str:
    best = bench.take(OURS, "rate", "ours.best_rate")
    versions = ", ".join(f"{PEERS[name].title} {result['version']}" for name, result in rows[0].peers.items())
    sizes = " and ".join(f"{row.ours['settings']['batch_size']:,}" for row in rows if "settings" in row.ours)
    notes = [
        "A cell gives time, peak memory, and how many times faster sparrec is. Set-up is not timed, but counts towards "
        "the peak.",
        f"All sides have {DIM} dimensions, {BLOCKS} blocks, {HEADS} heads and a full softmax, and learn from each "
        "user's latest events.",
        f"sparrec trains in {best['precision']}, with its default batches of {sizes} events. Its epoch is the median "
        "of three.",
        f"The peers ({versions or 'none'}) train in their default, fp32, with batches of {PEER_BATCH} rows. They run "
        f"with `{' '.join(f'{key}={value}' for key, value in ALLOCATOR.items())}`, which speeds them up; sparrec runs "
        "without.",
        f"A peer's batches all have one padded shape, so its steps are timed for about {PEER_SECONDS} s at most, "
        "after a warm-up step, and their median is scaled to the epoch. RecBole makes a row of every prefix of a "
        "history, so it needs far more steps for the same targets.",
        f"Lists hide seen items, and come from each library's public call. Times are medians, of up to {LONE_USERS} "
        "calls for one user and up to five for all. RecBole and RePlay start from histories that set-up has already "
        "encoded. RecBole's call only scores, so hiding and sorting are added in PyTorch.",
        "The ceiling is the ratio that an epoch's matrix products alone would give, without padding, at the best rate "
        f"measured: {figure(best['rate'] / 1e9)} GFLOP/s ({best['route']}).",
        *(f"{PEERS[name].title} does not install: {why}" for name, why in bench.absent.items()),
    ]
    return section("Speed", [row.cells(best["rate"]) for row in rows], notes)


def draw(rows: list[Row], path: Path) -> None:
    panels = {}
    for row in rows:
        theirs = {PEERS[name].title: result["seconds"] for name, result in row.peers.items()}
        panels[row.task] = {"sparrec": row.ours["seconds"]} | theirs
    draw_durations(panels, path)


def _of_peers(bench: Bench, get: Callable[..., Result | None], task: str, folder: Path) -> dict[str, Result]:
    arguments = {"events": str(folder / "events.parquet"), "length": LENGTHS[folder.name]}
    results = {}
    for name in [name for name in PEERS if name not in bench.absent]:
        try:
            if result := get(name, f"{task}-{folder.name}", f"peers.{name}_sasrec.{task}", **arguments):
                results[name] = result
        except NotInstalled as error:
            bench.absent[name] = str(error)
    return results


def _cost(result: Result) -> str:
    return f"{duration(result['seconds'])}, {memory(result['peak'])}"
