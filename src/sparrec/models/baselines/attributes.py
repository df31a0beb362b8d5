"""The base of the cold-start methods that have no network."""

from typing import Any

from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking import AudienceScorer
from sparrec.scorer import ColdStart, Scorer, SettingsT, by_candidate_scores


class AttributeScorer(Scorer[SettingsT]):
    """It knows an item by its `features` alone. A method sets them in `learn`, and writes `score_candidates`."""

    top_n = needs_attributes = True

    def describe(self) -> None:
        self.features = item_features(self.log.catalog.columns, len(self.log.catalog))

    def audience_scorer(self) -> AudienceScorer:
        return by_candidate_scores(self)

    def add_items(self, cold_start: ColdStart) -> None:
        self.features = cold_start.features(cold_start.catalog.columns)

    def learned(self) -> dict[str, Any]:
        return {"features": self.features._asdict()}

    def restore(self, learned: dict[str, Any]) -> None:
        self.features = ItemFeatures(**learned["features"])
