"""One training loop. A method hands it named phases; it owns devices, progress, early stopping and checkpoints."""

from sparrec.training.batches import Shuffled
from sparrec.training.phase import Batches, Phase
from sparrec.training.randomness import own_randomness
from sparrec.training.run import PhaseRecord, Run, UpdateRecord
from sparrec.training.turns import Turn, Turns, frozen
from sparrec.training.warm_start import aligned, inherit
from sparrec.training.weights import load_weights, weights_of
