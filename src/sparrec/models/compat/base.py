from sparrec.recommender import Recommender as Recommender
from sparrec.scorer.base import Validate as Validate
