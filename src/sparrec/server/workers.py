"""Work that would block the event loop, on threads whose queues are bounded."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from polars.exceptions import PanicException

from sparrec.server import limits
from sparrec.server.errors import Overloaded

Q = TypeVar("Q")
T = TypeVar("T")
ANY_ERROR = (Exception, PanicException)  # none may end a thread that the server needs
logger = logging.getLogger("sparrec.server")


class WorkerPool:
    """Threads for one kind of work, so that it cannot hold up another kind."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._room = threading.Semaphore(limits.WAITING)

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        if not self._room.acquire(blocking=False):
            raise Overloaded
        future = self._pool.submit(work, *arguments)
        future.add_done_callback(lambda _: self._room.release())
        return future

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.submit(work, *arguments))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Batcher(Generic[Q, T]):
    """Dynamic batching: requests that arrive during one batch make the next, so a lone one has no added latency.

    `answer` gives a result or an exception for each. The queue is no longer than the number of open requests.
    """

    def __init__(self, answer: Callable[[list[Q]], Sequence[T | Exception]]) -> None:
        self._answer = answer
        self._queue: SimpleQueue[tuple[Q, asyncio.Future[T]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="lists", daemon=True).start()

    async def submit(self, request: Q) -> T:
        future = asyncio.get_running_loop().create_future()
        self._queue.put((request, future))
        return await future

    def close(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        while True:
            taken = [self._queue.get()]
            while len(taken) < limits.LISTS_AT_ONCE and not self._queue.empty():
                taken.append(self._queue.get())
            if batch := [entry for entry in taken if entry]:
                requests, futures = zip(*batch, strict=True)
                try:
                    results = self._answer(list(requests))
                except ANY_ERROR as error:
                    results = [RuntimeError(f"A batch failed: {error!r}")] * len(batch)
                if not (loop := futures[0].get_loop()).is_closed():
                    loop.call_soon_threadsafe(_settle, futures, results)
            if len(batch) < len(taken):
                return


def _settle(futures: Sequence[asyncio.Future[T]], results: Sequence[T | Exception]) -> None:
    for future, result in zip(futures, results, strict=True):
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)


def repeat(work: Callable[[], object], seconds: float, stopped: threading.Event) -> threading.Thread:
    """Calls `work` again and again, with a pause between calls."""

    def keep_on() -> None:
        while not stopped.wait(seconds):
            try:
                work()
            except ANY_ERROR:
                logger.exception("A background task failed, and will be tried again.")

    thread = threading.Thread(target=keep_on, name=work.__name__, daemon=True)
    thread.start()
    return thread
