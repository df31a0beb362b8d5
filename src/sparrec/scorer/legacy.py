"""A method may also be one class: a `Recommender` that has the scorer's hooks, under their first names.

Such a model is its own scorer, so that its hooks and its users see the same attributes.
"""

import copy
from typing import Any

from sparrec.errors import notify
from sparrec.scorer.base import Scorer
from sparrec.scorer.hyperparameters import choose, search

UNCALLED = ("study", "teach", "catch_up", "widened", "item_scores")  # once hooks, though never in the manual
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


class _OwnScorer:
    one_class = True
    few_candidates = 0  # its `scores` may not agree with the base's `score_candidates`
    requested = settings = record = updates = None  # its own, where the facade has properties
    choose, search = choose, search

    @property
    def scorer(self) -> Any:
        return self

    @scorer.setter
    def scorer(self, scorer: Any) -> None:
        self.__dict__ = dict(vars(scorer))

    def _new_scorer(self: Any, requested: Any) -> Any:
        Scorer.__init__(scorer := copy.copy(self), self.name, requested)
        return scorer


def scorer_from_hooks(model_type: Any, facade: Any) -> Any:
    """The class of the instances of `model_type`. In it, a hook's `super()` is the scorer that the hook extends."""
    declared = (vars(kind).get("scorer_type") for kind in model_type.__mro__)
    base = next((kind for kind in declared if kind and not issubclass(kind, facade)), Scorer)
    if uncalled := [hook for hook in UNCALLED if hook in vars(model_type)]:
        notify(f"sparrec never calls {model_type.__name__}.{uncalled[0]}. The manual's Contributing has the hooks.")
    offered = {old: getattr(base, new) for old, new in RENAMED.items() if hasattr(base, new)}
    offered["__init__"] = facade.__init__
    hooks = {new: getattr(model_type, old) for old, new in RENAMED.items() if hasattr(model_type, old)}
    hooks["__module__"] = model_type.__module__
    hooks["__qualname__"] = f"{model_type.__qualname__}.scorer_type"  # where pickle looks for it
    if not hasattr(base, "query_embeddings"):  # embeddings of its own need not give its order
        hooks.setdefault("indexable", False)
    if "refine" in vars(model_type):

        def refine(self: Any, validate: Any) -> None:
            self.refitting = False  # such a hook names its phases and counts their epochs itself
            model_type.refine(self, validate)

        hooks["refine"] = refine
    own = type(model_type.__name__, (model_type, type("Extended", (_OwnScorer, base, facade), offered)), hooks)
    model_type.__new__ = lambda kind, *_, **__: object.__new__(own if kind is model_type else kind)
    return own
