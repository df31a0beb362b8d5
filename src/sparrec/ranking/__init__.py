"""From scores and masks to top-k lists, and from lists to metrics."""

from sparrec.ranking.audiences import AudienceScorer
from sparrec.ranking.lists import EMPTY, Mask, Met, Pairs, Ranked
from sparrec.ranking.metrics import Hits, ndcg
from sparrec.ranking.search import Search
from sparrec.ranking.top import FixedRanking, top_k, top_of_pairs
