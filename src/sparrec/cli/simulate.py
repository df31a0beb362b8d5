"""`sparrec simulate` and `sparrec estimate`: what lists would earn."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sparrec.cli import options
from sparrec.cli.options import check_setting_names, pairs, reads_events, refuse_overwriting
from sparrec.cli.output import deliver, show, table, tell, tell_reading
from sparrec.models.registry import load

if TYPE_CHECKING:
    import polars as pl

Models = Annotated[list[Path] | None, Option("--model", metavar="FILE", help="A saved model to judge. Repeatable.")]


@reads_events
def simulate(
    events: options.Events,
    *,
    models: Models = None,
    items: options.Items = None,
    settings: options.Set = None,
    preset: options.Preset = None,
    visits: Annotated[
        int | None, Option(metavar="N", help="How many visits each model plays: 2,000, or 500 with --adapt.")
    ] = None,
    lists: Annotated[int | None, Option(metavar="N", help="Give every visit N lists; nobody leaves early.")] = None,
    adapt: Annotated[bool, Option("--adapt", help="LIRD keeps learning within each visit, as in its paper.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Draw the rewards and the calibration.")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    reading: options.Reading,
) -> None:
    """Fit a simulator to a log, check it on held-out lists, and play models in it."""
    from sparrec.evaluation.rollouts import MOST_ADAPTING, check_size, play
    from sparrec.io.atomic import check_writable
    from sparrec.io.events import read
    from sparrec.models.baselines.popularity import Popular
    from sparrec.report.calibration import write_simulation
    from sparrec.simulation.settings import SimulatorSettings
    from sparrec.simulation.simulator import Simulator

    if visits is None:
        visits = MOST_ADAPTING if adapt else 2000
    check_size(visits, lists, adapt)
    if report is not None:
        refuse_overwriting(report, events, items, *models or [], option="--report")
        check_writable(report)
    chosen = dict(pairs("--set", settings))
    check_setting_names(chosen, SimulatorSettings.model_fields)
    simulator, players = Simulator(preset=preset, **chosen), _loaded(models)
    log = read(events, items, impressions=True, **reading)
    tell_reading(log)
    fidelity = simulator.fit(log, seed, device=device).fidelity
    tell(fidelity.verdict if fidelity else "No users were held out, so the simulator is unchecked.")
    players["popular"] = Popular().fit(log, progress=False)
    rewards = play(players, simulator, visits, lists=lists, adapt=adapt, seed=seed, progress=True)
    if any(model.scorer.builds_lists for model in players.values()):
        tell("A model trained in such a simulator profits from its mistakes, so expect less from real visitors.")
    if report is not None:
        write_simulation(fidelity, rewards, report)
        tell(f"Wrote {report}. Open it in a browser.")
    if as_json:
        print(json.dumps({"fidelity": fidelity and asdict(fidelity), "rewards": rewards.to_dicts()}, indent=2))
    else:
        deliver(rewards, None, False, lambda: _show(f"Means over {visits:,} simulated visits", rewards))


@reads_events
def estimate(
    events: options.Events,
    *,
    models: Models = None,
    explore: Annotated[float, Option(metavar="SHARE", help="The share of a model's slots filled at random.")] = 0.0,
    seen: options.Seen = "auto",
    as_json: options.AsJson = False,
    reading: options.Reading,
) -> None:
    """Estimate off-policy what models would have earned, from a log with propensities."""
    from sparrec.evaluation import off_policy
    from sparrec.io.events import read

    judged, log = _loaded(models), read(events, impressions=True, **reading)
    tell_reading(log)
    frame = off_policy.estimate(judged, log, explore=explore, seen=seen, progress=True)
    deliver(frame, None, as_json, lambda: _show("The mean value of a shown item, with its 95% interval", frame))


def _loaded(paths: list[Path] | None) -> dict[str, Any]:
    return {str(path) if path.suffix else f"{path} (file)": load(path) for path in paths or []}


def _show(title: str, frame: "pl.DataFrame") -> None:
    def cell(value: object) -> object:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") if isinstance(value, float) else value

    show(table(title, frame.columns, ([cell(value) for value in row] for row in frame.rows())))
