"""A step's scores and the evidence for them, as one sentence."""

import numpy as np

from sparrec.pipeline.explain import wording
from sparrec.pipeline.explain.attribution import NONE, STANDS_OUT
from sparrec.pipeline.explain.evidence import TELLING, Evidence, Fact
from sparrec.pipeline.explain.steps import Step
from sparrec.pipeline.registry import FIRST_STAGE
from sparrec.scorer.abilities import ITEM_ID

_LEADS = {FIRST_STAGE: "ranks high in the first stage", ITEM_ID: "fits the items before it"}


def reason(evidence: Evidence, step: Step, names: list[str], scores: np.ndarray, dominant: int) -> str:
    """The dominant factor's evidence, and the next one's if that stands out too. Failing those, any evidence."""
    title = wording.title(evidence.catalog, step.item, opening=True)
    if step.start == step.end:
        return f"{title} opens the history, so nothing explains it."

    def fact_of(name: str) -> Fact | None:
        # Without a factor for repeats, the ids stand for those too.
        repeat = name == ITEM_ID and evidence.repeats not in names and evidence.fact(evidence.repeats, step)
        return repeat or evidence.fact(name, step)

    if dominant == NONE:
        if fact := evidence.strongest(step):
            return f"{title} {fact.words}, though no factor stands out."
        return f"No factor stands out for {wording.title(evidence.catalog, step.item)}."
    name, own = names[dominant], fact_of(names[dominant])
    if own and own.lift >= TELLING:
        others = (fact_of(names[at]) for at in np.argsort(-scores) if at != dominant and scores[at] >= STANDS_OUT)
        lead, second = own.words, next((fact for fact in others if fact and fact.lift >= TELLING), None)
    else:
        lead = _LEADS.get(name, f"fits by {name}")
        lead, second = f"{lead}: it {own.words}" if own else lead, evidence.strongest(step)
    if second is None:
        return f"{title} {lead}."
    return f"{title} {lead}. It {wording.also(second.words) if own else second.words}."
