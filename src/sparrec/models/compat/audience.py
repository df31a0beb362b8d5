from sparrec.ranking.audiences import AudienceScorer
from sparrec.scorer.audience import by_embeddings


class VectorAudience:
    relative_scores = True

    def audience_scorer(self) -> AudienceScorer:
        return by_embeddings(self, self.relative_scores)
