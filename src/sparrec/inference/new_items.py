"""Adding items to a fitted scorer, and changing their columns, without training."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparrec.features.content import encoded_like
from sparrec.features.pictures import Place
from sparrec.io.live_items import with_table
from sparrec.io.new_items import ItemTable, is_described_so, joined, new_descriptions, tell_unseen
from sparrec.io.tables import Source
from sparrec.scorer import ColdStart, Scorer, TrainingData
from sparrec.torch_defaults import inferring


def with_catalog_items(
    data: TrainingData, items: Source, images: Place | None, progress: bool = False
) -> tuple[TrainingData, np.ndarray]:
    """The training data with these items in its catalogue, and their rows.

    Every cell counts for filters, rules and answers. For scores, an item that was there at training stays as it was
    learned, and one that was added since is described anew if it comes with all its columns.
    """
    catalog, table = data.log.catalog, ItemTable.read(items, data.log)
    new = new_descriptions(table, catalog, data.fitted_on)
    if len(new) and not is_described_so(catalog, new := encoded_like(new, catalog, images, progress=progress)):
        tell_unseen(new, catalog, data.fitted_on)
        catalog = joined(catalog, new)
    catalog = with_table(catalog, table)
    table.tell_notes()
    rows, listed = catalog.ids.find(table.keys), catalog.listed.copy()
    listed[rows] = True
    return data.with_catalog(replace(catalog, listed=listed)), rows


@inferring()
def with_data(scorer: Scorer[Any], data: TrainingData) -> Scorer[Any]:
    """A copy for the same events, whose catalogue may be longer. Where only live columns differ, nothing is rebuilt."""
    rebuilds = data.log.catalog.attributes is not scorer.log.catalog.attributes or data.known is not scorer.data.known

    def extend(part: Any) -> None:
        part.data = data
        if rebuilds and len(data.known) > data.fitted_on:
            part.add_items(ColdStart(data))
            part.index = part.index and part.index.extended(part.item_embeddings())

    scorer = scorer.changed(extend)
    scorer.data = data
    return scorer.restaged(lambda reranker: reranker.extended(data)) if rebuilds else scorer
