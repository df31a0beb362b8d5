"""The result of a comparison as users get it: in words, as JSON and in a notebook."""

import json
from dataclasses import asdict
from functools import cached_property
from typing import Any

from sparrec.evaluation.conclusion import Conclusion, conclude, unfinished
from sparrec.evaluation.evaluator import ALL
from sparrec.evaluation.results import Results


class Comparison(Results):
    """The metrics of several models on the same held-out events, and what follows from them."""

    def __repr__(self) -> str:
        verdicts = [self.verdict(label) for label in self.runs if label != self.reference]
        placed = [line for label in self.by_placement.models for line in self.placement_verdicts(label)]
        return "\n".join([*unfinished(self), self.description, *self.notes, *verdicts, *placed])

    def _repr_html_(self) -> str:
        from sparrec.report.comparison_page import notebook_frame

        return notebook_frame(self)

    @cached_property
    def conclusion(self) -> Conclusion:
        """Which model to use, and why."""
        return conclude(self)

    def verdict(self, model: str | None = None) -> str:
        """How a model, by default the first, stands to the reference on NDCG. One line for each headline figure."""
        model = next(iter(self.runs)) if model is None else model
        if model == self.reference:
            return f"{model} is the reference" + (", as the best simple rule." if model == self._best_baseline else ".")
        baseline = self.reference + (", the best simple rule" if self.reference == self._best_baseline else "")
        sampled = "" if self.evaluator.negatives is None else f" among {self.candidates}"
        cut_short = f"The time limit cut {model}'s training short. With more, it may do better."
        lines = [cut_short] if model in self.cut_short else []
        for events in self.headline_events:
            row = self.figure(model, events=events)
            low, high = row["difference_low"], row["difference_high"]
            if low is None:
                stands, doubt = "cannot be told apart from", "too few held-out users to be sure"
            else:
                stands = "beats" if low > 0 else "is behind" if high < 0 else "cannot be told apart from"
                doubt = f"95% interval of the difference {low:+.3f} to {high:+.3f}"
            lines.append(
                f"{'On all events' if events == ALL else 'Weighted by value'}, {model} {stands} {baseline}: "
                f"NDCG@{row['k']}{sampled} {row['value']:.3f} against {row['value'] - row['difference']:.3f} ({doubt})."
            )
        return "\n".join(lines)

    def placement_verdicts(self, model: str | None = None) -> list[str]:
        """How a model, by default the first, stands to each placement's own baseline. One line for each."""
        model = next(iter(self.runs)) if model is None else model
        self._check(model)
        return self.by_placement.in_words(self.by_placement.rows(model))

    def to_dict(self) -> dict[str, Any]:
        evaluator = self.evaluator
        runs = [
            {"model": label, "seed": run.seed, "seconds": run.seconds, "settings": run.settings}
            | {"answer_seconds": run.answer_seconds, "bytes": run.size, "cut_short": run.cut_short}
            | {"dropped": run.dropped, "record": [asdict(phase) for phase in run.record]}
            for label, model_runs in self.runs.items()
            for run in model_runs
        ]
        return {
            "split": evaluator.split.name,
            "candidates": self.candidates,
            "seen": evaluator.seen,
            "users": len(evaluator.weights),
            "cases": len(evaluator.cases),
            "events": len(evaluator.cases.answers),
            "events_on_unknown_items": evaluator.unknown_events,
            "reference": self.reference,
            "conclusion": asdict(self.conclusion),
            "verdicts": {label: self.verdict(label) for label in self.runs if label != self.reference},
            "notes": self.notes,
            "failures": self.failures,
            "partners": [
                {"model": label, "without": ablation, "events": events} | self.difference(label, ablation, events)
                for label, ablation in self.ablations.items()
                for events in self.headline_events
            ],
            "figures": self.frame.to_dicts(),
            "segments": self.segments.to_dicts(),
            "placements": self.placements.to_dicts(),
            "placement_verdicts": {label: self.placement_verdicts(label) for label in self.by_placement.models},
            "runs": runs,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)
