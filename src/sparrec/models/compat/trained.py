from sparrec.models.neural import NetworkSettings as NetworkSettings, NeuralScorer
from sparrec.recommender import Recommender
from sparrec.scorer.base import Scorer, SettingsT


class OneNetwork(Recommender[SettingsT]):
    scorer_type = NeuralScorer
    adapt = Scorer.settings_for  # it fills in no batch size


class Trained(OneNetwork[SettingsT]):
    """Has `begin` and `train`, and leaves the life cycle to the method's own `learn`."""

    mixed_precision = validates = True
    learn_rest, take_in = Scorer.refit, Scorer.add_items
