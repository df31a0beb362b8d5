"""Choosing the settings that were left open, by validation."""

from collections.abc import Callable, Iterable

import numpy as np

from sparrec.scorer.base import Scorer, SettingsT, Validate
from sparrec.training import PhaseRecord, Run


def choose(
    scorer: Scorer[SettingsT],
    setting: str,
    options: Iterable[object],
    validate: Validate | None,
    run: Run | None = None,
) -> None:
    """Takes the option that validates best. The first wins a tie, and holds once the time of the `run` is up."""
    if run and validate and getattr(scorer.settings, setting) is None and run.seconds_left() <= 0:
        scorer.record, validate = [*scorer.record, PhaseRecord(f"choosing {setting}", stopped_by="time")], None
    choose_among(scorer, (scorer.settings.filled(**{setting: option}) for option in options), validate)


def choose_among(scorer: Scorer[SettingsT], options: Iterable[SettingsT], validate: Validate | None) -> None:
    candidates = list(dict.fromkeys(options))

    def score(settings: SettingsT) -> float:
        scorer.configure(settings)
        return validate() if validate else 0.0

    scorer.configure(max(candidates, key=score) if len(candidates) > 1 else candidates[0])


def search(
    scorer: Scorer[SettingsT],
    setting: str,
    options: Iterable[object],
    solve: Callable[[SettingsT], None],
    run: Run,
    validate: Validate | None,
) -> None:
    """`choose` for a setting that needs a new solution, while there is time. Without validation, the first holds.

    `solve` must replace the scorer's attributes and never change them in place, as the best ones are put back.
    """
    candidates = list(dict.fromkeys(scorer.settings.filled(**{setting: option}) for option in options))
    best, kept = -np.inf, {}
    for settings in candidates:
        scorer.configure(settings)
        solve(settings)
        if validate is None or len(candidates) == 1:
            return
        if (score := validate()) > best:
            best, kept = score, dict(vars(scorer))
        if settings is not candidates[-1] and run.seconds_left(0.5) < 0:
            kept["record"] = [*scorer.record, PhaseRecord(f"choosing {setting}", stopped_by="time")]
            break
    vars(scorer).update(kept)
