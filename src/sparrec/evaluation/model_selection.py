"""The candidate models of a comparison, with their baselines and ablations."""

from collections.abc import Iterable, Mapping
from typing import Any

from sparrec.arguments import several
from sparrec.data import EventLog, Texts
from sparrec.data.log import REPEATS_MATTER_FROM
from sparrec.errors import InputError
from sparrec.models.registry import model_class
from sparrec.recommender import Recommender

Model = Recommender[Any]

BASELINES = ("popular", "repeat")
# Quick models come first, so that the time which they leave goes to the slow ones.
DEFAULT_MODELS = ("habit", "itemknn", "ease", "sasrec", "cog4rec", "mfgan", "lsic", "lara", "lird")
ABLATION_LABEL = "{} without partner"


def suitable_models(log: EventLog) -> tuple[list[str], list[str]]:
    """The names of the usual models that suit the log, and a sentence on each of the others."""
    lacks = {}
    if log.repeat_share < REPEATS_MATTER_FROM:
        lacks["habit"] = "it counts repeats, and the log has hardly any"
    if log.times is None:
        lacks["lsic"] = "it follows trends, and the log has no times"
    if all(isinstance(column, Texts) for column in log.catalog.attributes.values()):
        lacks["lara"] = "it knows items by their attributes, and there are none"
    if len({kind.value for kind in log.event_types}) < 2:
        lacks["lird"] = "it learns which lists pay off, and all of the log's events are worth the same"
    return [name for name in DEFAULT_MODELS if name not in lacks], [
        f"{name} was left out: {why}." for name, why in lacks.items()
    ]


def with_baselines(models: Iterable[Model | str]) -> dict[str, Model]:
    """The baselines, these models, and each that has a partner once more without it."""
    candidates = labelled_models(BASELINES)
    for label, model in labelled_models(models).items():
        candidates[label] = model
        if getattr(model.requested, "partner", False):
            candidates[ABLATION_LABEL.format(label)] = type(model)(**model.requested.model_dump() | {"partner": False})
    return candidates


def ablations(candidates: Mapping[str, Model]) -> dict[str, str]:
    """For each model with a partner, the label of the one that differs from it only in having none."""
    return {
        label: other
        for label, model in candidates.items()
        if getattr(model.requested, "partner", False)
        for other, ablation in candidates.items()
        if type(ablation) is type(model) and ablation.requested == model.requested.model_copy(update={"partner": False})
    }


def labelled_models(models: Mapping[str, Model] | Iterable[Model | str]) -> dict[str, Model]:
    given = list(models.values()) if isinstance(models, Mapping) else several(models, "models")
    made = [model_class(model)() if isinstance(model, str) else model for model in given]
    checked = [model for model in made if isinstance(model, Recommender)]
    if not made or len(checked) < len(made):
        raise InputError("compare needs models, such as [sparrec.COG4Rec(), sparrec.Popular()], or their names.")
    labels = list(models) if isinstance(models, Mapping) else [model.name for model in checked]
    if len(set(labels)) < len(labels):
        raise InputError("Two models have one name. Give each a label: {'small': model, 'large': other}.")
    return dict(zip(labels, checked, strict=True))
