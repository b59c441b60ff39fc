"""The client for asyncio."""

import asyncio
import copy
import functools
import uuid
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from . import ops
from .connection import Connection
from .errors import TaoError
from .followers import Followers
from .graph import Assoc, Changes, Object, to_assoc, to_change, to_object
from .ops import Op
from .session import Session
from .wire import Request

P = ParamSpec("P")
T = TypeVar("T")

_STREAM_PAGE = 1000


@dataclass(frozen=True)
class Options:
    timeout: float
    session: Session | None = None
    max_staleness: float | None = None
    no_fill: bool = False

    def changed(
        self,
        session: Session | None,
        critical: bool,
        max_staleness: float | None,
        no_fill: bool,
        timeout: float | None,
    ) -> Self:
        given: Request = {
            "session": session,
            "max_staleness": 0 if critical else max_staleness,
            "no_fill": no_fill or None,
            "timeout": timeout,
        }
        return replace(self, **{key: it for key, it in given.items() if it is not None})

    def for_read(self) -> Request | None:
        tokens, bound = self.session.freshness() if self.session else ([], None)
        if not tokens and bound is None and self.max_staleness is None and not self.no_fill:
            return None
        options: Request = {"at_least": tokens, "no_fill": self.no_fill}
        if bounds := [it for it in (bound, self.max_staleness) if it is not None]:
            seconds, nanos = divmod(int(min(bounds) * 1e9), 10**9)
            options["max_staleness"] = {"seconds": seconds, "nanos": nanos}
        return options


def _method(
    make: Callable[P, Op[T]],
) -> "Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]":
    def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return self.run(make(*args, **kwargs))

    functools.update_wrapper(method, make, ("__name__", "__doc__"))
    return method


class AsyncClient:
    """Calls that start together travel in one batch. Use one client in each event loop.

    `timeout` covers a call with its retries, in seconds. Calls fail over from a follower that is
    silent for `peer_timeout`. `credentials` turn TLS on.
    """

    def __init__(
        self,
        followers: str | Sequence[str],
        *,
        key: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        timeout: float = 10,
        peer_timeout: float = 1,
    ) -> None:
        addresses = followers.split(",") if isinstance(followers, str) else followers
        addresses = [it.strip() for it in addresses if it.strip()]
        if not addresses:
            raise ValueError("name at least one follower, as HOST:PORT")
        self._options = Options(timeout)
        # Channels need a running event loop, so they are made at the first call.
        self._connect = functools.cache(
            lambda: Connection(Followers(addresses, key, credentials, peer_timeout))
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. A later call opens new ones."""
        connection = self._connect()
        self._connect.cache_clear()
        await connection.close()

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
        other._options = self._options.changed(session, critical, max_staleness, no_fill, timeout)
        return other

    async def run(self, op: Op[T], *, request_id: str | None = None) -> T:
        """Makes a call. Give a write a UUID of your own if you may repeat it yourself."""
        options, request = self._options, op.request
        if op.is_write:
            request = {**request, "request_id": request_id or str(uuid.uuid4())}
        elif op.has_options and (read_options := options.for_read()):
            request = {**request, "options": read_options}
        try:
            reply = await self._connect().call(op.name, request, op.is_write, options.timeout)
        except TaoError as error:
            if error.reason == "NO_OBJECT" and op.may_be_missing:
                return op.decode(None)
            is_refused = error.reason == "TOKEN_LOST" or "at_least" in str(error)
            if options.session and op.has_options and is_refused:
                options.session.drop_tokens()
            raise
        if op.is_write and options.session:
            options.session.keep(reply.token)
        return op.decode(reply)

    async def gather(self, calls: Iterable[Op[T]]) -> list[T]:
        """Makes independent calls together. If one fails, the others still end and may apply."""
        results = await asyncio.gather(*map(self.run, calls), return_exceptions=True)
        if errors := [it for it in results if isinstance(it, BaseException)]:
            raise max(errors, key=lambda it: isinstance(it, TaoError) and it.is_in_doubt)
        return [it for it in results if not isinstance(it, BaseException)]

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

    async def assocs(
        self, id1: int, atype: str, *, oldest_first: bool = False
    ) -> AsyncGenerator[Assoc, None]:
        """A whole list. Entries are neither skipped nor repeated while others come and go."""
        after = None
        while True:
            page = await self.assoc_range(
                id1, atype, limit=_STREAM_PAGE, after=after, oldest_first=oldest_first
            )
            for assoc in page.assocs:
                yield assoc
            if not (after := page.next):
                return

    async def objects(self, otype: str) -> AsyncGenerator[Object, None]:
        """All objects of a type, in no useful order."""
        after = ""
        while True:
            objects, after = await self.obj_list(otype, limit=_STREAM_PAGE, after=after)
            for it in objects:
                yield it
            if not after:
                return

    async def watch(
        self,
        *,
        otypes: Sequence[str] = (),
        atypes: Sequence[str] = (),
        ids: Sequence[int] = (),
        checkpoint: str = "",
    ) -> AsyncGenerator[Changes, None]:
        """Every change once, across breaks. The first item has only the starting checkpoint."""
        request = {"otypes": otypes, "atypes": atypes, "ids": ids, "checkpoint": checkpoint}
        path, timeout = "WatchService/Watch", self._options.timeout
        async with aclosing(self._connect().stream(path, request.copy, timeout, True)) as replies:
            async for reply in replies:
                request["checkpoint"] = reply.checkpoint
                yield Changes([to_change(it) for it in reply.changes], reply.checkpoint)

    async def export(
        self, *, otypes: Sequence[str] = (), atypes: Sequence[str] = ()
    ) -> AsyncGenerator[Object | Assoc, None]:
        """The whole graph or some types, from the databases. After an error it is incomplete."""
        request = {"otypes": otypes, "atypes": atypes}
        path, timeout = "ExportService/Export", self._options.timeout
        async with aclosing(self._connect().stream(path, request.copy, timeout, False)) as replies:
            async for reply in replies:
                for it in reply.objects:
                    yield to_object(it)
                for it in reply.assocs:
                    yield to_assoc(it.id1, it.atype, it)
