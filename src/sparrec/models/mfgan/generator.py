"""A saved next-item model, as MFGAN's pre-trained generator."""

from typing import Any

from sparrec.data import EventLog
from sparrec.errors import InputError
from sparrec.models.mfgan.settings import MFGANSettings
from sparrec.models.registry import load
from sparrec.models.sequential.model import Sequential
from sparrec.spelling import setting

# The settings that a network is built with.
_NETWORK = {
    *("encoder", "dim", "layers", "heads", "expansion", "max_length", "positions", "attributes", "context"),
    *("repeats", "cosine", "projection", "loss", "omit_seen", "dropout", "item_dropout"),
}


def load_generator(path: str, log: EventLog) -> Sequential[Any]:
    """Refuses one that knows more than `log`, as it might know the events that the result is judged on."""
    model = load(path)
    if not isinstance(model, Sequential):
        raise InputError(f"The generator must be a next-item model, such as sasrec. {path} holds {model.name}.")
    own = model.log
    if (own.catalog.ids.keys, own.users.keys, own.event_types) != (
        log.catalog.ids.keys,
        log.users.keys,
        log.event_types,
    ):
        raise InputError(f"The generator {path} has other items, users or event types. Train it on the same files.")
    if (own.lengths > log.lengths).any():
        raise InputError(
            f"The generator {path} has learned from events that would be held out here. To train on all events, add "
            f"{setting('early_stopping', False)} and {setting('epochs')}. Otherwise leave out the setting generator."
        )
    return model


def inherited(requested: MFGANSettings, generator: Sequential[Any]) -> dict[str, Any]:
    """The settings that the generator's network settles."""
    settled = generator.settings.model_dump(include=_NETWORK)
    for name, value in requested.model_dump(include=_NETWORK, exclude_defaults=True).items():
        if value != settled[name]:
            raise InputError(
                f"{name}={value} was asked for, but the generator {requested.generator} has {name}={settled[name]}. "
                "Leave out one or the other."
            )
    return settled
