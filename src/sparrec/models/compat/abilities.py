from sparrec.recommender import Explains as Explains
from sparrec.scorer.abilities import FindsAudience as FindsAudience
