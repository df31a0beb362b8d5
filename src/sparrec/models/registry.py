"""Every model by its name. Classes are imported on demand, so that listing them needs no PyTorch."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparrec.arguments import checked
from sparrec.errors import InputError, unknown

if TYPE_CHECKING:
    from sparrec.models.base import Recommender

MODELS = {
    "auto": "auto.model.Auto",
    "cog4rec": "cog4rec.COG4Rec",
    "mfgan": "mfgan.model.MFGAN",
    "lsic": "lsic.model.LSIC",
    "lird": "lird.model.LIRD",
    "lara": "lara.model.LARA",
    "sasrec": "baselines.sasrec.SASRec",
    "gru4rec": "baselines.gru4rec.GRU4Rec",
    "caser": "baselines.caser.Caser",
    "fpmc": "baselines.fpmc.FPMC",
    "sqn": "baselines.q_learning.sqn.SQN",
    "sac": "baselines.q_learning.sac.SAC",
    "vpq": "baselines.q_learning.vpq.VPQ",
    "cql": "baselines.q_learning.cql.CQL",
    "uwac": "baselines.q_learning.uwac.UWAC",
    "rrn": "baselines.rrn.RRN",
    "bpr": "baselines.pairwise.BPR",
    "prfm": "baselines.pairwise.PRFM",
    "lambdafm": "baselines.pairwise.LambdaFM",
    "irgan": "baselines.irgan.IRGAN",
    "als": "baselines.als.ALS",
    "ease": "baselines.ease.EASE",
    "itemknn": "baselines.itemknn.ItemKNN",
    "fm": "baselines.reactions.FM",
    "dnn": "baselines.reactions.DNN",
    "dqn": "baselines.dqn.DQN",
    "userpop": "cold.userpop.UserPop",
    "ridge": "cold.ridge.Ridge",
    "lce": "cold.lce.LCE",
    "bprknn": "cold.bprknn.BPRkNN",
    "nfm": "cold.networks.NFM",
    "attribute-dnn": "cold.networks.AttributeDNN",
    "habit": "baselines.habit.Habit",
    "popular": "baselines.popular.Popular",
    "repeat": "baselines.repeat.Repeat",
}


def model_class(name: str) -> "type[Recommender[Any]]":
    if name.lower() not in MODELS:
        raise unknown("model", name, MODELS)
    module, _, title = MODELS[name.lower()].rpartition(".")
    return getattr(import_module(f"sparrec.models.{module}"), title)


@checked
def load(path: str | os.PathLike[str]) -> "Recommender[Any]":
    """Opens a saved model, on the CPU. Nothing in the file is ever run."""
    from sparrec.io.archive import read_archive
    from sparrec.models.declared import WeightsWithin, check_answers
    from sparrec.torch_defaults import in_float32

    tree = read_archive(path, "model")
    try:
        kind = model_class(tree["model"])
        with in_float32(), WeightsWithin(Path(path).stat().st_size):
            model = kind.from_tree(tree)
        check_answers(model)
        return model
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer release: upgrade sparrec, or train anew. ({error})"
        ) from error
