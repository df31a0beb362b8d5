"""A comparison as one page, with the verdict first."""

from contextlib import nullcontext
from html import escape
from importlib.resources import files
from pathlib import Path

from sparrec.evaluation.conclusion import Conclusion, conclude
from sparrec.evaluation.results import Results
from sparrec.features.pictures import Pictures, Place
from sparrec.io.profile import profile
from sparrec.report import sections
from sparrec.report.charts import bars, section, tiles
from sparrec.report.examples import examples
from sparrec.report.page import page
from sparrec.report.placements import placements

_CAVEATS = [
    "The models were scored on what users did in the past. Only a live test shows how they react to new lists.",
    "The intervals show the luck of which users were held out, and not that of training. They are not widened for "
    "the number of models, so a narrow win among many may still be luck.",
]


def report_html(result: Results, images: Place | None = None) -> str:
    conclusion = conclude(result)
    with nullcontext() if images is None else Pictures(images) as pictures:
        users = examples(result, conclusion.model, pictures)
    figures = (sections.accuracy, sections.partners, sections.measures, sections.segments, sections.costs)
    parts = [_verdict(result, conclusion), placements(result, conclusion.model), _data(result)]
    parts += [*(part(result) for part in figures), sections.learning(result), users]
    notes = "".join(f"<li>{escape(note)}" for note in [*result.notes, *_CAVEATS])
    parts.append(section("How this was measured", result.description, f"<ul>{notes}</ul>"))
    style = files(__package__).joinpath("comparison.css").read_text(encoding="utf-8")
    return page(conclusion.headline, "".join(parts), style)


def notebook_frame(result: Results) -> str:
    """The page in a frame of its own, so that its styles and the notebook's leave each other alone."""
    style = "width: 100%; height: 45rem; border: 0"
    return f'<iframe sandbox title="Comparison" style="{style}" srcdoc="{escape(report_html(result))}"></iframe>'


def _verdict(result: Results, conclusion: Conclusion) -> str:
    reference = result.reference
    chosen, won = conclusion.model, conclusion.model != reference
    row = result.figure(chosen)
    facts = [(chosen, "is the best so far" if result.failures or result.cut_short else "is the model to use")]
    if won and row["value"] > row["difference"]:
        facts.append((f"{row['difference'] / (row['value'] - row['difference']):+.0%}", f"accuracy over {reference}"))
    facts.append((f"{len(result.evaluator.weights):,}", "users in the test"))
    if row["seconds"] is not None:
        facts.append((sections.duration(row["seconds"]), "to train it"))
    missing = "<p>The last section says why a model has no result.</p>"
    source = Path(result.evaluator.split.log.report.source).name
    return (
        f'<header class="{"ahead" if won else "level"}">'
        f'<div class="kicker">sparrec · {len(result.runs)} models compared on {escape(source)}</div>'
        f'<h1>{escape(conclusion.headline)}</h1><p class="lead">{escape(" ".join(conclusion.reasons))}</p>'
        f"{missing if result.failures else ''}{tiles(facts)}</header>\n"
    )


def _data(result: Results) -> str:
    split = result.evaluator.split
    found = profile(split.log)
    facts = [(f"{found.events:,}", "events"), (f"{found.users:,}", "users"), (f"{found.items:,}", "items")]
    facts.append((f"{found.repeat_share:.0%}", "of events repeat an item"))
    words = f"The models learned from {len(split.train):,} events, and were tested on others that they had not seen."
    if found.first_time and found.last_time:
        words = f"From {found.first_time[:10]} to {found.last_time[:10]}. {words}"
    words += "".join(f" Rows left out for {reason}: {rows:,}." for reason, rows in found.left_out.items())
    charts = bars("Events by type", {kind.name: kind.count for kind in found.event_types})
    charts += bars("Users by their number of events", found.history_histogram)
    return section("The data", words, f'{tiles(facts)}<div class="pair">{charts}</div>')
