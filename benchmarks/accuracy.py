"""The accuracy table: default settings, on each user's last event."""

from pathlib import Path

from measure import OURS, Bench, Result
from speed import fastest_epoch
from tables import duration, figure, memory, section

PUBLISHED = {"ml-1m": "0.189 (HSTU-large)", "beauty": "0.061 (BSARec, without attributes)"}


def measure(bench: Bench, folder: Path, time_limit: float | None = None) -> Result:
    name = f"accuracy-{folder.name}" + ("" if time_limit is None else f"-{time_limit:.1f}s")
    lists_file = str(bench.folder / f"{OURS}-{name}.csv")
    return bench.take(OURS, name, "ours.accuracy", folder=str(folder), lists_file=lists_file, time_limit=time_limit)


def report(bench: Bench, folders: list[Path]) -> str:
    rows = []
    for folder in folders:
        name, result = folder.name, measure(bench, folder)
        ndcg, peer = result["figures"]["sasrec"]["ndcg"], fastest_epoch(bench, folder)
        more = {
            "Best published": PUBLISHED[name],
            "Training": duration(ndcg["seconds"]),
            "In peer's epochs": figure(ndcg["seconds"] / peer) if peer else "",
            "Peak memory": memory(result["peak"]),
        }
        rows += [_scores(name, "sasrec", result) | more, _scores(name, "popular", result)]
    notes = [
        "Each user's last event is hidden, and ranked among all items that the user has not seen. The model has "
        f"default settings and the items file, sees no ratings, and trains in {result['precision']}.",
        "Intervals are of 95%, over users, for one seed. Published figures are the papers' own, not measured here.",
        "Training is all of `fit`, with validation. The peer is the fastest of the speed table, once that is measured.",
    ]
    return section("Accuracy", rows, notes)


def _scores(data_set: str, model: str, result: Result) -> dict[str, str]:
    figures = result["figures"][model]
    ndcg = "{value:.4f} ({low:.4f} to {high:.4f})".format(**figures["ndcg"])
    return {"Data": data_set, "Model": model, "NDCG@10": ndcg, "HR@10": f"{figures['hr']['value']:.4f}"}
