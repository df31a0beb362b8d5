"""How well `sparrec train` with no options keeps to a time limit. DATA_FOLDER holds ml-1m/."""

import subprocess
import sys
import time
from typing import Any

from contest import arguments
from measure import machine
from tables import duration, section

LIMITS = (20, 60)


def train(*options: object) -> float:
    """The seconds of the whole command."""
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "sparrec", "train", *map(str, options)], check=True, stdout=subprocess.PIPE)
    return time.monotonic() - began


def limits(options: Any) -> str:
    folder, rows = options.data / "ml-1m", []
    for limit in LIMITS:
        out = options.runs / "limit.sparrec"
        seconds = train(folder / "events.parquet", "--items", folder / "items.csv", "--time-limit", limit, "--out", out)
        ratio = f"{seconds / limit:.2f}×"
        rows.append({"Time limit": f"{limit} s", "The whole command": duration(seconds), "Ratio": ratio})
    return section("Time limits, on MovieLens 1M", rows, [])


def main() -> None:
    parts = {"limits": limits}
    options = arguments(__doc__, list(parts))
    options.runs.mkdir(parents=True, exist_ok=True)
    print(f"Measured on {machine()}.", flush=True)
    for name in options.only:
        print(parts[name](options), flush=True)


if __name__ == "__main__":
    main()
