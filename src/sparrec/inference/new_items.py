"""Adding items to a fitted scorer, without training."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparrec.errors import notify
from sparrec.features.content import encoded_like
from sparrec.features.pictures import Place
from sparrec.io.new_items import joined, read_items_like, tell_unseen
from sparrec.io.tables import Source
from sparrec.scorer import ColdStart, Scorer, TrainingData
from sparrec.torch_defaults import inferring


def with_catalog_items(
    data: TrainingData, items: Source, images: Place | None, progress: bool = False
) -> tuple[TrainingData, np.ndarray]:
    """The training data with these items in its catalogue, and their rows.

    An item that was there at training stays as it was learned. One that was added since is described anew.
    """
    log, fitted_on = data.log, data.fitted_on
    catalog = log.catalog
    ids, new = read_items_like(items, catalog, fitted_on, log.options)
    if len(new):
        new = encoded_like(new, catalog, images, progress=progress)
        tell_unseen(new, catalog, fitted_on)
        catalog = joined(catalog, new)
    if 0 < len(new) < len(ids):
        notify(f"Items that the model knows from training, and takes as it learned them: {len(ids) - len(new):,}.")
    rows, listed = catalog.ids.find(ids), catalog.listed.copy()
    listed[rows] = True
    return data.with_catalog(replace(catalog, listed=listed)), rows


@inferring()
def with_data(scorer: Scorer[Any], data: TrainingData) -> Scorer[Any]:
    """A copy for the same events, whose catalogue may be longer."""

    def extend(part: Any) -> None:
        part.data = data
        if len(data.known) > data.fitted_on:
            part.add_items(ColdStart(data))
            part.index = part.index and part.index.extended(part.item_embeddings())

    scorer = scorer.changed(extend)
    scorer.data, scorer.reranker = data, scorer.reranker and scorer.reranker.extended(data)
    return scorer
