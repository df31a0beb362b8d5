"""`sparrec train`."""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sparrec.cli import options
from sparrec.cli.comparison_tables import report
from sparrec.cli.index import PAYS_FROM, SECONDS_AN_ITEM, add_index, index_pays
from sparrec.cli.options import check_setting_names, content_adder, pairs, reads_events, refuse_overwriting
from sparrec.cli.output import tell, tell_reading
from sparrec.cli.ranks import in_processes, rank_zero_output
from sparrec.errors import InputError
from sparrec.io.urls import shown
from sparrec.models.registry import MODELS, load, model_class

if TYPE_CHECKING:
    from sparrec.models.auto.model import Auto
    from sparrec.recommender import Recommender

START_AND_END = 1.0  # seconds, for Python to start and to end
CLOSING_SHARE = 0.2  # the most of auto's limit that is kept for the baselines and for saving
PLACEMENTS_AN_EVENT, PLACEMENTS_AT_MOST = 5e-6, 10.0  # seconds, for the further baselines of a log with orders
INDEXING_SHARE = 0.15  # the most that is kept for an index


@reads_events
@rank_zero_output()
def train(
    events: options.Events,
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    model: Annotated[str | None, Option(metavar="NAME", help=f"One of: {', '.join(MODELS)}.  [default: auto]")] = None,
    items: options.Items = None,
    users: options.UserTable = None,
    context: options.ContextColumns = None,
    images: options.Images = None,
    image_model: options.ImageModel = None,
    text: options.Text = None,
    text_model: options.TextModel = None,
    graph: Annotated[
        Path | None, Option(metavar="FILE", help="A knowledge graph: a head, a relation and a tail in each row.")
    ] = None,
    links: Annotated[
        Path | None, Option(metavar="FILE", help="Each item's entity in the graph, if that is not its own id.")
    ] = None,
    settings: options.Set = None,
    settings_file: Annotated[
        Path | None, Option("--settings", metavar="FILE", help="The model and settings that `sparrec tune` wrote.")
    ] = None,
    preset: options.Preset = None,
    seed: options.Seed = 0,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop training after this long. Only auto has a default: 600.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Resume from the checkpoint of the same command.")] = False,
    start_from: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Warm start from this model's weights and events.")
    ] = None,
    device: options.Device = "auto",
    devices: Annotated[
        int | None, Option(metavar="COUNT", min=1, help="Train a network on this many GPUs, or CPU processes.")
    ] = None,
    precision: Annotated[str, Option(metavar="auto|bf16|fp32", help="auto takes bf16 where it is faster.")] = "auto",
    index: Annotated[
        bool | None, Option("--index/--no-index", help=f"Add an ANN index.  [default: from {PAYS_FROM:,} items]")
    ] = None,
    as_json: options.AsJson = False,
    reading: options.Reading,
) -> None:
    """Train a model, and see if it beats the baselines.

    The newest events are held out for the comparison. The saved model has then learned from them too.
    """
    arguments = dict(locals())
    began = time.monotonic()
    from sparrec.data.placements import has_orders
    from sparrec.evaluation import fit_and_compare
    from sparrec.features.graph import with_graph
    from sparrec.fitting import warm_start
    from sparrec.io.atomic import check_writable
    from sparrec.io.events import read, read_after
    from sparrec.io.settings_file import read_settings
    from sparrec.models.auto.model import TIME_LIMIT, Auto
    from sparrec.training import Run
    from sparrec.training.devices import check_count, choose_device, choose_precision
    from sparrec.training.process_group import launched

    # Every mistake that can be found without the events is found before they are read.
    check_writable(out)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    for written in (out, checkpoint):
        refuse_overwriting(written, events, items, users, images, graph, links)
    check_writable(checkpoint)
    chosen = dict(pairs("--set", settings))
    if settings_file:
        refuse_overwriting(out, settings_file)
        tuned = read_settings(settings_file)
        if model and model.lower() != tuned.model.lower():
            raise InputError(f"{settings_file} holds settings of {tuned.model}, not of {model}. Leave --model out.")
        model, preset, chosen = tuned.model, preset or tuned.preset, tuned.settings | chosen
    earlier = load(start_from) if start_from else None
    if earlier:
        refuse_overwriting(checkpoint, start_from)
        model = model or earlier.name
    if model is None and (preset or set(chosen) - set(Auto.settings_type.model_fields)):
        model = "cog4rec"
        tell("These settings are not auto's, so cog4rec is trained. --model names another.")
    kind = model_class(model or "auto")
    check_setting_names(chosen, kind.settings_type.model_fields)
    recommender = kind(preset=preset, **chosen)
    if earlier:
        warm_start(kind(preset=preset, **chosen).scorer, earlier.scorer)  # refuses a mismatch before the log is read
    if index and not isinstance(recommender, Auto) and not recommender.scorer.indexable:
        raise InputError(f"{kind.name} does not rank by the product of two embeddings. Leave --index out.")
    had_index = earlier is not None and _drop_index(earlier) and index is not False
    Run(seed, device, choose_precision(precision, choose_device(device)), time_limit)
    if links and not graph:
        raise InputError("--links ties items to a knowledge graph. Name that too, with --graph FILE.")
    if launched().size == 1 and devices and devices > 1:
        check_count(choose_device(device), devices)
        if kind.scorer_type.has_weights:
            in_processes(train, arguments, devices)
            return
        tell(f"{kind.name} trains in one process. --devices is for a named model with a network, such as cog4rec.")
        devices = 1
    leads = launched(devices).rank == 0
    if not leads and not kind.scorer_type.has_weights:
        return
    with_content = content_adder(images, image_model, text, text_model, device)
    if resume and not checkpoint.exists():
        tell(f"There is no checkpoint at {checkpoint}, so training starts afresh.")

    reading = reading | {"impressions": kind.scorer_type.builds_lists, "users": users, "context": context}
    log = with_content(read_after(events, items, earlier.log, **reading) if earlier else read(events, items, **reading))
    if graph:
        log = with_graph(log, graph, links, seed=seed, progress=True)
    tell_reading(log)
    deadline = math.inf
    if isinstance(recommender, Auto):
        limit, items_known = time_limit or TIME_LIMIT, max(len(log.catalog), len(earlier.log.catalog) if earlier else 0)
        placements = min(PLACEMENTS_AN_EVENT * len(log), PLACEMENTS_AT_MOST) * has_orders(log)
        time_limit = left_for_fitting(limit, time.monotonic() - began, placements)
        if index is None and (had_index or items_known >= PAYS_FROM):
            time_limit -= min(INDEXING_SHARE * time_limit, SECONDS_AN_ITEM * items_known)
            deadline = began + limit - START_AND_END
    result = fit_and_compare(
        recommender,
        log,
        seed,
        start_from=earlier,
        time_limit=time_limit,
        checkpoint=checkpoint,
        resume=resume,
        device=device,
        devices=devices,
        precision=precision,
    )
    if not leads:
        return
    saving = time.monotonic()
    try:
        recommender.save(out)
    except InputError as error:
        kept = f" Once that is mended, --resume takes the training from {checkpoint}." if checkpoint.exists() else ""
        raise InputError(f"{error}{kept}") from error
    deadline -= time.monotonic() - saving  # with an index, it is saved once more
    if isinstance(recommender, Auto):
        _tell_choice(recommender)
    elif kept := recommender.what_it_kept():
        tell(kept)
    if earlier:
        before, after = (
            f"{len(log):,} events, {len(log.users):,} users and {len(log.catalog):,} items"
            for log in (earlier.log, recommender.log)
        )
        tell(f"Went on from {start_from}, which had {before}. There are now {after}.")
    tell(f"Saved {recommender.name} to {out}.")
    if not isinstance(recommender, Auto) and any(phase.stopped_by == "time" for phase in recommender.record):
        way_on = f" The same command with --resume goes on from {checkpoint}." * recommender.scorer.has_weights
        tell(f"The time limit cut training short.{way_on}")
    else:
        checkpoint.unlink(missing_ok=True)

    if result is not None:
        report(result, as_json)
    else:
        _tell_next_step(recommender, events, out)
        if as_json:
            print("null")
    if not any(part.indexable for part in recommender.scorer.parts):
        if index or had_index:
            tell("An index cannot serve this model, so it has none.")
    elif index or had_index or (index is None and index_pays(recommender)):
        add_index(recommender, out, bool(index), deadline)


def left_for_fitting(limit: float, spent: float, further: float = 0.0) -> float:
    """auto's limit is for the whole command, whose end takes about as long as its start did, and `further` seconds."""
    return max(1e-3, limit - spent - min(spent + further, CLOSING_SHARE * limit) - START_AND_END)


def _drop_index(earlier: "Recommender[Any]") -> bool:
    """Whether it had one. The new model then gets its own, so fitting need not warn that it is lost."""
    indexed = [part for part in earlier.scorer.parts if part.index]
    for part in indexed:
        part.index = None
    return bool(indexed)


def _tell_next_step(recommender: "Recommender[Any]", events: str, out: Path) -> None:
    """For a model that was not compared with the baselines."""
    if recommender.scorer.builds_lists:
        command = f"sparrec simulate {shown(events)} --model {out}"
        tell(f"To see what its lists earn over a visit, beside simple rules: {command}")
    elif recommender.scorer.needs_attributes:
        tell(f"To find the people who will like new items: sparrec audience {out} --items FILE")
    else:
        validates = recommender.scorer.validates
        reason = "Too few users have an event to hold out" if validates else "No events were held out"
        remedy = "`sparrec evaluate` scores it on later ones."
        tell(f"{reason}, so the model was not compared with the baselines. {remedy}")


def _tell_choice(auto: "Auto") -> None:
    for trial in auto.trials.iter_rows(named=True):
        score = "" if trial["validation"] is None else f"{trial['validation']:.3f} on validation, "
        tell(f"  {trial['model']}: {score}{trial['seconds']:.0f} s, {trial['outcome']}")
    tell(auto.choice)
