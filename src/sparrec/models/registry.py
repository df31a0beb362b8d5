"""Every model by its name. Classes are imported on demand, so that listing them needs no PyTorch."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparrec.arguments import checked
from sparrec.errors import InputError, unknown

if TYPE_CHECKING:
    from sparrec.recommender import Recommender

MODELS = {
    "auto": "auto.model.Auto",
    "cog4rec": "cog4rec.COG4Rec",
    "mfgan": "mfgan.model.MFGAN",
    "lsic": "lsic.model.LSIC",
    "lird": "lird.model.LIRD",
    "lara": "lara.model.LARA",
    "sasrec": "baselines.next_item.SASRec",
    "gru4rec": "baselines.next_item.GRU4Rec",
    "caser": "baselines.next_item.Caser",
    "fpmc": "baselines.next_item.FPMC",
    "sqn": "baselines.q_learning.SQN",
    "sac": "baselines.q_learning.SAC",
    "vpq": "baselines.q_learning.VPQ",
    "cql": "baselines.q_learning.CQL",
    "uwac": "baselines.q_learning.UWAC",
    "rrn": "baselines.rrn.RRN",
    "bpr": "baselines.factorisation.BPR",
    "prfm": "baselines.factorisation.PRFM",
    "lambdafm": "baselines.factorisation.LambdaFM",
    "irgan": "baselines.irgan.IRGAN",
    "als": "baselines.als.ALS",
    "ease": "baselines.ease.EASE",
    "itemknn": "baselines.itemknn.ItemKNN",
    "fm": "baselines.reactions.FM",
    "dnn": "baselines.reactions.DNN",
    "dqn": "baselines.dqn.DQN",
    "userpop": "baselines.popularity.UserPop",
    "attribute-counts": "baselines.attribute_counts.AttributeCounts",
    "ridge": "baselines.ridge.Ridge",
    "lce": "baselines.lce.LCE",
    "bprknn": "baselines.bprknn.BPRkNN",
    "nfm": "baselines.nfm.NFM",
    "attribute-dnn": "baselines.nfm.AttributeDNN",
    "habit": "baselines.habit.Habit",
    "pairs": "baselines.pairs.Pairs",
    "puresvd": "baselines.puresvd.PureSVD",
    "popular": "baselines.popularity.Popular",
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
    from sparrec.model_file import restore_model

    tree = read_archive(path, "model")
    try:
        model = model_class(tree["model"])(**tree["requested"])
        restore_model(model.scorer, tree, Path(path).stat().st_size)
        return model
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer release: upgrade sparrec, or train anew. ({error})"
        ) from error
