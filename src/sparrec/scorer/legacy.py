"""A method may also be written as one class: a `Recommender` that has the scorer's hooks, under their first names."""

from typing import Any

from sparrec.scorer.base import Scorer
from sparrec.scorer.hyperparameters import choose, search

RENAMED = {
    "knowledge": "data",
    "earlier": "previous",
    "learn_rest": "refit",
    "adapt": "settings_for",
    "adopt": "configure",
    "take_in": "add_items",
    "query_vectors": "query_embeddings",
    "item_vectors": "item_embeddings",
    "ranks_by_vectors": "indexable",
    "batching": "batches",
}


def scorer_from_hooks(model_type: type, facade: type) -> Any:
    """A scorer class that inherits the hooks of `model_type`, and whose `super()` is the scorer that they extend."""
    declared = (vars(kind).get("scorer_type") for kind in model_type.__mro__)
    base = next((kind for kind in declared if kind and not issubclass(kind, facade)), Scorer)
    offered = {old: getattr(base, new) for old, new in RENAMED.items() if hasattr(base, new)}
    offered |= dict.fromkeys(("requested", "settings", "record"))  # its own, where the facade has properties
    offered |= {"scorer": property(lambda self: self), "choose": choose, "search": search}
    offered["few_candidates"] = 0  # the `scores` of such a class may not agree with the base's `score_candidates`
    hooks = {new: getattr(model_type, old) for old, new in RENAMED.items() if hasattr(model_type, old)}
    hooks |= {"__init__": Scorer.__init__, "__module__": model_type.__module__}
    hooks["__qualname__"] = f"{model_type.__qualname__}.scorer_type"  # where pickle looks for it
    return type(model_type.__name__, (model_type, type("Extended", (base, facade), offered)), hooks)
