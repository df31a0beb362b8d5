"""The busiest route, without FastAPI's routing and dependency solving, which cost more than the rest of HTTP."""

import json

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from sparrec.errors import InputError
from sparrec.server.errors import mistake
from sparrec.server.middleware import replaying
from sparrec.server.requests import Recommend

JSON_TYPES = (b"application/json", b"application/json; charset=utf-8")


class FastPath:
    """Hands a valid request straight to the route's function. Any other goes on to FastAPI, which says what is wrong.

    It lies inside `AccessMiddleware`, which gives it the whole body as one message.
    """

    def __init__(self, app: ASGIApp, route: Route) -> None:
        self._app, self._route = app, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != self._route.path or not _is_json(scope):
            return await self._app(scope, receive, send)
        body = (await receive())["body"]
        try:
            request = Recommend.model_validate(json.loads(body))
        except (ValueError, RecursionError):
            return await self._app(scope, replaying(body, receive), send)
        scope["route"] = self._route  # the label of its metrics
        try:
            response = await self._route.endpoint(request)
        except InputError as error:
            response = mistake(error)
        return await response(scope, receive, send)


def _is_json(scope: Scope) -> bool:
    return next((value.lower() for name, value in scope["headers"] if name == b"content-type"), None) in JSON_TYPES
