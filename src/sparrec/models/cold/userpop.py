"""The same audience for every item."""

import torch

from sparrec.models.baselines.popular import Popular
from sparrec.ranking.audiences import Products, Scorer


class UserPop(Popular):
    """The people with the most likes. It needs no attributes, and recommends as `popular` does."""

    name = "userpop"

    def audience_scorer(self) -> Scorer:
        activity = torch.from_numpy(self.knowledge.activity)[:, None]
        return lambda rows: Products(torch.ones(len(rows), 1), activity)
