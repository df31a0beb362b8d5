"""The measurements of list models and simulators. Each function runs in a process of its own."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from logs import read
from timing import median_seconds

import sparrec
from sparrec.evaluation.rollouts import play_in
from sparrec.models.registry import model_class
from sparrec.report.calibration import calibration_svg
from sparrec.simulation.clickbait import clickbait_shop

SHOP_VISITS, TRAINING_SHARE = 10_000, 0.7
VISITS, ADAPTING_VISITS = 2000, 100
SHOWN = {"short": 40, "long": 80}  # items in a visit; the paper's line is at 50


def halves(data: str) -> tuple[Any, Any]:
    """The users of ml-100k who came first, and the others."""
    log = read(Path(data), "ml-100k")
    arrivals = log.times[log.offsets[:-1]]
    early = (arrivals <= np.quantile(arrivals, TRAINING_SHARE))[log.owners]
    return log.select(early), log.select(~early)


def train(data: str | None, model: str, settings: dict[str, Any], file: str) -> dict[str, Any]:
    """On the earlier users of ml-100k, or without `data` on the generated shop."""
    log = halves(data)[0] if data else clickbait_shop(SHOP_VISITS)[0]
    began = time.monotonic()
    model_class(model)(**settings).fit(log, device="cpu", progress=False).save(file)
    return {"seconds": time.monotonic() - began}


def in_the_shop(files: dict[str, str], picture: str) -> dict[str, Any]:
    log, world = clickbait_shop(SHOP_VISITS)
    models = {label: sparrec.load(file) for label, file in files.items()}
    ours, papers = (sparrec.Simulator(preset=preset).fit(log, progress=False) for preset in (None, "paper"))
    fits = {"response model": ours.fidelity, "the paper's memory": papers.fidelity}
    Path(picture).write_text(calibration_svg(fits))
    return {
        "true": play_in(models, world, log, 5 * VISITS).to_dicts(),
        "simulated": sparrec.play(models, ours, 5 * VISITS).to_dicts(),
        "fidelity": {label: asdict(fit) | {"off": fit.calibration_error} for label, fit in fits.items()},
    }


def among_later_users(data: str, files: dict[str, str], simulator: dict[str, Any]) -> dict[str, Any]:
    """In a simulator of users whom no model has seen. DDPG plays in its test mode."""
    judge = sparrec.Simulator(**simulator).fit(halves(data)[1], progress=False)
    models = {label: sparrec.load(file) for label, file in files.items()}
    adapting = {label: model for label, model in models.items() if getattr(model, "critic", None) is not None}
    results: dict[str, Any] = {"verdict": judge.fidelity.verdict}
    for length, shown in SHOWN.items():
        lists = shown // judge.settings.slots
        results[length] = sparrec.play(models, judge, VISITS, lists=lists).to_dicts()
        if adapting and not simulator:
            rows = sparrec.play(adapting, judge, ADAPTING_VISITS, lists=lists, adapt=True).to_dicts()[:-1]
            results[length] += [row | {"model": f"{row['model']}, test mode"} for row in rows]
    return results


def lists_a_second(visits: int) -> dict[str, Any]:
    log, rates = clickbait_shop(visits)[0], {}
    for kind, visitors in (("records", 1), ("records", 1024), ("groups", 1024), ("response", 1024)):
        simulator = sparrec.Simulator(simulator=kind, epochs=1, early_stopping=False).fit(log, progress=False)
        environment = simulator.vector_env(visitors)
        environment.reset(seed=0)
        actions = [environment.action_space.sample() for _ in range(100)]
        rates[f"{kind}, {visitors}"] = visitors / median_seconds(environment.step, actions, 5)
    return {"lists": len(simulator.shown), "rates": rates}


def large_catalogue(model: str, items: int, epochs: int) -> dict[str, Any]:
    log = clickbait_shop(SHOP_VISITS // 2, items)[0]
    began = time.monotonic()
    fitted = model_class(model)(epochs=epochs, early_stopping=False).fit(log, device="cpu", progress=False)
    return {"seconds": time.monotonic() - began, "steps": fitted.record[-1].steps}
