import numpy as np
import polars as pl
import pytest
from sketches import log_of

import sparrec
from sparrec.io.graph import read_graph

LOG = log_of(anna="a b c")
TRIPLES = "head,relation,tail\nx,by,ann\ny,by,ann\nx,by,ann\ny,,bob\n"
LINKS = "item_id,entity_id\na,x\nb,y\nzzz,x\n"


def read(tmp_path, triples=TRIPLES, links=LINKS):
    (tmp_path / "graph.csv").write_text(triples)
    (tmp_path / "links.csv").write_text(links or "")
    return read_graph(tmp_path / "graph.csv", links and tmp_path / "links.csv", LOG.catalog.ids)


def test_items_with_the_same_maker_get_like_vectors():
    films = [f"film{number}" for number in range(40)]
    triples = pl.DataFrame({"head": films, "relation": "by", "tail": [f"maker{n % 4}" for n in range(40)]})
    log = sparrec.with_graph(log_of(anna=" ".join([*films, "stray"])), triples)
    vectors = log.catalog.attributes["graph"].values[log.catalog.ids.find([*films, "stray"])]
    nearest = np.argsort(-vectors[:-1] @ vectors[:-1].T)[:, :10]
    assert (nearest % 4 == np.arange(40)[:, None] % 4).all()
    assert np.isnan(vectors[-1]).all()
    assert "describes 40 of 41 items" in log.report.notes[-1]


@pytest.mark.parametrize(
    "triples",
    [
        TRIPLES,
        "My graph;;\n\nSubject;Predicate;Object\n" + TRIPLES.partition("\n")[2].replace(",", ";"),
        "head_id:token\trelation_id:token\ttail_id:token\n" + TRIPLES.partition("\n")[2].replace(",", "\t"),
    ],
)
def test_triples_are_read_however_they_were_saved(triples, tmp_path):
    graph = read(tmp_path, triples)
    assert (graph.triples.tolist(), graph.entities.tolist()) == ([[0, 0, 2], [1, 0, 2]], [0, 1, -1])
    assert graph.incomplete == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"triples": "x,by,ann\ny,by,ann\n"}, "add a first line"),
        ({"triples": "head,relation,tail\n"}, "no complete row"),
        ({"links": None}, "Link them with links="),
        ({"links": "item_id,entity_id\na,x\na,y\n"}, "links the item 'a' to several"),
        ({"links": "item_id,entity_id\na,q\n"}, "same ids"),
    ],
)
def test_a_mistake_is_named(files, message, tmp_path):
    with pytest.raises(sparrec.InputError, match=message):
        read(tmp_path, **files)
