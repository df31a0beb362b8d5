"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import Route

from sparrec import __version__
from sparrec.server import handlers, limits, lookups, requests, responses
from sparrec.server.docs import add_docs
from sparrec.server.errors import handle_errors
from sparrec.server.fast_path import FastPath
from sparrec.server.fields import Name
from sparrec.server.lists import Lists
from sparrec.server.middleware import Access, AccessMiddleware
from sparrec.server.responses import noticing, reply
from sparrec.server.service import Service
from sparrec.server.stats import stats as stats_of
from sparrec.server.stats_shapes import Stats
from sparrec.store import LONGEST_TEXT

PAGE = Path(__file__).with_name("page")
PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
ASK_AGAIN = {"Cache-Control": "no-cache"}  # or after an upgrade a browser may mix old modules with new ones
NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False)
PROBLEMS = {
    400: "The body cannot be read",
    401: "The key is missing or wrong",
    403: "The key may not do this",
    408: "The body came too slowly",
    413: "The body is too large",
    422: "A field is wrong",
    503: "The server is overloaded, or the store is away",
}
ANYONE = requests.Recommend()

Limit = Annotated[int, Query(ge=1, le=limits.BATCH)]
Search = Annotated[str, Query(max_length=LONGEST_TEXT)]


class AnyId(PathConvertor):
    regex = "(?s:.*)"  # an id may hold slashes and line breaks, and that user too must be erasable


register_url_convertor("any_id", AnyId())


class PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(ASK_AGAIN)
        return response


def create_app(service: Service, access: Access | None = None) -> FastAPI:
    """The app closes the service when it shuts down."""
    access = access or Access()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.begin()
        yield
        service.close()

    app = FastAPI(
        title="sparrec",
        summary="Live recommendations that follow the visitor.",
        version=__version__,
        openapi_url=None,  # add_docs serves it
        responses={status: {"model": responses.Problem, "description": why} for status, why in PROBLEMS.items()},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        lifespan=lifespan,
        telemetry=NO_TELEMETRY,
    )
    handle_errors(app)
    for add_routes in (_inference_routes, _write_routes, _lookup_routes, _operations_routes):
        add_routes(app, service)
    app.mount("/page", PageFiles(directory=PAGE))
    add_docs(app, service, access, PAGE_POLICY)
    busiest = next(route for route in app.routes if isinstance(route, Route) and route.name == "recommend")
    app.add_middleware(FastPath, route=busiest)
    app.add_middleware(AccessMiddleware, access=access, metrics=service.metrics)  # the last one is the outermost
    if access.has_keys:
        _document_keys(app.openapi())
    return app


def _inference_routes(app: FastAPI, service: Service) -> None:
    lists = Lists(service)

    @app.post("/v1/recommend", response_model=responses.Recommendation, tags=["Ask"])
    async def recommend(request: requests.Recommend = ANYONE) -> Response:
        """A list for a user, a history or a cart, for any of them together, or for a cold-start visitor."""
        return reply(await lists.items("recommend", request))

    @app.post("/v1/similar", response_model=responses.Relatives, tags=["Ask"])
    async def similar(request: requests.Related) -> Response:
        """The items most like one item."""
        return reply(await lists.items("similar", request))

    @app.post("/v1/together", response_model=responses.Relatives, tags=["Ask"])
    async def together(request: requests.Related) -> Response:
        """The items that are bought with one item."""
        return reply(await lists.items("together", request))

    @app.post("/v1/substitutes", response_model=responses.Relatives, tags=["Ask"])
    async def substitutes(request: requests.Related) -> Response:
        """The items that are bought instead of one item."""
        return reply(await lists.items("substitutes", request))

    @app.post("/v1/audience", response_model=responses.People, tags=["Ask"])
    async def audience(request: requests.Audience) -> Response:
        """The people to tell about some items, new or known, or about a category."""
        return reply(await lists.audience(request))

    @app.post("/v1/explain", response_model=responses.Explanation, tags=["Ask"])
    async def explain(request: requests.Explain) -> Response:
        """The factors behind each step of a history and each item of the list after it, with a reason in words."""
        return reply(await lists.explanation(request))


def _write_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/events", response_model=responses.Stored, tags=["Tell"])
    async def add_events(request: requests.Events) -> Response:
        """Stores a batch, whole or not at all. It is on disk when the answer comes."""
        return reply(await service.add_events(request.events))

    @app.post("/v1/items", response_model=responses.Changed, tags=["Tell"])
    async def change_items(request: requests.Items) -> Response:
        """Updates items' columns for filters and rules, adds new items, and says which items are available."""
        changed = await service.item_updates.run(service.change_items, request.items)
        await asyncio.sleep(limits.FRESH_SECONDS)  # by then, every server looks at the store before it answers
        return reply(changed)

    @app.post("/v1/users", response_model=responses.StoredUsers, tags=["Tell"])
    async def add_users(request: requests.NewUsers) -> Response:
        """Stores users' attributes, in place of those stored before. They count from the next list on."""
        return reply(await service.write(service.add_users, request.users))

    @app.delete("/v1/users/{user_id:any_id}", response_model=responses.Erased, tags=["Tell"])
    async def erase_user(user_id: Name) -> Response:
        """Deletes a user's events, lists and attributes, and stops using those that the model's file holds."""
        return reply(await service.write(service.store_client.erase, user_id))


def _lookup_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/items", response_model=responses.Catalogue, tags=["Look up"])
    async def find_items(
        item_id: Annotated[list[str], Query(default_factory=list, max_length=limits.BATCH)],
        q: Search = "",
        limit: Limit = 24,
    ) -> Response:
        """The items with these ids, or else those whose title and id match every word of `q`, best first."""
        return reply(await service.looking_up.run(service.freshly, lookups.catalogue, service, item_id, q, limit))

    @app.get("/v1/picture", response_class=Response, responses={204: {"description": "It has none"}}, tags=["Look up"])
    async def picture(item_id: Search) -> Response:
        """A small JPEG of an item, from the pictures that `--images` names."""
        jpeg = await service.slow.run(lookups.picture, service, item_id)
        return Response(jpeg, media_type="image/jpeg") if jpeg else Response(status_code=204)

    @app.get("/v1/users", response_model=responses.Users, tags=["Look up"])
    async def find_users(q: Search = "", limit: Limit = 24) -> Response:
        """Some users of the model's file, whose id starts with `q`."""
        return reply(await service.looking_up.run(lookups.users, service, q, limit))

    @app.get("/v1/users/{user_id:any_id}", response_model=responses.History, tags=["Look up"])
    async def history(user_id: Name, limit: Limit = 24, model: Search = "") -> Response:
        """The latest events that a user's next list is based on, oldest first."""
        return reply(await service.quick.run(handlers.history, service, user_id, limit, model or None))


def _operations_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/models", response_model=responses.Models, tags=["Operate"])
    async def models() -> Response:
        """The models at work."""
        return reply(await service.lineup.run(handlers.models, service))

    @app.post("/v1/reload", response_model=responses.Models, tags=["Operate"])
    async def reload() -> Response:
        """Takes up changed model and placements files now, which would happen by itself within two seconds."""
        await service.loading.run(service.pool.watch, True)
        return reply(await service.lineup.run(handlers.models, service))

    @app.get("/v1/stats", response_model=Stats, tags=["Operate"])
    async def stats(request: Request, days: Annotated[int, Query(ge=1, le=limits.STATS_DAYS)] = 30) -> Response:
        """Lists, clicks, purchases and revenue of the last days, by day, placement and model, and health."""
        strays = [
            f"{name[:80]!r} has no effect here: only days has." for name in request.query_params if name != "days"
        ]
        return reply(await service.dashboard.run(stats_of, service, days) | noticing(strays[: limits.NOTICES]))

    @app.get("/v1/ab", response_model=responses.Readout, tags=["Operate"])
    async def ab(test: Annotated[int | None, Query(ge=1, le=10**9)] = None) -> Response:
        """Clicks, purchases and revenue per user for each model, in the latest A/B test or the one numbered."""
        return reply(await service.reporting.run(handlers.ab_results, service, test))

    @app.get("/health", response_model=responses.Health, tags=["Operate"])
    async def health() -> Response:
        """200 whenever lists can be served, even without the store."""
        return reply({"status": "ok" if service.store_client.healthy else "degraded"})

    @app.get("/ping", status_code=204, tags=["Operate"])
    async def ping() -> Response:
        """Does nothing, so its time is that of HTTP alone."""
        return Response(status_code=204)

    @app.get("/metrics", response_class=Response, tags=["Operate"])
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": PAGE_POLICY} | ASK_AGAIN)


def _document_keys(document: dict[str, Any]) -> None:
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path in document["paths"].keys() - {"/health", "/ping"}:
        for operation in document["paths"][path].values():
            operation["security"] = [{"key": []}]
