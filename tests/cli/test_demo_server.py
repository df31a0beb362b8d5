"""`sparrec demo --serve`, and the grocer behind it."""

import pytest

import sparrec
from sparrec.cli import demo, main
from sparrec.simulation.grocer import demo_grocer


def status_of(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["demo", *arguments])
    return ended.value.code


def test_it_serves_a_model_whose_carts_have_plain_complements_and_keeps_no_file(monkeypatch):
    served = []
    monkeypatch.setattr(demo, "HOUSEHOLDS", 60)
    monkeypatch.setattr(demo, "GROCERS_MODEL", "pairs")
    monkeypatch.setattr(
        demo, "serve_models", lambda paths, port, **_: served.extend([*paths, port, sparrec.load(*paths)])
    )
    assert status_of("--serve", "--port", "0") == 0
    path, port, model = served
    assert (path.parent.exists(), port) == (False, 0)
    for item, category in (("G001", "Pasta"), ("G019", "Baby")):
        assert set(model.recommend(cart=[item], k=3, columns=["category"])["category"]) == {category}


def test_options_that_would_be_ignored_are_refused():
    assert status_of("--port", "0") == status_of("--serve", "--report", "r.html") == 2


def test_a_seed_gives_one_grocer():
    assert demo_grocer(3)[0].equals(demo_grocer(3)[0])
    assert not demo_grocer(3)[0].equals(demo_grocer(3, seed=1)[0])
