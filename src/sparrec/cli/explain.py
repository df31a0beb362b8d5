"""`sparrec explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sparrec.cli.lists import check_out, with_titles
from sparrec.cli.options import (
    AsJson,
    Cart,
    CartItem,
    Context,
    ModelFile,
    Reading,
    SeenInLists,
    context_of,
    reads_events,
)
from sparrec.cli.output import deliver, show, table, tell, tell_reading
from sparrec.cli.rules import RuleFlags, takes_rules, user_items
from sparrec.errors import InputError
from sparrec.models.registry import load

if TYPE_CHECKING:
    import polars as pl

    from sparrec.report.legend import Legend

STEPS_ON_TERMINAL = 20  # of each history


@reads_events
@takes_rules
def explain(
    model: ModelFile,
    *,
    user: Annotated[list[str] | None, Option(metavar="ID", help="Explain this user's steps. Repeatable.")] = None,
    history: Annotated[
        Path | None, Option(metavar="EVENTS", help="Explain everyone's steps in these events, from them alone.")
    ] = None,
    cart: Cart = None,
    cart_item: CartItem = None,
    k: Annotated[int, Option("-k", metavar="N", help="How many recommended items to explain.")] = 10,
    context: Context = None,
    seen: SeenInLists = "auto",
    rules: RuleFlags,
    steps: Annotated[
        int | None,
        Option(metavar="N", help="Keep to each history's latest N steps. With 0, only the lists."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Draw an .html page, or write a .csv, .parquet or .jsonl file.")
    ] = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Give the reasons for each recommendation, and for each step of a history.

    With no user, history or cart, it gives each factor's share of the steps in the model's log.
    """
    from sparrec.inference.stages import placed
    from sparrec.io.events import read_like
    from sparrec.pipeline.explain.attribution import attribution_of
    from sparrec.report.explanation import write_explanation, write_shares
    from sparrec.report.legend import Legend

    page = out if out is not None and out.suffix.lower() in (".html", ".htm") else None
    check_out(out, as_json, model, history, cart, *rules.files, is_page=page is not None)
    if history is None and set(reading) - {"encoding"}:
        raise InputError("The options for reading events apply only to --history. Add that, or leave them out.")
    carts = user_items(cart_item, [cart], "carts", reading.get("encoding"))
    recommender = load(model)
    known = recommender.log
    log = None if history is None else read_like(history, known, **reading)
    if log is not None:
        tell_reading(log)

    if named := bool(user) or log is not None or carts is not None:
        asked = rules.arguments(known.catalog, reading.get("encoding"))
        asked |= {"history": log, "cart": carts, "context": context_of(context), "seen": seen, "steps": steps}
        frame = recommender.explain(user or None, k, progress=True, **asked)
        frame = with_titles(frame, known.catalog)
        if frame.is_empty() and log is not None:
            raise InputError(f"{history} has no event on an item that the model knows, so there is nothing to explain.")
    elif rules != RuleFlags():
        raise InputError("Rules shape a list. Say whose to explain, with --user, --history or --cart.")
    else:
        frame = recommender.factor_shares(progress=True)
    basis = attribution_of(placed(recommender.scorer, seen if named else "auto", carts is not None)).basis
    legend = Legend(basis, known.catalog)
    if page:
        (write_explanation if named else write_shares)(frame, page, legend)
        tell(f"Wrote {page}. Open it in a browser.")
    else:
        deliver(frame, out, as_json, lambda: (_show_steps if named else _show_shares)(frame, legend))
        tell(legend.scores)


def _show_steps(explanation: "pl.DataFrame", legend: "Legend") -> None:
    from sparrec.report.explanation import steps_of

    def scores(row: dict[str, Any]) -> str:
        """In one cell, as a column for each would leave the reason no room."""
        factors = sorted(zip(row["score"], row["dominant"], row["factor"], strict=True), reverse=True)
        return ", ".join(f"{legend.title(name)} {score:.2f}{'*' * best}" for score, best, name in factors)

    for steps in steps_of(explanation).partition_by("user_id", maintain_order=True):
        user = "a guest" if steps["user_id"][0] is None else steps["user_id"][0]
        shown = steps.tail(STEPS_ON_TERMINAL + steps["rank"].count())
        rows = [
            [row["step"] if row["rank"] is None else f"next {row['rank']}", row["reason"], scores(row)]
            for row in shown.iter_rows(named=True)
        ]
        show(table(f"Reasons for {user} (* stands out)", ["step", "reason", "scores"], rows))
        if len(shown) < len(steps):
            tell(f"These are the latest {STEPS_ON_TERMINAL} steps. For all of them, add --out page.html.")


def _show_shares(shares: "pl.DataFrame", legend: "Legend") -> None:
    rows = [
        [legend.title(name), f"{steps:,}", f"{share:.1%}", "█" * round(30 * share)]
        for name, steps, share in shares.rows()
    ]
    show(table("The dominant factor of each step", ["factor", "steps", "share", ""], rows))
