"""The scale table: one amount of generated events, over ever larger catalogues."""

from measure import OURS, Bench
from tables import duration, memory, section

CATALOGUES = [10_000, 100_000, 1_000_000]
EVENTS, USERS, ASKED = 300_000, 10_000, 1_000
# Defaults that follow a log's density are pinned, so that only the catalogue differs. The loss is left open.
SETTINGS = {
    "dim": 128,
    "early_stopping": False,
    "epochs": 1,
    "cosine": 10,
    "item_dropout": 0.2,
    "batch_size": 4096,
    "max_length": 50,
    "repeats": "off",
    "omit_seen": True,
}


def report(bench: Bench) -> str:
    rows = []
    for items in CATALOGUES:
        model_file = str(bench.folder / f"{OURS}-scale-{items}.sparrec")
        job = {"items": items, "users": USERS, "events": EVENTS, "settings": SETTINGS, "model_file": model_file}
        training = bench.take(OURS, f"scale-training-{items}", "ours.large_training", **job)
        lists = bench.take(OURS, f"scale-lists-{items}", "ours.large_lists", users=ASKED, model_file=model_file)
        rows.append(
            {
                "Items": f"{items:,}",
                "Default loss": training["loss"],
                "Training step": duration(training["step"]),
                "Peak of training": memory(training["peak"]),
                f"Top 10 for {ASKED:,} users": duration(lists["seconds"]),
                "Peak of top 10": memory(lists["peak"]),
            }
        )
    notes = [
        f"{EVENTS:,} generated events of {USERS:,} users. Popularity follows Zipf's law, and every item is listed.",
        f"Settings: `{' '.join(f'{key}={str(value).lower()}' for key, value in SETTINGS.items())}`.",
        "A step is the mean over the epoch. The peak of training includes reading and saving. The lists are the first "
        "call in another process, which loads the saved model.",
    ]
    return section("Scale", rows, notes)
