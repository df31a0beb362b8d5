"""Public data sets, which the project may not carry. SPARREC_DATA names a folder that has them."""

import os
from pathlib import Path

import pytest

from sparrec.errors import InputError
from sparrec.io.events import read

FOLDER = os.environ.get("SPARREC_DATA")
pytestmark = pytest.mark.skipif(not FOLDER, reason="SPARREC_DATA does not name a folder of public data sets")

# events, items, and the counts of events, users and listed items
FILES = [
    ("beauty/events.parquet", "beauty/items.csv", (198_502, 22_363, 12_101)),
    ("coat/random.csv", None, (4_640, 290, 0)),
    ("coat/self_selected.csv", None, (6_960, 290, 0)),
    ("ml-100k/u.data", "ml-100k/u.item", (100_000, 943, 1_682)),
    ("ml-100k/u.data", "ml-100k/items.csv", (100_000, 943, 1_682)),
    ("ml-100k/ml-100k.inter.gz", "ml-100k/ml-100k.item", (100_000, 943, 1_682)),
    ("ml-1m/events.parquet", "ml-1m/items.csv", (1_000_209, 6_040, 3_883)),
    ("ml-1m/events.parquet", "ml-1m/movies.dat", (1_000_209, 6_040, 3_883)),
    ("ml-latest-small/ratings.csv", "ml-latest-small/movies.csv", (100_836, 610, 9_742)),
    ("open-bandit/bts.csv.gz", "open-bandit/items.csv", (10_000, 10_000, 80)),
    ("open-bandit/random.csv.gz", "open-bandit/items.csv", (10_000, 10_000, 80)),
    ("retailrocket-buyers/events.csv.gz", None, (97_381, 2_174, 0)),
]


@pytest.mark.parametrize(("events", "items", "counts"), FILES)
def test_a_file_is_read_as_it_stands(events, items, counts):
    log = read(Path(FOLDER, events), items and Path(FOLDER, items))
    assert (len(log), len(log.users), log.catalog.listed.sum()) == counts


def test_a_real_export_reports_its_anonymous_lines_and_returns():
    log = read(Path(FOLDER, "online-retail/online_retail.csv.gz"))
    assert (log.report.rows, log.report.left_out) == (541_909, {"no user": 135_080})
    assert any("8,905 rows are returns" in note for note in log.report.notes)
    assert all(log.catalog.titles)


def test_messages_lead_to_the_options_that_read_tmall():
    path, options = Path(FOLDER, "tmall/t_alibaba_data.csv.gz"), {}
    for message, remedy in [
        ("'brand_id'.*columns={'item_id':", {"columns": {"item_id": "brand_id"}}),
        ("time_format='%m-%d'", {"time_format": "%m-%d"}),
        ("values={'0': 'click'}", {"values": {"0": "click", "1": "purchase", "2": 2, "3": "cart"}}),
    ]:
        with pytest.raises(InputError, match=message):
            read(path, **options)
        options |= remedy
    log = read(path, **options)
    assert (len(log), len(log.users), len(log.catalog)) == (182_880, 884, 9_531)
