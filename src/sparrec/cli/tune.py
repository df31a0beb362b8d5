"""`sparrec tune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sparrec.cli import options
from sparrec.cli.options import check_setting_names, content_adder, pairs, reads_events, refuse_overwriting
from sparrec.cli.output import deliver, show, table, tell, tell_reading
from sparrec.errors import InputError, require_extra
from sparrec.models.registry import model_class


@reads_events
def tune(
    events: options.Events,
    *,
    out: Annotated[Path, Option(metavar="FILE", help="The settings file to write, for `train --settings`.")],
    model: Annotated[str, Option(metavar="NAME", help="The model to tune.")] = "cog4rec",
    items: options.Items = None,
    users: options.UserTable = None,
    context: options.ContextColumns = None,
    images: options.Images = None,
    image_model: options.ImageModel = None,
    text: options.Text = None,
    text_model: options.TextModel = None,
    trials: Annotated[int, Option(metavar="N", help="How many in all, those of earlier runs included.")] = 30,
    settings: options.Set = None,
    preset: options.Preset = None,
    seed: options.Seed = 0,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="Stop the search after this long.")] = None,
    study: Annotated[Path | None, Option(metavar="FILE", help="Where trials are kept.  [default: OUT.study]")] = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    reading: options.Reading,
) -> None:
    """Search for a model's best hyperparameters, without seeing the events that it will be tested on.

    What --set or --preset names is not searched. The same command resumes an interrupted search.
    """
    from sparrec.evaluation import tuning
    from sparrec.io.atomic import check_writable
    from sparrec.io.events import read
    from sparrec.io.settings_file import Chosen

    require_extra("Tuning", "tune", "optuna")
    check_writable(out)
    study, fixed = study or out.with_name(f"{out.name}.study"), dict(pairs("--set", settings))
    if study.resolve() == out.resolve():
        raise InputError("--study and --out name the same file. Give one of them another name.")
    refuse_overwriting(out, events, items, users, images)
    refuse_overwriting(study, events, items, users, images, option="--study")
    check_setting_names(fixed, model_class(model).settings_type.model_fields)
    space = tuning.search_space(Chosen(model, preset, fixed))
    with_content = content_adder(images, image_model, text, text_model, device)
    log = with_content(read(events, items, users=users, context=context or (), **reading))
    tell_reading(log)
    tell(f"Searching {', '.join(space)}. Trials are kept in {study}, from which the same command goes on.")
    found = tuning.tune(
        log, model, trials, settings=fixed, preset=preset, seed=seed, time_limit=time_limit, study=study, device=device
    )
    found.save(out)

    rows = [[f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row] for row in found.trials.rows()]
    deliver(found.trials, None, as_json, lambda: show(table("Trials", found.trials.columns, rows)))
    if len(found.trials) < trials:
        tell(f"The time limit ended the search after {len(found.trials)} of {trials} trials.")
    if found.score > found.default_score:
        tell(f"The best trial scored {found.score:.4f} on validation, and the defaults {found.default_score:.4f}.")
        tell("Part of that gain is luck, as the best of many was picked.")
    else:
        tell(f"No trial beat the defaults, which scored {found.score:.4f} on validation.")
    tell(f"Wrote {out}. To use it, give `sparrec train` the same data and --settings {out}.")
