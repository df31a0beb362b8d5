"""The placements on the command line and in the report."""

import json
from pathlib import Path

import polars as pl
import pytest
from browser import PHONE, chromium, overflows, visit  # noqa: F401
from cli.test_compare_command import run  # noqa: F401
from orders import ORDERS, weekly_orders

import sparrec

TITLES = ["next order", "new for you", "buy it again", "cart", "guest's cart"]


@pytest.fixture
def shop(run):  # noqa: F811
    events, last = weekly_orders(60), pl.col("order_id").str.ends_with(f"-{ORDERS - 1}")
    events.filter(~last).write_csv("orders.csv")
    events.filter(last).write_csv("later.csv")
    return run


def test_train_shows_one_table_that_fits_a_terminal_and_evaluate_gives_the_figures(shop, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    status, out, _ = shop("train orders.csv --model popular --out m.sparrec", terminal=True)
    table = out[out.index("of each placement") :].splitlines()[3:13]
    assert (status, [line[:14].strip() for line in table[::2]]) == (0, TITLES)
    assert "bestsellers" in table[3] and "pairs" in table[9]
    assert "Complete the basket: popular is behind pairs." in out

    status, out, err = shop("evaluate m.sparrec later.csv --json")
    guests = json.loads(out)["placements"][-1]
    assert (status, guests["placement"], guests["users"]) == (0, "guest_cart", 60)
    assert f"({guests['items']} and {guests['baseline_items']} different items for 60 users)" in err


def test_compare_shows_the_best_model_of_each_placement(shop):
    status, out, _ = shop("compare orders.csv --model itemknn --report r.html", terminal=True)
    guests = next(line for line in out.splitlines() if "guest's cart" in line)
    assert status == 0 and "itemknn" in out[out.index(guests) :].split("pairs")[0]
    assert out.count("Complete a guest's basket: no model beats pairs.") == 1
    assert "How good is each placement?" in Path("r.html").read_text()


def test_the_report_has_each_placements_figures_and_labels_stay_text(chromium, tmp_path):  # noqa: F811
    label = "<script>alert(1)</script>"
    result = sparrec.compare({label: sparrec.Popular()}, sparrec.read(weekly_orders(60)), share=0.2, progress=False)
    sparrec.write_report(result, tmp_path / "r.html")
    with visit(chromium, (tmp_path / "r.html").as_uri(), PHONE) as page:
        section = page.locator("section", has_text="each placement")
        accuracy, coverage = (section.locator("table").nth(at).locator("td").all_inner_texts() for at in (0, 1))
        rows = result.placements.to_dicts()
        assert accuracy[:5] == [f"{row['baseline_ndcg']:.3f}\n{row['baseline']}" for row in rows]
        assert [cell.split()[0] for cell in accuracy[5:]] == [f"{row['ndcg']:.3f}" for row in rows]
        assert coverage[5:] == [f"{row['coverage']:.1%}\n{row['items']} items" for row in rows]
        assert f"Complete the basket: {label} is behind pairs." in section.inner_text()
        assert not overflows(page)
