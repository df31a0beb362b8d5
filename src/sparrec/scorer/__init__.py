"""The part of a model that learns and scores, and what it is given to do so."""

from sparrec.scorer.abilities import FindsAudience, HasEmbeddings, ScoresFactors
from sparrec.scorer.audience import by_candidate_scores, by_critic, by_embeddings, user_embeddings
from sparrec.scorer.base import ALL, SCORES_AT_ONCE, Items, Scorer, SettingsT, Validate
from sparrec.scorer.cold_start import ColdStart
from sparrec.scorer.hyperparameters import choose, choose_among, search
from sparrec.scorer.increment import Increment
from sparrec.scorer.outcomes import Outcome
from sparrec.scorer.training_data import TrainingData
