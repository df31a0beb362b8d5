"""How a request fails: always with a sentence, and with the field that caused it where there is one."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from sparrec.errors import InputError, SparrecError
from sparrec.store import StoreUnavailable

LONGEST_DETAIL = 1000


class Overloaded(SparrecError):
    def __init__(self) -> None:
        super().__init__("The server has too much to do. Try again in a moment.")


class FieldError(InputError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field = field


@contextmanager
def about(field: str) -> Iterator[None]:
    """Lays the library's refusals to one field of the request."""
    try:
        yield
    except FieldError:
        raise
    except InputError as error:
        raise FieldError(field, str(error)) from None


def refusal(status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps({"detail": detail[:LONGEST_DETAIL], "field": field and field[:LONGEST_DETAIL]})
    return Response(body, status, {"Retry-After": "1"} if status == 503 else headers, "application/json")


def mistake(error: InputError) -> Response:
    return refusal(422, str(error), error.field if isinstance(error, FieldError) else None)


def first_mistake(error: Mapping[str, Any], place: Sequence[int | str]) -> tuple[str, str]:
    """The field and the message, without its full stop, of one of pydantic's errors."""
    steps = [*place, *filter(None, [error.get("ctx", {}).get("field")])]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")
    return field, error["msg"].removeprefix("Value error, ").removesuffix(".")


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            return refusal(422, f"body: This is not valid JSON, at character {first['loc'][-1]}.", "body")
        field, message = first_mistake(first, first["loc"][1:])
        if not field and first["type"] != "value_error":
            message = "Send a JSON object, with the header Content-Type: application/json"
        return refusal(422, f"{field or 'body'}: {message}.", field or "body")

    @app.exception_handler(InputError)
    async def mistaken(_: Request, error: InputError) -> Response:
        return mistake(error)

    @app.exception_handler(Overloaded)
    async def overloaded(_: Request, error: Overloaded) -> Response:
        return refusal(503, str(error))

    @app.exception_handler(StoreUnavailable)
    async def away(*_: object) -> Response:
        return refusal(503, "The store is not available. Send this again later; an event with an event_id counts once.")
