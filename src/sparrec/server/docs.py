"""The API's own manual at /docs, and its specification with examples from the served catalogue."""

import copy
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from sparrec.server import examples
from sparrec.server.middleware import Access
from sparrec.server.service import Service

SWAGGER_UI = Path(__file__).with_name("page") / "docs.html"
FROM_THE_CATALOGUE = (
    "The examples name items of the served catalogue, and run as they stand. They record no list and switch off no "
    f"item. What they store belongs to the made-up user `{examples.VISITOR}`, whom the example of `DELETE` erases."
)
WITHOUT_A_KEY = (
    "The examples hold placeholders, as the catalogue is only for those with a key. "
    "Give a valid one under **Authorize**, and they name items of the served catalogue."
)


def add_docs(app: FastAPI, service: Service, access: Access, policy: str) -> None:
    """Every address in them is relative, so they also work under a proxy's prefix."""
    app.mount("/static-offline-docs", StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(SWAGGER_UI, headers={"Content-Security-Policy": policy})

    @app.get("/openapi.json", include_in_schema=False)
    async def specification(request: Request) -> Response:
        may_read = access.refuse("GET", "/v1/items", request.headers) is None
        document = await service.slow.run(service.freshly, _document, app, service) if may_read else placeholders()
        return JSONResponse(document, headers={"Cache-Control": "no-store"})

    @cache
    def placeholders() -> dict[str, Any]:
        """Made once, as anyone may ask for it."""
        return _with_examples(app.openapi(), examples.Sample(), WITHOUT_A_KEY)


def _document(app: FastAPI, service: Service) -> dict[str, Any]:
    sample = examples.sample_of([arm.served for arm in service.pool.arms])
    return _with_examples(app.openapi(), sample, FROM_THE_CATALOGUE)


def _with_examples(document: dict[str, Any], sample: examples.Sample, description: str) -> dict[str, Any]:
    document = copy.deepcopy(document)
    document["info"]["description"] = description
    schemas, values = document["components"]["schemas"], examples.parameters(sample)
    for schema in schemas.values():
        schema.pop("examples", None)  # those of the manual's reference, which fit its demo shop alone
    for path, named in examples.bodies(sample).items():
        content = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        content["examples"] = {caption: {"value": body} for caption, body in named.items()}
        schemas[content["schema"]["$ref"].rpartition("/")[2]]["examples"] = list(named.values())
    for operations in document["paths"].values():
        for parameter in (own for operation in operations.values() for own in operation.get("parameters", ())):
            if parameter["required"]:
                parameter["example"] = values[parameter["name"]]
    return document
