"""`sparrec ab` and `sparrec erase`: work on a server's store."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sparrec.cli.options import AsJson, pairs
from sparrec.cli.output import deliver, show, table, tell
from sparrec.io.urls import require_databases

if TYPE_CHECKING:
    import polars as pl

StoreUrl = Annotated[str, Argument(metavar="URL", help="The server's store, such as sqlite:///events.db.")]


def ab(
    url: StoreUrl,
    *,
    test: Annotated[
        int | None, Option(metavar="N", help="Each change of the shares begins a test. By default, the latest.")
    ] = None,
    value: Annotated[
        list[str] | None, Option(metavar="EVENT=KIND", help="Say what an event is, as in tap=click. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """See what each model of an A/B test earned per user."""
    from sparrec.evaluation import ab as readout

    frame = readout.ab(url, test=test, values=dict(pairs("--value", value)))
    deliver(frame, None, as_json, lambda: _show(frame))


def erase(
    url: StoreUrl, *, user: Annotated[list[str], Option(metavar="ID", help="The user to erase. Repeatable.")]
) -> None:
    """Delete a user's events, lists and attributes from a store."""
    require_databases()
    from sparrec.store import Store
    from sparrec.store.records import checked_text

    users = [checked_text("--user", key) for key in dict.fromkeys(user)]
    with Store(url, create=False) as store:
        for key in users:
            erased = store.erase(key)
            tell(f"Erased {key!r} from {store.name}. Events: {erased['events']:,}. Lists: {erased['lists']:,}.")
    tell(
        "A model file keeps the histories and attributes that it learned from."
        " Update it or train again from the store, and delete older files."
    )


def _show(frame: "pl.DataFrame") -> None:
    def figure(row: dict[str, Any], name: str, prefix: str, sign: str = "") -> str:
        value, low, high = row[name], row[f"{prefix}low"], row[f"{prefix}high"]
        interval = "" if low is None else f" ({low:{sign},.3f} to {high:{sign},.3f})"
        return "" if value is None else f"{value:{sign},.3f}{interval}"

    def cells(row: dict[str, Any]) -> list[str]:
        users = f"{row['users']:,} ({row['share']:.0%})"
        figures = figure(row, "per_user", ""), figure(row, "difference", "difference_", "+")
        return [row["measure"], row["model"], users, *figures]

    headers = ["measure", "model", "users", "per user", f"against {frame['model'][0]}"]
    show(
        table("Means, with 95% intervals", headers, map(cells, frame.iter_rows(named=True))),
        "A difference whose interval holds 0 may be luck.",
    )
