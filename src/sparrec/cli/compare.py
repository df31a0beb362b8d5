"""`sparrec compare`."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from sparrec.cli import options
from sparrec.cli.comparison_tables import leaderboard, placement_table
from sparrec.cli.options import content_adder, reads_events, refuse_overwriting
from sparrec.cli.output import on_terminal, print_csv, show, tell, tell_reading
from sparrec.errors import InputError
from sparrec.io.urls import is_url
from sparrec.models.registry import model_class


@reads_events
def compare(
    events: options.Events,
    *,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="Repeatable.  [default: the models that suit the log]")
    ] = None,
    items: options.Items = None,
    users: options.UserTable = None,
    context: options.ContextColumns = None,
    images: options.Images = None,
    image_model: options.ImageModel = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page to read or to send on.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the figures: .csv, .parquet or .jsonl.")] = None,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="The time that all models share.")] = None,
    k: Annotated[int, Option("-k", metavar="N", help="The length of the lists.")] = 10,
    seen: options.Seen = "auto",
    seed: Annotated[list[int] | None, Option(metavar="N", help="Repeatable, for a mean.  [default: 0]")] = None,
    cache: Annotated[Path | None, Option(metavar="FOLDER", help="Keep the finished runs here, to use again.")] = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    reading: options.Reading,
) -> None:
    """Try several models on the newest events, and see which to use.

    The baselines always take part, and each method also runs without its partner. After an interruption, the
    same command resumes where it stopped.
    """
    import polars as pl

    from sparrec import evaluation
    from sparrec.evaluation.budget import Budget
    from sparrec.evaluation.model_selection import with_baselines
    from sparrec.io.atomic import check_writable
    from sparrec.io.events import read
    from sparrec.io.write import check_table_path, write_batches
    from sparrec.report.advice import about_baseline, training
    from sparrec.report.comparison_page import report_html
    from sparrec.report.page import write_html

    # Every mistake that can be found without the events is found before they are read.
    if report:
        check_writable(report)
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report is a web page, so {report} needs the extension .html.")
        refuse_overwriting(report, events, items, users, images, option="--report")
    if out:
        refuse_overwriting(out, events, items, users, images)
        check_table_path(out)
    names = list(dict.fromkeys(model_class(name).name for name in model or ()))
    Budget(time_limit, len(names))
    with_content = content_adder(images, image_model, None, None, device)

    log = with_content(read(events, items, users=users, context=context or (), **reading))
    tell_reading(log)
    if time_limit is None:
        tell("Each model trains until it stops improving. To set an end, add --time-limit SECONDS.")
    source = events if is_url(events) else Path(events).resolve()
    runs = cache or _unfinished([source, items, users, context, images, names, time_limit, k, seen, seed, reading])
    candidates = with_baselines(names) if names else None
    result = evaluation.compare(
        candidates, log, seeds=seed or 0, k=k, seen=seen, cache=runs, budget=time_limit, device=device
    )

    for note in result.notes:
        tell(note)
    inputs = {"events": events, "items": items, "users": users, "context": context, **reading}
    inputs |= {"images": images, "image_model": image_model, "device": None if device == "auto" else device}
    if report:
        write_html(report, report_html(result, images, inputs))
        tell(f"Wrote the report to {report}.")
    overall = result.frame.select(pl.lit("all").alias("segment"), pl.all())
    figures = pl.concat([overall, result.segments], how="diagonal")
    if out:
        tell(f"Wrote {write_batches([figures], out):,} rows to {out}.")
    if cache is None:
        shutil.rmtree(runs, ignore_errors=True)
    placed = result.by_placement.rows(result.conclusion.model, and_best=True)
    verdict = f"{result.conclusion} {about_baseline(result)}"
    if on_terminal() and not as_json:
        show(result.description, *leaderboard(result), verdict, *placement_table(result, placed))
    else:
        tell("\n".join([result.description, verdict, *result.by_placement.in_words(placed)]))
        if as_json:
            print(result.to_json())
        elif not out:
            print_csv(figures)
    if how := training(result, result.conclusion.model, inputs):
        tell(f"\n{how.words}\n  {how.code}")  # `show` would break a long command into lines


def _unfinished(command: list[object]) -> Path:
    """Where this command keeps its runs until it ends."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return home / "sparrec" / "compare" / hashlib.sha256(ascii(command).encode()).hexdigest()[:20]
