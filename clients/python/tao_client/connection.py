"""Sends calls to the followers, with retries and fail-over."""

import asyncio
from collections.abc import AsyncGenerator, Callable

import grpc

from . import errors, features
from .batcher import Batcher
from .errors import TaoError
from .followers import Followers
from .retry import Attempts
from .wire import Message, Request, message


class Connection:
    """It belongs to the event loop in which it was made."""

    def __init__(self, followers: Followers) -> None:
        self._followers, self._is_closed = followers, False
        self._level = 0
        # A batch is as slow as its slowest operation, so reads do not travel with writes.
        self._reads, self._writes = Batcher(followers), Batcher(followers)

    async def close(self) -> None:
        self._is_closed = True
        for follower in self._followers.all:
            await follower.close()

    async def call(self, name: str, request: Request, is_write: bool, timeout: float) -> Message:
        """`name` is a field of `Operation`, or else a service and a method."""
        attempts = Attempts(timeout, len(self._followers.all), is_write)
        batcher = self._writes if is_write else self._reads
        level, field = features.level_for(name, request)
        while True:
            left = attempts.seconds_left()
            try:
                if level > self._level:
                    await self._check_level(level, field, left)
                    left = attempts.seconds_left()
                if "/" in name:
                    return await self._unary(name, request, left)
                outcome = await batcher.submit(name, request, left)
                if not outcome.HasField("error"):
                    return getattr(outcome, name)
                error = errors.from_outcome(outcome.error)
                if error.reason == "REPLY_TOO_LARGE" and batcher is self._reads:
                    # The other reads may have filled the reply, so try a batch of its own.
                    batcher = Batcher(self._followers)
                    continue
                raise error
            except TaoError as error:
                # A schema has no request id, so a repeat could undo another caller's change.
                if name.endswith("/ApplySchema") and error.is_in_doubt and not error.retry_after:
                    raise
                await self._pause(attempts, error)

    async def _check_level(self, level: int, field: str, timeout: float) -> None:
        """A cluster's level never falls, so it is asked for only while it seems too low."""
        self._level = (await self._unary("RoutingService/GetRoutes", {}, timeout)).feature_level
        if level > self._level:
            raise features.not_upgraded(field)

    async def _pause(self, attempts: Attempts, error: TaoError) -> None:
        await asyncio.sleep(0 if self._is_closed else attempts.pause_after(error))
        if self._is_closed:
            raise TaoError("the client was closed during the call") from error

    async def _unary(self, path: str, request: Request, timeout: float) -> Message:
        follower = self._followers.current
        call = follower.start(path, _request(path, request), timeout)
        try:
            return await follower.wait(call, call)
        except TaoError as error:
            if error.is_in_doubt:
                self._followers.leave(follower)
            raise

    async def stream(
        self, path: str, request: Callable[[], Request], timeout: float, resumes: bool
    ) -> AsyncGenerator[Message, None]:
        """A stream that `resumes` is opened again with a fresh request after any break."""
        attempts: Attempts | None = None
        has_begun = False
        while True:
            follower = self._followers.current
            call = follower.start(path, _request(path, request()), None)
            try:
                while (reply := await follower.wait(call, call.read())) is not grpc.aio.EOF:
                    attempts, has_begun = None, True
                    yield reply
                if not resumes:
                    return
                raise TaoError("the follower has ended the stream")
            except TaoError as error:
                if error.is_in_doubt:
                    self._followers.leave(follower)
                if has_begun and not resumes:
                    raise
                attempts = attempts or Attempts(timeout, len(self._followers.all))
                await self._pause(attempts, error)
            finally:
                call.cancel()


def _request(path: str, request: Request) -> Message:
    return message(path.partition("/")[2] + "Request")(**request)
