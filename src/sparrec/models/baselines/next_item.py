"""The sequential scorer with no partner, under each of its encoders."""

from sparrec.models.sequential.model import SequentialScorer
from sparrec.models.sequential.settings import EncoderName, PlainSettings
from sparrec.recommender import Recommender


class GRU4RecSettings(PlainSettings):
    encoder: EncoderName = "gru4rec"


class CaserSettings(PlainSettings):
    encoder: EncoderName = "caser"


class FPMCSettings(PlainSettings):
    encoder: EncoderName = "fpmc"
    attributes: bool = False


class SASRec(Recommender[PlainSettings]):
    """Self-attention over the history (Kang and McAuley 2018)."""

    name = "sasrec"
    scorer_type = SequentialScorer


class GRU4Rec(Recommender[GRU4RecSettings]):
    """A recurrent network over the history (Hidasi et al. 2016)."""

    name = "gru4rec"
    scorer_type = SequentialScorer


class Caser(Recommender[CaserSettings]):
    """Convolutions over the latest events (Tang and Wang 2018). It has no user embeddings, so it answers anyone."""

    name = "caser"
    scorer_type = SequentialScorer


class FPMC(Recommender[FPMCSettings]):
    """The next item from lasting taste and the last item (Rendle et al. 2010), trained with the shared softmax."""

    name = "fpmc"
    scorer_type = SequentialScorer
