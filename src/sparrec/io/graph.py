"""A knowledge graph's triples, and the links from items to its entities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from sparrec.data import Ids
from sparrec.errors import InputError
from sparrec.io.columns import ITEM_ROLES, known_headers, listing, plain
from sparrec.io.dialect import Dialect
from sparrec.io.ids import encode, key_column
from sparrec.io.tables import Source, read_table
from sparrec.spelling import option


def _names(words: str) -> set[str]:
    return {word + ending for word in words.split() for ending in ("", "id")}


_TRIPLE = {
    "head": _names("head subject source headentity from h"),
    "relation": _names("relation predicate relationship edge type r"),
    "tail": _names("tail object target tailentity to t"),
}
_LINK = {"item_id": known_headers(list(ITEM_ROLES)[:1], {}), "entity_id": _names("entity node")}


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    triples: np.ndarray  # each different head, relation and tail, as numbers
    entities: np.ndarray  # of each item, or −1
    incomplete: int  # rows that were left out for an empty cell


def read_graph(triples: Source, links: Source | None, items: Ids, encoding: str | None = None) -> Graph:
    """Without `links`, an item is the entity with its own id."""
    name, rows, incomplete = _columns(triples, "graph", _TRIPLE, encoding)
    coded = encode(pl.concat([rows["head"], rows["tail"]]))
    heads, tails = np.split(coded.codes, 2)
    entities = Ids(coded.keys.to_list())
    keys, source = items.keys, name
    if links is not None:
        source, pairs, missing = _columns(links, "links", _LINK, encoding)
        if len(twice := pairs.filter(pl.col("item_id").is_duplicated())):
            raise InputError(f"{source} links the item {twice['item_id'][0]!r} to several entities. Keep one for each.")
        entity_of = dict(pairs.iter_rows())
        keys, incomplete = [entity_of.get(key, "") for key in keys], incomplete + missing
    if (linked := entities.find(keys)).max() < 0:
        remedy = (
            "Check that both use the same ids" if links is not None else f"Link them with {option('links', 'FILE')}"
        )
        raise InputError(
            f"{source} ties no item, such as {items.keys[0]!r}, to an entity of the graph, "
            f"such as {entities.keys[0]!r}. {remedy}."
        )
    return Graph(name, np.stack([heads, encode(rows["relation"]).codes, tails], axis=1), linked, incomplete)


def _columns(
    source: Source, what: str, roles: Mapping[str, set[str]], encoding: str | None
) -> tuple[str, pl.DataFrame, int]:
    """The table's name, its different complete rows under the roles' names, and how many others it has."""
    table = read_table(source, what, set().union(*roles.values()), Dialect(encoding))
    headers = table.frame.columns
    found = {role: [header for header in headers if plain(header) in names] for role, names in roles.items()}
    if any(len(candidates) != 1 for candidates in found.values()):
        raise InputError(
            f"{table.name} needs one column each for {', '.join(roles)}. Its columns are {listing(headers)}. "
            "Rename them, or add a first line that names them."
        )
    frame = pl.DataFrame({role: key_column(table, header) for role, (header,) in found.items()})
    if (complete := frame.drop_nulls()).is_empty():
        raise InputError(f"{table.name} has a header but no complete row.")
    return table.name, complete.unique(maintain_order=True), len(frame) - len(complete)
