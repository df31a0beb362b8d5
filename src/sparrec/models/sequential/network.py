"""The network that a sequential method's settings describe."""

from sparrec.models.sequential.settings import SequentialSettings
from sparrec.nn.convolutional import Convolutional
from sparrec.nn.encoder import Encoder
from sparrec.nn.markov import Markov
from sparrec.nn.policy import Context, Policy, Similarity
from sparrec.nn.recurrent import Recurrent
from sparrec.nn.repeats import RepeatHead
from sparrec.nn.tower import ItemFeatures, ItemTower
from sparrec.nn.transformer import Transformer


def policy_of(s: SequentialSettings, features: ItemFeatures, kinds: int) -> Policy:
    """With fresh weights, for so many `kinds` of event."""
    return Policy(
        ItemTower(features, s.dim, sparse=s.loss == "sampled"),
        Context(s.dim, kinds) if s.context else None,
        _encoder(s),
        Similarity(s.dim, s.projection, s.cosine, s.item_dropout),
        None if s.repeats == "off" else RepeatHead(s.dim if s.repeats == "items" else None, kinds, s.dropout),
        s.dropout,
    )


def _encoder(s: SequentialSettings) -> Encoder:
    if s.encoder == "gru4rec":
        return Recurrent(s.dim, s.layers, s.dropout)
    if s.encoder == "caser":
        return Convolutional(s.dim, s.dropout)
    if s.encoder == "fpmc":
        return Markov(s.dim)
    length = s.max_length if s.positions == "absolute" else None
    return Transformer(s.dim, s.layers, s.heads, s.expansion, s.dropout, length)
