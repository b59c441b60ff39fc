"""The followers that a client may call, and how it finds out that one is lost."""

import asyncio
import random
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

import grpc

from . import errors
from .errors import TaoError
from .wire import Message, message

T = TypeVar("T")

_OPTIONS = [
    ("grpc.max_receive_message_length", 32 << 20),
    # gRPC would otherwise wait for up to two minutes before it tries a restarted follower.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class Follower:
    def __init__(self, channel: grpc.aio.Channel, key: str | None, peer_timeout: float) -> None:
        self.channel, self._peer_timeout = channel, peer_timeout
        self._metadata = [("authorization", f"Bearer {key}")] if key else None
        self._methods: dict[str, Any] = {}
        # The calls under way, each with whether it was given up because the follower is silent.
        self._calls: dict[Any, bool] = {}
        self._watchdog: asyncio.Task[None] | None = None

    def start(self, path: str, request: Message, timeout: float | None) -> Any:  # noqa: ANN401
        """`path` is as in "TaoService/Batch". Without a timeout, the reply is a stream."""
        if path not in self._methods:
            make = self.channel.unary_stream if timeout is None else self.channel.unary_unary
            reply = message(path.partition("/")[2] + "Response")
            encode = type(request).SerializeToString
            self._methods[path] = make(f"/tao.v1.{path}", encode, reply.FromString)
        return self._methods[path](request, timeout=timeout, metadata=self._metadata)

    async def wait(self, call: Any, reply: Awaitable[T]) -> T:  # noqa: ANN401
        """Waits for a call's reply, for as long as the follower shows signs of life."""
        self._calls[call] = False
        if self._watchdog is None or self._watchdog.done():
            self._watchdog = asyncio.create_task(self._watch())
        try:
            return await reply
        except grpc.aio.AioRpcError as status:
            raise errors.from_status(status) from None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._calls[call] and task and not task.cancelling():
                raise TaoError("the follower does not answer") from None
            raise
        finally:
            del self._calls[call]

    async def close(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        await self.channel.close()

    async def _watch(self) -> None:
        """A slow call proves nothing, so ask the follower something that it answers at once."""
        while self._calls:
            earlier = set(self._calls)
            await asyncio.sleep(self._peer_timeout / 4)
            if earlier.isdisjoint(self._calls):
                continue
            try:
                ping = message("GetRoutesRequest")()
                await self.start("RoutingService/GetRoutes", ping, self._peer_timeout)
            except grpc.aio.AioRpcError as status:
                if status.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    for call in self._calls:
                        self._calls[call] = call.cancel() or self._calls[call]


class Followers:
    """All calls go to one follower until it fails, so that concurrent calls share a batch."""

    def __init__(
        self,
        addresses: Sequence[str],
        key: str | None,
        credentials: grpc.ChannelCredentials | None,
        peer_timeout: float,
    ) -> None:
        def connect(address: str) -> grpc.aio.Channel:
            if credentials:
                return grpc.aio.secure_channel(address, credentials, _OPTIONS)
            return grpc.aio.insecure_channel(address, _OPTIONS)

        self.all = [Follower(connect(it), key, peer_timeout) for it in addresses]
        # Many processes then spread over the followers.
        random.shuffle(self.all)

    @property
    def current(self) -> Follower:
        return self.all[0]

    def leave(self, failed: Follower) -> None:
        if failed is self.current:
            self.all.append(self.all.pop(0))
