"""Speed, accuracy, time to quality and scale of the sequential core, as Markdown tables.

DATA_FOLDER holds ml-1m/ and beauty/, each with events.parquet (rows in time order) and items.csv.
Finished measurements are kept, so a run that was stopped goes on where it was.
"""

import argparse
from pathlib import Path

import accuracy
import curves
import scale
import speed
from measure import OURS, Bench, machine
from peers import PEERS

RUNS = Path(__file__).parent / "runs"
PARTS = ["speed", "accuracy", "curves", "scale"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--only", choices=PARTS, help="print one table")
    parser.add_argument("--data-set", choices=list(speed.LENGTHS), help="use one data set")
    parser.add_argument("--again", choices=[OURS, *PEERS], action="append", default=[], help="measure this side anew")
    parser.add_argument("--runs", type=Path, default=RUNS, metavar="FOLDER", help="where measurements are kept")
    parser.add_argument("--peers", type=Path, metavar="FOLDER", help="for the peers' environments (default: in --runs)")
    parser.add_argument("--picture", type=Path, metavar="FILE.svg", help="draw the speed table")
    parser.add_argument("--curves", type=Path, metavar="FILE.svg", help="draw the learning curves")
    options = parser.parse_args()

    parts = [options.only] if options.only else PARTS
    names = [options.data_set] if options.data_set else list(speed.LENGTHS)
    folders = [options.data.resolve() / name for name in names]
    for folder in folders if parts != ["scale"] else []:
        if not (folder / "events.parquet").exists():
            parser.error(f"{folder} has no events.parquet")
    if options.picture and "speed" not in parts:
        parser.error("--picture draws the speed table, which --only leaves out")
    if options.curves and "curves" not in parts:
        parser.error("--curves draws the learning curves, which --only leaves out")

    bench = Bench(options.runs, options.peers or options.runs / "peers", options.again)
    print(f"Measured on {machine()}.", flush=True)
    if "speed" in parts:
        rows = speed.measure(bench, folders)
        print(speed.report(bench, rows), flush=True)
    if "accuracy" in parts:
        print(accuracy.report(bench, folders), flush=True)
    if "curves" in parts:
        races = [curves.measure(bench, folder) for folder in folders]
        print(curves.report(races), flush=True)
        if options.curves:
            curves.draw(races, options.curves)
    if "scale" in parts:
        print(scale.report(bench), flush=True)
    if options.picture:
        speed.draw(rows, options.picture)


if __name__ == "__main__":
    main()
