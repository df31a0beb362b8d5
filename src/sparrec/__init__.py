"""Recommendations from an event log.

Names are imported when they are first used, so that the command line starts without PyTorch.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from sparrec.errors import InputError, Notice, SparrecError, TrainingError, UpdateRefused
from sparrec.models.registry import MODELS as _MODELS, load

if TYPE_CHECKING:
    from sparrec.data import EventLog as EventLog
    from sparrec.evaluation import Comparison as Comparison, compare as compare, evaluate as evaluate
    from sparrec.evaluation.ab import ab as ab
    from sparrec.evaluation.audiences import compare_audiences as compare_audiences
    from sparrec.evaluation.off_policy import estimate as estimate
    from sparrec.evaluation.rollouts import play as play
    from sparrec.evaluation.tuning import tune as tune
    from sparrec.export.folder import export_model as export_model
    from sparrec.features.content import with_images as with_images, with_text as with_text
    from sparrec.features.graph import with_graph as with_graph
    from sparrec.io.events import read as read
    from sparrec.models.auto.model import Auto as Auto
    from sparrec.models.baselines.als import ALS as ALS
    from sparrec.models.baselines.attribute_counts import AttributeCounts as AttributeCounts
    from sparrec.models.baselines.bprknn import BPRkNN as BPRkNN
    from sparrec.models.baselines.dqn import DQN as DQN
    from sparrec.models.baselines.ease import EASE as EASE
    from sparrec.models.baselines.factorisation import BPR as BPR, PRFM as PRFM, LambdaFM as LambdaFM
    from sparrec.models.baselines.habit import Habit as Habit
    from sparrec.models.baselines.irgan import IRGAN as IRGAN
    from sparrec.models.baselines.itemknn import ItemKNN as ItemKNN
    from sparrec.models.baselines.lce import LCE as LCE
    from sparrec.models.baselines.next_item import FPMC as FPMC, Caser as Caser, GRU4Rec as GRU4Rec, SASRec as SASRec
    from sparrec.models.baselines.nfm import NFM as NFM, AttributeDNN as AttributeDNN
    from sparrec.models.baselines.pairs import Pairs as Pairs
    from sparrec.models.baselines.popularity import Popular as Popular, UserPop as UserPop
    from sparrec.models.baselines.puresvd import PureSVD as PureSVD
    from sparrec.models.baselines.q_learning import CQL as CQL, SAC as SAC, SQN as SQN, UWAC as UWAC, VPQ as VPQ
    from sparrec.models.baselines.reactions import DNN as DNN, FM as FM
    from sparrec.models.baselines.repeat import Repeat as Repeat
    from sparrec.models.baselines.ridge import Ridge as Ridge
    from sparrec.models.baselines.rrn import RRN as RRN
    from sparrec.models.cog4rec import COG4Rec as COG4Rec
    from sparrec.models.lara.model import LARA as LARA
    from sparrec.models.lird.model import LIRD as LIRD
    from sparrec.models.lsic.model import LSIC as LSIC
    from sparrec.models.mfgan.model import MFGAN as MFGAN
    from sparrec.report.comparison import write_report as write_report
    from sparrec.simulation.simulator import Simulator as Simulator

__version__ = version("sparrec")

_HOMES = {
    "EventLog": "data",
    "read": "io.events",
    "with_graph": "features.graph",
    "with_images": "features.content",
    "with_text": "features.content",
    "Comparison": "evaluation",
    "compare": "evaluation",
    "compare_audiences": "evaluation.audiences",
    "evaluate": "evaluation",
    "ab": "evaluation.ab",
    "estimate": "evaluation.off_policy",
    "play": "evaluation.rollouts",
    "write_report": "report.comparison",
    "tune": "evaluation.tuning",
    "export_model": "export.folder",
    "Simulator": "simulation.simulator",
} | {title: f"models.{module}" for module, title in (place.rsplit(".", 1) for place in _MODELS.values())}

__all__ = ["InputError", "Notice", "SparrecError", "TrainingError", "UpdateRefused", "__version__", "load"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparrec' has no attribute {name!r}")
    return getattr(import_module(f"sparrec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
