"""The client for code without asyncio. It runs an `AsyncClient` on a thread of its own."""

import asyncio
import copy
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from . import ops
from .async_client import AsyncClient
from .ops import Op
from .session import Session

P = ParamSpec("P")
T = TypeVar("T")


class _Loop:
    """Its thread starts at the first call, so a server may make a client before it forks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = 0

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._loop is None:
                self._loop, self._pid = asyncio.new_event_loop(), os.getpid()
                threading.Thread(target=self._loop.run_forever, name="tao", daemon=True).start()
        if self._pid != os.getpid():
            work.close()
            raise RuntimeError("gRPC cannot be used across a fork; make the first call after it")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()


_LOOP = _Loop()


def _method(make: Callable[P, Op[T]]) -> "Callable[Concatenate[Client, P], T]":
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.run(make(*args, **kwargs))

    functools.update_wrapper(method, make, ("__name__", "__doc__"))
    return method


def _iterator(
    make: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> "Callable[Concatenate[Client, P], Generator[T, None, None]]":
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = make(self._inner, *args, **kwargs)

        async def take() -> list[T]:
            async for item in items:
                return [item]
            return []

        # The event loop closes `items` once this generator has let go of it.
        while taken := _LOOP.wait(take()):
            yield taken[0]

    functools.update_wrapper(method, make, ("__name__", "__doc__"))
    return method


class Client:
    """Make one for the process, and share it between threads. It is as `AsyncClient` describes."""

    def __init__(
        self,
        followers: str | Sequence[str],
        *,
        key: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        timeout: float = 10,
        peer_timeout: float = 1,
    ) -> None:
        self._inner = AsyncClient(
            followers, key=key, credentials=credentials, timeout=timeout, peer_timeout=peer_timeout
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _LOOP.wait(self._inner.close())

    def using(
        self,
        *,
        session: Session | None = None,
        critical: bool = False,
        max_staleness: float | None = None,
        no_fill: bool = False,
        timeout: float | None = None,
    ) -> Self:
        """A client on the same connections, whose calls have these options."""
        other = copy.copy(self)
        other._inner = self._inner.using(
            session=session,
            critical=critical,
            max_staleness=max_staleness,
            no_fill=no_fill,
            timeout=timeout,
        )
        return other

    def run(self, op: Op[T], *, request_id: str | None = None) -> T:
        """Makes a call. Give a write a UUID of your own if you may repeat it yourself."""
        return _LOOP.wait(self._inner.run(op, request_id=request_id))

    def gather(self, calls: Iterable[Op[T]]) -> list[T]:
        """Makes independent calls together. If one fails, the others still end and may apply."""
        return _LOOP.wait(self._inner.gather(list(calls)))

    obj_get = _method(ops.obj_get)
    obj_lookup = _method(ops.obj_lookup)
    obj_list = _method(ops.obj_list)
    obj_add = _method(ops.obj_add)
    obj_update = _method(ops.obj_update)
    obj_delete = _method(ops.obj_delete)
    assoc_get = _method(ops.assoc_get)
    assoc_exists = _method(ops.assoc_exists)
    assoc_count = _method(ops.assoc_count)
    assoc_range = _method(ops.assoc_range)
    assoc_time_range = _method(ops.assoc_time_range)
    assoc_add = _method(ops.assoc_add)
    assoc_update = _method(ops.assoc_update)
    assoc_delete = _method(ops.assoc_delete)
    assoc_change_type = _method(ops.assoc_change_type)
    commit = _method(ops.commit)
    new_ids = _method(ops.new_ids)
    query = _method(ops.query)
    jobs = _method(ops.jobs)
    stats = _method(ops.stats)
    cluster_stats = _method(ops.cluster_stats)
    schema = _method(ops.schema)
    apply_schema = _method(ops.apply_schema)

    assocs = _iterator(AsyncClient.assocs)
    objects = _iterator(AsyncClient.objects)
    watch = _iterator(AsyncClient.watch)
    export = _iterator(AsyncClient.export)
