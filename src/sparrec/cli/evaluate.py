"""`sparrec evaluate`."""

from typing import Annotated

from typer import Option

from sparrec.cli.comparison_tables import report
from sparrec.cli.options import AsJson, Device, Events, ModelFile, Reading, Seed, Seen, reads_events
from sparrec.cli.output import tell_reading
from sparrec.models.registry import load


@reads_events
def evaluate(
    model: ModelFile,
    events: Events,
    *,
    k: Annotated[
        list[int] | None, Option("-k", metavar="N", help="The length of the lists. Repeatable.  [default: 10]")
    ] = None,
    seen: Seen = "auto",
    target: Annotated[
        str, Option(metavar="next|future", help="Predict each next step, or each user's whole future at once.")
    ] = "next",
    negatives: Annotated[
        int | None, Option(metavar="N", help="Rank among N sampled items instead of all, as some papers do.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="time|last|user", help="Train a copy on the older part of EVENTS, and score that.")
    ] = None,
    protocol: Annotated[
        str | None,
        Option(metavar="PAPER", help="Train a copy and score it as a paper did: cog4rec, mfgan, lsic, lsic-returning."),
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Score a model on later events, beside the baselines.

    Events that the model has learned from are left out.
    """
    from sparrec import evaluation
    from sparrec.io.events import read_like

    recommender = load(model)
    log = read_like(events, recommender.log, **reading)
    tell_reading(log)
    result = evaluation.evaluate(
        recommender,
        log,
        split=split,
        target=target,
        k=k or 10,
        seen=seen,
        negatives=negatives,
        protocol=protocol,
        seed=seed,
        device=device,
        progress=True,
    )
    report(result, as_json, every_metric=True)
