"""Gathers the operations that start in one turn of the event loop into `Batch` calls."""

import asyncio
from dataclasses import dataclass

from .errors import TaoError, from_outcome
from .followers import Followers
from .wire import Message, Request, message

_MAX_OPERATIONS = 1000
_MAX_BYTES = 4 << 20


@dataclass(slots=True)
class _Waiting:
    operation: Message
    timeout: float
    outcome: asyncio.Future[Message]


class Batcher:
    def __init__(self, followers: Followers) -> None:
        self._followers, self._loop = followers, asyncio.get_running_loop()
        self._waiting: list[_Waiting] = []
        self._count = self._bytes = 0
        # The event loop keeps only weak references to tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, name: str, request: Request, timeout: float) -> asyncio.Future[Message]:
        """Makes one attempt. The server gives the operation up after `timeout`."""
        operation = message("Operation")(**{name: request, "timeout_ms": int(timeout * 1000) + 1})
        count, size = len(request.get("writes", ())) or 1, operation.ByteSize()
        is_full = self._count + count > _MAX_OPERATIONS or self._bytes + size > _MAX_BYTES
        # A batch waits for its longest timeout, so it takes only operations with much the same.
        if is_full or (self._waiting and abs(self._waiting[0].timeout - timeout) > timeout / 10):
            self._flush()
        if not self._waiting:
            self._loop.call_soon(self._flush)
        outcome = self._loop.create_future()
        self._waiting.append(_Waiting(operation, timeout, outcome))
        self._count, self._bytes = self._count + count, self._bytes + size
        return outcome

    def _flush(self) -> None:
        batch, self._waiting, self._count, self._bytes = self._waiting, [], 0, 0
        if batch:
            task = asyncio.create_task(self._send(batch))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _send(self, batch: list[_Waiting]) -> None:
        follower, timeout = self._followers.current, max(it.timeout for it in batch)
        try:
            request = message("BatchRequest")(operations=[it.operation for it in batch])
            call = follower.start("TaoService/Batch", request, timeout)
            outcomes = (await follower.wait(call, call)).outcomes
            for waiting, outcome in zip(batch, outcomes, strict=True):
                if outcome.HasField("error") and from_outcome(outcome.error).is_in_doubt:
                    self._followers.leave(follower)
                if not waiting.outcome.done():
                    waiting.outcome.set_result(outcome)
        except BaseException as error:
            if isinstance(error, TaoError) and error.is_in_doubt:
                self._followers.leave(follower)
            is_closed = not isinstance(error, Exception)
            for waiting in batch:
                if not waiting.outcome.done():
                    waiting.outcome.set_exception(TaoError("closed") if is_closed else error)
