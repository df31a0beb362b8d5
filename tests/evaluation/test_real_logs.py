import os
from pathlib import Path

import pytest

import sparrec

pytestmark = pytest.mark.skipif("SPARREC_DATA" not in os.environ, reason="SPARREC_DATA names no folder of public data")


@pytest.mark.slow
def test_on_a_real_shop_purchases_follow_the_history_and_not_the_crowd():
    log = sparrec.read(Path(os.environ["SPARREC_DATA"]) / "retailrocket-buyers/events.csv.gz")
    result = sparrec.compare(["popular", "repeat"], log)
    popular, repeat = (result.figure(model, events="transaction")["value"] for model in result.runs)
    assert popular < 0.05
    assert repeat > 0.5


@pytest.mark.parametrize(("protocol", "users"), [("lsic", 320), ("lsic-returning", 111)])
def test_after_lsics_cut_of_movielens_recent_popularity_beats_that_of_all_time(protocol, users):
    log = sparrec.read(Path(os.environ["SPARREC_DATA"]) / "ml-100k/u.data")
    models = {"all": sparrec.Popular(period="all"), "recent": sparrec.Popular(recent_days=28)}
    recent = sparrec.compare(models, log, protocol=protocol, reference="all").figure("recent", "precision", 5)
    assert recent["cases"] == users
    assert recent["difference"] > 0.02
