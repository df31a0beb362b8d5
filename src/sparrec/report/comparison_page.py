"""A comparison as one page, with the verdict first."""

from contextlib import nullcontext
from html import escape
from pathlib import Path

from sparrec.evaluation.conclusion import Conclusion, conclude, unfinished
from sparrec.evaluation.evaluator import ALL
from sparrec.evaluation.results import Results
from sparrec.features.pictures import Pictures, Place
from sparrec.io.profile import profile
from sparrec.report import sections
from sparrec.report.advice import Inputs, about_baseline, training
from sparrec.report.charts import bars, duration, section, tiles
from sparrec.report.examples import examples
from sparrec.report.page import page, stylesheet
from sparrec.report.placements import placements

LONG_PREAMBLE = 60  # characters, from which the list of unfinished models would bury the verdict
_CAVEATS = [
    "The models were scored on what users did in the past. Only a live test shows how they react to new lists.",
    "The intervals show the luck of which users were held out, and not that of training. They are not widened for "
    "the number of models, so a narrow win among many may still be luck.",
]


def report_html(result: Results, images: Place | None = None, inputs: Inputs | None = None) -> str:
    conclusion = conclude(result)
    with nullcontext() if images is None else Pictures(images) as pictures:
        users = examples(result, conclusion.model, pictures)
    figures = (sections.accuracy, sections.partners, sections.measures, sections.segments, sections.costs)
    parts = [_verdict(result, conclusion, inputs), placements(result, conclusion.model), _data(result)]
    parts += [*(part(result) for part in figures), sections.learning(result), users]
    notes = "".join(f"<li>{escape(note)}" for note in [*result.notes, *_CAVEATS])
    parts.append(section("How this was measured", result.description, f"<ul>{notes}</ul>"))
    return page(conclusion.headline, "".join(parts), stylesheet("comparison.css"))


def notebook_frame(result: Results) -> str:
    """The page in a frame of its own, so that its styles and the notebook's leave each other alone."""
    style = "width: 100%; height: 45rem; border: 0"
    return f'<iframe sandbox title="Comparison" style="{style}" srcdoc="{escape(report_html(result))}"></iframe>'


def _verdict(result: Results, conclusion: Conclusion, inputs: Inputs | None) -> str:
    chosen, won = conclusion.model, conclusion.model != result.reference
    facts = [(chosen, "is the best so far" if result.failures or result.cut_short else "is the model to use")]
    facts += _gains(result, chosen) if won else []
    facts.append((f"{len(result.evaluator.weights):,}", "users in the test"))
    if (seconds := result.cost(chosen)["seconds"]) is not None:
        facts.append((duration(seconds), "of training, cut short" if chosen in result.cut_short else "to train it"))
    missing = " The last section says why a model has no result." * bool(result.failures)
    how = training(result, chosen, inputs)
    source = Path(result.evaluator.split.log.report.source).name
    return (
        f'<header class="{"ahead" if won else "level"}">'
        f'<div class="kicker">sparrec · {len(result.runs)} models compared on {escape(source)}</div>'
        f'<h1>{_headline(result, conclusion)}</h1><p class="lead">{escape(" ".join(conclusion.reasons))}</p>'
        f"<p>{escape(about_baseline(result))}{missing}</p>{tiles(facts)}"
        f"{f'<p>{escape(how.words)}</p><pre>{escape(how.code)}</pre>' if how else ''}</header>\n"
    )


def _headline(result: Results, conclusion: Conclusion) -> str:
    preamble = " ".join(unfinished(result))
    if len(preamble) < LONG_PREAMBLE:
        return escape(conclusion.headline)
    return f"<span>{escape(preamble)}</span>{escape(conclusion.headline.removeprefix(preamble))}"


def _gains(result: Results, chosen: str) -> list[tuple[str, str]]:
    """Each gain over the baseline, with its measure and both figures that it comes from."""
    measures = [("hit rate", "hr", ALL)]
    measures += [(sections.ndcg(result) + " by value" * (own != ALL), "ndcg", own) for own in result.headline_events]
    gains = []
    for name, metric, events in measures:
        own, other = (result.figure(label, metric, events=events)["value"] for label in (chosen, result.reference))
        if other:
            # Significant digits, as fixed decimals would not bear out the gain of a small score.
            shown = [f"{100 * v:#.3g}".rstrip(".") + "%" if metric == "hr" else f"{v:#.3g}" for v in (own, other)]
            gains.append((f"{own / other - 1:+,.0%}", f"{name}: {shown[0]} against {shown[1]}"))
    return gains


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
