"""`sparrec demo`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sparrec.cli.comparison_tables import leaderboard, ndcg_by_event
from sparrec.cli.lists import with_titles
from sparrec.cli.output import show, table, tell
from sparrec.cli.serve import require_server, serve as serve_models
from sparrec.errors import InputError
from sparrec.models.registry import model_class

if TYPE_CHECKING:
    from sparrec.data import EventLog

VISITORS = 1750
SETTINGS: dict[str, Any] = {"dim": 32, "layers": 1, "max_length": 20, "epochs": 8}
TIME_LIMIT = 40.0  # seconds, for slow machines
CART = ["Fjell tent"]
HOUSEHOLDS, GROCERS_MODEL = 400, "auto"


def demo(
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Compare several models instead, and write their report.")
    ] = None,
    serve: Annotated[
        bool, Option("--serve", help="Serve a generated grocer instead, on a page where you can fill a cart.")
    ] = False,
    port: Annotated[int | None, Option(metavar="N", min=0, max=65535, help="For --serve. By default 8000.")] = None,
) -> None:
    """Try it all on a generated shop, in about a minute."""
    import polars as pl

    from sparrec.evaluation import fit_and_compare
    from sparrec.io.atomic import check_writable
    from sparrec.io.events import read
    from sparrec.simulation.shop import demo_shop

    if (serve and report) or (port is not None and not serve):
        raise InputError("Give either --report, or --serve with or without --port.")
    if serve:
        _serve_grocer(8000 if port is None else port)
        return
    if report:
        check_writable(report)
    events, items = demo_shop(VISITORS)
    log = read(events, items)
    tell(f"Made a shop with {len(items):,} products, {len(log.users):,} visitors and {len(log):,} events. Training.")
    if report:
        _compare(log, report)
        return
    model = model_class("cog4rec")(**SETTINGS)
    result = fit_and_compare(model, log, time_limit=TIME_LIMIT)

    # Someone who has just made a large purchase, as the list then shows what goes with it.
    buyers = events.unique("user_id", keep="last").filter(event="purchase").join(items, on="item_id")
    visitor = buyers.sort("price", "timestamp", "user_id")["user_id"][-1]
    history = with_titles(events.filter(user_id=visitor).tail(8), log.catalog)
    lists = with_titles(model.recommend([visitor], k=5), log.catalog)
    cart = items.filter(pl.col("title").is_in(CART))
    further = with_titles(model.recommend(cart=cart["item_id"].to_list(), k=5), log.catalog)
    did = [(f"{time:%d %b %H:%M}", *rest) for time, *rest in history.select("timestamp", "event", "title").rows()]
    show(
        table(f"What {visitor} did last", ["time", "event", "product"], did),
        table(f"What {model.name} recommends next", ["rank", "product"], lists.select("rank", "title").rows()),
        table(f"For a guest's cart: {', '.join(CART)}", ["rank", "product"], further.select("rank", "title").rows()),
    )
    if result is not None:
        show(result.description, ndcg_by_event(result), result.verdict())
    show("To fill a cart yourself, in a browser:\n  sparrec demo --serve")
    show("Now with your own log:\n  sparrec train events.csv --out shop.sparrec\n  sparrec recommend shop.sparrec")


def _serve_grocer(port: int) -> None:
    """The model and the store last as long as the server."""
    from sparrec.io.events import read
    from sparrec.simulation.grocer import demo_grocer

    require_server()
    log = read(*demo_grocer(HOUSEHOLDS))
    tell(f"Made a grocer with {len(log.catalog):,} products and {len(log.users):,} households. Training.")
    with TemporaryDirectory() as folder:
        model_class(GROCERS_MODEL)().fit(log, time_limit=TIME_LIMIT).save(path := Path(folder, "grocer.sparrec"))
        tell("Open the address below in a browser, and choose Complete the basket.")
        serve_models([path], port=port, store=f"sqlite:///{Path(folder, 'events.db')}")


def _compare(log: "EventLog", report: Path) -> None:
    from sparrec.evaluation import compare
    from sparrec.evaluation.model_selection import with_baselines
    from sparrec.report.comparison import write_report

    log = replace(log, report=replace(log.report, source="the demo shop"))
    candidates = with_baselines(["itemknn", "ease", model_class("cog4rec")(**SETTINGS)])
    result = compare(candidates, log, time_limit=TIME_LIMIT)
    write_report(result, report)
    show(*leaderboard(result), str(result.conclusion), f"Open {report} in a browser.")
    show("Now with your own log:\n  sparrec compare events.csv --report report.html")
