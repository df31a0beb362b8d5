"""One update: add the events, let each part of the scorer learn them, and validate the result."""

import copy
import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from sparrec.data import Catalog, EventLog
from sparrec.data.catalog import same
from sparrec.data.histories import histories_of
from sparrec.errors import InputError, UpdateRefused, notify
from sparrec.features.content import encoded_for_new
from sparrec.features.pictures import Place
from sparrec.fitting import fit
from sparrec.inference.index import with_index_of
from sparrec.inference.new_items import with_data
from sparrec.io.later import Appended, appended
from sparrec.pipeline.registry import TIME, fits, segment_layout
from sparrec.progress import showing
from sparrec.scorer import Scorer, TrainingData
from sparrec.scorer.increment import Increment
from sparrec.spelling import either, option
from sparrec.torch_defaults import learning
from sparrec.training import Run, UpdateRecord
from sparrec.updating.validation import Comparison, judged

MANY_UNKNOWN = 100  # events
LASTING_OPTIONS = ("ignore_events", "ignore_items", "ignore_users", "values", "liked", "visit_gap")


@learning()
def updated(earlier: Scorer[Any], later: EventLog, run: Run, force: bool, images: Place | None = None) -> Scorer[Any]:
    """A new scorer, which shares with `earlier` what has not changed. `later` has a catalogue of its own."""
    past, rng = earlier.log, np.random.default_rng([run.seed, len(earlier.updates)])
    later = later.with_catalog(encoded_for_new(later.catalog, past.catalog, images, run.progress))
    added = appended(past, later.unserved())
    log, counts = added.log, added.counts
    if not log.in_state.any():
        raise InputError("Without the erased users, no event with a value is left to learn from.")
    if not counts.any() and _alike(past, log):
        notify(f"{later.report.source} has no new events, so the model stays as it was.")
        return _reading_on(earlier, log)

    _tell_of_unknown_items(past, added, later.report.source)
    if reason := _obstacle(earlier, log):
        notify(f"{reason}, so this update trains on all events, as a warm start does.")
        scorer = _warm_started(earlier, later, run)
    else:
        _tell_of_unused_columns(earlier, log)
        scorer = _incremented(earlier, _increment(earlier, later, added), run)
    scorer = with_index_of(scorer, earlier, run.progress)

    with showing("Validating", run.progress) as advance:
        advance(0, "beside the earlier model")
        rows = scorer.log.users.find(log.users.keys[user] for user in np.flatnonzero(counts))
        comparison, refused = judged(earlier, scorer, rows, rng)
    refused &= bool(counts.any())  # an erasure must not wait
    if refused and not force:
        raise _refusal(comparison, later.report.source, bool(later.erased))
    scorer.updates = [*earlier.updates, _record(past, scorer.log, int(counts.sum()), comparison, refused, run)]
    return scorer


def _increment(earlier: Scorer[Any], later: EventLog, added: Appended) -> Increment:
    changed = added.counts[added.users] > 0
    after, fresh = histories_of(added.histories, np.flatnonzero(changed)), added.fresh[changed[added.histories.owners]]
    # Recorded lists are learned from, and are no part of anyone's history.
    source = appended(earlier.log, later) if earlier.builds_lists and later.served is not None else added
    state = after.select(after.in_state), fresh[after.in_state]
    return Increment(earlier.data, TrainingData(added.log), *state, source.log, source.counts)


def _incremented(earlier: Scorer[Any], increment: Increment, run: Run) -> Scorer[Any]:
    holders = [earlier, *earlier.placements.values()]
    steps, done = sum(len(own.parts) + bool(own.reranker) for own in holders), 0
    trains = any(part.has_weights for part in earlier.parts)  # a network shows its own progress

    def step(status: str) -> None:
        nonlocal done
        advance(done / steps, status)
        done += 1

    def learn(part: Scorer[Any]) -> None:
        step(part.name)
        part.previous, part.data = copy.copy(part), increment.data
        part.learn_increment(increment, replace(run, progress=run.progress and trains))
        part.previous = None

    def recount(reranker: Any) -> Any:
        step("the re-ranker's counts")
        return replace(reranker, features=reranker.features.after(increment))

    with showing("Updating", run.progress and not trains) as advance:
        scorer = earlier.changed(learn).restaged(recount)
    for holder in (scorer, *scorer.placements.values()):
        holder.data = increment.data
    return scorer


def _obstacle(scorer: Scorer[Any], log: EventLog) -> str | None:
    """Why what the scorer has learned cannot simply be added to."""
    past, rerankers = scorer.log, [own.reranker for own in (scorer, *scorer.placements.values()) if own.reranker]
    if log.event_types[: len(past.event_types)] != past.event_types:
        return "An event type has another value than before"
    if past.times is None and log.times is not None:
        return "The model's events had no times"
    if len(log.event_types) > len(past.event_types) and any(part.has_weights for part in scorer.parts):
        return f"The network has never met the event type {log.event_types[len(past.event_types)].name!r}"
    if not all(fits(reranker.features.layout, log) for reranker in rerankers):
        return "A column that the re-ranker reads is of another kind than before"
    return None


def _warm_started(earlier: Scorer[Any], later: EventLog, run: Run) -> Scorer[Any]:
    def without_index(part: Scorer[Any]) -> None:
        part.index = None

    Scorer.__init__(scorer := copy.copy(earlier), earlier.name, earlier.requested.of({}))
    fit(scorer, later, run, earlier.changed(without_index))
    return scorer


def _tell_of_unknown_items(past: EventLog, added: Appended, source: str) -> None:
    """Validation cannot tell a new way of writing ids from a launch."""
    items, catalog = added.histories.items[added.fresh], added.log.catalog
    unknown = items[(items >= len(past.catalog)) & ~catalog.listed[items]]
    if len(unknown) > max(MANY_UNKNOWN, len(items) / 2) and not past.short_life:
        notify(
            f"{len(unknown):,} of the {len(items):,} new events of {source} are on items that the model did not know, "
            f"such as {catalog.ids.keys[unknown[0]]!r}. Check that ids are written as before: {catalog.ids.keys[0]!r}."
        )


def _tell_of_unused_columns(scorer: Scorer[Any], log: EventLog) -> None:
    past = scorer.log
    columns = [name for name in segment_layout(log) if name not in (*segment_layout(past), TIME)]
    columns += [name for name in log.catalog.attributes if name not in past.catalog.attributes and scorer.reranker]
    if columns:
        notify(
            f"An update trains no re-ranker, so none reads the new columns: {', '.join(columns)}. "
            f"To use them, train with {option('start_from')}."
        )


def _alike(past: EventLog, log: EventLog) -> bool:
    """In all but their events."""
    if (past.users.keys, past.event_types) != (log.users.keys, log.event_types):
        return False
    return _same_table(past.catalog, log.catalog) and _same_table(past.user_table, log.user_table)


def _same_table(old: Catalog | None, new: Catalog | None) -> bool:
    if not old or not new:
        return not old and not new
    if old.ids.keys != new.ids.keys or not np.array_equal(old.listed, new.listed):
        return False
    sides = (old.attributes, new.attributes), (old.current, new.current)
    return all(one.keys() == other.keys() and all(same(one[name], other[name]) for name in one) for one, other in sides)


def _reading_on(earlier: Scorer[Any], log: EventLog) -> Scorer[Any]:
    """Rows that brought nothing new are not read again, and what was to be ignored or erased stays so."""
    past = earlier.log
    options = replace(past.options, **{name: getattr(log.options, name) for name in LASTING_OPTIONS})
    report = replace(past.report, cursor=log.report.cursor, erasures=log.report.erasures)
    if (options, report) == (past.options, past.report):
        return copy.copy(earlier)
    return with_data(earlier, earlier.data.with_reading(options, report))


def _record(past: EventLog, log: EventLog, events: int, scores: Comparison, forced: bool, run: Run) -> UpdateRecord:
    before, after = (float(own.mean()) if len(own) else None for own in scores)
    known = np.count_nonzero(past.users.find(log.users.keys) >= 0)
    return UpdateRecord(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        source=log.report.source,
        events=events,
        users=len(log.users) - int(known),
        items=len(log.catalog) - len(past.catalog),
        erased=len(past.users) - int(known),
        seconds=time.monotonic() - run.started,
        cases=len(scores.before),
        before=before,
        after=after,
        forced=forced,
    )


def _refusal(scores: Comparison, source: str, erases: bool) -> UpdateRefused:
    before, after = (float(own.mean()) for own in scores)
    return UpdateRefused(
        f"The update was refused, and the model stays as it was. On the latest events of {len(scores.before):,} users, "
        f"NDCG@10 fell from {before:.3f} to {after:.3f}. Look in {source} for wrong item ids or a bot, and leave "
        f"those out{either(python='', command=', as --ignore-user and --ignore-item do')}. If the events are sound, "
        f"train afresh, or keep the update with {either(python='force=True', command='--force')}."
        + " Until then, the users who were erased meanwhile stay in the model."
        * erases,
        before,
        after,
    )
