"""`sparrec serve`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparrec.cli.options import Images
from sparrec.cli.output import tell
from sparrec.errors import require_extra


def require_server() -> None:
    require_extra("Serving", "serve", "fastapi", "fastapi_offline", "uvicorn", "prometheus_client", "sqlalchemy")


def serve(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="A file that `sparrec train` wrote. Several share the traffic.")
    ],
    *,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs a key.")] = "127.0.0.1",
    store: Annotated[
        str, Option(metavar="URL", envvar="SPARREC_STORE", help="Where events and lists go: SQLite or PostgreSQL.")
    ] = "sqlite:///sparrec-events.db",
    share: Annotated[
        list[float] | None, Option(metavar="WEIGHT", help="Each model's share of the users, in turn. Repeatable.")
    ] = None,
    explore: Annotated[
        float, Option(metavar="SHARE", help="The share of lists in which one place goes to a random item.")
    ] = 0.0,
    placements: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Gives each placement its kind of list, rules and model.")
    ] = None,
    keep_lists: Annotated[
        float | None, Option(metavar="DAYS", help="Delete older lists from the store. The daily figures stay.")
    ] = None,
    keep_events: Annotated[float | None, Option(metavar="DAYS", help="Likewise older events.")] = None,
    images: Images = None,
    no_key: Annotated[bool, Option("--no-key", help="Let anyone who reaches the address read and write.")] = False,
) -> None:
    """Serve live recommendations over HTTP, and store what visitors do.

    Keys come from the environment: SPARREC_API_KEY may do everything, and SPARREC_READ_KEY may only read.
    A model or placements file that is replaced is taken up by itself.
    """
    # NumPy reads this when it is imported. A request's products are small, and on a busy machine its threads would
    # spend ten times as long waiting for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    require_server()
    from sparrec.server import process
    from sparrec.server.app import create_app
    from sparrec.server.middleware import READ_KEY, WRITE_KEY, Access
    from sparrec.server.service import Service
    from sparrec.training.memory import keep_few_kernels

    access = Access(os.environ.get(WRITE_KEY), os.environ.get(READ_KEY), no_key)
    access.check_address(host)
    process.log_to_standard_error()
    keep_few_kernels()
    service = Service(
        models,
        store,
        shares=share or (),
        explore=explore,
        images=images,
        placements=placements,
        keep_lists=keep_lists,
        keep_events=keep_events,
    )
    try:
        listener = process.listen(host, port)
    except BaseException:
        service.close()
        raise
    names = ", ".join(f"{arm.name} ({arm.served.model.name}, {arm.share:.0%})" for arm in service.pool.arms)
    tell(f"Serving {names} at {process.address(listener)} with the API's manual at /docs. Stop it with Ctrl-C.")
    process.run(create_app(service, access), listener)
