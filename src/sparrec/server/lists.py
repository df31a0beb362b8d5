"""What every route that gives a list does: it applies the placement, has the list made, and records it."""

import secrets
import time
from typing import Any

from sparrec.errors import unknown
from sparrec.io.ids import key_of
from sparrec.server import handlers, limits
from sparrec.server.placed_requests import placed_audience, placed_explanation, placed_list
from sparrec.server.recommendations import Answer
from sparrec.server.requests import Audience, Explain, Recommend, Related
from sparrec.server.service import Service
from sparrec.store import ServedList, now


class Lists:
    """For the event loop alone."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._names: set[str] = set()  # of the placements that requests have named, and the file has not

    async def items(self, route: str, request: Recommend | Related) -> Answer:
        service, began = self._service, time.perf_counter()
        kind, asked = placed_list(route, request, service.pool.placements.get(request.placement or ""))
        answer: Answer
        if isinstance(asked, Recommend):
            answer = await service.batcher.submit(asked)
            answer |= {} if route == kind else {"basis": None}
        else:
            answer = await service.quick.run(service.freshly, handlers.related_items, service, kind, asked)
        items = [key_of(entry["item_id"]) for entry in answer["items"]]
        shown = {
            "user_id": asked.user_id,
            "items": items,
            "propensities": answer.pop("propensities", None) or [1.0] * len(items),
            "fallback": answer["fallback"] and bool(items),  # a stranger has nothing to buy again
        }
        return self._recorded(kind, asked, answer, began, shown)

    async def audience(self, request: Audience) -> Answer:
        service, began = self._service, time.perf_counter()
        asked = placed_audience(request, service.pool.placements.get(request.placement or ""))
        answer = await service.slow.run(service.freshly, handlers.audience, service, asked)
        fallback = any(person["fallback"] for person in answer["users"])
        shown: Answer = {
            "user_id": None,
            "items": [],
            "propensities": [],
            "fallback": fallback,
        }  # its people are not kept
        return self._recorded("audience", asked, answer, began, shown)

    async def explanation(self, request: Explain) -> Answer:
        service = self._service
        asked = placed_explanation(request, service.pool.placements.get(request.placement or ""))
        answer = await service.slow.run(service.freshly, handlers.explanation, service, asked)
        self._tell_of_unlisted(request.placement, answer)
        return answer

    def _recorded(
        self, kind: str, request: Recommend | Related | Audience, answer: Answer, began: float, shown: dict[str, Any]
    ) -> Answer:
        self._tell_of_unlisted(request.placement, answer)
        answer["list_id"] = None
        if request.record and (request.placement or kind != "audience"):
            served = ServedList(
                list_id=f"{now():x}-{secrets.token_hex(6)}",  # ids that rise with time keep their index cheap
                model=answer["model"],
                timestamp=now(),
                placement=self._counted_name(request.placement, answer),
                kind=kind,
                in_test=request.model is None,
                milliseconds=1000 * (time.perf_counter() - began),
                **shown,
            )
            answer["list_id"] = served.list_id if self._service.store_client.record(served) else None
            self._service.metrics.lists.labels(served.model).inc()
        return answer

    def _tell_of_unlisted(self, name: str | None, answer: Answer) -> None:
        if name and (listed := self._service.pool.placements) and name not in listed:
            _tell(answer, f"{unknown('placement', name, listed)} This list has only the request's own rules.")

    def _counted_name(self, name: str | None, answer: Answer) -> str | None:
        """A shop that sends a name for each page would otherwise fill the daily figures, which never expire."""
        if name is None or name in self._service.pool.placements or name in self._names:
            return name
        if len(self._names) < limits.PLACEMENTS:
            self._names.add(name)
            return name
        _tell(answer, f"Requests have named {limits.PLACEMENTS} other placements, so this list counts under none.")
        return None


def _tell(answer: Answer, notice: str) -> None:
    answer["notices"] = [*answer.get("notices", ()), notice]
