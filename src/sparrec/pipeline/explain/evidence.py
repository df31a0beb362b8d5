"""What the events say for an item after a history, factor by factor. It is counted, and owes nothing to a model."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from sparrec.data import Labels, Numbers
from sparrec.data.clock import DAY, HOUR
from sparrec.data.ragged import blocks, run_starts, spans, tally
from sparrec.pipeline.baskets import Baskets
from sparrec.pipeline.columns import CloseVectors, NearNumbers, SharedLabels
from sparrec.pipeline.cooccurrence import NEXT, REACH, SOON, SOON_UP_TO, Cooccurrence
from sparrec.pipeline.explain import wording
from sparrec.pipeline.explain.steps import Step
from sparrec.pipeline.factors import MOST_EVENTS, Factor
from sparrec.pipeline.popularity import Popularity, Trend
from sparrec.pipeline.registry import KINDS, POPULARITY, REPEATS, built, counted, item_layout, segment_layout
from sparrec.pipeline.repeats import Repeats
from sparrec.pipeline.segments import SegmentFactor
from sparrec.scorer import Scorer
from sparrec.scorer.abilities import ITEM_ID
from sparrec.scorer.pair_counts import PairCounts

TELLING = 1.5  # the least lift of a fact that is offered unasked
OFTEN = 3  # times
REGULAR = 0.6  # at most this spread of the intervals, beside their mean, is a rhythm
NEAR, NEAR_IN_SIZE = 0.05, 0.2  # two numbers are close within this share of all items, and of their size
ALIKE = 0.3  # the least cosine at which two vectors are called close
LABELS_NAMED = 3
PERIODS = {"month": 30 * DAY, "week": 7 * DAY, "day": DAY}
RISING, RISING_FROM = 1.5, 10  # a trend's least ratio, and its least events
LATE = 0.15  # of a history, past its middle
TOP_PERCENTS = (1, 5, 10)
IMPERSONAL = 1.6  # the lift of a fact that holds for everyone, so that a personal one comes first

OFTEN_BY_WEIGHT = 1.5  # three orders of two items, or more of a larger size


class Fact(NamedTuple):
    words: str  # they follow the item's name
    lift: float  # about how many times as much was counted as chance would give


class Evidence:
    def __init__(self, scorer: Scorer[Any]) -> None:
        data = self.data = scorer.data
        self.catalog, self.verbs = data.log.catalog, wording.verbs_of(data.log)
        self.repeats = counted(REPEATS, self.catalog)
        self.layout = {ITEM_ID: Cooccurrence.kind, self.repeats: Repeats.kind}
        self.layout[counted(POPULARITY, self.catalog)] = Popularity.kind
        self.layout |= item_layout(data) | item_layout(data, scorer.named_factors or ()) | segment_layout(data.log)
        self._factors: dict[str, Factor] = {}
        if scorer.reranker is not None:
            self._factors = {factor.name: factor for factor in scorer.reranker.features.factors}
            self.layout |= {name: factor.kind for name, factor in self._factors.items()}
        self._shares: dict[str, np.ndarray] = {}

    @classmethod
    def of(cls, scorer: Scorer[Any]) -> Self:
        """It is kept with the training data, whose copy for a longer catalogue needs its own."""
        kept = vars(scorer.data).get("evidence")
        if kept is None or kept.data is not scorer.data:
            kept = vars(scorer.data)["evidence"] = cls(scorer)
        return kept

    def fact(self, name: str, step: Step) -> Fact | None:
        """Of one factor, if it has any."""
        if name not in self.layout:
            return None
        if issubclass(kind := KINDS[self.layout[name]], Repeats | Popularity):
            return self._repeat(step) if issubclass(kind, Repeats) else self._demand(step)
        finders: dict[type, Callable[[Any, Step], Fact | None]] = {
            Cooccurrence: self._cooccurrence,
            Baskets: self._in_one_order,
            SharedLabels: self._shared_labels,
            NearNumbers: self._near_number,
            CloseVectors: self._close_vector,
            SegmentFactor: self._in_segment,
            Trend: self._lateness,
        }
        if name not in self._factors:
            (self._factors[name],) = built({name: kind.kind}, self.data)
        return next((find(self._factors[name], step) for own, find in finders.items() if issubclass(kind, own)), None)

    def strongest(self, step: Step) -> Fact | None:
        facts = filter(None, map(partial(self.fact, step=step), self.layout))
        return max((fact for fact in facts if fact.lift >= TELLING), key=lambda fact: fact.lift, default=None)

    def _repeat(self, step: Step) -> Fact | None:
        """By the most valuable thing that the user did with it. An order counts once, and the step's own not at all."""
        log = step.log
        events = step.start + np.flatnonzero(log.items[step.start : step.end] == step.item)
        if step.happened:
            events = events[log.baskets[events] != log.baskets[step.end]]
        if not len(events) or step.item in step.disliked:
            return None
        verb = self.verbs[max(set(log.kinds[events].tolist()), key=lambda kind: log.event_types[kind].value)]
        events = events[np.equal(self.verbs, verb)[log.kinds[events]]]
        events = events[run_starts(log.baskets[events])]
        parts = [f"{verb} {wording.times(len(events))}"]
        if log.times is not None:
            gaps = np.diff(log.times[events])
            if len(gaps) > 1 and gaps.mean() >= 2 * HOUR:
                every = f"every {wording.span(gaps.mean())}"
                parts.append(f"about {every}" if gaps.std() <= REGULAR * gaps.mean() else f"{every} on average")
            parts.append(f"{'last ' * bool(len(gaps))}{wording.span(step.time - log.times[events[-1]])} ago")
        expected = (step.end - step.start) * self._share(step.item)
        return Fact(f"is a repeat: {', '.join(parts)}", _lift(len(events), expected, prior=0.1))

    def _cooccurrence(self, factor: Cooccurrence, step: Step) -> Fact | None:
        sources = np.array(step.citable(REACH), dtype=np.int64)
        counts = factor.counts(sources, np.array(step.item)).astype(np.int64)
        follows, near = counts[:, NEXT] + counts[:, SOON], counts.sum(1)
        if step.happened:  # the counts may hold this very event, once for each event in reach of it
            items, end = step.log.items, step.end
            follows -= (items[max(step.start, end - SOON_UP_TO) : end, None] == sources).sum(0)
            near -= (items[max(step.start, end - REACH) : min(step.stop, end + 1 + REACH), None] == sources).sum(0)
        expected = self.data.counts[sources] * self._share(step.item) * min(1, MOST_EVENTS / len(self.data.state))
        soon, around = self._followers[SOON_UP_TO], 2 * self._followers[REACH]
        for link, seen, reach in (("follows", follows, soon), ("goes with", near, around)):
            lifts = _lift(seen, expected * reach, prior=OFTEN)
            if len(often := np.flatnonzero((seen >= OFTEN) & (lifts >= TELLING))):
                cited = sources[often[np.argsort(-lifts[often], kind="stable")]].tolist()
                return Fact(f"often {link} {wording.titles(self.catalog, cited)}", lifts[often].max())
        link, seen = ("followed", follows) if follows.max(initial=0) > 0 else ("gone with", near)
        if seen.max(initial=0) <= 0:
            return None
        return Fact(f"has {link} {wording.title(self.catalog, sources[seen.argmax()])} before", 1.0)

    def _in_one_order(self, factor: Baskets, step: Step) -> Fact | None:
        """By the items of the last basket, which may be a cart, or else by earlier ones."""
        log, last = step.log, step.log.baskets[step.end - 1]
        lines = step.end - max(step.start, int(log.baskets.searchsorted(last)))
        pairs = PairCounts(**factor.learned["pairs"])
        for sources in (np.array(step.citable(lines), dtype=np.int64), step.earlier):
            seen = factor.counts(sources, np.array(step.item))[:, 0] - step.happened  # it may be this very order
            orders = pairs.orders[:, 0].take(np.append(sources, step.item), mode="clip")
            lifts = _lift(seen, orders[:-1] * orders[-1] / max(1e-9, pairs.totals[0]))
            if len(often := np.flatnonzero((seen >= OFTEN_BY_WEIGHT) & (lifts >= TELLING))):
                cited = sources[often[np.argsort(-lifts[often], kind="stable")]].tolist()
                return Fact(f"often goes with {wording.titles(self.catalog, cited)}", lifts[often].max())
        if seen.max(initial=0) <= 0:
            return None
        return Fact(f"has gone with {wording.title(self.catalog, sources[seen.argmax()])} before", 1.0)

    def _shared_labels(self, factor: SharedLabels, step: Step) -> Fact | None:
        """The label that the history has most beyond chance, and the items with it that share most others too."""
        offsets, codes = factor.table[:2]
        own = codes[offsets[step.item] : offsets[step.item + 1]]
        if in_words := not isinstance(self.catalog.attributes[factor.name], Labels):
            own = own[np.array([wording.telling(factor.column.names[code]) for code in own], dtype=bool)]
        rows, at = spans(offsets[step.earlier], offsets[step.earlier + 1])
        found, labels = np.nonzero(codes[at, None] == own)
        if not len(found):
            return None
        shared = np.zeros((len(step.earlier), len(own)), dtype=bool)
        shared[rows[found], labels] = True
        if factor.name not in self._shares:
            events = np.repeat(self.data.counts, np.diff(offsets))
            self._shares[factor.name] = np.bincount(codes, events) / len(self.data.state)
        lifts = _lift(shared.sum(0), len(shared) * self._shares[factor.name][own]) * shared.any(0)
        named = np.flatnonzero(shared[(shared.sum(1) * shared[:, lifts.argmax()]).argmax()])
        named = np.sort(named[np.argsort(-lifts[named], kind="stable")[:LABELS_NAMED]])
        cited = wording.titles(self.catalog, step.earlier[shared[:, named].all(1)].tolist())
        names = [factor.column.names[code] for code in own[named]]
        listed = wording.words(factor.name, names) if in_words else wording.labels(factor.name, names)
        return Fact(f"shares {listed} with {cited}", lifts.max())

    def _near_number(self, factor: NearNumbers, step: Step) -> Fact | None:
        own, column = factor.quantiles[step.item], self.catalog.attributes[factor.name]
        assert isinstance(column, Numbers)
        close = step.earlier[np.abs(factor.quantiles[step.earlier] - own) <= NEAR]
        if not len(close):
            return None
        other = close[np.abs(column.values[close] - column.values[step.item]).argmin()]
        (value, near), cited = column.values[[step.item, other]], wording.title(self.catalog, other)
        if abs(value - near) > NEAR_IN_SIZE * max(abs(value), abs(near)):
            return None
        if factor.name not in self._shares:
            order = np.argsort(quantiles := factor.quantiles)
            rising, events = quantiles[order], np.append(0, self.data.counts[order].cumsum())
            lows, highs = rising.searchsorted(quantiles - NEAR), rising.searchsorted(quantiles + NEAR, "right")
            self._shares[factor.name] = (events[highs] - events[lows]) / len(self.data.state)
        lift = _lift(len(close), len(step.earlier) * self._shares[factor.name][step.item])
        if value == near:
            return Fact(f"has the same {factor.name} as {cited} ({value:.10g})", lift)
        return Fact(f"is close in {factor.name} to {cited} ({value:.10g} against {near:.10g})", lift)

    def _close_vector(self, factor: CloseVectors, step: Step) -> Fact | None:
        """Its lift runs from 1 where they are just close to 4 where they are equal."""
        cosines = factor.units[step.earlier] @ factor.units[step.item]
        close = step.earlier[np.argsort(-cosines, kind="stable")[: np.count_nonzero(cosines >= ALIKE)]].tolist()
        if not close:
            return None
        lift = 1 + 3 * (cosines.max() - ALIKE) / (1 - ALIKE)
        return Fact(f"is close in {factor.name} to {wording.titles(self.catalog, close)}", lift)

    def _in_segment(self, factor: SegmentFactor, step: Step) -> Fact | None:
        """By the item's own count in one of the request's segments, or else by those of its categories."""
        facts = []
        for by, lifts in zip(factor.segmentations, factor.lifts, strict=True):
            segments = by.of_queries(step.request)[0]
            found = lifts.evidence(segments, np.array(step.item))
            for segment, count, expected, of_categories in zip(segments, *found, strict=True):
                if (
                    lift := _lift(count - step.happened, expected, prior=OFTEN)
                ) >= TELLING and count >= OFTEN + step.happened:
                    facts.append(Fact(wording.favoured(by.phrases[segment], count / expected), lift))
                elif np.exp(of_categories) >= TELLING:
                    facts.append(Fact(f"is of a kind that is chosen more often {by.phrases[segment]}", IMPERSONAL))
        return max(facts, key=lambda fact: fact.lift, default=None)

    def _lateness(self, factor: Trend, step: Step) -> Fact | None:
        late = factor.learned["table"][:, 0].take(step.item, mode="clip") >= LATE
        often = self.data.counts[step.item] - step.happened >= OFTEN
        return Fact("comes late in people's histories, as a new item does", IMPERSONAL) if late and often else None

    def _demand(self, step: Step) -> Fact | None:
        """A trend is that of the log's end, so it is no reason for an earlier event."""
        verb, period, (total, recent, former), ranked = self._counted
        now, then, count = recent[step.item], former[step.item], total[step.item]
        rising = now >= max(RISING_FROM, RISING * then) and now * former.sum() >= RISING * then * recent.sum()
        if rising and not step.happened:
            return Fact(wording.trend(verb, period, now, then), IMPERSONAL)
        others = count - step.happened
        ahead = len(ranked) - ranked.searchsorted(others)
        if others >= OFTEN and (top := [percent for percent in TOP_PERCENTS if 100 * ahead <= percent * len(ranked)]):
            return Fact(f"is among the {top[0]}% most {verb} items", IMPERSONAL)
        lately = f", {now:,} of them in the last {period}" * bool(0 < now < count and not step.happened)
        return Fact(f"was {verb} {wording.times(count)} in all{lately}", 1.0) if others > 0 else None

    @cached_property
    def _counted(self) -> tuple[str, str, np.ndarray, np.ndarray]:
        """The commonest verb; a period that the log spans twice; each item's events in all, in the last period and in
        the one before; and the first of those in rising order."""
        log, size, now = self.data.state, len(self.catalog), self.data.log.now
        verb = self.verbs[tally(log.kinds, len(self.verbs)).argmax()]
        length = 0 if log.times is None else now - log.times.min()
        period = next((name for name, days in PERIODS.items() if 2 * days <= length), "")
        counts = np.zeros((3, size), dtype=np.int64)
        for block in blocks(len(log)):
            items, meant = log.items[block], np.equal(self.verbs, verb)[log.kinds[block]]
            counts[0] += np.bincount(items[meant], minlength=size)
            if period and log.times is not None:
                ago = (now - log.times[block]) // PERIODS[period]
                counts[1:] += [np.bincount(items[meant & (ago == back)], minlength=size) for back in (0, 1)]
        return verb, period, counts, np.sort(counts[0][self.data.known])

    @cached_property
    def _followers(self) -> np.ndarray:
        """How many events come within 0, 1, … REACH steps after one, on average."""
        lengths = self.data.state.lengths
        return np.cumsum([0, *((lengths - far).clip(0).sum() for far in range(1, REACH + 1))]) / lengths.sum()

    def _share(self, item: int) -> float:
        return self.data.counts[item] / len(self.data.state)


def _lift(count: Any, expected: Any, prior: float = 1.0) -> Any:
    """The prior keeps a count of one or two from saying much."""
    return (count + prior) / (expected + prior)
