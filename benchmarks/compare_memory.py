"""The peak memory of `sparrec compare`, beside that of training each of its models alone.

python benchmarks/compare_memory.py EVENTS [--items FILE] [--model NAME]... [--seconds N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import machine

MODELS = ["itemknn", "ease", "sasrec", "cog4rec", "mfgan", "lsic"]


def peak(*arguments: object) -> float:
    """In MB. This process imports nothing large, as Linux would count that into its child's peak."""
    with tempfile.TemporaryFile("w+") as messages:
        command = [sys.executable, "-m", "sparrec", *map(str, arguments)]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=messages)
        _, status, usage = os.wait4(child.pid, 0)
        messages.seek(0)
        said = messages.read()
    if status or "has no result" in said:  # a model that never ran would flatter the figure
        raise SystemExit(said[-3000:])
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events")
    parser.add_argument("--items")
    parser.add_argument("--model", action="append")
    parser.add_argument("--seconds", type=float, default=60, help="for training each model alone")
    asked = parser.parse_args()
    data, models = [asked.events, *(["--items", asked.items] if asked.items else [])], asked.model or MODELS
    print(f"{machine()}\n\n| Run | Peak, MB |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        alone = {}
        for name in models:
            out = Path(scratch, name)
            alone[name] = peak("train", *data, "--model", name, "--time-limit", asked.seconds, "--out", out)
            print(f"| `train --model {name}` | {alone[name]:,.0f} |", flush=True)
        named = [word for name in models for word in ("--model", name)]
        limit, report = 2 * len(models) * asked.seconds, Path(scratch, "report.html")
        together = peak("compare", *data, *named, "--time-limit", limit, "--report", report)
    ratio = together / max(alone.values())
    print(f"| `compare` | {together:,.0f} |\n\nThat is {ratio:.2f} times the largest.")


if __name__ == "__main__":
    main()
