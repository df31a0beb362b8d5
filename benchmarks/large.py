"""The cost of large logs and of the approximate index, as Markdown.

python benchmarks/large.py [--only growth|costs|hundred|tenth|index]... [--scale SHARE] [--minutes N] [--again]
"""

import argparse
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import ann
from measure import OURS, Bench, Result, machine
from tables import duration, figure, memory, section

ASKED = 50_000  # users
PARTS = ("growth", "costs", "hundred", "tenth", "index")


@dataclass(frozen=True)
class Shop:
    events: int
    users: int
    items: int
    ending: str = "parquet"
    shelf: int = 100  # the items to which half of a user's events go

    def __str__(self) -> str:
        return f"{self.events:,} events, {self.users:,} users and {self.items:,} items"


SMALL, LARGE = Shop(2_000_000, 100_000, 100_000), Shop(20_000_000, 1_000_000, 100_000)
HUNDRED = Shop(100_000_000, 5_000_000, 1_000_000)
# With shelves of 100, even the true probabilities hardly beat popularity in a top 10. Here, taste counts for more.
TENTH = Shop(10_000_000, 500_000, 100_000, shelf=20)
BILLION = Shop(1_000_000_000, 50_000_000, 10_000_000)
# Each differs from LARGE in one size alone, so that the difference in cost is that size's.
VARIED = {"events": 5_000_000, "users": 3_000_000, "items": 1_000_000}


class Runs:
    """Commands on generated shops. A shop's files are made when a measurement needs them, and removed at the end."""

    def __init__(self, bench: Bench, scale: float) -> None:
        self.bench, self.scale, self.files = bench, scale, bench.folder / "large-files"
        self._made: set[Path] = set()

    def sized(self, shop: Shop) -> Shop:
        return Shop(
            *(round(size * self.scale) for size in (shop.events, shop.users, shop.items)), shop.ending, shop.shelf
        )

    def train(self, shop: Shop, model: str = "popular", *more: str, again: bool = False) -> Result:
        folder = self._folder(shop)
        words = ["train", str(folder / "events"), "--items", str(folder / "items.parquet"), "--model", model]
        return self._take(shop, f"{model}-training", [*words, "--json", *more], f"{model}.sparrec", again)

    def train_and_answer(self, shop: Shop, model: str, *more: str, everyone: bool = False) -> tuple[Result, Result]:
        folder, training = self._folder(shop), self.train(shop, model, *more)
        users = [] if everyone else ["--users", str(folder / "users.csv")]
        words = ["recommend", str(folder / f"{model}.sparrec"), *users]
        if not self._kept(shop, f"{model}-lists", words, "lists.parquet") and not Path(words[1]).exists():
            training = self.train(shop, model, *more, again=True)
        return training, self._take(shop, f"{model}-lists", words, "lists.parquet")

    def truth(self, shop: Shop) -> Result:
        """Of the lists that `train_and_answer` wrote."""
        folder, sized = self._folder(shop), self.sized(shop)
        sizes = {"users": sized.users, "items": sized.items, "shelf": shop.shelf}
        return self.bench.take(
            OURS, f"large-{folder.name}-truth", "large_jobs.lists_in_truth", folder=str(folder), **sizes
        )

    def _folder(self, shop: Shop) -> Path:
        return self.files / "-".join(map(str, vars(self.sized(shop)).values()))

    def _kept(self, shop: Shop, name: str, words: list[str], out: str) -> Result | None:
        folder = self._folder(shop)
        if OURS in self.bench.again and (folder / out) not in self._made:
            return None
        return self.bench.kept(
            OURS, f"large-{folder.name}-{name}", "large_jobs.command", words=words, out=str(folder / out)
        )

    def _take(self, shop: Shop, name: str, words: list[str], out: str, again: bool = False) -> Result:
        if not again and (kept := self._kept(shop, name, words, out)):
            return kept
        folder, anew = self._folder(shop), Bench(self.bench.folder.parent, self.bench.environments, [OURS])
        if not (folder / "items.parquet").exists():  # it is written last
            sizes = vars(self.sized(shop)) | {"asked": round(ASKED * self.scale)}
            anew.take(OURS, f"large-{folder.name}-files", "large_jobs.generate", folder=str(folder), **sizes)
        self._made.add(folder / out)
        return anew.take(OURS, f"large-{folder.name}-{name}", "large_jobs.command", words=words, out=str(folder / out))


def growth(runs: Runs) -> str:
    rows = []
    for ending, title in (("parquet", "Parquet"), ("csv", "CSV")):
        small, large = (runs.train(replace(shop, ending=ending)) for shop in (SMALL, LARGE))
        times = large["seconds"] / small["seconds"]
        for shop, result in ((SMALL, small), (LARGE, large)):
            row = {"Files": title, "Events": f"{runs.sized(shop).events:,}", "Time": duration(result["seconds"])}
            rows.append(row | {"Peak memory": memory(result["peak"]), "Model file": memory(result["bytes"])})
        rows[-1]["Growth"] = f"{figure(times)}×"
    notes = [f"The whole command `sparrec train FOLDER --model popular`, on {machine()}."]
    return section("From 2 to 20 million events", rows, notes)


def costs(runs: Runs) -> str:
    base, lists = runs.train_and_answer(LARGE, "popular", everyone=True)
    rows, billion = [], {key: float(base[key]) for key in ("seconds", "peak", "bytes")}
    for size, count in VARIED.items():
        other, own = runs.train(replace(LARGE, **{size: count})), getattr(runs.sized(LARGE), size)
        each = {key: (other[key] - base[key]) / (round(count * runs.scale) - own) for key in billion}
        row = {"One more": size[:-1], "Time": f"{each['seconds'] * 1e6:.2f} µs"}
        rows.append(row | {"Peak memory": f"{each['peak']:,.0f} bytes", "Model file": f"{each['bytes']:,.0f} bytes"})
        # A cost that is lost in the noise may come out below zero.
        billion = {key: total + max(0, each[key]) * (getattr(BILLION, size) - own) for key, total in billion.items()}
    notes = [
        f"`sparrec train --model popular` on {runs.sized(LARGE)}, against logs that differ in one of the three.",
        f"`sparrec recommend --out` for all {lists['users']:,} users takes {duration(lists['seconds'])}, "
        f"with a peak of {memory(lists['peak'])}.",
    ]
    estimate = {"Log": str(BILLION), "Time": f"{billion['seconds'] / 60:,.0f} minutes"}
    estimate |= {"Peak memory": f"{billion['peak'] / 1e9:,.0f} GB", "Model file": f"{billion['bytes'] / 1e9:,.0f} GB"}
    caveat = "**An estimate, not a measurement:** the costs above, multiplied out, for `--model popular`."
    return (
        section("Cost per event, user and item", rows, notes) + "\n" + section("A billion events", [estimate], [caveat])
    )


def limited(runs: Runs, title: str, shop: Shop, minutes: float) -> str:
    training, lists = runs.train_and_answer(shop, "sasrec", "--time-limit", f"{60 * minutes:g}")
    truth = runs.truth(shop)
    commands = {
        f"`train --model sasrec --time-limit {60 * minutes:g}`": training,
        f"`recommend` for {lists['users']:,} users": lists,
    }
    rows = [
        {
            "Command": name,
            "Time": duration(run["seconds"]),
            "Peak memory": memory(run["peak"]),
            "File": memory(run["bytes"]),
        }
        for name, run in commands.items()
    ]
    settings, shop = training["settings"], runs.sized(shop)
    rate = training["steps"] * settings["batch_size"] / training["step_seconds"]
    notes = [
        f"{shop}, in Parquet, on {machine()}. Times include reading, indexing and saving, which the limit does not.",
        f"With `dim={settings['dim']}`, it took {training['steps']:,} steps at about {rate:,.0f} events a second, "
        f"and so saw {rate * training['step_seconds'] / shop.events:.0%} of an epoch. At that rate, an epoch of a "
        f"billion events is estimated at {BILLION.events / rate / 3600:,.0f} hours.",
        f"Without an index, the lists would take {duration(truth['exact_seconds'])}, by the time of 1,000 of them.",
        f"NDCG@10 on held-out events: {_listed(training['ndcg'])}.",
        f"Expected NDCG@10 of the lists, by the generator's own probabilities: {_listed(truth['ndcg'])}.",
    ]
    return section(title, rows, notes)


def _listed(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {score:.4f}" for name, score in scores.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="one of the tables; repeatable")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of every size, for a quick trial")
    parser.add_argument("--minutes", type=float, default=20, help="of training on a hundred million events")
    parser.add_argument("--again", action="store_true", help="measure anew what is kept")
    parser.add_argument("--runs", type=Path, default=Path(__file__).with_name("runs"), help="where results are kept")
    given = parser.parse_args()
    runs = Runs(Bench(given.runs, given.runs, [OURS] * given.again), given.scale)
    reports = {
        "growth": lambda: growth(runs),
        "costs": lambda: costs(runs),
        "hundred": lambda: limited(runs, "A hundred million events", HUNDRED, given.minutes),
        "tenth": lambda: limited(runs, "Ten million events, with narrower tastes", TENTH, given.minutes / 10),
        "index": lambda: ann.report(runs.bench, [round(items * given.scale) for items in ann.CATALOGUES]),
    }
    for part in given.only or PARTS:
        print(reports[part](), flush=True)
    shutil.rmtree(runs.files, ignore_errors=True)
