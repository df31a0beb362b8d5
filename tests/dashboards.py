"""Answers of GET /v1/stats for the dashboard to draw, with more days and names than a test could serve."""

from datetime import date, timedelta

import numpy as np

MEASURES = ("lists", "clicks", "purchases", "revenue")
TODAY = date(2026, 3, 31)


def figures(rows):
    sums = {measure: sum(row[measure] for row in rows) for measure in MEASURES}
    if not sums["lists"]:
        return sums | dict.fromkeys(("click_rate", "fallback_share", "latency_ms"))
    latency = {"p50": 3, "p95": 15, "p99": 30}
    return sums | {"click_rate": sums["clicks"] / sums["lists"], "fallback_share": 0.125, "latency_ms": latency}


def served(name, **changes):
    model = {"name": name, "method": "auto", "share": 0.5, "version": 3, "items": 4200, "explains": True}
    times = {"trained": "2026-03-31T03:10:00Z", "age_days": 0.3, "newest_event": "2026-03-30T23:59:00Z"}
    return model | times | {"problem": None} | changes


def ab_test(first, second):
    gaps = {"clicks": (2.4, 0.3, 0.1), "purchases": (0.31, 0.01, 0.02), "revenue": (12.5, -1.5, 1.0)}
    rows = []
    for measure, (mean, gap, margin) in gaps.items():
        for model, own in ((first, None), (second, gap)):
            level = mean + (own or 0)
            rows.append(
                {"measure": measure, "model": model, "users": 5000, "share_set": 0.5, "share": 0.5, "per_user": level}
                | {"low": level - 0.7 * margin, "high": level + 0.7 * margin, "difference": own}
                | {"difference_low": own and own - margin, "difference_high": own and own + margin}
            )
    verdict = f"{second} gets more clicks than {first}, but earns less."
    return {"test": 2, "since": "2026-03-10T08:00:00Z", "until": None, "verdict": verdict, "warnings": [], "rows": rows}


def stats(days=30, placements=("home", "product", "cart", None), models=("shop", "challenger"), **changes):
    """Each placement has fewer lists than the one before it."""
    rng, rows = np.random.default_rng(0), []
    dates = [str(TODAY - timedelta(back)) for back in reversed(range(days))]
    for at, day in enumerate(dates):
        for place, placement in enumerate(placements):
            for model in models:
                lists = int((900 + 250 * (at % 7 > 4) + rng.integers(200)) / (1 + place))
                clicks, purchases = int(rng.binomial(lists, 0.11)), int(rng.binomial(lists, 0.012))
                counts = {"lists": lists, "clicks": clicks, "purchases": purchases, "revenue": purchases * 24.5}
                rows.append({"day": day, "placement": placement, "model": model} | counts)

    def by(key, names):
        groups = {name: [] for name in names}
        for row in rows:
            groups[row[key]].append(row)
        return [{key: name} | figures(own) for name, own in groups.items()]

    totals = figures(rows)
    shop = {"events": 9 * totals["clicks"]} | {measure: 4 * totals[measure] for measure in MEASURES[1:]}
    store = {"name": "postgresql://db/shop", "status": "ok", "problem": None, "bytes": 1_840_000_000}
    store |= {"last_event": "2026-03-31T10:20:00Z", "waiting_lists": 0, "uncounted": 0}
    return {
        "first_day": dates[0],
        "last_day": dates[-1],
        "attribution": "A click or a purchase counts for the list that it quotes.",
        "totals": totals | {"coverage": 0.62 if rows else None},
        "shop": shop | {"unpriced_purchases": 0, "unknown_item_share": 0.004 if rows else None},
        "days": by("day", dates),
        "placements": by("placement", placements),
        "models": [row | {"coverage": 0.55} for row in by("model", models if rows else ())],
        "rows": rows,
        "served": [served(name) for name in models],
        "placements_file": {"name": "placements.toml", "placements": len(placements), "problem": None, "notices": []},
        "store": store | {"keep_lists_days": 90, "keep_events_days": None},
        "ab": ab_test(*models[:2]) if len(models) > 1 and rows else None,
    } | changes
