"""Item embeddings from a knowledge graph, by TransE (Bordes et al. 2013): head + relation should lie near tail."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sparrec.arguments import checked
from sparrec.data import EventLog, Vectors
from sparrec.features.columns import check_free, with_column
from sparrec.io.graph import read_graph
from sparrec.io.tables import Source
from sparrec.progress import showing
from sparrec.torch_defaults import learning

DIM = 32
BATCH, RIVALS = 2048, 256  # triples in a step; entities that their heads and tails are told apart from
EPOCHS, LEAST_STEPS = 10, 100
SHARPNESS, LEARNING_RATE = 5.0, 0.05


@checked
@learning()
def with_graph(
    log: EventLog,
    triples: Source,
    links: Source | None = None,
    *,
    name: str = "graph",
    seed: int = 0,
    progress: bool = False,
) -> EventLog:
    """The log with one more item column, `name`: the embeddings learned for the items' entities.

    `triples` has the columns head, relation and tail. `links` has item_id and entity_id, where those differ.
    """
    catalog = log.catalog
    check_free(log, name)
    graph = read_graph(triples, links, catalog.ids, log.options.encoding)
    vectors = entity_vectors(torch.from_numpy(graph.triples).long(), seed, progress).numpy()[graph.entities]
    vectors[graph.entities < 0] = np.nan
    notes = [
        f"{graph.name} has {len(graph.triples):,} triples, and describes "
        f"{np.count_nonzero(graph.entities >= 0):,} of {len(catalog):,} items."
    ]
    notes += [f"Rows of the graph left out for an empty cell: {graph.incomplete:,}."] * (graph.incomplete > 0)
    return with_column(log, name, Vectors(vectors), notes)


def entity_vectors(triples: Tensor, seed: int, progress: bool = False) -> Tensor:
    """Of length 1, one for each entity."""
    random = torch.Generator().manual_seed(seed)
    counts = int(triples[:, ::2].max()) + 1, int(triples[:, 1].max()) + 1
    entities, relations = ((0.1 * torch.randn(count, DIM, generator=random)).requires_grad_() for count in counts)
    optimizer = torch.optim.SparseAdam([entities, relations], LEARNING_RATE)
    steps, size = max(LEAST_STEPS, math.ceil(EPOCHS * len(triples) / BATCH)), min(BATCH, 4 * len(triples))
    with showing("Learning the graph", progress) as advance:
        for step in range(steps):
            batch = triples[torch.randint(len(triples), (size,), generator=random)]
            heads, tails = functional.normalize(functional.embedding(batch.T[::2], entities, sparse=True), dim=2)
            shifts = functional.embedding(batch[:, 1], relations, sparse=True)
            (translation_loss(heads + shifts, tails) + translation_loss(tails - shifts, heads)).backward()
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            optimizer.step()
            optimizer.zero_grad()
            advance(step / steps, f"step {step + 1:,} of {steps:,}")
    return functional.normalize(entities.detach(), dim=1)


def translation_loss(guesses: Tensor, truths: Tensor) -> Tensor:
    """A softmax over each guess's own truth and the batch's first few. At length 1, nearer is a larger product."""
    logits = SHARPNESS * torch.cat([(guesses * truths).sum(1, keepdim=True), guesses @ truths[:RIVALS].T], dim=1)
    return (logits.logsumexp(1) - logits[:, 0]).mean()
